//! The driver can no longer reach a GPU.

use crate::analysis::findings::{Case, Check, Rule, RuleInput, STATE, Scope, Severity};
use crate::analysis::history::Gpu;
use crate::model::GpuState;

pub const RULE: Rule =
    Rule::new("gpu-lost", Severity::Critical, Scope::Node, "sudo dmesg -T | grep NVRM", check)
        .needs(&[STATE]);

const ADVICE: &str = "Look for Xid 79 in `dmesg`, drain the node and reboot it. If it happens \
    again, check the card's power and seating.";

fn check(input: &RuleInput) -> Check {
    let lost = input.gpus()?.filter(|gpu| gpu.sample.state == GpuState::Lost);
    let case = |gpu: &Gpu| {
        Case::on_gpu(gpu, format!("{} is lost: the driver can't use it.", gpu.label()), ADVICE)
    };
    Ok(lost.map(case).collect())
}
