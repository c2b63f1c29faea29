//! Opens one vendor's driver on a thread that may be left hanging, and tries again after a failure.

use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use super::hang_detection::{CALL_TIMEOUT, GpuThread};
use super::source::GpuSource;
use crate::model::{Card, Driver, Xid};
use crate::os::Root;

/// Without persistence mode a healthy driver takes seconds to open.
const OPENING_TIMEOUT: Duration = Duration::from_secs(4);
const RETRY_PERIOD: Duration = Duration::from_secs(2);

type Opened = Result<(Driver, Vec<GpuThread>), Driver>;

enum State {
    Opening { result: Receiver<Opened>, since: Instant },
    Failed(Instant),
    Open,
}

pub struct Vendor {
    pub(super) driver: Driver,
    pub(super) gpus: Vec<GpuThread>,
    pub(super) cards: fn(&Root) -> Vec<Card>,
    pub(super) parse_log: fn(&str) -> Option<Xid>,
    state: State,
    begin_opening: fn() -> State,
}

impl Vendor {
    pub fn open<S: GpuSource>() -> Self {
        Self {
            driver: Driver::Starting,
            gpus: Vec::new(),
            cards: S::cards,
            parse_log: S::parse_log,
            state: begin_opening::<S>(),
            begin_opening: begin_opening::<S>,
        }
    }

    pub(super) fn connect(&mut self) {
        if matches!(self.state, State::Failed(at) if at.elapsed() >= RETRY_PERIOD) {
            self.state = (self.begin_opening)();
        }
        let State::Opening { result, since } = &self.state else { return };
        match result.recv_timeout(CALL_TIMEOUT.saturating_sub(since.elapsed())) {
            Ok(Ok(opened)) => ((self.driver, self.gpus), self.state) = (opened, State::Open),
            Ok(Err(driver)) => (self.driver, self.state) = (driver, State::Failed(Instant::now())),
            Err(_) if since.elapsed() >= OPENING_TIMEOUT => self.driver = Driver::Unresponsive,
            Err(_) => {}
        }
    }
}

fn begin_opening<S: GpuSource>() -> State {
    let ((sender, result), since) = (channel(), Instant::now());
    std::thread::spawn(move || {
        let opened = S::open().map(|(library, driver, count)| {
            // A hung thread may use it for as long as the process lives.
            let library = &*Box::leak(Box::new(library));
            let start = |index| GpuThread::start::<S>(library, index, since + OPENING_TIMEOUT);
            (driver, (0..count).map(start).collect())
        });
        sender.send(opened).ok();
    });
    State::Opening { result, since }
}
