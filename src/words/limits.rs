//! The limits on contexts in words, and how to lift each.

use std::fmt;

use crate::model::{Bytes, Capacity, Limit};

impl Limit {
    pub fn noun(self) -> &'static str {
        match self {
            Self::OpenFiles => "open files",
            Self::GpuMemory => "GPU memory",
            Self::UserThreads => "the user's threads",
            Self::CgroupThreads => "the cgroup's threads",
            Self::NodeMemory => "host memory",
            Self::CgroupMemory => "the cgroup's memory",
            Self::AddressSpace => "address space",
            Self::Unknown => "a resource that this gpudog does not know",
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
            Self::Unknown => "Upgrade gpudog here to learn more.",
        }
    }

    /// An amount of what this limit counts.
    pub fn amount(self, amount: u64) -> String {
        match self {
            Self::Unknown | Self::OpenFiles | Self::UserThreads | Self::CgroupThreads => {
                amount.to_string()
            }
            _ => Bytes(amount).to_string(),
        }
    }
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limit, left, total } = *self;
        write!(f, "{} of {} left", limit.amount(left), limit.amount(total))
    }
}
