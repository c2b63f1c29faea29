//! One hardware channel of a context: its progress record, and what its latest command does.

use std::cmp::Ordering;

use super::descriptor::{Descriptor, Launched};
use super::failure::Failure;
use super::methods::DoneWord;
use super::ring::{Cursor, Ring};
use crate::model::{Accuracy, Timestamp};
use crate::os::memory::{Backing, Memory};

/// The GPU writes this as each kernel, copy or graph begins.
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
        self.state = self.next_state(memory, state).unwrap_or_else(State::Unknown);
        if let State::Running(_) = self.state {
            self.last_seen_running = Some(now);
        }
    }

    fn next_state(&mut self, memory: &dyn Memory, state: State) -> Result<State, Failure> {
        let Some(ring) = self.ring else { return Ok(State::Ended) };
        let mut launch = match state {
            State::Running(launch) if is_running(memory, launch.done)? => launch,
            State::Running(_) => return Ok(State::Ended),
            State::Unread => match self.decode(memory, ring)? {
                Some(launch) => launch,
                None => return Ok(State::Ended),
            },
            settled => return Ok(settled),
        };
        launch.tail = ring.follow(memory, launch.tail, |segment| {
            launch.queued = launch.queued.saturating_add(segment.done.is_some().into());
            true
        })?;
        Ok(State::Running(launch))
    }

    /// None if the latest command is no launch, or has ended.
    fn decode(&mut self, memory: &dyn Memory, ring: Ring) -> Result<Option<Launch>, Failure> {
        let found = ring.find(memory, self.cursor, self.record.count, |segment| {
            segment.done.map(|done| (done, Launched::by(segment, done)))
        })?;
        self.cursor = found.map(|(_, cursor)| cursor);
        let Some((Some((done, launched)), tail)) = found else { return Ok(None) };
        let descriptor = match launched {
            _ if !is_running(memory, done)? => return Ok(None),
            Launched::Kernel(descriptor) => Some(descriptor),
            Launched::Graph => None,
            Launched::Unrecognised => return Err(Failure::Descriptor),
        };
        Ok(Some(Launch { descriptor, queued: 0, done, tail }))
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
