//! The driver's libraries and its kernel module are of different versions.

use crate::analysis::findings::{Case, Check, Rule, RuleInput, Scope, Severity};
use crate::model::Driver;

pub const RULE: Rule = Rule::new(
    "driver-mismatch",
    Severity::Critical,
    Scope::Node,
    "cat /proc/driver/nvidia/version",
    check,
);

fn check(input: &RuleInput) -> Check {
    match &input.inventory.driver {
        Driver::Ready(_) => Ok(Vec::new()),
        driver @ Driver::Mismatch => Ok(Vec::from_iter(Case::on_driver(driver))),
        _ => Err("the driver could not be opened".into()),
    }
}
