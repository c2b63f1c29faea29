//! The front end's side of the pipe to a collector, on this node or behind ssh.

use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, timeout, timeout_at};

use super::changes::{Base, Line};
use super::codec::{self, Greeting};
use super::collector::{self, Opening};
use super::ssh::Remote;
use super::{Arrival, Settings};
use crate::model::{Request, age, ending};
use crate::runner::offspring;

/// A collector that is stuck in the driver is left behind after this.
const EXIT_PATIENCE: Duration = Duration::from_millis(400);
/// Beyond two intervals, after which a silent link is given up.
const LINK_PATIENCE: Duration = Duration::from_secs(20);
/// What a login script may print before the collector starts.
const MOST_CHATTER_LINES: u32 = 500;
const KEPT_COMPLAINT: usize = 2048;

pub struct Live {
    child: Child,
    lines: UnboundedSender<Vec<u8>>,
    records: BufReader<ChildStdout>,
    partial_line: Vec<u8>,
    base: Base,
    greeted: bool,
    link: Option<Link>,
    /// Set once its pipe has closed.
    ends_by: Option<Instant>,
}

struct Link {
    remote: Remote,
    /// ssh's own, which its jump hosts' and proxies' processes are in too.
    group: Option<rustix::process::Pid>,
    complaint: Arc<Mutex<Vec<u8>>>,
    chatter_lines: u32,
    heard_at: Instant,
    patience: Duration,
}

impl Drop for Link {
    fn drop(&mut self) {
        // The number stays taken while any of the group lives, and an ended ssh is dropped at once.
        if let Some(group) = self.group {
            rustix::process::kill_process_group(group, rustix::process::Signal::TERM).ok();
        }
    }
}

impl Live {
    pub fn start(settings: &Settings, remote: Option<&Remote>) -> io::Result<Self> {
        // With none of our streams, a collector that can't die keeps no pipe or terminal open.
        let (command, errors) = match remote {
            Some(remote) => (remote.command()?, Stdio::piped()),
            None => (offspring::command(collector::ROLE), Stdio::null()),
        };
        let mut child = Command::from(command).stderr(errors).kill_on_drop(true).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are pipes");
        let (lines, unsent) = unbounded_channel();
        tokio::spawn(pass_on(unsent, input, remote.is_some()));
        let link = remote.zip(child.stderr.take()).map(|(remote, errors)| {
            let complaint = Arc::default();
            tokio::spawn(keep_end(errors, Arc::clone(&complaint)));
            let patience = LINK_PATIENCE + 2 * settings.interval;
            Link {
                remote: remote.clone(),
                group: child.id().and_then(|pid| rustix::process::Pid::from_raw(pid.cast_signed())),
                complaint,
                chatter_lines: 0,
                heard_at: Instant::now(),
                patience,
            }
        });
        let records = BufReader::with_capacity(1 << 16, output);
        let (partial_line, base) = Default::default();
        let live =
            Self { child, lines, records, partial_line, base, greeted: false, link, ends_by: None };
        live.send(&Opening { settings: settings.clone(), is_remote: remote.is_some() });
        Ok(live)
    }

    /// A collector that has died is noticed by `next`.
    pub fn send(&self, message: &impl serde::Serialize) {
        let line = codec::encode(message).expect("requests hold only valid text");
        self.lines.send(line).ok();
    }

    pub async fn next(&mut self) -> io::Result<Arrival> {
        while !self.greeted {
            match (self.read::<Greeting>().await, &mut self.link) {
                (Err(error), Some(link)) if is_garble(&error) => {
                    link.chatter_lines += 1;
                    if link.chatter_lines > MOST_CHATTER_LINES {
                        return Err(io::Error::other("what answers there is not gpudog"));
                    }
                }
                (greeting, _) => self.greeted = greeting?.0.check().map(|()| true)?,
            }
        }
        let arrival = self.read().await.and_then(|(line, text)| {
            let text = (!matches!(line, Line::Changes(_))).then_some(text);
            Ok(Arrival { record: self.base.decode(line)?, text })
        });
        arrival.map_err(|error| {
            if !is_garble(&error) {
                return error;
            }
            io::Error::other(format!("its feed is garbled: {:.100}", error.to_string()))
        })
    }

    async fn read<T: DeserializeOwned>(&mut self) -> io::Result<(T, Vec<u8>)> {
        let reading = codec::read_async(&mut self.records, &mut self.partial_line);
        let message = match &mut self.link {
            None => reading.await?,
            Some(link) => {
                let silence =
                    |_| io::Error::other(format!("it has been silent for {}", age(link.patience)));
                let message =
                    timeout_at(link.heard_at + link.patience, reading).await.map_err(silence)??;
                if message.is_some() {
                    link.heard_at = Instant::now();
                }
                message
            }
        };
        match message {
            Some(message) => Ok(message),
            None => Err(io::Error::other(self.account_of_end().await)),
        }
    }

    async fn account_of_end(&mut self) -> String {
        // Bounded by its own first call, since a caller may cancel this any number of times.
        let deadline = *self.ends_by.get_or_insert_with(|| Instant::now() + EXIT_PATIENCE);
        let status = timeout_at(deadline, self.child.wait()).await.ok().and_then(Result::ok);
        let Some(link) = &self.link else {
            return status
                .map_or("it closed its pipe".to_owned(), |it| format!("it {}", ending(it)));
        };
        while Arc::strong_count(&link.complaint) > 1 && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        link.remote.explain(status, &link.complaint.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The end of its input is the collector's signal to go.
    pub async fn close(mut self) {
        drop(self.lines);
        timeout(EXIT_PATIENCE, self.child.wait()).await.ok();
    }
}

/// As `serde_json` reports a line that it can't use.
fn is_garble(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof)
}

async fn pass_on(mut unsent: UnboundedReceiver<Vec<u8>>, mut input: ChildStdin, is_remote: bool) {
    let heartbeat = || codec::encode(&Request::Heartbeat).ok();
    loop {
        let line = if is_remote {
            timeout(collector::HEARTBEAT, unsent.recv()).await.unwrap_or_else(|_| heartbeat())
        } else {
            unsent.recv().await
        };
        let Some(line) = line else { return };
        input.write_all(&line).await.ok();
    }
}

async fn keep_end(mut errors: ChildStderr, kept: Arc<Mutex<Vec<u8>>>) {
    let mut chunk = [0; KEPT_COMPLAINT];
    while let Ok(count @ 1..) = errors.read(&mut chunk).await {
        let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.extend(&chunk[..count]);
        let surplus = kept.len().saturating_sub(KEPT_COMPLAINT);
        kept.drain(..surplus);
    }
}
