//! A kernel is still running after its timeout.

use crate::analysis::findings::{Case, Check, Fix, Rule, RuleInput, Scope, Severity};
use crate::model::{LiveKernel, Urgency};
use crate::words::nominal;

pub const RULE: Rule =
    Rule::new("kernel-overdue", Severity::Warning, Scope::Job, "gpudog snapshot", check);

fn check(input: &RuleInput) -> Check {
    let overdue =
        input.live_kernels().filter(|kernel| kernel.urgency(input.now) == Urgency::Overdue);
    let case = |LiveKernel { id, pid, name, gpu, device, timeout, .. }: &LiveKernel| Case {
        message: format!(
            "{name} on {device} has run past its timeout of {}.",
            nominal(timeout.unwrap_or_default())
        ),
        advice: format!("Abort it in the dashboard, or with `gpudog abort {id}`."),
        gpus: gpu.iter().cloned().collect(),
        pids: vec![*pid],
        fix: Some(Fix::Abort(*id)),
        ..Case::default()
    };
    Ok(overdue.map(case).collect())
}
