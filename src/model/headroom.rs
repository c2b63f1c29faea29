//! The limits on new contexts, and how many more fit under them.

use std::fmt;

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
}

impl Limit {
    /// The name that scripts see.
    pub fn resource(self) -> &'static str {
        match self {
            Self::OpenFiles => "open-files",
            Self::GpuMemory => "gpu-memory",
            Self::UserThreads | Self::CgroupThreads => "threads",
            Self::NodeMemory | Self::CgroupMemory | Self::AddressSpace => "host-memory",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::OpenFiles => "open files",
            Self::GpuMemory => "GPU memory",
            Self::UserThreads => "the user's threads",
            Self::CgroupThreads => "the cgroup's threads",
            Self::NodeMemory => "host memory",
            Self::CgroupMemory => "the cgroup's memory",
            Self::AddressSpace => "address space",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::OpenFiles => {
                "Raise the open-file limit: `ulimit -n 65536` before the job starts, or \
                 `prlimit --nofile=65536 --pid PID` while it runs."
            }
            Self::GpuMemory => {
                "Share contexts, allocate less in each, or spread them over more GPUs."
            }
            Self::UserThreads => "Raise the user's thread limit with `ulimit -u`.",
            Self::CgroupThreads => {
                "Raise the cgroup's pids.max: TasksMax in systemd, --pids-limit in Docker."
            }
            Self::NodeMemory => "Free host memory, or hold fewer contexts at once.",
            Self::CgroupMemory => "Ask for more memory for the job or container.",
            Self::AddressSpace => "Lift the address-space limit with `ulimit -v unlimited`.",
        }
    }

    /// An amount of what this limit counts.
    pub fn amount(self, amount: u64) -> String {
        match self {
            Self::OpenFiles | Self::UserThreads | Self::CgroupThreads => amount.to_string(),
            _ => Bytes(amount).to_string(),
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
        }
    }
}

/// What is left under one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub limit: Limit,
    pub left: u64,
    pub total: u64,
}

impl Room {
    /// How many contexts of this cost fit. None where they take nothing of it.
    pub fn fits(&self, cost: &Usage) -> Option<u64> {
        // The driver opens files for a moment as it makes one, so a context never gets the last.
        let spare = u64::from(self.limit == Limit::OpenFiles);
        self.left.saturating_sub(spare).checked_div(self.limit.part_of(cost)?)
    }
}

impl fmt::Display for Room {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limit, left, total } = *self;
        write!(f, "{} of {} left", limit.amount(left), limit.amount(total))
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
    pub fn under(rooms: &[Room], cost: &Usage) -> Option<Self> {
        let each = rooms
            .iter()
            .filter_map(|room| Some(Self { contexts: room.fits(cost)?, limited_by: room.limit }));
        each.min_by_key(|headroom| headroom.contexts)
    }
}

pub fn median(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    let mut values: Vec<u64> = values.into_iter().collect();
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied()
}
