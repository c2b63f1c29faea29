//! What is read of a process at every sample. It blocks while that process is stuck in `exec`.

use super::cgroup;
use super::threads::ThreadCache;
use crate::model::{CpuQuota, CpuSet, Pid, ThreadSample};
use crate::os::stat::{Stat, Status};
use crate::os::{Root, scheduler};

/// What the last glance found, and need not be read again if it is of the same process.
pub(super) struct Earlier {
    pub started: u64,
    pub uid: Option<u32>,
    pub thread_cache: ThreadCache,
}

/// How many of a process's threads to read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    Active,
    All,
}

pub(super) enum Threads {
    Active(Vec<ThreadSample>),
    All(Vec<ThreadSample>, Option<CpuQuota>),
}

pub(super) struct Basics {
    pub stat: Stat,
    pub status: Status,
    pub threads: Option<(ThreadCache, Threads)>,
}

/// `threads` says which of them to read, if any, with the online CPUs.
pub(super) fn read_basics(
    root: &Root,
    pid: Pid,
    earlier: Option<Earlier>,
    threads: Option<(Depth, CpuSet)>,
) -> Option<Basics> {
    let folder = root.process(pid);
    let stat = Stat::read(&folder).ok()?;
    let earlier = earlier.filter(|it| it.started == stat.started);
    let status = match earlier.as_ref().and_then(|it| it.uid).filter(|_| root.is_real()) {
        Some(uid) => Status { uid, allowed_cpus: scheduler::affinity(pid).ok()? },
        None => Status::read(&folder).ok()?,
    };
    let threads = threads.map(|(depth, online)| {
        let mut thread_cache = earlier.map(|it| it.thread_cache).unwrap_or_default();
        let active = (depth == Depth::Active)
            .then(|| thread_cache.read_active(root, pid, stat.thread_count, &online));
        let threads = match active.flatten() {
            Some(active) => Threads::Active(active),
            None => Threads::All(
                thread_cache.read_all(root, pid, stat.thread_count, &online),
                cgroup::cpu_quota(root, &folder),
            ),
        };
        (thread_cache, threads)
    });
    Some(Basics { stat, status, threads })
}
