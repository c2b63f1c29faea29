//! `why` and `profile` on a real NVIDIA GPU, with PyTorch.
//!
//! Each verdict's evidence is left in `target/tmp`. `tests/evidence` keeps those files.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::gpu::idle_gpu;
use crate::support::node::Node;
use crate::support::training::PythonJob;
use crate::support::watched::Launcher;
use crate::support::{items, mentions, number, signal};
use crate::why_recorded::assert_verdict;

fn check(name: &str) {
    let node = idle_gpu();
    node.configure("[thresholds]\nkernel-timeout = \"2s\"");
    let job = PythonJob::of_pytorch(&node, &name.replace("stopped", "healthy"));
    if name.starts_with("stopped") {
        signal(job.ranks[1], Signal::STOP);
    }
    std::thread::sleep(Duration::from_millis(1200));
    let (file, began) = (format!("{}/{name}.zst", env!("CARGO_TARGET_TMPDIR")), Instant::now());
    let asked = node.run(&format!("why {} --json --record {file} --force", job.ranks[0]));
    println!("in {:.2?}: {}", began.elapsed(), asked.json()["jobs"][0]["message"]);
    assert_verdict(name, asked);
}

macro_rules! verdicts {
    ($($name:ident),*) => {$(
        #[test]
        #[ignore = "needs an NVIDIA GPU"]
        fn $name() {
            super::check(stringify!($name));
        }
    )*};
}

mod hung {
    verdicts!(sleeping_rank, stopped_rank, endless_kernel, deadlocked_loader, empty_pipe);
}

mod healthy {
    verdicts!(training, healthy_rank, long_queue, checkpointing_rank, server, interpreter);
}

mod slow {
    verdicts!(matrix_product, elementwise, tiny_launches, slow_loader, pinned, slow_rank);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn native_frames_reach_into_the_driver() {
    let node = idle_gpu();
    let job = PythonJob::of_pytorch(&node, "endless_kernel");
    let began = Instant::now();
    let report = node.json(&format!("why {} --native", job.pid()), 0);
    let frames = &report["jobs"][0]["processes"][0]["threads"][0]["frames"];
    println!("in {:.2?}: {}", began.elapsed(), crate::support::column(frames, "function"));
    mentions(&json!(frames.to_string()), "at::native::");
    mentions(&json!(frames.to_string()), "endless_kernel");
}

fn profile(node: &Node, pid: u32, span: &str) -> Value {
    node.json(&format!("profile {pid} --for {span}"), 0)["processes"][0].take()
}

/// Demanglers write one name in several ways, so only its words are compared.
fn words(name: &Value) -> Vec<&str> {
    let all =
        name.as_str().unwrap_or_default().split(|it: char| !it.is_alphanumeric() && it != '_');
    let words =
        all.filter(|word| word.len() > 5 && !["unsigned", "lambda", "operator"].contains(word));
    Vec::from_iter(words.collect::<std::collections::BTreeSet<_>>())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_profile_agrees_with_pytorchs_or_says_that_it_is_rough() {
    let (node, mut wrong) = (idle_gpu(), Vec::new());
    for (name, is_rough) in [("training", false), ("small_training", true)] {
        let mut job = PythonJob::of_pytorch(&node, name);
        let ours = profile(&node, job.pid(), "5s");
        let theirs = job.ask("profile");
        let mut pairs = vec![(
            "idle".to_owned(),
            number(&ours["idle_percent"]),
            number(&theirs["idle_percent"]),
            5.0,
        )];
        for kernel in items(&theirs["kernels"]) {
            let same = items(&ours["kernels"])
                .iter()
                .filter(|it| words(&it["full_name"]) == words(&kernel["name"]));
            let share = same.map(|it| number(&it["share_percent"])).sum();
            pairs.push((
                format!("{:.90}", kernel["name"].to_string()),
                share,
                number(&kernel["share_percent"]),
                3.0,
            ));
        }
        println!(
            "{name}: {} samples, {} launches a second",
            ours["samples"], ours["launches_per_second"]
        );
        for (what, ours, theirs, limit) in pairs {
            println!("  {ours:.0}% against {theirs:.1}%: {what}");
            wrong.extend(((ours - theirs).abs() > limit && !is_rough).then_some(what));
        }
        wrong.extend((ours["is_rough"] != is_rough).then(|| format!("{name}: is_rough")));
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_profile_has_rows_for_graphs_and_copies() {
    let launcher = Launcher::cuda(idle_gpu());
    for (script, name) in
        [("stream:4 spin:0 say copy:900", "copies"), ("stream:4 say graph:5:900", "graph")]
    {
        let job = launcher.start_alone(&format!("{script} sync"));
        let profile = profile(&launcher.node, job.pid(), "1s");
        assert_eq!(profile["kernels"][0]["name"], name, "{profile}");
        assert!(number(&profile["kernels"][0]["share_percent"]) > 95.0, "{profile}");
    }
}
