//! Keeps a finding for a while after its rule has ceased to fire, so that it can't flicker.

use super::{Finding, RULES};
use crate::history::History;
use crate::model::Timestamp;

/// Each with when its rule last fired.
#[derive(Clone, Default)]
pub struct Lingering(Vec<(Finding, Timestamp)>);

impl Lingering {
    /// After each sample.
    pub fn observe(&mut self, history: &History) {
        let Some(at) = history.sampled_at() else { return };
        let current = RULES
            .iter()
            .filter(|rule| rule.lingers)
            .filter_map(|rule| rule.findings(history, at))
            .flatten();
        let current: Vec<Finding> = current.collect();
        self.0.retain(|(old, seen)| {
            // There is no flicker in a process's end.
            let is_there = old.case.pids.is_empty()
                || old.case.pids.iter().any(|&pid| history.process(pid).is_some());
            at.since(*seen) < history.thresholds.linger
                && is_there
                && !current.iter().any(|it| it.is_like(old))
        });
        self.0.extend(current.into_iter().map(|finding| (finding, at)));
    }

    /// After a cure, whose effect should show at once.
    pub fn forget(&mut self) {
        self.0.clear();
    }

    pub(super) fn add_to(&self, findings: &mut Vec<Finding>) {
        for (old, _) in &self.0 {
            if !findings.iter().any(|it| it.is_like(old)) {
                let mut easing = old.clone();
                easing.case.message += " (It has just eased.)";
                findings.push(easing);
            }
        }
    }
}
