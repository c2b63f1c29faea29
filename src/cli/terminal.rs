//! Taking the terminal over, reading from it, and giving it back whatever happens.

use std::io::{self, BufWriter, Stdout};

use crossterm::event::{self, Event};
use crossterm::style::Print;
use crossterm::terminal::{Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, terminal};
use ratatui::backend::CrosstermBackend;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::mpsc::{Receiver, channel};

/// Clicks and the wheel only. crossterm's own mode also reports every movement, and each of those
/// would cost a frame and traffic over ssh.
const MOUSE_ON: &str = "\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1000l";

/// Dropping it restores the terminal.
pub struct Screen(std::mem::ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

fn restore() {
    execute!(io::stdout(), Print(MOUSE_OFF), LeaveAlternateScreen, cursor::Show).ok();
    terminal::disable_raw_mode().ok();
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        // Before the message is printed, or it would vanish with the alternate screen.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
        // Its own drop panics when the terminal has gone.
        let mut screen = Self(std::mem::ManuallyDrop::new(ratatui::Terminal::new(backend)?));
        screen.take_over()?;
        Ok(screen)
    }

    fn take_over(&mut self) -> io::Result<()> {
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, Clear(ClearType::All), Print(MOUSE_ON))?;
        // With both buffers blank, the next frame is sent whole.
        self.0.swap_buffers();
        self.0.swap_buffers();
        Ok(())
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut ratatui::buffer::Buffer)) -> io::Result<()> {
        self.0.draw(|frame| paint(frame.buffer_mut())).map(drop)
    }

    /// Returns when the shell resumes it.
    pub fn suspend(&mut self) -> io::Result<()> {
        restore();
        // Not SIGTSTP, which is caught.
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP)?;
        self.take_over()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// Keys, clicks and changes of size. None says that the terminal has gone.
pub fn listen() -> Receiver<Option<Event>> {
    let (events, receiver) = channel(256);
    let hang_up = events.clone();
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
