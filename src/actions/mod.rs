//! Acts on other processes, with signals and CPU affinity.

pub mod affinity;
pub mod signal;
