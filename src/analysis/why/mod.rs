//! Why a job is hung or slow: a pure function of the evidence on it.

mod bottleneck;
mod evidence;
mod hang;
mod host;
mod job;
mod ranks;
mod verdict;

use super::thresholds::Thresholds;
use crate::model::{JobEvidence, Order};
pub use host::is_fetching;
pub use job::{Job, Process, label_all};
pub use verdict::{Bottleneck, State, Verdict};

pub struct Diagnosis<'a> {
    pub job: Job<'a>,
    pub verdict: Verdict<'a>,
}

impl Diagnosis<'_> {
    /// One sentence.
    pub fn message(&self) -> String {
        format!("{} {}.", self.job.name(), self.verdict.predicate)
    }

    pub fn evidence(&self) -> Vec<String> {
        evidence::lines(&self.job, self.job.mains().any(Process::has_launched))
    }
}

/// The parts of one job on several nodes get one diagnosis. The worst comes first.
pub fn diagnose<'a>(
    parts: impl IntoIterator<Item = &'a JobEvidence>,
    thresholds: &Thresholds,
) -> Vec<Diagnosis<'a>> {
    let diagnose = |job| Diagnosis { verdict: hang::verdict(&job, thresholds), job };
    let mut all: Vec<_> = Job::join(parts).into_iter().map(diagnose).collect();
    all.order_by_key(|it| (!it.verdict.is_hung, it.verdict.state));
    all
}
