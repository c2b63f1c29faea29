//! What scripts rely on stays as it was released: flags, JSON fields, CSV columns and metrics.
//!
//! Each folder of `tests/released` has the listings that these tests made of one release's binary.
//! A later build may add lines to a listing, and must keep all that are there.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use crate::support::node::Node;
use crate::support::served::Served;
use crate::support::watched::Launcher;
use crate::support::{items, wait_for};

pub const VARIANTS: &str = "tests/recordings/version-1-variants.jsonl.zst";
/// Sentences for people, which a release may reword.
const PROSE: [&str; 6] = ["message", "advice", "evidence", "reason", "meaning", "command"];

/// This build's listing is left in `target/tmp/released`, to be kept when it is released.
#[track_caller]
fn assert_keeps(name: &str, listing: impl IntoIterator<Item = String>) {
    let listing: BTreeSet<String> = listing.into_iter().collect();
    let text: String = listing.iter().flat_map(|line| [line, "\n"]).collect();
    let own = Path::new(env!("CARGO_TARGET_TMPDIR")).join("released");
    std::fs::create_dir_all(&own).and_then(|()| std::fs::write(own.join(name), text)).unwrap();

    let releases: Vec<_> = std::fs::read_dir("tests/released").unwrap().flatten().collect();
    assert!(!releases.is_empty());
    for file in releases.iter().map(|release| release.path().join(name)) {
        let kept = std::fs::read_to_string(&file).unwrap();
        let lost: Vec<_> = kept.lines().filter(|line| !listing.contains(*line)).collect();
        assert!(!kept.is_empty() && lost.is_empty(), "lost from {}: {lost:#?}", file.display());
    }
}

/// Each number, string, boolean and null in `value`, with its path.
fn leaves<'a>(path: String, value: &'a Value, found: &mut Vec<(String, &'a Value)>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| leaves(format!("{path}.{name}"), field, found));
        }
        Value::Array(items) => {
            items
                .iter()
                .zip(0..)
                .for_each(|(item, at)| leaves(format!("{path}[{at}]"), item, found));
        }
        _ => found.push((path, value)),
    }
}

/// Lines such as `stress.steps[].contexts`, and for a field with a value one more with its type.
/// Which readings are unavailable depends on the machine.
fn fields(command: &str, document: &Value) -> Vec<String> {
    let mut found = Vec::new();
    leaves(command.to_owned(), document, &mut found);
    let without_indexes =
        |path: &str| path.split(['[', ']']).step_by(2).collect::<Vec<_>>().join("[]");
    let lines = found.iter().filter(|(path, _)| !path.contains(".unavailable")).flat_map(
        |(path, value)| {
            let kind = match value {
                Value::Number(number) if number.is_f64() => ": float",
                Value::Number(_) => ": integer",
                Value::String(_) => ": string",
                Value::Bool(_) => ": boolean",
                _ => "",
            };
            ["", kind].map(|suffix| without_indexes(path) + suffix)
        },
    );
    lines.collect()
}

#[test]
fn every_command_and_flag_stays() {
    // fish escapes an apostrophe inside single quotes, which no other shell does.
    let script = Node::real().run("completions fish").exits(0).stdout.replace("\\'", "");
    let (help, mut listing) = (Node::real().run("--help").exits(0).stdout, Vec::new());
    for words in script.split("\ncomplete ").skip(1).map(|it| shlex::split(it).unwrap()) {
        let after = |option| words.iter().position(|it| it == option).map(|at| &*words[at + 1]);
        let command = after("-n").unwrap().split([' ', ';']).nth(1).unwrap_or("gpudog");
        let Some(flag) = after("-l").map(|long| format!("{command} --{long}")) else {
            listing.extend(after("-a").map(|subcommand| format!("{command} {subcommand}")));
            continue;
        };
        let takes_value = words.iter().any(|word| word == "-r");
        let choices = after("-a").unwrap_or_default().lines();
        let choices = choices.filter_map(|choice| choice.split_once("\\t")).map(|it| it.0);
        listing.extend(choices.map(|choice| format!("{flag} {choice}")));
        listing.extend(after("-s").map(|short| format!("{flag} is -{short}")));
        let is_optional = help.contains(&format!("--{}[=", after("-l").unwrap()));
        listing.extend(takes_value.then(|| format!("{flag} VALUE")));
        listing.extend((!takes_value || is_optional).then_some(flag));
    }
    assert_keeps("flags.txt", listing);
}

