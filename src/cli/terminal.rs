//! Sets up the terminal, reads its input, and restores it on every kind of exit.

use std::io::{self, BufWriter, Stdout};

use crossterm::event::{self, Event};
use crossterm::style::{self, Attribute, Print, SetAttribute};
use crossterm::terminal::{Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, terminal};
use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::mpsc::{Receiver, channel};

use super::frame_diff::FrameDiff;
use crate::ui::grid::Grid;

/// This enables clicks and the wheel only. crossterm's own mode also reports every movement, and
/// each would cost a frame and traffic over ssh.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";

/// Dropping it restores the terminal.
pub struct Screen {
    output: BufWriter<Stdout>,
    /// This is None until the terminal has been cleared.
    frame_diff: Option<FrameDiff>,
}

fn restore() {
    let plain = SetAttribute(Attribute::Reset);
    execute!(io::stdout(), plain, Print(MOUSE_OFF), LeaveAlternateScreen, cursor::Show).ok();
    terminal::disable_raw_mode().ok();
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        // The terminal is restored first, or the panic message would vanish with the alternate
        // screen.
        let previous_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            previous_hook(panic);
        }));
        // NO_COLOR chooses the default theme, and does not overrule one that is named.
        style::force_color_output(true);
        let output = BufWriter::with_capacity(1 << 16, io::stdout());
        let mut screen = Self { output, frame_diff: None };
        screen.take_over()?;
        Ok(screen)
    }

    fn take_over(&mut self) -> io::Result<()> {
        terminal::enable_raw_mode()?;
        self.invalidate();
        execute!(self.output, EnterAlternateScreen, cursor::Hide, Print(MOUSE_ON))
    }

    /// The next frame is sent whole, at the size that the terminal then has.
    pub fn invalidate(&mut self) {
        self.frame_diff = None;
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Grid)) -> io::Result<()> {
        let frame_diff = if let Some(frame_diff) = &mut self.frame_diff {
            frame_diff
        } else {
            let (columns, rows) = terminal::size()?;
            // The clear is flushed at once, or it could later wipe a panic message.
            execute!(self.output, SetAttribute(Attribute::Reset), Clear(ClearType::All))?;
            self.frame_diff.insert(FrameDiff::new(columns, rows))
        };
        frame_diff.paint(&mut self.output, draw)
    }

    /// Returns when the shell resumes it.
    pub fn suspend(&mut self) -> io::Result<()> {
        restore();
        // gpudog catches SIGTSTP, so it stops itself with SIGSTOP.
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP)?;
        self.take_over()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// Sends keys, clicks and resizes. None means that the terminal has gone.
pub fn listen() -> Receiver<Option<Event>> {
    let (events, receiver) = channel(256);
    let hang_up = events.clone();
    // From here on crossterm notices a change of size, even before its thread runs.
    event::poll(std::time::Duration::ZERO).ok();
    std::thread::spawn(move || {
        while let Ok(event) = event::read() {
            events.blocking_send(Some(event)).ok();
        }
        events.blocking_send(None).ok();
    });
    // crossterm spins on a terminal that has gone, and SIGHUP does not always come.
    std::thread::spawn(move || {
        let output = io::stdout();
        while poll(&mut [PollFd::new(&output, PollFlags::empty())], None)
            == Err(rustix::io::Errno::INTR)
        {}
        hang_up.blocking_send(None).ok();
    });
    receiver
}
