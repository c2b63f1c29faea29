//! A process that makes many contexts has room for few more.

use crate::analysis::findings::{Case, Check, Context, HOLDERS, Rule, Scope, Severity};
use crate::model::Headroom;
use crate::words::counted;

pub const RULE: Rule =
    Rule::new("context-ceiling", Severity::Warning, Scope::Job, "prlimit --pid PID", check)
        .lingering()
        .needs(&HOLDERS);

/// A process with fewer is not in the habit of making them, however full its GPU is.
const SEVERAL: u32 = 3;

fn check(context: &Context) -> Check {
    let cases = context.holders()?.filter_map(|(process, on)| {
        let Headroom { contexts: room, limited_by } = process.headroom().ok()?;
        let close = context
            .thresholds
            .context_room
            .saturating_mul(if process.growth.goes_on(context.now) { 2 } else { 1 });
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
