//! The launches and stress runs that this collector has in hand.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use super::lock;
use crate::model::{
    BuiltIn, EndedKernel, GpuId, LaunchEvent, LiveKernel, OperationId, Outcome, PeerState, Pid,
    Timestamp, TrialStatus,
};
use crate::peers::{PeerService, deliberate_xids, ended_kernels};

/// Each holds a context or more, so a stuck key must not start them without end.
const MAX_OPERATIONS: usize = 16;

#[derive(Default)]
struct Entry {
    abort: Arc<AtomicBool>,
    holders: Vec<Pid>,
    kernel: Option<LiveKernel>,
    /// The GPU on which it is meant to fault.
    provokes: Option<GpuId>,
}

#[derive(Default)]
pub struct Operations {
    entries: Mutex<BTreeMap<OperationId, Entry>>,
    last_serial: AtomicU32,
}

impl Operations {
    /// Returns the new job's id, and the flag that asks it to stop.
    pub fn admit(&self) -> Result<(OperationId, Arc<AtomicBool>), Outcome> {
        let mut entries = lock(&self.entries);
        if entries.len() >= MAX_OPERATIONS {
            let reason = format!("{MAX_OPERATIONS} jobs are running already. Abort one, or wait.");
            return Err(Outcome::refused(reason));
        }
        let serial = self.last_serial.fetch_add(1, Ordering::Relaxed) + 1;
        let id = OperationId { collector: Pid::own(), serial };
        Ok((id, Arc::clone(&entries.entry(id).or_default().abort)))
    }

    pub fn dismiss(&self, id: OperationId) {
        lock(&self.entries).remove(&id);
    }

    pub fn claim(&self, id: OperationId, holders: Vec<Pid>) {
        lock(&self.entries).entry(id).and_modify(|entry| entry.holders = holders);
    }

    pub fn holders(&self) -> Vec<Pid> {
        lock(&self.entries).values().flat_map(|entry| entry.holders.clone()).collect()
    }

    pub fn follow(&self, id: OperationId, news: &LaunchEvent, at: Timestamp) {
        lock(&self.entries).entry(id).and_modify(|entry| match (news, &mut entry.kernel) {
            (LaunchEvent::Began(spec, target), kernel) => {
                *kernel = Some(LiveKernel::new(id, spec, target));
            }
            (_, Some(kernel)) => kernel.follow(news, at),
            (_, None) => {}
        });
        let provoked = lock(&self.entries).get_mut(&id).and_then(|entry| {
            if let LaunchEvent::Began(spec, target) = news {
                entry.provokes = target.gpu().filter(|_| spec.kernel.is(BuiltIn::Fault)).cloned();
            }
            entry.provokes.clone()
        });
        let kernel = || lock(&self.entries).get(&id)?.kernel.clone();
        if let LaunchEvent::TrialEnded(trial) = news
            && let Some(LiveKernel { pid, name, gpu, timeout, .. }) = kernel()
        {
            let (elapsed, was_stopped) = (trial.elapsed, trial.stop.is_some());
            let is_overdue =
                trial.status == TrialStatus::TimedOut || timeout.is_some_and(|it| elapsed >= it);
            ended_kernels::note(&EndedKernel {
                id,
                pid,
                name,
                gpu,
                elapsed,
                is_overdue,
                was_stopped,
            });
        }
        // Each of these comes before a trial.
        if let (Some(gpu), LaunchEvent::Began(..) | LaunchEvent::TrialEnded(_)) = (provoked, news) {
            deliberate_xids::note(&gpu, "gpudog");
        }
    }
}

impl PeerService for Operations {
    fn abort(&self, id: OperationId) -> Outcome {
        match lock(&self.entries).get(&id) {
            Some(entry) => {
                entry.abort.store(true, Ordering::Relaxed);
                Outcome::Done(format!("Aborting {id}.").into())
            }
            None => Outcome::refused(format!("{id} is not running.")),
        }
    }

    fn state(&self) -> PeerState {
        let kernels =
            lock(&self.entries).values().filter_map(|entry| entry.kernel.clone()).collect();
        PeerState { kernels, ..PeerState::default() }
    }
}
