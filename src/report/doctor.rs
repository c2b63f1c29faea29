//! The report of `gpudog doctor`, in plain text that pastes well into a ticket.

use super::table::{heading, sections};
use crate::findings::{Finding, Scope, Severity, Snapshot};
use crate::history::Gpu;
use crate::metrics::{self, Value, cell};
use crate::model::{GpuState, Pid, Timestamp, counted, joined};

const MOST_NAMED: usize = 8;

/// A finding as it was when it began, in a recording.
pub type Onset = (Timestamp, Finding);

/// The readings behind a finding, as they are now.
pub fn evidence(finding: &Finding, snapshot: &Snapshot) -> Vec<String> {
    let gpus = finding.case.gpus.iter().filter_map(|id| snapshot.gpu(id)).map(readings);
    let cpus =
        finding.case.pids.iter().filter(|_| finding.rule.is_about_cpus()).filter_map(|&pid| {
            let process = snapshot.process(pid)?;
            let (main, busy) = (&process.sample.status().ok()?.allowed_cpus, process.busy_cpus());
            let busy =
                if busy.count() == 0 { String::new() } else { format!(", its busy ones {busy}") };
            let load = cell(process.cpu_percent().map(Value::Percent));
            Some(format!(
                "pid {pid}: CPU {load}; its main thread may use {main}{busy}; its cpuset is {}",
                process.reach(&snapshot.host.online)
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
    gpus.chain(cpus.take(MOST_NAMED)).chain(driver).collect()
}

fn readings(gpu: &Gpu) -> String {
    let identity = format!(
        "{} ({}, {})",
        gpu.label(),
        gpu.info.id.uuid().unwrap_or("no UUID"),
        cell(gpu.info.pci_address.clone())
    );
    if gpu.sample.state != GpuState::Ok {
        return format!("{identity}: no reading since {:.19}Z", gpu.sample.read_at.rfc3339());
    }
    let reading = |heading| {
        format!(
            "{heading} {}",
            cell((metrics::GPU[metrics::position(metrics::GPU, heading)].read)(gpu))
        )
    };
    format!("{identity}: {}", joined(["util", "memory", "ctx", "temp", "power"].map(reading), ", "))
}

fn affected(pid: Pid, snapshot: &Snapshot) -> String {
    let Some(process) = snapshot.process(pid) else { return format!("pid {pid}") };
    let user = process.sample.status().ok().map(|status| format!("user {}", status.user));
    let job = process.owner().ok().flatten().map(ToString::to_string);
    joined([Some(process.sample.label()), user, job].into_iter().flatten(), ", ")
}

fn entry(finding: &Finding, snapshot: &Snapshot) -> String {
    let Finding { rule, severity, scope, case } = finding;
    let mut who: Vec<String> =
        case.pids.iter().take(MOST_NAMED).map(|&pid| affected(pid, snapshot)).collect();
    who.extend(
        (case.pids.len() > MOST_NAMED)
            .then(|| format!("and {} more", case.pids.len() - MOST_NAMED)),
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

pub fn text(
    snapshot: &Snapshot,
    has_failed: bool,
    verified: &[String],
    onsets: Option<&[Onset]>,
) -> String {
    let count = |severity| snapshot.findings.iter().filter(|it| it.severity == severity).count();
    let counts =
        [Severity::Critical, Severity::Warning, Severity::Info].map(|it| (count(it), it.word()));
    let counts = joined(
        counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, word)| format!("{count} {word}")),
        ", ",
    );
    let verdict = format!(
        "{}: {} on a node with {}.",
        if has_failed { "FAILED" } else { "PASSED" },
        if counts.is_empty() { "nothing found" } else { &counts },
        counted(snapshot.inventory.gpus.len(), "NVIDIA GPU"),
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
            .chain(entries)
            .chain(onsets)
            .chain(verified)
            .chain(unchecked),
    )
}
