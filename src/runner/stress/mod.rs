//! Context stress: make contexts until something stops it, then say what did.

mod cause;
mod experiments;
mod leaks;
mod workers;

use std::time::{Duration, Instant};

use super::{Operation, RunError};
use crate::model::{
    Capacity, EventKind, Fault, GpuId, StoppedBy, StressEvent, StressPhase, StressResult,
    StressSpec, Target, Text,
};
pub use cause::predict;
use workers::Workers;

/// A run whose devices have been found.
#[derive(Clone, Debug)]
pub struct Plan {
    pub spec: StressSpec,
    pub targets: Vec<Target>,
    /// None leaves workers the GPUs that gpudog sees.
    pub visible: Option<Vec<GpuId>>,
    /// There a killed worker can take other clients down, so even an abort ends them gently.
    pub under_mps: bool,
}

/// Why no more contexts are made.
#[derive(Clone)]
struct Halt {
    stopped_by: StoppedBy,
    fault: Option<Fault>,
    capacities: Vec<Capacity>,
}

enum Stopped {
    Halt(Halt),
    /// No context could ever be made.
    Unusable(Text),
}

pub fn run(operation: &Operation, plan: &Plan) -> Result<StressResult, Text> {
    let spec = &plan.spec;
    let announce = |news| operation.collector.announce(EventKind::Stress(operation.id, news));
    let enter = |phase| announce(StressEvent::Phase(phase));
    let mut crew = Workers::new(operation, plan);

    let mut halt = crew.climb(&mut |step| announce(StressEvent::Step(step)))?;
    let (contexts, cost) = (crew.held(), crew.cost());
    let predicted = (cost.filter(|_| !halt.stopped_by.is_ceiling()))
        .and_then(|cost| predict(plan, contexts, &cost, |number| crew.capacities_for(number)));

    if spec.churn > 0 && halt.stopped_by == StoppedBy::Max {
        enter(StressPhase::Churning);
        for _ in 0..spec.churn {
            match crew.replace_oldest() {
                Ok(step) => announce(StressEvent::Step(step)),
                Err(Stopped::Unusable(reason)) => return Err(reason),
                Err(Stopped::Halt(early)) => {
                    halt = early;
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

    let experimenting = spec.experiments && halt.stopped_by.is_ceiling() && !operation.is_aborted();
    let mut experiments = experimenting.then(|| {
        enter(StressPhase::Experimenting);
        experiments::beside(&crew, halt.stopped_by)
    });
    let full_target = crew.next_target().clone();
    enter(StressPhase::Releasing);
    let leaks = leaks::release_and_check(crew);
    if let Some(experiments) = &mut experiments {
        enter(StressPhase::Experimenting);
        experiments::with_one_gpu_visible(operation, plan, full_target, contexts, experiments);
    }

    let Halt { stopped_by, fault, capacities } = halt;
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

impl From<RunError> for Stopped {
    fn from(error: RunError) -> Self {
        Self::Unusable(error.summary())
    }
}
