//! What a GPU has been doing for a while, as far as rules ask.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::{Bytes, GpuSample, Thresholds, Timestamp};

const MOST_PEAKS: usize = 64;
/// Less than any allocator takes at once.
const STEP: Bytes = Bytes::mib(1);
/// A fall of this share of the memory ends a rise.
const RELIEF: f64 = 0.05;
/// Throttling that comes back within this time is the same spell.
const SPELL_GAP: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Signs {
    /// Since when it has been fully busy with no memory traffic and low power.
    pub spinning_since: Option<Timestamp>,
    /// Each new high of its memory use, since that last fell by much.
    peaks: VecDeque<(Timestamp, Bytes)>,
    /// When its latest spell of throttling began, and was last seen.
    pub throttled: Option<(Timestamp, Timestamp)>,
    /// Sent and received over its links, in bytes a second.
    pub nvlink_rates: Option<[u64; 2]>,
    nvlink_counters: Option<(Timestamp, [u64; 2])>,
}

pub struct Rise {
    pub from: Bytes,
    pub to: Bytes,
    pub span: Duration,
}

impl Signs {
    pub(super) fn update(&mut self, sample: &GpuSample, thresholds: &Thresholds) {
        let at = sample.read_at;
        let power = sample
            .power_milliwatts
            .and_then(|it| Ok(100.0 * f64::from(it) / f64::from(sample.power_limit_milliwatts?)));
        let spins = matches!(
            (sample.utilisation_percent, sample.memory_traffic_percent),
            (Ok(99..), Ok(0))
        ) && power.is_ok_and(|percent| percent <= thresholds.stuck_power_percent);
        self.spinning_since = spins.then(|| self.spinning_since.unwrap_or(at));

        if let Ok(memory) = sample.memory {
            let highest = self.peaks.back().map(|&(_, used)| used);
            if highest
                .is_some_and(|highest| (highest - memory.used).share_of(memory.total) >= RELIEF)
            {
                self.peaks.clear();
            }
            if self.peaks.back().is_none_or(|&(_, highest)| memory.used >= highest + STEP) {
                // Thinned out and not cut off, so that a fast rise still shows how long it has lasted.
                if self.peaks.len() == MOST_PEAKS {
                    self.peaks = self.peaks.iter().copied().skip(1).step_by(2).collect();
                }
                self.peaks.push_back((at, memory.used));
            }
        }

        let ongoing = self.throttled.filter(|&(_, seen)| at.since(seen) < SPELL_GAP);
        self.throttled = if sample.is_held_back() {
            Some((ongoing.map_or(at, |(began, _)| began), at))
        } else {
            ongoing
        };

        let counters =
            sample.traffic.and_then(|traffic| traffic.nvlink_bytes).ok().map(|bytes| (at, bytes));
        if counters != self.nvlink_counters {
            self.nvlink_rates =
                self.nvlink_counters.zip(counters).map(|((then, old), (_, new))| {
                    [0, 1].map(|way| {
                        (new[way].saturating_sub(old[way]) as f64
                            / at.since(then).as_secs_f64().max(0.001))
                            as u64
                    })
                });
            self.nvlink_counters = counters;
        }
    }

    /// Memory that has risen in several steps, with the next one not long overdue. One jump, as a
    /// program makes that takes its pool in advance, is none.
    pub fn memory_rise(&self, now: Timestamp) -> Option<Rise> {
        const STEPS: usize = 4;
        let (&(began, from), &(latest, to)) = (self.peaks.get(1)?, self.peaks.back()?);
        let (steps, span) = (self.peaks.len() - 2, latest.since(began));
        let goes_on = steps >= STEPS
            && now.since(latest) <= (3 * span / steps as u32).max(Duration::from_secs(10));
        goes_on.then_some(Rise { from, to, span })
    }
}
