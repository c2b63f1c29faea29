//! One thread over time.

use super::Tick;
use super::series::Rate;
use crate::model::{Absent, Pid, Reading, RunState, Text, ThreadSample};

/// Of a CPU, in percent.
const BUSY: f64 = 30.0;

#[derive(Clone)]
pub struct Thread {
    pub pid: Pid,
    pub process_name: Text,
    pub sample: ThreadSample,
    cpu: Rate,
    wait: Option<Rate>,
}

impl Thread {
    pub(super) fn after(
        before: Option<&Self>,
        pid: Pid,
        process_name: Text,
        sample: ThreadSample,
        tick: Tick,
    ) -> Self {
        let cpu = Rate::of_cpu(before.map(|it| it.cpu), tick, sample.cpu_ms);
        let wait = sample
            .waited_ms
            .map(|waited| Rate::of_cpu(before.and_then(|it| it.wait), tick, waited));
        Self { pid, process_name, sample, cpu, wait }
    }

    pub fn cpu_percent(&self) -> Reading<f64> {
        self.cpu.percent.map(|percent| percent.min(100.0))
    }

    /// The share of the time in which it was ready to run, and had no CPU.
    pub fn wait_percent(&self) -> Reading<f64> {
        self.wait.ok_or(Absent::Unsupported)?.percent.map(|percent| percent.min(100.0))
    }

    /// How much of a CPU it would use if it had one to itself, in percent.
    pub fn demand(&self) -> f64 {
        match (self.cpu_percent(), self.wait_percent()) {
            (Ok(used), Ok(waited)) => (used + waited).min(100.0),
            (Ok(used), _) if used > 0.0 && self.sample.state == RunState::Running => 100.0,
            (used, _) => used.unwrap_or(0.0),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.demand() >= BUSY
    }
}
