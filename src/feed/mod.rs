//! Streams of records. Nothing downstream knows which kind it has.

pub mod codec;
pub mod collector;
pub mod demo;
mod live;
pub mod peers;

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Focus, Inventory, Pid, Record, Request};
use crate::sources::clock;

/// How a feed is to watch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub interval: Duration,
    pub display_watchdog: Duration,
    /// Processes to watch as well as those on GPUs.
    pub pids: Vec<Pid>,
    pub threads: Focus,
}

impl Settings {
    fn blank_inventory(&self) -> Inventory {
        let (interval, display_watchdog) = (self.interval, self.display_watchdog);
        Inventory { interval, display_watchdog, ..Inventory::default() }
    }
}

pub enum Feed {
    Live(Box<live::Live>),
    Demo(Box<demo::Demo>),
}

impl Feed {
    pub fn live(settings: &Settings) -> io::Result<Self> {
        Ok(Self::Live(Box::new(live::Live::start(settings)?)))
    }

    pub fn demo(settings: &Settings) -> Self {
        Self::Demo(Box::new(demo::Demo::new(settings, clock::now())))
    }

    /// Records from before the feed was opened.
    pub fn past(&mut self) -> Vec<Record> {
        match self {
            Self::Live(_) => Vec::new(),
            Self::Demo(demo) => demo.advance(clock::now()),
        }
    }

    /// Safe to cancel. An error ends the feed.
    pub async fn next(&mut self) -> io::Result<Vec<Record>> {
        match self {
            Self::Live(live) => Ok(vec![live.next().await?]),
            Self::Demo(demo) => {
                tokio::time::sleep(demo.next_due().since(clock::now())).await;
                Ok(demo.advance(clock::now()))
            }
        }
    }

    /// Never waits.
    pub fn send(&mut self, request: Request) {
        match self {
            Self::Live(live) => live.send(&request),
            Self::Demo(demo) => demo.obey(request, clock::now()),
        }
    }

    /// Whether closing it would free the driver.
    pub fn holds_driver(&self) -> bool {
        matches!(self, Self::Live(_))
    }

    /// Ends everything that the feed has started.
    pub async fn close(self) {
        if let Self::Live(live) = self {
            live.close().await;
        }
    }
}
