//! Rules over history. Each fires, is clear, or cannot tell.

mod context_ceiling;
mod context_leak;
mod cpu_throttled;
mod crowded_gpu;
mod display_watchdog;
mod driver_mismatch;
mod far_from_gpu;
mod gpu_hop;
mod gpu_lost;
mod gpu_unresponsive;
mod kernel_overdue;
mod orphaned_memory;
mod pinned_together;
pub mod verdict;

use std::ops::Deref;

use serde::Serialize;

use crate::history::{Gpu, History, Presence, Process, named};
use crate::model::{Driver, GpuId, Pid, Timestamp};

/// Among findings of one severity, this is their order.
const RULES: [Rule; 13] = [
    driver_mismatch::RULE,
    gpu_lost::RULE,
    gpu_unresponsive::RULE,
    kernel_overdue::RULE,
    context_ceiling::RULE,
    context_leak::RULE,
    gpu_hop::RULE,
    pinned_together::RULE,
    cpu_throttled::RULE,
    far_from_gpu::RULE,
    orphaned_memory::RULE,
    crowded_gpu::RULE,
    display_watchdog::RULE,
];

pub struct Rule {
    pub name: &'static str,
    pub severity: Severity,
    pub scope: Scope,
    /// No cases means clear. The error says why it cannot tell.
    check: fn(&History, Timestamp) -> Result<Vec<Case>, &'static str>,
}

impl Rule {
    pub fn is_about_cpus(&self) -> bool {
        [pinned_together::RULE.name, cpu_throttled::RULE.name, far_from_gpu::RULE.name]
            .contains(&self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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

/// One occurrence of what a rule looks for.
pub struct Case {
    pub message: String,
    pub advice: String,
    pub gpus: Vec<GpuId>,
    pub pids: Vec<Pid>,
}

impl Case {
    /// What is wrong with the driver as a whole, if anything.
    fn on_driver(driver: &Driver) -> Option<Self> {
        let (message, advice) = driver.trouble()?;
        Some(Self { message, advice: advice.into(), gpus: Vec::new(), pids: Vec::new() })
    }

    /// About a GPU, and so about everything on it.
    fn on_gpu(gpu: &Gpu, message: String, advice: impl Into<String>) -> Self {
        let pids = gpu.sample.listed().iter().map(|client| client.pid).collect();
        Self { message, advice: advice.into(), gpus: vec![gpu.info.id.clone()], pids }
    }

    fn on_process(on: &Presence, message: String, advice: impl Into<String>) -> Self {
        Self {
            message,
            advice: advice.into(),
            gpus: vec![on.gpu.clone()],
            pids: vec![on.client.pid],
        }
    }
}

pub struct Finding {
    pub rule: &'static Rule,
    pub case: Case,
}

/// A history at one moment, with what the rules make of it.
pub struct Snapshot<'a> {
    pub history: &'a History,
    pub now: Timestamp,
    /// Worst first.
    pub findings: Vec<Finding>,
    /// The rules that cannot tell, and why.
    pub unchecked: Vec<(&'static str, &'static str)>,
}

impl<'a> Snapshot<'a> {
    pub fn of(history: &'a History, now: Timestamp) -> Self {
        let (mut findings, mut unchecked) = (Vec::new(), Vec::new());
        for rule in &RULES {
            match (rule.check)(history, now) {
                Ok(cases) => findings.extend(cases.into_iter().map(|case| Finding { rule, case })),
                Err(reason) => unchecked.push((rule.name, reason)),
            }
        }
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.rule.severity));
        Self { history, now, findings, unchecked }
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

fn gpus(history: &History) -> Result<impl Iterator<Item = &Gpu>, &'static str> {
    if history.gpus.is_empty() { Err("no NVIDIA GPU is visible") } else { Ok(history.gpus.iter()) }
}

/// Each process with the GPU where it has the most contexts. Ours pile them up on purpose.
fn holders(history: &History) -> Result<impl Iterator<Item = (&Process, &Presence)>, &'static str> {
    gpus(history).map(drop)?;
    let others = history.processes.iter().filter(|process| !process.sample.ours);
    Ok(others.filter_map(|process| Some((process, process.fullest()?))))
}
