//! Python jobs with several processes, which all end with the test.

use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::node::Node;
use super::{Lines, Running, descendants, wait_until_gone};

pub struct PythonJob {
    pub running: Running,
    pub lines: Lines,
    /// Each rank's pid.
    pub ranks: Vec<u32>,
}

impl PythonJob {
    /// Returns once each rank has printed "here RANK PID".
    pub fn start(command: &mut Command, count: usize) -> Self {
        command.env("PYTHONDONTWRITEBYTECODE", "1").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut running = Running::spawn(command.stderr(Stdio::null()));
        let (mut lines, mut ranks) = (running.lines(), vec![0; count]);
        for _ in 0..count {
            let line = lines.line_with("here ");
            let numbers: Vec<u32> = line.split(' ').flat_map(str::parse).collect();
            ranks[numbers[0] as usize % count] = numbers[1];
        }
        Self { running, lines, ranks }
    }

    /// A job of `tests/programs/training.py`, which needs PyTorch and a GPU.
    pub fn of_pytorch(node: &Node, job: &str) -> Self {
        let is_ranked = job.ends_with("rank");
        let launcher = "-m torch.distributed.run --standalone --nproc-per-node 2".split(' ');
        let mut command = node.program("python3");
        command.args(launcher.filter(|_| is_ranked)).args(["tests/programs/training.py", job]);
        Self::start(&mut command, if is_ranked { 2 } else { 1 })
    }

    /// A job of `tests/programs/jobs.py`. With several states it has a launcher and ranks.
    pub fn of_states(node: &Node, states: &[&str]) -> Self {
        let mut command = node.program("python3");
        command.arg("tests/programs/jobs.py").args((states.len() > 1).then_some("launch"));
        Self::start(command.args(states).env("FILE", node.path("data")), states.len())
    }

    pub fn pid(&self) -> u32 {
        self.running.pid()
    }

    pub fn ask(&mut self, line: &str) -> Value {
        writeln!(self.running.0.stdin.as_ref().unwrap(), "{line}").unwrap();
        serde_json::from_str(&self.lines.next_line()).unwrap()
    }
}

impl Drop for PythonJob {
    fn drop(&mut self) {
        let all = [vec![self.pid()], descendants(self.pid())].concat();
        for pid in all.iter().filter_map(|pid| Pid::from_raw(pid.cast_signed())) {
            kill_process(pid, Signal::KILL).ok();
        }
        if !std::thread::panicking() {
            wait_until_gone(&all);
        }
    }
}
