//! What a process ran on its GPUs at random moments.

use std::time::Duration;

use super::{KernelName, Pid};

/// Below this mean length, the GPU's own time between launches is much of each kernel's share.
const MIN_RESOLVED_KERNEL: Duration = Duration::from_micros(20);
const ROUGH_MARGIN: f64 = 5.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub samples: u32,
    /// The samples in which nothing ran, and those in which only a copy did.
    pub idle: u32,
    pub copies: u32,
    /// Largest first. A sample counts for each kernel that ran in it, on any stream.
    pub kernels: Vec<(KernelName, u32)>,
    /// The same for the kernels that are not listed.
    pub others: u32,
    pub launches_per_second: f64,
}

impl Profile {
    pub fn percent_of_time(&self, count: u32) -> f64 {
        100.0 * f64::from(count) / f64::from(self.samples.max(1))
    }

    /// The samples of all kernels, graphs and copies.
    pub fn work(&self) -> u32 {
        let unlisted = self.copies.saturating_add(self.others);
        self.kernels.iter().fold(unlisted, |all, it| all.saturating_add(it.1))
    }

    pub fn percent_of_work(&self, count: u32) -> f64 {
        100.0 * f64::from(count) / f64::from(self.work().max(1))
    }

    pub fn nccl_percent(&self) -> f64 {
        let nccl = self.kernels.iter().filter(|(name, _)| name.is_nccl());
        nccl.fold(0.0, |all, it| all + self.percent_of_time(it.1)).min(100.0)
    }

    /// The mean length of a launch, if there were any.
    pub fn mean_launch(&self) -> Option<Duration> {
        let seconds = self.percent_of_time(self.work()) / 100.0 / self.launches_per_second;
        Duration::try_from_secs_f64(seconds).ok()
    }

    pub fn has_short_kernels(&self) -> bool {
        self.mean_launch().is_some_and(|mean| mean < MIN_RESOLVED_KERNEL)
    }

    pub fn is_rough(&self) -> bool {
        self.work() > 0 && (self.has_short_kernels() || self.margin() > ROUGH_MARGIN)
    }

    /// The half-width of the 95% interval of a share of half the work, in percentage points.
    pub fn margin(&self) -> f64 {
        98.0 / f64::from(self.work().max(1)).sqrt()
    }

    pub fn truncate(&mut self, most: usize) {
        let dropped = self.kernels.split_off(most.min(self.kernels.len()));
        self.others += dropped.iter().map(|(_, count)| count).sum::<u32>();
    }
}

/// How much a dashboard's collector samples kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profiling {
    #[default]
    Off,
    /// Each busy process once a sample.
    Slow,
    /// As `Slow`, and this process as often as `gpudog profile` does.
    Fast(Pid),
}
