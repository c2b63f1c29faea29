//! A feed, the history built from it, and the one gate through which commands pass.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Context;

use crate::config::Config;
use crate::feed::{Feed, Settings};
use crate::findings::{Judge, Snapshot};
use crate::history::History;
use crate::model::{
    Action, Command, CommandId, Event, Happening, LaunchEnd, LaunchNews, Outcome, Record, Request,
    StressNews, Text, Timestamp,
};

pub const READ_ONLY: &str = "Refused: this gpudog was started with --read-only.";
/// From the death of a collector to its replacement.
pub const RESTART_DELAY: Duration = Duration::from_secs(2);
/// A one-off command answers within 5 s, whatever hangs.
const ONE_OFF_PATIENCE: Duration = Duration::from_millis(4400);

pub struct Session {
    settings: Settings,
    read_only: bool,
    /// None while the driver is released.
    feed: Option<Feed>,
    pub history: History,
    pub judge: Judge,
    unread: VecDeque<Record>,
    last_command: u64,
    unanswered: Vec<CommandId>,
    /// The feed's clock, as of a moment on ours.
    clock: (Timestamp, Instant),
}

impl Session {
    pub fn open(
        settings: Settings,
        config: Config,
        demo: bool,
        read_only: bool,
    ) -> anyhow::Result<Self> {
        let mut session = Self {
            feed: demo.then(|| Feed::demo(&settings)),
            settings,
            read_only,
            history: History::default(),
            judge: Judge { silenced: config.silence, ..Judge::default() },
            unread: VecDeque::new(),
            last_command: 0,
            unanswered: Vec::new(),
            clock: (crate::sources::clock::now(), Instant::now()),
        };
        session.history.thresholds = config.thresholds;
        session.resume()?;
        for record in session.feed.iter_mut().flat_map(Feed::past) {
            session.history.ingest(record);
        }
        Ok(session)
    }

    pub fn now(&self) -> Timestamp {
        self.clock.0 + self.clock.1.elapsed()
    }

    pub fn snapshot(&self) -> Snapshot<'_> {
        Snapshot::of(&self.history, &self.judge, self.now())
    }

    /// Takes in records up to the next sample or event, and returns the event. Safe to cancel.
    pub async fn next(&mut self) -> anyhow::Result<Option<Happening>> {
        loop {
            let Some(record) = self.unread.pop_front() else {
                let Some(feed) = &mut self.feed else { return std::future::pending().await };
                self.unread.extend(feed.next().await.context("gpudog's collector failed")?);
                continue;
            };
            let happening = match &record {
                Record::Event(event) => Some(event.what.clone()),
                Record::Sample(sample) => {
                    self.clock = (sample.at, Instant::now());
                    None
                }
                // Its sample follows at once, and a frame drawn between would delay that one's.
                Record::Inventory(_) => {
                    self.history.ingest(record);
                    continue;
                }
            };
            if let Some(Happening::Outcome(id, _)) = happening {
                self.unanswered.retain(|&waiting| waiting != id);
            }
            self.history.ingest(record);
            match happening {
                None => self.judge.lingering.observe(&self.history),
                Some(Happening::Outcome(_, Outcome::Moved(_))) => self.judge.lingering.forget(),
                Some(_) => {}
            }
            return Ok(happening);
        }
    }

    /// Reads on until `is_ready`, or until a one-off command must answer with what it has.
    pub async fn settle(&mut self, is_ready: fn(&History) -> bool) -> anyhow::Result<()> {
        self.read_until(tokio::time::Instant::now() + ONE_OFF_PATIENCE, is_ready).await?;
        anyhow::ensure!(self.history.span.is_some(), "gpudog's collector gave no sample in 4 s");
        Ok(())
    }

    /// Reaching the deadline is no error.
    pub async fn read_until(
        &mut self,
        deadline: tokio::time::Instant,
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
        let refusal = match &mut self.feed {
            _ if self.read_only => READ_ONLY,
            None => "Nothing was done: the collector is not running.",
            Some(feed) => {
                feed.send(Request::Command(Box::new(Command { id, action, confirmed })));
                return id;
            }
        };
        self.say(Happening::Outcome(id, Outcome::refused(refusal)));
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
        if let Some(feed) = &mut self.feed {
            feed.send(request);
        }
    }

    fn say(&mut self, what: Happening) {
        self.unread.push_back(Record::Event(Event { at: self.now(), what }));
    }

    pub fn holds_driver(&self) -> bool {
        self.feed.as_ref().is_some_and(Feed::holds_driver)
    }

    /// Lets go of the driver, so that it can be reset or unloaded, unless a job needs it.
    pub fn release_if_idle(&mut self) {
        let is_idle = self.unanswered.is_empty() && self.history.jobs.running().next().is_none();
        if let Some(feed) = self.feed.take_if(|feed| is_idle && feed.holds_driver()) {
            tokio::spawn(feed.close());
        }
    }

    pub fn resume(&mut self) -> anyhow::Result<()> {
        if self.feed.is_none() {
            self.feed =
                Some(Feed::live(&self.settings).context("cannot start gpudog's collector")?);
        }
        Ok(())
    }

    /// After `next` has failed: the collector's jobs and commands have ended with it.
    pub fn mourn(&mut self, error: &anyhow::Error) {
        self.feed = None;
        let reason = Text::from(format!("{error:#}."));
        let jobs = &self.history.jobs;
        let launch_end = LaunchNews::Ended(LaunchEnd::Impossible(vec![reason.clone()]));
        let launches =
            jobs.running_launches().map(|it| Happening::Launch(it.id, launch_end.clone()));
        let stress_end = StressNews::Ended(Err(reason.clone()));
        let stresses =
            jobs.running_stresses().map(|it| Happening::Stress(it.id, stress_end.clone()));
        let commands = self
            .unanswered
            .iter()
            .map(|&id| Happening::Outcome(id, Outcome::Refused(reason.clone())));
        let endings: Vec<_> = launches.chain(stresses).chain(commands).collect();
        for what in endings.into_iter().chain([Happening::Notice(reason)]) {
            self.say(what);
        }
    }

    /// Ends everything that it started. The history stays.
    pub async fn close(&mut self) {
        if let Some(feed) = self.feed.take() {
            feed.close().await;
        }
    }
}
