//! A launch from its first trial to its last, in this process or in a worker.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::watchdog::{Milestone, Watchdog};
use super::worker::{Heard, Order, Reply, Worker};
use super::workload::{self, Prepared};
use super::{Operation, RunError};
use crate::model::{
    Conditions, EventKind, Fault, LaunchEnd, LaunchEvent, LaunchSpec, MAX_TRIALS, Pid, Place,
    Repeat, Stop, Target, Text, Trial, TrialStatus,
};

/// How long a worker's kernel that has the flag gets to honour it.
const FLAG_GRACE: Duration = Duration::from_millis(50);
const DEATH_TIMEOUT: Duration = Duration::from_secs(3);
/// How old the readings beside a trial may be, unless it failed.
const CONDITIONS_AGE: Duration = Duration::from_millis(500);

/// The right to run in this process, which holds whether the driver is still sound here.
///
/// One launch has it at a time, because CUDA makes a new context wait for the process's running
/// kernels. After a fault the driver may refuse the process for good. Other launches get workers.
static IN_PROCESS: Mutex<bool> = Mutex::new(true);

struct Launcher<'a> {
    operation: &'a Operation<'a>,
    spec: &'a LaunchSpec,
    target: &'a Target,
    in_process: Option<Prepared>,
    /// After `in_process`, so that it is given up only once the context is gone.
    right: Option<MutexGuard<'static, bool>>,
    worker: Option<Worker>,
    buffers: Vec<Text>,
    printed: Vec<Text>,
}

pub fn run(operation: &Operation, spec: &LaunchSpec, target: &Target) -> LaunchEnd {
    // The flag is known to reach running kernels on these devices, and on no others.
    let flag_arrives = matches!(target.place, Place::Gpu(_) | Place::OpenCl { is_cpu: true, .. });
    let right = (spec.kernel.is_harmless() && flag_arrives).then(|| IN_PROCESS.try_lock().ok());
    let mut launcher = Launcher {
        operation,
        spec,
        target,
        in_process: None,
        right: right.flatten().filter(|is_sound| **is_sound),
        worker: None,
        buffers: Vec::new(),
        printed: Vec::new(),
    };
    let end = launcher.run_trials();
    launcher.retire_worker();
    let mut output = std::mem::take(&mut launcher.printed);
    output.append(&mut launcher.buffers);
    if !output.is_empty() && !matches!(end, LaunchEnd::Impossible(_)) {
        launcher.announce(LaunchEvent::Output(output));
    }
    end
}

