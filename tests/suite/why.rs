//! `gpudog why` on real Python processes, some of which use the stand-in driver.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::node::Node;
use crate::support::programs::LOCKED_MAP;
use crate::support::training::PythonJob;
use crate::support::unwatched::outside_kernels;
use crate::support::{
    Finished, Running, column, items, mentions, process, signal, state, wait_for, wait_until_gone,
};

pub const WAITS: &str = "gpu+all_reduce";

pub fn gpu_node() -> Node {
    Node::with_streams(1).with_command_buffers()
}

/// The first answer that passes `test` with every process read. On a busy machine a read can be
/// late, so each try takes longer.
#[track_caller]
fn whole_answer(node: &Node, options: &str, test: impl Fn(&Finished) -> bool) -> Finished {
    let span = std::cell::Cell::new(700);
    let ask = || node.run(&format!("why {options} --for {}ms", span.replace(span.get() + 300)));
    let probe = || Some(ask()).filter(|it| test(it) && !it.stdout.contains("read in time"));
    wait_for(probe, || format!("another answer than {}", ask().stdout))
}

/// The first answer in which the job has this state. A process takes a moment to enter its wait.
#[track_caller]
pub fn settled(node: &Node, pid: u32, state: &str) -> Value {
    let status = match state {
        "idle" | "progressing" => 0,
        "unknown" => 2,
        _ => 1,
    };
    let has_state = |it: &Finished| it.json()["jobs"][0]["state"] == state;
    let mut report = whole_answer(node, &format!("{pid} --json"), has_state).exits(status).json();
    assert_eq!(items(&report["jobs"]).len(), 1);
    report["jobs"][0].take()
}

#[test]
fn each_kind_of_wait_on_the_host_has_its_state_and_its_place() {
    let node = Node::without_gpu();
    let path = node.path("data").display().to_string();
    for (program, state, words) in [
        ("pipe", "host-blocked", "is in read() on a pipe, at jobs.py:"),
        ("standard_input", "host-blocked", "its standard input"),
        ("lock", "host-blocked", "waits for a lock"),
        ("file_lock", "host-blocked", &format!("is in flock() on {path},")),
        ("fifo", "host-blocked", &format!("is in open() on {path}.fifo,")),
        ("download", "host-blocked", "is in recv() on a socket"),
        ("thread", "host-blocked", "is in read() on a pipe"),
        ("child", "host-blocked", "a worker (pid"),
        ("server", "idle", "waits for requests"),
        ("port+deadlocked_thread", "host-blocked", "waits for a lock"),
        ("monitor+lock", "host-blocked", "waits for a lock"),
        ("port+download", "unknown", "is in recv() on a socket"),
        ("port+event_loop", "idle", "waits for requests"),
        ("event_loop", "unknown", "waits in epoll_wait()"),
        ("trickle", "progressing", "is at work"),
        ("short_threads", "progressing", "is at work"),
        ("prompt", "idle", "waits for input"),
        ("sleep", "idle", "sleeps"),
        ("checkpoint", "progressing", "is at work in checkpoint()"),
        ("empty_queue", "unknown", "waits for another thread"),
        ("spin", "unknown", "uses a CPU in spin()"),
    ] {
        let job = PythonJob::of_states(&node, &[program]);
        let verdict = settled(&node, job.ranks[0], state);
        mentions(&verdict["message"], words);
        let culprits = if state == "host-blocked" { &job.ranks[..] } else { &[] };
        assert_eq!(
            [&verdict["culprit_pids"], &verdict["is_hung"]],
            [&json!(culprits), &json!(false)]
        );
    }
}

#[test]
fn every_thread_has_its_frames_innermost_first() {
    let node = Node::without_gpu();
    let job = PythonJob::of_states(&node, &["thread"]);
    let verdict = settled(&node, job.ranks[0], "host-blocked");
    let threads = &verdict["processes"][0]["threads"];
    assert_eq!(column(threads, "name"), json!(["MainThread", "reader"]));
    assert_eq!(threads[0]["tid"], job.ranks[0]);
    assert!(std::fs::exists(format!("/proc/{}/task/{}", job.ranks[0], threads[1]["tid"])).unwrap());
    let source = std::fs::read_to_string("tests/programs/jobs.py").unwrap();
    let line = source.lines().position(|it| it.contains("os.read(os.pipe()")).unwrap() + 1;
    let frames = &threads[1]["frames"];
    assert_eq!([&frames[0]["function"], &frames[0]["line"]], [&json!("pipe"), &json!(line)]);
    assert_eq!([&frames[0]["is_library"], &frames[1]["is_library"]], [false, true]);
}

