//! The threads of one process.

use std::io;
use std::path::Path;

use super::root;
use super::stat::{Stat, Status};
use crate::model::ThreadSample;

const HANDLER_THREAD: &[u8] = b"cuda-EvtHandlr\n";

/// A thread that ends while it is read is left out.
pub(super) fn read(process: &Path) -> io::Result<Vec<ThreadSample>> {
    let threads = root::numbered(process.join("task"))?.into_iter().filter_map(|tid| {
        let folder = process.join(format!("task/{tid}"));
        let Stat { name, state, cpu_ms, last_cpu, .. } = Stat::read(&folder).ok()?;
        let allowed_cpus = Status::read(&folder).ok()?.allowed_cpus;
        Some(ThreadSample { tid, name, state, cpu_ms, allowed_cpus, last_cpu })
    });
    Ok(threads.collect())
}

/// The driver starts one such thread for each context.
pub(super) fn count_handlers(process: &Path) -> io::Result<u32> {
    let handlers = root::numbered(process.join("task"))?.into_iter().filter(|tid| {
        root::read(process.join(format!("task/{tid}/comm")))
            .is_ok_and(|name| name == HANDLER_THREAD)
    });
    Ok(handlers.count() as u32)
}
