//! Where threads run and how GPUs are numbered, and what would put it right. All of it is worked
//! out from history, and none of it does I/O.

mod collisions;
pub mod numbering;
mod plan;

pub use collisions::collisions;
pub use plan::{Goal, Plan, Subject, plan};
