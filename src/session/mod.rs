//! A feed, the story built from it, and the one gate through which commands pass.

use std::collections::VecDeque;
use std::ops::Deref;
use std::time::Duration;

use anyhow::Context;
use tokio::time::{Instant, sleep_until};

use crate::analysis::{Analysis, History, Snapshot};
use crate::feed::{Feed, Origin, Received};
use crate::model::{
    Action, Command, CommandId, Event, EventKind, Inventory, LaunchEnd, LaunchEvent, Outcome,
    Record, Request, Sample, Settings, StressEvent, Text, Timestamp,
};
use crate::recording::{Recent, Recorder};

pub const READ_ONLY: &str = "Refused: this gpudog was started with --read-only.";
/// From the death of a collector to its replacement. It doubles with each further failure.
const FIRST_RESTART: Duration = Duration::from_secs(2);
const LATEST_RESTART: Duration = Duration::from_mins(1);
/// A collector that has lasted this long was no further failure.
const STEADY: Duration = Duration::from_secs(10);
/// A one-off command answers within 5 s, whatever hangs.
const ONE_OFF_TIMEOUT: Duration = Duration::from_millis(4400);

enum Link {
    Up(Feed),
    /// So that the driver can be reset or unloaded.
    Released,
    Down {
        retry_at: Instant,
    },
}

pub struct Session {
    pub origin: Origin,
    settings: Settings,
    read_only: bool,
    link: Link,
    /// Why the collector failed, until its successor gives a sample.
    pub failure: Option<Text>,
    restart_delay: Duration,
    sampling_since: Option<Instant>,
    analysis: Analysis,
    /// What there is to show of the GPUs until the story has their processes.
    pub preview: Option<Analysis>,
    pub recorder: Option<Recorder>,
    pub recent: Option<Recent>,
    unread: VecDeque<Received>,
    last_command: u64,
    unanswered: Vec<CommandId>,
    /// The feed's clock, as of a moment on ours.
    clock: (Timestamp, Instant),
}

impl Deref for Session {
    type Target = Analysis;

    fn deref(&self) -> &Analysis {
        &self.analysis
    }
}

impl Session {
    /// It starts with `resume`.
    pub fn new(
        origin: Origin,
        settings: Settings,
        mut analysis: Analysis,
        read_only: bool,
    ) -> Self {
        analysis.history.inventory.host =
            origin.host().map(|it| Text::from(&**it)).unwrap_or_default();
        Self {
            origin,
            settings,
            read_only,
            link: Link::Released,
            failure: None,
            restart_delay: FIRST_RESTART,
            sampling_since: None,
            analysis,
            preview: None,
            recorder: None,
            recent: None,
            unread: VecDeque::new(),
            last_command: 0,
            unanswered: Vec::new(),
            clock: (crate::os::clock::now(), Instant::now()),
        }
    }

    pub fn started(mut self) -> anyhow::Result<Self> {
        self.resume().map(|()| self)
    }

    pub fn now(&self) -> Timestamp {
        self.clock.0 + self.clock.1.elapsed()
    }

