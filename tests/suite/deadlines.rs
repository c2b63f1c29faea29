//! Checks that the tests' waits have deadlines, and that those work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::support::{Lines, Running, wait_for_descendants, wait_until_gone};

const BLOCKING_CALLS: [&str; 18] = [
    ".accept()",
    ".incoming()",
    ".join()",
    ".output()",
    ".read_exact(",
    ".read_line(",
    ".read_to_end(",
    ".read_to_string(",
    ".recv()",
    ".status()",
    ".stderr.take()",
    ".stdout.take()",
    ".wait()",
    ".wait_with_output()",
    "BufReader",
    "Stream::connect(",
    "io::read_to_string(",
    "loop {",
];

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|it| it == "rs")).collect()
}

#[test]
fn no_test_makes_a_blocking_call_outside_the_wait_helpers() {
    let mut files = rust_files("tests".as_ref());
    assert!(files.iter().any(|path| path.ends_with("support/wait.rs")), "{files:?}");
    files.retain(|path| !path.ends_with("support/wait.rs") && !path.ends_with("deadlines.rs"));
    let mut found = Vec::new();
    for path in files {
        let (text, mut previous) = (std::fs::read_to_string(&path).unwrap(), "");
        for (line, number) in text.lines().zip(1..) {
            let is_explained = previous.trim_start().starts_with("// Needs no deadline: ");
            if !is_explained && BLOCKING_CALLS.iter().any(|call| line.contains(call)) {
                found.push(format!("{}:{number}: {}", path.display(), line.trim()));
            }
            previous = line;
        }
    }
    assert!(found.is_empty(), "use the helpers in support/wait.rs:\n{}", found.join("\n"));
}

#[test]
fn a_read_that_times_out_names_the_program_and_kills_its_process_tree() {
    let reads: [fn(Lines) -> String; 2] = [|mut lines| lines.line_with("never"), Lines::rest];
    for script in ["sleep 600; :", "sleep 600 & while :; do echo noise; done"] {
        for read in reads {
            let mut program = Running::start(Command::new("sh").args(["-c", script]));
            let processes = [program.pid(), wait_for_descendants(program.pid(), 1)[0]];
            let lines = program.lines().with_timeout(Duration::from_millis(20));
            let failure = catch_unwind(AssertUnwindSafe(move || (program, read(lines)).1));
            let message = failure.unwrap_err().downcast::<String>().unwrap();
            assert!(message.starts_with("timed out") && message.contains(script), "{message}");
            wait_until_gone(&processes);
        }
    }
}
