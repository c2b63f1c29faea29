//! Runs the program, and reads its processes' ledgers until it ends.

mod judge;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::callers::{Call, Callers};
use super::library::Library;
use super::process::{News, Process};
use super::program::Parent;
use super::tally::{Tally, list};
use super::timeouts::Timeouts;
use super::{Attempt, ledger, messages};
use crate::actions::affinity::Unpinner;
use crate::model::{CpuSet, Pid, ProcessId, Text};
use crate::os::{clock, process_tree, scheduler};
use crate::peers;
use crate::words::counted;
use judge::Followed;
use window::Window;

const TICK: Duration = Duration::from_millis(10);
const ROLL_CALL: Duration = Duration::from_millis(100);
const SEARCH: Duration = Duration::from_secs(2);
/// For a killed process to end. The driver can keep it for ever.
const DYING: Duration = Duration::from_secs(10);
const MAX_PROCESSES: usize = 4096;
/// Of each kind that stops nothing. The report has more.
const MAX_MESSAGES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OnTimeout {
    /// Say so, and go on
    Warn,
    /// Stop the kernel alone, so that the program's own wait returns an error
    Fail,
    /// End the process that owns the kernel
    Kill,
}

pub struct Policy {
    pub timeouts: Timeouts,
    pub on_timeout: OnTimeout,
    pub grace: Duration,
    /// Whether the program will be started again, so that nothing of it may be left.
    pub ends_tree: bool,
    pub unpins: bool,
}

pub struct Supervisor {
    parent: Parent,
    command: Command,
    pub policy: Policy,
    say: fn(&str),
    /// None where the program can't be watched.
    watching: Option<(Callers, Library)>,
    window: Arc<Window>,
    processes: Vec<Process>,
    followed: BTreeMap<(ProcessId, u64), Followed>,
    last_serial: u32,
    unwatched: BTreeSet<ProcessId>,
    has_loaded: bool,
    /// The CPUs that the program inherits.
    given: CpuSet,
    keeper: Unpinner,
    attempt: Attempt,
    pub tally: Tally,
}

impl Supervisor {
    /// `prepare` runs once signals are under control, and may start threads and children.
    pub fn new<T>(
        policy: Policy,
        mut command: Command,
        say: fn(&str),
        prepare: impl FnOnce(&mut Command) -> anyhow::Result<T>,
    ) -> anyhow::Result<(Self, T)> {
        let mut parent = Parent::new()?;
        let prepared = prepare(&mut command)?;
        parent.prepare(&mut command);
        let mut supervisor = Self {
            parent,
            command,
            policy,
            say,
            watching: None,
            window: Arc::default(),
            processes: Vec::new(),
            followed: BTreeMap::new(),
            last_serial: 0,
            unwatched: BTreeSet::new(),
            has_loaded: false,
            given: scheduler::affinity(Pid::own())?,
            keeper: Unpinner::default(),
            attempt: Attempt::default(),
            tally: Tally::default(),
        };
        if let Err(error) = supervisor.preload() {
            supervisor.admit(format!("gpudog can't preload its library: {error}."));
        } else if let Err(trouble) = peers::listen(Arc::clone(&supervisor.window)) {
            say(&trouble);
        }
        Ok((supervisor, prepared))
    }

    fn preload(&mut self) -> io::Result<()> {
        let (callers, library) = (Callers::listen()?, Library::place()?);
        let variable = std::ffi::OsStr::from_bytes(ledger::VARIABLE.to_bytes());
        self.command.env(variable, callers.orders(self.policy.on_timeout == OnTimeout::Fail));
        self.command.env("LD_PRELOAD", library.preload_list());
        // AddressSanitizer refuses to start behind a preloaded library, though this one is harmless.
        let mut asan = OsString::from("verify_asan_link_order=0");
        asan.extend(std::env::var_os("ASAN_OPTIONS").into_iter().flat_map(|own| [":".into(), own]));
        self.command.env("ASAN_OPTIONS", asan);
        self.watching = Some((callers, library));
        Ok(())
    }

    pub fn is_interrupted(&self) -> bool {
        self.parent.is_interrupted
    }

    fn admit(&mut self, blind_spot: String) {
        if !self.tally.blind_spots.contains(&blind_spot)
            && self.tally.blind_spots.len() < MAX_MESSAGES
        {
            (self.say)(&format!("not watched: {blind_spot}"));
            self.tally.blind_spots.push(blind_spot);
        }
    }

    /// The error is that the program could not be started.
    pub fn run(&mut self) -> io::Result<Attempt> {
        let began = Instant::now();
        let program = self.parent.start(&mut self.command)?;
        if !self.policy.ends_tree {
            Parent::let_go_of_streams().ok();
        }
        let (mut roll_call, mut search, mut give_up) = (began, began + SEARCH, None);
        let mut status = loop {
            let (status, now) = (self.parent.wait(TICK), Instant::now());
            self.read_ledgers();
            if status.is_some() || give_up.is_some_and(|at| now >= at) {
                break status;
            }
            let killed = self.judge();
            if self.attempt.has_killed && self.policy.ends_tree {
                break None;
            }
            give_up = give_up.or(killed.contains(&program).then_some(now + DYING));
            if now >= roll_call {
                roll_call = now + ROLL_CALL;
                self.close_where(|process| !process_tree::is_alive(process.id));
                self.show();
                if self.policy.unpins {
                    self.unpin();
                }
            }
            if now >= search {
                search = now + SEARCH;
                self.search_for_unwatched();
            }
        };
        self.attempt.elapsed = began.elapsed();
        if self.policy.ends_tree && (self.attempt.has_timed_out || self.attempt.has_killed) {
            let (ended, survivors) = self.parent.end_tree(DYING);
            status = status.or(ended).filter(|_| survivors.is_empty());
        }
        if status.is_none() {
            (self.say)(
                "a killed process will not end: the driver holds it, and its GPU may need a reset.",
            );
        }
        self.read_ledgers();
        self.search_for_unwatched();
        self.close_where(|_| true);
        self.show();
        self.attempt.was_aborted |= self.is_interrupted() && !status.is_some_and(|it| it.success());
        Ok(Attempt { status, ..std::mem::take(&mut self.attempt) })
    }

