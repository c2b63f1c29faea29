//! What is known of a node after some of its records, whether they come live or from a file.

use crate::config::Config;
use crate::findings::{Judge, Snapshot};
use crate::history::History;
use crate::model::{Event, Happening, Outcome, Record, Timestamp};

#[derive(Clone, Default)]
pub struct Story {
    pub history: History,
    judge: Judge,
}

impl Story {
    pub fn new(config: &Config) -> Self {
        let mut story = Self::default();
        story.judge.silenced.clone_from(&config.silence);
        story.history.thresholds = config.thresholds.clone();
        story
    }

    pub fn take_in(&mut self, record: Record) {
        let is_sample = matches!(record, Record::Sample(_));
        if let Record::Event(Event { what: Happening::Outcome(_, Outcome::Moved(_)), .. }) = record
        {
            self.judge.lingering.forget();
        }
        self.history.ingest(record);
        if is_sample {
            self.judge.lingering.observe(&self.history);
        }
    }

    pub fn at(&self, now: Timestamp) -> Snapshot<'_> {
        Snapshot::of(&self.history, &self.judge, now)
    }
}
