//! The host's CPUs and memory over time.

use std::collections::BTreeMap;

use super::Tick;
use super::series::{Rate, Series};
use crate::model::{Absent, CpuSet, HostMemory, HostSample, Reading};

#[derive(Clone)]
pub struct Host {
    pub online: CpuSet,
    pub cpu_percent: Reading<f64>,
    pub memory: Reading<HostMemory>,
    pub cpu_series: Series,
    loads: BTreeMap<u32, Rate>,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            online: CpuSet::default(),
            cpu_percent: Err(Absent::Pending),
            memory: Err(Absent::Pending),
            cpu_series: Series::default(),
            loads: BTreeMap::new(),
        }
    }
}

impl Host {
    pub(super) fn update(&mut self, sample: &HostSample, tick: Tick) {
        let loads = sample.cpus.iter().map(|times| {
            let before = self.loads.get(&times.cpu).copied();
            (times.cpu, Rate::after(before, tick, times.busy, times.total))
        });
        self.loads = loads.collect();
        self.online = self.loads.keys().copied().collect();
        self.memory = sample.memory;

        let known: Vec<f64> = self.loads().filter_map(|(_, load)| load.ok()).collect();
        self.cpu_percent = match known.len() {
            0 if self.loads.is_empty() => Err(Absent::Failed),
            0 => Err(Absent::Pending),
            count => Ok(known.iter().sum::<f64>() / count as f64),
        };
        self.cpu_series.record(tick, self.cpu_percent.ok());
    }

    pub fn load(&self, cpu: u32) -> Reading<f64> {
        self.loads.get(&cpu).ok_or(Absent::Unsupported)?.percent.map(|load| load.min(100.0))
    }

    /// The CPUs that have room for a busy thread.
    pub fn idle(&self) -> CpuSet {
        const IDLE_PERCENT: f64 = 40.0;
        self.loads()
            .filter(|(_, load)| load.is_ok_and(|load| load < IDLE_PERCENT))
            .map(|(cpu, _)| cpu)
            .collect()
    }

    /// Each online CPU, with how busy it is in percent.
    pub fn loads(&self) -> impl Iterator<Item = (u32, Reading<f64>)> {
        self.loads.keys().map(|&cpu| (cpu, self.load(cpu)))
    }
}
