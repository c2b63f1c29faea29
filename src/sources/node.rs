//! All the sources together: one call gives one sample of the node.

use std::collections::BTreeMap;

use super::nvml::Gpus;
use super::processes::{Interest, Processes};
use super::root::Root;
use super::{clock, host, topology};
use crate::model::{
    CpuSet, Happening, Holdings, HostSample, Inventory, ProcessSample, Reading, Sample, Text,
};

pub struct Node {
    root: Root,
    gpus: Gpus,
    processes: Processes,
    /// As of the last reading of the topology.
    online: CpuSet,
    /// By PCI address.
    near: BTreeMap<Text, (Reading<u32>, Reading<CpuSet>)>,
}

impl Node {
    /// Starts opening the driver, and fills in what is known of the host without it.
    pub fn open(root: Root, inventory: &mut Inventory) -> Self {
        let gpus = Gpus::open();
        let processes = Processes::new(root.clone());
        inventory.host = host::name(&root);
        inventory.sees_all_processes = processes.sees_all();
        Self { root, gpus, processes, online: CpuSet::default(), near: BTreeMap::new() }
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
        let online: CpuSet = host.cpus.iter().map(|times| times.cpu).collect();
        self.locate(inventory, &online);
        let mut processes = self.processes.sample(&gpus, interest, &online, at);
        drop_offline_cpus(&mut processes, &online);
        let (peers, is_scouted) = (Holdings::default(), self.processes.scout.has_reported());
        (Sample { at, host, gpus, processes, peers, is_scouted }, happenings)
    }

    fn locate(&mut self, inventory: &mut Inventory, online: &CpuSet) {
        if self.online != *online {
            (inventory.topology, self.online) =
                (topology::read(&self.root, online), online.clone());
            self.near.clear();
        }
        for gpu in &mut inventory.gpus {
            (gpu.numa_node, gpu.near_cpus) = match &gpu.pci_address {
                Ok(address) => self
                    .near
                    .entry(address.clone())
                    .or_insert_with(|| topology::near(&self.root, address))
                    .clone(),
                Err(reason) => (Err(*reason), Err(*reason)),
            };
        }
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
