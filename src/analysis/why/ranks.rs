//! Ranks that wait in a collective, and the rank that they wait for.

use std::time::Duration;

use super::host::{Doing, Host};
use super::job::{Job, Process, label_all};
use super::verdict::{State, Verdict};
use crate::analysis::thresholds::Thresholds;
use crate::model::{Communicator, KernelName, NcclRank, Order, Role};
use crate::words::{age, counted, exact_age, has, listed};

struct Waiter<'a> {
    process: Process<'a>,
    /// None if only NCCL's counts or its stack show the wait.
    waited: Option<Duration>,
    place: String,
}

/// The ranks that have launched fewer collectives than another, or do not answer.
pub fn behind(communicator: &Communicator) -> impl Iterator<Item = &NcclRank> {
    let most = communicator.ranks.iter().map(|it| it.collectives).max().flatten();
    communicator.ranks.iter().filter(move |it| it.collectives < most)
}

fn is_behind(job: &Job, process: Process) -> bool {
    let status = process.node.nccl.iter().flatten();
    let mut all = status.flat_map(|it| &it.communicators).flat_map(behind);
    is_still(job) && all.any(|it| it.local == Some(process.member.id.pid))
}

/// Whether NCCL's counts stood still, as far as is known.
fn is_still(job: &Job) -> bool {
    job.nodes.iter().flat_map(|it| it.nccl.iter().flatten()).all(|it| it.has_moved != Some(true))
}

fn waiter<'a>(job: &Job, process: Process<'a>, thresholds: &Thresholds) -> Option<Waiter<'a>> {
    if process.has_launched() || process.is_stopped() || process.has_ended() {
        return None;
    }
    let waits = |waited, place: &str| Some(Waiter { process, waited, place: place.to_owned() });
    let long = process.kernels().iter().filter(|it| it.age >= job.span() / 2);
    if let Some((kernel, name)) = long.clone().find_map(|it| Some((it, it.name.collective()?))) {
        return waits(Some(kernel.age), &name);
    }
    // A graph may hold a collective. It is taken for one only while a peer runs nothing.
    let has_idle_peer = job.mains().any(|it| {
        it.rank().is_some() && it.work.is_ok() && it.kernels().is_empty() && !it.has_launched()
    });
    let mut graphs = long.filter(|it| {
        it.name == KernelName::Graph && it.age >= thresholds.collective_timeout().span
    });
    if let Some(graph) = graphs.next().filter(|_| has_idle_peer && process.rank().is_some()) {
        return waits(Some(graph.age), "a graph");
    }
    let is_ahead = process.node.nccl.iter().flatten().any(|status| {
        let has_it = |all: &&Communicator| {
            all.ranks.iter().any(|it| it.local == Some(process.member.id.pid))
        };
        status.has_moved == Some(false)
            && status.communicators.iter().filter(has_it).any(|all| behind(all).next().is_some())
    });
    match Host::alone(process).doing {
        _ if !process.kernels().is_empty() || is_behind(job, process) => None,
        Doing::Peers => waits(None, "torch.distributed"),
        _ if is_ahead && process.work.is_err() => waits(None, "a collective"),
        _ => None,
    }
}

/// Keeps those that pass the test, unless none does.
fn prefer<'a>(processes: &mut Vec<Process<'a>>, test: impl Fn(Process<'a>) -> bool) {
    if processes.iter().any(|&it| test(it)) {
        processes.retain(|&it| test(it));
    }
}

fn is_at_work(process: Process) -> bool {
    let is_moving = process.has_launched()
        || !process.kernels().is_empty()
        || Host::of(process).doing == Doing::Working;
    is_moving && !process.is_stopped() && !process.has_ended()
}

/// "rank 5 (pid 8170), which waits for a lock, at data.py:88".
fn describe(culprits: &[Process]) -> String {
    let (first, host) = (culprits[0], Host::of(culprits[0]));
    let doing = match first.kernels().first() {
        _ if first.is_stopped() || first.has_ended() => Host::alone(first).describe(),
        Some(kernel) => format!("has run {} for {}", kernel.name.short(), exact_age(kernel.age)),
        None if first.has_launched() => "launches kernels".to_owned(),
        None if host.process == first => host.describe(),
        None => format!("waits for {}, which {}", host.process.label(), host.describe()),
    };
    match culprits {
        [_] => format!("{}, which {doing}", first.label()),
        _ => format!("{}, of which {} {doing}", label_all(culprits), first.label()),
    }
}

