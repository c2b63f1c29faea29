//! Several nodes through a real ssh and sshd. `cargo test --test ssh` runs it, given `openssh-server`.

#[path = "suite/support/mod.rs"]
#[allow(dead_code, reason = "it needs only part of what the tests do")]
mod support;

use std::os::unix::process::CommandExt;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;
use support::node::Node;
use support::programs::Holder;
use support::served::{Served, gpu_metric};
use support::sshd::{Link, Sshd};
use support::terminal::{DOWN, ESCAPE, RIGHT, Terminal};
use support::training::PythonJob;
use support::unwatched::outside_kernels;
use support::watched::Launcher;
use support::{
    column, descendants, items, mentions, run, wait_for, wait_for_descendants, wait_until_gone,
};

const GREETING: &str = r#"echo '{"gpudog_feed":1}'"#;

/// Launches a kernel that only the end of its worker stops, and returns the remote processes.
fn launch_runaway(terminal: &Terminal, link: &Link) -> Vec<u32> {
    // The form keeps its last choice.
    terminal.press("2l").until("the form", |it| it.contains("‹ spin") || it.contains("‹ runaway"));
    if terminal.text().contains("‹ spin") {
        terminal.press(&RIGHT.repeat(3));
    }
    // While it is "preparing", its worker may be yet to start.
    terminal.press(&["", "50s", "55s\r"].join(DOWN)).shows(" of 55 s  running");
    let processes: Vec<u32> = link.daemons().into_iter().flat_map(descendants).collect();
    let is_worker = |pid: &&u32| {
        std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.ends_with(b"worker\0"))
    };
    assert!(processes.iter().any(|pid| is_worker(&pid)), "{processes:?}");
    processes
}

#[test]
fn a_kernel_is_launched_and_aborted_and_a_dropped_link_ends_its_worker_and_recovers() {
    let (sshd, cpu, gpus) = (Sshd::new(), Node::without_gpu(), Node::stand_in(2));
    let link = sshd.add_host("node1", &cpu.as_script(), "");
    sshd.add_host("node2", &gpus.as_script(), "");
    let _holder = Holder::start(&gpus, "cuda", 3);
    let terminal =
        Terminal::open(&sshd.here, &sshd.arguments("--host node[1-2] --interval 200ms"), 120, 30);
    terminal.shows_row(&["node2", "ok", "3"]).loses("connecting");

    terminal.press("/node1\r\r").shows("1 Overview").shows("opencl:0.0");
    launch_runaway(&terminal, &link);
    terminal.press("a").shows("by ending its worker");

    let processes = launch_runaway(&terminal, &link);
    link.refuses.store(true, Relaxed);
    link.cut();
    wait_until_gone(&processes);
    terminal.shows("Trying again").shows("could not run");
    terminal.press(ESCAPE).shows("2 nodes").press(ESCAPE).shows_row(&["node1", "down,", "old"]);
    gpus.set("gpu0/temperature", "71");
    terminal.shows("71°C");
    assert!(terminal.text().find("node1") < terminal.text().find("node2"));

    wait_for(|| (link.attempts.load(Relaxed) > 1).then_some(()), || "another attempt".into());
    link.refuses.store(false, Relaxed);
    terminal.loses("down").press("/node1\r\r");
    let processes = launch_runaway(&terminal, &link);
    terminal.press("q").wait_until_restored();
    wait_until_gone(&processes);
}

#[test]
fn a_silent_link_is_marked_and_the_remote_worker_ends() {
    let (sshd, cpu) = (Sshd::new(), Node::without_gpu());
    let link = sshd.add_host("far", &cpu.as_script(), "");
    let terminal = Terminal::open(&sshd.here, &sshd.arguments("--host far"), 120, 30);
    let processes = launch_runaway(terminal.shows("opencl:0.0"), &link);
    link.drops_traffic.store(true, Relaxed);
    terminal.shows("no sample has come since");
    wait_until_gone(&processes);
    terminal.shows("Trying again");
    link.drops_traffic.store(false, Relaxed);
    terminal.loses("Trying again").loses("no sample has come since");
}

