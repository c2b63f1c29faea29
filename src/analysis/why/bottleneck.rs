//! What limits the speed of a job that progresses.

use super::host::{Host, is_fetching, is_in_loader};
use super::job::{Job, Process};
use super::verdict::{Bottleneck, State, Verdict};
use crate::analysis::thresholds::Thresholds;
use crate::model::{GpuActivity, Order, Profile, Role, Stack, Throttle, WaitKind};
use crate::words::{Value, counted, measured};

/// A GPU that is idle for less of the time than this is not held back by the host.
const IDLE_PERCENT: f64 = 25.0;
/// The least share of a main thread's time, or of a GPU's, that is worth a verdict.
const NOTABLE_PERCENT: f64 = 30.0;
/// How long threads must wait for a CPU, summed over them, to be short of CPUs.
const STARVED_PERCENT: u32 = 50;
/// A host that launches this often, on this much of a CPU, does little else.
const MIN_LAUNCH_RATE: f64 = 2000.0;
const LAUNCHING_CPU_PERCENT: u32 = 60;
const TENSOR_PERCENT: u32 = 40;
const DRAM_PERCENT: u32 = 50;
/// With this share of the SMs at work and little memory traffic, their ordinary units are the limit.
const SM_PERCENT: u32 = 80;

fn bound<'a>(bottleneck: Bottleneck, reason: &str, advice: &str) -> Verdict<'a> {
    let noun = match bottleneck {
        Bottleneck::Memory => "memory bandwidth",
        Bottleneck::Cpu => "its CPUs",
        Bottleneck::Throttled => "throttling",
        other => other.name(),
    };
    let verdict = Verdict::new(
        State::Progressing,
        format!("is progressing, and limited by {noun}: {reason}"),
    );
    Verdict { bottleneck: Some(bottleneck), ..verdict.advising(advice) }
}

fn idle_percent(profile: &Profile) -> f64 {
    profile.percent_of_time(profile.idle)
}

fn idleness(process: Process, profile: &Profile) -> String {
    let share = profile.idle_share();
    if is_shared(process) {
        format!("it has nothing running on its shared GPU for {share} of the time")
    } else {
        format!("the GPU is idle {share} of the time")
    }
}

fn is_shared(process: Process) -> bool {
    process.node.gpus.iter().any(|gpu| gpu.is_shared)
}

pub fn verdict<'a>(job: &Job<'a>, thresholds: &Thresholds) -> Verdict<'a> {
    let profiled: Vec<_> =
        job.mains().filter_map(|it| Some((it, it.evidence.profile.as_ref().ok()?))).collect();
    let launching = profiled.iter().filter(|(process, _)| process.has_launched());
    let Some(&(process, profile)) =
        launching.max_by(|a, b| idle_percent(a.1).total_cmp(&idle_percent(b.1)))
    else {
        return Verdict::new(
            State::Progressing,
            "is progressing, and what limits it can't be seen",
        );
    };
    let on_host = || of_host(process, profile, thresholds);
    let found =
        of_ranks(&profiled, thresholds).or_else(on_host).or_else(|| of_gpu(process, profile));
    found.unwrap_or_else(|| {
        let advice = match process.node.gpus.first().map(|gpu| gpu.activity) {
            _ if idle_percent(profile) >= IDLE_PERCENT => {
                "The GPU waits for the host. Its stacks show where it spends its time.".to_owned()
            }
            _ if is_shared(process) => {
                "Its GPU is shared, so the GPU's counters say nothing about this job alone."
                    .to_owned()
            }
            Some(Err(reason)) => format!(
                "Compute and memory can't be told apart without the GPU's counters: {}.",
                reason.explanation()
            ),
            _ => String::new(),
        };
        let predicate =
            format!("is progressing, and no one limit stands out: {}", idleness(process, profile));
        Verdict::new(State::Progressing, predicate)
            .advising(advice)
            .then(process, "gpudog profile PID")
    })
}

