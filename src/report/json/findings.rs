//! Findings, as every command gives them, and the body of `gpudog doctor --json`.

use serde::Serialize;

use crate::findings::{self, Scope, Severity, Snapshot};
use crate::model::{GpuId, Pid};
use crate::report::doctor::evidence;

#[derive(Serialize)]
pub struct Doctor<'a> {
    passed: bool,
    findings: Vec<Finding<'a>>,
    unchecked: Vec<Unchecked<'a>>,
    verified: &'a [String],
}

pub fn doctor<'a>(snapshot: &'a Snapshot, has_failed: bool, verified: &'a [String]) -> Doctor<'a> {
    Doctor {
        passed: !has_failed,
        findings: those(snapshot, |_| true),
        unchecked: unchecked(snapshot),
        verified,
    }
}

#[derive(Serialize)]
pub(super) struct Finding<'a> {
    rule: &'static str,
    severity: Severity,
    scope: Scope,
    message: &'a str,
    evidence: Vec<String>,
    advice: &'a str,
    command: String,
    gpu_uuids: Vec<&'a str>,
    pids: &'a [Pid],
}

pub(super) fn those<'a>(
    snapshot: &'a Snapshot,
    is_wanted: fn(&findings::Rule) -> bool,
) -> Vec<Finding<'a>> {
    let wanted = snapshot.findings.iter().filter(|finding| is_wanted(finding.rule));
    let finding = |finding: &'a findings::Finding| Finding {
        rule: finding.rule.name,
        severity: finding.severity,
        scope: finding.scope,
        message: &finding.case.message,
        evidence: evidence(finding, snapshot),
        advice: &finding.case.advice,
        command: finding.next(&snapshot.inventory),
        gpu_uuids: finding.case.gpus.iter().filter_map(GpuId::uuid).collect(),
        pids: &finding.case.pids,
    };
    wanted.map(finding).collect()
}

#[derive(Serialize)]
pub(super) struct Unchecked<'a> {
    rule: &'static str,
    reason: &'a str,
}

pub(super) fn unchecked<'a>(snapshot: &'a Snapshot) -> Vec<Unchecked<'a>> {
    snapshot.unchecked.iter().map(|(rule, reason)| Unchecked { rule, reason }).collect()
}
