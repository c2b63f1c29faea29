//! Measures the dashboard on a large node, and on a tenth of it: stand-in GPUs, and real processes.

#[path = "../tests/suite/support/mod.rs"]
#[allow(dead_code, reason = "it needs only part of what the tests do")]
mod support;

use std::fmt::Write;
use std::time::{Duration, Instant};

use support::cost::{Steady, spread};
use support::node::Node;
use support::programs::build;
use support::terminal::Terminal;
use support::{GIB, Running};

const GPUS: usize = 8;
const THREADS: usize = 50;
const KEYS: u32 = 60;

/// From a key until its whole frame has come. They come at all points of the interval.
fn answers_to_keys(terminal: &Terminal) -> String {
    let press = |number: u32| {
        std::thread::sleep(Duration::from_millis(67));
        let (opens, pressed) = (number.is_multiple_of(2), Instant::now());
        terminal.press(if opens { "/" } else { "\r" });
        let answered = terminal.received(|screen| screen.contains("filter: _") == opens);
        answered.duration_since(pressed).as_secs_f64() * 1e3
    };
    format!("ms to answer a key: {}", spread((0..KEYS).map(press).collect()))
}

fn measure(jobs: usize) {
    let (node, program) =
        (Node::stand_in(GPUS as u32), build("tests/programs/crowd.c", "crowd", &["-pthread"]));
    let sizes = [jobs, THREADS, 10 * jobs].map(|it| it.to_string());
    let mut crowd = Running::start(node.program(program).args(sizes));
    let (mut pids, mut lists) = (crowd.lines(), vec![String::new(); GPUS]);
    for job in 0..jobs {
        writeln!(lists[job % GPUS], "{} {}", pids.next_line(), 2 * GIB).unwrap();
    }
    for (gpu, list) in lists.iter().enumerate() {
        node.set(&format!("gpu{gpu}/compute"), list).set(&format!("gpu{gpu}/utilisation"), "90");
    }
    println!(
        "{GPUS} GPUs, {jobs} processes of {THREADS} threads on them, and {} others",
        10 * jobs
    );
    let terminal = Terminal::open(&node, "", 160, 50);
    terminal.shows("crowd");
    for (view, key, settling) in [("overview", "1", 90), ("Threads view", "4", 5)] {
        terminal.press(key);
        std::thread::sleep(Duration::from_secs(settling));
        println!("  {view}: {}", Steady::of(&terminal, Duration::from_secs(30)));
        println!("    {}", answers_to_keys(&terminal));
    }
}

fn main() {
    measure(20);
    measure(200);
}
