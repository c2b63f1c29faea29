//! Tells a job that progresses from one that waits, and says for what.

use super::host::{Doing, Host, is_fetching};
use super::job::{Job, Process, label_all};
use super::verdict::{State, Verdict};
use super::{bottleneck, ranks};
use crate::analysis::thresholds::Thresholds;
use crate::model::{Absent, Role, Stack};
use crate::words::{HOW_TO_GET_ACCESS, age, exact_age, nominal};

pub fn verdict<'a>(job: &Job<'a>, thresholds: &Thresholds) -> Verdict<'a> {
    let mains: Vec<_> = job.mains().filter(|it| !it.has_ended()).collect();
    if mains.is_empty() {
        return Verdict::new(State::Unknown, "has ended");
    }
    let waiting = ranks::verdict(job, thresholds);
    // A rank's own kernel may be what the others wait for.
    let hung = overdue_kernel(&mains, thresholds).filter(|it| {
        waiting.as_ref().is_none_or(|waiting| {
            it.culprits[0].kernels().iter().any(|kernel| kernel.name.exemption().is_none())
                || waiting.state != State::WaitingForRank
        })
    });
    hung.or(waiting)
        .or_else(|| stopped(job, &mains))
        .or_else(|| on_gpu(job, &mains, thresholds))
        .unwrap_or_else(|| on_host(job, &mains, thresholds))
}

fn overdue_kernel<'a>(mains: &[Process<'a>], thresholds: &Thresholds) -> Option<Verdict<'a>> {
    let overdue = mains.iter().filter(|it| !it.is_stopped()).filter_map(|&process| {
        process.kernels().iter().filter(|it| !it.name.is_nccl()).find_map(|kernel| {
            let timeout = thresholds.timeout_of(&kernel.name).filter(|it| kernel.age >= it.span)?;
            // A kernel that stays while others come and go is there by design.
            (timeout.is_set || !process.has_launched()).then_some((process, kernel, timeout))
        })
    });
    let overdue: Vec<_> = overdue.collect();
    let (process, kernel, timeout) = overdue
        .iter()
        .max_by_key(|(_, kernel, _)| (kernel.name.exemption().is_none(), kernel.age))?;
    let is_hung = thresholds.is_hang(kernel.age, timeout);
    let reason = format!(
        "{} of {} has run {}, past its timeout of {}",
        kernel.name.short(),
        process.label(),
        exact_age(kernel.age),
        nominal(timeout.span)
    );
    let advice = match kernel.name.exemption() {
        Some(doubt) => {
            format!("It may be waiting for other ranks, since {doubt}. An abort ends its process.")
        }
        None => "Some kernels run long by design, so ask its owner. An abort ends its process."
            .to_owned(),
    };
    let others =
        overdue.iter().filter(|it| it.0 != *process && it.1.name == kernel.name).map(|it| it.0);
    let verdict = Verdict::of_wait(State::KernelHung, is_hung, &reason).advising(advice);
    Some(
        verdict
            .then(*process, &format!("gpudog abort {}", kernel.id))
            .blaming([*process].into_iter().chain(others)),
    )
}

fn stopped<'a>(job: &Job<'a>, mains: &[Process<'a>]) -> Option<Verdict<'a>> {
    let is_needed = |it: &Process| match it.member.role {
        Role::Worker => mains.iter().all(|it| !it.has_launched() && it.kernels().is_empty()),
        role => role == Role::Main,
    };
    let stopped: Vec<_> = job.processes().filter(|it| it.is_stopped() && is_needed(it)).collect();
    let &first = stopped.first()?;
    let location = first.stack().map(Stack::location).unwrap_or_default();
    let predicate = format!(
        "is stopped: a signal, a debugger or a frozen cgroup holds {}{location}{}",
        label_all(&stopped),
        idle_time(first)
    );
    let verdict = Verdict::new(State::Stopped, predicate)
        .advising("Resume it, unless its owner or the scheduler has suspended it.");
    Some(verdict.then(first, "gpudog signal PID --signal CONT").blaming(stopped))
}

fn on_gpu<'a>(
    job: &Job<'a>,
    mains: &[Process<'a>],
    thresholds: &Thresholds,
) -> Option<Verdict<'a>> {
    if mains.iter().any(|it| it.has_launched()) {
        return Some(bottleneck::verdict(job, thresholds));
    }
    let (process, kernel) = mains.iter().find_map(|it| Some((it, it.kernels().first()?)))?;
    let limit = thresholds.timeout_of(&kernel.name).map_or("has no timeout".to_owned(), |it| {
        format!("is within its timeout of {}", nominal(it.span))
    });
    let predicate = format!(
        "is in one kernel: {} of {} has run {}, and {limit}",
        kernel.name.short(),
        process.label(),
        exact_age(kernel.age)
    );
    Some(
        Verdict::new(State::Progressing, predicate)
            .advising("Whether it will end can't be seen. Ask again later."),
    )
}

