//! `gpudog history`, and the commands that start from a node's history.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::doctor::one_job;
use crate::recordings::{file, sample_times, wait_for_samples};
use crate::support::node::Node;
use crate::support::proc_tree::{Process, Tree};
use crate::support::served::Served;
use crate::support::terminal::{ENTER, ESCAPE, Terminal};
use crate::support::watched::Launcher;
use crate::support::{
    GIB, Running, column, finding_summaries, items, mentions, number, run, signal,
    unchecked_reason, wait_for,
};

pub const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";

pub struct Kept {
    pub served: Served,
    pub folder: String,
}

impl Kept {
    /// The node's configuration names the folder, and has `more`.
    pub fn start(node: &Node, more: &str) -> Self {
        let folder = file(node, "history");
        node.configure(format!("history = '{folder}'\n{more}"));
        let kept = Self { served: Served::start(node, ""), folder };
        kept.catch_up();
        kept
    }

    /// Until it has written samples that were taken after now.
    pub fn catch_up(&self) {
        // Some samples may be waiting to be written.
        wait_for_samples(&self.folder, sample_times(&self.folder).len() + 15);
    }

    pub fn kill(mut self) {
        signal(self.served.running.pid(), Signal::KILL);
        self.served.running.exit_status();
    }
}

pub fn ended(node: &Node, pid: u32, is_complete: impl Fn(&Value) -> bool) -> Value {
    let find = || {
        let all = node.json("history", 0)["processes"].clone();
        items(&all).iter().find(|it| it["pid"] == pid).filter(|it| is_complete(it)).cloned()
    };
    wait_for(find, || format!("pid {pid} in {}", node.json("history", 0)))
}

/// The job `leak` of `tests/programs/training.py`.
pub fn assert_names_the_leak(entry: &Value) {
    let found = ["script", "user", "cause"].map(|it| &entry[it]);
    assert_eq!(found, ["training.py", "root", "out-of-gpu-memory"], "{entry}");
}

#[test]
fn a_version_1_history_of_an_h200_still_names_the_job_that_died() {
    let (node, from) = (Node::real(), "--from tests/recordings/version-1-history");
    let entry = &node.json(&format!("history {from}"), 0)["processes"][0];
    assert_names_the_leak(entry);
    assert!(number(&entry["peak_memory_bytes"]) > 138.0 * GIB as f64, "{entry}");
}

fn end(node: &Node, tree: &Tree, pid: u32, gpu: u32) {
    node.set(&format!("gpu{gpu}/compute"), "").set(&format!("gpu{gpu}/memory_used"), "0");
    tree.remove(&format!("proc/{pid}"));
}

#[test]
fn a_job_that_fills_its_gpu_and_goes_is_listed_with_a_guess() {
    let (node, tree) = one_job();
    tree.write("proc/700/cmdline", "python3\0/home/ml/train.py\0--token\0hunter2\0");
    node.set("gpu1/utilisation", "60");
    let kept = Kept::start(&node, "");
    node.set("gpu1/compute", format!("700 {}", 79 * GIB))
        .set("gpu1/memory_used", (79 * GIB).to_string());
    kept.catch_up();
    assert_eq!(node.json("history", 0)["processes"], json!([]));
    end(&node, &tree, 700, 1);

    let job = ended(&node, 700, |_| true);
    assert_eq!(
        ["name", "script", "user", "cause", "cause_is_guess", "peak_memory_bytes"]
            .map(|it| job[it].clone()),
        [
            json!("sim"),
            json!("train.py"),
            json!("root"),
            json!("out-of-gpu-memory"),
            json!(true),
            json!(79 * GIB)
        ]
    );
    assert_eq!((&job["job"]["id"], &job["gpu_uuids"]), (&json!("9911"), &json!([Node::uuid(1)])));
    assert!(job["started"].as_str() < job["ended"].as_str(), "{job}");
    assert!((50.0..=60.0).contains(&number(&job["mean_utilisation_percent"])), "{job}");
    let guess = "It may have run out of GPU memory: as it ended, GPU 1 had 79.0/80 GiB in use";
    node.run("history")
        .exits(0)
        .prints("slurm 9911")
        .prints("perhaps out of GPU memory")
        .prints(guess);
    node.run("doctor").exits(0).prints("train.py (pid 700, user root, slurm 9911)").prints(guess);
    node.run("why 700").refuses(guess);
    node.run("why --job 9911").refuses(guess);
    for (filter, count) in
        [("--filter 'TRAIN 9911'", 1), ("--filter xid", 0), ("--gpu 0", 0), ("--since 1ms", 0)]
    {
        assert_eq!(
            items(&node.json(&format!("history {filter}"), 0)["processes"]).len(),
            count,
            "{filter}"
        );
    }
    let terminal = Terminal::open(&node, "", 150, 40);
    terminal.shows("Recently ended").shows_row(&["700", "train.py", "perhaps", "memory"]);
    terminal.press("\x1b[F\r").shows("It may have run out of GPU memory").press(ESCAPE);
    terminal
        .shows("Recently ended")
        .press("6")
        .shows("train.py (pid 700, user root, slurm 9911) left GPU 1.");
    terminal.select("perhaps out").press(ENTER).shows("It may have run out of GPU memory");

    let all = format!("cat {}/*.zst | zstd -dc", kept.folder);
    let text = run(node.program("sh").args(["-c", &all])).stdout;
    assert!(text.contains("train.py") && !text.contains("hunter2") && !text.contains("/home/ml"));
}

