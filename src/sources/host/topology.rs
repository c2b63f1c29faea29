//! The CPUs' NUMA nodes and SMT siblings, which of them are near a GPU, and the cards on the bus.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::str::FromStr;

use crate::model::{Absent, Card, CpuSet, NumaNode, Reading, Text, Topology};
use crate::os::{Root, files};

fn parsed<T: FromStr>(path: impl AsRef<Path>) -> Reading<T> {
    let text = files::read_text(path).map_err(|_| Absent::Unsupported)?;
    text.trim().parse().map_err(|_| Absent::Unsupported)
}

pub fn read(root: &Root, online: &CpuSet) -> Topology {
    let system = root.path("sys/devices/system");
    let numbers: CpuSet = parsed(system.join("node/online")).unwrap_or_default();
    let cpus_of = |node| {
        Some((node, parsed::<CpuSet>(system.join(format!("node/node{node}/cpulist"))).ok()?))
    };
    let members: Vec<_> = numbers.cpus().filter_map(cpus_of).collect();
    let (mut nodes, mut placed) = (BTreeMap::<_, Vec<CpuSet>>::new(), BTreeSet::new());
    for cpu in online.cpus() {
        if !placed.contains(&cpu) {
            let siblings: CpuSet =
                parsed(system.join(format!("cpu/cpu{cpu}/topology/thread_siblings_list")))
                    .unwrap_or_default();
            let core: CpuSet = siblings
                .intersection(online)
                .cpus()
                .chain([cpu])
                .filter(|&it| placed.insert(it))
                .collect();
            let node = members.iter().find(|(_, cpus)| cpus.contains(cpu)).map(|&(node, _)| node);
            nodes.entry(node).or_default().push(core);
        }
    }
    Topology(nodes.into_iter().map(|(number, cores)| NumaNode { number, cores }).collect())
}

/// A GPU's NUMA node and near CPUs. Not NVML's, which are cut down to the asker's own cpuset.
pub fn near(root: &Root, pci_address: &str) -> (Reading<u32>, Reading<CpuSet>) {
    let device = root.path("sys/bus/pci/devices").join(pci_address);
    let cpus = parsed(device.join("local_cpulist"));
    // A machine that does not say has -1 there.
    (
        parsed(device.join("numa_node")),
        cpus.and_then(|cpus: CpuSet| (cpus.count() > 0).then_some(cpus).ok_or(Absent::Unsupported)),
    )
}

/// Those of one maker, whose id is such as `0x10de`.
pub fn cards(root: &Root, vendor: &str) -> Vec<Card> {
    let devices =
        std::fs::read_dir(root.path("sys/bus/pci/devices")).into_iter().flatten().flatten();
    let text = |name: &std::ffi::OsStr| Text::from_bytes(name.as_encoded_bytes());
    let cards = devices.filter_map(|device| {
        let starts = |file, prefix| {
            files::read_text(device.path().join(file)).is_ok_and(|it| it.starts_with(prefix))
        };
        // Not the card's audio, a switch between GPUs, or a virtual function of one.
        (starts("vendor", vendor)
            && starts("class", "0x03")
            && !device.path().join("physfn").exists())
        .then(|| Card {
            address: text(&device.file_name()),
            driver: device
                .path()
                .join("driver")
                .read_link()
                .ok()
                .and_then(|link| link.file_name().map(text)),
        })
    });
    let mut cards: Vec<Card> = cards.collect();
    cards.sort_by(|a, b| a.address.cmp(&b.address));
    cards
}
