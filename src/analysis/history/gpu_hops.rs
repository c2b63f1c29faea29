//! Follows each process from GPU to GPU, also through times when it is on none.

use std::collections::BTreeMap;

use super::Process;
use crate::model::{GpuId, GpuTimeline, Hop, ProcessId, Timestamp};

const MAX_UNLISTED: usize = 1024;

/// The timelines of processes that no GPU lists any more, with when each left. Most have ended.
#[derive(Clone, Default)]
pub(super) struct Unlisted(BTreeMap<ProcessId, (Timestamp, GpuTimeline)>);

impl Unlisted {
    pub fn keep(&mut self, mut process: Process, at: Timestamp) {
        // Without a start time, a later process with that pid could be mistaken for it.
        if process.sample.id.started.is_none() || process.gpu_timeline.periods.is_empty() {
            return;
        }
        process.gpu_timeline.observe(&[], at);
        self.0.insert(process.sample.id, (at, process.gpu_timeline));
        if self.0.len() > MAX_UNLISTED {
            let oldest = self.0.iter().min_by_key(|(_, (left, _))| *left).map(|(&id, _)| id);
            oldest.and_then(|id| self.0.remove(&id));
        }
    }

    /// Updates the process's timeline, and returns its new hops. It is assumed to stay on the
    /// `silent` GPUs, which could not list their processes.
    pub fn follow(&mut self, process: &mut Process, silent: &[&GpuId], at: Timestamp) -> Vec<Hop> {
        if let Some((_, gpu_timeline)) = self.0.remove(&process.sample.id) {
            process.gpu_timeline = gpu_timeline;
        }
        let before = process.gpu_timeline.hop_count;
        if let Some(watch) = &process.watch {
            // `gpudog run` sees each context come and go, and samples don't.
            process.gpu_timeline = watch.gpu_timeline.clone();
        } else if !process.sample.ours {
            let computing = process.gpus.iter().filter(|on| on.client.kind.computes());
            let periods = silent.iter().copied().filter(|gpu| process.gpu_timeline.is_on(gpu));
            let gpus: Vec<GpuId> = computing.map(|on| &on.gpu).chain(periods).cloned().collect();
            process.gpu_timeline.observe(&gpus, at);
        }
        let GpuTimeline { hops, hop_count, .. } = &process.gpu_timeline;
        hops[hops.len().saturating_sub(hop_count.saturating_sub(before) as usize)..].to_vec()
    }
}
