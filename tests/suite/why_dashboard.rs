//! Jobs' trees and verdicts in the dashboard.

use crate::support::node::Node;
use crate::support::terminal::{ENTER, ESCAPE, Terminal};
use crate::support::training::PythonJob;
use crate::why::{WAITS, gpu_node};

#[test]
fn the_dashboard_shows_the_tree_and_e_says_why_also_in_a_replay() {
    let node = gpu_node();
    node.configure("[thresholds]\ncollective-timeout = '100ms'");
    let job = PythonJob::of_states(&node, &[WAITS, "gpu+pipe"]);
    let file = node.path("seen.zst").display().to_string();
    let mut terminal = Terminal::open(&node, &format!("--read-only --record {file}"), 170, 40);
    terminal
        .shows_row(&["hung", "2", "ranks"])
        .shows(&format!("└ {}", job.ranks[1]))
        .shows("e: why");
    terminal.press("e").shows("which is in read() on a pipe").shows("> pipe");
    terminal.press(ESCAPE).loses("Evidence").resize(170, 9);
    terminal.loses("└ ").shows("2 ranks").press("q");
    assert!(terminal.program.exit_status().success());

    let replay = Terminal::open(&node, &format!("replay {file}"), 170, 40);
    replay
        .shows("1 Overview")
        .press(">6")
        .shows("which is in read()")
        .press(ENTER)
        .shows("> pipe  jobs.py");
}

#[test]
fn ranks_keep_their_numbers_where_the_job_column_does_not_fit() {
    let node = gpu_node();
    let _job = PythonJob::of_states(&node, &[WAITS, "gpu+pipe"]);
    let terminal = Terminal::open(&node, "", 80, 24);
    terminal.shows_row(&["├", "AllReduce", "rank", "0:"]);
    terminal.resize(170, 24);
    terminal.loses("rank 0:").shows_row(&["├", "rank", "0"]);
}

#[test]
fn a_verdict_that_is_longer_than_the_panel_of_events_is_cut_and_not_left_out() {
    let node = gpu_node();
    let mut job = node.program("python3");
    job.args(["tests/programs/jobs.py", "launch", WAITS, "gpu+fifo"]);
    let _job = PythonJob::start(job.env("FILE", node.path(&"x".repeat(240))), 2);
    let terminal = Terminal::open(&node, "", 132, 30);
    terminal.shows("2 ranks").shows("nccl AllReduce").press("e").shows("Evidence").press(ESCAPE);
    terminal.loses("Evidence").shows("more lines: press 6");
}

#[test]
fn a_users_own_binding_of_e_stays() {
    let node = Node::real();
    node.configure("[keys]\nlaunch = 'e'");
    let terminal = Terminal::open(&node, "--demo", 170, 40);
    terminal.shows("e launch").loses("why").press("e").shows("Launch a kernel");
}
