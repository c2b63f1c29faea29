//! Words for the values of `model`. Refusals and findings need them too, so they come this early.

mod command_line;
mod commands;
mod labels;
mod limits;
mod lists;
mod problems;
mod stacks;
mod time;
mod value;
mod watchdogs;
mod xids;

pub use crate::model::clipped;
pub use command_line::shortened;
pub use commands::FAULT_WARNING;
pub use labels::process_label;
pub use lists::*;
pub use problems::{HOW_TO_GET_ACCESS, NO_PIDFDS, NOT_PROVED};
pub use time::*;
pub use value::*;
