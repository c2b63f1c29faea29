//! However the dashboard ends, the terminal is restored and nothing is left running.

use rustix::process::Signal;

use crate::support::node::Node;
use crate::support::terminal::{DOWN, ENTER, RIGHT, Terminal};
use crate::support::{signal, state, wait_for, wait_for_descendants, wait_until_gone};

/// Starts a kernel in process, another in a worker, and a stress run. Returns the collector, then
/// the two workers.
fn start_three_jobs(terminal: &Terminal) -> Vec<u32> {
    terminal
        .shows("Stand-in")
        .press(&["l", DOWN, "10m", ENTER].concat())
        .shows_row(&["spin", "GPU", "of"]);
    terminal
        .press(&["l", RIGHT, RIGHT, RIGHT, DOWN, DOWN, "9m", ENTER].concat())
        .shows_row(&["runaway", "GPU", "running"]);
    terminal.press(&["s2", DOWN, "10m", ENTER].concat()).shows("2 of 2  holding");
    wait_for_descendants(terminal.program.pid(), 3)
}

#[test]
fn keys_and_signals_end_everything() {
    let ways: [fn(&Terminal); 4] = [
        |terminal| _ = terminal.press("q"),
        |terminal| _ = terminal.press("\x03"),
        |terminal| signal(terminal.program.pid(), Signal::TERM),
        |terminal| signal(terminal.program.pid(), Signal::HUP),
    ];
    for end in ways {
        let node = Node::stand_in(1);
        let mut terminal = Terminal::open(&node, "", 100, 30);
        let processes = start_three_jobs(&terminal);
        end(&terminal);
        assert_eq!(terminal.program.exit_status().code(), Some(0));
        terminal.wait_until_restored();
        wait_until_gone(&processes);
    }
}

#[test]
fn sigkill_ends_everything() {
    let node = Node::stand_in(1);
    let terminal = Terminal::open(&node, "", 100, 30);
    let processes = start_three_jobs(&terminal);
    signal(terminal.program.pid(), Signal::KILL);
    wait_until_gone(&processes);
}

#[test]
fn a_closed_terminal_ends_everything_with_or_without_sighup() {
    for controls_terminal in [true, false] {
        let node = Node::stand_in(1);
        let mut command = node.program("setsid");
        command.args(controls_terminal.then_some("--ctty")).arg(&node.binary);
        let mut terminal = Terminal::of(command, 100, 30);
        let processes = start_three_jobs(&terminal);
        terminal.hang_up();
        assert_eq!(terminal.program.exit_status().code(), Some(0));
        wait_until_gone(&processes);
    }
}

#[test]
fn ctrl_z_gives_the_terminal_back_until_it_is_resumed() {
    let node = Node::stand_in(1);
    let terminal = Terminal::open(&node, "", 100, 30);
    terminal.shows("Stand-in").press("\x1a").wait_until_restored();
    let pid = terminal.program.pid();
    wait_for(|| (state(pid) == Some('T')).then_some(()), || "it to stop".into());
    signal(pid, Signal::CONT);
    terminal.shows("Stand-in").press("?").shows("this help");
}

#[test]
fn a_dead_collector_is_replaced_and_its_jobs_end() {
    let node = Node::stand_in(1);
    let terminal = Terminal::open(&node, "", 120, 30);
    let processes = start_three_jobs(&terminal);
    signal(processes[0], Signal::KILL);
    terminal.shows("gpudog's collector failed").loses("holding");
    wait_until_gone(&processes);
    node.set("gpu0/temperature", "66");
    terminal.shows("66°C");
}

/// The binary has no way to be made to panic, so this test runs itself as the one that does.
#[test]
fn a_panic_restores_the_terminal_and_stays_readable() {
    if std::env::var_os("PANIC_ON_SCREEN").is_some() {
        // Forgotten, so that only the hook can restore it.
        std::mem::forget(gpudog::cli::terminal::Screen::enter().unwrap());
        panic!("the last words");
    }
    let mut itself = Node::real()
        .with_env("PANIC_ON_SCREEN", "1")
        .with_env("RUST_BACKTRACE", "0")
        .program("setsid");
    itself
        .arg("--ctty")
        .arg(std::env::current_exe().unwrap())
        .args(["--nocapture", "a_panic_restores"]);
    Terminal::of(itself, 100, 40).shows("the last words").shows("FAILED").wait_until_restored();
}
