//! Processes that have ended: their rows, filter and sums.

use std::collections::BTreeMap;
use std::time::Duration;

use super::grouping::{self, GroupBy};
use super::metrics::Shape;
use crate::analysis::{Cause, Certainty, Ending, History};
use crate::model::{Absent, GpuTime, Inventory, Order, ProcessSummary, TimeZone, WallTime};
use crate::words::{Value, age, cell, joined};

/// Each with its shape, its rank among those that a narrow screen drops, and its meaning.
pub const COLUMNS: [(&str, Shape, u8, &str); 10] = [
    ("ended", Shape::Text(19), 0, "when it was last on a GPU"),
    ("PID", Shape::Number(5), 2, "its process id"),
    ("user", Shape::Text(12), 0, "who ran it"),
    ("job", Shape::Text(22), 3, "its scheduler's job, pod, container or unit"),
    ("GPU", Shape::Text(15), 4, "the GPUs that it used"),
    ("ran", Shape::Number(4), 5, "how long it ran"),
    ("peak memory", Shape::Number(8), 6, "the most GPU memory that it held"),
    ("mean util", Shape::Number(4), 7, "its mean utilisation of its GPUs"),
    ("program", Shape::Text(24), 1, "its script or its name"),
    ("outcome", Shape::Fill, 0, "why it ended or died, where there is evidence"),
];

pub fn row(
    summary: &ProcessSummary,
    inventory: &Inventory,
    now: WallTime,
    zone: TimeZone,
) -> [String; 10] {
    let gpus = summary
        .gpus
        .iter()
        .map(|id| inventory.gpu(id).map_or_else(|| id.abbreviated(), |gpu| gpu.index.to_string()));
    [
        zone.local(summary.last_seen).as_seen_at(zone.local(now)),
        summary.id.pid.to_string(),
        cell(summary.user.clone()),
        cell(summary.job.clone().map(|job| job.map_or("-".to_owned(), |job| job.to_string()))),
        joined(gpus, ","),
        age(summary
            .last_seen
            .since(summary.started.unwrap_or(summary.first_seen).min(summary.first_seen))),
        cell(summary.peak_memory),
        cell(summary.gpu_time.mean_percent().map(Value::Percent).ok_or(Absent::Unsupported)),
        summary.program().map_or_else(|| cell(summary.name.clone()), str::to_owned),
        outcome(&Ending::of(summary, inventory)),
    ]
}

fn outcome(ending: &Ending) -> String {
    let cause = match ending.cause {
        Some(Cause::OutOfGpuMemory) => "out of GPU memory",
        Some(Cause::OutOfHostMemory) => "out of host memory",
        Some(Cause::Xid) => "an Xid",
        Some(Cause::DriverError) => "a GPU error",
        Some(Cause::Timeout) => "a kernel's timeout",
        Some(Cause::Signal) | None => {
            return ending.status.map_or("unknown".into(), crate::words::ending);
        }
    };
    match ending.certainty {
        Certainty::Certain => cause.to_owned(),
        Certainty::Probable => format!("probably {cause}"),
        Certainty::Possible => format!("perhaps {cause}"),
    }
}

pub fn matches(summary: &ProcessSummary, filter: &str, inventory: &Inventory) -> bool {
    grouping::matches_filter(filter, || {
        let job = summary.job.iter().flatten().map(|job| &job.id);
        let cause = Ending::of(summary, inventory).cause.map_or("", Cause::name);
        format!(
            "{} {} {} {cause}",
            summary.full_label(),
            joined(&summary.name, ""),
            joined(job, "")
        )
    })
}

/// Those on the GPUs that are shown, with the latest first.
pub fn lately(history: &History, now: WallTime, span: Duration) -> Vec<&ProcessSummary> {
    let mut all = history.process_log.ended();
    all.retain(|it| now.since(it.last_seen) <= span && history.shows_any(&it.gpus));
    all
}

/// "train.py (pid 7, user ml) was last on a GPU at 03:15:20 UTC. It exited with 1."
pub fn sentence(summary: &ProcessSummary, inventory: &Inventory, now: WallTime) -> String {
    let (time, ending) = (summary.last_seen.as_seen_at(now), Ending::of(summary, inventory));
    format!("{} was last on a GPU at {time} UTC. {}", summary.full_label(), ending.message)
}

pub struct Group {
    pub name: String,
    pub processes: usize,
    pub failed: usize,
    pub time: GpuTime,
}

impl Group {
    pub fn named(name: String) -> Self {
        Self { name, processes: 0, failed: 0, time: GpuTime::default() }
    }

    pub fn largest_first(groups: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut groups: Vec<_> = groups.collect();
        groups.order_by(|a, b| b.time.held.total_cmp(&a.time.held));
        groups
    }

    pub fn hours(&self) -> f64 {
        self.time.held / 3600.0
    }

    /// None if its utilisation was never known.
    pub fn idle_hours(&self) -> Option<f64> {
        (self.time.measured > 0.0).then_some(self.time.idle / 3600.0)
    }

    pub fn unmeasured_hours(&self) -> f64 {
        (self.time.held - self.time.measured).max(0.0) / 3600.0
    }
}

/// The one with the most GPU-hours comes first.
pub fn groups(all: &[&ProcessSummary], by: GroupBy, inventory: &Inventory) -> Vec<Group> {
    let mut groups = BTreeMap::new();
    for summary in all {
        let name = match by {
            GroupBy::User => cell(summary.user.clone()),
            GroupBy::Job => {
                grouping::job_name(summary.job.as_ref().map(Option::as_ref).map_err(|it| *it))
            }
        };
        let group = groups.entry(name.clone()).or_insert(Group::named(name));
        group.processes += 1;
        group.failed += usize::from(Ending::of(summary, inventory).has_failed());
        group.time += summary.gpu_time;
    }
    Group::largest_first(groups.into_values())
}
