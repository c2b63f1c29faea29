//! Tells a signal that was sent to gpudog alone from one that was sent to its whole group.
//!
//! The program has already received the second kind, and the two look alike. So an idle process
//! sits in the group and reports which signals reached it too.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::model::Pid;
use crate::os::process_tree;

pub struct GroupProbe {
    socket: UnixStream,
    /// A bit for each signal that the probe has received and gpudog has not yet asked about.
    received: u128,
}

/// The next signal on a `signalfd`, with its sender.
pub fn next_signal(mut signals: &File) -> Option<(i32, Pid)> {
    let mut record = [0; size_of::<libc::signalfd_siginfo>()];
    signals.read_exact(&mut record).ok()?;
    let [signal, _, _, sender]: [i32; 4] = bytemuck::pod_read_unaligned(&record[..16]);
    Some((signal, Pid(sender.cast_unsigned())))
}

impl GroupProbe {
    /// gpudog must have only one thread so far, and the signals must be blocked.
    pub fn start(signals: &File) -> io::Result<Self> {
        let (socket, other_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        // SAFETY: with one thread, the child may do anything. It never returns.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => serve(signals, &other_end),
            _ => Ok(Self { socket, received: 0 }),
        }
    }

    pub fn take_signal(&mut self, signal: i32) -> bool {
        let mut reply = [0; 16];
        if self.socket.write_all(b"?").and_then(|()| self.socket.read_exact(&mut reply)).is_ok() {
            self.received |= u128::from_ne_bytes(reply);
        }
        let before = self.received;
        self.received &= !(1 << signal);
        self.received != before
    }
}

/// Runs the probe process. It exits when gpudog does, which closes the socket.
fn serve(signals: &File, mut socket: &UnixStream) -> ! {
    // With gpudog's name, `pkill gpudog` would look like a signal to the group.
    rustix::thread::set_name(c"signal-echo").ok();
    for descriptor in process_tree::own_descriptors() {
        if descriptor != signals.as_raw_fd() && descriptor != socket.as_raw_fd() {
            // SAFETY: nothing in this process uses it again.
            unsafe { libc::close(descriptor) };
        }
    }
    while socket.read_exact(&mut [0]).is_ok() {
        let received =
            std::iter::from_fn(|| next_signal(signals)).fold(0u128, |all, (it, _)| all | 1 << it);
        socket.write_all(&received.to_ne_bytes()).ok();
    }
    crate::os::child::exit_now(0)
}
