//! A verdict on one job.

use super::job::Process;
use crate::model::Stack;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    KernelHung,
    WaitingForRank,
    HostBlocked,
    Stopped,
    Unknown,
    Progressing,
    Idle,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::KernelHung => "kernel-hung",
            Self::WaitingForRank => "waiting-for-rank",
            Self::HostBlocked => "host-blocked",
            Self::Stopped => "stopped",
            Self::Unknown => "unknown",
            Self::Progressing => "progressing",
            Self::Idle => "idle",
        }
    }

    pub fn is_problem(self) -> bool {
        self < Self::Unknown
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bottleneck {
    Compute,
    Memory,
    Launches,
    Input,
    Communication,
    Cpu,
    Throttled,
}

impl Bottleneck {
    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Memory => "memory",
            Self::Launches => "launches",
            Self::Input => "input",
            Self::Communication => "communication",
            Self::Cpu => "cpu",
            Self::Throttled => "throttled",
        }
    }
}

pub struct Verdict<'a> {
    pub state: State,
    pub bottleneck: Option<Bottleneck>,
    /// Whether it has lasted long enough to be called a hang.
    pub is_hung: bool,
    /// It follows the job's name, and has no full stop.
    pub predicate: String,
    pub advice: String,
    /// What to type.
    pub commands: Vec<String>,
    pub culprits: Vec<Process<'a>>,
}

impl<'a> Verdict<'a> {
    pub fn new(state: State, predicate: impl Into<String>) -> Self {
        Self {
            state,
            bottleneck: None,
            is_hung: false,
            predicate: predicate.into(),
            advice: String::new(),
            commands: Vec::new(),
            culprits: Vec::new(),
        }
    }

    /// It is hung, or else only waits or is blocked, for this reason.
    pub fn of_wait(state: State, is_hung: bool, reason: &str) -> Self {
        let milder = if state == State::HostBlocked { "is blocked" } else { "waits" };
        Self {
            is_hung,
            ..Self::new(state, format!("{}: {reason}", if is_hung { "is hung" } else { milder }))
        }
    }

    pub fn advising(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    pub fn blaming(self, culprits: impl IntoIterator<Item = Process<'a>>) -> Self {
        Self { culprits: culprits.into_iter().collect(), ..self }
    }

    /// The word PID in the command stands for the process's.
    pub fn then(mut self, process: Process, command: &str) -> Self {
        self.commands
            .push(process.command(&command.replace("PID", &process.member.id.pid.to_string())));
        self
    }

    /// How to see this process's native frames, unless they are there already.
    pub fn then_native(self, process: Process) -> Self {
        let is_native = |stack: &Stack| stack.frames.iter().any(|frame| frame.line.is_none());
        if process.stack().is_some_and(is_native) {
            return self;
        }
        self.then(process, "gpudog why PID --native")
    }

    /// How to end the job of this process.
    pub fn then_end(mut self, process: Process) -> Self {
        let top = process.node.processes.first().map_or(process.member.id, |it| it.member.id).pid;
        let target = match process.node.scheduled.as_ref().map(|job| shlex::try_quote(&job.id)) {
            Some(Ok(id)) => format!("--job {id}"),
            _ => format!("--job-of {top}"),
        };
        let part = if process.names_host { "its part on that node" } else { "the job" };
        self.advice = format!("{} The last command ends {part}, after asking.", self.advice);
        // A stopped process would not act on SIGTERM.
        let signal = if process.is_stopped() { " --signal KILL" } else { "" };
        self.then(process, &format!("gpudog signal {target}{signal}"))
    }
}
