//! A process holds GPU memory, and has long done nothing there.

use super::{Case, Check, Rule, Scope, Severity};
use crate::history::History;
use crate::model::{MpsRole, Timestamp, age};

pub const RULE: Rule =
    Rule::new("idle-holder", Severity::Info, Scope::Job, "ps -o user,etime,cmd -p PID", check);

const ADVICE: &str =
    "It may be a forgotten notebook, or a server that waits for work. Ask its owner.";

fn check(history: &History, now: Timestamp) -> Check {
    let (holders, thresholds) = (super::holders(history)?, &history.thresholds);
    super::needs_history(history, thresholds.idle_for)?;
    let cases = holders
        .filter(|(process, _)| process.mps_role() != Some(MpsRole::Server))
        .filter_map(|(process, on)| {
            let idle = process
                .idle_since
                .map(|since| now.since(since))
                .filter(|&idle| idle >= thresholds.idle_for)?;
            let held = process.gpu_memory().ok().filter(|&held| held >= thresholds.idle_memory)?;
            let message = format!(
                "{} holds {held} on GPU {}, and has not used it for {}.",
                process.sample.label(),
                on.index,
                age(idle)
            );
            Some(Case::on_process(on, message, ADVICE))
        });
    Ok(cases.collect())
}
