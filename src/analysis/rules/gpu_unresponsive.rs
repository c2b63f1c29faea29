//! A call to the driver has not returned.

use crate::analysis::findings::{Case, Check, Context, Rule, STATE, Scope, Severity};
use crate::analysis::history::Gpu;
use crate::model::{Driver, GpuState};
use crate::words::age;

pub const RULE: Rule = Rule::new(
    "gpu-unresponsive",
    Severity::Critical,
    Scope::Node,
    "sudo dmesg -T | grep NVRM",
    check,
)
.needs(&[STATE]);

const ADVICE: &str = "Look for NVRM lines in `dmesg`. If it does not come back, end its processes \
    and reset it, or reboot the node.";

fn check(context: &Context) -> Check {
    if let driver @ Driver::Unresponsive = &context.inventory.driver {
        return Ok(Vec::from_iter(Case::on_driver(driver)));
    }
    let silent = context.gpus()?.filter(|gpu| gpu.sample.state == GpuState::Unresponsive);
    let case = |gpu: &Gpu| {
        let silence = age(context.now.since(gpu.sample.read_at));
        Case::on_gpu(gpu, format!("{} has not answered for {silence}.", gpu.label()), ADVICE)
    };
    Ok(silent.map(case).collect())
}
