//! Starts child processes that can't outlive their parent, such as the collector and workers.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{self, Resource, Rlimit, Signal};

use super::files::OWN_BINARY;

pub fn command(role: &str) -> Command {
    let mut command = Command::new(OWN_BINARY);
    tie_to_parent(command.arg0("gpudog").arg(role));
    command
}

/// The child gets pipes for input and output, and is killed when the spawning *thread* ends.
pub fn tie_to_parent(command: &mut Command) {
    let parent = process::getpid();
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let setup = move || {
        // A new session shields the child from the terminal's Ctrl-C and Ctrl-Z, so a watchdog
        // keeps counting while the front end is suspended.
        process::setsid()?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(setup) };
}

/// A child calls this first, and gets its pipe to the parent. Standard output is redirected to
/// standard error, so that a driver's or a kernel's `printf` can't garble the protocol.
pub fn init() -> io::Result<File> {
    rustix::thread::set_name(c"gpudog")?;
    // A faulting kernel on a CPU device is expected here, and its core would be large.
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let pipe = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok(pipe.into())
}

/// Ends the process without the drivers' exit handlers, which wait for running kernels.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no requirements.
    unsafe { libc::_exit(status) }
}

/// Flushes C's `printf` buffers, to which CUDA writes a kernel's output.
pub fn flush_c_output() {
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Whether this process ignores the signal, as it does SIGHUP under `nohup`.
pub fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new one the call changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