    fn read_ledgers(&mut self) {
        let calls = self.watching.as_mut().map(|(callers, _)| callers.take()).unwrap_or_default();
        for (pid, call) in calls {
            self.has_loaded = true;
            let ledger = match call {
                Call::Hello => continue,
                Call::Ledger(ledger) => ledger,
                Call::Failure => {
                    self.admit(format!(
                        "pid {pid} could not share 9 MiB with gpudog. Check `ulimit -f`, -n and -v."
                    ));
                    continue;
                }
            };
            let id = process_tree::identify(pid);
            // It has called `exec`, which ended the kernels of its old ledger.
            self.close_where(|process| process.id == id);
            if self.processes.len() < MAX_PROCESSES {
                self.processes.push(Process::new(id, ledger));
            } else {
                self.admit(format!("over {MAX_PROCESSES} processes use a device at once."));
            }
        }
        for index in 0..self.processes.len() {
            self.read(index);
        }
    }

    fn read(&mut self, index: usize) {
        let process = &mut self.processes[index];
        process.read_board();
        let id = process.id;
        for news in process.take_news(clock::now()) {
            self.hear(id, news);
        }
    }

    fn hear(&mut self, process: ProcessId, news: News) {
        let tally = &mut self.tally;
        let (earlier, message) = match news {
            News::Created(device) => {
                self.attempt.gpus.extend(device.gpu.clone());
                if tally.devices.len() < ledger::MAX_DEVICES || tally.devices.contains_key(&device)
                {
                    *tally.devices.entry(device).or_default() += 1;
                }
                return;
            }
            News::Hopped(hop) => {
                let message = messages::hopped(process.pid, &hop);
                (list(&mut tally.hops, (process.pid, hop)), message)
            }
            News::NotCreated(refusal) => {
                let message = messages::not_created(&refusal);
                (list(&mut tally.refusals, refusal), message)
            }
            News::KernelFailed(failure) => {
                let message = messages::kernel_failed(&failure);
                self.attempt.fault.get_or_insert(failure.fault.clone());
                (list(&mut tally.kernel_failures, failure), message)
            }
            News::UnknownDriver(call) => {
                return self
                    .admit(format!("this driver's {call} is missing, or newer than gpudog."));
            }
            News::TrapFailed => {
                self.give_up_on_traps(process);
                (0, "the driver would not load the kernel that stops the others.".to_owned())
            }
        };
        if earlier < MAX_MESSAGES {
            (self.say)(&message);
        }
    }

    fn close_where(&mut self, has_ended: impl Fn(&Process) -> bool) {
        for index in (0..self.processes.len()).rev() {
            if has_ended(&self.processes[index]) {
                self.read(index);
                let process = self.processes.remove(index);
                let followed: Vec<_> =
                    self.followed.extract_if(.., |(id, _), _| *id == process.id).collect();
                for (_, ended) in followed {
                    self.conclude(ended);
                }
                let (launches, longest) = process.close(&mut self.tally);
                self.attempt.launches = self.attempt.launches.saturating_add(launches);
                self.attempt.longest = self.attempt.longest.max(longest);
            }
        }
    }

    fn unpin(&mut self) {
        let tree = self.parent.tree();
        for moved in self.keeper.sweep(tree.into_iter().map(|process| (process, &self.given))) {
            match moved.refusal {
                None => self.tally.threads_unpinned += 1,
                Some(why) => self.admit(format!(
                    "a thread of pid {} stays pinned: {why}.",
                    moved.step.process.pid
                )),
            }
        }
    }

    fn search_for_unwatched(&mut self) {
        if self.watching.is_none() {
            return;
        }
        let tree = self.parent.tree();
        self.unwatched.retain(|process| tree.contains(process));
        let is_known = |this: &Self, id| {
            this.unwatched.contains(id) || this.processes.iter().any(|it| it.id == *id)
        };
        let holders: Vec<_> = tree
            .iter()
            .filter(|&id| !is_known(self, id))
            .map(|id| (id, process_tree::contexts(id.pid)))
            .collect();
        // A ledger comes before the first context, so any that is owed has come by now.
        self.read_ledgers();
        if !self.has_loaded {
            let program = self.command.get_program().display().to_string();
            self.admit(format!(
                "{} did not load gpudog's library. It is static, setuid or 32-bit.",
                Text::from(program)
            ));
        }
        for (id, contexts) in holders {
            if contexts > 0 && self.has_loaded && !is_known(self, id) {
                self.unwatched.insert(*id);
                self.admit(format!(
                    "pid {} has {} that gpudog did not see made. It may have dropped LD_PRELOAD.",
                    id.pid,
                    counted(contexts, "context"),
                ));
            }
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        peers::withdraw();
    }
}
