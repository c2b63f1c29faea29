//! The loop that puts a node, a replay or a fleet on the terminal, and the options of its looks.

use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use crossterm::event::Event;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

use super::Common;
use super::stop_signals::Stop;
use super::terminal::{self, Screen};
use crate::config::themes;
use crate::present::glyphs;
use crate::ui::grid::Grid;
use crate::ui::{Effect, Input, Preferences, State};

/// A burst of records makes one frame.
pub const MIN_FRAME: Duration = Duration::from_millis(15);
pub const WHILE_KERNELS_RUN: Duration = Duration::from_millis(100);
/// For ages and notices. Longer than the usual interval, so that it adds no frame to that.
pub const WHILE_STILL: Duration = Duration::from_millis(1500);

#[derive(Args)]
pub struct DisplayOptions {
    /// dark, fjord, ember, light, contrast, colour-blind, ansi, mono, or one of yours [default: auto]
    #[arg(long, value_name = "NAME", value_parser = themes::parse_name)]
    theme: Option<String>,
    /// Draw with ASCII only, as is done where the locale is not UTF-8
    #[arg(long)]
    ascii: bool,
}

impl DisplayOptions {
    /// Returns what makes a state for each screen.
    pub(super) fn states(&self, common: &Common) -> anyhow::Result<impl Fn() -> State + use<>> {
        let (config, themes) = (&common.config, themes::all());
        let name = themes::resolve(self.theme.as_ref().unwrap_or(&config.theme));
        let index = themes
            .iter()
            .position(|it| it.name == name)
            .context("there is no such theme. Correct the configuration, or pass --theme")?;
        themes[index].theme.clone().map_err(anyhow::Error::msg)?;
        let preferences = Rc::new(Preferences {
            themes,
            columns: config.columns.clone(),
            keys: config.keys.clone(),
        });
        let ascii = self.ascii || config.ascii || !glyphs::locale_is_utf8();
        let (read_only, yes) = (common.read_only, common.yes);
        Ok(move || {
            let mut state = State::new(Rc::clone(&preferences), index);
            (state.ascii, state.read_only, state.assume_yes) = (ascii, read_only, yes);
            state
        })
    }
}

pub trait App {
    /// Returns how long this frame may stand if nothing happens.
    fn draw(&mut self, grid: &mut Grid) -> Duration;

    /// Takes in the next news, and returns how long after the last frame it should be seen.
    /// Safe to cancel.
    async fn receive(&mut self) -> Duration;

    /// It breaks with the effects that only the loop can carry out.
    fn handle(&mut self, input: Input) -> ControlFlow<Effect>;
}

pub async fn run(app: &mut impl App) -> anyhow::Result<()> {
    let mut stop = Stop::catch()?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut quit = signal(SignalKind::quit())?;
    let mut suspend = signal(SignalKind::from_raw(libc::SIGTSTP))?;
    let mut screen = Screen::enter().context("cannot use this terminal; try `gpudog snapshot`")?;
    let mut events = terminal::listen();
    let (mut drawn_at, mut next_frame) = (Instant::now(), Instant::now());
    loop {
        if Instant::now() >= next_frame {
            let mut life = WHILE_STILL;
            // A terminal that can't be written to has gone, and nobody is left to tell.
            let Ok(()) = screen.draw(|grid| life = app.draw(grid)) else { return Ok(()) };
            (drawn_at, next_frame) = (Instant::now(), Instant::now() + life);
        }
        let go_on = ControlFlow::Continue(());
        let (flow, soonest) = tokio::select! {
            biased;
            () = stop.asked() => return Ok(()),
            _ = hang_up.recv() => return Ok(()),
            _ = quit.recv() => return Ok(()),
            _ = suspend.recv() => (ControlFlow::Break(Effect::Suspend), drawn_at),
            event = events.recv() => match event.flatten() {
                Some(Event::Resize(..)) => (ControlFlow::Break(Effect::Redraw), drawn_at),
                Some(Event::Key(key)) => (app.handle(Input::Key(key)), drawn_at),
                Some(Event::Mouse(mouse)) => (app.handle(Input::Mouse(mouse)), drawn_at),
                Some(_) => (go_on, drawn_at),
                None => return Ok(()),
            },
            delay = app.receive() => (go_on, drawn_at + delay),
            () = sleep_until(next_frame) => (go_on, next_frame),
        };
        next_frame = next_frame.min(soonest);
        match flow {
            ControlFlow::Break(Effect::Quit) => return Ok(()),
            ControlFlow::Break(Effect::Suspend) => screen.suspend()?,
            ControlFlow::Break(Effect::Redraw) => screen.start_afresh(),
            _ => {}
        }
    }
}