/// A rank waits in NCCL for the slowest, which therefore spends the least time there.
fn of_ranks<'a>(
    profiled: &[(Process<'a>, &Profile)],
    thresholds: &Thresholds,
) -> Option<Verdict<'a>> {
    let is_rank = |it: &&(Process, &Profile)| {
        it.0.has_launched() && (it.0.rank().is_some() || it.1.nccl_percent() > 0.0)
    };
    let mut ranks: Vec<_> = profiled
        .iter()
        .filter(is_rank)
        .map(|&(it, profile)| (profile.nccl_percent(), it, profile))
        .collect();
    ranks.order_by(|a, b| a.0.total_cmp(&b.0));
    let &(least, straggler, profile) = ranks.first()?;
    match ranks.get(ranks.len() / 2).map(|it| it.0).filter(|usual| usual - least >= NOTABLE_PERCENT) {
        Some(usual) => {
            let own = of_host(straggler, profile, thresholds).filter(|it| it.bottleneck != Some(Bottleneck::Launches));
            let place = Host::alone(straggler).stack.map(Stack::location).unwrap_or_default();
            let reason = format!("the other ranks spend {usual:.0}% of the time in NCCL, and wait for the straggler {}, which spends {least:.0}% there{}", straggler.label(), place.replacen(", at", " and is mostly at", 1));
            let advice = match &own {
                Some(own) => format!("That rank {}. {}", own.predicate.replacen("is progressing, and limited", "is limited", 1), own.advice),
                None => "Compare its stack, its data and its GPU with the others'.".to_owned(),
            };
            Some(bound(Bottleneck::Communication, &reason, &advice).then(straggler, "gpudog profile PID").blaming([straggler]))
        }
        None => (least >= NOTABLE_PERCENT).then(|| {
            let reason = format!("every rank that can be seen spends at least {least:.0}% of the time in NCCL");
            let advice = "Overlap it with computation, send less often, or check the links. A straggler on another node looks the same.";
            bound(Bottleneck::Communication, &reason, advice).then(straggler, "gpudog why --host NODES")
        }),
    }
}

fn of_host<'a>(
    process: Process<'a>,
    profile: &Profile,
    thresholds: &Thresholds,
) -> Option<Verdict<'a>> {
    let (idle, host) = (idleness(process, profile), &process.host);
    let is_idle = idle_percent(profile) >= IDLE_PERCENT;
    if let Some(percent) = process
        .quota_percent
        .filter(|&it| is_idle && f64::from(it) >= thresholds.cpu_throttled_percent)
    {
        let reason =
            format!("{idle}, and its cgroup's CPU quota runs out in {percent}% of the periods");
        return Some(
            bound(Bottleneck::Cpu, &reason, "Raise the quota, or use fewer threads.")
                .blaming([process]),
        );
    }
    let family = || [process].into_iter().chain(process.descendants());
    let starved = family().filter_map(|it| it.host.starved_percent).fold(0, u32::saturating_add);
    if is_idle && starved >= STARVED_PERCENT {
        let cpus = host
            .busy_cpus
            .map(|count| format!(", and are confined to {}", counted(count, "CPU")))
            .unwrap_or_default();
        let reason = format!(
            "{idle}, while its threads need {:.1} more CPUs than they get{cpus}",
            f64::from(starved) / 100.0
        );
        let verdict = bound(
            Bottleneck::Cpu,
            &reason,
            "Unpin its threads, give it more CPUs, or use fewer threads.",
        );
        return Some(verdict.then(process, "gpudog threads PID").blaming([process]));
    }
    if let Some(verdict) = of_input(process).filter(|_| is_idle) {
        return Some(verdict);
    }
    let is_launching = profile.launches_per_second >= MIN_LAUNCH_RATE
        && host.cpu_percent >= Some(LAUNCHING_CPU_PERCENT);
    let mean =
        profile.mean_launch().filter(|_| is_launching && is_idle && profile.has_short_kernels())?;
    let rate = Value::PerSecond(profile.launches_per_second);
    let reason = format!(
        "{idle}, while the host is busy launching {rate}, and a kernel takes only about {}",
        measured(mean)
    );
    let advice = "Use larger batches, fuse kernels as torch.compile does, or capture a CUDA graph.";
    Some(bound(Bottleneck::Launches, &reason, advice).then(process, "gpudog profile PID"))
}

