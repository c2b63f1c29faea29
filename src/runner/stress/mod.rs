//! Context stress: creates contexts until something stops it, then reports the cause.

mod cause;
mod experiments;
mod leaks;
mod workers;

use std::time::{Duration, Instant};

use super::Operation;
use crate::model::{
    Capacity, EventKind, Fault, GpuId, StoppedBy, StressEvent, StressPhase, StressResult,
    StressSpec, Target, Text,
};
pub use cause::predict;
use workers::Workers;

/// A stress run whose devices have been resolved.
#[derive(Clone, Debug)]
pub struct Plan {
    pub spec: StressSpec,
    pub targets: Vec<Target>,
    /// The GPUs that workers may see. None means those that gpudog sees.
    pub visible: Option<Vec<GpuId>>,
    /// Under MPS a killed worker can take other clients down, so even an abort lets workers exit.
    pub under_mps: bool,
}

/// Why no more contexts are created.
struct RampEnd {
    stopped_by: StoppedBy,
    fault: Option<Fault>,
    capacities: Vec<Capacity>,
}

enum StepError {
    End(RampEnd),
    /// No context could ever be made.
    Unusable(Text),
}

pub fn run(operation: &Operation, plan: &Plan) -> Result<StressResult, Text> {
    let spec = &plan.spec;
    let send_event = |event| operation.collector.send_event(EventKind::Stress(operation.id, event));
    let enter = |phase| send_event(StressEvent::Phase(phase));
    let mut workers = Workers::new(operation, plan);

    let mut end = workers.ramp_up(&mut |step| send_event(StressEvent::Step(step)))?;
    let (contexts, cost) = (workers.held(), workers.cost());
    let predicted = (cost.filter(|_| !end.stopped_by.is_ceiling()))
        .and_then(|cost| predict(plan, contexts, &cost, |number| workers.capacities_for(number)));

    if spec.churn > 0 && end.stopped_by == StoppedBy::Max {
        enter(StressPhase::Churning);
        for _ in 0..spec.churn {
            match workers.replace_oldest() {
                Ok(step) => send_event(StressEvent::Step(step)),
                Err(StepError::Unusable(reason)) => return Err(reason),
                Err(StepError::End(early)) => {
                    end = early;
                    break;
                }
            }
        }
    }
    if !spec.hold.is_zero() && contexts > 0 && !operation.is_aborted() {
        enter(StressPhase::Holding);
        let until = Instant::now() + spec.hold;
        while Instant::now() < until && !operation.is_aborted() {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    let experimenting = spec.experiments && end.stopped_by.is_ceiling() && !operation.is_aborted();
    let mut experiments = experimenting.then(|| {
        enter(StressPhase::Experimenting);
        experiments::at_ceiling(&workers, end.stopped_by)
    });
    let full_target = workers.next_target().clone();
    enter(StressPhase::Releasing);
    let leaks = leaks::release_and_check(workers);
    if let Some(experiments) = &mut experiments {
        enter(StressPhase::Experimenting);
        experiments::with_one_gpu_visible(operation, plan, full_target, contexts, experiments);
    }

    let RampEnd { stopped_by, fault, capacities } = end;
    let predicted = predicted.filter(|_| !stopped_by.is_ceiling());
    Ok(StressResult {
        contexts,
        stopped_by,
        fault,
        cost,
        capacities,
        predicted,
        experiments,
        leaks,
    })
}
