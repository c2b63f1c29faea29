//! Converts a GPU's times to ours.
//!
//! The driver sets the GPU's clock from the system's when it loads, and the two then drift apart.
//! Each start that is seen to happen between two reads bounds the difference.

use std::time::Duration;

use crate::model::{Accuracy, Timestamp};

/// Two crystals may drift apart by one part in this many.
const DRIFT: f64 = 10_000.0;
/// For the rounding of times to milliseconds, and the latency of a read.
const TOLERANCE_MS: f64 = 5.0;
const EXACT_MS: f64 = 20.0;

/// The bounds, in milliseconds, of what must be added to a GPU's time to get ours.
pub struct GpuClock {
    least: f64,
    most: f64,
    updated_at: Timestamp,
}

impl Default for GpuClock {
    fn default() -> Self {
        Self { least: f64::MIN, most: f64::MAX, updated_at: Timestamp(0) }
    }
}

fn difference(ours: Timestamp, nanoseconds: u64) -> f64 {
    ours.0 as f64 - nanoseconds as f64 / 1e6
}

fn shifted(nanoseconds: u64, by: f64) -> Timestamp {
    Timestamp((nanoseconds as f64 / 1e6 + by) as u64)
}

impl GpuClock {
    /// Notes that the GPU's clock showed `nanoseconds` at some moment from `earliest` to `now`.
    pub fn observe(&mut self, nanoseconds: u64, earliest: Timestamp, now: Timestamp) {
        let drift = now.since(self.updated_at).as_millis() as f64 / DRIFT;
        let least = difference(earliest, nanoseconds) - TOLERANCE_MS;
        let most = difference(now, nanoseconds) + 1.0;
        let both = (least.max(self.least - drift), most.min(self.most + drift));
        // Bounds that exclude each other mean that the GPU's clock was set.
        (self.least, self.most) = if both.0 <= both.1 { both } else { (least, most) };
        self.updated_at = now;
    }

    /// A time that is certainly not before that moment.
    pub fn latest(&self, nanoseconds: u64, now: Timestamp) -> Timestamp {
        let drift = now.since(self.updated_at).as_millis() as f64 / DRIFT;
        shifted(nanoseconds, self.most + drift)
    }

    /// The likeliest time of that moment, and the accuracy of an age that is counted from it.
    /// `wall` is the system's clock at `now`.
    pub fn estimate(
        &self,
        nanoseconds: u64,
        now: Timestamp,
        wall: Timestamp,
    ) -> (Timestamp, Accuracy) {
        let undrifted = now.0 as f64 - wall.0 as f64;
        let is_possible = (self.least..=self.most + TOLERANCE_MS).contains(&undrifted);
        let accuracy = match (self.most - self.least <= EXACT_MS, is_possible) {
            (true, _) => Accuracy::Exact,
            (false, true) => Accuracy::Estimate,
            (false, false) => Accuracy::LowerBound,
        };
        let by = if is_possible { undrifted.min(self.most) } else { self.most };
        (shifted(nanoseconds, by), accuracy)
    }
}

/// When the process started, on the clock that showed `now`. It errs towards an earlier time.
pub fn process_start(ticks_after_boot: u64, now: Timestamp) -> Timestamp {
    let up = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    let started = ticks_after_boot / rustix::param::clock_ticks_per_second();
    now - Duration::from_secs((up.tv_sec as u64 + 1).saturating_sub(started))
}
