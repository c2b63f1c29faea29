//! What the dashboard gives its space to, and the help, keys and clock around it.

use gpudog::words::shortened;
use proptest::prelude::*;
use unicode_width::UnicodeWidthStr;

use crate::parsers::seeded;
use crate::support::node::Node;
use crate::support::proc_tree::{Process, Tree};
use crate::support::terminal::{DOWN, ENTER, ESCAPE, Terminal};

fn footer_begins(terminal: &Terminal, keys: &str) {
    terminal
        .until(keys, |screen| screen.lines().last().is_some_and(|it| it.trim().starts_with(keys)));
}

#[test]
fn columns_and_graphs_come_once_they_have_something_to_say() {
    let (node, tree) = Tree::with_gpus(2);
    tree.add(&Process::new(700, "sim", &[(0, 1)]));
    node.set("gpu0/compute", "700 1").set("gpu0/gpm", "1").set("gpu0/gpm2", "83");
    let terminal = Terminal::open(&node, "--interval 100ms", 184, 50);
    terminal.shows("sim --run").shows("╭ SM 83% tensor 0% DRAM 0%").shows("power 120 W");
    let screen = terminal.shows_row(&["ctx", "watchdog"]).text();
    for absent in ["throttle", " mode", "PCI", "╭ contexts"] {
        assert!(!screen.contains(absent), "{absent} on:\n{screen}");
    }
    node.set("gpu1/throttle", "64").set("gpu1/mode", "3");
    terminal.shows_row(&["throttle", "mode"]);
    tree.add(&Process::new(701, "more", &[(0, 3)]));
    node.set("gpu0/compute", "700 1 701 1");
    terminal.shows("╭ contexts 4");

    node.configure("columns.gpus = ['GPU', 'PCI']");
    Terminal::open(&node, "", 80, 24).shows_row(&["1", "0000:11:00.0"]);
}

#[test]
fn a_steady_full_load_is_a_line() {
    let node = Node::stand_in(1);
    node.set("gpu0/utilisation", "100");
    let terminal = Terminal::open(&node, "", 80, 24);
    let screen = terminal.shows("⠛⠛⠛⠛").shows("power 120 W").text();
    assert!(!screen.contains('⣿'), "{screen}");
}

#[test]
fn the_screen_has_local_time_and_at_takes_its_offset() {
    let file = "tests/recordings/version-1.jsonl.zst";
    let node = Node::real().with_env("TZ", "NST+3:30");
    let time =
        |at: &str| node.json(&format!("snapshot --from {file} --at '{at}'"), 0)["time"].take();
    let utc = humantime::parse_rfc3339(time("10s").as_str().unwrap()).unwrap();
    let written = |behind: u64| {
        let time = humantime::format_rfc3339_seconds(utc - std::time::Duration::from_mins(behind));
        time.to_string()[..19].replace('T', " ")
    };
    let (local, expected) = (written(210), time(&written(0)));
    Terminal::open(&node, &format!("replay {file} --at '{}'", written(0)), 120, 30)
        .shows(&format!("{local}-03:30"));
    for offset in ["-03:30", "-0330", " -3:30", " UTC-3:30"] {
        assert_eq!(time(&format!("{local}{offset}")), expected, "{offset}");
        assert_eq!(time(&format!("{}{offset}", &local[11..])), expected, "{offset}");
    }
    assert_eq!(time(&format!("{}+01", &written(23 * 60)[11..])), expected);
    node.run(&format!("snapshot --from {file} --at 03:15+25:00")).refuses("with its offset");

    let terminal = Terminal::open(&node, "--demo", 120, 30);
    terminal.until("the local time", |screen| {
        let local = std::time::SystemTime::now() - std::time::Duration::from_mins(210);
        let time = humantime::format_rfc3339_seconds(local).to_string();
        screen.lines().next().is_some_and(|header| header.contains(&time[11..17]))
    });
}

#[test]
fn a_command_keeps_its_script_and_its_end() {
    let line = "/opt/conda/envs/ml/bin/python3.11 -u /home/ml/exp7/train.py --lr 0.01 --seed 3";
    for (width, expected) in [
        (80, line),
        (70, "python3.11 -u /home/ml/exp7/train.py --lr 0.01 --seed 3"),
        (45, "python3.11 exp7/train.py --lr 0.01 --seed 3"),
        (32, "exp7/train.py --lr 0.01 --seed 3"),
        (27, "train.py --lr 0.01 --seed 3"),
        (18, "train.py …--seed 3"),
    ] {
        assert_eq!(shortened(line, width), expected);
    }
    for (line, width, expected) in [
        ("python -m vllm.serve --port 8001", 22, "vllm.serve --port 8001"),
        ("python -c import a/b; run(17)", 16, "python … run(17)"),
        ("/usr/bin/sim --input 水/水水水水.in", 14, "sim …水水水.in"),
        ("ray::Trainer/rank0 --epoch 17", 26, "ray::Trainer/rank0 …och 17"),
        ("bash -lc cd /work/a && ./train 7", 15, "bash …./train 7"),
    ] {
        assert_eq!(shortened(line, width), expected);
    }
    let (node, tree) = Tree::with_gpus(1);
    tree.add(&Process::new(700, "python3.11", &[(0, 1)]));
    tree.write("proc/700/cmdline", line.replace(' ', "\0"));
    node.set("gpu0/compute", "700 1");
    let terminal = Terminal::open(&node, "", 80, 24);
    terminal.shows_row(&["700", "train.py", "3"]).press(DOWN).press(ENTER).shows("/opt/conda/envs");
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_command_that_is_shortened_fits_or_has_lost_only_folders(
        line in "(python3?|/bin/sh|[a-z/水]{0,9})( (-[a-zX]|[a-z./水]{0,12})){0,6}", width in 0..60_usize,
    ) {
        let short = shortened(&line, width);
        prop_assert!(short.width() <= line.width());
        prop_assert!(short.width() <= width || !short.contains('…'));
        prop_assert!(line.ends_with(short.rsplit([' ', '…']).next().unwrap()));
    }
}

