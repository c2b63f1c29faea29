//! Holds each long launch against its timeout, and warns, traps or kills.

use std::time::Duration;

use super::window::MAX_NAME;
use super::{MAX_MESSAGES, OnTimeout, Supervisor};
use crate::model::{Api, EndedKernel, GpuId, OperationId, Pid, ProcessId};
use crate::os::{pidfd, process_tree};
use crate::peers::{deliberate_xids, ended_kernels};
use crate::watch::ledger::Running;
use crate::watch::process::Process;
use crate::watch::tally::{Overdue, Remedy, list};
use crate::watch::timeouts::Timeout;
use crate::watch::{KernelName, messages};
use crate::words::{clipped, nominal};

/// A long launch that has not ended.
pub struct Followed {
    pub id: OperationId,
    pub name: KernelName,
    pub timeout: Option<Timeout>,
    pid: Pid,
    gpu: Option<GpuId>,
    /// As last seen.
    elapsed: Duration,
    verdict: Verdict,
}

enum Verdict {
    Healthy,
    Warned,
    /// It is killed if its own clock reaches `until`.
    Stopping {
        case: Box<Overdue>,
        until: Duration,
        trap: Trap,
    },
    Killed,
}

#[derive(PartialEq)]
enum Trap {
    Wanted,
    Asked,
    Impossible,
}

impl Supervisor {
    /// Returns the processes that it has killed.
    pub(super) fn judge(&mut self) -> Vec<Pid> {
        let aborts = self.window.take_aborts();
        let (mut earlier, mut killed) = (std::mem::take(&mut self.followed), Vec::new());
        let processes = std::mem::take(&mut self.processes);
        for process in &processes {
            for launch in &process.running {
                let key = (process.id, launch.id);
                let mut followed =
                    earlier.remove(&key).unwrap_or_else(|| self.follow(process, launch));
                let is_aborted = aborts.contains(&followed.id);
                self.review(process, launch, &mut followed, is_aborted);
                killed
                    .extend(matches!(followed.verdict, Verdict::Killed).then_some(process.id.pid));
                self.followed.insert(key, followed);
            }
        }
        self.processes = processes;
        for ended in earlier.into_values() {
            self.conclude(ended);
        }
        killed
    }

    fn follow(&mut self, process: &Process, launch: &Running) -> Followed {
        self.last_serial = self.last_serial.wrapping_add(1);
        let id = OperationId { collector: Pid::own(), serial: self.last_serial };
        let name = process.name(launch.launch.kernel);
        Followed {
            id,
            timeout: self.policy.timeouts.of(&name),
            name,
            pid: process.id.pid,
            gpu: process.device(launch.launch.device).and_then(|device| device.gpu),
            elapsed: Duration::ZERO,
            verdict: Verdict::Healthy,
        }
    }

    fn review(
        &mut self,
        process: &Process,
        launch: &Running,
        followed: &mut Followed,
        is_aborted: bool,
    ) {
        let elapsed = Duration::from_nanos(launch.nanoseconds);
        followed.elapsed = elapsed;
        let is_overdue = followed.timeout.is_some_and(|timeout| elapsed >= timeout.span);
        let case = || Overdue {
            pid: process.id.pid,
            device: process.device(launch.launch.device),
            name: followed.name.clone(),
            grid: launch.launch.grid,
            block: launch.launch.block,
            elapsed,
            timeout: followed.timeout.map(|timeout| timeout.span),
            is_aborted,
            remedy: Remedy::Warned,
        };
        followed.verdict = match std::mem::replace(&mut followed.verdict, Verdict::Healthy) {
            Verdict::Healthy | Verdict::Warned if is_aborted => self.stop(process, case()),
            Verdict::Healthy if is_overdue => match followed.timeout.and_then(|it| it.excuse) {
                None if self.policy.on_timeout != OnTimeout::Warn => self.stop(process, case()),
                excuse => self.warn(case(), excuse),
            },
            Verdict::Stopping { case, until, trap } if elapsed >= until => {
                let why = match trap {
                    Trap::Impossible => "the grace time is over",
                    _ => {
                        "the kernel could not be stopped alone: the GPU is full, or the program's \
                          own call holds the driver"
                    }
                };
                self.kill(process, *case, &format!("{why}. Killed"))
            }
            unchanged => unchanged,
        };
        if let Verdict::Stopping { trap: trap @ Trap::Wanted, .. } = &mut followed.verdict
            && process.ask_for_trap(launch)
        {
            *trap = Trap::Asked;
        }
    }

