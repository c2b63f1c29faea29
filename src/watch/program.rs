//! Starts the program, and stands between it and the shell without either noticing.
//!
//! The program stays in gpudog's process group, so the terminal treats it as it would alone.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, c_int};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Resource, Rlimit};

use super::echo::{Echo, next_signal};
use crate::model::{Pid, ProcessId};
use crate::os::{pidfd, process_tree};

const JOB_CONTROL: [c_int; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime changes that before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note() {
        WAS_SIGPIPE_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
    }
    note
};

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new one the call changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Takes over gpudog's signals. It must be made before any thread is.
pub struct Parent {
    signals: File,
    echo: Echo,
    inherited_mask: libc::sigset_t,
    inherited_sigchld: libc::sighandler_t,
    /// Children that are not the program's: the shell's, from before `exec`, and gpudog's own.
    strangers: Vec<Pid>,
    child: Option<Pid>,
    is_child_stopped: bool,
    /// A request to stop, which gpudog follows only if the program does.
    stop_request: Option<c_int>,
    /// Whether someone has asked the program to end.
    pub is_interrupted: bool,
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: zeros are an empty set, and `sigaddset` refuses what is no signal.
    unsafe {
        let mut set = std::mem::zeroed();
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&raw mut set, signal));
        set
    }
}

/// Lets one signal have its default effect on this process.
fn suffer(signal: c_int) {
    let (set, mut before) = (set_of([signal]), set_of([]));
    // SAFETY: they change only this process's handling of a signal, which has no handler.
    unsafe {
        let disposition = libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const set, &raw mut before);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
        libc::signal(signal, disposition);
    }
}

/// Dies by the signal that the program died by, as a shell's loop looks for that. Otherwise
/// returns its exit code.
pub fn end_like(status: ExitStatus) -> u8 {
    if let Some(signal) = status.signal() {
        process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).ok();
        suffer(signal);
    }
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(0) as u8
}

impl Parent {
    pub fn new() -> io::Result<Self> {
        let usual = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGCHLD, SIGCONT];
        let others = [
            libc::SIGUSR1,
            libc::SIGUSR2,
            libc::SIGALRM,
            libc::SIGWINCH,
            libc::SIGABRT,
            libc::SIGPWR,
        ];
        let realtime = libc::SIGRTMIN()..=libc::SIGRTMAX();
        let set = set_of(usual.into_iter().chain(others).chain(JOB_CONTROL).chain(realtime));
        let mut inherited_mask = set_of([]);
        // Orphans then stay in the tree, where they can be found.
        process::set_child_subreaper(Some(process::getpid()))?;
        // SAFETY: the sets are valid, and the new descriptor has no other owner.
        let (signals, inherited_sigchld) = unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, &raw mut inherited_mask);
            let descriptor =
                libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
            if descriptor < 0 {
                return Err(io::Error::last_os_error());
            }
            (File::from_raw_fd(descriptor), libc::signal(SIGCHLD, libc::SIG_DFL))
        };
        Ok(Self {
            echo: Echo::start(&signals)?,
            signals,
            inherited_mask,
            inherited_sigchld,
            strangers: Vec::new(),
            child: None,
            is_child_stopped: false,
            stop_request: None,
            is_interrupted: false,
        })
    }

    /// Call it on the same command only once.
    pub fn prepare(&mut self, command: &mut Command) {
        let (mask, sigchld) = (self.inherited_mask, self.inherited_sigchld);
        let restore = move || {
            // SAFETY: these calls are safe between `fork` and `exec`.
            unsafe {
                libc::signal(SIGCHLD, sigchld);
                if WAS_SIGPIPE_IGNORED.load(Ordering::Relaxed) {
                    libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                }
                libc::sigprocmask(libc::SIG_SETMASK, &raw const mask, std::ptr::null_mut());
            }
            Ok(())
        };
        // SAFETY: the closure makes only system calls.
        unsafe { command.pre_exec(restore) };
        self.strangers = process_tree::children(Pid::own());
    }

    pub fn start(&mut self, command: &mut Command) -> io::Result<Pid> {
        self.is_child_stopped = false;
        Ok(*self.child.insert(Pid(command.spawn()?.id())))
    }

    /// After the last start, so that whoever is at the other end of a pipe sees the program close it.
    pub fn let_go_of_streams() -> io::Result<()> {
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&nothing)?;
        Ok(rustix::stdio::dup2_stdout(&nothing)?)
    }

    /// The program and all that it has started.
    pub fn tree(&self) -> Vec<ProcessId> {
        let mut roots = process_tree::children(Pid::own());
        roots.retain(|pid| !self.strangers.contains(pid));
        process_tree::with_descendants(roots)
    }

    /// Passes signals on for up to `patience`. Returns the program's status once it has ended.
    pub fn wait(&mut self, patience: Duration) -> Option<ExitStatus> {
        let patience = Timespec::try_from(patience).unwrap_or_default();
        if poll(&mut [PollFd::new(&self.signals, PollFlags::IN)], Some(&patience)) != Ok(1) {
            return None;
        }
        while let Some((signal, sender)) = next_signal(&self.signals) {
            self.hear(signal, sender);
        }
        let status = self.reap();
        if let Some(signal) = self.stop_request.take_if(|_| self.is_child_stopped) {
            suffer(signal);
            self.is_child_stopped = false;
        }
        status
    }

    fn hear(&mut self, signal: c_int, sender: Pid) {
        match signal {
            SIGCHLD => return,
            SIGHUP | SIGINT | SIGQUIT | SIGTERM => self.is_interrupted |= !is_ignored(signal),
            SIGCONT => self.stop_request = None,
            _ if JOB_CONTROL.contains(&signal) => self.stop_request = Some(signal),
            _ => {}
        }
        let was_to_group = self.echo.has_had(signal);
        let Some(child) = self.child else { return };
        let group = process::getpgid(process::Pid::from_raw(child.0.cast_signed()));
        let has_had_it = was_to_group && group == Ok(process::getpgrp());
        // What the program sends to its parent is not meant for itself.
        if !has_had_it && !process_tree::is_descendant(sender) {
            // SAFETY: it has no requirements. The child is unreaped, so its pid is still its own.
            unsafe { libc::kill(child.0.cast_signed(), signal) };
        }
    }

    fn reap(&mut self) -> Option<ExitStatus> {
        // Not other threads' children: the collector is reaped by its own.
        let options = libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED | libc::__WNOTHREAD;
        let (mut raw, mut ended) = (0, None);
        // SAFETY: it only writes the status.
        while let pid @ 1.. = unsafe { libc::waitpid(-1, &raw mut raw, options) } {
            let status = ExitStatus::from_raw(raw);
            if self.child == Some(Pid(pid.cast_unsigned())) {
                self.is_child_stopped = status.stopped_signal().is_some();
                if !self.is_child_stopped && !status.continued() {
                    (self.child, ended) = (None, Some(status));
                }
            }
        }
        ended
    }

    /// Kills until none is left, or time is up. Returns the program's status if it has now ended,
    /// and those that would not.
    pub fn end_tree(&mut self, patience: Duration) -> (Option<ExitStatus>, Vec<ProcessId>) {
        let (deadline, mut status) = (Instant::now() + patience, None);
        loop {
            let left = self.tree();
            if (left.is_empty() && self.child.is_none()) || Instant::now() >= deadline {
                return (status, left);
            }
            for process in left {
                pidfd::kill_own(process).ok();
            }
            status = self.wait(Duration::from_millis(10)).or(status);
        }
    }
}
