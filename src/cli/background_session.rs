//! A session on a thread of its own, for a command whose main thread has other work.

use std::sync::mpsc;

use anyhow::Context;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::analysis::{Analysis, History};
use crate::feed::Origin;
use crate::model::Settings;
use crate::session::Session;

pub struct BackgroundSession {
    questions: UnboundedSender<()>,
    answers: mpsc::Receiver<anyhow::Result<History>>,
}

impl BackgroundSession {
    /// Returns once the driver has answered, with the history so far.
    pub fn start(settings: Settings) -> anyhow::Result<(Self, History)> {
        let ((questions, mut asked), (answer, answers)) = (unbounded_channel(), mpsc::channel());
        let failure = answer.clone();
        let attend = async move {
            let mut session =
                Session::new(Origin::ThisNode, settings, Analysis::default(), true).started()?;
            session.settle(|history| history.is_settled).await?;
            loop {
                answer.send(Ok(session.history.clone())).ok();
                loop {
                    tokio::select! {
                        news = session.next() => drop(news?),
                        question = asked.recv() => if let Some(()) = question { break } else {
                            session.close().await;
                            return Ok(());
                        },
                    }
                }
                let asked_at = session.now();
                while session.history.sampled_at() < Some(asked_at) {
                    session.next().await?;
                }
            }
        };
        std::thread::Builder::new().spawn(move || {
            super::block_on(attend).map_err(|error| failure.send(Err(error)).ok())
        })?;
        let background_session = Self { questions, answers };
        let history = background_session.answer()?;
        Ok((background_session, history))
    }

    /// The history, up to a sample that was taken after this call.
    pub fn ask(&self) -> anyhow::Result<History> {
        self.questions.send(()).ok();
        self.answer()
    }

    fn answer(&self) -> anyhow::Result<History> {
        self.answers.recv().context("gpudog's collector has ended")?
    }
}
