//! gpudog with a real Prometheus and its `promtool`.

#[path = "suite/support/mod.rs"]
#[allow(dead_code, reason = "it needs only part of what the suite does")]
mod support;

use std::fs::File;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use support::node::Node;
use support::programs::Holder;
use support::served::{Served, body, http_request};
use support::{Running, run, wait_for};

#[test]
fn the_alerts_pass_their_tests_and_the_metrics_their_linter() {
    run(Command::new("promtool").args(["test", "rules", "tests/alerts.yml"])).exits(0);
    let node = Node::stand_in(2);
    for options in ["", "--demo"] {
        let page =
            node.run(&format!("snapshot --format prometheus {options}")).prints("gpudog_gpu_up");
        node.set("page", page.stdout);
        let mut linter = Command::new("promtool");
        linter.args(["check", "metrics"]).stdin(File::open(node.path("page")).unwrap());
        Running::spawn(linter.stdout(Stdio::piped()).stderr(Stdio::piped())).finish().exits(0);
    }
}

#[test]
fn prometheus_scrapes_serve_and_answers_with_the_context_count() {
    let node = Node::stand_in(2);
    let (_holder, served) = (Holder::start(&node, "cuda", 5), Served::start(&node, ""));
    let job = json!({
        "job_name": "gpudog", "scrape_interval": "1s", "static_configs": [{"targets": [served.address]}],
    });
    node.set("prometheus.yml", json!({"scrape_configs": [job]}).to_string());
    let mut prometheus =
        Running::start(Command::new("prometheus").current_dir(node.path("")).args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        ]));
    let mut log = prometheus.error_lines();
    let line = log.line_with("Listening on");
    let address = line.split_once("address=").unwrap().1.split(' ').next().unwrap();
    let answer = || {
        let response = http_request(address, "GET /api/v1/query?query=gpudog_gpu_contexts%3E0");
        serde_json::from_str::<Value>(body(&response)).unwrap_or_default()["data"]["result"][0]
            .clone()
    };
    let series =
        wait_for(|| Some(answer()).filter(|it| it["value"][1] == "5"), || answer().to_string());
    assert_eq!(series["metric"]["uuid"], Node::uuid(0));
}
