//! The body of `gpudog run --report`.

use std::os::unix::process::ExitStatusExt;

use serde::Serialize;

use super::trials::{self, Statistics};
use super::{Error, Unavailable, object};
use crate::model::{Absent, Api, GpuId, Pid, Text, TrialStatus, milliseconds};
use crate::report::run::Run;
use crate::watch::{self, DeviceUsed, KernelName, KernelTimes, Overdue, Refusal, Remedy};

#[derive(Serialize)]
pub struct Body<'a> {
    program: &'a str,
    watched: bool,
    not_watched: &'a [String],
    attempts: Vec<Attempt>,
    processes: Option<u64>,
    devices: Vec<Device<'a>>,
    contexts_created: Option<u64>,
    contexts_destroyed: Option<u64>,
    context_failures: Vec<Failure<'a>>,
    launches: Option<u64>,
    graph_launches: Option<u64>,
    untimed_launches: Option<u64>,
    kernels: Vec<Kernel<'a>>,
    kernel_failures: Vec<Failure<'a>>,
    timeouts: Vec<Incident<'a>>,
    timeouts_total: u64,
    unmatched_patterns: &'a [String],
    threads_unpinned: u64,
    hops: Vec<Hop<'a>>,
    #[serde(flatten)]
    series: Option<Series>,
    unavailable: Unavailable,
}

#[derive(Serialize)]
struct Series {
    status: TrialStatus,
    #[serde(flatten)]
    statistics: Statistics,
}

pub fn body<'a>(run: &'a Run) -> Body<'a> {
    let tally = run.tally;
    let seen = if tally.has_counts() { Ok(tally) } else { Err(Absent::Unsupported) };
    let hop = |(pid, hop): &'a (Pid, crate::model::Hop)| Hop {
        pid: *pid,
        from_gpu_uuid: &hop.from,
        to_gpu_uuid: &hop.to,
        time: hop.at.rfc3339(),
    };
    let device = |(device, &contexts_created): (&'a DeviceUsed, _)| Device {
        gpu_uuid: device.gpu.as_ref(),
        name: &device.name,
        api: device.api,
        contexts_created,
    };
    object!(Body {
        program: run.program,
        watched: tally.blind_spots.is_empty(),
        not_watched: &tally.blind_spots,
        attempts: run.attempts.iter().map(attempt).collect(),
        devices: tally.devices.iter().map(device).collect(),
        context_failures: tally.refusals.iter().map(failure).collect(),
        kernels: tally.ranked().into_iter().map(kernel).collect(),
        kernel_failures: tally.kernel_failures.iter().map(failure).collect(),
        timeouts: tally.overdue.iter().map(timeout).collect(),
        timeouts_total: tally.overdue_count,
        unmatched_patterns: &run.unmatched_patterns,
        threads_unpinned: tally.threads_unpinned,
        hops: tally.hops.iter().map(hop).collect(),
        series: run.trials.as_ref().map(|(series, status, history)| Series {
            status: *status,
            statistics: trials::statistics(series, history),
        }),
    } readings {
        processes: seen.map(|tally| tally.processes),
        contexts_created: seen.map(|tally| tally.contexts_created),
        contexts_destroyed: seen.map(|tally| tally.contexts_destroyed),
        launches: seen.map(watch::Tally::launches),
        graph_launches: seen.map(watch::Tally::graph_launches),
        untimed_launches: seen.map(|tally| tally.untimed),
    })
}

#[derive(Serialize)]
struct Attempt {
    status: TrialStatus,
    elapsed_ms: f64,
    exit_code: Option<i32>,
    signal: Option<i32>,
}

fn attempt(attempt: &watch::Attempt) -> Attempt {
    Attempt {
        status: attempt.as_trial().status,
        elapsed_ms: milliseconds(attempt.elapsed),
        exit_code: attempt.status.and_then(|status| status.code()),
        signal: attempt.status.and_then(|status| status.signal()),
    }
}

#[derive(Serialize)]
struct Device<'a> {
    gpu_uuid: Option<&'a GpuId>,
    name: &'a str,
    api: Api,
    contexts_created: u64,
}

#[derive(Serialize)]
struct Kernel<'a> {
    name: String,
    symbol: Option<&'a Text>,
    launches: u64,
    timed_launches: u64,
    max_ms: Option<f64>,
    total_ms: Option<f64>,
    mean_ms: Option<f64>,
    unavailable: Unavailable,
}

fn kernel<'a>((name, times): (&'a KernelName, &KernelTimes)) -> Kernel<'a> {
    let time = |time: Option<_>| time.map(milliseconds).ok_or(Absent::Unsupported);
    object!(Kernel {
        name: name.full(),
        symbol: name.symbol(),
        launches: times.launches,
        timed_launches: times.timed(),
    } readings { max_ms: time(times.longest), total_ms: time(times.total()), mean_ms: time(times.mean()) })
}

#[derive(Serialize)]
struct Failure<'a> {
    pid: Pid,
    gpu_uuid: Option<&'a GpuId>,
    name: Option<String>,
    contexts: u64,
    error: Error,
}

fn failure(refusal: &Refusal) -> Failure<'_> {
    Failure {
        pid: refusal.pid,
        gpu_uuid: refusal.device.as_ref().and_then(|device| device.gpu.as_ref()),
        name: refusal.kernel.as_ref().map(KernelName::full),
        contexts: refusal.contexts,
        error: (&refusal.fault).into(),
    }
}

#[derive(Serialize)]
struct Incident<'a> {
    pid: Pid,
    gpu_uuid: Option<&'a GpuId>,
    name: String,
    elapsed_ms: f64,
    timeout_ms: Option<f64>,
    grid: Option<[u32; 3]>,
    block: Option<[u32; 3]>,
    aborted: bool,
    action: Remedy,
}

fn timeout(kernel: &Overdue) -> Incident<'_> {
    let given = |sides: [u32; 3]| (sides != [0; 3]).then_some(sides);
    Incident {
        pid: kernel.pid,
        gpu_uuid: kernel.device.as_ref().and_then(|device| device.gpu.as_ref()),
        name: kernel.name.full(),
        elapsed_ms: milliseconds(kernel.elapsed),
        timeout_ms: kernel.timeout.map(milliseconds),
        grid: given(kernel.grid),
        block: given(kernel.block),
        aborted: kernel.is_aborted,
        action: kernel.remedy,
    }
}

#[derive(Serialize)]
struct Hop<'a> {
    pid: Pid,
    from_gpu_uuid: &'a GpuId,
    to_gpu_uuid: &'a GpuId,
    time: String,
}
