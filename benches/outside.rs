//! Measures what the view from outside costs a job and gpudog, and how promptly `attach` acts.
//! With the argument `stand-in` it needs no GPU, and then says nothing of a real driver's memory.

#[path = "../tests/suite/support/mod.rs"]
#[allow(dead_code, reason = "it needs only part of what the tests do")]
mod support;

use std::time::{Duration, Instant};

use support::Running;
use support::cost::{cpu_time, idle_gpu_name, median, process_tree, spread};
use support::node::Node;
use support::terminal::Terminal;
use support::unwatched::Attached;
use support::watched::Launcher;

const ROUNDS: usize = 15;
const SPAN: Duration = Duration::from_secs(10);

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

/// One process does all the rounds, which take turns, against drift.
fn slowdown(launcher: &Launcher) {
    let script =
        "spin:0:1000 sync say ".to_owned() + &"read spin:0:200000 sync say ".repeat(3 * ROUNDS);
    let mut job =
        Running::start(launcher.node.program(&launcher.program).args(script.split_whitespace()));
    let (mut lines, mut times) = (job.lines(), [const { Vec::new() }; 3]);
    lines.next_line();
    for round in 0..3 * ROUNDS {
        let _dashboard = (round % 3 == 1).then(|| dashboard(&launcher.node));
        let options = format!("{} --timeout 1s", job.pid());
        let _attached = (round % 3 == 2).then(|| Attached::start(&launcher.node, &options));
        let began = Instant::now();
        job.press_enter();
        lines.next_line();
        times[round % 3].push(milliseconds(began));
    }
    let [bare, shown, attached] = times.map(median);
    let [shown, attached] = [shown, attached].map(|it| 100.0 * (it / bare - 1.0));
    println!("200,000 launches: bare {bare:.0} ms, dashboard {shown:+.2}%, attach {attached:+.2}%");
}

fn dashboard(node: &Node) -> Terminal {
    let terminal = Terminal::open(node, "", 120, 40);
    terminal.shows("launch_cuda");
    terminal
}

fn cpu_of_tree(pid: u32) -> Duration {
    process_tree(pid).into_iter().map(cpu_time).sum()
}

/// In milliseconds a second, over `SPAN`.
fn rate(before: Duration, after: Duration) -> f64 {
    after.saturating_sub(before).div_duration_f64(SPAN) * 1e3
}

fn cost(launcher: &Launcher, what: &str, script: &str) {
    // The two dashboards run side by side, so that both see the same job and the same drift.
    let round = |_| {
        let _job = launcher.start_alone(script);
        let terminals = [false, true].map(|reads| {
            launcher.node.configure(format!("read-process-memory = {reads}"));
            dashboard(&launcher.node)
        });
        std::thread::sleep(Duration::from_secs(3));
        let used = || terminals.each_ref().map(|it| cpu_of_tree(it.program.pid()));
        let before = used();
        std::thread::sleep(SPAN);
        let after = used();
        (rate(before[0], after[0]), rate(before[1], after[1]))
    };
    let (off, on) = (0..3).map(round).unzip();
    let [off, on] = [off, on].map(median);
    let job = launcher.start_alone(script);
    let began = Instant::now();
    launcher.node.run("doctor").exits(0);
    let doctor = milliseconds(began);
    let attached = Attached::start(&launcher.node, &job.pid().to_string());
    let before = cpu_of_tree(attached.running.pid());
    std::thread::sleep(SPAN);
    let attach = rate(before, cpu_of_tree(attached.running.pid()));
    println!(
        "{what}: dashboard {off:.2} ms/s without reading and {on:.2} with, attach {attach:.1} ms/s, \
         doctor {doctor:.0} ms"
    );
}

/// On this program's clock, from the line that precedes the launch.
fn stopping(launcher: &Launcher) {
    const TIMEOUT_MS: f64 = 500.0;
    let trial = |_| {
        let script = "other:0 sync say read say other:30000 sync";
        let mut job =
            Running::start(launcher.node.program(&launcher.program).args(script.split(' ')));
        let mut lines = job.lines();
        lines.next_line();
        let options = format!("{} --timeout {TIMEOUT_MS}ms --on-timeout kill", job.pid());
        let mut attached = Attached::start(&launcher.node, &options);
        std::thread::sleep(Duration::from_millis(300));
        job.press_enter();
        lines.next_line();
        let launched = Instant::now();
        attached.messages.line_with("Killed");
        let signalled = milliseconds(launched) - TIMEOUT_MS;
        job.exit_status();
        (signalled, milliseconds(launched) - TIMEOUT_MS)
    };
    let (signalled, ended) = (0..10).map(trial).unzip();
    println!("ms from timeout to SIGKILL: {}; to its end: {}", spread(signalled), spread(ended));
}

fn main() {
    let node = if std::env::args().any(|it| it == "stand-in") {
        let node = Node::with_streams(1).with_command_buffers();
        node.set("cache/gpudog/proved-580.95-NVIDIA-Stand-in", "");
        node
    } else {
        let node = Node::real();
        node.run("doctor --active").exits(0).prints("seen rightly from outside");
        node
    };
    idle_gpu_name(&node);
    let launcher = Launcher::cuda(node);
    stopping(&launcher);
    slowdown(&launcher);
    cost(&launcher, "a launch-bound job", "other:0 say spin:0:2000000000");
    cost(&launcher, "a hung job", "other:40000 say sync");
}