#[test]
fn a_process_shows_how_long_it_has_run_and_the_footer_leads_with_its_keys() {
    let terminal = Terminal::open(&Node::real(), "--demo", 184, 50);
    terminal.shows_row(&["CPUs", "kernel", "time", "command"]).shows_row(&["5.2", "d", "Xorg"]);
    footer_begins(&terminal, "e why  Enter details  l launch  s stress");
    terminal.press(&DOWN.repeat(8));
    footer_begins(&terminal, "e why  Enter details  x signal  u unpin");
    terminal.press("4");
    footer_begins(&terminal, "u unpin  p pin");
    terminal.press("2");
    footer_begins(&terminal, "e why  Enter details  a abort");
    terminal.press("6\x1b[F");
    footer_begins(&terminal, "Enter details  l launch");
    terminal.press("e").shows("evidence");
}

#[test]
fn a_dismissed_finding_leaves_the_header_until_it_has_ended_and_returns() {
    let node = Node::stand_in(2);
    node.set("gpu0/ecc_uncorrected", "2").set("gpu1/throttle", "64");
    node.configure("thresholds.linger = '1ms'");
    let terminal = Terminal::open(&node, "--interval 100ms", 99, 12);
    terminal.shows("!! GPU 0").press("d").loses("!! GPU 0").shows("! GPU 1");
    terminal.press("d").loses("! GPU 1");
    terminal.press("5").shows_row(&["ecc-errors", "dismissed"]).press("d1").shows("!! GPU 0");
    node.set("gpu1/throttle", "0");
    terminal.press("d5").shows("Findings 1").press("1");
    node.set("gpu1/throttle", "64");
    assert!(!terminal.shows("! GPU 1").text().contains("!! GPU 0"));
}

#[test]
fn a_path_that_is_typed_or_pasted_on_the_kernel_row_is_the_file() {
    let node = Node::stand_in(1);
    let terminal = Terminal::open(&node, "", 100, 30);
    terminal.shows("Stand-in").press("l/no/such.ptx").shows("‹ a file ›");
    terminal.shows_row(&["file", "/no/such.ptx_"]).press(ESCAPE).loses("Launch a kernel");
    terminal.press("l\x1b[200~my kernel.cl\x1b[201~").shows("my kernel.cl_");
    terminal.press(&DOWN.repeat(8)).press("x").shows("This row takes no text");
    terminal.press(ESCAPE).loses("Launch a kernel").press("lj").shows_row(&["file", "j_"]);
    terminal.press(ESCAPE).loses("Launch a kernel").press("l").shows("‹ spin ›");
    terminal
        .press("runaway")
        .shows_row(&["duration", "30s"])
        .press(ENTER)
        .shows_row(&["runaway", "running"]);
}

#[test]
fn the_help_explains_the_open_views_columns_and_can_be_searched() {
    let terminal = Terminal::open(&Node::real(), "--demo", 100, 90);
    terminal.shows("demo-node").press("4?").shows("Columns of threads").shows("a CPU of its own");
    assert!(!terminal.text().contains("Columns of GPUs"));
    terminal.press("/WARPS").shows("Columns of GPUs").shows("occupancy").loses("switch view");
    terminal.press(" quit").shows("Nothing matches").press(ESCAPE).shows("switch view");
    terminal.press(ESCAPE).loses("switch view");
    let fleet = Terminal::open(&Node::real(), "--demo --host a,b", 100, 50);
    fleet.shows("2 nodes").press("?").shows("the GPUs that work and have no context");
}

#[test]
fn a_change_of_size_that_comes_with_a_key_is_followed() {
    let node = Node::stand_in(1);
    let terminal = Terminal::open(&node, "", 100, 40);
    terminal.shows("Stand-in");
    // While it is stopped, the two arrive together.
    for columns in [120, 140, 160] {
        crate::support::signal(terminal.program.pid(), rustix::process::Signal::STOP);
        terminal.press("1").resize(columns, 40);
        crate::support::signal(terminal.program.pid(), rustix::process::Signal::CONT);
        let is_full_width = |row: &str| row.ends_with('╮') && row.width() == usize::from(columns);
        terminal.until("a full row", |screen| screen.lines().any(is_full_width));
    }
}