/// None if no rank waits.
pub fn verdict<'a>(job: &Job<'a>, thresholds: &Thresholds) -> Option<Verdict<'a>> {
    let waiters: Vec<_> = job.mains().filter_map(|it| waiter(job, it, thresholds)).collect();
    let (first, waited) = (waiters.first()?, waiters.iter().filter_map(|it| it.waited).min());
    let who = match &waiters[..] {
        [only] => only.process.label(),
        all => counted(all.len(), "rank"),
    };
    let length = waited.map_or_else(|| format!("at least {}", age(job.span())), age);
    let wait = format!("{who} {} waited {length} in {}", has(waiters.len()), first.place);
    let timeout = thresholds.collective_timeout();
    let is_hung = waited.is_some_and(|it| thresholds.is_hang(it, &timeout));

    // A scheduler's job may hold other programs too.
    let is_peer = |it: &Process| {
        let is_sibling = it.node.host == first.process.node.host
            && it.member.parent == first.process.member.parent;
        it.rank().is_some() || (is_sibling && first.process.rank().is_none())
    };
    let mut peers: Vec<_> = job
        .mains()
        .filter(|it| is_peer(it) && waiters.iter().all(|other| other.process != *it))
        .collect();
    prefer(&mut peers, |it| it.is_stopped() || it.has_ended());
    prefer(&mut peers, |it| is_behind(job, it));
    let ended: u32 = job.nodes.iter().fold(0, |all, node| all.saturating_add(node.ended_ranks));
    let communicators = job.communicators();
    let late = communicators.iter().flat_map(|it| behind(it)).filter(|_| is_still(job));
    let mut late: Vec<_> = late.collect();
    late.order_by_key(|it| (!it.is_dead, it.collectives.is_some(), &it.host, it.pid));
    late.dedup_by_key(|it| (&it.host, it.pid));
    let is_gone = peers.iter().any(|it| it.is_stopped() || it.has_ended());
    let waits = |is_hung, object: &str| {
        Verdict::of_wait(State::WaitingForRank, is_hung, &format!("{wait}{object}"))
    };

    if ended > 0 && !is_gone {
        let object =
            format!(", and {} of the job {} ended", counted(ended, "rank"), has(ended as usize));
        return Some(
            waits(true, &object)
                .advising("The job can't continue. Look in its log for why that rank ended.")
                .then_end(first.process),
        );
    }
    // NCCL's counts can clear every rank here, and blame one elsewhere.
    let is_elsewhere = !late.is_empty() && !is_gone && !peers.iter().any(|&it| is_behind(job, it));
    if is_elsewhere {
        return Some(of_nccl(job, &late, first.process, is_hung, &waits));
    }
    if peers.is_empty() {
        return Some(if waited.is_some_and(|it| it >= timeout.span) {
            let advice = "Look for a rank on another node. If all wait, the network may have failed, or their collectives may not match.";
            waits(is_hung, ", and no rank that can be seen is behind")
                .advising(advice)
                .then(first.process, "gpudog why --host NODES")
        } else if waited.is_some() {
            Verdict::new(
                State::Progressing,
                format!(
                    "is in a collective: {wait}, which is within the timeout of {}",
                    age(timeout.span)
                ),
            )
        } else {
            Verdict::new(
                State::Unknown,
                format!("can't be judged: {wait}, and no rank that can be seen is behind"),
            )
            .then(first.process, "gpudog why --host NODES")
        });
    }
    prefer(&mut peers, |it| !is_at_work(it));
    let object = format!(" for {}", describe(&peers));
    let culprit = peers[0];
    if is_at_work(culprit) {
        return Some(Verdict::new(State::Progressing, format!("is progressing: {wait}{object}")));
    }
    let verdict = waits(is_hung || is_gone, &object);
    let verdict = if culprit.is_stopped() {
        verdict
            .advising("Resume the stopped rank, or end the job.")
            .then(culprit, "gpudog signal PID --signal CONT")
    } else {
        verdict
            .advising("The ranks that look busy are only waiting. Look at the one that is behind.")
            .then_native(culprit)
    };
    let workers =
        peers.iter().map(|&it| Host::of(it).process).filter(|it| it.member.role == Role::Worker);
    let culprits: Vec<_> = peers.iter().copied().chain(workers).collect();
    Some(verdict.then_end(culprit).blaming(culprits))
}

/// For ranks that only NCCL's counts show to be behind.
fn of_nccl<'a>(
    job: &Job<'a>,
    late: &[&NcclRank],
    waiter: Process<'a>,
    is_hung: bool,
    waits: &dyn Fn(bool, &str) -> Verdict<'a>,
) -> Verdict<'a> {
    let who =
        listed(late.iter().map(|it| format!("rank {} (pid {} on {})", it.rank, it.pid, it.host)));
    let fate = match late[0] {
        NcclRank { is_dead: true, .. } => "NCCL reports it as dead",
        NcclRank { collectives: None, .. } => "it does not answer NCCL",
        _ => "it has launched fewer collectives",
    };
    let is_here = |process: &Process| {
        late.iter().any(|it| it.local == Some(process.member.id.pid)) && is_behind(job, *process)
    };
    let verdict = waits(is_hung || late[0].is_dead, &format!(" for {who}: {fate}"))
        .blaming(job.mains().filter(is_here));
    if verdict.culprits.is_empty() {
        let advice = "Whether that rank is at work, as in a checkpoint, can't be seen from here.";
        verdict.advising(advice).then(waiter, "gpudog why --host NODES")
    } else {
        verdict
            .advising("It waits in a collective too, so the ranks' collectives may not match.")
            .then_end(waiter)
    }
}
