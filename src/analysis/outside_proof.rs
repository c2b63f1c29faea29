//! Holds what is seen from outside against a kernel of known name, shape and length.

use std::time::Duration;

use super::history::{History, LaunchRun, Process};
use crate::model::{
    Accuracy, Activity, BuiltIn, KernelDetails, KernelName, OperationId, OutsideLaunch, Timestamp,
};
use crate::words::{joined, measured};

/// It runs in a worker, so it is read as any other process is.
pub const KERNEL: BuiltIn = BuiltIn::Runaway;
/// Long enough for its context to be found, read twice, and searched for the name.
pub const LENGTH: Duration = Duration::from_millis(1500);
/// The worker reports the start through a pipe, and other contexts may have their turns first.
const TOLERANCE: Duration = Duration::from_millis(100);

pub struct Proof {
    pub launch: OperationId,
    stage: Stage,
}

enum Stage {
    /// With the reason so far.
    Unseen(String),
    SeenRunning {
        start: Timestamp,
    },
    Over(Result<(), String>),
}

impl Proof {
    pub fn new(launch: OperationId) -> Self {
        Self { launch, stage: Stage::Unseen("it was not seen".into()) }
    }

    /// Call it after every record.
    pub fn observe(&mut self, history: &History) -> Option<()> {
        let LaunchRun { kernel, .. } = history.operations.launch(self.launch)?;
        let (process, at) = (history.process(kernel.pid)?, history.sampled_at()?);
        self.stage = match self.stage {
            Stage::Unseen(_) => {
                let start = kernel.running_since.filter(|&start| start < at)?;
                match process.launches().find(|(_, launch)| !launch.is_name_pending) {
                    Some((_, launch)) => match mismatch(launch, start) {
                        Some(reason) => Stage::Over(Err(reason)),
                        None => Stage::SeenRunning { start },
                    },
                    None => Stage::Unseen(process.why_kernels_are_unseen()?.1.to_owned()),
                }
            }
            Stage::SeenRunning { start } if is_idle(process) => {
                let is_early = at + TOLERANCE < start + LENGTH;
                Stage::Over(if is_early { Err("it seemed to end early".into()) } else { Ok(()) })
            }
            _ => return None,
        };
        Some(())
    }

    /// The error says what went wrong.
    pub fn result(self) -> Result<(), String> {
        match self.stage {
            Stage::Unseen(reason) => Err(reason),
            Stage::SeenRunning { .. } => Err("its end was not seen".into()),
            Stage::Over(result) => result,
        }
    }
}

fn is_idle(process: &Process) -> bool {
    let is_idle = |activity: &Activity| matches!(activity, Activity::Idle { .. });
    process.sample.work().is_ok_and(|work| work.iter().all(|it| is_idle(&it.activity)))
}

fn mismatch(launch: &OutsideLaunch, start: Timestamp) -> Option<String> {
    let KernelDetails { name, grid, block } = &launch.details;
    // A lower bound of its age may put its start as late as the sample that first saw it.
    let late = launch.began.since(start).min(match launch.accuracy {
        Accuracy::Exact => Duration::MAX,
        _ => Duration::ZERO,
    });
    let error = start.since(launch.began).max(late);
    if *name != KernelName::Symbol(KERNEL.name().into()) {
        Some(format!("{} was seen as {}", KERNEL.name(), name.concise()))
    } else if [*grid, *block] != [Some([1; 3]); 2] {
        let sides = |sides: &Option<[u32; 3]>| sides.map_or("?".into(), |it| joined(it, "x"));
        Some(format!("its one thread was seen as grid {}, block {}", sides(grid), sides(block)))
    } else {
        (error > TOLERANCE).then(|| format!("its age was wrong by {}", measured(error)))
    }
}
