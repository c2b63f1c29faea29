//! Pauses one thread for a moment. Linux lets it go on if gpudog ends meanwhile.

#![allow(unsafe_code)]

use std::io;

use crate::model::Pid;

/// The thread goes on when this is dropped, which must be on the thread that made it.
pub struct Paused {
    tid: libc::pid_t,
    /// A signal that arrived meanwhile, and must still be delivered.
    signal: usize,
}

fn checked(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl Paused {
    /// It blocks while the thread is in an uninterruptible wait.
    pub fn new(tid: Pid) -> io::Result<Self> {
        let (tid, mut status) = (tid.0.cast_signed(), 0);
        // Unlike PTRACE_ATTACH, these send no SIGSTOP that could outlive gpudog.
        // SAFETY: the requests take no addresses, and `waitpid` writes only to `status`.
        unsafe {
            checked(libc::ptrace(libc::PTRACE_SEIZE, tid, 0usize, 0usize))?;
            let mut paused = Self { tid, signal: 0 };
            checked(libc::ptrace(libc::PTRACE_INTERRUPT, tid, 0usize, 0usize))?;
            checked(libc::waitpid(tid, &raw mut status, libc::__WALL).into())?;
            if libc::WIFSTOPPED(status) && status >> 16 == 0 {
                paused.signal = libc::WSTOPSIG(status) as usize;
            }
            Ok(paused)
        }
    }

    pub fn registers(&self) -> io::Result<libc::user_regs_struct> {
        // SAFETY: zeros are valid registers, and the call writes no more than their size.
        unsafe {
            let mut registers: libc::user_regs_struct = std::mem::zeroed();
            let (iov_base, iov_len) = ((&raw mut registers).cast(), size_of_val(&registers));
            let (mut place, set) = (libc::iovec { iov_base, iov_len }, libc::NT_PRSTATUS as usize);
            checked(libc::ptrace(libc::PTRACE_GETREGSET, self.tid, set, &raw mut place))?;
            Ok(registers)
        }
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        // SAFETY: the request takes no address.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.tid, 0usize, self.signal) };
    }
}
