//! Measures, on a real GPU, what `gpudog run` costs and how well it times.

#[path = "../tests/suite/support/mod.rs"]
#[allow(dead_code, reason = "it needs only part of what the tests do")]
mod support;

use std::io::{BufRead, BufReader, Write};
use std::time::Instant;

use support::cost::{idle_gpu_name, median, spread};
use support::node::Node;
use support::watched::Launcher;
use support::{Running, number};

/// Two starts of one program differ by a few percent, so there are several of each.
const COPIES: usize = 4;
const ROUNDS: usize = 9;

/// All copies stay alive and take turns, against drift.
fn overhead(node: &Node) {
    const LOOPS: &str = "tests/programs/timed_loops.py";
    let start = |index: usize| match index % 2 {
        0 => Running::start(node.program("python3").arg(LOOPS)),
        _ => node.start(&format!("run --timeout 2s -- python3 {LOOPS}")),
    };
    let mut copies: Vec<_> = (0..2 * COPIES).map(start).map(|mut it| (it.lines(), it)).collect();
    for (lines, _) in &mut copies {
        assert_eq!(lines.next_line(), "ready");
    }
    for workload in ["add", "layers", "train"] {
        let mut times = vec![Vec::new(); copies.len()];
        for _ in 0..ROUNDS {
            for ((lines, copy), times) in copies.iter_mut().zip(&mut times) {
                writeln!(copy.0.stdin.as_ref().expect("it is a pipe"), "{workload}").unwrap();
                times.push(lines.next_line().parse().unwrap());
            }
        }
        let each: Vec<f64> = times.into_iter().map(median).collect();
        let [bare, watched] =
            [0, 1].map(|kind| median(each.iter().copied().skip(kind).step_by(2).collect()));
        let percent = 100.0 * (watched / bare - 1.0);
        println!(
            "{workload}: bare {bare:.2} µs, watched {watched:.2} µs, {percent:+.1}%; copies {each:.2?}"
        );
    }
    for (_, copy) in &mut copies {
        copy.0.stdin = None;
    }
    for (_, copy) in &mut copies {
        copy.exit_status();
    }
}

/// On this program's clock: from the line that precedes a launch to gpudog's line about it.
fn noticing(api: &str, launcher: &Launcher) {
    const TIMEOUT_MS: f64 = 100.0;
    const TRIALS: usize = 10;
    let script = "spin sync ".to_owned() + &"say spin:150 sync sleep:7 ".repeat(TRIALS);
    let mut job = launcher.start(&format!("--timeout {TIMEOUT_MS}ms --on-timeout warn"), &script);
    let (mut launches, messages) = (job.lines(), BufReader::new(job.0.stderr.take().unwrap()));
    let mut timeouts =
        messages.lines().map_while(Result::ok).filter(|line| line.contains("timeout:"));
    let late = |_| {
        launches.next_line();
        let launched = Instant::now();
        timeouts.next().expect("every kernel is overdue");
        launched.elapsed().as_secs_f64() * 1e3 - TIMEOUT_MS
    };
    let late: Vec<f64> = (0..TRIALS).map(late).collect();
    println!("{api}: ms from timeout to message: {}", spread(late));
    job.exit_status();
}

fn accuracy(api: &str, launcher: &Launcher) {
    let (_, report) = launcher.run("", &"spin:50:2 sync sleep:3 ".repeat(10), 0);
    let [mean, longest] = ["mean_ms", "max_ms"].map(|field| number(&report["kernels"][0][field]));
    println!("{api}: 20 kernels of 50 ms: mean {mean:.2} ms, longest {longest:.2} ms");
}

fn main() {
    let node = Node::real();
    idle_gpu_name(&node);
    overhead(&node);
    for (api, launcher) in
        [("cuda", Launcher::cuda(Node::real())), ("opencl", Launcher::opencl(Node::real()))]
    {
        noticing(api, &launcher);
        accuracy(api, &launcher);
    }
}
