//! Sends a signal for the user, and describes the outcome.

use rustix::io::Errno;

use crate::model::{Outcome, ProcessId, Signal};
use crate::os::pidfd;

pub fn send(target: ProcessId, signal: Signal) -> Outcome {
    let pid = target.pid;
    if target.started.is_none() {
        return Outcome::refused(format!(
            "Only the driver can see pid {pid}: here that number may mean another process. Send \
             the signal from the host, as its owner."
        ));
    }
    Outcome::refused(match pidfd::send(target, signal) {
        Ok(()) => return Outcome::Done(format!("Sent {signal} to pid {pid}.").into()),
        Err(Errno::SRCH) => format!("Process {pid} has ended; nothing was sent."),
        Err(Errno::PERM) => {
            format!("No permission to signal pid {pid}. Run gpudog as its owner or as root.")
        }
        Err(Errno::NOSYS) => format!(
            "This kernel has no pidfd, which came with Linux 5.3. Use `kill -s {signal} {pid}`."
        ),
        Err(error) => format!("Could not signal pid {pid}: {error}."),
    })
}
