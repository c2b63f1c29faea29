//! Tells a signal that was sent to gpudog alone from one that was sent to its whole group.
//!
//! The program has had the second kind already, and the two look alike. So an idle process stands
//! in the group, and says which signals have reached it too.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::model::Pid;
use crate::os::process_tree;

pub struct Echo {
    line: UnixStream,
    /// A bit for each signal that it has had, and that gpudog has not yet asked about.
    heard: u128,
}

/// The next signal on a `signalfd`, with its sender.
pub fn next_signal(mut signals: &File) -> Option<(i32, Pid)> {
    let mut record = [0; size_of::<libc::signalfd_siginfo>()];
    signals.read_exact(&mut record).ok()?;
    let [signal, _, _, sender]: [i32; 4] = bytemuck::pod_read_unaligned(&record[..16]);
    Some((signal, Pid(sender.cast_unsigned())))
}

impl Echo {
    /// gpudog must have only one thread so far, and the signals must be blocked.
    pub fn start(signals: &File) -> io::Result<Self> {
        let (line, other_end) = UnixStream::pair()?;
        line.set_read_timeout(Some(Duration::from_secs(1)))?;
        // SAFETY: with one thread, the child may do anything. It never returns.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => listen(signals, &other_end),
            _ => Ok(Self { line, heard: 0 }),
        }
    }

    pub fn has_had(&mut self, signal: i32) -> bool {
        let mut news = [0; 16];
        if self.line.write_all(b"?").and_then(|()| self.line.read_exact(&mut news)).is_ok() {
            self.heard |= u128::from_ne_bytes(news);
        }
        let before = self.heard;
        self.heard &= !(1 << signal);
        self.heard != before
    }
}

/// It ends when gpudog does, which closes the line.
fn listen(signals: &File, mut line: &UnixStream) -> ! {
    // Or `pkill gpudog` would look like a signal to the group.
    rustix::thread::set_name(c"signal-echo").ok();
    for descriptor in process_tree::own_descriptors() {
        if descriptor != signals.as_raw_fd() && descriptor != line.as_raw_fd() {
            // SAFETY: nothing in this process uses it again.
            unsafe { libc::close(descriptor) };
        }
    }
    while line.read_exact(&mut [0]).is_ok() {
        let heard =
            std::iter::from_fn(|| next_signal(signals)).fold(0u128, |all, (it, _)| all | 1 << it);
        line.write_all(&heard.to_ne_bytes()).ok();
    }
    crate::os::child::exit_now(0)
}
