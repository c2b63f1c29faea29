//! `snapshot --format prometheus` and `--format csv`.

use std::collections::HashMap;

use crate::doctor::one_job;
use crate::support::node::Node;
use crate::support::proc_tree::Process;
use crate::support::served::gpu_metric;

fn rows(text: &str) -> Vec<HashMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn metrics_are_in_base_units_and_leave_out_what_is_unknown() {
    let (node, tree) = one_job();
    node.set("gpu1/utilisation", "97").set("gpu1/ecc_corrected", "3").set("gpu0/power", "error 3");
    node.set("gpu0/name", "a\"} 1 \\");
    tree.log(60, "NVRM: Xid (PCI:0000:11:00): 48, a double-bit error");
    let mut page = node.run("snapshot --format prometheus").exits(0);
    for (name, value) in [
        ("utilisation_ratio", "0.97"),
        ("memory_used_bytes", "1073741824"),
        ("sm_clock_hertz", "1980000000"),
        ("power_watts", "120"),
        ("contexts", "1"),
        ("contexts_exact", "1"),
        ("processes", "1"),
        ("ecc_corrected_errors_total", "3"),
    ] {
        page = page.prints(&format!("\n{} {value}\n", gpu_metric(1, name)));
    }
    let page = page
        .prints(r#"name="a\"} 1 \\""#)
        .prints(r#"gpudog_gpu_last_xid_timestamp_seconds{code="48""#)
        .prints(r#"gpudog_rule_unchecked{rule="idle-holder"} 1"#)
        .prints(&gpu_metric(1, "least_headroom_contexts"))
        .stdout;
    assert!(!page.contains(&gpu_metric(0, "power_watts")) && !page.contains("\"700\""), "{page}");
    node.run("snapshot --format prometheus --watch").refuses("`gpudog serve`");
    node.run("snapshot --format csv --threads").refuses("--format table or json");
}

#[test]
fn the_demo_is_marked_and_the_manual_has_every_metric_and_column() {
    let (node, manual) = (Node::real(), std::fs::read_to_string("docs/fleet.md").unwrap());
    let page = node.run("snapshot --demo --format prometheus").prints(r#"demo="true""#).stdout;
    let metrics =
        page.lines().filter_map(|line| line.strip_prefix("# TYPE gpudog_")?.split(' ').next());
    let table = rows(&node.run("snapshot --demo --format csv").stdout);
    assert!(table.iter().all(|row| row["demo"] == "true"));
    for name in metrics.chain(table[0].keys().map(String::as_str)) {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn csv_leaves_unknown_values_empty_and_escapes_formulas() {
    let (node, tree) = one_job();
    tree.add(&Process::new(700, "=1+1,\"x\";@a", &[(1, 1)]));
    node.set("gpu0/power", "error 3");
    let table = rows(&node.run("snapshot --format csv").exits(0).stdout);
    let column = |name: &str| table.iter().map(|row| &*row[name]).collect::<Vec<_>>();
    assert_eq!(column("kind"), ["node", "gpu", "gpu", "process"]);
    assert_eq!(column("power_watts"), ["", "", "120", ""]);
    assert_eq!(column("contexts"), ["", "0", "1", "1"]);
    assert_eq!(column("name")[3], "'=1+1,\"x\";'@a");
    assert!(column("command")[3].starts_with("'="));

    let mut watch = node.start("snapshot --format csv --watch --interval 50ms");
    let mut lines = watch.lines();
    let headers = (0..12).filter(|_| lines.next_line().starts_with("time,"));
    assert_eq!(headers.count(), 1);
}
