//! Bare `gpudog` on a terminal: what joins one node's session to the UI.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use tokio::sync::oneshot;

use super::fleet::{Fleet, Nodes};
use super::record::Keeping;
use super::show::{
    self, Interruption, Looks, SHORTEST_FRAME, Show, WHILE_KERNELS_RUN, WHILE_STILL,
};
use super::{Common, Exit};
use crate::findings::Snapshot;
use crate::history::Tone;
use crate::model::{Action, Bytes, CommandId, Focus, Happening, Timestamp};
use crate::recording::{Recent, Recorder};
use crate::session::Session;
use crate::story::Story;
use crate::ui::grid::Grid;
use crate::ui::{self, Drawn, Effect, Input, State};

/// For what `w` saves, on one node and on each of a fleet.
const RECENT_ROOM: Bytes = Bytes::mib(4);
const RECENT_ROOM_IN_FLEET: Bytes = Bytes::mib(1);

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    looks: Looks,
    /// Record the session to this file as well
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    #[command(flatten)]
    pub nodes: Nodes,
    #[command(flatten)]
    keeping: Keeping,
}

pub struct Dashboard {
    pub session: Session,
    pub state: State,
    drawn: Drawn,
    /// What the screen shows during a pause.
    frozen: Option<(Story, Timestamp)>,
    unanswered: Vec<(CommandId, Box<Action>)>,
    keeps_arguments: bool,
    saving: Option<oneshot::Receiver<anyhow::Result<String>>>,
    /// How the recording ended, if it ended early.
    recorded: anyhow::Result<()>,
    /// Set when the user asks to go back to the fleet.
    pub is_left: bool,
}

pub async fn run(options: &Options, common: &Common) -> anyhow::Result<Exit> {
    let (new_state, origins) = (options.looks.states(common)?, options.nodes.origins(common)?);
    let is_fleet = origins.len() > 1;
    ensure!(
        !(is_fleet && options.record.is_some()),
        "a recording is of one node. Name one host, or run `gpudog record` on each."
    );
    let mut dashboards = Vec::new();
    for origin in origins {
        let mut session = common.session(origin, Focus::None)?;
        session.recorder =
            options.record.as_ref().map(|it| options.keeping.recorder(it)).transpose()?;
        session.recent =
            Some(Recent::new(if is_fleet { RECENT_ROOM_IN_FLEET } else { RECENT_ROOM }));
        session.resume()?;
        dashboards.push(Dashboard {
            session,
            state: new_state(),
            drawn: Drawn::default(),
            frozen: None,
            unanswered: Vec::new(),
            keeps_arguments: options.keeping.with_arguments,
            saving: None,
            recorded: Ok(()),
            is_left: false,
        });
    }
    let ended = match &mut dashboards[..] {
        [only] => show::run(only).await,
        all => show::run(&mut Fleet::new(all, new_state())).await,
    };
    let closing: tokio::task::JoinSet<()> =
        dashboards.iter_mut().map(|it| it.session.close()).collect();
    closing.join_all().await;
    // One file's failure must not leave another unfinished.
    let mut finished = Ok(());
    for dashboard in dashboards {
        finished = finished.and(dashboard.finish_files().await);
    }
    finished.and(ended).map(|()| Exit::Done)
}

fn on_show<'a>(session: &'a Session, frozen: Option<&'a (Story, Timestamp)>) -> Snapshot<'a> {
    match (frozen, &session.sketch) {
        (Some((story, at)), _) => story.at(*at),
        (None, Some(sketch)) => sketch.at(sketch.history.sampled_at().unwrap_or_default()),
        (None, None) => session.snapshot(),
    }
}

