//! Things that happen at a moment.

use super::{
    CommandId, Inventory, JobId, LaunchSpec, LiveKernel, Outcome, Pid, Sample, StressPhase,
    StressResult, StressSpec, StressStep, Target, Text, Timestamp, Trial, Xid,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub at: Timestamp,
    pub what: Happening,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Happening {
    Outcome(CommandId, Outcome),
    Launch(JobId, LaunchNews),
    Stress(JobId, StressNews),
    /// Other gpudogs' kernels have changed since the last sample.
    PeerKernels(Vec<LiveKernel>),
    /// One from the kernel's log has the time at which it was logged.
    Xid(Xid),
    /// The GPUs' first readings, while their processes are still being read. It is only for show,
    /// and is no part of a history or a recording.
    Sketch(Box<(Inventory, Sample)>),
    /// Trouble in gpudog itself, or a warning about what it is doing.
    Notice(Text),
}

#[derive(Clone, Debug, PartialEq)]
pub enum LaunchNews {
    Began(LaunchSpec, Target),
    TrialStarted(Pid),
    TrialEnded(Trial),
    /// What a user's kernel printed, and left in its buffers.
    Output(Vec<Text>),
    Ended(LaunchEnd),
}

#[derive(Clone, Debug, PartialEq)]
pub enum LaunchEnd {
    Finished,
    Aborted,
    /// It could not be done: the reason, with any compiler's output after it.
    Impossible(Vec<Text>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum StressNews {
    Began(StressSpec, Vec<Target>),
    Phase(StressPhase),
    Step(StressStep),
    /// The error says why the run could not be done.
    Ended(Result<StressResult, Text>),
}
