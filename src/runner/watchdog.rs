//! Runs one trial of a workload, and raises the abort flag when its time is up.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::RunError;
use super::backend::{ABORT, Backend, Launch, Progress, TIME_UP};
use super::workload::Workload;
use crate::model::{Stop, Trial, TrialStatus};

/// How long a kernel that honours the flag may take to do so, before it is given up for stuck.
const STUCK_AFTER: Duration = Duration::from_secs(5);
const MIN_POLL: Duration = Duration::from_micros(20);
const MAX_POLL: Duration = Duration::from_millis(1);

/// The ends of the time that the timeout counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Milestone {
    Started,
    Over,
}

pub struct Watchdog<'a> {
    pub deadline: Option<Duration>,
    pub is_aborted: &'a dyn Fn() -> bool,
    pub on_milestone: &'a mut dyn FnMut(Milestone),
}

/// One trial's clock, which runs on through all its slices.
#[derive(Default)]
struct Run {
    started: Option<Instant>,
    stopping: Option<(TrialStatus, Instant)>,
    stuck: bool,
    launches: u32,
    longest: Duration,
}

impl Run {
    fn elapsed(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |start| start.elapsed())
    }
}

/// Runs a short launch of gpudog's own to its end, and tells how long it took.
pub fn run_unwatched(backend: &mut dyn Backend, launch: &Launch) -> Result<Duration, RunError> {
    let mut watchdog = Watchdog { deadline: None, is_aborted: &|| false, on_milestone: &mut drop };
    watchdog.watch(backend, launch, &mut Run::default())
}

impl Watchdog<'_> {
    /// A fault of the device is a trial's result. The error is for a launch that can never work.
    pub fn trial(
        &mut self,
        backend: &mut dyn Backend,
        workload: &mut dyn Workload,
    ) -> Result<Trial, RunError> {
        let mut run = Run::default();
        let ran = self.run_slices(backend, workload, &mut run);
        let elapsed = run.elapsed();
        (self.on_milestone)(Milestone::Over);

        let ended = ran.and_then(|()| {
            Ok(if let Some((status, _)) = run.stopping {
                let stop = if run.stuck { Stop::Abandoned } else { Stop::Flag };
                Trial { stop: Some(stop), ..Trial::new(status, elapsed) }
            } else {
                let throughput = workload.check(backend, elapsed)?;
                Trial { throughput, ..Trial::new(TrialStatus::Completed, elapsed) }
            })
        });
        let trial = match ended {
            Err(RunError::Fault(fault)) => Trial::failed(fault, elapsed),
            other => other?,
        };
        Ok(Trial { slices: Some((run.launches, run.longest)), ..trial })
    }

    fn run_slices(
        &mut self,
        backend: &mut dyn Backend,
        workload: &mut dyn Workload,
        run: &mut Run,
    ) -> Result<(), RunError> {
        backend.set_flags(0)?;
        workload.reset(backend)?;
        let mut previous = None;
        while let Some(launch) = workload.next_launch(previous) {
            // Between slices too, or a kernel that is always found done could never be stopped.
            self.stop_if_due(backend, run)?;
            if run.stopping.is_some() {
                break;
            }
            run.launches += 1;
            let (before, outcome) = (run.elapsed(), self.watch(backend, &launch, run));
            let took = *outcome.as_ref().unwrap_or(&run.elapsed().saturating_sub(before));
            run.longest = run.longest.max(took);
            previous = Some(outcome?);
        }
        Ok(())
    }

    fn stop_if_due(&self, backend: &mut dyn Backend, run: &mut Run) -> Result<(), RunError> {
        if run.stopping.is_some() {
            return Ok(());
        }
        let status = if (self.is_aborted)() {
            TrialStatus::Aborted
        } else if self.deadline.is_some_and(|deadline| run.elapsed() >= deadline) {
            TrialStatus::TimedOut
        } else {
            return Ok(());
        };
        run.stopping = Some((status, Instant::now()));
        Ok(backend.set_flags(ABORT | TIME_UP)?)
    }

    /// Makes one launch and polls it to its end. Returns how long it ran.
    fn watch(
        &mut self,
        backend: &mut dyn Backend,
        launch: &Launch,
        run: &mut Run,
    ) -> Result<Duration, RunError> {
        let mut time_up = launch.time_up;
        if time_up.is_some() {
            backend.set_flags(0)?;
        }
        backend.launch(launch)?;
        let mut began = Instant::now();
        loop {
            let progress = backend.progress()?;
            if progress == Progress::Waiting {
                began = Instant::now();
            } else if run.started.is_none() {
                run.started = Some(began);
                (self.on_milestone)(Milestone::Started);
            }
            let running = began.elapsed();
            if progress == Progress::Done {
                return Ok(running);
            }

            self.stop_if_due(backend, run)?;
            if let Some((_, raised)) = run.stopping {
                run.stuck = raised.max(began).elapsed() >= STUCK_AFTER;
                if run.stuck {
                    return Ok(running);
                }
            } else if time_up.take_if(|after| running >= *after).is_some() {
                backend.set_flags(TIME_UP)?;
            }

            // Often enough to time a kernel within a hundredth, and never past the deadline.
            let pause = match (run.stopping, self.deadline) {
                (Some((_, raised)), _) => raised.elapsed() / 100,
                (None, Some(deadline)) => {
                    (running / 100).min(deadline.saturating_sub(run.elapsed()))
                }
                (None, None) => running / 100,
            };
            std::thread::sleep(pause.clamp(MIN_POLL, MAX_POLL));
        }
    }
}