#[test]
fn stress_and_signals_work_on_a_node_unless_it_is_read_only() {
    let (sshd, node) = (Sshd::new(), Node::stand_in(1));
    sshd.add_host("far", &node.as_script(), "");
    node.set("gpu0/memory_total", (8 * support::GIB).to_string());
    let file = sshd.here.path("far.zst");
    let arguments = sshd.arguments(&format!("--host far --yes --record {}", file.display()));
    let mut terminal = Terminal::open(&sshd.here, &arguments, 120, 40);
    terminal.shows("Stand-in").press("3s").shows("Stress contexts").press("\r").shows("all freed");
    terminal.press("q");
    assert_eq!(terminal.program.exit_status().code(), Some(0));
    let replay = Terminal::open(&sshd.here, &format!("replay {}", file.display()), 120, 40);
    replay.shows("REPLAY").press(">6").shows("was stopped by");

    let holder = Holder::start(&node, "cuda", 1);
    let guarded = Terminal::open(&sshd.here, &sshd.arguments("--host far --read-only"), 120, 40);
    guarded.shows("hold_contexts").press("jx").shows("--read-only");
    let terminal = Terminal::open(&sshd.here, &sshd.arguments("--host far"), 120, 40);
    terminal.shows("hold_contexts").press("jx").shows("SIGKILL").press("\r");
    terminal.shows("Send SIGTERM?").press("y").shows("Sent SIGTERM");
    wait_until_gone(&[holder.pid()]);
}

#[test]
fn each_kind_of_bad_node_gets_its_own_error_and_blocks_no_other() {
    let (sshd, node) = (Sshd::new(), Node::stand_in(1));
    let (good, folder) = (node.as_script(), sshd.here.folder.path().display());
    let cases = [
        ("chatty", format!("echo Welcome; echo; echo '{{'; {good}"), String::new(), None),
        ("jumped", good.clone(), "ProxyJump chatty".to_owned(), None),
        (
            "garbled",
            format!("{GREETING}; printf '{{\"changes\":\\033[2J\\377\\n'; cat"),
            String::new(),
            Some("garbled"),
        ),
        ("endless", format!("{GREETING}; exec cat /dev/zero"), String::new(), Some("over 32 MiB")),
        ("other", "exec yes".to_owned(), String::new(), Some("is not gpudog")),
        ("newer", "echo '{\"gpudog_feed\":9}'; cat".to_owned(), String::new(), Some("version 9")),
        ("bare", "exec /nowhere/gpudog".to_owned(), String::new(), Some("--remote-path")),
        (
            "rude",
            "printf '\\033]0;x\\007 no\\n' >&2; exit 3".to_owned(),
            String::new(),
            Some("\\u{1b}]0;x"),
        ),
        (
            "locked",
            good.clone(),
            format!("IdentityFile {folder}/strange_key"),
            Some("can't ask for a password"),
        ),
        (
            "unknown",
            good.clone(),
            "HostKeyAlias another".to_owned(),
            Some("Run `ssh unknown` once"),
        ),
        ("behind", good.clone(), "ProxyJump unknown".to_owned(), Some("host key")),
    ];
    for (name, script, settings, _) in &cases {
        sshd.add_host(name, script, settings);
    }
    sshd.here.set("hosts", cases.each_ref().map(|case| case.0).join("\n"));
    let arguments = sshd.arguments(&format!("--hosts {folder}/hosts"));
    let fleet = sshd.here.json(&arguments, 2);
    for (name, .., error) in &cases {
        let found = items(&fleet["nodes"]).iter().find(|it| it["name"] == *name).unwrap();
        match error {
            Some(error) => mentions(&found["error"], error),
            None => {
                assert_eq!(column(&found["snapshot"]["gpus"], "uuid")[0], Node::uuid(0), "{found}");
            }
        }
    }

    sshd.here.set(".bashrc", "printf Loading");
    sshd.add_host("slow", "cat >/dev/null", "");
    let terminal = Terminal::open(&sshd.here, &format!("{arguments} --host slow"), 140, 30);
    terminal.shows_row(&["slow", "connecting"]).shows(" 2 ok");
    for name in ["garbled", "locked", "unknown", "behind"] {
        terminal.shows_row(&[name, "down"]);
    }
    let screen = terminal.text();
    assert!(!screen.contains("assword:") && !screen.contains("yes/no"), "{screen}");
    terminal.shows("silent for");
}

#[test]
fn a_node_whose_samples_queue_is_slow_and_no_proxy_outlives_its_ssh() {
    let (sshd, node) = (Sshd::new(), Node::stand_in(1));
    let slow_pipe = "while read -r line; do printf '%s\\n' \"$line\"; sleep 0.5; done";
    sshd.add_host("late", &format!("({}) | {slow_pipe}", node.as_script()), "");
    sshd.add_host("stuck", "", "ProxyCommand sleep 100");
    let terminal =
        Terminal::open(&sshd.here, &sshd.arguments("--host late,stuck --interval 100ms"), 120, 30);
    terminal.shows_row(&["late", "slow,", "old"]);
    let clients_and_proxy = wait_for_descendants(terminal.program.pid(), 3);
    terminal.press("q");
    wait_until_gone(&clients_and_proxy);
}

