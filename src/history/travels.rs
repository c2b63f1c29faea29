//! Follows each process from GPU to GPU, also through times when it is on none.

use std::collections::BTreeMap;

use super::Process;
use crate::model::{GpuId, Hop, Itinerary, ProcessId, Timestamp};

const MOST_AWAY: usize = 1024;

/// Of the processes that no GPU lists any more, with when each left. Most have simply ended.
#[derive(Clone, Default)]
pub(super) struct Away(BTreeMap<ProcessId, (Timestamp, Itinerary)>);

impl Away {
    pub fn keep(&mut self, mut process: Process, at: Timestamp) {
        // With no start time, a later process of that pid could not be told from it.
        if process.sample.id.started.is_none() || process.itinerary.stays.is_empty() {
            return;
        }
        process.itinerary.observe(&[], at);
        self.0.insert(process.sample.id, (at, process.itinerary));
        if self.0.len() > MOST_AWAY {
            let oldest = self.0.iter().min_by_key(|(_, (left, _))| *left).map(|(&id, _)| id);
            oldest.and_then(|id| self.0.remove(&id));
        }
    }

    /// Brings its itinerary up to date, and returns its new hops. It is taken to stay on
    /// the `silent` GPUs, which have not told who uses them.
    pub fn follow(&mut self, process: &mut Process, silent: &[&GpuId], at: Timestamp) -> Vec<Hop> {
        if let Some((_, itinerary)) = self.0.remove(&process.sample.id) {
            process.itinerary = itinerary;
        }
        let before = process.itinerary.hop_count;
        if let Some(watch) = &process.watch {
            // `gpudog run` sees each context come and go, and samples don't.
            process.itinerary = watch.itinerary.clone();
        } else if !process.sample.ours {
            let computing = process.gpus.iter().filter(|on| on.client.kind.computes());
            let stays = silent.iter().copied().filter(|gpu| process.itinerary.is_on(gpu));
            let gpus: Vec<GpuId> = computing.map(|on| &on.gpu).chain(stays).cloned().collect();
            process.itinerary.observe(&gpus, at);
        }
        let Itinerary { hops, hop_count, .. } = &process.itinerary;
        hops[hops.len().saturating_sub(hop_count.saturating_sub(before) as usize)..].to_vec()
    }
}
