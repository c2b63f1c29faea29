//! All the sources together: one call gives one sample of the node.

use std::collections::BTreeMap;

use super::kernel_log::KernelLog;
use super::nvml::Gpus;
use super::processes::{Interest, Processes};
use super::root::Root;
use super::{clock, host, provocations, topology};
use crate::model::{
    CpuSet, Driver, Focus, Holdings, HostSample, Inventory, ProcessSample, Reading, Sample, Text,
    Timestamp, Xid,
};

pub struct Node {
    root: Root,
    gpus: Gpus,
    processes: Processes,
    /// None until the driver has answered once, which nothing should delay.
    log: Option<Reading<KernelLog>>,
    /// The driver's state at the last sample, once that had settled.
    settled_on: Option<Driver>,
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
        Self {
            root,
            gpus,
            processes,
            log: None,
            settled_on: None,
            online: CpuSet::default(),
            near: BTreeMap::new(),
        }
    }

    /// Brings `inventory` up to date too. It returns within a moment, whatever hangs.
    pub fn sample(
        &mut self,
        interest: &Interest,
        inventory: &mut Inventory,
    ) -> (Sample, Vec<(Timestamp, Xid)>) {
        let (gpus, events) = self.gpus.sample(interest.threads == Focus::Gpus);
        inventory.driver = self.gpus.driver().clone();
        inventory.gpus = self.gpus.infos();
        let at = clock::now();
        let host = HostSample { cpus: host::cpus(&self.root), memory: host::memory() };
        let online: CpuSet = host.cpus.iter().map(|times| times.cpu).collect();
        self.locate(inventory, &online);
        let mut processes = self.processes.sample(&gpus, interest, &online, at);
        drop_offline_cpus(&mut processes, &online);
        let (peers, is_scouted) = (Holdings::default(), self.processes.scout.has_reported());
        let sample = Sample { at, host, gpus, processes, peers, is_scouted };
        let mut xids = self.look_behind_the_driver(inventory, at);
        xids.extend(events.into_iter().map(|xid| (at, xid)));
        provocations::mark(&mut xids);
        self.settled_on = sample.is_settled(inventory).then(|| inventory.driver.clone());
        (sample, xids)
    }

    /// At the bus and the kernel's log, which tell of GPUs even where the driver can't.
    fn look_behind_the_driver(
        &mut self,
        inventory: &mut Inventory,
        now: Timestamp,
    ) -> Vec<(Timestamp, Xid)> {
        if self.settled_on.is_none() && self.log.is_none() {
            return Vec::new();
        }
        if inventory.cards.is_none() || self.settled_on.as_ref() != Some(&inventory.driver) {
            inventory.cards = Some(topology::cards(&self.root));
        }
        let log = self.log.get_or_insert_with(|| KernelLog::open(&self.root));
        inventory.kernel_log = Some(log.as_ref().map(drop).map_err(|reason| *reason));
        let mut xids = log.as_mut().map(|log| log.read(&self.root, now)).unwrap_or_default();
        for (_, xid) in &mut xids {
            let gpu = inventory
                .gpus
                .iter()
                .find(|gpu| gpu.pci_address.as_ref().ok() == xid.pci_address.as_ref());
            xid.gpu = gpu.map(|gpu| gpu.id.clone());
        }
        xids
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
