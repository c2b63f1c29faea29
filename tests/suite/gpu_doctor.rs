//! `gpudog doctor` on a real NVIDIA GPU. These need root, PyTorch and JAX.

use serde_json::{Value, json};

use crate::gpu::idle_gpu;
use crate::support::node::Node;
use crate::support::terminal::Terminal;
use crate::support::{Running, items, mentions, process, unchecked_reason};

/// Other tests log Xids, so only those from now on count.
fn has_no_warning(node: &Node, options: &str) -> Value {
    let report = node.json(&format!("doctor --since 1s --fail-on warning {options}"), 0);
    println!("{report}");
    report
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn healthy_jobs_raise_no_warning_even_for_an_ordinary_user() {
    let node = idle_gpu();
    assert_eq!(has_no_warning(&node, "--active")["verified"][0], "GPU 0");
    let scripts = [
        "import jax, sys; print(jax.numpy.ones(8).sum(), flush=True); sys.stdin.read()",
        "import torch, time; x = torch.randn(8192, 8192, device='cuda').half(); print((x @ x).shape, flush=True); end = time.time() + 50\nwhile time.time() < end: x @ x; torch.cuda.synchronize()",
    ];
    let mut jobs =
        scripts.map(|script| Running::start(node.program("python3").args(["-c", script])));
    for job in &mut jobs {
        job.lines().next_line();
    }
    std::thread::sleep(std::time::Duration::from_secs(1));
    node.configure("[thresholds]\nstuck-for = '1s'\nmemory-rising-for = '1s'");
    let report = has_no_warning(&node, "--for 2s");
    for rule in ["ecc-errors", "pcie-degraded", "maybe-stuck", "memory-pressure", "xid"] {
        assert_eq!(unchecked_reason(&report, rule), &json!(null), "{rule}");
    }
    let terminal = Terminal::open(&node, "--interval 300ms", 120, 34);
    println!(
        "{}",
        terminal.shows("°C").press("\r").shows("receives").shows("CUDA 0, OpenCL").text()
    );

    let other_user = Node::real()
        .runnable_by_any_user()
        .wrapped("setpriv --reuid=54321 --regid=54321 --clear-groups");
    has_no_warning(&other_user, "");
    let snapshot = other_user.snapshot();
    let theirs = process(&snapshot, jobs[1].pid());
    assert_eq!([&theirs["user"], &theirs["contexts"]], [&json!("root"), &json!(1)]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_xid_of_a_fault_is_shown_afterwards_as_deliberate() {
    let node = idle_gpu();
    node.run("launch fault").exits(1);
    println!("{}", node.run("doctor --since 5s").stdout);
    let report = node.json("doctor --since 5s", 0);
    let xid = items(&report["findings"]).iter().rfind(|it| it["rule"] == "xid").expect("an Xid");
    mentions(&xid["message"], "GPU 0 logged Xid");
    mentions(&xid["message"], "on purpose");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_spinning_kernel_raises_maybe_stuck() {
    let node = idle_gpu();
    node.configure("[thresholds]\nstuck-for = '1s'");
    let _spinning = node.start("launch spin --duration 30s");
    let (_watch, mut lines) = node.watch();
    let is_suspected = |snapshot: &Value| {
        items(&snapshot["findings"]).iter().any(|it| it["rule"] == "maybe-stuck")
    };
    lines.until(is_suspected);
}