#[test]
fn any_process_of_a_job_stands_for_it_and_the_rank_that_is_behind_is_blamed() {
    let node = gpu_node().with_env("WORKERS", "2");
    let job = PythonJob::of_states(&node, &[WAITS, WAITS, WAITS, "gpu+pipe", WAITS]);
    outside_kernels(&node, 4);
    let verdict = settled(&node, job.ranks[0], "waiting-for-rank");
    assert_eq!(verdict["culprit_pids"], json!([job.ranks[3]]));
    mentions(&verdict["message"], "waits: 4 ranks have waited");
    mentions(
        &verdict["message"],
        &format!("in AllReduce for rank 3 (pid {}), which is in read()", job.ranks[3]),
    );
    let roles: Vec<_> =
        ["launcher"].into_iter().chain(["main", "worker", "worker"].repeat(5)).collect();
    assert_eq!(column(&verdict["processes"], "role"), json!(roles));
    let pids = column(&verdict["processes"], "pid");
    for other in [&pids[0], &pids[2]] {
        let again = settled(&node, other.as_u64().unwrap() as u32, "waiting-for-rank");
        assert_eq!(column(&again["processes"], "pid"), pids);
    }
    let text = whole_answer(&node, "--read-only", |_| true)
        .exits(1)
        .prints("10 workers of ranks 0-4, main")
        .stdout;
    let place = |heading| text.find(heading).unwrap_or_else(|| panic!("no {heading} in {text}"));
    assert!(place("), main thread: is in read()") < place("ranks 0-2, 4, main thread"));

    let snapshot = node.snapshot();
    let rank = process(&snapshot, job.ranks[3]);
    assert_eq!([&rank["rank"], &rank["parent_pid"]], [&json!(3), &pids[0]]);
    let [started, now] = [&rank["started"], &snapshot["time"]]
        .map(|it| humantime::parse_rfc3339(it.as_str().unwrap()).unwrap());
    assert!(now.duration_since(started).unwrap().as_secs() < 50);
}

#[test]
fn a_rank_that_writes_a_checkpoint_is_progressing_and_one_that_is_stopped_or_gone_is_a_hang() {
    let node = gpu_node();
    let job = PythonJob::of_states(&node, &[WAITS, "gpu+checkpoint"]);
    outside_kernels(&node, 1);
    mentions(&settled(&node, job.ranks[0], "progressing")["message"], "for rank 1");
    signal(job.ranks[1], Signal::STOP);
    let verdict = settled(&node, job.ranks[0], "waiting-for-rank");
    assert_eq!(
        [&verdict["culprit_pids"], &verdict["is_hung"]],
        [&json!([job.ranks[1]]), &json!(true)]
    );
    assert_eq!(verdict["next"][0], format!("gpudog signal {} --signal CONT", job.ranks[1]));
    signal(job.ranks[1], Signal::KILL);
    wait_until_gone(&job.ranks[1..]);
    mentions(
        &settled(&node, job.ranks[0], "waiting-for-rank")["message"],
        "1 rank of the job has ended",
    );
}

#[test]
fn a_kernel_is_hung_only_past_its_timeout_and_a_stopped_process_is_stopped() {
    let launcher = crate::outside::launcher(1);
    let (job, node) = (launcher.start_alone("other:50000 say sync"), &launcher.node);
    outside_kernels(node, 1);
    mentions(&settled(node, job.pid(), "progressing")["message"], "within its timeout of 30 s");
    node.configure("[thresholds]\nkernel-timeout = '200ms'");
    let verdict = settled(node, job.pid(), "kernel-hung");
    mentions(&verdict["message"], "is hung: other of launch_cuda");
    assert_eq!(verdict["processes"][0]["kernel"]["name"], "other");
    mentions(&json!(verdict["evidence"].to_string()), "it is not Python");
    signal(job.pid(), Signal::STOP);
    assert_eq!(settled(node, job.pid(), "stopped")["culprit_pids"], json!([job.pid()]));
}

#[test]
fn a_jupyter_servers_kernels_and_a_shells_commands_are_jobs_of_their_own() {
    let node = gpu_node();
    let script =
        "python3 tests/programs/jobs.py gpu+sleep & python3 tests/programs/jobs.py gpu+sleep";
    for command in [
        &["python3", "tests/programs/jobs.py", "notebooks", "gpu+sleep", "gpu+sleep"][..],
        &["sh", "-c", script],
    ] {
        let parent = PythonJob::start(node.program(command[0]).args(&command[1..]), 2);
        let jobs = node.json(&format!("why {} --for 500ms", parent.pid()), 0)["jobs"].take();
        let sizes: Vec<_> = items(&jobs).iter().map(|it| items(&it["processes"]).len()).collect();
        assert_eq!(sizes, [1, 1], "{jobs}");
    }
}

