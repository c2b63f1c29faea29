//! What a front end asks of a feed.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::{
    Examination, Inventory, JobEvidence, LaunchSpec, Member, Move, Moved, Pid, ProcessId, Profile,
    Profiling, Reading, StressSpec, Text,
};

pub const MAX_INTERVAL: Duration = Duration::from_hours(1);

/// What a collector is to read, and how often.
#[derive(Clone, Debug)]
pub struct Settings {
    pub interval: Duration,
    pub display_watchdog: Duration,
    /// Processes to read as well as those on GPUs.
    pub pids: Vec<Pid>,
    pub focus: Focus,
    /// None from the first release's front end, which has no use for what that shows.
    pub reads_process_memory: Option<bool>,
}

impl Settings {
    pub fn blank_inventory(&self) -> Inventory {
        let (interval, display_watchdog) = (self.interval, self.display_watchdog);
        Inventory { interval, display_watchdog, ..Inventory::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Command(Box<Command>),
    /// Read this at every sample, because it is on the screen.
    Show(Focus),
    Profile(Profiling),
    /// Ask CUDA and OpenCL for their devices, which sampling alone does not do.
    FindDevices,
    /// Sent over ssh when there is nothing else to send, to show that the link is up.
    Heartbeat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Focus {
    #[default]
    None,
    /// One process's threads.
    Of(Pid),
    /// The health and traffic of the GPUs.
    Gpus,
    /// All threads, idle or not.
    All,
    /// Every process's threads, with a wider search for processes that no GPU lists.
    Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommandId(pub u64);

/// An action, which gets exactly one `Outcome`.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub id: CommandId,
    pub action: Action,
    /// The user has accepted whatever `Outcome::NeedsConsent` would say.
    pub confirmed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Launch(LaunchSpec),
    Stress(StressSpec),
    Abort(OperationId),
    /// Kills the process of a kernel that is seen from outside, if that kernel still runs.
    KillProcessOf(OperationId),
    Move(Vec<Move>),
    Signal {
        process: ProcessId,
        signal: Signal,
    },
    SignalAll {
        processes: Vec<ProcessId>,
        signal: Signal,
    },
    /// Lists all the processes of these processes' jobs.
    ListJobs(Vec<Pid>),
    Examine(Examination),
    Profile {
        pids: Vec<Pid>,
        span: Duration,
    },
}

impl Action {
    /// Whether it leaves every process as it is, so that `--read-only` allows it.
    pub fn only_reads(&self) -> bool {
        match self {
            Self::Examine(examination) => !examination.is_native,
            other => matches!(other, Self::ListJobs(_) | Self::Profile { .. }),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// It follows the event with which the operation began.
    Started(OperationId),
    Done(Text),
    /// Threads that have ended are left out.
    Moved(Vec<Moved>),
    Listed(Vec<Member>),
    Examined(Vec<JobEvidence>),
    Profiled(Vec<(Pid, Reading<Profile>)>),
    /// Nothing was done. The same command, confirmed, goes ahead.
    NeedsConsent(Vec<Text>),
    Refused(Text),
}

impl Outcome {
    pub fn refused(reason: impl Into<Text>) -> Self {
        Self::Refused(reason.into())
    }
}

/// A launch run, a stress run or a watched kernel. Any peer can find its gpudog by this id.
///
/// A kernel that is seen from outside has no gpudog, and has its own process's pid there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId {
    pub collector: Pid,
    pub serial: u32,
}

impl fmt::Display for OperationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.collector, self.serial)
    }
}

impl FromStr for OperationId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = text.trim().split_once('-').and_then(|(collector, serial)| {
            Some(Self { collector: Pid(collector.parse().ok()?), serial: serial.parse().ok()? })
        });
        id.ok_or_else(|| {
            format!("{text:?} is not a kernel id, like 4242-1; `gpudog snapshot` lists them")
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Term,
    Int,
    Kill,
    Hup,
    Stop,
    Cont,
    Usr1,
    Usr2,
}
