//! The body of `gpudog run --report`.

use std::os::unix::process::ExitStatusExt;

use serde::Serialize;

use super::{error, list, object, trials};
use crate::model::{Absent, Hop, KernelName, Pid, milliseconds};
use crate::report::run::Run;
use crate::watch::{Attempt, DeviceUsed, DriverFailure, KernelTimes, Overdue, Totals};

pub fn body(run: &Run) -> impl Serialize {
    let totals = run.totals;
    let counts = if totals.has_counts() { Ok(totals) } else { Err(Absent::Unsupported) };
    object! {
        program: run.program,
        watched: totals.not_watched.is_empty(),
        not_watched: &totals.not_watched,
        attempts: list(run.attempts, attempt),
        processes => counts.map(|totals| totals.processes),
        devices: list(&totals.devices, device),
        contexts_created => counts.map(|totals| totals.contexts_created),
        contexts_destroyed => counts.map(|totals| totals.contexts_destroyed),
        context_failures: list(&totals.context_failures, failure),
        launches => counts.map(Totals::launches),
        graph_launches => counts.map(Totals::graph_launches),
        untimed_launches => counts.map(|totals| totals.untimed),
        kernels: list(totals.ranked(), kernel),
        kernel_failures: list(&totals.kernel_failures, failure),
        timeouts: list(&totals.overdue, timeout),
        timeouts_total: totals.overdue_count,
        unmatched_patterns: &run.unmatched_patterns,
        threads_unpinned: totals.threads_unpinned,
        hops: list(&totals.hops, hop),
        #[serde(flatten)]
        series: run.trials.as_ref()
            .map(|(series, status, history)| trials::series(series, *status, history)),
    }
}

fn attempt(attempt: &Attempt) -> impl Serialize {
    object! {
        status: attempt.as_trial().status,
        elapsed_ms: milliseconds(attempt.elapsed),
        exit_code: attempt.status.and_then(|status| status.code()),
        signal: attempt.status.and_then(|status| status.signal()),
    }
}

fn device((device, contexts_created): (&DeviceUsed, &u64)) -> impl Serialize {
    object! { gpu_uuid: &device.gpu, name: &device.name, api: device.api, contexts_created }
}

fn kernel((name, times): (&KernelName, &KernelTimes)) -> impl Serialize {
    let reading = |time: Option<_>| time.map(milliseconds).ok_or(Absent::Unsupported);
    object! {
        name: name.full(),
        symbol: name.symbol(),
        launches: times.launches,
        timed_launches: times.timed(),
        max_ms => reading(times.longest),
        total_ms => reading(times.total()),
        mean_ms => reading(times.mean()),
    }
}

fn failure(refusal: &DriverFailure) -> impl Serialize {
    object! {
        pid: refusal.pid,
        gpu_uuid: refusal.device.as_ref().and_then(|device| device.gpu.as_ref()),
        name: refusal.kernel.as_ref().map(KernelName::full),
        contexts: refusal.contexts,
        error: error(&refusal.fault),
    }
}

fn timeout(kernel: &Overdue) -> impl Serialize {
    let if_known = |sides: [u32; 3]| (sides != [0; 3]).then_some(sides);
    object! {
        pid: kernel.pid,
        gpu_uuid: kernel.device.as_ref().and_then(|device| device.gpu.as_ref()),
        name: kernel.name.full(),
        elapsed_ms: milliseconds(kernel.elapsed),
        timeout_ms: kernel.timeout.map(milliseconds),
        grid: if_known(kernel.grid),
        block: if_known(kernel.block),
        aborted: kernel.is_aborted,
        action: kernel.response,
    }
}

fn hop((pid, hop): &(Pid, Hop)) -> impl Serialize {
    object! { pid, from_gpu_uuid: &hop.from, to_gpu_uuid: &hop.to, time: hop.at.rfc3339() }
}
