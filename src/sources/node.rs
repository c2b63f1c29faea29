//! All the sources together: one call gives one sample of the node.

use std::collections::{BTreeMap, BTreeSet};

use super::gpu::Gpus;
use super::host::kernel_log::KernelLog;
use super::host::{self, topology};
use super::process::{Interest, Processes};
use crate::model::{
    Absent, CpuSet, Driver, Focus, GpuSample, HostSample, Inventory, PeerState, Pid, ProcessSample,
    Reading, Sample, Text, Timestamp, Xid,
};
use crate::os::{Root, clock};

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
    /// Starts opening the driver.
    pub fn open(root: Root) -> Self {
        Self {
            gpus: Gpus::open(),
            processes: Processes::new(root.clone()),
            root,
            log: None,
            settled_on: None,
            online: CpuSet::default(),
            near: BTreeMap::new(),
        }
    }

    /// Reads what needs no driver while that opens, so that the first sample need not.
    pub fn prepare(&mut self, inventory: &mut Inventory, focus: Focus) {
        inventory.host = host::name(&self.root);
        inventory.sees_all_processes = self.processes.sees_all();
        let online = self.host().online();
        self.locate(inventory, &online);
        self.processes.discovery.scan(&self.root, &online, focus == Focus::Node, [], clock::now());
    }

    fn host(&self) -> HostSample {
        HostSample { cpus: host::cpus(&self.root), memory: host::memory() }
    }

    /// Brings `inventory` up to date too. It returns within a moment, whatever hangs. Until the
    /// driver has settled, `preview` gets the GPUs' readings before any process has been read.
    pub fn sample(
        &mut self,
        interest: &Interest,
        inventory: &mut Inventory,
        preview: impl FnOnce(&Inventory, Sample),
    ) -> (Sample, Vec<(Timestamp, Xid)>) {
        let (gpus, events) = self.gpus.sample(inventory, interest.threads == Focus::Gpus);
        let at = clock::now();
        let host = self.host();
        let online = host.online();
        self.locate(inventory, &online);
        let (processes, peers) = (Vec::new(), PeerState::default());
        let mut sample = Sample { at, host, gpus, processes, peers, is_discovery_done: false };
        let listed: BTreeSet<Pid> =
            sample.gpus.iter().flat_map(GpuSample::listed).map(|client| client.pid).collect();
        if self.settled_on.is_none() && !listed.is_empty() {
            let unread = listed.iter().map(|&pid| ProcessSample::unseen(pid, Absent::Pending));
            preview(inventory, Sample { processes: unread.collect(), ..sample.clone() });
        }
        sample.processes = self.processes.sample(&listed, &sample.gpus, interest, &online, at);
        sample.is_discovery_done = self.processes.discovery.has_reported();
        drop_offline_cpus(&mut sample.processes, &online);
        let mut xids = self.read_bus_and_log(inventory, at);
        xids.extend(events.into_iter().map(|xid| (at, xid)));
        self.settled_on = sample.is_settled(inventory).then(|| inventory.driver.clone());
        (sample, xids)
    }

    /// The bus and the kernel's log tell of GPUs even where the driver can't.
    fn read_bus_and_log(
        &mut self,
        inventory: &mut Inventory,
        now: Timestamp,
    ) -> Vec<(Timestamp, Xid)> {
        if self.settled_on.is_none() && self.log.is_none() {
            return Vec::new();
        }
        if inventory.cards.is_none() || self.settled_on.as_ref() != Some(&inventory.driver) {
            inventory.cards = Some(self.gpus.cards(&self.root));
        }
        let log = self.log.get_or_insert_with(|| KernelLog::open(&self.root));
        inventory.kernel_log = Some(log.as_ref().map(drop).map_err(|reason| *reason));
        let parse = |message: &str| self.gpus.parse_log(message);
        let mut xids = log.as_mut().map(|log| log.read(&self.root, now, parse)).unwrap_or_default();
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
        let threads = process.threads.iter_mut().chain(&mut process.active_threads).flatten();
        let threads = threads.map(|thread| &mut thread.allowed_cpus);
        for allowed in main.chain(threads) {
            *allowed = allowed.intersection(online);
        }
    }
}
