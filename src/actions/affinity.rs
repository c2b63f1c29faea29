//! Changes the CPUs that threads may use.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{CpuSet, Move, Moved, Pid, ProcessId, Text};
use crate::os::process_tree;
use crate::os::scheduler::{affinity, set_affinity};

/// Returns None if the thread has ended.
fn move_thread(step: Move) -> Option<Moved> {
    // Thread ids are reused, and affinity can't be set through a pidfd.
    let from =
        affinity(step.tid).ok().filter(|_| process_tree::has_thread(step.process, step.tid))?;
    let Err(error) = set_affinity(step.tid, &step.to) else {
        let to = affinity(step.tid).ok()?;
        return Some(Moved { step: Move { from, to, ..step }, refusal: None });
    };
    let refusal = match error.raw_os_error() {
        Some(libc::ESRCH) => return None,
        Some(libc::EPERM) => "no permission; run gpudog as its owner or as root".to_owned(),
        Some(libc::EINVAL) => {
            format!("its cpuset has none of {}, or the kernel keeps it in place", step.to)
        }
        _ => error.to_string(),
    };
    Some(Moved { step: Move { from, ..step }, refusal: Some(Text::from(refusal)) })
}

/// Threads that have ended are left out.
pub fn apply(moves: Vec<Move>) -> Vec<Moved> {
    moves.into_iter().filter_map(move_thread).collect()
}

/// Unpins threads repeatedly, as they start or get pinned.
#[derive(Default)]
pub struct Unpinner {
    /// The CPUs of threads that got fewer than were asked for. They are not tried again.
    restricted: BTreeMap<Pid, CpuSet>,
}

impl Unpinner {
    pub const PERIOD: Duration = Duration::from_millis(50);

    pub fn sweep<'a>(
        &mut self,
        processes: impl Iterator<Item = (ProcessId, &'a CpuSet)>,
    ) -> Vec<Moved> {
        let (earlier, mut moved) = (std::mem::take(&mut self.restricted), Vec::new());
        for (process, given) in processes {
            for tid in process_tree::threads(process.pid) {
                let Some(from) = affinity(tid).ok().filter(|cpus| !given.is_subset(cpus)) else {
                    continue;
                };
                if earlier.get(&tid) != Some(&from) {
                    let name = process_tree::thread_name(process.pid, tid);
                    moved.extend(move_thread(Move { process, tid, name, from, to: given.clone() }));
                }
                // Only the kernel's refusals are kept, so a thread that is pinned again is freed.
                let last = moved.last().filter(|it| it.step.tid == tid);
                let left =
                    last.map(|it| if it.refusal.is_some() { &it.step.from } else { &it.step.to });
                let left = left.or(earlier.get(&tid)).filter(|cpus| !given.is_subset(cpus));
                self.restricted.extend(left.map(|cpus| (tid, cpus.clone())));
            }
        }
        moved
    }
}
