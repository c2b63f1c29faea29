//! What is read of a process at every sample. It blocks while that process is stuck in `exec`.

use super::root::Root;
use super::stat::{Stat, Status};
use super::threads::{Known, Tasks};
use super::{cgroup, scheduler};
use crate::model::{CpuQuota, CpuSet, Pid};

/// What the last glance found, and need not be read again if it is of the same process.
pub(super) struct Earlier {
    pub started: u64,
    pub uid: Option<u32>,
    pub threads: Vec<Known>,
}

pub(super) struct Glance {
    pub stat: Stat,
    pub status: Status,
    pub threads: Option<(Vec<Known>, Option<CpuQuota>)>,
}

/// It reads the threads only if it is told the online CPUs.
pub(super) fn glance(
    root: &Root,
    pid: Pid,
    earlier: Option<Earlier>,
    threads_within: Option<CpuSet>,
) -> Option<Glance> {
    let folder = root.process(pid);
    let stat = Stat::read(&folder).ok()?;
    let earlier = earlier.filter(|it| it.started == stat.started);
    let status = match earlier.as_ref().and_then(|it| it.uid).filter(|_| root.is_real()) {
        Some(uid) => Status { uid, allowed_cpus: scheduler::affinity(pid).ok()? },
        None => Status::read(&folder).ok()?,
    };
    let threads = threads_within.map(|online| {
        let earlier = earlier.map(|it| it.threads).unwrap_or_default();
        let threads = Tasks::of(root, pid).map(|tasks| tasks.read(&earlier, &online));
        (threads.unwrap_or_default(), cgroup::cpu_quota(root, &folder))
    });
    Some(Glance { stat, status, threads })
}
