//! The command line: one subcommand a file.

mod abort;
mod dashboard;
mod devices;
mod doctor;
mod fleet;
mod job;
mod launch;
mod output;
mod past;
mod pin;
mod record;
mod replay;
mod run;
mod serve;
mod service;
mod show;
mod snapshot;
mod stress;
pub mod terminal;
mod threads;
mod witness;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::{ArgMatches, Args, CommandFactory, Parser, Subcommand};

use crate::config::Config;
use crate::feed::{LONGEST_INTERVAL, Origin, Settings, collector};
use crate::findings::RuleName;
use crate::model::{Focus, Pid, Text, parse_duration};
use crate::runner::{offspring, worker};
use crate::session::Session;
use crate::sources::{Root, process_of, start_time};
use crate::story::Story;

const EXIT_STATUSES: &str = "\
Exit status:
  0    done, and nothing wrong
  1    a trial failed, stress met a ceiling or a leak, or doctor failed the node
  2    the job could not be done
  124  a kernel was stopped at its timeout
  130  aborted by the user";

#[derive(Clone, Copy)]
enum Exit {
    Done,
    ProblemFound,
    Impossible,
    TimedOut,
    Aborted,
    /// These are `run`'s, as with coreutils' `timeout`.
    RunFailed,
    UnusableProgram,
    NoProgram,
    Like(u8),
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Done => 0,
            Exit::ProblemFound => 1,
            Exit::Impossible => 2,
            Exit::TimedOut => 124,
            Exit::RunFailed => 125,
            Exit::UnusableProgram => 126,
            Exit::NoProgram => 127,
            Exit::Aborted => 130,
            Exit::Like(programs) => programs,
        })
    }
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
    /// Say what is wrong with this node, whose job it is, and what to type next
    Doctor(doctor::Options),
    /// Run a kernel under a timeout, once or as trials
    Launch(launch::Options),
    /// Run any CUDA or OpenCL program, time its kernels, and stop one that hangs
    Run(run::Options),
    /// Stop a kernel that another gpudog on this node has launched, or watches
    Abort(abort::Options),
    /// Create contexts until something stops it, and name what did
    Stress(stress::Options),
    /// Print each GPU under its NVML, CUDA and OpenCL numbers, and the safe way to choose it
    Devices,
    /// Print a map of the cores, and the threads that run and wait on them
    Threads(threads::Options),
    /// Confine a process's threads to some CPUs
    Pin(pin::Pin),
    /// Free processes' threads to the CPUs that their job was given
    Unpin(pin::Unpin),
    /// Record this node to a file, to look at later or elsewhere
    Record(record::Options),
    /// Open the dashboard on a recording
    Replay(replay::Options),
    /// Offer this node's metrics to Prometheus
    Serve(serve::Options),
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
    /// Time between samples, from 1ms to 1h
    #[arg(long, global = true, value_name = "TIME", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
    /// Watch this process as well as those on GPUs; may be repeated
    #[arg(long = "pid", global = true, value_name = "PID", value_delimiter = ',')]
    pids: Vec<u32>,
    /// How long a display's watchdog is assumed to let a kernel run
    #[arg(long, global = true, value_name = "TIME", default_value = "7s", value_parser = parse_duration)]
    display_watchdog: Duration,
    /// Leave out this rule's findings; may be repeated
    #[arg(long, global = true, value_name = "RULE", value_delimiter = ',')]
    silence: Vec<RuleName>,
    /// Read thresholds and silenced rules from this file [default: ~/.config/gpudog/config.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|&it| it <= LONGEST_INTERVAL)
        .ok_or("choose from 1ms to 1h".into())
}

impl Common {
    fn open(&self, threads: Focus) -> anyhow::Result<Session> {
        self.session(self.origin(), threads, &self.config()?)?.started()
    }

    fn config(&self) -> anyhow::Result<Config> {
        let mut config = Config::load(self.config.as_deref())?;
        config.silence.extend(&self.silence);
        Ok(config)
    }

    fn origin(&self) -> Origin {
        if self.demo { Origin::Demo(None) } else { Origin::ThisNode }
    }

