//! The document of `gpudog history`.

use std::os::unix::process::ExitStatusExt;

use serde::Serialize;

use super::{line, list, object, round_to_tenths, with_header};
use crate::analysis::{Cause, Ending};
use crate::model::{Absent, GpuId, Inventory, ProcessSummary, WallTime};
use crate::present::ended::Group;
use crate::report::history::Report;

pub fn document(Report { inventory, now, span, processes, groups }: &Report) -> String {
    let body = object! {
        from: span.0.rfc3339(),
        to: span.1.rfc3339(),
        processes: list(processes, |it| process(it, inventory)),
        #[serde(flatten)]
        if_grouped: groups.as_ref().map(|groups| object! { groups: list(groups, group) }),
    };
    line(&with_header(&inventory.host, *now, inventory.demo, body))
}

pub(super) fn process(summary: &ProcessSummary, inventory: &Inventory) -> impl Serialize {
    let (ending, time) = (Ending::of(summary, inventory), summary.gpu_time);
    let measured = time.mean_percent().ok_or(Absent::Unsupported);
    object! {
        pid: summary.id.pid,
        name => summary.name.clone(),
        script: summary.script.clone(),
        user => summary.user.clone(),
        job => summary.job.clone(),
        rank: summary.rank,
        gpu_uuids: list(summary.gpus.iter().filter_map(GpuId::uuid), str::to_owned),
        started => summary.started.map(WallTime::rfc3339),
        first_seen: summary.first_seen.rfc3339(),
        ended: summary.last_seen.rfc3339(),
        peak_memory_bytes => summary.peak_memory,
        mean_utilisation_percent => measured.map(round_to_tenths),
        gpu_hours: time.held / 3600.0,
        idle_gpu_hours => measured.and(Ok(time.idle / 3600.0)),
        exit_code: ending.status.and_then(|status| status.code()),
        signal: ending.status.and_then(|status| status.signal()),
        cause: ending.cause.map(Cause::name),
        cause_is_guess: ending.is_guess(),
        message: ending.message,
    }
}

pub fn group(group: &Group) -> impl Serialize {
    object! {
        name: &group.name,
        processes: group.processes,
        failed: group.failed,
        gpu_hours: group.hours(),
        idle_gpu_hours => group.idle_hours().ok_or(Absent::Unsupported),
        unmeasured_gpu_hours: group.unmeasured_hours(),
    }
}
