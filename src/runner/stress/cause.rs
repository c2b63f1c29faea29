//! Works out what stopped a stress run, because the driver's error alone says almost nothing.

use super::Plan;
use crate::model::{
    Capacity, ComputeMode, Fault, GpuSample, Headroom, Limit, Pid, StoppedBy, Usage,
};

/// CUDA's MPS errors, from "cannot connect to the server" to "too many connections".
const MPS_ERRORS: std::ops::RangeInclusive<i32> = 805..=809;
/// A limit is exhausted below this many contexts, as creating one briefly takes more than it keeps.
const EXHAUSTED_BELOW: f64 = 1.5;

pub struct Evidence<'a> {
    pub fault: &'a Fault,
    pub capacities: &'a [Capacity],
    pub cost: &'a Usage,
    pub gpu: Option<&'a GpuSample>,
    pub uses_mps: bool,
    pub worker: Option<Pid>,
}

pub fn diagnose(evidence: &Evidence) -> StoppedBy {
    let Evidence { fault, capacities, cost, gpu, uses_mps, worker } = *evidence;
    if fault.code().is_some_and(|code| MPS_ERRORS.contains(&code)) {
        return StoppedBy::Mps;
    }
    let mode_forbids = gpu.is_some_and(|gpu| match gpu.compute_mode {
        Ok(ComputeMode::Prohibited) => true,
        Ok(ComputeMode::Exclusive) if !uses_mps => {
            gpu.compute_clients().any(|client| Some(client.pid) != worker)
        }
        _ => false,
    });
    if mode_forbids {
        return StoppedBy::ComputeMode;
    }
    let contexts_left =
        |it: &Capacity| Some((*it, it.left as f64 / it.limit.part_of(cost)?.max(1) as f64));
    match capacities.iter().filter_map(contexts_left).min_by(|a, b| a.1.total_cmp(&b.1)) {
        Some((capacity, left)) if left < EXHAUSTED_BELOW => StoppedBy::Exhausted(capacity),
        _ if matches!(fault, Fault::Crash(_)) => StoppedBy::Crash,
        _ if uses_mps => StoppedBy::Mps,
        _ => StoppedBy::Driver,
    }
}

/// Predicts the ceiling that a run with `held` contexts would reach if it went on.
/// `capacities_for(n)` returns what is left for the context that has `n` before it.
pub fn predict(
    plan: &Plan,
    held: u32,
    cost: &Usage,
    capacities_for: impl Fn(u32) -> Vec<Capacity>,
) -> Option<Headroom> {
    let (workers, gpus) = (plan.spec.processes, plan.targets.len() as u32);
    // Contexts go round-robin to workers and GPUs, so the first of those to fill ends the run.
    let ceilings = (0..workers.max(gpus)).flat_map(|turn| {
        capacities_for(held + turn).into_iter().filter_map(move |capacity| {
            let round = match capacity.limit {
                Limit::OpenFiles | Limit::AddressSpace => workers,
                Limit::GpuMemory => gpus,
                _ => 1,
            };
            let more = capacity.fits(cost)?.saturating_mul(round.into());
            let contexts = more.saturating_add((held + turn).into());
            Some(Headroom { contexts, limited_by: capacity.limit })
        })
    });
    ceilings.min_by_key(|ceiling| ceiling.contexts)
}
