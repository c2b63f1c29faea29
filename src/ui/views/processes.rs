//! The table of processes.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::analysis::{Finding, Gpu, JobGroup, Process, Severity};
use crate::model::{Absent, Reading, RunState, Urgency};
use crate::present::grouping::Group;
use crate::present::metrics::{self, Metric};
use crate::ui::lists::ProcessLine;
use crate::ui::widgets::{Listing, Table, value_span};
use crate::ui::{Canvas, Columns, Intent, Row};
use crate::words::{Value, counted};

pub const NO_MATCH: &str = "Nothing matches the filter. Press Esc to clear it.";

pub fn filter_note(canvas: &Canvas) -> String {
    match canvas.state.filter.trim() {
        "" => String::new(),
        filter => format!("filter: {filter}"),
    }
}

pub fn listing<'a>(canvas: &Canvas, ids: &'a [Row]) -> Listing<'a> {
    let snapshot = canvas.snapshot;
    let empty = if snapshot.notable_processes().next().is_some() {
        NO_MATCH
    } else if !snapshot.is_settled {
        "Waiting for the driver."
    } else if snapshot.gpus.is_empty() {
        "None to show. Press 4 for OpenCL jobs on the CPU, or start gpudog with --pid PID."
    } else if snapshot.gpus.iter().all(Gpu::is_idle) {
        let hint = canvas.key_hint(Intent::Launch, "launch a test kernel");
        &format!("No process is using a GPU.{hint}")
    } else {
        "None known, but the processes of some GPUs can't be listed."
    };
    let (note, empty) = (filter_note(canvas), empty.to_owned());
    Listing { title: "Processes", note, ids, empty, compact: !ids.is_empty() }
}

pub fn cell(canvas: &Canvas, process: &Process, metric: &Metric<Process>) -> Line<'static> {
    let theme = canvas.theme;
    let is_near_ceiling = || {
        let mut findings = canvas.snapshot.findings.iter();
        findings
            .any(|it| it.rule.name == "context-ceiling" && it.case.pids.contains(&process.pid()))
    };
    let is_overdue = || {
        process
            .kernel
            .as_ref()
            .is_some_and(|it| it.urgency(canvas.snapshot.now) == Urgency::Overdue)
    };
    if let ("job", Ok(None), Some(rank)) = (metric.heading, process.job(), process.sample.rank()) {
        return Line::raw(format!("rank {rank}"));
    }
    let style = match metric.heading {
        "command" => return command_cell(canvas, process),
        "ctx" | "ctx left" if is_near_ceiling() => theme.bad,
        "ctx" => theme.contexts,
        "kernel" if process.kernel.is_none() => theme.dim,
        "kernel" if is_overdue() => theme.bad,
        "memory" => theme.memory,
        "util" => theme.load,
        "CPUs" if process.runs_on().is_ok_and(|(_, is_pinned)| is_pinned) => theme.warning,
        _ => Style::new(),
    };
    value_span(&(metric.read)(process, canvas.snapshot), style, theme).into()
}

/// The command is a span of its own, for `fit_command`.
fn command_cell(canvas: &Canvas, process: &Process) -> Line<'static> {
    let state = match process.sample.status().map(|status| status.state) {
        Ok(state @ (RunState::Stopped | RunState::Zombie)) => format!("{}: ", state.stable_name()),
        _ => String::new(),
    };
    let state = Span::styled(state, canvas.theme.warning);
    Line::from(vec![state, metrics::mps_prefix(process).into(), metrics::command(process).into()])
}

fn sum(canvas: &Canvas, group: &Group, metric: &Metric<Process>) -> Line<'static> {
    let value = match metric.heading {
        "ctx" => group.contexts().map(Value::Contexts),
        "memory" => group.gpu_memory().map(Value::Bytes),
        "CPU" => group.cpu_percent().map(Value::Percent),
        "PID" => Ok(Value::Text("all".into())),
        "command" => {
            let count = counted(group.processes.len(), "process");
            Ok(Value::Text(format!("{}: {count}", group.name)))
        }
        _ => return Line::default(),
    };
    value_span(&value, canvas.theme.title, canvas.theme).into()
}

