//! The files of one process's threads.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use super::stat::{Stat, Status};
use super::{Root, files, scheduler};
use crate::model::{CpuSet, Pid, RunState};

const HANDLER_THREAD: &[u8] = b"cuda-EvtHandlr\n";

/// A process's `task` folder, open so that the way to it is walked only once.
pub struct Tasks {
    path: PathBuf,
    folder: File,
    pub tids: Vec<Pid>,
    is_real: bool,
}

impl Tasks {
    pub fn of(root: &Root, pid: Pid) -> io::Result<Self> {
        let tasks = Self::unlisted(root, pid)?;
        Ok(Self { tids: files::numbered(&tasks.path)?, ..tasks })
    }

    /// For threads whose numbers are known.
    pub fn unlisted(root: &Root, pid: Pid) -> io::Result<Self> {
        let path = root.process(pid).join("task");
        Ok(Self { folder: File::open(&path)?, tids: Vec::new(), path, is_real: root.is_real() })
    }

    pub fn parse<T>(
        &self,
        tid: Pid,
        name: &str,
        parse: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Option<T> {
        files::parse_line(&self.folder, format!("{tid}/{name}"), parse).ok()
    }

    pub fn allowed_cpus(&self, tid: Pid) -> Option<CpuSet> {
        if self.is_real {
            return scheduler::affinity(tid).ok();
        }
        Some(Status::read(&self.path.join(tid.to_string())).ok()?.allowed_cpus)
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
