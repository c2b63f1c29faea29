//! Findings, as every command reports them, and the body of `gpudog doctor --json`.

use serde::Serialize;

use super::{list, object};
use crate::analysis::{Finding, Rule, Snapshot};
use crate::model::GpuId;
use crate::report::doctor::{Onset, Passed, evidence};

pub fn doctor(
    snapshot: &Snapshot,
    has_failed: bool,
    Passed { verified, seen_from_outside }: &Passed,
    onsets: Option<&[Onset]>,
) -> impl Serialize {
    object! {
        passed: !has_failed,
        findings: findings(snapshot, |_| true),
        unchecked: unchecked(snapshot),
        verified,
        seen_from_outside,
        #[serde(flatten)]
        if_recorded: onsets.map(|onsets| object! { began: list(onsets, onset) }),
    }
}

fn onset((at, Finding { rule, severity, scope, case }): &Onset) -> impl Serialize {
    object! {
        time: at.rfc3339(),
        rule: rule.name,
        severity,
        scope,
        message: &case.message,
        gpu_uuids: uuids(&case.gpus),
        pids: &case.pids,
    }
}

pub(super) fn findings(snapshot: &Snapshot, is_wanted: fn(&Rule) -> bool) -> impl Serialize {
    list(snapshot.findings.iter().filter(|finding| is_wanted(finding.rule)), |finding| {
        object! {
            rule: finding.rule.name,
            severity: finding.severity,
            scope: finding.scope,
            message: &finding.case.message,
            evidence: evidence(finding, snapshot),
            advice: &finding.case.advice,
            command: finding.next(&snapshot.inventory),
            gpu_uuids: uuids(&finding.case.gpus),
            pids: &finding.case.pids,
        }
    })
}

fn uuids(gpus: &[GpuId]) -> Vec<&str> {
    gpus.iter().filter_map(GpuId::uuid).collect()
}

pub(super) fn unchecked(snapshot: &Snapshot) -> impl Serialize {
    list(&snapshot.unchecked, |(rule, reason)| object! { rule, reason })
}
