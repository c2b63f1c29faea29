//! Acting on other processes: signals and CPU affinity.

pub mod affinity;
pub mod signal;
