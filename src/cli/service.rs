//! What the commands that run unattended share: their signals, and following a session.

use std::io;
use std::ops::ControlFlow;

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::output;
use super::stop_signals::Stop;
use crate::model::EventKind;
use crate::os::process_tree::ignores_hang_up;
use crate::session::Session;

pub const SIGNALS: &str =
    "SIGUSR1 lets go of the driver, for a reset or an upgrade. SIGUSR2 takes it again.";

pub struct Service {
    stop: Stop,
    /// None under `nohup`.
    hang_up: Option<Signal>,
    release: Signal,
    retake: Signal,
}

impl Service {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            stop: Stop::catch()?,
            hang_up: (!ignores_hang_up()).then(|| signal(SignalKind::hangup())).transpose()?,
            release: signal(SignalKind::user_defined1())?,
            retake: signal(SignalKind::user_defined2())?,
        })
    }

    /// Deals with one signal or piece of news. Safe to cancel.
    pub async fn attend(&mut self, session: &mut Session) -> ControlFlow<()> {
        tokio::select! {
            () = self.stop.asked() => return ControlFlow::Break(()),
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => return ControlFlow::Break(()),
            _ = self.release.recv() => {
                session.release_if_idle();
                output::say("Let go of the driver. SIGUSR2 takes it again.");
            }
            _ = self.retake.recv() => {
                output::say("Taking the driver again.");
                session.resume().unwrap_or_else(|error| session.handle_failure(&error));
            }
            news = session.follow() => if let Some(EventKind::Notice(text)) = news {
                let plan = if session.failure.is_some() { " Starting it again." } else { "" };
                output::say(format_args!("gpudog: {text}{plan}"));
            },
        }
        ControlFlow::Continue(())
    }
}