#[test]
fn every_setting_stays() {
    let node = Node::real();
    let table: toml::Table = node.run("config").exits(0).stdout.parse().unwrap();
    let mut listing = Vec::new();
    for (former, setting) in [
        ("columns.processes room", "columns.processes = ['room']"),
        ("columns.processes runs on", "columns.processes = ['runs on']"),
        ("columns.threads wants", "columns.threads = ['wants']"),
        ("columns.threads last on", "columns.threads = ['last on']"),
        ("keys.cure", "keys.cure = 'C'"),
    ] {
        node.configure(setting).run("snapshot --demo").exits(0);
        listing.push(former.to_owned());
    }
    for (name, value) in &table {
        listing.push(name.clone());
        for (key, value) in value.as_table().into_iter().flatten() {
            listing.push(format!("{name}.{key}"));
            let columns = value.as_array().filter(|_| name == "columns").into_iter().flatten();
            listing.extend(columns.map(|it| format!("{name}.{key} {}", it.as_str().unwrap())));
        }
    }
    assert_keeps("settings.txt", listing);
}

#[test]
fn json_gives_a_recording_the_same_values() {
    let node = Node::real();
    let mut listing = Vec::new();
    for (command, options, status) in [("snapshot", "--group-by job", 0), ("doctor", "", 1)] {
        let mut document = node.json(&format!("{command} {options} --from {VARIANTS}"), status);
        listing.extend(fields(command, &document));
        // New rules add to these lists, so their entries go by name and not by place.
        for list in ["findings", "unchecked", "began"] {
            let entries = document.as_object_mut().unwrap().remove(list);
            listing.extend(entries.iter().flat_map(items).map(|it| {
                let parts = ["rule", "severity", "scope", "gpu_uuids", "pids", "time"];
                format!(
                    "{command}.{list} has {}",
                    Value::from_iter(parts.map(|key| it[key].clone()))
                )
            }));
        }
        let mut found = Vec::new();
        leaves(command.to_owned(), &document, &mut found);
        let is_kept = |path: &str| {
            let is_later_thread = path.contains(".threads[") && !path.contains(".threads[0]");
            !is_later_thread && !PROSE.iter().any(|name| path.ends_with(name))
        };
        let values = found.iter().filter(|(path, _)| is_kept(path));
        listing.extend(values.map(|(path, value)| format!("{path} = {value}")));
    }
    assert_keeps("json-values.txt", listing);
}

#[test]
fn json_keeps_the_fields_of_every_other_command() {
    let demo = Node::real();
    let mut listing = Vec::new();
    for (command, status) in [
        ("launch fault --device 6 --yes", 1),
        ("stress --device 6 --max 3 --churn 1", 0),
        ("devices", 0),
        ("threads", 0),
        ("unpin 7312 --dry-run", 0),
        ("pin 7312 1-2", 0),
        ("--host a", 0),
        ("why --for 100ms", 1),
        ("profile --for 100ms", 0),
        ("history --group-by user", 0),
        ("signal 7312 --dry-run", 0),
    ] {
        let document = demo.json(&format!("--demo {command}"), status);
        listing.extend(fields(command.split(' ').next().unwrap(), &document));
    }
    let launcher = Launcher::cuda(Node::with_streams(1));
    let (_, report) = launcher.run("--timeout 300ms --trials 1", "other:20000 sync", 124);
    listing.extend(fields("run", &report));

    let node = Node::without_gpu();
    let _launch = node.start("launch spin --duration 30s");
    let running = || Some(node.snapshot()["kernels"][0]["id"].as_str()?.to_owned());
    let id = wait_for(running, || "the kernel to be listed".into());
    listing.extend(fields("abort", &node.json(&format!("abort {id}"), 0)));
    assert_keeps("json-fields.txt", listing);
}

#[test]
fn csv_keeps_each_column_in_its_place_with_the_same_values() {
    let text =
        Node::real().run(&format!("snapshot --format csv --from {VARIANTS}")).exits(0).stdout;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let header = reader.headers().unwrap().clone();
    let mut listing = Vec::new();
    for (row, number) in reader.records().zip(1..) {
        let row = row.unwrap();
        let cells = header.iter().zip(&row).zip(1..);
        listing
            .extend(cells.map(|((name, cell), at)| format!("{number:02}:{at:02} {name}={cell}")));
    }
    assert_keeps("csv.txt", listing);
}

#[test]
fn metrics_keep_their_names_labels_types_and_values() {
    let node = Node::real();
    let page = node.run(&format!("snapshot --format prometheus --from {VARIANTS}")).exits(0).stdout;
    let is_kept = |line: &&str| !line.starts_with("# HELP") && !line.starts_with("gpudog_info");
    let counted = Served::start(&node, "--demo").page();
    let counted = counted.lines().filter(|line| line.contains("gpudog_gpu_kernel_"));
    assert_keeps("metrics.txt", page.lines().chain(counted).filter(is_kept).map(str::to_owned));
}
