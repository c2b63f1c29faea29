//! The GPUs that a process has been on, and its hops between them.

use super::{GpuId, Timestamp};

const MAX_PERIODS: usize = 32;
const MAX_HOPS: usize = 8;

/// Its lists are oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuTimeline {
    pub periods: Vec<GpuPeriod>,
    pub hops: Vec<Hop>,
    /// The GPU that its first hop was from.
    pub home: Option<GpuId>,
    /// It includes the hops that are no longer listed.
    pub hop_count: u64,
    /// The GPUs that it has left, and has neither returned to nor replaced.
    pub(crate) vacated: Vec<GpuId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GpuPeriod {
    pub gpu: GpuId,
    pub from: Timestamp,
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hop {
    pub from: GpuId,
    pub to: GpuId,
    pub at: Timestamp,
}

impl GpuTimeline {
    pub fn is_on(&self, gpu: &GpuId) -> bool {
        self.periods.iter().any(|period| period.gpu == *gpu && period.until.is_none())
    }

    /// Takes the GPUs on which it now has a context. Returns the hops that this makes.
    pub fn observe(&mut self, gpus: &[GpuId], at: Timestamp) -> Vec<Hop> {
        for period in
            self.periods.iter_mut().filter(|it| it.until.is_none() && !gpus.contains(&it.gpu))
        {
            period.until = Some(at);
            self.vacated.push(period.gpu.clone());
        }
        let returned: Vec<GpuId> = self.vacated.extract_if(.., |gpu| gpus.contains(gpu)).collect();
        let mut hops = Vec::new();
        for gpu in gpus {
            if !self.is_on(gpu) {
                self.periods.push(GpuPeriod { gpu: gpu.clone(), from: at, until: None });
                let from = self.vacated.pop_if(|_| !returned.contains(gpu));
                hops.extend(from.map(|from| Hop { from, to: gpu.clone(), at }));
            }
        }
        let mut surplus = self.periods.len().saturating_sub(MAX_PERIODS);
        self.periods.retain(|period| {
            let goes = surplus > 0 && period.until.is_some();
            surplus -= usize::from(goes);
            !goes
        });
        self.home = self.home.take().or(hops.first().map(|hop| hop.from.clone()));
        self.hop_count = self.hop_count.saturating_add(hops.len() as u64);
        self.hops.extend(hops.clone());
        self.hops.drain(..self.hops.len().saturating_sub(MAX_HOPS));
        hops
    }

    /// Converts a timeline that was kept on a peer's clock.
    pub fn retime(&mut self, to_ours: impl Fn(Timestamp) -> Timestamp) {
        let periods = self
            .periods
            .iter_mut()
            .flat_map(|period| std::iter::once(&mut period.from).chain(&mut period.until));
        for time in periods.chain(self.hops.iter_mut().map(|hop| &mut hop.at)) {
            *time = to_ours(*time);
        }
    }
}