impl Show for Dashboard {
    fn draw(&mut self, grid: &mut Grid) -> Duration {
        let snapshot = on_show(&self.session, self.frozen.as_ref());
        self.state.follow(&snapshot.inventory);
        self.state.holds_driver = self.session.holds_driver();
        self.state.is_recording = self.session.recorder.is_some();
        self.state.feed_trouble = crate::report::fleet::feed_trouble(&self.session);
        self.drawn = ui::draw(grid, &self.state, &snapshot);
        let is_moving = self.frozen.is_none() && snapshot.live_kernels().next().is_some();
        self.session.set_focus(self.drawn.threads);
        if is_moving { WHILE_KERNELS_RUN } else { WHILE_STILL }
    }

    async fn hear(&mut self) -> Duration {
        let input = tokio::select! {
            news = self.session.follow() => self.input_for(news),
            Some(saved) = async { self.saving.as_mut()?.await.ok() } => {
                self.saving = None;
                Some(match saved {
                    Ok(account) => Input::Notice(Tone::Good, account.into()),
                    Err(error) => Input::Notice(Tone::Bad, format!("Not saved: {error:#}").into()),
                })
            }
        };
        // Only a key interrupts.
        let _ = input.map(|input| self.obey(input));
        self.follow_pause();
        if let Some(recorder) = self.session.recorder.take_if(|it| it.has_failed()) {
            self.recorded = recorder.finish();
            if let Err(error) = &self.recorded {
                self.session.say(Happening::Notice(format!("{error:#}").into()));
            }
        }
        SHORTEST_FRAME
    }

    fn obey(&mut self, input: Input) -> ControlFlow<Interruption> {
        let frozen = self.frozen.as_ref().filter(|_| !input.needs_the_present(&self.state));
        let effects =
            ui::update(&mut self.state, input, &on_show(&self.session, frozen), &self.drawn);
        self.follow_pause();
        for effect in effects {
            match effect {
                Effect::Submit { action, confirmed } => {
                    self.unanswered.push((self.session.submit(*action.clone(), confirmed), action));
                }
                Effect::FindDevices => self.session.find_devices(),
                Effect::Save => self.save(),
                Effect::Leave => {
                    self.is_left = true;
                    self.session.set_focus(Focus::None);
                }
                Effect::Suspend => return ControlFlow::Break(Interruption::Suspend),
                Effect::Quit => return ControlFlow::Break(Interruption::Quit),
                Effect::Steer(_) | Effect::Visit(_) => {}
            }
        }
        ControlFlow::Continue(())
    }
}

impl Dashboard {
    async fn finish_files(self) -> anyhow::Result<()> {
        let recorded = self.recorded.and(self.session.recorder.map_or(Ok(()), Recorder::finish));
        if let Some(saving) = self.saving {
            super::output::say(saving.await??);
        }
        recorded
    }

    fn input_for(&mut self, news: Option<Happening>) -> Option<Input> {
        match news? {
            Happening::Outcome(id, outcome) => {
                let index = self.unanswered.iter().position(|&(waiting, _)| waiting == id)?;
                Some(Input::Answer(self.unanswered.swap_remove(index).1, outcome))
            }
            // The top of the screen tells of that.
            Happening::Notice(text) if self.session.failure.as_ref() == Some(&text) => None,
            Happening::Notice(text) => Some(Input::Notice(Tone::Warning, text)),
            _ => None,
        }
    }

    fn follow_pause(&mut self) {
        let session = &mut self.session;
        if self.state.paused {
            self.frozen.get_or_insert_with(|| (Story::clone(session), session.now()));
            // A recording would get a gap that nobody asked for.
            if session.recorder.is_none() {
                session.release_if_idle();
            }
        } else {
            self.frozen = None;
            session.resume().unwrap_or_else(|error| session.mourn(&error));
        }
    }

    fn save(&mut self) {
        let Some(recent) = self.session.recent.clone().filter(|_| self.saving.is_none()) else {
            return;
        };
        let (host, now) = (self.session.history.inventory.host.clone(), self.session.now());
        let ((done, saving), keeps_arguments) = (oneshot::channel(), self.keeps_arguments);
        self.saving = Some(saving);
        std::thread::spawn(move || done.send(recent.save(&host, now, keeps_arguments)).ok());
    }
}