fn job_cell(canvas: &Canvas, job: &JobGroup, metric: &Metric<Process>) -> Line<'static> {
    let (theme, first) = (canvas.theme, job.processes[0]);
    let value = match metric.heading {
        "PID" => Ok(Value::count(job.top().0)),
        "user" | "job" | "time" => (metric.read)(first, canvas.snapshot),
        "GPU" => Ok(Value::Cpus(
            job.processes.iter().flat_map(|it| &it.gpus).map(|on| on.index).collect(),
        )),
        "launches" => job
            .processes
            .iter()
            .map(|it| it.launches_per_second())
            .sum::<Reading<_>>()
            .map(Value::PerSecond),
        "kernel" => {
            let is_about_job = |it: &&Finding| {
                matches!(it.rule.name, "rank-behind" | "job-stalled")
                    && it.case.pids.iter().any(|pid| job.pids().contains(pid))
            };
            let finding = canvas.snapshot.findings.iter().find(is_about_job);
            let word = |it: &Finding| {
                Line::styled(
                    if it.severity == Severity::Info { "waits" } else { "hung" },
                    theme.severity(it.severity),
                )
            };
            return finding.map(word).unwrap_or_default();
        }
        "command" => {
            let noun = if first.sample.rank().is_some() { "rank" } else { "process" };
            let launcher = first
                .sample
                .lineage()
                .filter(|it| it.root != first.sample.id)
                .map(|it| format!("{}: ", it.root_name));
            let script = first.sample.script().map(|it| format!("{it}: "));
            let name = script.or(launcher).unwrap_or_default();
            Ok(Value::Text(name + &counted(job.processes.len(), noun)))
        }
        _ => {
            return sum(
                canvas,
                &Group { name: String::new(), processes: job.processes.clone() },
                metric,
            );
        }
    };
    value_span(&value, theme.title, theme).into()
}

fn branch_cell(
    canvas: &Canvas,
    process: &Process,
    is_last: bool,
    metric: &Metric<Process>,
) -> Line<'static> {
    match (metric.heading, process.sample.rank()) {
        ("PID", _) => {
            let branch = Span::styled(if is_last { "└ " } else { "├ " }, canvas.theme.dim);
            Line::from(vec![branch, Span::raw(process.pid().to_string())])
        }
        ("job", Some(rank)) => Line::raw(format!("rank {rank}")),
        _ => cell(canvas, process, metric),
    }
}

pub fn table(canvas: &Canvas, processes: &[ProcessLine]) -> Table {
    let (columns, sort) = (metrics::PROCESS.columns(), Some(canvas.state.process_sort));
    let table = Table::of_metrics(columns, sort, processes, |line, metric| match line {
        ProcessLine::Totals(group) => sum(canvas, group, metric),
        ProcessLine::Job(job) => job_cell(canvas, job, metric),
        ProcessLine::Process(process) => cell(canvas, process, metric),
        ProcessLine::Branch(process, is_last) => branch_cell(canvas, process, *is_last, metric),
    });
    let all = &canvas.snapshot.processes;
    let is_read = |it: &Process| {
        !matches!(
            it.sample.work,
            Err(Absent::Unsupported | Absent::NotRecorded | Absent::TurnedOff)
        )
    };
    let (chosen, online) =
        (&canvas.state.preferences.columns.processes, &canvas.snapshot.host.online);
    let is_confined =
        |it: &Process| it.runs_on().is_ok_and(|(cpus, _)| cpus.count() < online.count());
    // A column that would be the same in every row is hidden. The details still show its value.
    let is_useful = |index: &usize| match columns[*index].heading {
        "kernel" => all.iter().any(|it| it.watch.is_some() || it.kernel.is_some() || is_read(it)),
        "launches" => all.iter().any(|it| it.sample.work.is_ok()),
        "job" => all.iter().any(|it| matches!(it.job(), Ok(Some(_))) || it.sample.rank().is_some()),
        "CPUs" => Columns::is_chosen(chosen, &metrics::PROCESS) || all.iter().any(is_confined),
        _ => true,
    };
    let mut table = table.with_only(&chosen.iter().copied().filter(is_useful).collect::<Vec<_>>());
    keep_ranks(&mut table, processes, canvas.inner_width(canvas.grid.area.width));
    table
}

/// A job's ranks have the same command, so where the job column is dropped their numbers go there.
fn keep_ranks(table: &mut Table, processes: &[ProcessLine], width: u16) {
    let rank = |line: &ProcessLine| line.process()?.sample.rank();
    if processes.iter().any(|it| rank(it).is_some())
        && table.shown("job", width).is_none()
        && let Some(command) = table.shown("command", width)
    {
        for (cells, rank) in table.rows.iter_mut().zip(processes.iter().map(rank)) {
            cells[command].spans.splice(..0, rank.map(|rank| format!("rank {rank}: ").into()));
        }
    }
}
