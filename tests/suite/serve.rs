//! `gpudog serve`.

use std::io::Write;

use rustix::process::Signal;

use crate::support::node::Node;
use crate::support::programs::Holder;
use crate::support::served::{Served, connect, gpu_metric, http_request};
use crate::support::terminal::Terminal;
use crate::support::watched::Launcher;
use crate::support::{descendants, signal, wait_for, wait_until_gone};

#[test]
fn metrics_follow_the_node_and_a_hung_gpu_blocks_no_scrape() {
    let node = Node::stand_in(2);
    let served = Served::start(&node, "");
    served.shows(&(gpu_metric(0, "contexts") + " 0"));
    let _holder = Holder::start(&node, "cuda", 3);
    served.shows(&(gpu_metric(0, "contexts") + " 3"));
    node.set("gpu1/all", "hang");
    let page = served.shows(&(gpu_metric(1, "up") + " 0"));
    assert!(page.contains(&(gpu_metric(0, "up") + " 1")), "{page}");
    assert!(
        page.contains(r#"{rule="gpu-unresponsive",scope="node",severity="critical""#),
        "{page}"
    );
    assert!(!page.contains(&gpu_metric(1, "temperature_celsius")), "{page}");
}

#[test]
fn another_terminals_kernel_shows_with_its_timeout() {
    let node = Node::stand_in(1);
    let served = Served::start(&node, "");
    let _launch = node.start("launch spin --duration 50s --timeout 55s");
    let page = served.shows(&(gpu_metric(0, "running_kernel_timeout_seconds") + " 55"));
    assert!(page.contains(&gpu_metric(0, "running_kernel_seconds")), "{page}");
}

#[test]
fn a_kernel_that_is_killed_between_two_scrapes_is_counted_and_logged() {
    let launcher = Launcher::cuda(Node::with_streams(1));
    launcher.run("--timeout 200ms", "other:9000 sync", 124);
    let served = Served::start(&launcher.node, "");
    let dashboard = Terminal::open(&launcher.node, "--interval 100ms", 120, 30);
    dashboard.shows("Stand-in").press("6");
    served.shows(&(gpu_metric(0, "kernel_timeouts_total") + " 0"));
    launcher.run("--timeout 1200ms", "spin:5 spin:300 other:9000 sync", 124);
    let page = served.shows(&(gpu_metric(0, "kernel_timeouts_total") + " 1"));
    for (bound, count) in [("1", 1), ("5", 2)] {
        let line =
            format!("_seconds_bucket{{uuid=\"{}\",le=\"{bound}\"}} {count}\n", Node::uuid(0));
        assert!(page.contains(&line), "{page}");
    }
    dashboard.shows("on GPU 0 was stopped, past its timeout, at 1.");
    let launches = Node::stand_in(1).with_env("GPUDOG_RUNTIME_DIR", launcher.node.path(""));
    launches.run("launch spin --duration 9s --timeout 20ms --trials 3").exits(124);
    served.shows(&(gpu_metric(0, "kernel_timeouts_total") + " 4"));
}

#[test]
fn idle_clients_block_no_scrape_and_bad_requests_are_refused() {
    let node = Node::stand_in(1);
    let served = Served::start(&node, "");
    let idle_client = |_| {
        let mut stream = connect(&served.address);
        stream.write_all(b"GET /met").unwrap();
        stream
    };
    let _idle: Vec<_> = (0..200).map(idle_client).collect();
    served.shows(&(gpu_metric(0, "up") + " 1"));
    let held = std::fs::read_dir(format!("/proc/{}/fd", served.running.pid())).unwrap().count();
    assert!(held < 170, "{held}");
    for (request, status) in [("POST /metrics", " 405 "), ("GET /", " 404 "), ("\x01", " 400 ")] {
        let response = http_request(&served.address, request);
        assert!(response.contains(status), "{response}");
    }
    node.run(&format!("serve --listen {}", served.address)).refuses("choose another address");
    node.run("serve --listen 9410").refuses("as 127.0.0.1:9410");
}

#[test]
fn signals_release_and_reopen_the_driver_and_a_dead_collector_is_replaced() {
    let node = Node::stand_in(1);
    let mut served = Served::start(&node, "");
    let (pid, up) = (served.running.pid(), gpu_metric(0, "up") + " 1");
    served.shows(&up);
    let collector = descendants(pid);
    signal(pid, Signal::USR1);
    let page = served.shows(r#"gpudog_driver_state{state="released"} 1"#);
    assert!(!page.contains("gpudog_gpu_"), "{page}");
    wait_until_gone(&collector);
    assert!(!std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains("libnvidia"));

    node.set("gpu0/temperature", "61");
    signal(pid, Signal::USR2);
    served.shows(&(gpu_metric(0, "temperature_celsius") + " 61"));

    let collector = descendants(pid);
    signal(collector[0], Signal::KILL);
    wait_until_gone(&collector);
    node.set("gpu0/temperature", "62");
    served.shows(&(gpu_metric(0, "temperature_celsius") + " 62"));

    let collector = wait_for(|| descendants(pid).pop(), || "a collector".into());
    signal(pid, Signal::TERM);
    assert_eq!(served.running.exit_status().code(), Some(0));
    wait_until_gone(&[collector]);
}
