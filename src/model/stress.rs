//! A context-stress run: what was asked for, each step, and what it found.

use std::time::Duration;

use super::{
    Api, Bytes, Capacity, ContextCount, Fault, Headroom, Limit, Pid, Reading, Selector, Text, Usage,
};

pub const DEFAULT_CAP: u32 = 64;
pub const MAX_CAP: u32 = 4096;
pub const MAX_WORKERS: u32 = 256;
pub const MAX_CHURN: u32 = 10_000;

/// How much GPU and host memory a run leaves free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reserve {
    Tenth,
    Amount(Bytes),
    Nothing,
}

impl Reserve {
    /// Whether one more context of this cost would eat into the reserve.
    pub fn forbids(self, capacity: &Capacity, cost: &Usage) -> bool {
        let kept = match self {
            Self::Tenth => capacity.total / 10,
            Self::Amount(bytes) => bytes.0,
            Self::Nothing => return false,
        };
        matches!(capacity.limit, Limit::GpuMemory | Limit::NodeMemory | Limit::CgroupMemory)
            && capacity.left < kept.saturating_add(capacity.limit.part_of(cost).unwrap_or(0))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StressSpec {
    /// Contexts go to each in turn. Empty for the default device.
    pub devices: Vec<Selector>,
    pub api: Option<Api>,
    pub max: u32,
    pub processes: u32,
    pub memory_per_context: Bytes,
    pub hold: Duration,
    /// How often to replace the oldest context once all have been made.
    pub churn: u32,
    /// The GPUs that workers can see. Empty for those that gpudog can.
    pub visible: Vec<Selector>,
    pub reserve: Reserve,
    pub experiments: bool,
    /// End with SIGKILL, to see whether the driver cleans up.
    pub kill: bool,
}

/// The measurements after one context was made.
#[derive(Clone, Debug, PartialEq)]
pub struct StressStep {
    /// How many the run holds, over all its workers.
    pub contexts: u32,
    /// How many the traces in /proc say that it holds.
    pub counted: Reading<ContextCount>,
    pub worker: Pid,
    pub creation: Duration,
    /// Summed over all workers.
    pub usage: Usage,
    /// It replaced another context.
    pub churn: bool,
}

impl StressStep {
    /// Whether /proc gave the true count, where it gave one.
    pub fn count_agrees(&self) -> Reading<bool> {
        self.counted.map(|counted| counted == ContextCount::exact(self.contexts))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StressPhase {
    Climbing,
    Churning,
    Holding,
    Experimenting,
    Releasing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoppedBy {
    Max,
    Reserve(Capacity),
    Exhausted(Capacity),
    ComputeMode,
    Mps,
    Driver,
    Crash,
    User,
    Unknown,
}

impl StoppedBy {
    /// The name that scripts see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Reserve(_) => "memory-reserve",
            Self::Exhausted(capacity) => capacity.limit.resource(),
            other => other.stable_name(),
        }
    }

    pub fn is_ceiling(self) -> bool {
        !matches!(self, Self::Max | Self::Reserve(_) | Self::User | Self::Unknown)
    }

    pub fn limit(self) -> Option<Limit> {
        match self {
            Self::Reserve(capacity) | Self::Exhausted(capacity) => Some(capacity.limit),
            _ => None,
        }
    }
}

/// What a ceiling belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CeilingScope {
    PerProcess,
    PerGpu,
    PerVisibleGpu,
    /// Shared by all processes and GPUs.
    PerNode,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Experiments {
    /// None where the experiments could not settle it.
    pub scope: Option<CeilingScope>,
    /// What was tried, and what happened.
    pub notes: Vec<Text>,
}

/// What was still held once everything should have been freed.
#[derive(Clone, Debug, PartialEq)]
pub struct Leaks {
    pub workers_killed: bool,
    /// GPU memory above its level before the run, not counting other processes'.
    pub gpu_memory: Reading<Bytes>,
    /// Contexts still traced in workers that destroyed theirs, or in workers that would not die.
    pub contexts: u32,
    pub workers: u32,
}

impl Leaks {
    /// The driver's own use of memory varies by a few MiB.
    const NOISE: Bytes = Bytes::mib(32);

    pub fn found(&self) -> bool {
        self.contexts > 0 || self.workers > 0 || self.memory_remains()
    }

    pub fn memory_remains(&self) -> bool {
        self.gpu_memory.is_ok_and(|bytes| bytes > Self::NOISE)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StressResult {
    /// The most that were held at once.
    pub contexts: u32,
    pub stopped_by: StoppedBy,
    pub fault: Option<Fault>,
    /// What one more context takes. None before a worker has made its second.
    pub cost: Option<Usage>,
    /// What was left under each limit when the last context had been made.
    pub capacities: Vec<Capacity>,
    /// The count of contexts at which a run that met no ceiling would meet one.
    pub predicted: Option<Headroom>,
    pub experiments: Option<Experiments>,
    pub leaks: Leaks,
}
