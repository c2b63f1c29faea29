//! `gpudog run`: watches another program's kernels through a library that is preloaded into it.
//!
//! `preload` is that library, a crate of its own that build.rs compiles.

mod attempt;
mod group_signals;
mod kernel_name;
#[allow(dead_code, reason = "the library uses the rest")]
mod ledger;
mod library;
mod messages;
mod parent;
mod process;
mod socket;
mod supervisor;
mod timeouts;
mod totals;

pub use attempt::Attempt;
pub use kernel_name::KernelName;
pub use parent::exit_like;
pub use supervisor::{OnTimeout, Policy, Supervisor};
pub use timeouts::{TimeoutRule, Timeouts};
pub use totals::{DeviceUsed, DriverFailure, KernelTimes, Overdue, Response, Totals};
