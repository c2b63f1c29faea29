//! A kernel is still running after its timeout: its own, or else the configuration's.

use std::cell::LazyCell;

use super::rank_behind;
use crate::analysis::findings::{Case, Check, Fix, Need, Rule, RuleInput, Scope, Severity};
use crate::analysis::history::History;
use crate::model::{Accuracy, KernelName, LiveKernel, SeenBy, Timestamp, Urgency};
use crate::words::{NOT_PROVED, age, nominal};

pub const RULE: Rule =
    Rule::new("kernel-overdue", Severity::Warning, Scope::Job, "gpudog snapshot", check)
        .needs(&[Need::VisibleKernels]);

fn check(input: &RuleInput) -> Check {
    let covered = LazyCell::new(|| rank_behind::covered(input));
    // One finding on the job says more than one on each rank's collective.
    let waits = |case: &Case| {
        let is_nccl = |it: &LiveKernel| {
            u64::from(it.id.serial) == case.detail
                && it.details.as_ref().is_some_and(|it| it.name.is_nccl())
        };
        input
            .outside_kernels
            .iter()
            .any(|it| case.pids == [it.pid] && is_nccl(it) && covered.contains(&it.pid))
    };
    Ok(cases(input, input.now).filter(|case| !waits(case)).collect())
}

pub(super) fn cases(history: &History, now: Timestamp) -> impl Iterator<Item = Case> {
    history.all_kernels().filter_map(move |kernel| {
        let case = if kernel.timeout.is_some() && history.seen_by(kernel) != SeenBy::Outside {
            (kernel.urgency(now) == Urgency::Overdue).then(|| past_own_timeout(kernel))?
        } else {
            past_configured_timeout(history, kernel, now)?
        };
        Some(Case { gpus: kernel.gpu.iter().cloned().collect(), pids: vec![kernel.pid], ..case })
    })
}

fn past_own_timeout(LiveKernel { id, name, device, timeout, .. }: &LiveKernel) -> Case {
    let timeout = nominal(timeout.unwrap_or_default());
    let message = format!("{name} on {device} has run past its timeout of {timeout}.");
    let advice = format!("Abort it in the dashboard, or with `gpudog abort {id}`.");
    Case { fix: Some(Fix::Abort(*id)), ..Case::new(message, advice) }
}

/// It has no fix, because one key must not kill a stranger's job.
fn past_configured_timeout(history: &History, kernel: &LiveKernel, now: Timestamp) -> Option<Case> {
    let (name, elapsed) = (&kernel.details.as_ref()?.name, kernel.elapsed(now)?);
    let (context, launch) = history.outside_view(kernel).unzip();
    // Its name decides its timeout.
    if launch.is_some_and(|it| it.is_name_pending) {
        return None;
    }
    let timeout = history.thresholds.timeout_of(name).filter(|it| elapsed >= it.span)?;
    let is_warning = history.thresholds.is_hang(elapsed, &timeout);
    let what = match name {
        KernelName::Symbol(_) => name.short(),
        KernelName::Graph => "A graph".to_owned(),
        KernelName::Unknown => "An unnamed kernel".to_owned(),
    };
    let who = history.owner_of(kernel);
    // Only a kernel that is seen from outside alone has its age from the GPU's clock.
    let accuracy = launch.filter(|_| kernel.seen_until.is_some()).map(|it| it.accuracy);
    let is_bound = accuracy == Some(Accuracy::LowerBound);
    let time = format!("{}{}", if is_bound { "at least " } else { "" }, age(elapsed));
    let verb = if name.is_nccl() { "has waited" } else { "has run" };
    let verdict = match (timeout.is_set, is_warning && name.exemption().is_none()) {
        (true, true) => format!(", past its timeout of {}, and seems hung", nominal(timeout.span)),
        (true, false) => format!(", past its timeout of {}", nominal(timeout.span)),
        (false, true) => ", and seems hung".to_owned(),
        (false, false) => String::new(),
    };
    let message = format!("{what} of {who} {verb} {time} on {}{verdict}.", kernel.device);
    let mut advice = if name.is_nccl() {
        "NCCL's kernels wait for the job's other ranks. Look for a rank that runs no kernel.".into()
    } else {
        format!(
            "Some kernels run long by design, so ask its owner. `gpudog abort {}` ends it, with its \
             process.",
            kernel.id
        )
    };
    if accuracy == Some(Accuracy::Estimate) {
        advice += " Its age is by the GPU's clock, which may have drifted.";
    }
    if accuracy.and(context).is_some_and(|context| !context.is_proved) {
        advice = format!("{advice} {NOT_PROVED}");
    }
    let severity = if is_warning { Severity::Warning } else { Severity::Info };
    let (grade, detail) = (Some((severity, Scope::Job)), kernel.id.serial.into());
    Some(Case { grade, detail, ..Case::new(message, advice) })
}
