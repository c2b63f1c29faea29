//! Each verdict, on evidence that was recorded from PyTorch jobs on an H100 or H200.

use serde_json::Value;

use crate::support::node::Node;
use crate::support::{Finished, items};

/// Each job of `tests/programs/training.py`, with how its `summary` begins.
const CASES: [(&str, &str); 17] = [
    ("sleeping_rank", "waiting-for-rank, main of rank 1"),
    ("stopped_rank", "waiting-for-rank, main of rank 1"),
    ("endless_kernel", "kernel-hung, main"),
    ("deadlocked_loader", "host-blocked, worker"),
    ("empty_pipe", "host-blocked, main"),
    ("training", "progressing"),
    ("healthy_rank", "progressing"),
    ("long_queue", "progressing"),
    ("checkpointing_rank", "progressing"),
    ("server", "idle"),
    ("interpreter", "idle"),
    ("matrix_product", "progressing, compute"),
    ("elementwise", "progressing, memory"),
    ("tiny_launches", "progressing, launches"),
    ("slow_loader", "progressing, input"),
    ("pinned", "progressing, cpu"),
    ("slow_rank", "progressing, communication, main of rank 1"),
];

/// The state, the bottleneck, and each culprit's role and rank.
pub fn summary(job: &Value) -> String {
    let is_culprit = |it: &&Value| items(&job["culprit_pids"]).contains(&it["pid"]);
    let culprits = items(&job["processes"]).iter().filter(is_culprit).map(|it| {
        let rank = it["rank"].as_u64().map(|rank| format!(" of rank {rank}")).unwrap_or_default();
        format!("{}{rank}", it["role"].as_str().unwrap())
    });
    let words =
        ["state", "bottleneck"].into_iter().filter_map(|it| job[it].as_str().map(String::from));
    words.chain(culprits).collect::<Vec<_>>().join(", ")
}

#[track_caller]
pub fn assert_verdict(name: &str, asked: Finished) {
    let (_, expected) = CASES.iter().find(|case| case.0 == name).unwrap();
    let verdict = asked.json()["jobs"][0].take();
    let found = summary(&verdict);
    assert!(
        found.starts_with(expected) && !found.contains("rank 0"),
        "{name}: {found}: {}",
        verdict["message"]
    );
    asked.exits(i32::from(!expected.starts_with("progressing") && *expected != "idle"));
}

#[test]
fn each_job_has_its_verdict() {
    let node = Node::real();
    node.configure("[thresholds]\nkernel-timeout = \"2s\"");
    for (name, _) in CASES {
        assert_verdict(name, node.run(&format!("why --from tests/evidence/{name}.zst --json")));
    }
}
