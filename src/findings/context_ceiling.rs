//! A process that makes many contexts has room for few more.

use super::{Case, Rule, Scope, Severity};
use crate::history::History;
use crate::model::{Headroom, Timestamp, counted};

pub const RULE: Rule =
    Rule { name: "context-ceiling", severity: Severity::Warning, scope: Scope::Job, check };

/// A process with fewer is not in the habit of making them, however full its GPU is.
const SEVERAL: u32 = 3;
const CLOSE: u64 = 5;
const CLOSE_WHILE_RISING: u64 = 10;

fn check(history: &History, now: Timestamp) -> Result<Vec<Case>, &'static str> {
    let cases = super::holders(history)?.filter_map(|(process, on)| {
        let Headroom { contexts: room, limited_by } = process.headroom().ok()?;
        let close = if process.climb.goes_on(now) { CLOSE_WHILE_RISING } else { CLOSE };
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
