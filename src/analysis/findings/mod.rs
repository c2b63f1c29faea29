//! What a rule is made of, and what it finds.

mod case;
mod needs;
mod rule;
mod rule_input;
mod severity;

pub use case::{Case, Fix};
pub use needs::{HOLDERS, LOAD, Need, STATE, has_failed};
pub use rule::{Check, Finding, Rule};
pub use rule_input::{Memory, Remembered, RuleInput, Since};
pub use severity::{Scope, Severity};
