//! The files of one process's threads.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use super::stat::{Stat, Status};
use super::{Root, files, scheduler};
use crate::model::{CpuSet, Pid, RunState};

const HANDLER_THREAD: &[u8] = b"cuda-EvtHandlr\n";

/// A process's `task` folder, kept open so that its path is resolved only once.
pub struct Tasks {
    path: PathBuf,
    folder: File,
    pub tids: Vec<Pid>,
    is_real: bool,
}

impl Tasks {
    pub fn list(root: &Root, pid: Pid) -> io::Result<Self> {
        let tasks = Self::open(root, pid)?;
        Ok(Self { tids: files::numbered(&tasks.path)?, ..tasks })
    }

    /// Leaves `tids` empty, for callers that know the thread ids.
    pub fn open(root: &Root, pid: Pid) -> io::Result<Self> {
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

    /// The affinity of each runnable thread that can't use all of `online`, and the number of files
    /// that were read.
    pub fn running_affinities(&self, online: &CpuSet) -> (Vec<CpuSet>, usize) {
        let affinities = self.tids.iter().filter_map(|&tid| Some((tid, self.allowed_cpus(tid)?)));
        let pinned: Vec<_> = affinities.filter(|(_, cpus)| !online.is_subset(cpus)).collect();
        let state = |tid| self.parse(tid, "stat", Stat::parse).map(|stat| stat.state);
        let running = pinned.iter().filter(|(tid, _)| state(*tid) == Some(RunState::Running));
        (running.map(|(_, cpus)| cpus.clone()).collect(), pinned.len())
    }

    /// Counts the event handler threads. NVIDIA's driver starts one for each context.
    pub fn count_handlers(&self) -> u32 {
        let is_handler = |tid| self.parse(tid, "comm", |name| Some(name == HANDLER_THREAD));
        self.tids.iter().filter(|&&tid| is_handler(tid) == Some(true)).count() as u32
    }
}
