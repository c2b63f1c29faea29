//! The threads of one process.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use super::root::{self, Root};
use super::scheduler;
use super::stat::{Stat, Status};
use crate::model::{CpuSet, Pid, RunState, Text, ThreadSample};

const HANDLER_THREAD: &[u8] = b"cuda-EvtHandlr\n";

/// A process's `task` folder, open so that the way to it is walked only once.
pub(super) struct Tasks {
    path: PathBuf,
    folder: File,
    tids: Vec<Pid>,
    is_real: bool,
}

#[derive(Clone)]
pub(super) struct Known {
    pub sample: ThreadSample,
    /// Nanoseconds on a CPU and waiting for one, and the number of its turns.
    schedule: Option<[u64; 3]>,
}

impl Tasks {
    pub fn of(root: &Root, pid: Pid) -> io::Result<Self> {
        let path = root.process(pid).join("task");
        Ok(Self {
            folder: File::open(&path)?,
            tids: root::numbered(&path)?,
            path,
            is_real: root.is_real(),
        })
    }

    fn parse<T>(&self, tid: Pid, name: &str, parse: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        root::parse_line(&self.folder, format!("{tid}/{name}"), parse).ok()
    }

    fn allowed_cpus(&self, tid: Pid) -> Option<CpuSet> {
        if self.is_real {
            return scheduler::affinity(tid).ok();
        }
        Some(Status::read(&self.path.join(tid.to_string())).ok()?.allowed_cpus)
    }

    /// A thread that ends while it is read is left out. `earlier` is the last such reading.
    pub fn read(&self, earlier: &[Known], online: &CpuSet) -> Vec<Known> {
        let thread = |&tid: &Pid| {
            let (schedule, allowed_cpus) =
                (self.parse(tid, "schedstat", schedule), self.allowed_cpus(tid)?);
            let before =
                earlier.binary_search_by_key(&tid, |it| it.sample.tid).map(|at| &earlier[at]);
            // One that was asleep and has had no turn since has nothing new in its `stat`, unless it
            // has woken and is starved, as a pinned one can be.
            if let Ok(Known { sample, schedule: old }) = before
                && (allowed_cpus.count() > 2 || allowed_cpus == *online)
                && (sample.state, schedule.is_some(), *old) == (RunState::Sleeping, true, schedule)
            {
                return Some(Known {
                    sample: ThreadSample { allowed_cpus, ..sample.clone() },
                    schedule,
                });
            }
            let Stat { name, state, cpu_ms, last_cpu, .. } =
                self.parse(tid, "stat", Stat::parse)?;
            let function = |text: &[u8]| (text.len() > 1).then(|| Text::from_bytes(text));
            let blocked_in =
                (state == RunState::Blocked).then(|| self.parse(tid, "wchan", function)).flatten();
            let waited_ms = schedule.map(|[_, waited, _]| waited / 1_000_000);
            let sample = ThreadSample {
                tid,
                name,
                state,
                cpu_ms,
                waited_ms,
                allowed_cpus,
                last_cpu,
                blocked_in,
            };
            Some(Known { sample, schedule })
        };
        self.tids.iter().filter_map(thread).collect()
    }

    /// What each thread may use that may not use all of `online`, and is running or ready to. With
    /// how many files that took.
    pub fn confined_and_running(&self, online: &CpuSet) -> (Vec<CpuSet>, usize) {
        let confinement =
            |&tid: &Pid| Some((tid, self.allowed_cpus(tid).filter(|it| !online.is_subset(it))?));
        let confined: Vec<_> = self.tids.iter().filter_map(confinement).collect();
        let (files, runs) = (confined.len(), |tid| {
            self.parse(tid, "stat", Stat::parse).is_some_and(|stat| stat.state == RunState::Running)
        });
        (confined.into_iter().filter_map(|(tid, cpus)| runs(tid).then_some(cpus)).collect(), files)
    }

    /// The driver starts one such thread for each context.
    pub fn count_handlers(&self) -> u32 {
        let is_handler = |&&tid: &&Pid| {
            self.parse(tid, "comm", |name| Some(name == HANDLER_THREAD)) == Some(true)
        };
        self.tids.iter().filter(is_handler).count() as u32
    }
}

fn schedule(line: &[u8]) -> Option<[u64; 3]> {
    let mut numbers = str::from_utf8(line).ok()?.split_ascii_whitespace().map(|it| it.parse().ok());
    // With the accounting off, even the count of its turns is zero.
    Some([numbers.next()??, numbers.next()??, numbers.next()?.filter(|&turns| turns > 0)?])
}