    fn warn(&mut self, case: Overdue, excuse: Option<&str>) -> Verdict {
        let note = excuse.filter(|_| self.policy.on_timeout != OnTimeout::Warn).map(|excuse| {
            format!(
                "\n  It goes on, as {excuse}. To stop it: --timeout '{}=TIME'",
                case.name.bare()
            )
        });
        match (self.tally.overdue_count as usize).cmp(&MAX_MESSAGES) {
            std::cmp::Ordering::Less => {
                (self.say)(&(messages::overdue(&case) + &note.unwrap_or_default()));
            }
            std::cmp::Ordering::Equal => {
                (self.say)("further timeouts that stop nothing are only counted.");
            }
            std::cmp::Ordering::Greater => {}
        }
        self.record(case);
        Verdict::Warned
    }

    fn stop(&mut self, process: &Process, case: Overdue) -> Verdict {
        let (heading, grace) = (messages::overdue(&case), self.policy.grace);
        if self.policy.on_timeout != OnTimeout::Fail {
            return self.kill(process, case, &format!("{heading}\n  Killed"));
        }
        let (trap, plan) = if case.device.as_ref().is_some_and(|device| device.api == Api::Cuda) {
            if let Some(gpu) = case.device.as_ref().and_then(|device| device.gpu.as_ref()) {
                deliberate_xids::note(gpu, &process_tree::thread_name(case.pid, case.pid));
            }
            (Trap::Wanted, "Making it fail. The process can't use CUDA again.".to_owned())
        } else {
            let plan = "OpenCL can't stop a kernel alone, so the process is killed in";
            (Trap::Impossible, format!("{plan} {}, unless the kernel ends.", nominal(grace)))
        };
        // On OpenCL each may end by itself within the grace time. A kill is always told.
        if trap == Trap::Wanted || (self.tally.overdue_count as usize) < MAX_MESSAGES {
            (self.say)(&format!("{heading}\n  {plan}"));
        }
        Verdict::Stopping { until: case.elapsed + grace, case: Box::new(case), trap }
    }

    /// The signal goes first, as writing to a stopped terminal can wait.
    fn kill(&mut self, process: &Process, case: Overdue, preface: &str) -> Verdict {
        let pid = process.id.pid;
        if let Err(error) = pidfd::kill_own(process.id) {
            (self.say)(&format!(
                "{}\n  Could not kill pid {pid}: {error}.",
                messages::overdue(&case)
            ));
            self.record(case);
            return Verdict::Warned;
        }
        self.attempt.has_killed = true;
        let rest = if self.policy.ends_tree { ", and the rest of the program" } else { "" };
        (self.say)(&format!("{preface} pid {pid}{rest}."));
        self.record(Overdue { remedy: Remedy::Killed, ..case });
        Verdict::Killed
    }

    pub(super) fn conclude(&mut self, ended: Followed) {
        ended_kernels::note(&EndedKernel {
            id: ended.id,
            pid: ended.pid,
            name: clipped(&ended.name.bare(), MAX_NAME).into(),
            gpu: ended.gpu,
            elapsed: ended.elapsed,
            is_overdue: ended.timeout.is_some_and(|timeout| ended.elapsed >= timeout.span),
            was_stopped: matches!(
                ended.verdict,
                Verdict::Killed | Verdict::Stopping { trap: Trap::Asked, .. }
            ),
        });
        if let Verdict::Stopping { case, trap, .. } = ended.verdict {
            self.record(Overdue {
                remedy: if trap == Trap::Asked { Remedy::Failed } else { Remedy::Warned },
                ..*case
            });
        }
    }

    fn record(&mut self, case: Overdue) {
        if case.remedy != Remedy::Warned {
            self.attempt.was_aborted |= case.is_aborted;
            self.attempt.has_timed_out |= !case.is_aborted;
        }
        self.tally.overdue_count += 1;
        list(&mut self.tally.overdue, case);
    }

    pub(super) fn give_up_on_traps(&mut self, process: ProcessId) {
        for (_, followed) in self.followed.range_mut((process, 0)..=(process, u64::MAX)) {
            if let Verdict::Stopping { trap, .. } = &mut followed.verdict {
                *trap = Trap::Impossible;
            }
        }
    }
}