/// ", and it has launched nothing for 14 min".
fn idle_time(process: Process) -> String {
    match (&process.work, process.idle()) {
        (_, Some(idle)) => format!(", and it has launched nothing for {}", age(idle)),
        (Ok(_), None) => ", and it has never launched a kernel".to_owned(),
        (Err(_), _) => String::new(),
    }
}

fn on_host<'a>(job: &Job<'a>, mains: &[Process<'a>], thresholds: &Thresholds) -> Verdict<'a> {
    let hosts: Vec<_> = mains.iter().map(|&it| (it, Host::of(it))).collect();
    let find =
        |wanted: &[Doing]| hosts.iter().find(|(_, host)| wanted.contains(&host.doing)).copied();
    let sentence = |main: Process, host: Host| {
        format!("{} {}{}", host.process.label(), host.describe(), idle_time(main))
    };
    if let Some((main, host)) = find(&[Doing::Working]) {
        let mut verdict = bottleneck::of_input(main).unwrap_or_else(|| {
            Verdict::new(
                State::Progressing,
                format!("is progressing on the host: {}", sentence(main, host)),
            )
        });
        verdict.advice += if main.unseen().is_some() { " Its kernels can't be seen." } else { "" };
        return verdict;
    }
    // Its main thread may wait while another drives the GPU.
    let load = |it: &Process<'a>| it.drm_percent?.ok().filter(|&percent| percent > 0);
    if let Some(percent) = mains.iter().find_map(load) {
        let predicate = format!(
            "can't be judged: it keeps its GPU up to {percent}% busy, and only NVIDIA's GPUs show whether the kernels end"
        );
        return Verdict::new(State::Unknown, predicate)
            .advising("Check whether its log still grows, and compare the ranks' stacks.");
    }
    if let Some((main, host)) = find(&[Doing::Loader, Doing::Blocked]) {
        let is_hung = main.idle().is_some_and(|idle| idle >= thresholds.hang_after);
        let reason = match host.doing {
            Doing::Loader if host.process != main => format!(
                "its DataLoader waits for {}, which {}{}",
                host.process.label(),
                host.describe(),
                idle_time(main)
            ),
            _ => sentence(main, host),
        };
        let alike = hosts.iter().filter(|it| it.1.doing == host.doing);
        let blocked = alike.flat_map(|&(main, host)| {
            let workers = main.descendants().into_iter().filter(move |it| {
                host.doing == Doing::Loader
                    && *it != host.process
                    && it.stack().is_some_and(is_fetching)
            });
            [host.process].into_iter().chain(workers)
        });
        let verdict = Verdict::of_wait(State::HostBlocked, is_hung, &reason)
            .advising("It can do nothing until that wait ends.");
        return verdict.then_native(main).then_end(main).blaming(blocked);
    }
    if let Some((main, reason)) = mains.iter().find_map(|it| Some((it, it.unseen()?))) {
        let predicate = format!(
            "can't be judged: the kernels of {} can't be seen ({})",
            main.label(),
            reason.explanation()
        );
        let advice = if reason == Absent::NoPermission { HOW_TO_GET_ACCESS } else { "" };
        return Verdict::new(State::Unknown, predicate).advising(advice);
    }
    // A server's ranks wait on queues, while another of its processes waits for requests.
    let front = job.processes().map(Host::alone).find(|it| {
        it.doing == Doing::Serving
            && it.process.host.listens
            && it.process.member.role != Role::Other
    });
    let doubts: &[_] = if front.is_some() {
        &[Doing::Busy, Doing::Unseen]
    } else {
        &[Doing::Busy, Doing::Unseen, Doing::Waiting, Doing::Peers]
    };
    if let Some((main, host)) = find(doubts) {
        let advice = match host.doing {
            Doing::Busy => {
                "A long computation and a busy wait look alike. Watch for longer, or see its native frames."
            }
            Doing::Unseen => HOW_TO_GET_ACCESS,
            _ => "Programs wait like that by design too. Check whether its log still grows.",
        };
        let verdict =
            Verdict::new(State::Unknown, format!("can't be judged: {}", sentence(main, host)))
                .advising(advice);
        return verdict.then(main, "gpudog why PID --for 30s --native");
    }
    let (main, host) = hosts[0];
    Verdict::new(
        State::Idle,
        format!(
            "is idle: {}",
            sentence(main, front.filter(|_| host.doing == Doing::Waiting).unwrap_or(host))
        ),
    )
}