#[test]
fn the_oom_killer_and_an_xid_are_causes_and_a_quiet_end_has_none() {
    let (node, tree) = Tree::with_gpus(4);
    for gpu in 0..4 {
        tree.add(&Process::new(700 + 10 * gpu, "sim", &[(gpu, 1)]));
        node.set(&format!("gpu{gpu}/compute"), format!("{} {GIB}", 700 + 10 * gpu));
    }
    let kept = Kept::start(&node, "");
    let address = node.snapshot()["gpus"][1]["pci_address"].as_str().unwrap().to_owned();
    let killed = |pid, name| format!("Killed process {pid} ({name}) total-vm:9kB, anon-rss:9kB");
    tree.log(0, &format!("Memory cgroup out of memory: {}", killed(700, "sim")));
    tree.log(0, &format!("NVRM: Xid (PCI:{address}): 31, pid=710, name=sim, Ch 00000008"));
    // One is another namespace's process, and the other only quotes a name that a user chose.
    tree.log(0, &format!("Out of memory: {}", killed(720, "java")));
    tree.log(0, &format!("audit: comm=Out of memory: {}", killed(730, "sim")));
    (0..4).for_each(|gpu| end(&node, &tree, 700 + 10 * gpu, gpu));
    kept.catch_up();
    let causes = [700, 710, 720, 730].map(|pid| ended(&node, pid, |_| true));
    assert_eq!(column(&json!(causes), "cause"), json!(["out-of-host-memory", "xid", null, null]));
    assert_eq!(column(&json!(causes), "cause_is_guess"), json!([false, false, false, false]));
    mentions(&causes[1]["message"], "It ended because of Xid 31: a kernel made an illegal");
    mentions(&causes[2]["message"], "No cause was seen.");
}

#[test]
fn a_real_processs_signal_and_a_timeout_are_causes() {
    let launcher = Launcher::cuda(Node::with_streams(1));
    let (node, kept) = (&launcher.node, Kept::start(&launcher.node, ""));
    let mut sleeper = Running::start(node.program("sleep").arg("60"));
    node.set("gpu0/compute", format!("{} {GIB}", sleeper.pid()));
    kept.catch_up();
    // It is not reaped until its status has been read, which every kernel allows.
    signal(sleeper.pid(), Signal::TERM);
    node.set("gpu0/compute", "");
    let killed = ended(node, sleeper.pid(), |it| it["cause"] == "signal");
    assert_eq!((&killed["signal"], &killed["exit_code"]), (&json!(15), &Value::Null));
    sleeper.exit_status();

    let watched = launcher.start("--timeout 3s", "other:9000 sync");
    let kernel = || node.snapshot()["kernels"][0]["pid"].as_u64();
    let pid = wait_for(kernel, || "its kernel".into()) as u32;
    node.set("gpu0/compute", format!("{pid} {GIB}"));
    watched.finish().exits(124);
    node.set("gpu0/compute", "");
    mentions(&ended(node, pid, |it| it["cause"] == "timeout")["message"], "at its timeout.");
}

#[test]
fn a_job_stays_one_entry_across_restarts_and_its_idle_hours_are_counted() {
    let (node, tree) = one_job();
    tree.write(BOOT_ID, "first\n");
    Kept::start(&node, "").kill();
    Kept::start(&node, "").kill();
    let kept = Kept::start(&node, "");
    end(&node, &tree, 700, 1);
    let job = ended(&node, 700, |_| true);
    let time = |field: &str| humantime::parse_rfc3339(job[field].as_str().unwrap()).unwrap();
    let held = time("ended").duration_since(time("first_seen")).unwrap().as_secs_f64();
    assert!(held > 3.0 && (3600.0 * number(&job["gpu_hours"]) - held).abs() < 0.5, "{job}");

    tree.add(&Process::new(800, "left", &[(0, 1)]));
    node.set("gpu0/compute", format!("800 {GIB}"));
    kept.catch_up();
    kept.kill();
    end(&node, &tree, 800, 0);
    tree.write(BOOT_ID, "second\n");
    let _kept = Kept::start(&node, "");
    mentions(&ended(&node, 800, |_| true)["message"], "before the node restarted");
    let report = node.json("history --group-by job", 0);
    assert_eq!(column(&report["processes"], "pid"), json!([800, 700]));
    assert_eq!(column(&report["groups"], "name"), json!(["slurm 9911", "no job"]));
    let group = &report["groups"][0];
    assert!(number(&group["idle_gpu_hours"]) > 0.7 * number(&job["gpu_hours"]), "{group}");
    assert_eq!(group["gpu_hours"], job["gpu_hours"]);
    node.run("history --group-by user").prints("GPU-hours").prints("root");
}

