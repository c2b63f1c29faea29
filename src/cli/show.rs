//! The loop that puts a node, a replay or a fleet on the terminal, and the options of its looks.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use clap::builder::PossibleValuesParser;
use crossterm::event::Event;
use ratatui::buffer::Buffer;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

use super::Common;
use super::terminal::{self, Screen};
use crate::report::glyphs;
use crate::ui::{Input, State, THEMES, Theme};

/// A burst of records makes one frame.
pub const SHORTEST_FRAME: Duration = Duration::from_millis(15);
pub const WHILE_KERNELS_RUN: Duration = Duration::from_millis(100);
/// For ages and notices. Longer than the usual interval, so that it adds no frame to that.
pub const WHILE_STILL: Duration = Duration::from_millis(1500);

#[derive(Args)]
pub struct Looks {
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

impl Looks {
    pub(super) fn state(&self, common: &Common) -> anyhow::Result<State> {
        let theme = Theme::named(self.theme.as_deref().unwrap_or(default_theme()));
        let mut state = State::new(theme.context("there is no such theme")?);
        state.ascii = self.ascii || !glyphs::locale_is_utf8();
        (state.read_only, state.assume_yes) = (common.read_only, common.yes);
        Ok(state)
    }
}

/// What only the loop can do.
pub enum Interruption {
    Suspend,
    Quit,
}

pub trait Show {
    /// Returns how long this frame may stand if nothing happens.
    fn draw(&mut self, buffer: &mut Buffer) -> Duration;

    /// Takes in the next news, and returns how long after the last frame it should be seen.
    /// Safe to cancel.
    async fn hear(&mut self) -> Duration;

    fn obey(&mut self, input: Input) -> ControlFlow<Interruption>;
}

pub async fn run(show: &mut impl Show) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut quit = signal(SignalKind::quit())?;
    let mut stop = signal(SignalKind::from_raw(libc::SIGTSTP))?;
    let mut screen = Screen::enter().context("cannot use this terminal; try `gpudog snapshot`")?;
    let mut events = terminal::listen();
    let (mut drawn_at, mut next_frame) = (Instant::now(), Instant::now());
    loop {
        if Instant::now() >= next_frame {
            let mut life = WHILE_STILL;
            // A terminal that can't be written to has gone, and nobody is left to tell.
            let Ok(()) = screen.draw(|buffer| life = show.draw(buffer)) else { return Ok(()) };
            (drawn_at, next_frame) = (Instant::now(), Instant::now() + life);
        }
        let go_on = ControlFlow::Continue(());
        let (flow, soonest) = tokio::select! {
            biased;
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            _ = hang_up.recv() => return Ok(()),
            _ = quit.recv() => return Ok(()),
            _ = stop.recv() => (ControlFlow::Break(Interruption::Suspend), drawn_at),
            event = events.recv() => match event.flatten() {
                Some(Event::Key(key)) => (show.obey(Input::Key(key)), drawn_at),
                Some(Event::Mouse(mouse)) => (show.obey(Input::Mouse(mouse)), drawn_at),
                Some(_) => (go_on, drawn_at),
                None => return Ok(()),
            },
            delay = show.hear() => (go_on, drawn_at + delay),
            () = sleep_until(next_frame) => (go_on, next_frame),
        };
        next_frame = next_frame.min(soonest);
        match flow {
            ControlFlow::Break(Interruption::Quit) => return Ok(()),
            ControlFlow::Break(Interruption::Suspend) => screen.suspend()?,
            ControlFlow::Continue(()) => {}
        }
    }
}
