//! The totals of a run, over all its processes and attempts.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::model::{Api, Fault, GpuId, Hop, KernelDetails, KernelName, Pid, Text};

/// The longest that a list of incidents gets, so that a run of weeks stays small.
const MAX_LISTED: usize = 1000;
/// The limit for each kind of message that stops nothing. The report lists more.
pub const MAX_MESSAGES: usize = 20;
const MAX_NAMES: usize = 1 << 16;

#[derive(Default)]
pub struct Totals {
    pub kernels: BTreeMap<KernelName, KernelTimes>,
    pub untimed: u64,
    pub processes: u64,
    pub threads_unpinned: u64,
    pub contexts_created: u64,
    pub contexts_destroyed: u64,
    /// How many contexts were created on each device.
    pub devices: BTreeMap<DeviceUsed, u64>,
    pub context_failures: Vec<DriverFailure>,
    pub kernel_failures: Vec<DriverFailure>,
    pub overdue: Vec<Overdue>,
    pub overdue_count: u64,
    pub hops: Vec<(Pid, Hop)>,
    /// What was not watched, and why.
    pub not_watched: Vec<String>,
}

impl Totals {
    /// Whether the counts mean anything. If nothing could be watched, a zero would mislead.
    pub fn has_counts(&self) -> bool {
        self.processes > 0 || self.not_watched.is_empty()
    }

    pub(super) fn add(&mut self, name: KernelName, times: KernelTimes) {
        let fits = self.kernels.len() < MAX_NAMES || self.kernels.contains_key(&name);
        let name = if fits { name } else { KernelName::Unknown };
        self.kernels.entry(name).or_default().add(times);
    }

    /// Tells the user, once, of something that can't be watched.
    pub(super) fn add_gap(&mut self, reason: String, say: fn(&str)) {
        if !self.not_watched.contains(&reason) && self.not_watched.len() < MAX_MESSAGES {
            say(&format!("not watched: {reason}"));
            self.not_watched.push(reason);
        }
    }

    /// Counts kernel launches, and leaves out graphs.
    pub fn launches(&self) -> u64 {
        let kernels = self.kernels.iter().filter(|(name, _)| **name != KernelName::Graph);
        kernels.fold(0, |all, (_, times)| all.saturating_add(times.launches))
    }

    pub fn graph_launches(&self) -> u64 {
        self.kernels.get(&KernelName::Graph).map_or(0, |times| times.launches)
    }

    /// Returns the kernels by total time, longest first.
    pub fn ranked(&self) -> Vec<(&KernelName, &KernelTimes)> {
        let mut kernels: Vec<_> = self.kernels.iter().collect();
        kernels.sort_by_key(|(_, it)| std::cmp::Reverse((it.total().or(it.longest), it.launches)));
        kernels
    }
}

/// Appends the item unless the list is full. Returns the list's previous length.
pub(super) fn push_bounded<T>(items: &mut Vec<T>, item: T) -> usize {
    let earlier = items.len();
    items.extend((earlier < MAX_LISTED).then_some(item));
    earlier
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct KernelTimes {
    pub launches: u64,
    pub longest: Option<Duration>,
    /// Every launch that ran long, as a count and a sum.
    pub long: (u64, Duration),
    /// A sample of the others.
    pub short: (u64, Duration),
}

impl KernelTimes {
    pub(super) fn add(&mut self, other: Self) {
        let sum = |a: (u64, Duration), b: (u64, Duration)| {
            (a.0.saturating_add(b.0), a.1.saturating_add(b.1))
        };
        self.launches = self.launches.saturating_add(other.launches);
        self.longest = self.longest.max(other.longest);
        self.long = sum(self.long, other.long);
        self.short = sum(self.short, other.short);
    }

    pub fn timed(&self) -> u64 {
        self.long.0.saturating_add(self.short.0)
    }

    pub fn is_sampled(&self) -> bool {
        self.timed() < self.launches
    }

    /// Estimates the total time. Untimed short launches are assumed to be like the timed ones.
    pub fn total(&self) -> Option<Duration> {
        let short = match self.launches.saturating_sub(self.long.0) {
            0 => Duration::ZERO,
            count => {
                let mean = self.short.1.as_secs_f64() / self.short.0 as f64;
                Duration::try_from_secs_f64(mean * count as f64).ok()?
            }
        };
        Some(self.long.1.saturating_add(short))
    }

    pub fn mean(&self) -> Option<Duration> {
        Some(self.total()?.div_f64(self.launches.max(1) as f64))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceUsed {
    pub gpu: Option<GpuId>,
    pub name: Text,
    /// None where it is seen from outside.
    pub api: Option<Api>,
}

impl DeviceUsed {
    /// Returns a UUID prefix that `--device` accepts, because programs number GPUs their own way.
    pub fn label(&self) -> String {
        self.gpu.as_ref().map_or_else(|| "OpenCL".to_owned(), GpuId::abbreviated)
    }
}

impl fmt::Display for DeviceUsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.label(), self.name)
    }
}

/// A context that the driver would not create, or a kernel that failed.
#[derive(Clone, Debug)]
pub struct DriverFailure {
    pub pid: Pid,
    pub device: Option<DeviceUsed>,
    pub kernel: Option<KernelName>,
    pub fault: Fault,
    /// How many contexts the process held.
    pub contexts: u64,
}

/// A launch that passed its timeout, or was aborted.
#[derive(Clone, Debug)]
pub struct Overdue {
    pub pid: Pid,
    pub device: Option<DeviceUsed>,
    pub kernel: KernelDetails,
    /// How long it had run when that was noticed.
    pub elapsed: Duration,
    pub timeout: Option<Duration>,
    pub is_aborted: bool,
    pub response: Response,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Response {
    /// The kernel was left to run, or ended by itself within the grace time.
    Warned,
    /// A trap made the kernel fail.
    Failed,
    Killed,
}
