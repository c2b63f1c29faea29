//! A kernel is still running after its timeout.

use super::{Case, Check, Rule, Scope, Severity};
use crate::history::History;
use crate::model::{LiveKernel, Timestamp, Urgency, nominal};

pub const RULE: Rule =
    Rule::new("kernel-overdue", Severity::Warning, Scope::Job, "gpudog snapshot", check);

#[expect(clippy::unnecessary_wraps, reason = "every rule has this signature")]
fn check(history: &History, now: Timestamp) -> Check {
    let overdue = history.live_kernels().filter(|kernel| kernel.urgency(now) == Urgency::Overdue);
    let case = |LiveKernel { id, pid, name, gpu, device, timeout, .. }: &LiveKernel| Case {
        message: format!(
            "{name} on {device} has run past its timeout of {}.",
            nominal(timeout.unwrap_or_default())
        ),
        advice: format!("Abort it in the dashboard, or with `gpudog abort {id}`."),
        gpus: gpu.iter().cloned().collect(),
        pids: vec![*pid],
        cure: Some(super::Cure::Abort(*id)),
        ..Case::default()
    };
    Ok(overdue.map(case).collect())
}
