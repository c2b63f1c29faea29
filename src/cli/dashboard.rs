//! Bare `gpudog` on a terminal: the loop that joins the session, the UI and the screen.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use clap::builder::PossibleValuesParser;
use crossterm::event::Event;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

use super::terminal::{self, Screen};
use super::{Common, Exit};
use crate::findings::{Judge, Snapshot};
use crate::history::History;
use crate::model::{Action, CommandId, Focus, Happening, Timestamp};
use crate::report::glyphs;
use crate::session::{RESTART_DELAY, Session};
use crate::ui::{self, Drawn, Effect, Input, State, THEMES, Theme};

/// A burst of records makes one frame.
const SHORTEST_FRAME: Duration = Duration::from_millis(15);
const WHILE_KERNELS_RUN: Duration = Duration::from_millis(100);
/// For ages and notices. Longer than the usual interval, so that it adds no frame to that.
const WHILE_STILL: Duration = Duration::from_millis(1500);

#[derive(Args)]
pub struct Options {
    /// The dashboard's colours [default: the best that the terminal can show]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(THEMES.map(|(name, _)| name)))]
    theme: Option<String>,
    /// Draw with ASCII only, as is done where the locale is not UTF-8
    #[arg(long)]
    ascii: bool,
}

fn default_theme() -> &'static str {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let terminal = variable("TERM");
    let is_rich =
        ["256", "direct", "kitty", "alacritty", "foot"].iter().any(|it| terminal.contains(it));
    if !variable("NO_COLOR").is_empty() {
        "mono"
    } else if is_rich || !variable("COLORTERM").is_empty() {
        "dark"
    } else {
        "ansi"
    }
}

struct Dashboard {
    screen: Screen,
    session: Session,
    state: State,
    drawn: Drawn,
    /// What the screen shows during a pause.
    frozen: Option<(History, Judge, Timestamp)>,
    unanswered: Vec<(CommandId, Box<Action>)>,
    /// Set while the collector has failed.
    restart_at: Option<Instant>,
}

pub async fn run(options: &Options, common: &Common) -> anyhow::Result<Exit> {
    // First, so that the driver opens while the screen is set up.
    let session = common.open(Focus::None)?;
    tokio::task::yield_now().await;
    let theme = Theme::named(options.theme.as_deref().unwrap_or(default_theme()));
    let mut state = State::new(theme.context("there is no such theme")?);
    state.ascii = options.ascii || !glyphs::locale_is_utf8();
    (state.read_only, state.assume_yes) = (common.read_only, common.yes);
    let screen = Screen::enter().context("cannot use this terminal; try `gpudog snapshot`")?;
    let (drawn, unanswered) = (Drawn::default(), Vec::new());
    let mut dashboard =
        Dashboard { screen, session, state, drawn, frozen: None, unanswered, restart_at: None };

    let ended = dashboard.run().await;
    let Dashboard { screen, mut session, .. } = dashboard;
    drop(screen);
    session.close().await;
    ended.map(|()| Exit::Done)
}

fn on_show<'a>(
    session: &'a Session,
    frozen: Option<&'a (History, Judge, Timestamp)>,
) -> Snapshot<'a> {
    frozen.map_or_else(
        || session.snapshot(),
        |(history, judge, at)| Snapshot::of(history, judge, *at),
    )
}

impl Dashboard {
    async fn run(&mut self) -> anyhow::Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hang_up = signal(SignalKind::hangup())?;
        let mut quit = signal(SignalKind::quit())?;
        let mut stop = signal(SignalKind::from_raw(libc::SIGTSTP))?;
        let mut events = terminal::listen();
        let (mut drawn_at, mut next_frame) = (Instant::now(), Instant::now());
        loop {
            if Instant::now() >= next_frame {
                // A terminal that can't be written to has gone, and nobody is left to tell.
                let Ok(next) = self.draw() else { return Ok(()) };
                (drawn_at, next_frame) = (Instant::now(), Instant::now() + next);
            }
            let (input, soonest) = tokio::select! {
                biased;
                _ = terminate.recv() => return Ok(()),
                _ = interrupt.recv() => return Ok(()),
                _ = hang_up.recv() => return Ok(()),
                _ = quit.recv() => return Ok(()),
                _ = stop.recv() => (self.screen.suspend().map(|()| None)?, drawn_at),
                event = events.recv() => match event.flatten() {
                    Some(Event::Key(key)) => (Some(Input::Key(key)), drawn_at),
                    Some(Event::Mouse(mouse)) => (Some(Input::Mouse(mouse)), drawn_at),
                    Some(_) => (None, drawn_at),
                    None => return Ok(()),
                },
                news = self.session.next() => (self.hear(news), drawn_at + SHORTEST_FRAME),
                () = sleep_until(next_frame) => (None, next_frame),
            };
            next_frame = next_frame.min(soonest);
            if self.react(input)?.is_break() {
                return Ok(());
            }
        }
    }

    /// Returns how long this frame may stand if nothing happens.
    fn draw(&mut self) -> std::io::Result<Duration> {
        let snapshot = on_show(&self.session, self.frozen.as_ref());
        self.state.follow(&snapshot.inventory);
        self.screen.draw(|buffer| self.drawn = ui::draw(buffer, &self.state, &snapshot))?;
        let is_moving = self.frozen.is_none() && snapshot.live_kernels().next().is_some();
        self.session.set_focus(self.drawn.threads);
        Ok(if is_moving { WHILE_KERNELS_RUN } else { WHILE_STILL })
    }

    fn hear(&mut self, news: anyhow::Result<Option<Happening>>) -> Option<Input> {
        match news {
            Ok(Some(Happening::Outcome(id, outcome))) => {
                let index = self.unanswered.iter().position(|&(waiting, _)| waiting == id)?;
                Some(Input::Answer(self.unanswered.swap_remove(index).1, outcome))
            }
            Ok(Some(Happening::Notice(text))) => Some(Input::Notice(text)),
            Ok(_) => None,
            Err(error) => {
                self.session.mourn(&error);
                self.restart_at = Some(Instant::now() + RESTART_DELAY);
                None
            }
        }
    }

    fn react(&mut self, input: Option<Input>) -> anyhow::Result<ControlFlow<()>> {
        let effects = input.map(|input| {
            let frozen = self.frozen.as_ref().filter(|_| !input.needs_the_present());
            let snapshot = on_show(&self.session, frozen);
            ui::update(&mut self.state, input, &snapshot, &self.drawn)
        });
        self.follow_pause();
        for effect in effects.unwrap_or_default() {
            match effect {
                Effect::Submit { action, confirmed } => {
                    self.unanswered.push((self.session.submit(*action.clone(), confirmed), action));
                }
                Effect::FindDevices => self.session.find_devices(),
                Effect::Suspend => self.screen.suspend()?,
                Effect::Quit => return Ok(ControlFlow::Break(())),
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn follow_pause(&mut self) {
        let session = &mut self.session;
        if self.state.paused {
            self.frozen.get_or_insert_with(|| {
                (session.history.clone(), session.judge.clone(), session.now())
            });
            session.release_if_idle();
        } else {
            self.frozen = None;
            self.restart_at.take_if(|at| Instant::now() >= *at);
            if self.restart_at.is_none()
                && let Err(error) = session.resume()
            {
                self.hear(Err(error));
            }
        }
        self.state.holds_driver = self.session.holds_driver();
    }
}
