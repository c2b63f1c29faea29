//! The limits on new contexts, and how many more fit under them.

use super::{Api, Bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    OpenFiles,
    GpuMemory,
    /// `ulimit -u`, which counts all of a user's threads.
    UserThreads,
    CgroupThreads,
    NodeMemory,
    CgroupMemory,
    AddressSpace,
    Unknown,
}

impl Limit {
    /// The name that scripts see.
    pub fn resource(self) -> &'static str {
        match self {
            Self::OpenFiles => "open-files",
            Self::GpuMemory => "gpu-memory",
            Self::UserThreads | Self::CgroupThreads => "threads",
            Self::NodeMemory | Self::CgroupMemory | Self::AddressSpace => "host-memory",
            Self::Unknown => "unknown",
        }
    }

    /// The part of `usage` that counts against this limit.
    pub fn part_of(self, usage: &Usage) -> Option<u64> {
        match self {
            Self::OpenFiles => Some(usage.descriptors),
            Self::GpuMemory => usage.gpu_memory.map(|bytes| bytes.0),
            Self::UserThreads | Self::CgroupThreads => Some(usage.threads),
            Self::NodeMemory | Self::CgroupMemory => Some(usage.host_memory.0),
            Self::AddressSpace => Some(usage.address_space.0),
            Self::Unknown => None,
        }
    }
}

/// What is left under one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub limit: Limit,
    pub left: u64,
    pub total: u64,
}

impl Capacity {
    /// How many contexts of this cost fit. None where they take nothing of it.
    pub fn fits(&self, cost: &Usage) -> Option<u64> {
        // The driver briefly opens more files as it makes a context, so one descriptor must stay
        // free.
        let spare = u64::from(self.limit == Limit::OpenFiles);
        self.left.saturating_sub(spare).checked_div(self.limit.part_of(cost)?)
    }
}

/// What a process holds, or what one context adds to that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// None on a device that NVML does not cover.
    pub gpu_memory: Option<Bytes>,
    pub descriptors: u64,
    pub threads: u64,
    pub host_memory: Bytes,
    pub address_space: Bytes,
}

impl Usage {
    /// An empty context on an H100 with driver 580, for use until a cost has been observed.
    pub const fn of_bare_context(api: Api) -> Self {
        Self {
            gpu_memory: Some(Bytes::mib(523)),
            descriptors: 18,
            threads: match api {
                Api::Cuda => 1,
                Api::OpenCl => 6,
            },
            host_memory: Bytes::mib(90),
            address_space: Bytes::mib(400),
        }
    }

    /// Applies `combine` to each quantity of the two.
    pub fn zip(&self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        let bytes = |ours: Bytes, theirs: Bytes| Bytes(combine(ours.0, theirs.0));
        Self {
            gpu_memory: self.gpu_memory.zip(other.gpu_memory).map(|(a, b)| bytes(a, b)),
            descriptors: combine(self.descriptors, other.descriptors),
            threads: combine(self.threads, other.threads),
            host_memory: bytes(self.host_memory, other.host_memory),
            address_space: bytes(self.address_space, other.address_space),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headroom {
    pub contexts: u64,
    pub limited_by: Limit,
}

impl Headroom {
    /// The least over all limits.
    pub fn under(capacities: &[Capacity], cost: &Usage) -> Option<Self> {
        let each = capacities.iter().filter_map(|capacity| {
            Some(Self { contexts: capacity.fits(cost)?, limited_by: capacity.limit })
        });
        each.min_by_key(|headroom| headroom.contexts)
    }
}

pub fn median(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    let mut values: Vec<u64> = values.into_iter().collect();
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied()
}