#[test]
fn stray_lines_take_no_node_down_and_a_banner_is_no_reason() {
    let (sshd, node) = (Sshd::new(), Node::stand_in(1));
    sshd.here.set("banner", "All activity is logged.\n");
    sshd.configure(&format!("Banner {}", sshd.here.path("banner").display()));
    let noisy = "while read -r line; do printf 'mail {\\nno line end%s\\n' \"$line\"; done";
    let greeting = "read -r line; printf '%s\\n' \"$line\"";
    sshd.add_host("noisy", &format!("({}) | ({greeting}; {noisy})", node.as_script()), "");
    sshd.add_host("closed", "echo 'This account is not available.'; exit 1", "");
    sshd.add_host("mute", "exit 3", "ProxyJump noisy");
    let fleet = sshd.here.json(&sshd.arguments("--host closed,mute,noisy"), 2);
    assert_eq!(
        column(&fleet["nodes"], "error"),
        json!(["This account is not available.", "it exited with 3.", null])
    );
}

#[test]
fn thirty_nodes_behind_a_jump_host_that_turns_logins_away_all_come_up() {
    let (sshd, node) = (Sshd::new(), Node::stand_in(1));
    let bastion = sshd.add_host("bastion", "", "");
    bastion.turns_away.store(12, Relaxed);
    for number in 1..=30 {
        sshd.add_host(&format!("n{number}"), &node.as_script(), "ProxyJump bastion");
    }
    sshd.here.run(&sshd.arguments("--host n[1-30]")).exits(0).prints("30 nodes: 30 ok");
    assert_eq!(bastion.attempts.load(Relaxed), 42);
}

#[test]
fn doctor_snapshot_and_history_answer_for_several_nodes() {
    let (sshd, nodes) = (Sshd::new(), [1, 2].map(Node::stand_in));
    let _served = nodes.each_ref().map(|node| {
        node.configure(format!("history = '{}'", node.path("history").display()));
        let (served, holder) = (Served::start(node, ""), Holder::start(node, "cuda", 1));
        served.shows(&(gpu_metric(0, "contexts") + " 1"));
        drop(holder);
        wait_for(
            || node.run("history").stdout.contains("hold_contexts").then_some(()),
            || "its end".into(),
        );
        served
    });
    nodes[1].set("gpu1/ecc_uncorrected", "1");
    let holder = Holder::start(&nodes[0], "cuda", 1);
    sshd.add_host("well", &format!("echo Welcome; {}", nodes[0].as_script()), "");
    sshd.add_host("sick", &nodes[1].as_script(), "");
    sshd.add_host("old", "echo \"error: unrecognized subcommand\" >&2; exit 2", "");
    let on = |command: &str, hosts: &str| {
        format!("{command} {}", sshd.arguments(&format!("--host={hosts}")))
    };

    let text = sshd.here.run(&on("doctor", "well,old,sick")).exits(1);
    text.prints("3 nodes: 1 failed, 1 gave no answer, 1 passed.")
        .prints("== sick\nFAILED")
        .prints("Nothing found on well.");
    sshd.here.run(&on("doctor --silence ecc-errors", "well,sick")).exits(0);
    let report = sshd.here.json(&on("doctor", "well,sick"), 1);
    assert_eq!(column(&report["nodes"], "state"), json!(["critical", "ok"]));
    assert_eq!(report["nodes"][0]["findings"][0]["rule"], "ecc-errors");

    let found =
        sshd.here.run(&on(&format!("snapshot --filter {}", holder.pid()), "sick,well")).exits(0);
    assert!(
        found.stdout.starts_with("== well\n") && !found.stdout.contains("== sick"),
        "{}",
        found.stdout
    );
    let csv = sshd.here.run(&on("snapshot --format csv", "sick,well")).exits(0).stdout;
    assert_eq!((csv.matches("time,host").count(), csv.matches(",node,").count()), (1, 2));
    sshd.here.run(&on("snapshot --watch", "well")).refuses("leave out --watch");

    let trace = sshd.here.path("trace");
    let filter = format!("history --filter \"it's \\$(touch {})\"", trace.display());
    sshd.here.run(&on(&filter, "well")).exits(0).prints("0 processes");
    assert!(!trace.exists());
    let report = sshd.here.json(&on("history --group-by user", "well,sick,old"), 2);
    assert_eq!(column(&report["processes"], "host"), json!(["sick", "well"]));
    assert_eq!(column(&report["groups"], "processes"), json!([2]));
    mentions(&report["nodes"][2]["error"], "too old");
}

