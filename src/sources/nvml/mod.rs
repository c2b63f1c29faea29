//! NVIDIA's GPUs, through NVML. Every call is made on a thread that may be left hanging.

mod clients;
mod health;
mod mig;
mod pulse;
mod queries;
mod watcher;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::model::{Driver, GpuInfo, GpuSample, Text, Xid};
use watcher::Watcher;

/// How long a sample waits for a call that it has just made.
const PATIENCE: Duration = Duration::from_millis(250);
/// Without persistence mode a healthy driver takes seconds to open.
const OPENING_LIMIT: Duration = Duration::from_secs(4);
const RETRY_PERIOD: Duration = Duration::from_secs(2);

type Opened = Result<(Nvml, Driver, u32), NvmlError>;

enum Link {
    Opening { answer: Receiver<Opened>, since: Instant },
    Failed { at: Instant },
    Open(Vec<Watcher>),
}

pub(super) struct Gpus {
    driver: Driver,
    link: Link,
}

impl Gpus {
    pub fn open() -> Self {
        Self { driver: Driver::Starting, link: begin_opening() }
    }

    pub fn driver(&self) -> &Driver {
        &self.driver
    }

    pub fn infos(&self) -> Vec<GpuInfo> {
        match &self.link {
            Link::Open(watchers) => watchers.iter().map(|watcher| watcher.info.clone()).collect(),
            _ => Vec::new(),
        }
    }

    pub fn sample(&mut self, in_detail: bool) -> (Vec<GpuSample>, Vec<Xid>) {
        self.connect();
        let Link::Open(watchers) = &mut self.link else { return Default::default() };
        for watcher in &mut *watchers {
            watcher.ask(in_detail);
        }
        let samples = watchers.iter_mut().map(Watcher::latest).collect();
        (samples, watchers.iter_mut().flat_map(Watcher::take_xids).collect())
    }

    fn connect(&mut self) {
        if matches!(self.link, Link::Failed { at } if at.elapsed() >= RETRY_PERIOD) {
            self.link = begin_opening();
        }
        let Link::Opening { answer, since } = &self.link else { return };
        match answer.recv_timeout(PATIENCE.saturating_sub(since.elapsed())) {
            Ok(Ok((nvml, driver, count))) => {
                let nvml = Arc::new(nvml);
                self.driver = driver;
                let first_due = *since + OPENING_LIMIT;
                let watchers = (0..count).map(|index| Watcher::start(&nvml, index, first_due));
                self.link = Link::Open(watchers.collect());
            }
            Ok(Err(error)) => {
                self.driver = failure(&error);
                self.link = Link::Failed { at: Instant::now() };
            }
            Err(_) if since.elapsed() >= OPENING_LIMIT => self.driver = Driver::Unresponsive,
            Err(_) => {}
        }
    }
}

fn begin_opening() -> Link {
    let (sender, answer) = channel();
    std::thread::spawn(move || {
        let opened = Nvml::init().and_then(|nvml| {
            let version = nvml.sys_driver_version().map(Text::from).map_err(Into::into);
            let count = nvml.device_count()?;
            Ok((nvml, Driver::Ready(version), count))
        });
        sender.send(opened).ok();
    });
    Link::Opening { answer, since: Instant::now() }
}

fn failure(error: &NvmlError) -> Driver {
    match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => Driver::Missing,
        NvmlError::DriverNotLoaded => Driver::NotLoaded,
        NvmlError::LibRmVersionMismatch => Driver::Mismatch,
        NvmlError::NoPermission | NvmlError::OperatingSystem => Driver::NoPermission,
        other => Driver::Failed(other.to_string().into()),
    }
}
