//! Where threads run, which moves would improve that, and how GPUs are numbered.

mod collisions;
pub mod numbering;
mod plan;

pub use collisions::collisions;
pub use plan::{Goal, Plan, Subject, plan};
