//! What a rule has found.

use super::{Rule, Scope, Severity};
use crate::history::{Gpu, Presence};
use crate::model::{Driver, GpuId, Inventory, JobId, Pid, joined};

/// One occurrence of what a rule looks for.
#[derive(Clone, Default)]
pub struct Case {
    pub message: String,
    pub advice: String,
    pub gpus: Vec<GpuId>,
    pub pids: Vec<Pid>,
    /// These two stand in for the rule's.
    pub grade: Option<(Severity, Scope)>,
    pub next: Option<&'static str>,
    pub cure: Option<Cure>,
    /// Tells apart a rule's cases on one GPU or process.
    pub detail: u64,
}

/// What gpudog itself can do about it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cure {
    Unpin { all_cpus: bool },
    PinNearGpu,
    Abort(JobId),
    Continue,
}

impl Cure {
    pub fn words(self) -> &'static str {
        match self {
            Self::Unpin { .. } => "unpin them",
            Self::PinNearGpu => "pin it near its GPU",
            Self::Abort(_) => "abort it",
            Self::Continue => "let it go on",
        }
    }
}

impl Case {
    pub(super) fn new(message: String, advice: impl Into<String>) -> Self {
        Self { message, advice: advice.into(), ..Self::default() }
    }

    /// What is wrong with the driver as a whole, if anything.
    pub(super) fn on_driver(driver: &Driver) -> Option<Self> {
        driver.trouble().map(|(message, advice)| Self::new(message, advice))
    }

    /// About a GPU, and so about everything on it.
    pub(super) fn on_gpu(gpu: &Gpu, message: String, advice: impl Into<String>) -> Self {
        Self {
            gpus: vec![gpu.info.id.clone()],
            pids: gpu.sample.pids(),
            ..Self::new(message, advice)
        }
    }

    pub(super) fn on_process(on: &Presence, message: String, advice: impl Into<String>) -> Self {
        Self { gpus: vec![on.gpu.clone()], pids: vec![on.client.pid], ..Self::new(message, advice) }
    }
}

#[derive(Clone)]
pub struct Finding {
    pub rule: &'static Rule,
    pub severity: Severity,
    pub scope: Scope,
    pub case: Case,
}

impl Finding {
    pub(super) fn new(rule: &'static Rule, case: Case) -> Self {
        let (severity, scope) = case.grade.unwrap_or((rule.severity, rule.scope));
        Self { rule, severity, scope, case }
    }

    /// Whether it is about the same thing, at another time.
    pub fn is_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.case, &other.case);
        let shares_process = ours.pids.is_empty()
            || theirs.pids.is_empty()
            || ours.pids.iter().any(|it| theirs.pids.contains(it));
        self.rule.name == other.rule.name
            && ours.gpus == theirs.gpus
            && (self.scope == Scope::Node || shares_process)
    }

    /// The command to type next.
    pub fn next(&self, inventory: &Inventory) -> String {
        let Case { gpus, pids, cure, next, .. } = &self.case;
        let template = match cure {
            Some(Cure::Abort(id)) => return format!("gpudog abort {id}"),
            Some(Cure::Unpin { all_cpus: true }) => "gpudog unpin PIDS --all-cpus",
            Some(Cure::Unpin { .. }) => "gpudog unpin PIDS",
            Some(Cure::PinNearGpu) => "gpudog pin PID --near-gpu",
            Some(Cure::Continue) | None => next.unwrap_or(self.rule.next),
        };
        let gpu = gpus.first().and_then(|id| inventory.gpu(id)).map(|gpu| gpu.index);
        let filled = template.split(' ').map(|word| match word {
            "PID" => joined(pids.first(), ""),
            "PIDS" => joined(pids, " "),
            "GPU" => joined(gpu, ""),
            other => other.to_owned(),
        });
        joined(filled, " ").trim_end().to_owned()
    }
}
