//! What stands between a command and its effect: finding the device, guards, signals and affinity.

pub mod affinity;
mod guard;
pub mod signal;
mod target;

pub use guard::{Approved, review};
pub use target::{AskWorkers, Devices, allowed_gpu};
