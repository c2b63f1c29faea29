//! Measures, on a real GPU, the figures in docs/measurements.md.
//!
//! It shares the tests' way of running the binary, and asserts nothing about speed.

#[path = "../tests/suite/support/mod.rs"]
#[allow(dead_code, reason = "it needs only part of what the tests do")]
mod support;

use std::time::Instant;

use serde_json::Value;
use support::cost::{idle_gpu_name, spread};
use support::node::Node;
use support::programs::Holder;
use support::{column, items, number};

const TRIALS: u32 = 12;
const TIMEOUT_MS: f64 = 100.0;
const CONTEXTS: u32 = 20;
const ROUNDS: u32 = 3;

fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

fn elapsed(launch: &Value) -> Vec<f64> {
    items(&column(&launch["trials"], "elapsed_ms")).iter().map(number).collect()
}

fn stopping(node: &Node, api: &str) {
    let launch = |kernel: &str, trials: u32| {
        let limits = format!("--duration 10s --timeout {TIMEOUT_MS}ms --trials {trials}");
        node.json(&format!("launch {kernel} --api {api} {limits}"), 124)
    };
    for kernel in ["spin", "compute", "memory", "runaway"] {
        let late = elapsed(&launch(kernel, TRIALS)).iter().map(|ms| ms - TIMEOUT_MS).collect();
        println!("{api} {kernel}: ms from deadline to stopped: {}", spread(late));
    }
    // Whatever a run of trials takes beside its kernels is the time to get ready for the next.
    let mut running = 0.0;
    let whole = milliseconds(|| running = elapsed(&launch("runaway", TRIALS)).iter().sum());
    println!(
        "{api}: mean ms from an ended worker to the next kernel: {:.0}",
        (whole - running) / f64::from(TRIALS)
    );
}

fn throughput(node: &Node, api: &str) {
    for (kernel, field) in [("compute", "operations_per_second"), ("memory", "bytes_per_second")] {
        let launch = node.json(&format!("launch {kernel} --api {api}"), 0);
        println!("{api} {kernel}: {field} {:.3e}", number(&launch["trials"][0][field]));
    }
}

/// Both make their contexts and destroy them one by one. They take turns, against drift.
fn stress_overhead(node: &Node, api: &str) {
    let ratio = |_| {
        let bare = milliseconds(|| {
            Holder::start(node, api, CONTEXTS).change(-CONTEXTS.cast_signed());
        });
        let ours =
            milliseconds(|| drop(node.json(&format!("stress --api {api} --max {CONTEXTS}"), 0)));
        println!("{api}: {CONTEXTS} contexts, bare {bare:.0} ms, stress {ours:.0} ms");
        ours / bare
    };
    println!("{api}: stress over bare loop: {}", spread((0..ROUNDS).map(ratio).collect()));
}

fn main() {
    let node = Node::real();
    idle_gpu_name(&node);
    // So that building the bare program is not timed.
    drop(Holder::start(&node, "cuda", 0));
    for api in ["cuda", "opencl"] {
        stopping(&node, api);
        throughput(&node, api);
        stress_overhead(&node, api);
    }
}
