//! What other gpudogs see of a run, and ask of it.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{OnTimeout, Supervisor};
use crate::model::{
    LiveKernel, MIN_SHOWN_KERNEL, OperationId, Outcome, PeerState, Text, WatchedProcess,
};
use crate::os::clock;
use crate::peers::PeerService;
use crate::words::clipped;

pub(super) const MAX_NAME: usize = 120;

#[derive(Default)]
pub struct Window(Mutex<Shared>);

#[derive(Default)]
struct Shared {
    shown: PeerState,
    aborts: BTreeSet<OperationId>,
}

impl Window {
    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take_aborts(&self) -> BTreeSet<OperationId> {
        std::mem::take(&mut self.lock().aborts)
    }
}

impl PeerService for Window {
    fn state(&self) -> PeerState {
        self.lock().shown.clone()
    }

    fn abort(&self, id: OperationId) -> Outcome {
        let mut shared = self.lock();
        if shared.shown.kernels.iter().all(|kernel| kernel.id != id) {
            return Outcome::refused(format!("{id} is not running."));
        }
        shared.aborts.insert(id);
        Outcome::Done(format!("Aborting {id}.").into())
    }
}

impl Supervisor {
    pub(super) fn show(&self) {
        let now = clock::now();
        let kernels = self.processes.iter().flat_map(|process| {
            process.running.iter().filter_map(move |launch| {
                let followed = self.followed.get(&(process.id, launch.id))?;
                let (elapsed, device) = (
                    Duration::from_nanos(launch.nanoseconds),
                    process.device(launch.launch.device),
                );
                (elapsed >= MIN_SHOWN_KERNEL).then(|| LiveKernel {
                    id: followed.id,
                    pid: process.id.pid,
                    name: clipped(&followed.name.bare(), MAX_NAME).into(),
                    gpu: device.as_ref().and_then(|device| device.gpu.clone()),
                    device: device.map(|device| Text::from(device.label())).unwrap_or_default(),
                    timeout: followed.timeout.map(|timeout| timeout.span),
                    running_since: Some(now - elapsed),
                })
            })
        });
        let watched = self.processes.iter().map(|process| WatchedProcess {
            pid: process.id.pid,
            launches: process.launches(),
            abort_kills: self.policy.on_timeout != OnTimeout::Fail,
            given: self.given.clone(),
            gpu_timeline: process.gpu_timeline.clone(),
        });
        self.window.lock().shown =
            PeerState { kernels: kernels.collect(), watched: watched.collect(), ended: Vec::new() };
    }
}
