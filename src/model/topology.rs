//! How the CPUs are grouped, and changes of the CPUs that a thread may use.

use super::{CpuSet, Pid, ProcessId, Text};

/// The online CPUs, by NUMA node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology(pub Vec<NumaNode>);

#[derive(Clone, Debug, PartialEq)]
pub struct NumaNode {
    /// None where the kernel knows of no nodes.
    pub number: Option<u32>,
    /// Each core is the set of its SMT siblings.
    pub cores: Vec<CpuSet>,
}

impl NumaNode {
    pub fn cpus(&self) -> CpuSet {
        self.cores.iter().flat_map(CpuSet::cpus).collect()
    }
}

impl Topology {
    pub fn cores(&self) -> impl Iterator<Item = (&NumaNode, &CpuSet)> {
        self.0.iter().flat_map(|node| node.cores.iter().map(move |core| (node, core)))
    }

    pub fn place_of(&self, cpu: u32) -> Option<(&NumaNode, &CpuSet)> {
        self.cores().find(|(_, core)| core.contains(cpu))
    }
}

/// A cgroup's limit on CPU time, with its counters.
#[derive(Clone, Debug, PartialEq)]
pub struct CpuQuota {
    pub group: Text,
    pub cpus: f64,
    pub periods: u64,
    pub throttled_periods: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub process: ProcessId,
    pub tid: Pid,
    pub name: Text,
    pub from: CpuSet,
    pub to: CpuSet,
}

/// A move that was tried, with the sets as they really were and became.
#[derive(Clone, Debug, PartialEq)]
pub struct Moved {
    pub step: Move,
    pub refusal: Option<Text>,
}

impl Move {
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }
}
