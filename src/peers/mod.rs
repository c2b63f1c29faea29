//! How the gpudogs of one node find and trust each other.

pub mod deliberate_xids;
pub mod ended_kernels;
mod runtime_dir;
mod socket;

pub use socket::{PeerService, Peers, abort, listen, stop_listening};
