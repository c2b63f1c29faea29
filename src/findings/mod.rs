//! Rules over history. Each fires, is clear, or cannot tell.

pub mod active_check;
mod case;
mod context_ceiling;
mod context_leak;
mod cpu_throttled;
mod crowded_gpu;
mod display_watchdog;
mod driver_mismatch;
mod driver_missing;
mod ecc_errors;
mod far_from_gpu;
mod gaps;
mod gpu_hop;
mod gpu_lost;
mod gpu_missing;
mod gpu_unresponsive;
mod idle_holder;
mod kernel_overdue;
mod lingering;
mod maybe_stuck;
mod memory_pressure;
mod orphaned_memory;
mod pcie_degraded;
mod pinned_together;
mod stuck_process;
mod throttled;
pub mod verdict;
mod xid;

use std::borrow::Cow;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::history::{Gpu, History, Presence, Process, named};
use crate::model::{Timestamp, joined, nominal};
pub use case::{Case, Cure, Finding};
use lingering::Lingering;

/// Among findings of one severity, this is their order.
const RULES: &[Rule] = &[
    driver_mismatch::RULE,
    driver_missing::RULE,
    gpu_lost::RULE,
    gpu_unresponsive::RULE,
    gpu_missing::RULE,
    kernel_overdue::RULE,
    xid::RULE,
    xid::PAST,
    ecc_errors::RULE,
    stuck_process::RULE,
    stuck_process::WAITS,
    context_ceiling::RULE,
    context_leak::RULE,
    memory_pressure::RULE,
    maybe_stuck::RULE,
    gpu_hop::RULE,
    pinned_together::RULE,
    cpu_throttled::RULE,
    far_from_gpu::RULE,
    throttled::RULE,
    pcie_degraded::RULE,
    orphaned_memory::RULE,
    crowded_gpu::RULE,
    display_watchdog::RULE,
    idle_holder::RULE,
];

const RESET: &str = "sudo nvidia-smi --gpu-reset -i GPU";

/// No cases means clear. The error says why it cannot tell.
type Check = Result<Vec<Case>, Cow<'static, str>>;

pub struct Rule {
    pub name: &'static str,
    severity: Severity,
    scope: Scope,
    /// The command to type next, in which the words PID, PIDS and GPU stand for the case's.
    next: &'static str,
    /// Whether it holds a reading against a threshold, and so could flicker.
    lingers: bool,
    check: fn(&History, Timestamp) -> Check,
}

impl Rule {
    const fn new(
        name: &'static str,
        severity: Severity,
        scope: Scope,
        next: &'static str,
        check: fn(&History, Timestamp) -> Check,
    ) -> Self {
        Self { name, severity, scope, next, lingers: false, check }
    }

    const fn lingering(self) -> Self {
        Self { lingers: true, ..self }
    }

    fn findings(
        &'static self,
        history: &History,
        now: Timestamp,
    ) -> Option<impl Iterator<Item = Finding> + use<>> {
        Some((self.check)(history, now).ok()?.into_iter().map(move |case| Finding::new(self, case)))
    }

    pub fn is_about_cpus(&self) -> bool {
        [pinned_together::RULE.name, cpu_throttled::RULE.name, far_from_gpu::RULE.name]
            .contains(&self.name)
    }
}

/// A name that a rule has, as a user types it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuleName(&'static str);

impl RuleName {
    pub fn all() -> Vec<&'static str> {
        let mut names: Vec<_> =
            RULES.iter().map(|rule| rule.name).chain([active_check::RULE.name]).collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}

impl FromStr for RuleName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::all().into_iter().find(|name| name.eq_ignore_ascii_case(text.trim()));
        known
            .map(Self)
            .ok_or_else(|| format!("{text:?} is no rule; choose from {}", Self::all().join(", ")))
    }
}

impl<'de> Deserialize<'de> for RuleName {
    fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        String::deserialize(source)?.parse().map_err(serde::de::Error::custom)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

impl Severity {
    pub fn word(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Node,
    Job,
}

impl Scope {
    pub fn word(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Job => "job",
        }
    }
}

/// What findings depend on beside history.
#[derive(Clone, Default)]
pub struct Judge {
    pub silenced: Vec<RuleName>,
    pub lingering: Lingering,
}

/// A history at one moment, with what the rules make of it.
pub struct Snapshot<'a> {
    pub history: &'a History,
    pub now: Timestamp,
    /// Worst first.
    pub findings: Vec<Finding>,
    /// The rules that cannot tell, and why.
    pub unchecked: Vec<(&'static str, Cow<'static, str>)>,
    silenced: &'a [RuleName],
}

