//! The failure rate and the durations of a series of trials.

use std::time::Duration;

use crate::model::{Trial, TrialStatus};

/// The normal quantile for 95% confidence.
const Z: f64 = 1.959_964;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FailureRate {
    pub failed: usize,
    /// Trials that were cut short are left out: they might have failed later.
    pub of: usize,
}

impl FailureRate {
    pub fn among(trials: &[Trial]) -> Option<Self> {
        let count = |status| super::trials::count(trials, status);
        let of = count(TrialStatus::Completed) + count(TrialStatus::Failed);
        (of > 0).then(|| Self { failed: count(TrialStatus::Failed), of })
    }

    pub fn share(self) -> f64 {
        self.failed as f64 / self.of as f64
    }

    /// Wilson's 95% interval, which unlike the textbook one is of use at 0 failures.
    pub fn interval(self) -> (f64, f64) {
        let (n, p) = (self.of as f64, self.share());
        let centre = p + Z * Z / (2.0 * n);
        let spread = Z * (p * (1.0 - p) / n + Z * Z / (4.0 * n * n)).sqrt();
        let scale = 1.0 + Z * Z / n;
        let low = if self.failed == 0 { 0.0 } else { (centre - spread) / scale };
        let high = if self.failed == self.of { 1.0 } else { (centre + spread) / scale };
        (low, high)
    }
}

/// The durations of trials that ran and were not aborted, shortest first. Never empty.
pub struct Durations(Vec<(Duration, TrialStatus)>);

pub struct Bin {
    pub from: Duration,
    pub completed: usize,
    pub other: usize,
}

impl Durations {
    pub fn of(trials: &[Trial]) -> Option<Self> {
        let ran = |trial: &&Trial| trial.status != TrialStatus::Aborted && !trial.elapsed.is_zero();
        let mut all: Vec<_> = trials.iter().filter(ran).map(|t| (t.elapsed, t.status)).collect();
        all.sort_unstable_by_key(|&(elapsed, _)| elapsed);
        (!all.is_empty()).then_some(Self(all))
    }

    /// By nearest rank, so it is always a duration that was seen. 0 gives the shortest.
    pub fn percentile(&self, percent: usize) -> Duration {
        self.0[(percent * self.0.len()).div_ceil(100).max(1) - 1].0
    }

    /// Bins of equal width, at most `most` of them.
    pub fn histogram(&self, most: usize) -> Vec<Bin> {
        const NARROWEST: Duration = Duration::from_micros(10);
        let shortest = self.percentile(0);
        let range = self.percentile(100).saturating_sub(shortest);
        let count =
            (range.div_duration_f64(NARROWEST) as usize).clamp(1, most.min(self.0.len()).max(1));
        let width = range / count as u32;
        let bin = |index| Bin { from: shortest + width * index as u32, completed: 0, other: 0 };
        let mut bins: Vec<Bin> = (0..count).map(bin).collect();
        for &(elapsed, status) in &self.0 {
            let index = elapsed.saturating_sub(shortest).div_duration_f64(width) as usize;
            let bin = &mut bins[index.min(count - 1)];
            *if status == TrialStatus::Completed { &mut bin.completed } else { &mut bin.other } +=
                1;
        }
        bins
    }
}
