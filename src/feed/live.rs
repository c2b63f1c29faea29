//! The front end's side of the pipe to a collector, on this node or behind ssh.

use std::collections::BTreeSet;
use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, timeout, timeout_at};

use super::Received;
use super::ssh::Remote;
use crate::collector;
use crate::model::{Event, EventKind, Outcome, Record, Request, Settings};
use crate::os::{child, clock};
use crate::wire::delta::Decoder;
use crate::wire::link::{self, Greeting, Opening};
use crate::wire::{REVISION, Revision, lines};
use crate::words::{age, ending, joined};

/// A collector that is stuck in the driver is left behind after this.
const EXIT_TIMEOUT: Duration = Duration::from_millis(400);
/// Beyond two intervals, after which a silent link is given up.
const LINK_TIMEOUT: Duration = Duration::from_secs(20);
/// What a login script may print before the collector starts.
const MAX_CHATTER_LINES: u32 = 500;
const KEPT_COMPLAINT: usize = 2048;

pub struct Live {
    child: Child,
    requests: UnboundedSender<Vec<u8>>,
    records: BufReader<ChildStdout>,
    partial_line: Vec<u8>,
    /// None until the collector has greeted.
    decoder: Option<Decoder>,
    collector_revision: Option<Revision>,
    /// The outcomes of commands that were not sent.
    refusals: Vec<Received>,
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
    /// How many of GPUs and processes have been checked for missing readings.
    checked_parts: u8,
    missing_readings: BTreeSet<String>,
}

impl Link {
    /// Says which readings an older collector lacks. It looks at the first sample with a GPU, and
    /// at the first with a process too.
    fn upgrade_notice(&mut self, decoder: &Decoder, record: &Record) -> Option<Record> {
        let Record::Sample(sample) = record else { return None };
        let parts = u8::from(!sample.gpus.is_empty()) + u8::from(!sample.processes.is_empty());
        if parts <= self.checked_parts {
            return None;
        }
        self.checked_parts = parts;
        let missing = decoder.missing_readings(record);
        let new = missing.into_iter().filter(|name| self.missing_readings.insert(name.clone()));
        let names = Some(joined(new, ", ").replace('_', " ")).filter(|names| !names.is_empty())?;
        let text = format!(
            "The gpudog on {} is older, and does not read: {names}. Upgrade it there.",
            self.remote.host
        );
        Some(Record::Event(Event { at: sample.at, kind: EventKind::Notice(text.into()) }))
    }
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
            None => (child::command(collector::ROLE), Stdio::null()),
        };
        let mut child = Command::from(command).stderr(errors).kill_on_drop(true).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are pipes");
        let (requests, unsent) = unbounded_channel();
        tokio::spawn(pass_on(unsent, input, remote.is_some()));
        let link = remote.zip(child.stderr.take()).map(|(remote, errors)| {
            let complaint = Arc::default();
            tokio::spawn(keep_end(errors, Arc::clone(&complaint)));
            let patience = LINK_TIMEOUT + 2 * settings.interval;
            Link {
                remote: remote.clone(),
                group: child.id().and_then(|pid| rustix::process::Pid::from_raw(pid.cast_signed())),
                complaint,
                chatter_lines: 0,
                heard_at: Instant::now(),
                patience,
                checked_parts: 0,
                missing_readings: BTreeSet::new(),
            }
        });
        let live = Self {
            child,
            requests,
            records: BufReader::with_capacity(1 << 16, output),
            partial_line: Vec::new(),
            decoder: None,
            collector_revision: None,
            refusals: Vec::new(),
            link,
            ends_by: None,
        };
        let (settings, is_remote) = (settings.clone(), remote.is_some());
        live.send(&Opening { settings, is_remote, revision: Some(REVISION) });
        Ok(live)
    }

    /// A collector that has died is noticed by `next`.
    fn send(&self, message: &impl serde::Serialize) {
        self.requests.send(lines::encode(message).expect("requests hold only valid text")).ok();
    }

    /// The first release's collector ends at a request that it does not know, so it gets none.
    pub fn request(&mut self, request: Request) {
        let is_known = self.link.is_none()
            || link::downgrade(request.clone(), self.collector_revision).as_ref() == Some(&request);
        if is_known {
            self.send(&request);
        } else if let Request::Command(command) = request {
            let kind = EventKind::Outcome(command.id, Outcome::refused(collector::TOO_OLD));
            self.refusals.push(Record::Event(Event { at: clock::now(), kind }).into());
        }
    }

    pub async fn next(&mut self) -> io::Result<Vec<Received>> {
        if !self.refusals.is_empty() {
            return Ok(std::mem::take(&mut self.refusals));
        }
        let line = self.read_line().await?;
        let Some(decoder) = &mut self.decoder else {
            return self.take_greeting(&line).map(|()| Vec::new());
        };
        let record = decoder.decode(&line).map_err(|error| match error.kind() {
            // These are how `serde_json` reports a line that it can't use.
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => {
                io::Error::other(format!("its feed is garbled: {:.100}", error.to_string()))
            }
            _ => error,
        });
        let Some(record) = record? else { return Ok(Vec::new()) };
        let notice = self.link.as_mut().and_then(|link| link.upgrade_notice(decoder, &record));
        // Over ssh a sample comes as changes, which are of no use alone.
        let text = self.link.is_none().then_some(line);
        Ok(std::iter::once(Received { record, text }).chain(notice.map(Received::from)).collect())
    }

    fn take_greeting(&mut self, line: &[u8]) -> io::Result<()> {
        match (serde_json::from_slice::<Greeting>(line), &mut self.link) {
            (Err(_), Some(link)) if link.chatter_lines < MAX_CHATTER_LINES => {
                link.chatter_lines += 1;
            }
            (Err(_), _) => return Err(io::Error::other("what answers there is not gpudog")),
            (Ok(greeting), _) => {
                (self.decoder, self.collector_revision) =
                    (Some(greeting.decoder()?), greeting.revision);
            }
        }
        Ok(())
    }

    async fn read_line(&mut self) -> io::Result<Vec<u8>> {
        let reading = lines::read_raw_async(&mut self.records, &mut self.partial_line);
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
            None => Err(io::Error::other(self.describe_exit().await)),
        }
    }

    async fn describe_exit(&mut self) -> String {
        // Bounded by its own first call, since a caller may cancel this any number of times.
        let deadline = *self.ends_by.get_or_insert_with(|| Instant::now() + EXIT_TIMEOUT);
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
        drop(self.requests);
        timeout(EXIT_TIMEOUT, self.child.wait()).await.ok();
    }
}

async fn pass_on(mut unsent: UnboundedReceiver<Vec<u8>>, mut input: ChildStdin, is_remote: bool) {
    let heartbeat = || lines::encode(&Request::Heartbeat).ok();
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
