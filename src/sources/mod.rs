//! Reads the node and returns plain values: its host, its processes and its GPUs.

pub mod gpu;
mod host;
mod node;
pub mod outside;
mod process;

pub use host::host_name;
pub use node::Node;
pub use process::Interest;
pub use process::cgroup::is_suspended;
pub use process::limits::{host_capacities, host_usage};
