//! GPU memory is in use that no process owns.

use std::time::Duration;

use super::{Case, Check, Rule, Scope, Severity};
use crate::history::History;
use crate::model::Timestamp;

pub const RULE: Rule = Rule::new(
    "orphaned-memory",
    Severity::Warning,
    Scope::Node,
    "sudo fuser -v /dev/nvidia*",
    check,
);

/// A process that ends leaves the driver's list before its memory is free.
const LASTING: Duration = Duration::from_secs(10);

fn check(history: &History, _: Timestamp) -> Check {
    let gpus = super::gpus(history)?;
    if !history.inventory.sees_all_processes {
        return Err("some processes are hidden, by a container or by hidepid".into());
    }
    let cases = gpus.filter_map(|gpu| {
        let (bytes, since) = gpu.orphaned?;
        let lasts = super::has_lasted(history, since, LASTING);
        let message = format!("{} has {bytes} in use that no process owns.", gpu.label());
        let advice = format!(
            "`sudo fuser -v /dev/nvidia{}` shows who still has it open, often a dead job's \
             children. End those; if there are none, reset the GPU.",
            gpu.info.minor.map_or("*".to_owned(), |minor| minor.to_string()),
        );
        lasts.then(|| Case { pids: Vec::new(), ..Case::on_gpu(gpu, message, advice) })
    });
    Ok(cases.collect())
}
