//! The interface to Linux: files, processes, clocks, and reads that may block.

mod background;
mod blocking_pool;
pub mod bss;
pub mod checked_reads;
pub mod child;
pub mod clock;
pub mod files;
mod memo;
pub mod memory;
mod new_pids;
pub mod parallel;
pub mod pidfd;
pub mod process_tree;
pub mod ptrace;
pub mod scheduler;
pub mod sockets;
pub mod stalled_output;
pub mod startup_pages;
pub mod stat;
pub mod tasks;
pub mod users;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use background::Background;
pub use blocking_pool::BlockingPool;
pub use files::Root;
pub use memo::Memo;
pub use new_pids::{NewPids, Pids};

/// Ignores poisoning, so that one thread's panic does not cause another.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
