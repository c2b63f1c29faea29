//! Counts, headroom and the findings about them, for processes that gpudog only watches.

use serde_json::{Value, json};

use crate::support::node::Node;
use crate::support::proc_tree::{Process, Tree};
use crate::support::programs::Holder;
use crate::support::{GIB, MIB, column, items, mentions, number, process};

fn rules(snapshot: &Value) -> Value {
    column(&snapshot["findings"], "rule")
}

/// Lists the process on GPU 0, with all the memory that is in use there.
fn give_memory(node: &Node, pid: u32, bytes: u64) {
    node.set("gpu0/compute", format!("{pid} {bytes}")).set("gpu0/memory_used", bytes.to_string());
}

#[test]
fn the_count_follows_a_real_process_up_and_down() {
    let node = Node::stand_in(1);
    let mut holder = Holder::start(&node, "cuda", 21);
    let (_watch, mut lines) = node.watch();
    for change in [0, -19, 1] {
        let held = holder.change(change);
        lines.until(|it| {
            it["gpus"][0]["contexts"] == held && it["gpus"][0]["contexts_accuracy"] == "exact"
        });
    }
}

#[test]
fn contexts_go_to_gpus_by_minor_number_and_only_where_listed() {
    let (node, tree) = Tree::with_gpus(3);
    tree.add(&Process::new(700, "sim", &[(7, 3), (0, 1), (2, 0)]));
    node.set("gpu0/minor", "7")
        .set("gpu1/minor", "0")
        .set("gpu0/compute", "700 1")
        .set("gpu1/compute", "700 1");
    let snapshot = node.snapshot();
    assert_eq!(column(&snapshot["gpus"], "contexts"), json!([3, 1, 0]));
    assert_eq!(process(&snapshot, 700)["contexts_accuracy"], "exact");

    // As for another user's process.
    tree.remove("proc/700/maps");
    let snapshot = node.snapshot();
    let sim = process(&snapshot, 700);
    assert_eq!(column(&sim["gpus"], "contexts"), json!([1, 1]));
    assert_eq!(column(&sim["gpus"], "contexts_accuracy"), json!(["lower-bound", "lower-bound"]));
    assert_eq!([&sim["contexts"], &sim["contexts_accuracy"]], [&json!(4), &json!("estimate")]);
}

#[test]
fn headroom_predicts_a_real_open_file_limit() {
    let node = Node::stand_in(1).wrapped("prlimit --nofile=256");
    let mut holder = Holder::start(&node, "cuda", 10);
    let snapshot = node.snapshot();
    let headroom = &process(&snapshot, holder.pid())["headroom"];
    assert_eq!(headroom["limited_by"], "open-files");
    assert_eq!(rules(&snapshot), json!(["context-ceiling"]));
    mentions(&snapshot["findings"][0]["advice"], &format!("--pid {}", holder.pid()));
    assert!((10.0 + number(&headroom["contexts"]) - f64::from(holder.change(50))).abs() <= 1.0);
}

#[test]
fn headroom_is_the_least_over_all_limits() {
    let (node, tree) = Tree::with_gpus(1);
    tree.add(&Process::new(700, "sim", &[(0, 10)]));
    let expect = |contexts: u32, limit: &str| {
        let headroom = json!({"contexts": contexts, "limited_by": limit});
        assert_eq!(process(&node.snapshot(), 700)["headroom"], headroom);
    };
    give_memory(&node, 700, 40 * GIB);
    expect(9, "gpu-memory");

    tree.write("proc/700/cgroup", "0::/job/step\n");
    tree.write("sys/fs/cgroup/job/step/pids.max", "max\n");
    tree.write("sys/fs/cgroup/job/pids.max", "100\n");
    tree.write("sys/fs/cgroup/job/pids.current", "93\n");
    expect(7, "threads");

    tree.write("proc/700/cgroup", "5:cpu,memory:/slurm\n0::/job/step\n");
    tree.write("sys/fs/cgroup/memory/slurm/memory.limit_in_bytes", GIB.to_string());
    tree.write("sys/fs/cgroup/memory/slurm/memory.usage_in_bytes", GIB.to_string());
    tree.write(
        "sys/fs/cgroup/memory/slurm/memory.stat",
        format!("total_inactive_file {}\n", 200 * MIB),
    );
    expect(2, "host-memory");
}

#[test]
fn preallocated_memory_raises_no_finding() {
    for contexts in [1, 2] {
        let (node, tree) = Tree::with_gpus(2);
        tree.add(&Process::new(700, "server", &[(0, contexts)]));
        give_memory(&node, 700, 79 * GIB);
        assert_eq!(rules(&node.snapshot()), json!([]));
    }
}

#[test]
fn a_crowded_gpu_needs_an_idle_one_that_the_process_can_see() {
    let (node, tree) = Tree::with_gpus(2);
    let sim = Process::new(700, "sim", &[(0, 20)]);
    give_memory(&node, 700, 10 * GIB);
    tree.add(&sim);
    let snapshot = node.snapshot();
    assert_eq!(rules(&snapshot), json!(["crowded-gpu"]));
    assert_eq!(snapshot["findings"][0]["gpu_uuids"], json!([Node::uuid(0), Node::uuid(1)]));

    tree.add(&Process { environment: "CUDA_VISIBLE_DEVICES=0", ..sim.clone() });
    assert_eq!(rules(&node.snapshot()), json!([]));
    tree.add(&sim);
    tree.add(&Process::new(800, "other", &[(1, 1)]));
    node.set("gpu1/compute", "800 1");
    assert_eq!(rules(&node.snapshot()), json!([]));
}

#[test]
fn orphaned_memory_is_checked_only_where_all_processes_are_visible() {
    let (node, tree) = Tree::with_gpus(1);
    node.set("gpu0/memory_used", (6 * GIB).to_string());
    mentions(&node.snapshot()["findings"][0]["message"], "6.0 GiB in use that no process owns");
    tree.set_namespace(7);
    let snapshot = node.snapshot();
    assert_eq!(rules(&snapshot), json!([]));
    assert!(items(&column(&snapshot["unchecked"], "rule")).contains(&json!("orphaned-memory")));
}

#[test]
fn a_count_that_keeps_climbing_is_a_leak_until_it_falls() {
    let node = Node::stand_in(1);
    let mut holder = Holder::start(&node, "cuda", 1);
    let (_watch, mut lines) = node.watch();
    let mut rise = |holder: &mut Holder| {
        let held = holder.change(1);
        rules(&lines.until(|snapshot| snapshot["gpus"][0]["contexts"] == held))
    };
    for _ in 0..5 {
        assert_eq!(rise(&mut holder), json!([]), "a quick start is no leak");
    }
    std::thread::sleep(std::time::Duration::from_secs(10));
    assert_eq!(rise(&mut holder), json!(["context-leak"]));
    holder.change(-2);
    assert_eq!(rise(&mut holder), json!([]));
}