impl<'a> Snapshot<'a> {
    pub fn of(history: &'a History, judge: &'a Judge, now: Timestamp) -> Self {
        let mut snapshot = Self {
            history,
            now,
            findings: Vec::new(),
            unchecked: Vec::new(),
            silenced: &judge.silenced,
        };
        for rule in RULES {
            snapshot.take(rule, (rule.check)(history, now));
        }
        for (rule, reason) in gaps::of(history) {
            snapshot.take(rule, Err(reason.into()));
        }
        judge.lingering.add_to(&mut snapshot.findings);
        snapshot.findings.retain(|finding| !judge.silenced.contains(&RuleName(finding.rule.name)));
        // So that one that lingers keeps its place.
        let place =
            |finding: &Finding| RULES.iter().position(|rule| rule.name == finding.rule.name);
        snapshot
            .findings
            .sort_by_key(|finding| (std::cmp::Reverse(finding.severity), place(finding)));
        snapshot
    }

    fn take(&mut self, rule: &'static Rule, check: Check) {
        let is_silenced = self.silenced.contains(&RuleName(rule.name));
        match if is_silenced { Err("it is silenced".into()) } else { check } {
            Ok(cases) => {
                for finding in cases.into_iter().map(|case| Finding::new(rule, case)) {
                    let position =
                        self.findings.partition_point(|it| it.severity >= finding.severity);
                    self.findings.insert(position, finding);
                }
            }
            Err(reason) if self.unchecked.contains(&(rule.name, reason.clone())) => {}
            Err(reason) => self.unchecked.push((rule.name, reason)),
        }
    }

    /// How long ago the latest sample was, if the next is overdue.
    pub fn silence(&self) -> Option<Duration> {
        let silence = self.now.since(self.sampled_at()?);
        (silence > 2 * self.inventory.interval + Duration::from_secs(2)).then_some(silence)
    }

    /// Each reason, with the rules that it holds for.
    pub fn unchecked_by_reason(&self) -> Vec<(&str, String)> {
        let mut unchecked: Vec<_> = self.unchecked.iter().collect();
        unchecked.sort_by_key(|(_, reason)| reason);
        let alike = unchecked.chunk_by(|a, b| a.1 == b.1);
        alike
            .map(|alike| (&*alike[0].1, joined(alike.iter().map(|(rule, _)| rule), ", ")))
            .collect()
    }

    /// Those that were found for their threads' sake count only while something is wrong with them.
    pub fn notable_processes(&self) -> impl Iterator<Item = &'a Process> {
        let is_in_trouble =
            |pid| self.findings.iter().any(|finding| finding.case.pids.contains(&pid));
        self.history
            .processes
            .iter()
            .filter(move |it| !it.sample.incidental || is_in_trouble(it.pid()))
    }
}

impl Deref for Snapshot<'_> {
    type Target = History;

    fn deref(&self) -> &History {
        self.history
    }
}

fn needs_history(history: &History, span: Duration) -> Result<(), String> {
    if history.span.is_some_and(|(first, latest)| latest.since(first) >= span) {
        return Ok(());
    }
    Err(format!("it needs {} of history", nominal(span)))
}

/// A one-off command can't wait, so there it is enough that every sample shows it.
fn has_lasted(history: &History, since: Timestamp, span: Duration) -> bool {
    history.span.is_some_and(|(first, latest)| {
        latest.since(since) >= span || (since == first && latest > first)
    })
}

/// The GPUs that give a reading, each with it. It takes one that does to check anything.
fn gpus_that_tell<'a, T>(
    history: &'a History,
    what: &str,
    read: impl Fn(&Gpu) -> Option<T>,
) -> Result<Vec<(&'a Gpu, T)>, Cow<'static, str>> {
    let telling: Vec<_> = gpus(history)?.filter_map(|gpu| Some((gpu, read(gpu)?))).collect();
    if telling.is_empty() { Err(format!("no GPU tells {what}").into()) } else { Ok(telling) }
}

fn gpus(history: &History) -> Result<impl Iterator<Item = &Gpu>, &'static str> {
    if history.gpus.is_empty() { Err("no NVIDIA GPU is visible") } else { Ok(history.gpus.iter()) }
}

/// Each process with the GPU where it has the most contexts. Ours pile them up on purpose.
fn holders(history: &History) -> Result<impl Iterator<Item = (&Process, &Presence)>, &'static str> {
    gpus(history).map(drop)?;
    let others = history.processes.iter().filter(|process| !process.sample.ours);
    Ok(others.filter_map(|process| Some((process, process.fullest()?))))
}
