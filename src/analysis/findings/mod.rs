//! What a rule is made of, and what it finds.

mod case;
mod context;
mod needs;
mod rule;
mod severity;

pub use case::{Case, Fix};
pub use context::{Context, Memory, Remembered, Since};
pub use needs::{HOLDERS, LOAD, Need, STATE, has_failed};
pub use rule::{Check, Finding, Rule};
pub use severity::{Scope, Severity};