#[test]
fn w_saves_a_remote_nodes_recent_past() {
    let (sshd, node) = (Sshd::new(), Node::stand_in(8));
    let link = sshd.add_host("n1", &node.as_script(), "");
    let mut command = sshd.here.gpudog(&sshd.arguments("--host n1 --interval 50ms"));
    command.current_dir(sshd.here.path(""));
    let terminal = Terminal::of(command, 140, 40);
    terminal.shows("Stand-in");
    link.cut();
    node.set("gpu0/temperature", "61");
    terminal
        .shows("Trying again")
        .loses("Trying again")
        .shows("61°C")
        .press("w")
        .shows("Saved the last");
    let saved = run(sshd
        .here
        .program("sh")
        .current_dir(sshd.here.path(""))
        .args(["-c", "echo gpudog-*.zst"]))
    .stdout;
    let snapshot =
        sshd.here.json(&format!("snapshot --from {}", sshd.here.path(saved.trim()).display()), 0);
    assert_eq!(snapshot["gpus"][0]["temperature_celsius"], 61);
}

#[test]
fn the_remote_path_is_quoted_for_the_remote_shell() {
    let sshd = Sshd::new();
    sshd.add_host("far", "", "");
    let (trace, odd) = (sshd.here.path("trace"), sshd.here.path("it's $(here); too"));
    std::os::unix::fs::symlink(&sshd.here.binary, &odd).unwrap();
    let with = |path: &str| {
        sshd.arguments(&format!("--host far --remote-path {}", shlex::try_quote(path).unwrap()))
    };
    sshd.here.run(&with(odd.to_str().unwrap())).exits(0).prints("1 node");
    sshd.here
        .run(&with(&format!("x; touch {}", trace.display())))
        .exits(2)
        .prints("is not installed there");
    assert!(!trace.exists());
}

#[test]
fn another_nodes_hung_kernel_is_seen_and_killed_unless_that_node_forbids_the_reading() {
    let (sshd, launcher) =
        (Sshd::new(), Launcher::cuda(Node::with_streams(1).with_command_buffers()));
    sshd.add_host("node1", &launcher.node.as_script(), "");
    let mut job = launcher.start_alone("other:50000 say sync");
    let id = outside_kernels(&launcher.node, 1)[0]["id"].take();
    let snapshot =
        || sshd.here.json(&sshd.arguments("--host node1"), 0)["nodes"][0]["snapshot"].take();
    assert_eq!(snapshot()["kernels"][0]["id"], id);
    launcher.node.configure("read-process-memory = false");
    assert_eq!(snapshot()["processes"][0]["unavailable"]["idle_ms"], "turned-off");

    launcher.node.configure("");
    let terminal = Terminal::open(&sshd.here, &sshd.arguments("--host node1"), 120, 30);
    terminal.shows("1 Overview").press("2").shows("other on GPU 0");
    terminal.press(DOWN).press("a").shows("Abort other").press("y");
    assert!(!job.exit_status().success());
}

#[test]
fn why_joins_a_jobs_ranks_across_nodes_and_e_works_on_one() {
    let sshd = Sshd::new();
    let nodes = ["0", "1"].map(|rank| {
        let node = Node::with_streams(1).with_command_buffers();
        sshd.add_host(&format!("node{rank}"), &node.as_script(), "");
        node.with_env("RANK", rank).with_env("MASTER_ADDR", "node0").with_env("MASTER_PORT", "1")
    });
    // Both nodes have this machine's /proc. With its own Python and group, a rank shows on one.
    let jobs = [(&nodes[0], "gpu+all_reduce"), (&nodes[1], "gpu+pipe")].map(|(node, state)| {
        let mut venv = node.program("python3");
        venv.args(["-m", "venv", "--copies", "--without-pip"]).arg(node.path("venv"));
        support::run(&mut venv).exits(0);
        let mut python = node.program(node.path("venv/bin/python3").to_str().unwrap());
        PythonJob::start(python.args(["tests/programs/jobs.py", state]).process_group(0), 1)
    });
    outside_kernels(&nodes[0], 1);
    let report = sshd.here.json(&format!("why {}", sshd.arguments("--host node[0-1]")), 1);
    assert_eq!(column(&report["jobs"], "state"), serde_json::json!(["waiting-for-rank"]));
    mentions(&report["jobs"][0]["message"], "which is in read() on a pipe");
    assert_eq!(items(&report["jobs"][0]["culprit_pids"])[..], [jobs[1].ranks[0]]);
    mentions(&report["jobs"][0]["next"][0], "ssh -t node1");

    let terminal = Terminal::open(&sshd.here, &sshd.arguments("--host node1"), 160, 40);
    terminal.shows("Threads of").select("512 MiB").press("e").shows("> pipe");
}
