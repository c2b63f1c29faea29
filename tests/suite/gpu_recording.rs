//! A recording and a history of a real NVIDIA GPU.

use std::path::Path;

use crate::gpu::idle_gpu;
use crate::history::{Kept, assert_names_the_leak, ended};
use crate::recordings::assert_replay_matches_doctor;
use crate::support::node::Node;
use crate::support::programs::Holder;
use crate::support::run;
use crate::support::terminal::{DOWN, RIGHT, Terminal};
use crate::support::training::PythonJob;
use crate::support::watched::Launcher;

/// With `GPUDOG_KEEP_IN` set it leaves its two files there, as `tests/recordings` has them.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_session_replays_without_the_gpu_as_it_was_seen() {
    let launcher = Launcher::cuda(idle_gpu());
    let (node, file) = (&launcher.node, launcher.node.path("session.jsonl.zst"));
    let mut terminal = Terminal::open(node, &format!("--yes --record {}", file.display()), 140, 44);
    terminal.shows("°C").press("l\r").shows("OVERDUE").press("a").shows("aborted at");
    terminal.press(&["l", &RIGHT.repeat(4), "\r"].concat()).shows("failed ");
    terminal.press(&["s3", DOWN, "1s\r"].concat()).shows("all freed");
    launcher.run("--timeout 1s", "other:9000 sync", 124);
    let holder = Holder::start(&Node::real().wrapped("prlimit --nofile=256"), "cuda", 10);
    terminal.shows("has room for").press("3/hold_contexts\rjp").shows("Pin threads").press("1\r");
    terminal.shows("to go ahead").press("y").shows("Moved ");
    std::thread::sleep(std::time::Duration::from_secs(2));
    let live_report = node.run("doctor --json").exits(0);
    std::thread::sleep(std::time::Duration::from_secs(2));
    drop(holder);
    terminal.press("q");
    assert_eq!(terminal.program.exit_status().code(), Some(0));

    if let Some(folder) = std::env::var_os("GPUDOG_KEEP_IN") {
        std::fs::copy(&file, Path::new(&folder).join("session.jsonl.zst")).unwrap();
        std::fs::write(Path::new(&folder).join("doctor.json"), &live_report.stdout).unwrap();
    }
    assert_replay_matches_doctor(file.to_str().unwrap(), &live_report.json());
}

/// It needs root. With `GPUDOG_KEEP_IN` set it leaves the folder there.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_history_names_a_pytorch_job_that_ran_out_of_gpu_memory() {
    let node = idle_gpu();
    let kept = Kept::start(&node, "");
    let mut job = PythonJob::of_pytorch(&node, "leak");
    assert_eq!(job.running.exit_status().code(), Some(1));
    let entry = ended(&node, job.pid(), |_| true);
    println!("{}", node.run("history").exits(0).stdout);
    assert_names_the_leak(&entry);
    if let Some(folder) = std::env::var_os("GPUDOG_KEEP_IN") {
        run(node.program("cp").arg("-r").arg(&kept.folder).arg(folder)).exits(0);
    }
}
