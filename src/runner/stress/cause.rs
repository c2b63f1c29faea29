//! Names what stopped a run, from evidence. The driver's error alone says almost nothing.

use super::Plan;
use crate::model::{
    Capacity, ComputeMode, Fault, GpuSample, Headroom, Limit, Pid, StoppedBy, Usage,
};

/// From "cannot connect to the server" to "too many connections".
const MPS_ERRORS: std::ops::RangeInclusive<i32> = 805..=809;
/// Making a context takes more for a moment than the context keeps.
const EXHAUSTED_BELOW: f64 = 1.5;

pub struct Evidence<'a> {
    pub fault: &'a Fault,
    pub capacities: &'a [Capacity],
    pub cost: &'a Usage,
    pub gpu: Option<&'a GpuSample>,
    pub uses_mps: bool,
    pub worker: Option<Pid>,
}

pub fn name(evidence: &Evidence) -> StoppedBy {
    let Evidence { fault, capacities, cost, gpu, uses_mps, worker } = *evidence;
    if fault.code().is_some_and(|code| MPS_ERRORS.contains(&code)) {
        return StoppedBy::Mps;
    }
    let mode_forbids = gpu.is_some_and(|gpu| match gpu.compute_mode {
        Ok(ComputeMode::Prohibited) => true,
        Ok(ComputeMode::Exclusive) if !uses_mps => {
            gpu.listed().iter().any(|client| client.kind.computes() && Some(client.pid) != worker)
        }
        _ => false,
    });
    if mode_forbids {
        return StoppedBy::ComputeMode;
    }
    let contexts_left =
        |room: &Capacity| Some((*room, room.left as f64 / room.limit.part_of(cost)?.max(1) as f64));
    match capacities.iter().filter_map(contexts_left).min_by(|a, b| a.1.total_cmp(&b.1)) {
        Some((room, left)) if left < EXHAUSTED_BELOW => StoppedBy::Exhausted(room),
        _ if matches!(fault, Fault::Crash(_)) => StoppedBy::Crash,
        _ if uses_mps => StoppedBy::Mps,
        _ => StoppedBy::Driver,
    }
}

/// Where this run would have met a ceiling, had it gone on from `held` contexts. `capacities_for` tells
/// what is left for the context with this many before it.
pub fn predict(
    plan: &Plan,
    held: u32,
    cost: &Usage,
    capacities_for: impl Fn(u32) -> Vec<Capacity>,
) -> Option<Headroom> {
    let (workers, gpus) = (plan.spec.processes, plan.targets.len() as u32);
    // Contexts go round the workers and the GPUs, so the first of those to fill up ends the run.
    let ceilings = (0..workers.max(gpus)).flat_map(|turn| {
        capacities_for(held + turn).into_iter().filter_map(move |room| {
            let round = match room.limit {
                Limit::OpenFiles | Limit::AddressSpace => workers,
                Limit::GpuMemory => gpus,
                _ => 1,
            };
            let more = room.fits(cost)?.saturating_mul(round.into());
            Some(Headroom {
                contexts: more.saturating_add((held + turn).into()),
                limited_by: room.limit,
            })
        })
    });
    ceilings.min_by_key(|ceiling| ceiling.contexts)
}