    fn session(&self, origin: Origin, threads: Focus, config: &Config) -> anyhow::Result<Session> {
        Ok(Session::new(origin, self.settings(threads)?, Story::new(config), self.read_only))
    }

    fn settings(&self, threads: Focus) -> anyhow::Result<Settings> {
        let pids: Vec<Pid> = self.pids.iter().copied().map(Pid).collect();
        for &pid in pids.iter().filter(|_| !self.demo) {
            ensure!(
                start_time(&Root::configured(), pid).is_ok(),
                "there is no process {pid}, or it is hidden from this user. Check the pid."
            );
            if let Some(owner) = process_of(&Root::configured(), pid).filter(|&owner| owner != pid)
            {
                bail!(
                    "{pid} is a thread of process {owner}. Name that; pin and unpin take --thread {pid}."
                );
            }
        }
        let (interval, display_watchdog) = (self.interval, self.display_watchdog);
        Ok(Settings { interval, display_watchdog, pids, threads })
    }
}

pub fn main() -> ExitCode {
    // The program's own status may be 2, so `run` has another for gpudog's failures.
    let lenient = || Cli::command().ignore_errors(true).try_get_matches();
    let failure = || match lenient().as_ref().map(ArgMatches::subcommand_name) {
        Ok(Some("run")) => Exit::RunFailed,
        _ => Exit::Impossible,
    };
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            error.print().ok();
            return if error.use_stderr() { failure() } else { Exit::Done }.into();
        }
    };
    let exit = match dispatch(cli) {
        Ok(exit) => exit,
        Err(error) if error.is::<output::ClosedPipe>() => Exit::Done,
        Err(error) if error.is::<job::Interrupted>() => Exit::Aborted,
        Err(error) => {
            output::say(format_args!("gpudog: {}", Text::from(format!("{error:#}"))));
            failure()
        }
    };
    exit.into()
}

fn dispatch(Cli { command, dashboard, mut common }: Cli) -> anyhow::Result<Exit> {
    ensure!(
        command.is_none() || !(dashboard.nodes.are_named() || dashboard.record.is_some()),
        "--host, --hosts and --record are for the dashboard. For a command, use `ssh HOST gpudog COMMAND`."
    );
    let on_terminal = std::io::stdout().is_terminal() && !common.json;
    match command {
        Some(Command::Collector) => offspring::exit_at_once(collector::serve().is_err().into()),
        Some(Command::Worker) => Ok(worker::serve().map(|()| Exit::Done)?),
        Some(Command::Snapshot(options)) => block_on(snapshot::run(&options, &common)),
        Some(Command::Launch(options)) => block_on(launch::run(options, &common)),
        Some(Command::Run(options)) => run::run(&options, &common),
        Some(Command::Abort(options)) => block_on(abort::run(&options, &mut common)),
        Some(Command::Stress(options)) => block_on(stress::run(options, &common)),
        Some(Command::Doctor(options)) => block_on(doctor::run(&options, &mut common)),
        Some(Command::Devices) => block_on(devices::run(&common)),
        Some(Command::Threads(options)) => block_on(threads::run(&options, &mut common)),
        Some(Command::Pin(options)) => block_on(pin::pin(options, &mut common)),
        Some(Command::Unpin(options)) => block_on(pin::unpin(&options, &mut common)),
        Some(Command::Serve(options)) => block_on(serve::run(&options, &mut common)),
        Some(Command::Record(options)) => block_on(record::run(&options, &mut common)),
        Some(Command::Replay(options)) => {
            ensure!(
                on_terminal,
                "replay needs a terminal. Try `gpudog doctor --from FILE`, or `gpudog snapshot --from FILE`."
            );
            block_on(replay::run(&options, &common))
        }
        None if on_terminal => block_on(dashboard::run(&dashboard, &common)),
        None if dashboard.record.is_some() => {
            bail!(
                "--record is for the dashboard, which needs a terminal. Use `gpudog record FILE`."
            )
        }
        None if dashboard.nodes.are_named() => block_on(fleet::print(&dashboard.nodes, &common)),
        None => block_on(snapshot::run(&snapshot::Options::default(), &common)),
    }
}

fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start")?.block_on(command)
}
