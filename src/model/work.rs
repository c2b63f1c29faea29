//! A context's work on its GPU, as it is seen from outside the process.

use std::ops::Range;

use super::{Accuracy, GpuId, KernelDetails, Text, Timestamp};

/// The serials in the ids of kernels that are seen from outside. They have six digits.
pub const OUTSIDE_SERIALS: Range<u32> = 100_000..1_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct ContextWork {
    /// None unless it can be shown which GPU the context is on.
    pub gpu: Option<GpuId>,
    /// Whether the method is known to work with this driver on this model of GPU.
    pub is_proved: bool,
    /// How many kernels, copies and graphs have begun.
    pub launches: u64,
    /// The long launches that run now, oldest first.
    pub running: Vec<OutsideLaunch>,
    pub activity: Activity,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Activity {
    /// It has been read only once, when a launch that has just begun can't be told from an old one.
    Pending,
    /// It has never launched anything.
    Unused,
    /// Its latest work began at this time, too lately to have been looked at.
    Launching(Timestamp),
    /// It has a long launch.
    Running,
    /// Its last work ended at `since` or later. If that is exact, then by the next sample.
    Idle { since: Timestamp, is_exact: bool },
    /// A check has failed, for this reason.
    Unknown(Text),
}

#[derive(Clone, Debug, PartialEq)]
pub struct OutsideLaunch {
    /// Every gpudog gives a launch the same serial. With the pid, it is the kernel's id.
    pub serial: u32,
    pub details: KernelDetails,
    /// Whether the search for its name goes on.
    pub is_name_pending: bool,
    pub began: Timestamp,
    /// The accuracy of its age.
    pub accuracy: Accuracy,
    /// The kernels and graphs that wait behind it on its channel.
    pub queued: u32,
}

impl ContextWork {
    pub fn unknown(reason: &str) -> Self {
        let activity = Activity::Unknown(reason.into());
        Self { gpu: None, is_proved: false, launches: 0, running: Vec::new(), activity }
    }

    /// Why it can't be told what the context does, if that is so.
    pub fn failed_check(&self) -> Option<&Text> {
        if let Activity::Unknown(reason) = &self.activity { Some(reason) } else { None }
    }
}
