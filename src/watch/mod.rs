//! `gpudog run`: another program's kernels, seen through a library that is preloaded into it.
//!
//! `preload` is that library, a crate of its own that build.rs compiles.

mod attempt;
mod callers;
mod echo;
#[allow(dead_code, reason = "the library uses the rest")]
mod ledger;
mod library;
mod messages;
mod name;
mod process;
mod program;
mod supervisor;
mod tally;
mod timeouts;

pub use attempt::Attempt;
pub use name::KernelName;
pub use program::end_like;
pub use supervisor::{OnTimeout, Policy, Supervisor};
pub use tally::{DeviceUsed, KernelTimes, Overdue, Refusal, Remedy, Tally};
pub use timeouts::{TimeoutRule, Timeouts};
