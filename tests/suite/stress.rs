//! `gpudog stress`: each cause of a ceiling, and leaving nothing behind.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::node::Node;
use crate::support::{
    GIB, MIB, column, descendants, items, mentions, number, signal, wait_until_gone,
};

/// Only the GPU's reserve should matter, on a test machine of any size.
const STRESS: &str = "stress --reserve 1MiB";

#[track_caller]
fn ceiling(node: &Node, options: &str, cause: &str) -> Value {
    let stress = node.json(&format!("stress --exhaust --yes {options}"), 1);
    assert_eq!(stress["stopped_by"], cause, "{stress:#}");
    assert!(stress["advice"].is_string());
    stress
}

#[test]
fn real_opencl_contexts_are_spread_churned_and_freed() {
    let stress = Node::without_gpu()
        .json(&format!("{STRESS} --max 6 --processes 2 --churn 3 --memory 64MiB"), 0);
    assert_eq!(column(&stress["steps"], "contexts"), json!([1, 2, 3, 4, 5, 6, 6, 6, 6]));
    assert_ne!(stress["steps"][0]["pid"], stress["steps"][1]["pid"]);
    assert_eq!([&stress["stopped_by"], &stress["leaks"]["found"]], [&json!("max"), &json!(false)]);
    assert!(number(&stress["cost_per_context"]["host_memory_bytes"]) > 60e6);
    assert_eq!(stress["unavailable"]["count_agrees"], "unsupported");
}

#[test]
fn the_default_cap_is_64_and_proc_agrees_at_every_step() {
    let stress = Node::stand_in(1).json(STRESS, 0);
    assert_eq!(column(&stress["steps"], "counted"), json!((1..=64).collect::<Vec<_>>()));
    assert_eq!(stress["count_agrees"], true);
    let cost = &stress["cost_per_context"];
    assert_eq!(
        [&cost["gpu_memory_bytes"], &cost["descriptors"], &cost["threads"]],
        [523 * MIB, 18, 1]
    );
}

#[test]
fn a_driver_with_other_thread_names_is_reported() {
    let node = Node::stand_in(1);
    node.set("handler_name", "renamed");
    node.run(&format!("{STRESS} --max 3")).exits(0).prints("This driver leaves other traces");
}

#[test]
fn open_files_are_named_and_predicted() {
    let node = Node::stand_in(1).wrapped("prlimit --nofile=256");
    let stress = ceiling(&node, "--experiments", "open-files");
    assert_eq!(
        [&stress["error"]["call"], &stress["error"]["code"]],
        [&json!("cuCtxCreate"), &json!(304)]
    );
    assert_eq!(stress["experiments"]["scope"], "per-process");
    let predicted = &node.json(&format!("{STRESS} --max 5"), 0)["predicted_ceiling"];
    assert_eq!(predicted["limited_by"], "open-files");
    assert!((number(&predicted["contexts"]) - number(&stress["contexts"])).abs() <= 1.0);
}

#[test]
fn a_context_that_would_take_the_last_descriptor_is_not_predicted() {
    let five =
        Node::stand_in(1).wrapped("prlimit --nofile=200").json(&format!("{STRESS} --max 5"), 0);
    let with_eight = 200.0 - number(&five["limits"][0]["left"]) + 3.0 * 18.0;
    for (limit, contexts) in [(with_eight, 7), (with_eight + 1.0, 8)] {
        let node = Node::stand_in(1).wrapped(&format!("prlimit --nofile={limit}"));
        let predicted = &node.json(&format!("{STRESS} --max 5"), 0)["predicted_ceiling"];
        assert_eq!(predicted["contexts"], contexts);
        assert_eq!(ceiling(&node, "", "open-files")["contexts"], contexts);
    }
}

#[test]
fn gpu_memory_is_reserved_unless_it_is_to_be_exhausted() {
    let node = Node::stand_in(1);
    let with_reserve = node.json("stress --memory 8GiB", 0);
    assert_eq!(
        [&with_reserve["stopped_by"], &with_reserve["contexts"]],
        [&json!("memory-reserve"), &json!(8)]
    );
    let stress = ceiling(&node, "--memory 8GiB --experiments", "gpu-memory");
    assert_eq!([&stress["contexts"], &stress["error"]["call"]], [&json!(9), &json!("cuMemAlloc")]);
    assert_eq!(stress["experiments"]["scope"], "per-gpu");
}

#[test]
fn host_memory_is_reserved_too() {
    let stress = Node::without_gpu().json("stress --reserve 1000TiB", 0);
    assert_eq!([&stress["stopped_by"], &stress["contexts"]], [&json!("memory-reserve"), &json!(0)]);
}

#[test]
fn address_space_is_named_as_host_memory() {
    let node = Node::stand_in(1).wrapped(&format!("prlimit --as={}", 4 * GIB));
    mentions(&ceiling(&node, "", "host-memory")["advice"], "ulimit -v");
}

#[test]
fn threads_are_named() {
    // The limit does not apply to root, and another user's other processes must not count.
    let separate_user = if rustix::process::geteuid().is_root() {
        "setpriv --reuid=54321 --regid=54321 --clear-groups"
    } else {
        "unshare --map-current-user"
    };
    let node = Node::stand_in(1)
        .runnable_by_any_user()
        .wrapped(separate_user)
        .wrapped("prlimit --nproc=30");
    mentions(&ceiling(&node, "", "threads")["advice"], "ulimit -u");
}

