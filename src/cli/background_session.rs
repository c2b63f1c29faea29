//! A session on a thread of its own, for a command whose main thread has other work.

use std::sync::mpsc;

use anyhow::Context;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::analysis::{Analysis, History};
use crate::feed::Origin;
use crate::model::Settings;
use crate::session::Session;

pub struct BackgroundSession {
    requests: UnboundedSender<()>,
    replies: mpsc::Receiver<anyhow::Result<History>>,
}

impl BackgroundSession {
    /// Returns once the driver has answered, with the history so far.
    pub fn start(settings: Settings) -> anyhow::Result<(Self, History)> {
        let ((requests, mut incoming), (reply, replies)) = (unbounded_channel(), mpsc::channel());
        let failure = reply.clone();
        let serve = async move {
            let mut session =
                Session::new(Origin::ThisNode, settings, Analysis::default(), true).started()?;
            session.wait_for(|history| history.is_settled).await?;
            loop {
                reply.send(Ok(session.history.clone())).ok();
                loop {
                    tokio::select! {
                        event = session.next() => drop(event?),
                        request = incoming.recv() => if let Some(()) = request { break } else {
                            session.close().await;
                            return Ok(());
                        },
                    }
                }
                let requested_at = session.now();
                while session.history.sampled_at() < Some(requested_at) {
                    session.next().await?;
                }
            }
        };
        std::thread::Builder::new()
            .spawn(move || super::block_on(serve).map_err(|error| failure.send(Err(error)).ok()))?;
        let background = Self { requests, replies };
        let history = background.reply()?;
        Ok((background, history))
    }

    /// The history, up to a sample that was taken after this call.
    pub fn history_now(&self) -> anyhow::Result<History> {
        self.requests.send(()).ok();
        self.reply()
    }

    fn reply(&self) -> anyhow::Result<History> {
        self.replies.recv().context("gpudog's collector has ended")?
    }
}
