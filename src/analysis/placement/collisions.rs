//! Busy threads that are confined to fewer CPUs than they need.

use std::collections::BTreeMap;

use crate::analysis::history::{History, Thread};
use crate::model::CpuSet;

/// How much CPU time the threads must lack together, in percent of a CPU.
const SHORTFALL: f64 = 50.0;

pub struct Collision<'a> {
    pub cpus: CpuSet,
    pub threads: Vec<&'a Thread>,
}

/// Those on the fewest CPUs come first. A thread is in one collision at most.
pub fn collisions(history: &History) -> Vec<Collision<'_>> {
    let mut confined = BTreeMap::<(u32, &CpuSet), Vec<&Thread>>::new();
    for thread in history.processes.iter().flat_map(|process| process.threads.busy()) {
        let cpus = &thread.sample.allowed_cpus;
        if !history.host.online.is_subset(cpus) {
            confined.entry((cpus.count(), cpus)).or_default().push(thread);
        }
    }
    let mut found = Vec::new();
    for (count, cpus) in confined.keys().copied().collect::<Vec<_>>() {
        let is_within = |(_, other): &(u32, &CpuSet)| other.is_subset(cpus);
        let within =
            confined.iter().filter(|(key, _)| is_within(key)).flat_map(|(_, threads)| threads);
        let threads: Vec<&Thread> = within.copied().collect();
        if threads.iter().map(|thread| thread.demand()).sum::<f64>()
            >= 100.0 * f64::from(count) + SHORTFALL
        {
            confined.retain(|key, _| !is_within(key));
            found.push(Collision { cpus: cpus.clone(), threads });
        }
    }
    found
}
