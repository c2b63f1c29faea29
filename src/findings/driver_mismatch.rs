//! The driver's libraries and its kernel module are of different versions.

use super::{Case, Check, Rule, Scope, Severity};
use crate::history::History;
use crate::model::{Driver, Timestamp};

pub const RULE: Rule = Rule::new(
    "driver-mismatch",
    Severity::Critical,
    Scope::Node,
    "cat /proc/driver/nvidia/version",
    check,
);

fn check(history: &History, _: Timestamp) -> Check {
    match &history.inventory.driver {
        Driver::Ready(_) => Ok(Vec::new()),
        driver @ Driver::Mismatch => Ok(Vec::from_iter(Case::on_driver(driver))),
        _ => Err("the driver could not be opened".into()),
    }
}
