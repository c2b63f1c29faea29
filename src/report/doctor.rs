//! The report of `gpudog doctor`, in plain text that pastes well into a ticket.

use super::table::{heading, sections};
use crate::analysis::{Finding, Gpu, Scope, Severity, Snapshot};
use crate::model::{GpuState, Pid, Timestamp};
use crate::present::metrics;
use crate::words::{Value, cell, counted, joined};

const MAX_NAMED: usize = 8;

/// A finding as it was when it began, in a recording.
pub type Onset = (Timestamp, Finding);

/// The readings behind a finding, as they are now.
pub fn evidence(finding: &Finding, snapshot: &Snapshot) -> Vec<String> {
    let gpus = finding
        .case
        .gpus
        .iter()
        .filter_map(|id| snapshot.gpu(id))
        .map(|gpu| readings(gpu, snapshot));
    let cpus = finding.case.pids.iter().filter(|_| finding.rule.is_about_cpus).filter_map(|&pid| {
        let process = snapshot.process(pid)?;
        let (main, busy) = (&process.sample.status().ok()?.allowed_cpus, process.busy_cpus());
        let busy =
            if busy.count() == 0 { String::new() } else { format!(", its busy ones {busy}") };
        let load = cell(process.cpu_percent().map(Value::Percent));
        Some(format!(
            "pid {pid}: CPU {load}; its main thread may use {main}{busy}; its cpuset is {}",
            process.usable_cpus(&snapshot.host.online)
        ))
    });
    let driver = snapshot
        .inventory
        .cards
        .as_ref()
        .filter(|_| finding.case.gpus.is_empty() && finding.scope == Scope::Node)
        .map(|cards| {
            format!(
                "the PCI bus has {}, and NVML lists {}",
                counted(cards.len(), "NVIDIA card"),
                snapshot.inventory.gpus.len()
            )
        });
    gpus.chain(cpus.take(MAX_NAMED)).chain(driver).collect()
}

fn readings(gpu: &Gpu, snapshot: &Snapshot) -> String {
    let identity = format!(
        "{} ({}, {})",
        gpu.label(),
        gpu.info.id.uuid().unwrap_or("no UUID"),
        cell(gpu.info.pci_address.clone())
    );
    if gpu.sample.state != GpuState::Ok {
        return format!("{identity}: no reading since {:.19}Z", gpu.sample.read_at.rfc3339());
    }
    let reading =
        |heading| format!("{heading} {}", cell(metrics::GPU.read(heading, gpu, snapshot)));
    format!("{identity}: {}", joined(["util", "memory", "ctx", "temp", "power"].map(reading), ", "))
}

fn affected(pid: Pid, snapshot: &Snapshot) -> String {
    let Some(process) = snapshot.process(pid) else { return format!("pid {pid}") };
    let user = process.sample.status().ok().map(|status| format!("user {}", status.user));
    let job = process.job().ok().flatten().map(ToString::to_string);
    joined([Some(process.sample.label()), user, job].into_iter().flatten(), ", ")
}

fn entry(finding: &Finding, snapshot: &Snapshot) -> String {
    let Finding { rule, severity, scope, case } = finding;
    let mut who: Vec<String> =
        case.pids.iter().take(MAX_NAMED).map(|&pid| affected(pid, snapshot)).collect();
    who.extend(
        (case.pids.len() > MAX_NAMED).then(|| format!("and {} more", case.pids.len() - MAX_NAMED)),
    );
    who.extend(case.pids.is_empty().then(|| "no process that is known to run now".to_owned()));
    let parts = [
        ("evidence", evidence(finding, snapshot)),
        ("affected", who),
        ("advice", vec![case.advice.clone()]),
        ("next", vec![finding.next(&snapshot.inventory)]),
    ];
    let lines = parts.iter().flat_map(|(label, lines)| {
        lines
            .iter()
            .enumerate()
            .map(move |(index, line)| format!("  {:10}{line}", if index == 0 { label } else { "" }))
    });
    let scope = scope.word();
    format!(
        "{} {} ({scope})\n  {}\n{}",
        severity.word().to_uppercase(),
        rule.name,
        case.message,
        joined(lines, "\n")
    )
}

/// "1 critical, 2 warnings".
fn census<'a>(findings: impl Iterator<Item = &'a Finding>) -> String {
    let severities: Vec<_> = findings.map(|it| it.severity).collect();
    let counts = [Severity::Critical, Severity::Warning, Severity::Info].into_iter().filter_map(
        |severity| match (severities.iter().filter(|&&it| it == severity).count(), severity) {
            (0, _) => None,
            (count, Severity::Warning) => Some(counted(count, severity.word())),
            (count, _) => Some(format!("{count} {}", severity.word())),
        },
    );
    Some(joined(counts, ", ")).filter(|it| !it.is_empty()).unwrap_or("nothing found".to_owned())
}

pub fn text(
    snapshot: &Snapshot,
    has_failed: bool,
    verified: &[String],
    onsets: Option<&[Onset]>,
) -> String {
    let counts = census(snapshot.findings.iter());
    let when = if onsets.is_some() { " at the time below" } else { "" };
    let verdict = format!(
        "{}{when}: {counts} on a node with {}.{}",
        if has_failed { "FAILED" } else { "PASSED" },
        counted(snapshot.inventory.gpus.len(), "NVIDIA GPU"),
        onsets
            .map(|all| format!(
                " In the recording up to then: {}.",
                census(all.iter().map(|(_, it)| it))
            ))
            .unwrap_or_default(),
    );
    let verified = (!verified.is_empty())
        .then(|| format!("A verified kernel ran on {}.", verified.join(", ")));
    let unchecked = snapshot
        .unchecked_by_reason()
        .into_iter()
        .map(|(reason, rules)| format!("  {rules}: {reason}"));
    let unchecked = Some(joined(unchecked, "\n"))
        .filter(|it| !it.is_empty())
        .map(|lines| format!("Not checked:\n{lines}"));
    let onsets = onsets.filter(|it| !it.is_empty()).map(|onsets| {
        let lines = onsets.iter().map(|(at, Finding { rule, severity, case, .. })| {
            format!("  {}  {} {}: {}", at.date_and_time(), severity.word(), rule.name, case.message)
        });
        format!("Began during the recording (UTC):\n{}", joined(lines, "\n"))
    });
    let entries = snapshot.findings.iter().map(|finding| entry(finding, snapshot));
    sections(
        [format!("{verdict}\n{}", heading(snapshot))]
            .into_iter()
            .chain(onsets)
            .chain(entries)
            .chain(verified)
            .chain(unchecked),
    )
}
