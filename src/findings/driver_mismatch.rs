//! The driver's libraries and its kernel module are of different versions.

use super::{Case, Rule, Scope, Severity};
use crate::history::History;
use crate::model::{Driver, Timestamp};

pub const RULE: Rule =
    Rule { name: "driver-mismatch", severity: Severity::Critical, scope: Scope::Node, check };

fn check(history: &History, _: Timestamp) -> Result<Vec<Case>, &'static str> {
    let driver = &history.inventory.driver;
    match (driver, driver.trouble()) {
        (Driver::Ready(_), _) => Ok(Vec::new()),
        (Driver::Mismatch, Some((message, advice))) => {
            Ok(vec![Case { message, advice: advice.into(), gpus: Vec::new(), pids: Vec::new() }])
        }
        _ => Err("the driver could not be opened"),
    }
}
