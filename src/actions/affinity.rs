//! Changes the CPUs that threads may use.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{CpuSet, Move, Moved, Pid, ProcessId, Text};
use crate::os::process_tree;
use crate::os::scheduler::{affinity, set_affinity};

/// None if the thread has ended.
fn attempt(step: Move) -> Option<Moved> {
    // Numbers are reused, and there is no pidfd for this.
    let from =
        affinity(step.tid).ok().filter(|_| process_tree::has_thread(step.process, step.tid))?;
    let refusal =
        match set_affinity(step.tid, &step.to).map_err(|error| (error.raw_os_error(), error)) {
            Ok(()) => {
                let to = affinity(step.tid).ok()?;
                return Some(Moved { step: Move { from, to, ..step }, refusal: None });
            }
            Err((Some(libc::ESRCH), _)) => return None,
            Err((Some(libc::EPERM), _)) => {
                "no permission; run gpudog as its owner or as root".to_owned()
            }
            Err((Some(libc::EINVAL), _)) => {
                format!("its cpuset has none of {}, or the kernel keeps it in place", step.to)
            }
            Err((_, error)) => error.to_string(),
        };
    Some(Moved { step: Move { from, ..step }, refusal: Some(Text::from(refusal)) })
}

/// Threads that have ended are left out.
pub fn apply(moves: Vec<Move>) -> Vec<Moved> {
    moves.into_iter().filter_map(attempt).collect()
}

/// Frees threads again and again, as they start or get pinned.
#[derive(Default)]
pub struct Unpinner {
    /// What each was left with, where that is less than was asked for. It is not tried again.
    short: BTreeMap<Pid, CpuSet>,
}

impl Unpinner {
    pub const PERIOD: Duration = Duration::from_millis(50);

    pub fn sweep<'a>(
        &mut self,
        processes: impl Iterator<Item = (ProcessId, &'a CpuSet)>,
    ) -> Vec<Moved> {
        let (earlier, mut moved) = (std::mem::take(&mut self.short), Vec::new());
        for (process, given) in processes {
            for tid in process_tree::threads(process.pid) {
                let Some(from) = affinity(tid).ok().filter(|cpus| !given.is_subset(cpus)) else {
                    continue;
                };
                if earlier.get(&tid) != Some(&from) {
                    let name = process_tree::thread_name(process.pid, tid);
                    moved.extend(attempt(Move { process, tid, name, from, to: given.clone() }));
                }
                // Only what the kernel would not give, so that a thread pinned anew is freed anew.
                let last = moved.last().filter(|it| it.step.tid == tid);
                let left =
                    last.map(|it| if it.refusal.is_some() { &it.step.from } else { &it.step.to });
                let left = left.or(earlier.get(&tid)).filter(|cpus| !given.is_subset(cpus));
                self.short.extend(left.map(|cpus| (tid, cpus.clone())));
            }
        }
        moved
    }
}
