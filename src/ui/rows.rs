//! The rows that each view lists, in order, and which of them is selected.

use std::cell::LazyCell;
use std::cmp::Ordering;

use super::state::{Mode, Sort, State, View};
use crate::findings::{Finding, Snapshot};
use crate::grouping::{self, Group};
use crate::history::{Entry, Gpu, Process, Thread};
use crate::metrics::{self, Metric};
use crate::model::{GpuId, JobId, OpenClAddress, Pid, ProcessId};
use crate::report::fleet;

/// How many jobs the overview shows, unless more are running.
const RECENT_JOBS: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum Row {
    Gpu(GpuId),
    Device(OpenClAddress),
    Process(ProcessId),
    Thread {
        pid: Pid,
        tid: Pid,
    },
    Job(JobId),
    Finding {
        rule: &'static str,
        gpu: Option<GpuId>,
        pid: Option<Pid>,
        detail: u64,
    },
    Instance(GpuId, u32),
    /// Of processes, by its name.
    Group(String),
    Event(u64),
    /// Of a fleet, by its place among those named.
    Node(usize),
}

impl Row {
    pub fn of_thread(thread: &Thread) -> Self {
        Self::Thread { pid: thread.pid, tid: thread.sample.tid }
    }

    pub fn of_finding(Finding { rule, case, .. }: &Finding) -> Self {
        Self::Finding {
            rule: rule.name,
            gpu: case.gpus.first().cloned(),
            pid: case.pids.first().copied(),
            detail: case.detail,
        }
    }

    /// The one process that it is about, if there is one.
    pub fn process<'a>(&self, snapshot: &Snapshot<'a>) -> Option<&'a Process> {
        let history = snapshot.history;
        match self {
            Self::Process(id) => history.process(id.pid).filter(|process| process.sample.id == *id),
            Self::Thread { pid, .. } => history.process(*pid),
            Self::Finding { .. } => {
                let finding = snapshot.findings.iter().find(|it| Self::of_finding(it) == *self)?;
                let [only] = finding.case.pids[..] else { return None };
                history.process(only).filter(|_| finding.scope == crate::findings::Scope::Job)
            }
            _ => None,
        }
    }

    pub fn gpu<'a>(&self, snapshot: &Snapshot<'a>) -> Option<&'a Gpu> {
        let history = snapshot.history;
        history.gpu(match self {
            Self::Gpu(id) | Self::Instance(id, _) | Self::Finding { gpu: Some(id), .. } => id,
            Self::Job(id) => match history.jobs.stress(*id) {
                Some(stress) => stress.targets.first()?.gpu()?,
                None => history.kernel(*id)?.gpu.as_ref()?,
            },
            other => &other.process(snapshot)?.gpus.first()?.gpu,
        })
    }
}

pub enum Member<'a> {
    Sums(Group<'a>),
    Process(&'a Process),
}

impl Member<'_> {
    pub fn row(&self) -> Row {
        match self {
            Self::Sums(group) => Row::Group(group.name.clone()),
            Self::Process(process) => Row::Process(process.sample.id),
        }
    }
}

/// Unknown values go last, whichever way it is sorted.
fn sorted<'a, T>(items: impl Iterator<Item = &'a T>, table: &[Metric<T>], by: Sort) -> Vec<&'a T> {
    let mut keyed: Vec<_> = items.map(|item| ((table[by.metric].read)(item).ok(), item)).collect();
    keyed.sort_by(|(a, _), (b, _)| match (a, b) {
        (Some(a), Some(b)) if by.descending => b.compare(a),
        (Some(a), Some(b)) => a.compare(b),
        (None, None) => Ordering::Equal,
        _ => a.is_none().cmp(&b.is_none()),
    });
    keyed.into_iter().map(|(_, item)| item).collect()
}

impl State {
    fn passes(&self, text: impl FnOnce() -> String) -> bool {
        grouping::passes(&self.filter, text)
    }

