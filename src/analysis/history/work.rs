//! What a process does on its GPUs, summed over its contexts.

use std::time::Duration;

use super::series::Rate;
use super::{Process, Tick};
use crate::model::{Absent, Activity, ContextWork, OutsideLaunch, Reading, Timestamp};

/// The time since a process's last work on a GPU ended.
#[derive(Clone, Copy)]
pub struct Idle {
    pub span: Duration,
    /// Otherwise `span` is an upper bound, because only the start of that work is known.
    pub is_exact: bool,
}

impl Idle {
    pub fn accuracy(self) -> &'static str {
        if self.is_exact { "exact" } else { "upper-bound" }
    }
}

impl Process {
    /// Its contexts, if all of them could be seen.
    fn checked_work(&self) -> Reading<&[ContextWork]> {
        let work = self.sample.work()?;
        let has_failed = work.iter().any(|context| context.failed_check().is_some());
        if has_failed { Err(Absent::Unrecognised) } else { Ok(work) }
    }

    /// The reason, in full where a check has failed.
    pub fn why_kernels_are_unseen(&self) -> Option<(Absent, &str)> {
        let reason = self.checked_work().err()?;
        let check = self.sample.work.iter().flatten().find_map(ContextWork::failed_check);
        Some((reason, check.map_or(reason.explanation(), |text| text)))
    }

    /// Whether a gpudog reports its kernels, as its own or under `gpudog run`.
    pub fn is_reported(&self) -> bool {
        self.sample.ours || self.watch.is_some()
    }

    /// Whether it computes on a GPU, and neither a gpudog nor its own memory tells what.
    pub fn has_unseen_kernels(&self) -> bool {
        let is_unseen = self.checked_work().is_err_and(|reason| reason != Absent::Pending);
        self.main_gpu().is_some() && !self.is_reported() && is_unseen
    }

    /// Its long launches that are seen from outside.
    pub fn launches(&self) -> impl Iterator<Item = (&ContextWork, &OutsideLaunch)> {
        let contexts = self.sample.work.iter().flatten();
        contexts.flat_map(|context| context.running.iter().map(move |launch| (context, launch)))
    }

    pub(super) fn update_launch_rate(&mut self, tick: Tick) {
        let counts = |work: &[ContextWork]| {
            (work.len(), work.iter().fold(0, |all: u64, it| all.saturating_add(it.launches)))
        };
        self.launch_rate = self.checked_work().ok().map(counts).map(|(contexts, launches)| {
            // A context that comes or goes takes its count with it.
            let before = self.launch_rate.filter(|it| it.0 == contexts && it.1 <= launches);
            (contexts, launches, Rate::after(before.map(|it| it.2), tick, launches, tick.at.0))
        });
    }

    /// Kernels, copies and graphs.
    pub fn launches_per_second(&self) -> Reading<f64> {
        self.checked_work()?;
        // The rate is a percentage of the milliseconds.
        Ok(10.0 * self.launch_rate.ok_or(Absent::Pending)?.2.percent?)
    }

    /// As of the sample at `at`. None if it has never launched anything.
    pub fn idle(&self, at: Timestamp) -> Reading<Option<Idle>> {
        if self.launches().next().is_some() {
            return Ok(Some(Idle { span: Duration::ZERO, is_exact: true }));
        }
        let mut last = None;
        for context in self.checked_work()? {
            last = last.max(match context.activity {
                Activity::Pending => return Err(Absent::Pending),
                Activity::Idle { since, is_exact } => Some((since, is_exact)),
                Activity::Launching(began) => Some((began, false)),
                Activity::Running | Activity::Unused | Activity::Unknown(_) => None,
            });
        }
        Ok(last.map(|(since, is_exact)| Idle { span: at.since(since), is_exact }))
    }
}
