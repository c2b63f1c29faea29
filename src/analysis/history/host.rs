//! The host's CPUs and memory over time.

use super::Tick;
use super::series::{Rate, Series};
use crate::model::{Absent, CpuSet, HostMemory, HostSample, Reading};

#[derive(Clone)]
pub struct Host {
    pub online: CpuSet,
    pub cpu_percent: Reading<f64>,
    pub memory: Reading<HostMemory>,
    pub cpu_series: Series,
    /// In the order of their numbers.
    loads: Vec<(u32, Rate)>,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            online: CpuSet::default(),
            cpu_percent: Err(Absent::Pending),
            memory: Err(Absent::Pending),
            cpu_series: Series::default(),
            loads: Vec::new(),
        }
    }
}

impl Host {
    pub(super) fn update(&mut self, sample: &HostSample, tick: Tick) {
        let loads = sample.cpus.iter().map(|times| {
            let before = self.rate(times.cpu);
            (times.cpu, Rate::after(before, tick, times.busy, times.total))
        });
        self.loads = loads.collect();
        self.online = self.loads.iter().map(|&(cpu, _)| cpu).collect();
        self.memory = sample.memory;

        let known: Vec<f64> = self.loads().filter_map(|(_, load)| load.ok()).collect();
        self.cpu_percent = match known.len() {
            0 if self.loads.is_empty() => Err(Absent::Failed),
            0 => Err(Absent::Pending),
            count => Ok(known.iter().sum::<f64>() / count as f64),
        };
        self.cpu_series.record(tick, self.cpu_percent.ok());
    }

    fn rate(&self, cpu: u32) -> Option<Rate> {
        let place = self.loads.binary_search_by_key(&cpu, |&(cpu, _)| cpu);
        place.ok().map(|place| self.loads[place].1)
    }

    pub fn load(&self, cpu: u32) -> Reading<f64> {
        self.rate(cpu).ok_or(Absent::Unsupported)?.percent.map(|load| load.min(100.0))
    }

    /// The CPUs that could take another busy thread.
    pub fn idle(&self) -> CpuSet {
        const IDLE_PERCENT: f64 = 40.0;
        self.loads()
            .filter(|(_, load)| load.is_ok_and(|load| load < IDLE_PERCENT))
            .map(|(cpu, _)| cpu)
            .collect()
    }

    /// Each online CPU, with how busy it is in percent.
    pub fn loads(&self) -> impl Iterator<Item = (u32, Reading<f64>)> {
        self.loads.iter().map(|(cpu, rate)| (*cpu, rate.percent.map(|load| load.min(100.0))))
    }
}