#[test]
fn a_wrappers_other_commands_are_no_ranks_and_are_not_blamed() {
    let node = gpu_node();
    let wrapped = |script: &str, count| {
        PythonJob::start(
            node.program("sh")
                .args(["-c", &format!("python3 tests/programs/jobs.py {script} | cat; :")])
                .env("RANK", "7")
                .env("MASTER_ADDR", "head"),
            count,
        )
    };
    let job = wrapped(&format!("launch {WAITS} gpu+pipe"), 2);
    outside_kernels(&node, 1);
    let verdict = settled(&node, job.ranks[0], "waiting-for-rank");
    assert_eq!(verdict["culprit_pids"], json!([job.ranks[1]]));
    let mains = items(&verdict["processes"]).iter().filter(|it| it["role"] == "main");
    assert_eq!(mains.count(), 2, "{verdict}");
}

#[test]
fn ranks_are_found_in_each_launchers_variables() {
    for (variables, rank) in [
        ("OMPI_COMM_WORLD_RANK=3", json!(3)),
        ("PMI_RANK=4 SLURM_PROCID=1", json!(4)),
        ("SLURM_PROCID=5 SLURM_NTASKS=8", json!(5)),
        ("SLURM_PROCID=0 SLURM_NTASKS=1", json!(null)),
        ("RANK=high", json!(null)),
    ] {
        let node = Node::real();
        let job =
            Running::start(node.program("env").args(variables.split(' ')).args(["sleep", "50"]));
        let is_asleep =
            || std::fs::read(format!("/proc/{}/comm", job.pid())).is_ok_and(|it| it == b"sleep\n");
        wait_for(|| is_asleep().then_some(()), || "its start".into());
        assert_eq!(
            process(&node.json(&format!("snapshot --pid {}", job.pid()), 0), job.pid())["rank"],
            rank
        );
    }
}

/// A node whose jobs' status port gives this answer.
fn with_status_port(answer: &str) -> Node {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let node = gpu_node().with_env("NCCL_RAS_ADDR", format!("localhost:{port}"));
    let path = node.set("answer", answer).path("answer");
    node.with_env("ANSWER", path)
}

pub const ANSWER: &str = r#"SERVER PROTOCOL 2
OK
OK
{"communicators": [{"hash": "0xbeef", "size": 3, "ranks": [
  {"rank": 0, "host": "127.0.0.1", "pid": OWN, "collective_counts": {"AllReduce": 6, "Send": 1}},
  {"rank": 1, "host": "192.0.2.7", "pid": 4242, "collective_counts": {"AllReduce": 5, "Send": 1}}
], "missing_ranks": [MISSING]}]}"#;

#[test]
fn nccls_counts_name_a_rank_on_another_host() {
    // NCCL leaves out the comma after `nvml_dev`.
    let dead = "{\"rank\": 2, \"host\": \"192.0.2.8\", \"pid\": 7, \"nvml_dev\": 0\n\"status\": {\"considered_dead\": true}}";
    for (missing, culprit, is_hung) in [
        ("", "rank 1 (pid 4242 on 192.0.2.7)", false),
        (dead, "for rank 2 (pid 7 on 192.0.2.8)", true),
    ] {
        let node = with_status_port(&ANSWER.replace("MISSING", missing));
        let job = PythonJob::of_states(&node, &["status_port+gpu+all_reduce"]);
        let verdict = settled(&node, job.ranks[0], "waiting-for-rank");
        mentions(&verdict["message"], culprit);
        mentions(&json!(verdict["evidence"].to_string()), "6 from rank 1; 7 from rank 0");
        assert_eq!([&verdict["culprit_pids"], &verdict["is_hung"]], [&json!([]), &json!(is_hung)]);
    }
}

#[test]
fn a_status_port_that_is_anothers_is_not_asked_and_a_bad_answer_is_named() {
    let node = with_status_port("");
    let [owner, other] =
        ["status_port+sleep", "sleep"].map(|it| PythonJob::of_states(&node, &[it]));
    settled(&node, other.ranks[0], "idle");
    assert!(!node.path("answer.asked").exists());
    for (answer, reason) in [
        ("ERROR: Unknown command\n".into(), "2.28.7"),
        ("{[".into(), "unknown form"),
        (" ".repeat(17 << 20), "16 MiB"),
        (String::new(), "no answer"),
    ] {
        node.set("answer", answer);
        let evidence = || {
            node.run(&format!("why {} --json", owner.ranks[0])).json()["jobs"][0]["evidence"]
                .to_string()
        };
        wait_for(|| evidence().contains(reason).then_some(()), evidence);
    }
}