#[test]
fn rules_that_need_time_answer_at_once_and_an_earlier_boot_never_counts() {
    let (node, tree) = one_job();
    tree.write(BOOT_ID, "first\n");
    let kept = Kept::start(&node, "[thresholds]\nidle-for = '5s'");
    wait_for_samples(&kept.folder, 60);
    assert_eq!(finding_summaries(&node.json("doctor", 0)), ["idle-holder info job"]);
    mentions(
        unchecked_reason(&node.json("doctor --history ''", 0), "idle-holder"),
        "5 s of history",
    );
    Terminal::open(&node, "", 120, 30).shows("has not used it");

    let address = node.snapshot()["gpus"][0]["pci_address"].as_str().unwrap().to_owned();
    // Only serve is there to get NVML's event, and both read the log.
    node.set("gpu1/xid", "48");
    tree.log(5, &format!("NVRM: Xid (PCI:{address}): 63, pid=1, name=x"));
    kept.catch_up();
    node.set("gpu1/xid", "");
    let report = node.run("doctor").exits(1).prints("logged Xid 48").prints("logged Xid 63");
    assert!(!report.stdout.lines().any(|it| it.contains("Xid 63") && it.contains("the last of")));
    let folder = kept.folder.clone();
    kept.kill();
    tree.write(BOOT_ID, "second\n");
    tree.write("dev/kmsg", "");
    assert_eq!(node.json("doctor --fail-on info", 0)["findings"], json!([]));

    let _kept = Kept::start(&node, "");
    assert_eq!(node.json("doctor --fail-on info", 0)["findings"], json!([]));
    let report = node.json(&format!("doctor --from {folder}"), 0);
    assert!(
        items(&report["began"])
            .iter()
            .any(|it| it["severity"] == "critical" && it["ended"].is_string())
    );
    let replay = Terminal::open(&node, &format!("replay {folder}"), 120, 40);
    replay.shows("REPLAY").press(">6").shows("The node restarted after this.");
}

#[test]
fn why_adds_what_the_history_knows_of_the_job() {
    let node = Node::stand_in(1);
    let kept = Kept::start(&node, "[thresholds]\nidle-for = '2s'");
    let script = "import subprocess, time; \
                  print(*[subprocess.Popen(['sleep', '60'], env={'RANK': it}).pid for it in '01'], flush=True); time.sleep(60)";
    let mut launcher = Running::start(node.program("python3").args(["-c", script]));
    let line = launcher.lines().next_line();
    let [first, second] = [0, 1].map(|at| line.split(' ').nth(at).unwrap().trim().parse().unwrap());
    node.set("gpu0/compute", format!("{first} {GIB}\n{second} {GIB}"));
    kept.catch_up();
    signal(first, Signal::KILL);
    node.set("gpu0/compute", format!("{second} {GIB}"));
    ended(&node, first, |it| it["signal"] == 9);
    kept.catch_up();
    let report = node.run(&format!("why {second} --for 100ms --json")).json();
    assert_eq!(column(&report["jobs"][0]["failed_processes"], "pid"), json!([first]));
    mentions(&report["jobs"][0]["findings"][0]["message"], "has not used it");
    signal(second, Signal::KILL);
}

#[test]
fn with_no_history_the_command_says_how_to_get_one() {
    let (node, _tree) = one_job();
    node.run("history").refuses("gpudog serve --history DIR");
    node.run(&format!("history --history {}", file(&node, "lib"))).refuses("holds no history");
    assert_eq!(node.run("doctor").exits(0).stderr, "");
    node.run("doctor --history /no/such").exits(0).says("runs without the history");
    node.configure("history = 'relative'").run("doctor").refuses("a folder's whole path");
    Node::real().run("history --demo").exits(0).prints("DEMO").prints("out of GPU memory");
}

#[test]
#[ignore = "needs root; tests/run includes it there"]
fn as_root_another_user_runs_without_the_history_and_is_told() {
    let node = Node::stand_in(1);
    node.configure("");
    let node = node.runnable_by_any_user();
    let kept = Kept::start(&node, "");
    let as_user = |group: &str, command: &str| {
        let mut setpriv = node.program("setpriv");
        setpriv.args(["--reuid", "65534", "--regid", group, "--clear-groups"]).arg(&node.binary);
        run(setpriv.args([command, "--history", &kept.folder]))
    };
    as_user("65534", "doctor").exits(0).says("only the owner and the group of");
    as_user("65534", "history").refuses("Use sudo, or join that group");
    assert_eq!(as_user("0", "doctor").exits(0).stderr, "");
    as_user("0", "history").exits(0);
}
