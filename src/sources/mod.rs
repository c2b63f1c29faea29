//! Reads the machine and returns plain values. Nothing else names NVML, `/proc` or `/sys`.

mod cgroup;
pub mod clock;
pub mod commons;
mod errands;
pub mod family;
mod glance;
mod host;
mod inspection;
mod kernel_log;
mod limits;
mod node;
mod nvml;
mod processes;
pub mod provocations;
mod root;
mod roster;
pub mod scheduler;
mod scout;
pub mod stat;
mod threads;
mod topology;
mod tracked;

pub use errands::Errands;
pub use host::host_name;
pub use limits::{host_rooms, host_usage};
pub use node::Node;
pub use processes::{Interest, process_of, start_time};
pub use root::{OWN_BINARY, Root};
