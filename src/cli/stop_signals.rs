//! The two signals by which a user, or whatever started gpudog, asks it to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Once this is created, SIGINT and SIGTERM no longer end the process.
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    /// This is cancel safe.
    pub async fn recv(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
