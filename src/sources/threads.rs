//! The threads of one process.

use std::io;
use std::path::Path;

use super::root;
use super::stat::{Stat, Status};
use crate::model::{CpuSet, RunState, Text, ThreadSample};

const HANDLER_THREAD: &[u8] = b"cuda-EvtHandlr\n";

/// A thread that ends while it is read is left out.
pub(super) fn read(process: &Path) -> io::Result<Vec<ThreadSample>> {
    let threads = root::numbered(process.join("task"))?.into_iter().filter_map(|tid| {
        let folder = process.join(format!("task/{tid}"));
        let Stat { name, state, cpu_ms, last_cpu, .. } = Stat::read(&folder).ok()?;
        let allowed_cpus = Status::read(&folder).ok()?.allowed_cpus;
        let function =
            (state == RunState::Blocked).then(|| root::read_text(folder.join("wchan")).ok());
        let blocked_in = function.flatten().filter(|it| it.len() > 1).map(Text::from);
        Some(ThreadSample {
            tid,
            name,
            state,
            cpu_ms,
            waited_ms: waited_ms(&folder),
            allowed_cpus,
            last_cpu,
            blocked_in,
        })
    });
    Ok(threads.collect())
}

fn waited_ms(thread: &Path) -> Option<u64> {
    let text = root::read_text(thread.join("schedstat")).ok()?;
    let numbers: Vec<u64> = text.split_ascii_whitespace().map_while(|it| it.parse().ok()).collect();
    // With the accounting off, even the count of its turns is zero.
    let [_, nanoseconds, 1..=u64::MAX] = numbers[..] else { return None };
    Some(nanoseconds / 1_000_000)
}

/// What each thread that is running, or ready to, may use.
pub(super) fn cpus_of_running(process: &Path) -> impl Iterator<Item = CpuSet> {
    root::numbered(process.join("task")).into_iter().flatten().filter_map(|tid| {
        let folder = process.join(format!("task/{tid}"));
        Stat::read(&folder).ok().filter(|stat| stat.state == RunState::Running)?;
        Some(Status::read(&folder).ok()?.allowed_cpus)
    })
}

/// The driver starts one such thread for each context.
pub(super) fn count_handlers(process: &Path) -> io::Result<u32> {
    let handlers = root::numbered(process.join("task"))?.into_iter().filter(|tid| {
        root::read(process.join(format!("task/{tid}/comm")))
            .is_ok_and(|name| name == HANDLER_THREAD)
    });
    Ok(handlers.count() as u32)
}