    pub(super) fn processes<'a>(&self, snapshot: &Snapshot<'a>) -> Vec<&'a Process> {
        let shown =
            snapshot.notable_processes().filter(|it| self.passes(|| grouping::words_of(it)));
        sorted(shown, metrics::PROCESS, self.process_sort)
    }

    /// The lines of the overview's table: the processes, each group's under its sums.
    pub(super) fn roster<'a>(&self, snapshot: &Snapshot<'a>) -> Vec<Member<'a>> {
        let processes = self.processes(snapshot);
        let Some(by) = self.group_by else {
            return processes.into_iter().map(Member::Process).collect();
        };
        let lines = grouping::groups(processes, by).into_iter().flat_map(|group| {
            let processes = group.processes.clone().into_iter().map(Member::Process);
            std::iter::once(Member::Sums(group)).chain(processes)
        });
        lines.collect()
    }

    pub(super) fn threads<'a>(&self, snapshot: &Snapshot<'a>) -> Vec<&'a Thread> {
        let shown = snapshot.history.processes.iter().flat_map(|process| {
            let words = LazyCell::new(|| grouping::words_of(process));
            process.threads.iter().filter(move |thread| {
                self.passes(|| format!("{} {} {}", *words, thread.sample.tid, thread.sample.name))
            })
        });
        sorted(shown, metrics::THREAD, self.thread_sort)
    }

    pub(super) fn threads_of<'a>(&self, process: &'a Process) -> Vec<&'a Thread> {
        sorted(process.threads.iter(), metrics::THREAD, self.thread_sort)
    }

    pub(super) fn events<'a>(&self, snapshot: &Snapshot<'a>) -> Vec<&'a Entry> {
        let newest_first = snapshot.history.log.entries.iter().rev();
        newest_first.filter(|entry| self.passes(|| entry.text.to_string())).collect()
    }

    pub(super) fn nodes<'a>(&self, nodes: &'a [fleet::Node]) -> Vec<&'a fleet::Node> {
        let words =
            |node: &fleet::Node| format!("{} {} {}", node.name, node.standing.word(), node.trouble);
        nodes.iter().filter(|node| self.passes(|| words(node))).collect()
    }

    pub(super) fn rows(&self, snapshot: &Snapshot) -> Vec<Row> {
        if let Mode::Fleet(nodes) = &self.mode {
            return self.nodes(nodes).iter().map(|node| Row::Node(node.index)).collect();
        }
        let processes =
            || self.processes(snapshot).into_iter().map(|it| Row::Process(it.sample.id));
        match self.view {
            View::Overview => {
                let jobs = recent_jobs(snapshot).into_iter().map(Row::Job);
                devices(snapshot)
                    .into_iter()
                    .chain(self.roster(snapshot).iter().map(Member::row))
                    .chain(jobs)
                    .collect()
            }
            View::Kernels => kernels(snapshot).into_iter().map(Row::Job).collect(),
            View::Contexts => {
                stresses(snapshot).into_iter().map(Row::Job).chain(processes()).collect()
            }
            View::Threads => self.threads(snapshot).into_iter().map(Row::of_thread).collect(),
            View::Findings => snapshot.findings.iter().map(Row::of_finding).collect(),
            View::Events => {
                self.events(snapshot).iter().map(|entry| Row::Event(entry.number)).collect()
            }
        }
    }

    pub(super) fn position(&self, rows: &[Row]) -> usize {
        let cursor = &self.cursors[self.view as usize];
        let found = rows.iter().position(|row| Some(row) == cursor.row.as_ref());
        found.unwrap_or(cursor.position.min(rows.len().saturating_sub(1)))
    }

    /// The row that a key acts on.
    pub(super) fn selected(&self, snapshot: &Snapshot) -> Option<Row> {
        self.details.clone().or_else(|| {
            let rows = self.rows(snapshot);
            rows.get(self.position(&rows)).cloned()
        })
    }
}

pub fn devices(snapshot: &Snapshot) -> Vec<Row> {
    let gpus = snapshot.gpus.iter().flat_map(|gpu| {
        let instances =
            gpu.sample.instances.iter().map(|it| Row::Instance(gpu.info.id.clone(), it.index));
        std::iter::once(Row::Gpu(gpu.info.id.clone())).chain(instances)
    });
    gpus.chain(snapshot.inventory.other_devices().map(|device| Row::Device(device.address)))
        .collect()
}

/// Those running, then those ended; the newest first.
pub fn kernels(snapshot: &Snapshot) -> Vec<JobId> {
    let running = snapshot.jobs.running_launches().rev().chain(&snapshot.peer_kernels);
    let ended = snapshot.jobs.launches.iter().rev().filter(|launch| launch.end.is_some());
    running.chain(ended.map(|launch| &launch.kernel)).map(|kernel| kernel.id).collect()
}

pub fn stresses(snapshot: &Snapshot) -> Vec<JobId> {
    snapshot.jobs.stresses.iter().rev().map(|stress| stress.id).collect()
}

pub fn recent_jobs(snapshot: &Snapshot) -> Vec<JobId> {
    let mut jobs = [kernels(snapshot), stresses(snapshot)].concat();
    jobs.sort_by_key(|&id| (!snapshot.is_running(id), std::cmp::Reverse(id)));
    let running = jobs.iter().filter(|&&id| snapshot.is_running(id)).count();
    jobs.truncate(RECENT_JOBS.max(running));
    jobs
}
