//! All the sources together: one call gives one sample of the node.

use super::nvml::Gpus;
use super::processes::{Interest, Processes};
use super::root::Root;
use super::{clock, host};
use crate::model::{CpuSet, Happening, Holdings, HostSample, Inventory, ProcessSample, Sample};

pub struct Node {
    root: Root,
    gpus: Gpus,
    processes: Processes,
}

impl Node {
    /// Starts opening the driver, and fills in what is known of the host without it.
    pub fn open(root: Root, inventory: &mut Inventory) -> Self {
        let gpus = Gpus::open();
        let processes = Processes::new(root.clone());
        inventory.host = host::name(&root);
        inventory.sees_all_processes = processes.sees_all();
        Self { root, gpus, processes }
    }

    /// Brings `inventory` up to date too. It returns within a moment, whatever hangs.
    pub fn sample(
        &mut self,
        interest: &Interest,
        inventory: &mut Inventory,
    ) -> (Sample, Vec<Happening>) {
        let (gpus, happenings) = self.gpus.sample();
        inventory.driver = self.gpus.driver().clone();
        inventory.gpus = self.gpus.infos();
        let at = clock::now();
        let host = HostSample { cpus: host::cpus(&self.root), memory: host::memory() };
        let mut processes = self.processes.sample(&gpus, interest, at);
        drop_offline_cpus(&mut processes, &host.cpus.iter().map(|times| times.cpu).collect());
        (Sample { at, host, gpus, processes, peers: Holdings::default() }, happenings)
    }
}

/// An affinity mask may name CPUs that are offline, or that only could be plugged in.
fn drop_offline_cpus(processes: &mut [ProcessSample], online: &CpuSet) {
    for process in processes.iter_mut().filter(|_| online.count() > 0) {
        let main = process.status.iter_mut().map(|status| &mut status.allowed_cpus);
        let threads = process.threads.iter_mut().flatten().map(|thread| &mut thread.allowed_cpus);
        for allowed in main.chain(threads) {
            *allowed = allowed.intersection(online);
        }
    }
}
