//! Findings, as every command gives them, and the body of `gpudog doctor --json`.

use serde::Serialize;

use crate::analysis::{self, Scope, Severity, Snapshot};
use crate::model::{GpuId, Pid};
use crate::report::doctor::{self, evidence};

#[derive(Serialize)]
pub struct Doctor<'a> {
    passed: bool,
    findings: Vec<Finding<'a>>,
    unchecked: Vec<Unchecked<'a>>,
    verified: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    began: Option<Vec<Onset<'a>>>,
}

#[derive(Serialize)]
struct Onset<'a> {
    time: String,
    rule: &'static str,
    severity: Severity,
    scope: Scope,
    message: &'a str,
    gpu_uuids: Vec<&'a str>,
    pids: &'a [Pid],
}

fn onset((at, finding): &doctor::Onset) -> Onset<'_> {
    let analysis::Finding { rule, severity, scope, case } = finding;
    Onset {
        time: at.rfc3339(),
        rule: rule.name,
        severity: *severity,
        scope: *scope,
        message: &case.message,
        gpu_uuids: case.gpus.iter().filter_map(GpuId::uuid).collect(),
        pids: &case.pids,
    }
}

pub fn doctor<'a>(
    snapshot: &'a Snapshot,
    has_failed: bool,
    verified: &'a [String],
    onsets: Option<&'a [doctor::Onset]>,
) -> Doctor<'a> {
    Doctor {
        passed: !has_failed,
        findings: those(snapshot, |_| true),
        unchecked: unchecked(snapshot),
        verified,
        began: onsets.map(|all| all.iter().map(onset).collect()),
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
    is_wanted: fn(&analysis::Rule) -> bool,
) -> Vec<Finding<'a>> {
    let wanted = snapshot.findings.iter().filter(|finding| is_wanted(finding.rule));
    let finding = |finding: &'a analysis::Finding| Finding {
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
