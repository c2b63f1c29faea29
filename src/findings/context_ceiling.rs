//! A process that makes many contexts has room for few more.

use super::{Case, Check, Rule, Scope, Severity};
use crate::history::History;
use crate::model::{Headroom, Timestamp, counted};

pub const RULE: Rule =
    Rule::new("context-ceiling", Severity::Warning, Scope::Job, "prlimit --pid PID", check)
        .lingering();

/// A process with fewer is not in the habit of making them, however full its GPU is.
const SEVERAL: u32 = 3;

fn check(history: &History, now: Timestamp) -> Check {
    let cases = super::holders(history)?.filter_map(|(process, on)| {
        let Headroom { contexts: room, limited_by } = process.headroom().ok()?;
        let close = history.thresholds.context_room.saturating_mul(if process.climb.goes_on(now) {
            2
        } else {
            1
        });
        if on.contexts.count < SEVERAL || room > close {
            return None;
        }
        let room = if room == 0 { "no".to_owned() } else { room.to_string() };
        let message = format!(
            "{} holds {} on GPU {} and has room for {room} more, then runs out of {}.",
            process.sample.label(),
            counted(on.contexts, "context"),
            on.index,
            limited_by.noun(),
        );
        let advice = limited_by.remedy().replace("PID", &process.pid().to_string());
        Some(Case::on_process(on, message, advice))
    });
    Ok(cases.collect())
}
