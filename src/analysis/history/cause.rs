//! Why a process ended, as far as there is evidence.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use crate::model::{
    Departure, EndSigns, FullGpu, Inventory, ProcessEnd, ProcessSummary, WallTime, Xid, XidKind,
    XidSign,
};
use crate::words::{age, ending, joined, process_label};

/// A program that fails takes a while to print its error and exit. Older evidence explains nothing.
const EXIT_TIME: Duration = Duration::from_secs(20);
/// One rank's fault can hang a job until NCCL's watchdog ends it.
const XID_TIME: Duration = Duration::from_mins(35);
/// Servers take most of a GPU's memory in advance, and hold it for days.
const LATELY: Duration = Duration::from_mins(1);
const FULL: f64 = 0.98;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    OutOfGpuMemory,
    OutOfHostMemory,
    Xid,
    /// What stands for an Xid on AMD's and Intel's GPUs.
    DriverError,
    Timeout,
    Signal,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfGpuMemory => "out-of-gpu-memory",
            Self::OutOfHostMemory => "out-of-host-memory",
            Self::Xid => "xid",
            Self::DriverError => "driver-error",
            Self::Timeout => "timeout",
            Self::Signal => "signal",
        }
    }
}

/// How well the evidence supports a cause. The last two are guesses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    Certain,
    Probable,
    Possible,
}

pub struct Ending {
    pub cause: Option<Cause>,
    pub certainty: Certainty,
    pub status: Option<ExitStatus>,
    pub message: String,
    /// Whether the message says more than the status does.
    pub has_details: bool,
}

impl Ending {
    pub fn of(summary: &ProcessSummary, inventory: &Inventory) -> Self {
        let status = match summary.signs.end {
            Some(ProcessEnd::Status(status)) => Some(ExitStatus::from_raw(status)),
            _ => None,
        };
        let how = match (summary.departure, summary.signs.end, status) {
            (_, _, Some(status)) => Some(format!("It {}.", ending(status))),
            (_, Some(ProcessEnd::RunsOn), _) => {
                Some("It stopped using the GPUs, and kept running.".into())
            }
            (Some(Departure::Reboot), ..) => {
                Some("It was last seen before the node restarted.".into())
            }
            (Some(Departure::Unseen), ..) => Some("It ended while gpudog was not watching.".into()),
            _ => None,
        };
        let (cause, certainty, why) = match find_cause(summary, status, inventory) {
            Some((cause, certainty, why)) => (Some(cause), certainty, Some(why)),
            None => {
                (status.and_then(|it| it.signal()).map(|_| Cause::Signal), Certainty::Certain, None)
            }
        };
        let has_details = why.is_some() || (how.is_some() && status.is_none());
        let message = Some(joined(why.into_iter().chain(how), " "));
        let message = message.filter(|it| !it.is_empty()).unwrap_or("No cause was seen.".into());
        Self { cause, certainty, status, message, has_details }
    }

    pub fn is_guess(&self) -> bool {
        self.certainty != Certainty::Certain
    }

    pub fn has_failed(&self) -> bool {
        self.cause.is_some() || self.status.is_some_and(|status| !status.success())
    }
}

/// The cause, how certain it is, and the evidence in words.
fn find_cause(
    summary: &ProcessSummary,
    status: Option<ExitStatus>,
    inventory: &Inventory,
) -> Option<(Cause, Certainty, String)> {
    let EndSigns { end, full_gpu, xid, timeout } = &summary.signs;
    if *end == Some(ProcessEnd::OomKilled) {
        let why = "The kernel's OOM killer ended it, for lack of host memory.";
        return Some((Cause::OutOfHostMemory, Certainty::Certain, why.into()));
    }
    if *end == Some(ProcessEnd::RunsOn) || status.is_some_and(|it| it.success()) {
        return None;
    }
    let before_end = |at: WallTime| summary.last_seen.since(at);
    let is_seen = summary.departure == Some(Departure::Seen);
    if let Some((kernel, _)) =
        timeout.as_ref().filter(|it| is_seen && before_end(it.1) <= EXIT_TIME)
    {
        let why = format!("gpudog stopped {kernel} at its timeout.");
        return Some((Cause::Timeout, Certainty::Certain, why));
    }
    if let Some(xid) = xid.as_ref().filter(|it| before_end(it.at) <= XID_TIME) {
        let is_guess = !(xid.is_own && is_seen && before_end(xid.at) <= EXIT_TIME);
        let cause = if matches!(xid.kind, Some(XidKind::Drm(..))) {
            Cause::DriverError
        } else {
            Cause::Xid
        };
        let certainty = if is_guess { Certainty::Possible } else { Certainty::Certain };
        return Some((cause, certainty, describe_xid(xid, before_end(xid.at), is_guess)));
    }
    let full = full_gpu.as_ref().filter(|it| is_seen && before_end(it.at) <= EXIT_TIME)?;
    let has_filled = before_end(full.since) <= LATELY || full.used.share_of(full.total) >= FULL;
    // An uncaught error exits or aborts. Other signals come from outside, and shells report 128 more.
    let may_be_error = status.is_none_or(|it| {
        it.signal() == Some(libc::SIGABRT)
            || it.code().is_some_and(|code| !(129..160).contains(&code))
    });
    let certainty = if status.is_some() { Certainty::Probable } else { Certainty::Possible };
    (may_be_error && has_filled)
        .then(|| (Cause::OutOfGpuMemory, certainty, describe_memory(full, certainty, inventory)))
}

fn describe_xid(sign: &XidSign, before_end: Duration, is_guess: bool) -> String {
    let xid = Xid { code: sign.code, kind: sign.kind, ..Xid::default() };
    let (label, meaning) = (xid.label(), xid.meaning());
    if !is_guess {
        return format!("It ended because of {label}: {meaning}.");
    }
    let who = if sign.is_own { "it caused" } else { "its GPU logged" };
    format!(
        "It may have ended because of {label}, which {who} {} before: {meaning}.",
        age(before_end)
    )
}

fn describe_memory(full: &FullGpu, certainty: Certainty, inventory: &Inventory) -> String {
    let own = full.own.map(|own| format!(", {own} of it its own")).unwrap_or_default();
    format!(
        "It {} out of GPU memory: as it ended, {} had {} in use{own}.",
        if certainty == Certainty::Probable { "probably ran" } else { "may have run" },
        inventory.gpu_label(&full.gpu),
        full.used.out_of(full.total),
    )
}

impl ProcessSummary {
    pub fn program(&self) -> Option<&str> {
        self.script.as_deref().or(self.name.as_deref().ok())
    }

    pub fn full_label(&self) -> String {
        let (Some(program), Ok(user)) = (self.program(), &self.user) else {
            return format!("pid {}", self.id.pid);
        };
        process_label(program, self.id.pid, user, self.job.iter().flatten().next())
    }
}
