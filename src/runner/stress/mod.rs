//! Context stress: make contexts until something stops it, then say what did.

mod cause;
mod crew;
mod experiments;
mod leaks;

use std::time::{Duration, Instant};

use super::{Job, RunError};
use crate::model::{
    Fault, GpuId, Happening, Room, StoppedBy, StressNews, StressPhase, StressResult, StressSpec,
    Target, Text,
};
pub use cause::predict;
use crew::Crew;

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
    rooms: Vec<Room>,
}

enum Stopped {
    Halt(Halt),
    /// No context could ever be made.
    Unusable(Text),
}

pub fn run(job: &Job, plan: &Plan) -> Result<StressResult, Text> {
    let spec = &plan.spec;
    let announce = |news| job.station.announce(Happening::Stress(job.id, news));
    let enter = |phase| announce(StressNews::Phase(phase));
    let mut crew = Crew::new(job, plan);

    let mut halt = crew.climb(&mut |step| announce(StressNews::Step(step)))?;
    let (contexts, cost) = (crew.held(), crew.cost());
    let predicted = (cost.filter(|_| !halt.stopped_by.is_ceiling()))
        .and_then(|cost| predict(plan, contexts, &cost, |number| crew.rooms_for(number)));

    if spec.churn > 0 && halt.stopped_by == StoppedBy::Max {
        enter(StressPhase::Churning);
        for _ in 0..spec.churn {
            match crew.replace_oldest() {
                Ok(step) => announce(StressNews::Step(step)),
                Err(Stopped::Unusable(reason)) => return Err(reason),
                Err(Stopped::Halt(early)) => {
                    halt = early;
                    break;
                }
            }
        }
    }
    if !spec.hold.is_zero() && contexts > 0 && !job.is_aborted() {
        enter(StressPhase::Holding);
        let until = Instant::now() + spec.hold;
        while Instant::now() < until && !job.is_aborted() {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    let experimenting = spec.experiments && halt.stopped_by.is_ceiling() && !job.is_aborted();
    let mut experiments = experimenting.then(|| {
        enter(StressPhase::Experimenting);
        experiments::beside(&crew, halt.stopped_by)
    });
    let full_target = crew.next_target().clone();
    enter(StressPhase::Releasing);
    let leaks = leaks::release_and_check(crew);
    if let Some(experiments) = &mut experiments {
        enter(StressPhase::Experimenting);
        experiments::with_one_gpu_visible(job, plan, full_target, contexts, experiments);
    }

    let Halt { stopped_by, fault, rooms } = halt;
    let predicted = predicted.filter(|_| !stopped_by.is_ceiling());
    Ok(StressResult { contexts, stopped_by, fault, cost, rooms, predicted, experiments, leaks })
}

impl From<RunError> for Stopped {
    fn from(error: RunError) -> Self {
        Self::Unusable(error.summary())
    }
}
