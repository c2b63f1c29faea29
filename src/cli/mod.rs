//! The command line: one subcommand a file.

mod abort;
mod dashboard;
mod job;
mod launch;
mod output;
mod snapshot;
mod stress;
mod terminal;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, Parser, Subcommand};

use crate::feed::{Settings, collector};
use crate::model::{Pid, Text, ThreadFocus, parse_duration};
use crate::runner::{offspring, worker};
use crate::session::Session;
use crate::sources::{Root, start_time};

const EXIT_STATUSES: &str = "\
Exit status:
  0    done, and nothing wrong
  1    a trial failed, or stress met a ceiling or a leak
  2    the job could not be done
  124  a kernel was stopped at its timeout
  130  aborted by the user";

#[derive(Clone, Copy)]
enum Exit {
    Done = 0,
    ProblemFound = 1,
    Impossible = 2,
    TimedOut = 124,
    Aborted = 130,
}

/// A terminal dashboard and watchdog for GPU nodes
///
/// With no command it opens the dashboard, or prints one snapshot if its output is not a terminal.
#[derive(Parser)]
#[command(name = "gpudog", version, after_help = EXIT_STATUSES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    dashboard: dashboard::Options,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Print the GPUs, their processes and contexts, running kernels and findings
    Snapshot(snapshot::Options),
    /// Run a kernel under a timeout, once or as trials
    Launch(launch::Options),
    /// Stop a kernel that another gpudog on this node has launched
    Abort(abort::Options),
    /// Create contexts until something stops it, and name what did
    Stress(stress::Options),
    #[command(name = collector::ROLE, hide = true)]
    Collector,
    #[command(name = worker::ROLE, hide = true)]
    Worker,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
struct Common {
    /// Show a simulated node of eight GPUs
    #[arg(long, global = true)]
    demo: bool,
    /// Refuse every action
    #[arg(long, global = true)]
    read_only: bool,
    /// Put work on a GPU without asking, even one that others use
    #[arg(long, short, global = true)]
    yes: bool,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Time between samples, from 10ms to 1h
    #[arg(long, global = true, value_name = "TIME", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
    /// Watch this process as well as those on GPUs; may be repeated
    #[arg(long = "pid", global = true, value_name = "PID", value_delimiter = ',')]
    pids: Vec<u32>,
    /// How long a display's watchdog is assumed to let a kernel run
    #[arg(long, global = true, value_name = "TIME", default_value = "7s", value_parser = parse_duration)]
    display_watchdog: Duration,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(10)..=Duration::from_hours(1);
    Some(parse_duration(text)?)
        .filter(|it| allowed.contains(it))
        .ok_or("choose from 10ms to 1h".into())
}

impl Common {
    fn open(&self, threads: ThreadFocus) -> anyhow::Result<Session> {
        let pids: Vec<Pid> = self.pids.iter().copied().map(Pid).collect();
        for &pid in pids.iter().filter(|_| !self.demo) {
            ensure!(
                start_time(&Root::configured(), pid).is_ok(),
                "there is no process {pid}, or it is hidden from this user. Check --pid."
            );
        }
        let (interval, display_watchdog) = (self.interval, self.display_watchdog);
        Session::open(
            Settings { interval, display_watchdog, pids, threads },
            self.demo,
            self.read_only,
        )
    }
}

pub fn main() -> ExitCode {
    let exit = match run(Cli::parse()) {
        Ok(exit) => exit,
        Err(error) if error.is::<output::ClosedPipe>() => Exit::Done,
        Err(error) if error.is::<job::Interrupted>() => Exit::Aborted,
        Err(error) => {
            output::say(format_args!("gpudog: {}", Text::from(format!("{error:#}"))));
            Exit::Impossible
        }
    };
    ExitCode::from(exit as u8)
}

fn run(Cli { command, dashboard, mut common }: Cli) -> anyhow::Result<Exit> {
    let on_terminal = std::io::stdout().is_terminal() && !common.json;
    match command {
        Some(Command::Collector) => offspring::exit_at_once(collector::serve().is_err().into()),
        Some(Command::Worker) => Ok(worker::serve().map(|()| Exit::Done)?),
        Some(Command::Snapshot(options)) => block_on(snapshot::run(&options, &common)),
        Some(Command::Launch(options)) => block_on(launch::run(options, &common)),
        Some(Command::Abort(options)) => block_on(abort::run(&options, &mut common)),
        Some(Command::Stress(options)) => block_on(stress::run(options, &common)),
        None if on_terminal => block_on(dashboard::run(&dashboard, &common)),
        None => block_on(snapshot::run(&snapshot::Options::default(), &common)),
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<Exit>>) -> anyhow::Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start")?.block_on(command)
}
