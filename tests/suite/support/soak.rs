//! Many fast samples of a stand-in node on which real processes come and go.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::descendants;
use super::node::Node;
use super::programs::Holder;

const CHECKPOINTS: u32 = 10;

/// The resources of gpudog and its collector together.
#[derive(Clone, Copy, Debug, Default)]
#[allow(dead_code, reason = "the benchmark prints them all")]
pub struct Footprint {
    pub samples: u32,
    pub processes_seen: usize,
    pub resident_kib: u64,
    pub descriptors: usize,
    pub threads: usize,
}

fn footprint(pids: &[u32]) -> Footprint {
    let entries = |folder: &str| {
        pids.iter()
            .map(|pid| std::fs::read_dir(format!("/proc/{pid}/{folder}")).unwrap().count())
            .sum()
    };
    let resident = pids.iter().map(|pid| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let line = status.lines().find(|line| line.starts_with("RssAnon:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    });
    Footprint {
        resident_kib: resident.sum(),
        descriptors: entries("fd"),
        threads: entries("task"),
        ..Footprint::default()
    }
}

pub fn run(samples: u32) -> Vec<Footprint> {
    let (node, is_over) = (Node::stand_in(2), AtomicBool::new(false));
    let start_and_end_processes = || {
        while !is_over.load(Ordering::Relaxed) {
            let holder = Holder::start(&node, "cuda", 2);
            std::thread::sleep(Duration::from_millis(15));
            std::fs::remove_file(node.path(&format!("gpu0/live/{}", holder.pid()))).unwrap();
        }
    };
    let measure = || {
        let mut watch = node.start("snapshot --watch --json --interval 1ms");
        let (mut lines, mut latest, mut processes_seen) =
            (watch.lines(), serde_json::Value::Null, 0);
        let checkpoint = |number| {
            for _ in 0..samples / CHECKPOINTS {
                let pid = lines.until(|_| true)["processes"][0]["pid"].clone();
                processes_seen +=
                    usize::from(!pid.is_null() && std::mem::replace(&mut latest, pid) != latest);
            }
            let processes = [vec![watch.pid()], descendants(watch.pid())].concat();
            Footprint {
                samples: number * (samples / CHECKPOINTS),
                processes_seen,
                ..footprint(&processes)
            }
        };
        (1..=CHECKPOINTS).map(checkpoint).collect()
    };
    std::thread::scope(|scope| {
        scope.spawn(start_and_end_processes);
        // Needs no deadline: it takes a fixed number of samples, each with its own.
        let measured = scope.spawn(measure).join();
        is_over.store(true, Ordering::Relaxed);
        measured.unwrap()
    })
}

/// Compares the third checkpoint with the last. The margins allow for files that are briefly open.
#[track_caller]
pub fn assert_flat(checkpoints: &[Footprint]) {
    let (early, last) = (checkpoints[2], checkpoints[checkpoints.len() - 1]);
    assert!(last.processes_seen > early.processes_seen + 10, "{checkpoints:#?}");
    let is_flat = last.resident_kib <= early.resident_kib + 1024
        && last.descriptors <= early.descriptors + 4
        && last.threads <= early.threads + 2;
    assert!(is_flat, "{checkpoints:#?}");
}
