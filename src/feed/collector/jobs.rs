//! The launches and stress runs that this collector has in hand.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use super::lock;
use crate::feed::endings;
use crate::feed::peers::Owner;
use crate::model::{
    BuiltIn, EndedKernel, GpuId, Holdings, JobId, LaunchNews, LiveKernel, Outcome, Pid, Timestamp,
    TrialStatus,
};
use crate::sources::provocations;

/// Each holds a context or more, so a stuck key must not start them without end.
const MOST_JOBS: usize = 16;

#[derive(Default)]
struct Entry {
    abort: Arc<AtomicBool>,
    holders: Vec<Pid>,
    kernel: Option<LiveKernel>,
    /// The GPU on which it is meant to fault.
    provokes: Option<GpuId>,
}

#[derive(Default)]
pub struct Jobs {
    entries: Mutex<BTreeMap<JobId, Entry>>,
    last_serial: AtomicU32,
}

impl Jobs {
    /// Returns the new job's id, and the flag that asks it to stop.
    pub fn admit(&self) -> Result<(JobId, Arc<AtomicBool>), Outcome> {
        let mut entries = lock(&self.entries);
        if entries.len() >= MOST_JOBS {
            let reason = format!("{MOST_JOBS} jobs are running already. Abort one, or wait.");
            return Err(Outcome::refused(reason));
        }
        let serial = self.last_serial.fetch_add(1, Ordering::Relaxed) + 1;
        let id = JobId { collector: Pid::own(), serial };
        Ok((id, Arc::clone(&entries.entry(id).or_default().abort)))
    }

    pub fn dismiss(&self, id: JobId) {
        lock(&self.entries).remove(&id);
    }

    pub fn claim(&self, id: JobId, holders: Vec<Pid>) {
        lock(&self.entries).entry(id).and_modify(|entry| entry.holders = holders);
    }

    pub fn holders(&self) -> Vec<Pid> {
        lock(&self.entries).values().flat_map(|entry| entry.holders.clone()).collect()
    }

    pub fn follow(&self, id: JobId, news: &LaunchNews, at: Timestamp) {
        lock(&self.entries).entry(id).and_modify(|entry| match (news, &mut entry.kernel) {
            (LaunchNews::Began(spec, target), kernel) => {
                *kernel = Some(LiveKernel::new(id, spec, target));
            }
            (_, Some(kernel)) => kernel.follow(news, at),
            (_, None) => {}
        });
        let provoked = lock(&self.entries).get_mut(&id).and_then(|entry| {
            if let LaunchNews::Began(spec, target) = news {
                entry.provokes = target.gpu().filter(|_| spec.kernel.is(BuiltIn::Fault)).cloned();
            }
            entry.provokes.clone()
        });
        let kernel = || lock(&self.entries).get(&id)?.kernel.clone();
        if let LaunchNews::TrialEnded(trial) = news
            && let Some(LiveKernel { pid, name, gpu, timeout, .. }) = kernel()
        {
            let (elapsed, was_stopped) = (trial.elapsed, trial.stop.is_some());
            let is_overdue =
                trial.status == TrialStatus::TimedOut || timeout.is_some_and(|it| elapsed >= it);
            endings::note(&EndedKernel { id, pid, name, gpu, elapsed, is_overdue, was_stopped });
        }
        // Each of these comes before a trial.
        if let (Some(gpu), LaunchNews::Began(..) | LaunchNews::TrialEnded(_)) = (provoked, news) {
            provocations::note(&gpu, "gpudog");
        }
    }
}

impl Owner for Jobs {
    fn abort(&self, id: JobId) -> Outcome {
        match lock(&self.entries).get(&id) {
            Some(entry) => {
                entry.abort.store(true, Ordering::Relaxed);
                Outcome::Done(format!("Aborting {id}.").into())
            }
            None => Outcome::refused(format!("{id} is not running.")),
        }
    }

    fn holdings(&self) -> Holdings {
        let kernels =
            lock(&self.entries).values().filter_map(|entry| entry.kernel.clone()).collect();
        Holdings { kernels, ..Holdings::default() }
    }
}
