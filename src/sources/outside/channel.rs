//! One hardware channel of a context: its progress record, and what its latest command does.

use std::cmp::Ordering;

use super::descriptor::{Descriptor, Launched};
use super::failure::Failure;
use super::methods::{DoneWord, Kind};
use super::ring::{Cursor, Ring};
use crate::model::{Accuracy, Timestamp};
use crate::os::memory::{Backing, Memory};

/// The GPU writes this as each kernel or graph begins, and as each copy ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Record {
    pub count: u32,
    /// On the GPU's clock.
    pub nanoseconds: u64,
}

pub struct Launch {
    /// None for a graph.
    pub descriptor: Option<Descriptor>,
    pub queued: u32,
    /// Whether its record may be older than its start.
    pub is_chained: bool,
    /// The end of its segment.
    pub end: Cursor,
    done: DoneWord,
    /// The end of the queue behind it, as far as that has been counted.
    tail: Cursor,
}

pub enum State {
    /// The latest command has not been decoded.
    Unread,
    Running(Launch),
    Ended,
    Unknown(Failure),
}

pub struct Channel {
    /// None if the mapping has no room for a compute ring at its place.
    pub ring: Option<Ring>,
    pub record: Record,
    /// The latest command began between these two times.
    pub earliest: Timestamp,
    pub latest: Timestamp,
    /// Its likeliest start.
    pub began: Option<(Timestamp, Accuracy)>,
    /// Whether the record was seen to change. Otherwise its work may have ended long before.
    pub was_seen_to_begin: bool,
    pub last_seen_running: Option<Timestamp>,
    pub state: State,
    cursor: Option<Cursor>,
}

impl Channel {
    pub fn new(ring: Option<Ring>) -> Self {
        Self {
            ring,
            record: Record::default(),
            earliest: Timestamp(0),
            latest: Timestamp(0),
            began: None,
            was_seen_to_begin: false,
            last_seen_running: None,
            state: State::Ended,
            cursor: None,
        }
    }

    /// Takes a new record, which the GPU wrote between `earliest` and `latest`.
    pub fn advance(&mut self, record: Record, earliest: Timestamp, latest: Timestamp) {
        let (state, cursor) = (State::Unread, self.cursor);
        *self = Self { record, earliest, latest, state, cursor, ..Self::new(self.ring) };
    }

    /// Decodes the latest command if that is still to do, and looks whether its launch has ended.
    pub fn update(&mut self, memory: &dyn Memory, now: Timestamp) {
        let state = std::mem::replace(&mut self.state, State::Ended);
        self.state = self.next_state(memory, state, now).unwrap_or_else(State::Unknown);
        if let State::Running(_) = self.state {
            self.last_seen_running = Some(now);
        }
    }

    fn next_state(
        &mut self,
        memory: &dyn Memory,
        state: State,
        now: Timestamp,
    ) -> Result<State, Failure> {
        let Some(ring) = self.ring else { return Ok(State::Ended) };
        let mut launch = match state {
            State::Running(launch) if is_running(memory, launch.done)? => launch,
            State::Running(launch) if launch.end.count == self.record.count => {
                return Ok(State::Ended);
            }
            State::Running(launch) => {
                // A launch that was chained to it has begun since the last look.
                self.earliest = self.last_seen_running.unwrap_or(self.earliest);
                (self.latest, self.began, self.cursor) = (now, None, Some(launch.end));
                return Ok(State::Unread);
            }
            State::Unread => match self.decode(memory, ring)? {
                Some(launch) => launch,
                None => return Ok(State::Ended),
            },
            settled => return Ok(settled),
        };
        launch.tail = ring.follow(memory, launch.tail, |segment, _| {
            launch.queued = launch.queued.saturating_add(segment.done.is_some().into());
            true
        })?;
        Ok(State::Running(launch))
    }

    /// The oldest of the latest few launches that has not ended.
    fn decode(&mut self, memory: &dyn Memory, ring: Ring) -> Result<Option<Launch>, Failure> {
        let recent = ring.recent(memory, self.cursor, self.record.count, |segment| {
            let launch = segment.done.map(|done| (done, Launched::by(segment, done)));
            (launch, segment.release.kind, segment.is_chained)
        })?;
        for (index, &((launch, kind, is_chained), end)) in recent.iter().enumerate() {
            let later = &recent[index + 1..];
            let is_reused = |done: DoneWord| {
                later.iter().filter_map(|((it, ..), _)| *it).any(|it| it.0.address == done.address)
            };
            // An earlier launch's done word may have gone to another stream, or been freed.
            let runs = |done| match is_running(memory, done) {
                Err(Failure::DoneWord) if !later.is_empty() => Ok(false),
                result => result,
            };
            match launch {
                None if kind == Kind::Launch && later.is_empty() => return Err(Failure::DoneWord),
                Some((done, launched)) if !is_reused(done) && runs(done)? => {
                    let descriptor = match launched {
                        Launched::Kernel(descriptor) => Some(descriptor),
                        Launched::Graph => None,
                        Launched::Unrecognised => return Err(Failure::Descriptor),
                    };
                    let launch = Launch { descriptor, queued: 0, is_chained, end, done, tail: end };
                    return Ok(Some(launch));
                }
                _ => self.cursor = Some(end),
            }
        }
        Ok(None)
    }
}

fn is_running(memory: &dyn Memory, DoneWord { address, value }: DoneWord) -> Result<bool, Failure> {
    if memory.mapping_at(address).is_none_or(|it| it.backing != Backing::NvidiaHost) {
        return Err(Failure::DoneWord);
    }
    let mut word = [0; 4];
    memory.read(address, &mut word)?;
    match u32::from_le_bytes(word).wrapping_sub(value).cast_signed().cmp(&0) {
        Ordering::Equal => Ok(true),
        Ordering::Greater => Ok(false),
        Ordering::Less => Err(Failure::DoneWord),
    }
}
