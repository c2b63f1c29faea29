//! Programs that no gpudog has started, and what must be seen of them on every driver.

use serde_json::{Value, json};

use super::capture::Capture;
use super::node::Node;
use super::watched::Launcher;
use super::{Lines, Running, column, items, number, process, wait_for};

impl Launcher {
    /// Starts the script with no gpudog, and returns once it has reached its `say`.
    pub fn start_alone(&self, script: &str) -> Running {
        let mut job = Running::start(self.node.program(&self.program).args(script.split(' ')));
        let mut lines = job.lines();
        lines.line_with("here");
        // The pipe must stay open for whatever else it prints.
        std::thread::spawn(|| lines.rest());
        job
    }

    /// Starts a program that maps one of `tests/captures`.
    pub fn start_with_capture(&self, name: &str) -> Running {
        self.node.set("captured", Capture::load(name).to_bytes());
        self.node.set("capture", self.node.path("captured").display().to_string());
        self.start_alone("sync say read")
    }

    /// One of them follows this many short launches.
    pub fn names_hung_kernels(&self, launches: u32) {
        let late = format!("spin:0:{launches} other:30000 spin:1:40");
        for (script, expected) in [
            ("other:30000", json!([["other", 0]])),
            (&late, json!([["other", 40]])),
            ("stream:4 spin:0 nccl:15000 stream:5 spin:15000:3", json!([[NCCL, 0], ["spin", 2]])),
            ("swap swap other:30000 swap spin:30000", json!([["other", 0], ["spin", 0]])),
            ("stream:4 graph:10000:3", json!([["graph", 0]])),
        ] {
            let _job = self.start_alone(&format!("{script} say sync"));
            let kernels = outside_kernels(&self.node, items(&expected).len());
            let mut seen: Vec<_> = items(&kernels).iter().map(name_and_queue).collect();
            seen.sort_by_key(Value::to_string);
            assert_eq!(json!(seen), expected, "{script}");
        }
    }

    /// Each script keeps its GPU or its stream waiting for longer than a kernel takes to be shown.
    pub fn shows_no_kernel_of_healthy_programs(&self) {
        for script in [
            "other:1 say spin:2:1000 sync",
            "stream:4 other:1 host:2000 other:1 say sync",
            "stream:4 other:1 copy:400 other:1 say sync",
            "stream:4 graph:1:3 sync say sleep:2000",
        ] {
            let job = self.start_alone(&format!("{script} read"));
            let (_watch, mut snapshots) = self.node.watch();
            for _ in 0..12 {
                let snapshot = snapshots.until(|it| is_read(it, job.pid()));
                // A busy machine can hold up any one kernel, but not for as long as the script.
                let is_long = |it: &Value| number(&it["elapsed_ms"]) > 700.0;
                assert!(!items(&snapshot["kernels"]).iter().any(is_long), "{script}: {snapshot}");
            }
        }
    }

    pub fn shows_only_the_kernel_that_a_stream_waits_for(&self) {
        let job = self.start_alone("stream:4 spin:0 other:30000 stream:5 after:4 spin:1 say sync");
        let kernels = outside_kernels(&self.node, 1);
        assert_eq!(column(&kernels, "name"), json!(["other"]));
        assert_eq!(process(&self.node.snapshot(), job.pid())["idle_ms"], 0.0);
    }
}

const NCCL: &str = "ncclDevKernel_AllReduce";

fn name_and_queue(kernel: &Value) -> Value {
    json!([kernel["name"], kernel["queued"]])
}

fn is_read(snapshot: &Value, pid: u32) -> bool {
    let is_known = |it: &Value| it["pid"] == pid && it["launches_per_second"].is_number();
    items(&snapshot["processes"]).iter().any(is_known)
}

/// The `kernels` of the first one-shot snapshot that has this many.
#[track_caller]
pub fn outside_kernels(node: &Node, count: usize) -> Value {
    let kernels = || Some(node.snapshot()["kernels"].take()).filter(|it| items(it).len() == count);
    wait_for(kernels, || format!("{count} kernels in {:#}", node.snapshot()))
}

/// A running `gpudog attach`.
pub struct Attached {
    pub running: Running,
    pub messages: Lines,
    report: tempfile::NamedTempFile,
}

impl Attached {
    pub fn start(node: &Node, arguments: &str) -> Self {
        let report = tempfile::NamedTempFile::new_in(node.folder.path()).unwrap();
        let path = report.path().display();
        let mut running = node.start(&format!("attach --report {path} {arguments}"));
        let mut messages = running.error_lines();
        messages.line_with("attached to");
        Self { running, messages, report }
    }

    /// Its report, and the rest of its messages.
    #[track_caller]
    pub fn exits(mut self, status: i32) -> (Value, String) {
        let messages = self.messages.rest();
        assert_eq!(self.running.exit_status().code(), Some(status), "{messages}");
        (serde_json::from_slice(&std::fs::read(self.report.path()).unwrap()).unwrap(), messages)
    }
}
