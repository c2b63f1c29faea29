//! Builds the C programs and libraries that the tests need.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::node::Node;
use super::{Lines, Running, run};

fn build(source: &str, output: &str, options: &[&str]) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(output);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    // Another test process may be using the last build.
    let draft = path.with_extension(std::process::id().to_string());
    let mut compiler = Command::new("cc");
    compiler.args(["-O1", "-Wall", "-Wextra", source, "-o"]).arg(&draft).args(options);
    run(&mut compiler).exits(0);
    std::fs::rename(draft, &path).unwrap();
    path
}

fn library(source: &str, output: &str, option: &str) -> PathBuf {
    build(&format!("tests/stand_ins/{source}"), output, &["-shared", "-fPIC", option])
}

pub static NVML: LazyLock<PathBuf> = LazyLock::new(|| library("nvml.c", "nvml.so", "-pthread"));
pub static OLD_NVML: LazyLock<PathBuf> =
    LazyLock::new(|| library("nvml.c", "old-nvml.so", "-DOLD_DRIVER"));
pub static CUDA: LazyLock<PathBuf> = LazyLock::new(|| library("cuda.c", "cuda.so", "-pthread"));
static HOLD_CONTEXTS: LazyLock<PathBuf> =
    LazyLock::new(|| build("tests/programs/hold_contexts.c", "hold_contexts", &["-ldl"]));

/// Another program that holds contexts.
pub struct Holder {
    running: Running,
    lines: Lines,
}

impl Holder {
    pub fn start(node: &Node, api: &str, contexts: u32) -> Self {
        let mut running =
            Running::start(node.program(&*HOLD_CONTEXTS).args([api, &contexts.to_string()]));
        let mut lines = running.lines();
        assert_eq!(lines.next_line(), format!("held {contexts} error 0"));
        Self { running, lines }
    }

    pub fn pid(&self) -> u32 {
        self.running.pid()
    }

    /// Makes this many more, or as many as it can. Returns how many it then holds.
    pub fn change(&mut self, by: i32) -> u32 {
        writeln!(self.running.0.stdin.as_ref().unwrap(), "{by}").unwrap();
        self.lines.next_line().split(' ').nth(1).unwrap().parse().unwrap()
    }
}