#[test]
fn compute_mode_is_named() {
    let node = Node::stand_in(1);
    node.set("gpu0/mode", "3");
    assert_eq!(ceiling(&node, "--processes 2", "compute-mode")["contexts"], 1);
    node.set("gpu0/mode", "2");
    assert_eq!(ceiling(&node, "", "compute-mode")["contexts"], 0);
}

#[test]
fn mps_is_named() {
    let node = Node::stand_in(1);
    node.set("limit_per_gpu", "16").set("limit_error", "808");
    assert_eq!(ceiling(&node, "--processes 4", "mps")["contexts"], 16);
}

#[test]
fn a_worker_crash_is_reported_as_the_ceiling() {
    let node = Node::stand_in(1);
    node.set("crash_at", "3");
    let stress = ceiling(&node, "", "crash");
    assert_eq!([&stress["contexts"], &stress["error"]["kind"]], [&json!(3), &json!("crash")]);
    assert_eq!(stress["leaks"]["found"], false);
}

#[test]
fn experiments_tell_the_drivers_own_ceilings_apart() {
    for (limit, contexts, scope) in [
        ("limit_per_process", 5, "per-process"),
        ("limit_per_gpu", 5, "per-gpu"),
        ("limit_per_visible_gpu", 10, "per-visible-gpu"),
    ] {
        let node = Node::stand_in(2);
        node.set(limit, "5");
        let stress = ceiling(&node, "--experiments", "driver");
        assert_eq!(
            [&stress["contexts"], &stress["experiments"]["scope"]],
            [&json!(contexts), &json!(scope)]
        );
        assert_eq!(ceiling(&node, "--visible 1", "driver")["contexts"], 5);
    }
}

#[test]
fn contexts_are_spread_round_robin_over_several_gpus() {
    let node = Node::stand_in(3);
    let _stress = node.start(&format!("{STRESS} -d 0,2 --max 5 --hold 1m"));
    let (_watch, mut lines) = node.watch();
    lines.until(|snapshot| column(&snapshot["gpus"], "contexts") == json!([3, 0, 2]));
}

#[test]
fn memory_that_outlives_killed_workers_is_a_leak() {
    let node = Node::stand_in(1);
    assert_eq!(node.json(&format!("{STRESS} --max 2 --kill"), 0)["leaks"]["found"], false);
    let node = Node::stand_in(1);
    node.set("leaks_when_killed", "1");
    assert_eq!(node.json(&format!("{STRESS} --max 2"), 0)["leaks"]["found"], false);
    let leaks = &node.json(&format!("{STRESS} --max 2 --kill"), 1)["leaks"];
    assert_eq!([&leaks["found"], &leaks["gpu_memory_bytes"]], [&json!(true), &json!(1046 * MIB)]);
}

#[test]
fn ctrl_c_and_sigkill_free_everything() {
    let node = Node::stand_in(1);
    let (_watch, mut lines) = node.watch();
    for (how, status) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let stress = node.start(&format!("{STRESS} --max 6 --processes 3 --hold 10m --yes"));
        let holding = lines.until(|snapshot| snapshot["gpus"][0]["contexts"] == 6);
        assert_eq!(items(&holding["processes"]).len(), 3);
        let processes = descendants(stress.pid());
        signal(stress.pid(), how);
        assert_eq!(stress.finish().status, status);
        wait_until_gone(&processes);
        lines.until(|snapshot| snapshot["gpus"][0]["contexts"] == 0);
    }
}

#[test]
fn a_prediction_allows_for_the_fullest_gpu_and_every_worker() {
    let several_gpus = Node::stand_in(2);
    several_gpus.set("gpu1/memory_used", (75 * GIB).to_string());
    let several_workers = Node::stand_in(1).wrapped("prlimit --nofile=256");
    for (node, options, cause) in
        [(several_gpus, "-d 0,1", "gpu-memory"), (several_workers, "--processes 3", "open-files")]
    {
        let real = number(&ceiling(&node, options, cause)["contexts"]);
        for max in [4, 5] {
            let stress = node.json(&format!("stress --exhaust {options} --max {max}"), 0);
            assert!(
                (number(&stress["predicted_ceiling"]["contexts"]) - real).abs() <= 2.0,
                "{stress}"
            );
        }
    }
    let only_first_contexts = Node::stand_in(1).json(&format!("{STRESS} --max 3 --processes 3"), 0);
    assert_eq!(only_first_contexts["predicted_ceiling"], json!(null));
}

#[test]
fn too_many_workers_for_the_open_file_limit_are_refused() {
    let node = Node::stand_in(1).wrapped("prlimit --nofile=64");
    node.run(&format!("{STRESS} --max 30 --processes 30")).refuses("Lower --processes");
}

#[test]
fn experiments_skip_a_gpu_in_prohibited_mode() {
    let node = Node::stand_in(2);
    node.set("limit_per_gpu", "3").set("gpu1/mode", "2");
    let experiments = &ceiling(&node, "--experiments", "driver")["experiments"];
    assert_eq!(experiments["scope"], "per-gpu");
    assert!(items(&experiments["notes"]).iter().all(|it| !it.to_string().contains("on GPU 1")));
}

#[test]
fn under_mps_no_worker_is_killed() {
    let node = Node::stand_in(1);
    node.set("gpu0/mps", format!("{} 1", std::process::id()));
    node.run("stress --kill --yes").refuses("Leave out --kill");
    let stress = node.start(&format!("{STRESS} --max 2 --hold 10m --yes --json"));
    let (_watch, mut lines) = node.watch();
    lines.until(|snapshot| snapshot["gpus"][0]["contexts"] == 3);
    signal(stress.pid(), Signal::INT);
    assert_eq!(stress.finish().exits(130).json()["leaks"]["workers_killed"], false);
}