pub fn of_input(process: Process) -> Option<Verdict> {
    let (main, idle) = (process.main_thread()?, idleness(process, process.profile.as_ref().ok()?));
    let in_loader = main.percent(is_in_loader);
    if in_loader < NOTABLE_PERCENT {
        let is_reading = |it: &Stack| {
            it.wait.as_ref().is_some_and(|wait| {
                matches!(&*wait.call, "read" | "recv" | "open") && wait.kind != WaitKind::Terminal
            })
        };
        let (stack, _) = main
            .stacks
            .iter()
            .find(|(stack, _)| is_reading(stack))
            .filter(|_| main.percent(is_reading) >= NOTABLE_PERCENT)?;
        let reason = format!(
            "{idle}, while for {:.0}% of it the main thread {}{}",
            main.percent(is_reading),
            stack.wait.as_ref()?,
            stack.location()
        );
        return Some(bound(
            Bottleneck::Input,
            &reason,
            "Read ahead on another thread, or from faster storage.",
        ));
    }
    let workers: Vec<_> =
        process.descendants().into_iter().filter(|it| it.member.role == Role::Worker).collect();
    let fetching: Vec<_> =
        workers.iter().filter_map(|it| it.stack()).filter(|it| is_fetching(it)).collect();
    let function = |stack: &Stack| {
        stack.own_frame().map(|it| format!(" in {}()", it.function)).unwrap_or_default()
    };
    let (rest, advice) = match (fetching.first(), process.stack().filter(|it| is_fetching(it))) {
        (Some(stack), _) => {
            let who = if fetching.len() == 1 {
                "1 worker is".to_owned()
            } else {
                format!("{} workers are", fetching.len())
            };
            (
                format!(" and {who} busy{}{}", function(stack), stack.location()),
                "Add workers, or make their work cheaper.",
            )
        }
        (None, Some(stack)) => (
            format!(" and loads the data itself{}", function(stack)),
            "Give the DataLoader workers.",
        ),
        (None, None) => (String::new(), "Add workers, or make their work cheaper."),
    };
    let reason = format!(
        "{idle}, while the main thread spends {in_loader:.0}% of it in DataLoader.__next__{rest}"
    );
    Some(bound(Bottleneck::Input, &reason, advice))
}

fn of_gpu<'a>(process: Process<'a>, profile: &Profile) -> Option<Verdict<'a>> {
    let gpus = (idle_percent(profile) < IDLE_PERCENT).then_some(&process.node.gpus)?;
    // A power cap is usual under full load, and no fault.
    let throttled = gpus
        .iter()
        .find_map(|gpu| Some((gpu, gpu.throttle.ok().filter(|it| it.includes(Throttle::FAULTS))?)));
    if let Some((gpu, throttle)) = throttled {
        let reason = format!("GPU {} is busy, and throttled ({throttle})", gpu.index);
        return Some(
            bound(Bottleneck::Throttled, &reason, "Check the node's cooling and power.")
                .then(process, "gpudog doctor"),
        );
    }
    let gpu = gpus.first().filter(|_| !is_shared(process))?;
    let GpuActivity { sm_percent, tensor_percent, dram_percent, .. } = gpu.activity.ok()?;
    let verdict = if tensor_percent >= TENSOR_PERCENT && tensor_percent >= dram_percent {
        let reason = format!("the tensor cores of GPU {} are {tensor_percent}% active", gpu.index);
        bound(
            Bottleneck::Compute,
            &reason,
            "The GPU is well used. Only less work, or a lower precision, is faster.",
        )
    } else if dram_percent >= DRAM_PERCENT {
        let reason = format!(
            "GPU {} uses {dram_percent}% of its bandwidth, with its tensor cores {tensor_percent}% active",
            gpu.index
        );
        bound(Bottleneck::Memory, &reason, "Fuse element-wise kernels, or use smaller types.")
    } else if sm_percent >= SM_PERCENT && dram_percent < DRAM_PERCENT / 2 {
        let reason = format!(
            "the SMs of GPU {} are {sm_percent}% active, with its tensor cores at {tensor_percent}% and its memory at {dram_percent}%",
            gpu.index
        );
        bound(
            Bottleneck::Compute,
            &reason,
            "Matrix products are far faster on the tensor cores, in bf16 or TF32.",
        )
    } else {
        return None;
    };
    Some(verdict.then(process, "gpudog profile PID"))
}
