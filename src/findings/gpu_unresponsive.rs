//! A call to the driver has not returned.

use super::{Case, Check, Rule, Scope, Severity};
use crate::history::{Gpu, History};
use crate::model::{Driver, GpuState, Timestamp, age};

pub const RULE: Rule = Rule::new(
    "gpu-unresponsive",
    Severity::Critical,
    Scope::Node,
    "sudo dmesg -T | grep NVRM",
    check,
);

const ADVICE: &str = "Look for NVRM lines in `dmesg`. If it does not come back, end its processes \
    and reset it, or reboot the node.";

fn check(history: &History, now: Timestamp) -> Check {
    if let driver @ Driver::Unresponsive = &history.inventory.driver {
        return Ok(Vec::from_iter(Case::on_driver(driver)));
    }
    let silent = super::gpus(history)?.filter(|gpu| gpu.sample.state == GpuState::Unresponsive);
    let case = |gpu: &Gpu| {
        let silence = age(now.since(gpu.sample.read_at));
        Case::on_gpu(gpu, format!("{} has not answered for {silence}.", gpu.label()), ADVICE)
    };
    Ok(silent.map(case).collect())
}