#[test]
fn native_frames_are_asked_for_and_leave_the_process_running() {
    let node = Node::without_gpu();
    let job = PythonJob::of_states(&node, &["thread"]);
    let why = format!("why {} --native --for 300ms", job.ranks[0]);
    node.run(&format!("{why} --read-only")).refuses("--read-only");
    node.run("why --native").refuses("required");
    settled(&node, job.ranks[0], "host-blocked");
    let frames = node.json(&why, 1)["jobs"][0]["processes"][0]["threads"][1]["frames"].take();
    mentions(&frames[0]["file"], "libc");
    mentions(&frames[0]["function"], "read");
    assert_eq!(
        items(&frames).iter().find(|it| it["line"].is_number()).unwrap()["function"],
        "pipe"
    );

    for delay in (0..12).map(|step| 100 + 15 * step) {
        let _asking = node.start(&why);
        std::thread::sleep(std::time::Duration::from_millis(delay));
    }
    wait_for(|| (state(job.ranks[0]) == Some('S')).then_some(()), || "it to go on".into());
    settled(&node, job.ranks[0], "host-blocked");
}

#[test]
fn frames_are_bounded_text_with_no_variables_and_a_recording_has_paths_only_if_asked() {
    let node = Node::without_gpu();
    let job = PythonJob::of_states(&node, &["odd_names"]);
    let verdict = settled(&node, job.ranks[0], "idle");
    assert_eq!(items(&verdict["processes"][0]["threads"][0]["frames"]).len(), 128);
    let text =
        node.run(&format!("why {} --for 300ms", job.ranks[0])).prints(r"\u{1b}[2J\n.py").stdout;
    assert!(!text.contains('\x1b') && !verdict.to_string().contains("hunter2"));

    let (job, file) =
        (PythonJob::of_states(&node, &["file_lock"]), node.path("why.zst").display().to_string());
    settled(&node, job.ranks[0], "host-blocked");
    for (option, has_paths) in [("", false), ("--with-arguments", true)] {
        node.run(&format!("why {} --for 300ms --record {file} --force {option}", job.ranks[0]))
            .exits(1);
        let text = node.run(&format!("why --from {file}")).exits(1).prints("> file_lock").stdout;
        assert_eq!([text.contains("/data"), text.contains("programs/")], [has_paths; 2], "{text}");
    }
    node.run("why --from tests/recordings/version-1.jsonl.zst").refuses("holds no diagnosis");
}

#[test]
fn a_process_that_is_stuck_ends_or_may_not_be_read_holds_up_no_other() {
    let node = gpu_node();
    let [stuck, ending, other] = [0, 1, 2].map(|_| PythonJob::of_states(&node, &["pipe"]));
    let node = node.with_env("LD_PRELOAD", &*LOCKED_MAP);
    node.set(&format!("map_of_{}", stuck.ranks[0]), "hang");
    let asking = node.start(&format!(
        "why {},{},{} --json --for 4s",
        stuck.ranks[0], ending.ranks[0], other.ranks[0]
    ));
    std::thread::sleep(std::time::Duration::from_secs(2));
    drop(ending);
    let jobs = asking.finish().exits(1).json()["jobs"].take();
    assert_eq!(column(&jobs, "state"), json!(["host-blocked", "unknown", "unknown"]));
    mentions(&jobs[1]["processes"][0]["frames_missing"], "can't be read in time");
    mentions(&jobs[2]["message"], "has ended");

    node.configure("read-process-memory = false");
    let verdict = settled(&node, other.ranks[0], "host-blocked");
    mentions(&verdict["processes"][0]["frames_missing"], "read-process-memory");
    assert_eq!(verdict["processes"][0]["threads"][0]["frames"], json!([]));
    node.run("why 4194303").refuses("no process 4194303");
    node.run("why --job 77").refuses("no running process matches job 77");
    node.run("why --for 11m").refuses("10m");
    node.run("why").exits(0).prints("No job");
}

#[test]
fn with_several_jobs_every_verdict_comes_before_any_evidence() {
    let node = Node::real();
    let text = node.run("why --demo").exits(1).stdout;
    let (verdicts, _) = text.split_once("Evidence").unwrap();
    assert_eq!(verdicts.lines().filter(|it| it.starts_with("- ")).count(), 6, "{text}");
    assert!(verdicts.contains("6 jobs, the worst first\n- slurm 9920 is hung"), "{text}");
}
