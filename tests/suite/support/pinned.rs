//! A real job whose runtime pins its one worker to CPU 0.

use std::process::Command;

use super::node::Node;
use super::programs::LAUNCH_OPENCL;
use super::{Lines, Running};

pub struct PinnedJob {
    running: Running,
    /// After `start`, one for each kernel that it has finished.
    pub lines: Lines,
    pub worker: u32,
}

/// The CPUs that a thread may use, as the kernel lists them.
pub fn allowed(tid: impl std::fmt::Display) -> String {
    let status = std::fs::read_to_string(format!("/proc/{tid}/status")).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:"))
        .unwrap()
        .trim()
        .to_owned()
}

pub fn own_cpus() -> String {
    allowed("self")
}

impl PinnedJob {
    pub fn command(node: &Node, wrapper: &str) -> Command {
        let mut command = node.program("env");
        command.args(["POCL_AFFINITY=1", "POCL_MAX_PTHREAD_COUNT=1"]);
        command.args(wrapper.split_whitespace()).arg(&*LAUNCH_OPENCL);
        command
    }

    /// Its main thread waits for each kernel, and prints a line.
    pub fn start(node: &Node, wrapper: &str) -> Self {
        Self::of(Self::command(node, wrapper).arg("work:5000"))
    }

    /// Its kernels are queued in advance, so its worker always wants a whole CPU, even while the
    /// main thread gets none.
    pub fn with_full_queue(node: &Node, wrapper: &str) -> Self {
        Self::of(Self::command(node, wrapper).args(["queue:20000", "say", "sync"]))
    }

    fn of(command: &mut Command) -> Self {
        let mut running = Running::start(command);
        let mut lines = running.lines();
        lines.next_line();
        let threads = std::fs::read_dir(format!("/proc/{}/task", running.pid())).unwrap().flatten();
        let tids = threads.map(|it| it.file_name().to_str().unwrap().parse::<u32>().unwrap());
        // The runtime starts its worker before the program starts any thread.
        let worker = tids.filter(|&tid| tid != running.pid()).find(|tid| allowed(tid) == "0");
        Self { running, lines, worker: worker.expect("PoCL pins its worker") }
    }

    pub fn pid(&self) -> u32 {
        self.running.pid()
    }

    pub fn worker_cpus(&self) -> String {
        allowed(self.worker)
    }
}
