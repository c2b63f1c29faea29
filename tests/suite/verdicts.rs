//! Trials that fail now and then, on a stand-in GPU that can have a display or run hot.

use serde_json::{Value, json};

use crate::support::node::Node;
use crate::support::{column, mentions, number};

const FINE: &str = "0 5 60 0";

/// Each line is a trial's error, milliseconds, temperature and Xid.
fn trials(node: &Node, kernel: &str, script: &[&str]) -> Value {
    node.set("script", script.join("\n")).set("script_turn", "0");
    node.json(&format!("launch {kernel} --trials {} --timeout 30s --yes", script.len()), 1)
}

#[test]
fn one_failure_in_four_with_702_is_the_display_watchdog() {
    let node = Node::stand_in(2);
    node.set("gpu0/display", "1");
    let launch = trials(&node, "spin", &[FINE, "702 9 71 8", FINE, FINE].repeat(2));
    let statuses = ["completed", "failed", "completed", "completed"].repeat(2);
    assert_eq!(
        column(&launch["trials"], "status"),
        json!(statuses),
        "a fault poisons no later trial"
    );
    let failure = &launch["trials"][1];
    assert_eq!(
        [&failure["error"]["call"], &failure["error"]["name"]],
        ["cuStreamQuery", "CUDA_ERROR_LAUNCH_TIMEOUT"]
    );
    assert_eq!(
        [&failure["temperature_celsius"], &failure["display_active"]],
        [&json!(71), &json!(true)]
    );
    assert_eq!(launch["failure_rate"]["rate"], 0.25);
    assert!((number(&launch["failure_rate"]["low_95"]) - 0.0715).abs() < 1e-4);
    assert!((number(&launch["failure_rate"]["high_95"]) - 0.5907).abs() < 1e-4);
    assert_eq!(launch["verdict"]["cause"], "display-watchdog");
    mentions(
        &launch["verdict"]["advice"],
        &format!("GPU 1, which has no display (CUDA_VISIBLE_DEVICES={})", Node::uuid(1)),
    );
}

#[test]
fn xid_8_is_enough_and_with_no_other_gpu_the_advice_is_slicing() {
    let node = Node::stand_in(1);
    node.set("gpu0/display", "1");
    let launch = trials(&node, "spin", &["719 5 60 8"]);
    assert_eq!(
        [&launch["verdict"]["cause"], &launch["xids"]],
        [&json!("display-watchdog"), &json!([8])]
    );
    mentions(&launch["verdict"]["advice"], "no GPU without a display, so cut the work");
}

#[test]
fn failures_at_one_duration_point_to_the_watchdog_only_with_a_display() {
    let script = ["719 1500 60 0", FINE, "719 1500 60 0", "719 1500 60 0"];
    for (display, cause) in [("1", "display-watchdog"), ("0", "unclear")] {
        let node = Node::stand_in(1);
        node.set("gpu0/display", display);
        assert_eq!(trials(&node, "spin", &script)["verdict"]["cause"], cause);
    }
}

#[test]
fn failures_are_blamed_on_heat_when_hot_and_otherwise_on_the_kernel() {
    let (node, kernel) = (Node::stand_in(1), "tests/kernels/scale.ptx --arg buf:f32:1 --arg f32:1");
    let hot = [[FINE; 4], ["700 5 91 0"; 4]].concat();
    assert_eq!(trials(&node, kernel, &hot)["verdict"]["cause"], "heat");
    let cool = [[FINE; 4], ["700 5 60 0"; 4]].concat();
    assert_eq!(trials(&node, kernel, &cool)["verdict"]["cause"], "kernel-fault");
}

#[test]
fn a_built_in_kernels_wrong_result_is_a_failure_and_not_its_own_fault() {
    // The stand-in does no arithmetic.
    let launch = Node::stand_in(1).json("launch compute --timeout 30s", 1);
    assert_eq!(launch["trials"][0]["error"]["kind"], "wrong-result");
    assert_eq!(launch["verdict"]["cause"], "unclear");
}

#[test]
fn a_failure_outranks_a_timeout_and_is_listed_with_the_gpus_state() {
    let node = Node::stand_in(1);
    node.set("script", "0 600000 60 0\n719 0 83 0").set("gpu0/throttle", "64");
    let finished = node.run("launch spin --trials 2 --timeout 500ms").exits(1);
    finished
        .prints("1 timed out, 1 failed")
        .prints("TX")
        .prints("temperature 83°C, throttling thermal, display off");
}
