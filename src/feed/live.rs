//! The feed from this machine: the front end's side of the pipe to its collector.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::timeout;

use super::codec::{self, Greeting};
use super::{Settings, collector};
use crate::model::Record;
use crate::runner::offspring;

/// A collector that is stuck in the driver is left behind after this.
const EXIT_PATIENCE: Duration = Duration::from_millis(400);

pub struct Live {
    child: Child,
    lines: UnboundedSender<Vec<u8>>,
    records: BufReader<ChildStdout>,
    partial_line: Vec<u8>,
    greeted: bool,
}

impl Live {
    pub fn start(settings: &Settings) -> io::Result<Self> {
        // With none of our streams, a collector that can't die keeps no pipe or terminal open.
        let mut child = Command::from(offspring::command(collector::ROLE))
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let (mut input, output) =
            child.stdin.take().zip(child.stdout.take()).expect("both are pipes");
        let (lines, mut unsent) = unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(line) = unsent.recv().await {
                input.write_all(&line).await.ok();
            }
        });
        let records = BufReader::with_capacity(1 << 16, output);
        let live = Self { child, lines, records, partial_line: Vec::new(), greeted: false };
        live.send(settings);
        Ok(live)
    }

    /// A collector that has died is noticed by `next`.
    pub fn send(&self, message: &impl serde::Serialize) {
        let line = codec::encode(message).expect("requests hold only valid text");
        self.lines.send(line).ok();
    }

    pub async fn next(&mut self) -> io::Result<Record> {
        if !self.greeted {
            self.read::<Greeting>().await?.check()?;
            self.greeted = true;
        }
        self.read().await
    }

    async fn read<T: serde::de::DeserializeOwned>(&mut self) -> io::Result<T> {
        if let Some(message) = codec::read_async(&mut self.records, &mut self.partial_line).await? {
            return Ok(message);
        }
        let how = match timeout(EXIT_PATIENCE, self.child.wait()).await {
            Ok(Ok(status)) => format!("it ended with {status}"),
            _ => "it closed its pipe".to_owned(),
        };
        Err(io::Error::other(how))
    }

    /// The end of its input is the collector's signal to go.
    pub async fn close(mut self) {
        drop(self.lines);
        timeout(EXIT_PATIENCE, self.child.wait()).await.ok();
    }
}
