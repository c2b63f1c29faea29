//! What a rule has passed over, where it could check the rest.

use super::{
    Rule, context_ceiling, context_leak, crowded_gpu, ecc_errors, idle_holder, maybe_stuck,
    memory_pressure, pcie_degraded, stuck_process, throttled,
};
use crate::history::{Gpu, History};
use crate::model::{Absent, GpuState, joined};

const ON_HOLDERS: [&Rule; 5] = [
    &stuck_process::RULE,
    &context_ceiling::RULE,
    &context_leak::RULE,
    &crowded_gpu::RULE,
    &idle_holder::RULE,
];

pub(super) fn of(history: &History) -> Vec<(&'static Rule, String)> {
    let mut gaps = Vec::new();
    let mut note = |rules: &[&'static Rule], what: &str, lacks: &dyn Fn(&Gpu) -> bool| {
        let answering = history.gpus.iter().filter(|gpu| gpu.sample.state == GpuState::Ok);
        let gpus = joined(answering.filter(|gpu| lacks(gpu)).map(Gpu::label), ", ");
        if !gpus.is_empty() {
            let reason = format!("the driver does not tell {what} of {gpus}");
            gaps.extend(rules.iter().map(|&rule| (rule, reason.clone())));
        }
    };
    note(&[&ecc_errors::RULE], "the ECC state", &|gpu| {
        gpu.health.as_ref().is_ok_and(|it| has_failed(&it.ecc) || has_failed(&it.repairs))
    });
    note(&[&pcie_degraded::RULE], "the link", &|gpu| {
        gpu.health.as_ref().is_ok_and(|it| has_failed(&it.pcie))
    });
    note(&[&throttled::RULE], "the throttling", &|gpu| has_failed(&gpu.sample.throttle));
    note(&[&memory_pressure::RULE], "the memory", &|gpu| has_failed(&gpu.sample.memory));
    note(&[&maybe_stuck::RULE], "the power", &|gpu| has_failed(&gpu.sample.power_milliwatts));
    note(&[&maybe_stuck::RULE, &idle_holder::RULE], "the load", &|gpu| {
        gpu.sample.utilisation_percent.is_err() && !gpu.sample.listed().is_empty()
    });
    note(&ON_HOLDERS, "the processes", &|gpu| has_failed(&gpu.sample.clients));
    if let Some(why) = history.processes.iter().find_map(|it| it.sample.status().err()) {
        let reason = match why {
            Absent::Pending => "the GPUs' processes have not been read yet",
            _ => "some of the GPUs' processes are hidden from gpudog",
        };
        gaps.extend(ON_HOLDERS.map(|rule| (rule, reason.to_owned())));
    }
    gaps
}

/// What a GPU does not have leaves nothing to check.
fn has_failed<T>(reading: &Result<T, Absent>) -> bool {
    !matches!(reading, Ok(_) | Err(Absent::Unsupported | Absent::Pending))
}
