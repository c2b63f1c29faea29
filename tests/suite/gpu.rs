//! Tests on a real NVIDIA GPU. They fail without one. docs/testing.md has the command.
//!
//! They need GPU 0 to themselves, NVIDIA's OpenCL, NVRTC, and PyTorch in `python3`. Every kernel
//! ends by itself within a minute, and no process holds more than 64 contexts.

use serde_json::json;

use crate::support::node::Node;
use crate::support::programs::Holder;
use crate::support::terminal::{DOWN, ENTER, RIGHT, Terminal};
use crate::support::{GIB, Running, column, descendants, items, mentions, number, process};

const APIS: [&str; 2] = ["cuda", "opencl"];

pub fn idle_gpu() -> Node {
    let node = Node::real();
    let (_watch, mut lines) = node.watch();
    let first = lines.until(|_| true);
    assert_eq!(
        first["gpus"][0]["state"], "ok",
        "this test needs an NVIDIA GPU: {}",
        first["driver"]
    );
    lines.until(|snapshot| snapshot["gpus"][0]["contexts"] == 0);
    node
}

fn dashboard(node: &Node) -> Terminal {
    let terminal = Terminal::open(node, "", 160, 50);
    terminal.shows("driver").shows("°C");
    terminal
}

/// The keys that turn a form's API field to this one.
fn choose(api: &str) -> String {
    RIGHT.repeat(if api == "cuda" { 1 } else { 2 })
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn pytorch_shows_one_context_and_watching_takes_none() {
    let node = idle_gpu();
    let script = "import sys, torch; x = torch.ones(1 << 28, device='cuda'); print(x.sum().item(), flush=True); sys.stdin.read()";
    let mut job = Running::start(node.program("python3").args(["-c", script]));
    job.lines().next_line();
    let terminal = dashboard(&node);
    terminal
        .shows_row(&[&job.pid().to_string(), "0", "1", "GiB", "python3"])
        .press("4")
        .shows("cuda-EvtHandlr");

    // Other tests log Xids.
    let snapshot = node.json("snapshot --silence xid", 0);
    let python = process(&snapshot, job.pid());
    assert_eq!([&python["contexts"], &python["contexts_accuracy"]], [&json!(1), &json!("exact")]);
    assert!(number(&python["gpus"][0]["memory_bytes"]) > GIB as f64);
    assert_eq!(snapshot["findings"], json!([]));
    let listed = crate::support::run(
        node.program("nvidia-smi").args(["--query-compute-apps=pid", "--format=csv,noheader"]),
    );
    assert_eq!(listed.exits(0).stdout.trim(), job.pid().to_string());
    let collector = descendants(terminal.program.pid())[0];
    assert!(
        !std::fs::read_to_string(format!("/proc/{collector}/maps")).unwrap().contains("nvidia-uvm")
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn separate_programs_with_21_contexts_show_21() {
    let node = idle_gpu();
    let holders = APIS.map(|api| Holder::start(&node, api, 21));
    let terminal = dashboard(&node);
    for (holder, api) in holders.iter().zip(APIS) {
        terminal.shows_row(&[&holder.pid().to_string(), "0", "21", api, "21"]);
    }
    let gpu = &node.snapshot()["gpus"][0];
    assert_eq!([&gpu["contexts"], &gpu["contexts_accuracy"]], [&json!(42), &json!("exact")]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_abort_key_stops_a_kernel_and_frees_its_context() {
    for api in APIS {
        let node = idle_gpu();
        let terminal = dashboard(&node);
        terminal.press(&["l", &DOWN.repeat(5), &choose(api), ENTER].concat()).shows("OVERDUE");
        terminal.press("a").shows("aborted at 2.").shows("No process is using a GPU");
        terminal
            .press("2")
            .shows(if api == "cuda" { ", CUDA)" } else { ", OpenCL)" })
            .shows("by its abort flag");
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn other_launches_continue_when_a_worker_is_killed() {
    let node = idle_gpu();
    let terminal = dashboard(&node);
    terminal.press(&["l", DOWN, "40s", DOWN, "39s", ENTER].concat()).shows("of 39 s  running");
    terminal
        .press(&["l", DOWN, DOWN, "\x15", "300ms", DOWN, RIGHT, ENTER].concat())
        .shows_row(&["spin", "timed", "out", "ms"]);
    terminal
        .press(&["l", RIGHT, RIGHT, RIGHT, ENTER].concat())
        .shows_row(&["runaway", "timed", "out"]);
    terminal.shows("of 39 s  running").press("a").shows_row(&["spin", "aborted"]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn stress_reaches_20_contexts_and_proc_agrees_at_every_step() {
    for api in APIS {
        let node = idle_gpu();
        let terminal = dashboard(&node);
        terminal
            .press(&["s20", &DOWN.repeat(3), &choose(api), ENTER].concat())
            .shows("20 of 20  holding");
        terminal
            .shows_row(&["0", "20", "gpudog", "worker"])
            .press("3")
            .shows("agreed at every step");
        terminal.press("a").shows("all freed").shows("No process is using a GPU");
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn built_in_kernels_complete_time_out_and_fault() {
    let node = idle_gpu();
    for api in APIS {
        for kernel in
            ["spin", "compute", "memory", "runaway --duration 100ms", "compute --slice 20ms"]
        {
            node.run(&format!("launch {kernel} --api {api}")).exits(0);
        }
        for (kernel, means) in
            [("spin", "flag"), ("compute", "flag"), ("memory", "flag"), ("runaway", "worker-ended")]
        {
            let launch = node.json(
                &format!("launch {kernel} --api {api} --duration 20s --timeout 100ms --trials 2"),
                124,
            );
            assert_eq!(column(&launch["trials"], "stopped_by"), json!([means, means]));
        }
        let fault = node.json(&format!("launch fault --api {api}"), 1);
        assert_eq!(
            [&fault["trials"][0]["error"]["kind"], &fault["verdict"]["cause"]],
            ["driver", "kernel-fault"]
        );
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn users_kernels_of_each_type_run_and_are_stopped() {
    let node = idle_gpu();
    for file in ["user.cu", "scale.ptx", "user.cl"] {
        let arguments = "--entry scale --block 64 --arg buf:f32:64:2 --arg f32:1.5 --expect 1=3";
        node.run(&format!("launch tests/kernels/{file} {arguments}")).exits(0);
    }
    for kernel in ["user.cu --entry loop", "user.cl --entry loop --arg buf:u32:1"] {
        let launch =
            node.json(&format!("launch tests/kernels/{kernel} --arg u32:30 --timeout 2s"), 124);
        assert_eq!(launch["trials"][0]["stopped_by"], "worker-ended");
    }
    node.run("launch tests/kernels/user.cl --entry store --arg buf:f32:1 --arg i32:1")
        .refuses("Pass --arg f32");
    let polite =
        node.json("launch tests/kernels/user.cl --entry polite --arg abort --timeout 100ms", 124);
    assert_eq!(polite["trials"][0]["stopped_by"], "flag");
    let sliced = "--entry number --grid 20000 --block 256 --arg buf:u32:5120000 --arg offset --expect 1=index --slice 10ms";
    assert!(
        number(
            &node.json(&format!("launch tests/kernels/user.cu {sliced}"), 0)["trials"][0]["launches"]
        ) > 1.0
    );

    for (name, text, complaint) in [
        ("bad.cu", "__global__ void k() { oops = 1; }", "\"oops\" is undefined"),
        ("bad.cl", "kernel void k() { oops = 1; }", "undeclared identifier 'oops'"),
        ("bad.ptx", ".version 4.0\n.target sm_50\n.entry k() { oops; }", "line 3"),
        ("new.ptx", ".version 99.0\n.target sm_50\n.entry k() { ret; }", "newer than the driver"),
    ] {
        node.set(name, text)
            .run(&format!("launch {}", node.path(name).display()))
            .refuses(complaint);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn an_open_file_ceiling_is_named_and_predicted_within_one() {
    for (limit, api) in [256, 400].into_iter().flat_map(|limit| APIS.map(|api| (limit, api))) {
        let node = idle_gpu().wrapped(&format!("prlimit --nofile={limit}"));
        let stress = node.json(&format!("stress --api {api} --experiments"), 1);
        assert_eq!(
            [&stress["stopped_by"], &stress["experiments"]["scope"]],
            ["open-files", "per-process"]
        );
        assert_eq!([&stress["count_agrees"], &stress["leaks"]["found"]], [true, false]);
        let predicted =
            node.json(&format!("stress --api {api} --max 5 --kill"), 0)["predicted_ceiling"].take();
        assert!((number(&predicted["contexts"]) - number(&stress["contexts"])).abs() <= 1.0);

        let mut holder = Holder::start(&node, api, 5);
        let headroom = process(&node.snapshot(), holder.pid())["headroom"].clone();
        let real = holder.change(50);
        println!(
            "{api}, {limit} files: stress {}, predicted {predicted}; program {real}, at 5 {headroom}",
            stress["contexts"]
        );
        assert!((5.0 + number(&headroom["contexts"]) - f64::from(real)).abs() <= 1.0);
        mentions(&node.snapshot()["findings"][0]["message"], "has run out of open files");
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn stress_stops_at_the_memory_reserve_or_names_the_memory_ceiling() {
    let node = idle_gpu();
    let sixth = number(&node.snapshot()["gpus"][0]["memory_total_bytes"]) as u64 / 6;
    for api in APIS {
        let stress = format!("stress --api {api} --memory {sixth}");
        assert_eq!(node.json(&stress, 0)["stopped_by"], "memory-reserve");
        let exhausted = node.json(&format!("{stress} --exhaust"), 1);
        println!("{api}: {} contexts, then {}", exhausted["contexts"], exhausted["error"]);
        assert_eq!(
            [&exhausted["stopped_by"], &exhausted["leaks"]["found"]],
            [&json!("gpu-memory"), &json!(false)]
        );
        assert!(!items(&exhausted["steps"]).is_empty());
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn sigkill_of_the_dashboard_frees_the_gpu() {
    let node = idle_gpu();
    let terminal = dashboard(&node);
    terminal
        .press("s4\r")
        .shows("4 of 4  holding")
        .press(&["l", DOWN, "50s", ENTER].concat())
        .shows("OVERDUE");
    let processes = descendants(terminal.program.pid());
    drop(terminal);
    crate::support::wait_until_gone(&processes);
    let (_watch, mut lines) = node.watch();
    lines.until(|it| {
        it["processes"] == json!([])
            && number(&it["gpus"][0]["memory_used_bytes"]) < 0.25 * GIB as f64
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn devices_joins_nvml_cuda_and_opencl_into_one_row() {
    let node = idle_gpu();
    println!("{}", node.run("devices").exits(0).stdout);
    let devices = node.json("devices", 0);
    let gpu = &devices["gpus"][0];
    assert!(
        ["cuda_ordinal", "opencl_platform", "minor"].iter().all(|it| gpu[it].is_number()),
        "{gpu}"
    );
    assert!(
        items(&devices["opencl_devices"]).iter().all(|other| other["is_cpu"] == true),
        "{devices}"
    );
}