    pub fn snapshot(&self) -> Snapshot<'_> {
        self.analysis.at(self.now())
    }

    /// Takes in records up to the next sample or event, and returns the event. Safe to cancel.
    pub async fn next(&mut self) -> anyhow::Result<Option<EventKind>> {
        loop {
            let Some(received) = self.unread.pop_front() else {
                match &mut self.link {
                    Link::Up(feed) => match (feed.next().await, &self.origin) {
                        (news, Origin::Remote(_)) => self.unread.extend(news?),
                        (news, _) => self.unread.extend(news.context("gpudog's collector failed")?),
                    },
                    Link::Released => std::future::pending().await,
                    Link::Down { retry_at } => {
                        sleep_until(*retry_at).await;
                        self.link = Link::Released;
                        self.resume()?;
                    }
                }
                continue;
            };
            let happening = match &received.record {
                Record::Event(Event { kind: EventKind::Preview(both), .. }) => {
                    self.take_preview(both);
                    return Ok(None);
                }
                Record::Event(event) => Some(event.kind.clone()),
                Record::Sample(sample) => {
                    // A sample that has queued is old, so it does not set the clock back, by more
                    // than two clocks can drift.
                    let expected =
                        self.sampling_since.map(|_| self.now() - self.clock.1.elapsed() / 1000);
                    let now = expected.map_or(sample.at, |it| it.max(sample.at));
                    (self.clock, self.failure, self.preview) = ((now, Instant::now()), None, None);
                    self.sampling_since.get_or_insert_with(Instant::now);
                    None
                }
                // Its sample follows at once, and a frame drawn between would delay that one's.
                Record::Inventory(_) => {
                    self.ingest(received);
                    continue;
                }
            };
            if let Some(EventKind::Outcome(id, _)) = happening {
                self.unanswered.retain(|&waiting| waiting != id);
            }
            self.ingest(received);
            return Ok(happening);
        }
    }

    /// As `next`, for a command that runs for long: a collector that fails is replaced.
    pub async fn follow(&mut self) -> Option<EventKind> {
        self.next().await.map_err(|error| self.handle_failure(&error)).unwrap_or_default()
    }

    fn take_preview(&mut self, (inventory, sample): &(Inventory, Sample)) {
        if self.history.processes.iter().all(|process| process.gpus.is_empty()) {
            // Ours, as it has not been checked like a real inventory's.
            let interval = self.settings.interval;
            let preview = self.preview.insert(self.analysis.clone());
            preview.ingest(Record::Inventory(Inventory { interval, ..inventory.clone() }));
            preview.ingest(Record::Sample(sample.clone()));
        }
    }

    fn ingest(&mut self, received: Received) {
        self.recorder.iter_mut().for_each(|recorder| recorder.note(&received.record));
        self.recent.iter_mut().for_each(|recent| recent.note(&received));
        self.analysis.ingest(received.record);
    }

    /// Reads on until `is_ready`, or until a one-off command must answer with what it has.
    pub async fn settle(&mut self, is_ready: fn(&History) -> bool) -> anyhow::Result<()> {
        self.read_until(Instant::now() + ONE_OFF_TIMEOUT, is_ready).await?;
        anyhow::ensure!(self.history.span.is_some(), "gpudog's collector gave no sample in 4 s");
        Ok(())
    }

    /// Reaching the deadline is no error.
    pub async fn read_until(
        &mut self,
        deadline: Instant,
        is_done: impl Fn(&History) -> bool,
    ) -> anyhow::Result<()> {
        while !is_done(&self.history) {
            let Ok(read) = tokio::time::timeout_at(deadline, self.next()).await else { break };
            read?;
        }
        Ok(())
    }

    /// Its outcome comes from `next`, exactly once.
    pub fn submit(&mut self, action: Action, confirmed: bool) -> CommandId {
        self.last_command += 1;
        let id = CommandId(self.last_command);
        self.unanswered.push(id);
        let refusal = match &mut self.link {
            _ if self.read_only => READ_ONLY,
            Link::Up(feed) => {
                feed.send(Request::Command(Box::new(Command { id, action, confirmed })));
                return id;
            }
            _ => "Nothing was done: the collector is not running.",
        };
        self.say(EventKind::Outcome(id, Outcome::refused(refusal)));
        id
    }

    pub fn set_focus(&mut self, focus: crate::model::Focus) {
        if std::mem::replace(&mut self.settings.threads, focus) != focus {
            self.request(Request::Show(focus));
        }
    }

    pub fn find_devices(&mut self) {
        self.request(Request::FindDevices);
    }

    fn request(&mut self, request: Request) {
        if let Link::Up(feed) = &mut self.link {
            feed.send(request);
        }
    }

    pub fn say(&mut self, kind: EventKind) {
        self.unread.push_back(Record::Event(Event { at: self.now(), kind }).into());
    }

    pub fn holds_driver(&self) -> bool {
        matches!(&self.link, Link::Up(feed) if feed.holds_driver())
    }

    pub fn is_released(&self) -> bool {
        matches!(self.link, Link::Released)
    }

    /// While it waits to replace a collector.
    pub fn retries_in(&self) -> Option<Duration> {
        let Link::Down { retry_at } = self.link else { return None };
        Some(retry_at.saturating_duration_since(Instant::now()))
    }

    /// Lets go of the driver, unless a job needs it.
    pub fn release_if_idle(&mut self) {
        let is_idle =
            self.unanswered.is_empty() && self.history.operations.running().next().is_none();
        let is_down = matches!(self.link, Link::Down { .. });
        if is_idle && (is_down || self.holds_driver()) {
            tokio::spawn(self.close());
        }
    }

    /// Takes the driver, for the first time or after a release.
    pub fn resume(&mut self) -> anyhow::Result<()> {
        if self.is_released() {
            let kind =
                if let Origin::Remote(_) = self.origin { "ssh" } else { "gpudog's collector" };
            let feed = Feed::open(&self.origin, &self.settings);
            let mut feed = feed.with_context(|| format!("cannot start {kind}"))?;
            feed.past().into_iter().for_each(|record| self.ingest(record.into()));
            (self.link, self.sampling_since) = (Link::Up(feed), None);
        }
        Ok(())
    }

    /// After a failure: the collector's jobs and commands have ended with it, and `next` replaces it.
    pub fn handle_failure(&mut self, error: &anyhow::Error) {
        if self.sampling_since.take().is_some_and(|since| since.elapsed() >= STEADY) {
            self.restart_delay = FIRST_RESTART;
        }
        self.link = Link::Down { retry_at: Instant::now() + self.restart_delay };
        self.preview = None;
        self.restart_delay = (2 * self.restart_delay).min(LATEST_RESTART);
        let reason = Text::from(format!("{error:#}."));
        let operations = &self.history.operations;
        let launch_end = LaunchEvent::Ended(LaunchEnd::Impossible(vec![reason.clone()]));
        let launches =
            operations.running_launches().map(|it| EventKind::Launch(it.id, launch_end.clone()));
        let stress_end = StressEvent::Ended(Err(reason.clone()));
        let stresses =
            operations.running_stresses().map(|it| EventKind::Stress(it.id, stress_end.clone()));
        let commands = self
            .unanswered
            .iter()
            .map(|&id| EventKind::Outcome(id, Outcome::Refused(reason.clone())));
        let mut endings: Vec<_> = launches.chain(stresses).chain(commands).collect();
        if self.failure.replace(reason.clone()).as_ref() != Some(&reason) {
            endings.push(EventKind::Notice(reason));
        }
        for kind in endings {
            self.say(kind);
        }
    }

    /// Ends everything that it started, and lets go of the driver. The story stays.
    pub fn close(&mut self) -> impl Future<Output = ()> + use<> {
        let link = std::mem::replace(&mut self.link, Link::Released);
        self.preview = None;
        async {
            if let Link::Up(feed) = link {
                feed.close().await;
            }
        }
    }
}