impl Launcher<'_> {
    fn announce(&self, news: LaunchEvent) {
        self.operation.collector.announce(EventKind::Launch(self.operation.id, news));
    }

    fn run_trials(&mut self) -> LaunchEnd {
        let mut began = None;
        for done in 1.. {
            let attempt = if self.right.is_some() { self.here() } else { self.in_worker() };
            let mut trial = match attempt {
                Ok(trial) => trial,
                Err(RunError::Fault(fault)) => Trial::failed(fault, Duration::ZERO),
                Err(RunError::Unusable(reason)) => return LaunchEnd::Impossible(reason),
            };
            // So that compiling does not use up the time that was asked for.
            let began = *began.get_or_insert_with(|| Instant::now().checked_sub(trial.elapsed));
            let (status, stop) = (trial.status, trial.stop);
            trial.conditions = self.conditions(status);
            self.announce(LaunchEvent::TrialEnded(trial));
            if status == TrialStatus::Failed {
                self.retire_worker();
            }

            let enough = match self.spec.repeat {
                Repeat::Times(times) => done >= times,
                Repeat::For(span) => {
                    done >= MAX_TRIALS || began.is_none_or(|at| at.elapsed() >= span)
                }
            };
            if status == TrialStatus::Aborted || (self.operation.is_aborted() && !enough) {
                return LaunchEnd::Aborted;
            }
            // More work must not be piled on a kernel that would not stop.
            if enough || stop == Some(Stop::Abandoned) {
                break;
            }
        }
        LaunchEnd::Finished
    }

    fn conditions(&self, status: TrialStatus) -> Conditions {
        let Some(gpu) = self.target.gpu() else { return Conditions::of(None) };
        let max_age = if status == TrialStatus::Failed { Duration::ZERO } else { CONDITIONS_AGE };
        Conditions::of(self.operation.collector.observe(max_age).sample.gpu(gpu))
    }

    fn condemn_process(&mut self) {
        if let Some(mut is_sound) = self.right.take() {
            *is_sound = false;
        }
    }

    fn here(&mut self) -> Result<Trial, RunError> {
        let operation = self.operation;
        operation.collector.claim(operation.id, vec![Pid::own()]);
        let prepared = match self.in_process.take() {
            Some(prepared) => Ok(prepared),
            None => workload::prepare(self.spec, self.target),
        };
        let mut prepared = prepared.inspect_err(|error| {
            if matches!(error, RunError::Fault(_)) {
                self.condemn_process();
            }
        })?;
        let mut watchdog = Watchdog {
            deadline: self.spec.deadline(),
            is_aborted: &|| operation.is_aborted(),
            on_milestone: &mut |milestone| {
                if milestone == Milestone::Started {
                    self.announce(LaunchEvent::TrialStarted(Pid::own()));
                }
            },
        };
        let trial = watchdog.trial(&mut *prepared.backend, &mut *prepared.workload)?;
        let is_stuck = trial.stop == Some(Stop::Abandoned);
        if is_stuck || trial.status == TrialStatus::Failed {
            self.condemn_process();
            if is_stuck {
                // Destroying its context would wait for the kernel.
                std::mem::forget(prepared);
            }
        } else {
            self.in_process = Some(prepared);
        }
        Ok(trial)
    }

    fn in_worker(&mut self) -> Result<Trial, RunError> {
        let operation = self.operation;
        if self.worker.is_none() {
            let started =
                Worker::start(None).map_err(|error| Worker::unstarted(&error).to_string());
            let worker = self.worker.insert(started.map_err(RunError::unusable)?);
            operation.collector.claim(operation.id, vec![worker.pid()]);
            let order = Order::Prepare(Box::new(self.spec.clone()), self.target.clone());
            match worker.ask(&order, &|| operation.is_aborted()) {
                Ok(Some(_)) => {}
                Ok(None) => return Ok(self.stop_worker(TrialStatus::Aborted, None)),
                // As a failed trial this would be blamed on a kernel that never ran.
                Err(RunError::Fault(crash @ Fault::Crash(_))) => {
                    return Err(RunError::unusable(format!(
                        "before the kernel could run, {crash}"
                    )));
                }
                Err(error) => return Err(error),
            }
        }
        self.supervise()
    }

    /// Follows one trial in the worker, and ends the worker if the kernel will not end.
    fn supervise(&mut self) -> Result<Trial, RunError> {
        let (operation, spec) = (self.operation, self.spec);
        let worker = self.worker.as_mut().expect("`in_worker` has started one");
        let grace = if spec.kernel.honours_abort_flag() { FLAG_GRACE } else { Duration::ZERO };
        let (mut started, mut due) = (None::<Instant>, None::<(Instant, TrialStatus)>);
        let mut is_aborting = false;
        worker.tell(&Order::RunTrial);
        loop {
            match worker.listen(due.map(|(at, _)| at)) {
                Heard::Reply(Reply::Milestone(milestone)) => {
                    if milestone == Milestone::Started {
                        started = Some(Instant::now());
                        let news = LaunchEvent::TrialStarted(worker.pid());
                        operation.collector.announce(EventKind::Launch(operation.id, news));
                    }
                    if !is_aborting {
                        let limit = spec.deadline().filter(|_| milestone == Milestone::Started);
                        due = limit.map(|at| (Instant::now() + at + grace, TrialStatus::TimedOut));
                    }
                }
                Heard::Reply(Reply::Trial(trial, buffers)) => {
                    self.buffers = buffers;
                    return Ok(trial);
                }
                Heard::Reply(Reply::Error(error)) => return Err(error),
                Heard::Reply(other) => unreachable!("{other:?} is no part of a trial"),
                Heard::Died(fault) => return Ok(crashed(fault, started)),
                Heard::Nothing => {}
            }
            if operation.is_aborted() && !std::mem::replace(&mut is_aborting, true) {
                if !grace.is_zero() {
                    worker.tell(&Order::Abort);
                }
                due = Some((Instant::now() + grace, TrialStatus::Aborted));
            }
            if let Some((_, status)) = due.filter(|&(at, _)| Instant::now() >= at) {
                return Ok(self.stop_worker(status, started));
            }
        }
    }

    fn stop_worker(&mut self, status: TrialStatus, started: Option<Instant>) -> Trial {
        let stop = if self.retire_worker() { Stop::WorkerEnded } else { Stop::Abandoned };
        let elapsed = started.map_or(Duration::ZERO, |start| start.elapsed());
        Trial { stop: Some(stop), ..Trial::new(status, elapsed) }
    }

    /// Kills the worker, if there is one, and tells whether it is gone.
    fn retire_worker(&mut self) -> bool {
        let Some(mut worker) = self.worker.take() else { return true };
        worker.kill();
        if worker.wait_until(Instant::now() + DEATH_TIMEOUT).is_some() {
            self.printed = worker.printed();
            return true;
        }
        let notice = format!(
            "Worker {} is still there {} s after SIGKILL: the driver will not let it go. gpudog \
             is not waiting for it, and {} may need a reset.",
            worker.pid(),
            DEATH_TIMEOUT.as_secs(),
            self.target.label,
        );
        self.operation.collector.announce(EventKind::Notice(notice.into()));
        false
    }
}

fn crashed(fault: Fault, started: Option<Instant>) -> Trial {
    Trial::failed(fault, started.map_or(Duration::ZERO, |start| start.elapsed()))
}
