//! Holds another program's kernels to timeouts: `gpudog run` through a library that is preloaded
//! into it, and `gpudog attach` from outside.
//!
//! `preload` is that library, a crate of its own that build.rs compiles.

pub mod attach;
mod attempt;
mod group_signals;
#[allow(dead_code, reason = "the library uses the rest")]
mod ledger;
mod library;
mod messages;
mod parent;
mod process;
mod socket;
mod supervisor;
mod totals;

pub use attempt::Attempt;
pub use parent::exit_like;
pub use supervisor::{OnTimeout, Policy, Supervisor};
pub use totals::{DeviceUsed, DriverFailure, KernelTimes, Overdue, Response, Totals};
