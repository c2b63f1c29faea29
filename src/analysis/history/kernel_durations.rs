//! A histogram of the long kernels that peers ran on one GPU, since this gpudog started.

use crate::model::EndedKernel;

#[derive(Clone, Default)]
pub struct KernelDurations {
    /// How many took at most each of `BOUNDS`.
    pub at_most: [u64; Self::BOUNDS.len()],
    pub count: u64,
    pub seconds: f64,
    pub overdue: u64,
}

impl KernelDurations {
    /// In seconds.
    pub const BOUNDS: [f64; 9] = [0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 300.0];

    pub(super) fn add(&mut self, kernel: &EndedKernel) {
        let seconds = kernel.elapsed.as_secs_f64();
        for (count, bound) in self.at_most.iter_mut().zip(Self::BOUNDS) {
            *count += u64::from(seconds <= bound);
        }
        self.count += 1;
        self.seconds += seconds;
        self.overdue += u64::from(kernel.is_overdue);
    }
}
