//! Tells what one context runs at this instant, however short its kernels are.
//!
//! The done words are copied first, and fix the instant. The commands that name them are decoded
//! afterwards, which takes longer than a short kernel runs.

use std::collections::VecDeque;

use super::descriptor::Launched;
use super::failure::Failure;
use super::location::Location;
use super::methods::DoneWord;
use super::ring::{Cursor, Ring};
use crate::os::memory::{Backing, Memory};

/// A stream's done words lie within one aligned block of this many bytes, or two.
const BLOCK: usize = 256;
const MAX_BLOCKS: usize = 32;
const MAX_UNENDED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Seen {
    /// By its program's address.
    Kernel(u64),
    Graph,
    Copy,
}

#[derive(Default)]
struct Channel {
    count: u32,
    cursor: Option<Cursor>,
    /// Its latest launches that have not been seen to end, oldest first.
    launches: Vec<(DoneWord, Launched)>,
}

pub struct Probe {
    pub location: Location,
    channels: Vec<Channel>,
    /// The blocks with the latest done words, as they were at this instant.
    blocks: VecDeque<(u64, [u32; BLOCK / 4])>,
    /// The sum of the counts.
    pub launches: u32,
}

impl Probe {
    pub fn new(location: Location) -> Self {
        let channels = (0..location.max_channels()).map(|_| Channel::default()).collect();
        Self { location, channels, blocks: VecDeque::new(), launches: 0 }
    }

    /// Gives one kernel or graph for each channel that runs one, or else a copy.
    pub fn sample(&mut self, memory: &dyn Memory) -> Result<Vec<Seen>, Failure> {
        self.blocks.retain_mut(|(address, words)| {
            memory.read(*address, bytemuck::cast_slice_mut(words)).is_ok()
        });
        let records = self.location.read_records(memory)?;
        self.launches = records.iter().fold(0, |all, it| all.wrapping_add(it.count));
        let (mut seen, mut copy_channels) = (Vec::new(), Vec::new());
        for ((index, channel), record) in (0..).zip(&mut self.channels).zip(&records) {
            // Setting up a context counts once on every channel.
            match (self.location.copy_ring(index, &records), self.location.compute_ring(index)) {
                (Some(ring), _) if record.count > 1 => {
                    copy_channels.push((channel, ring, record.count));
                }
                (None, Some(ring)) if record.count > 0 => {
                    channel.advance(memory, ring, record.count)?;
                    seen.extend(channel.running(memory, &mut self.blocks)?);
                }
                _ => {}
            }
        }
        // While a kernel runs, a queued copy may be waiting for it.
        for (channel, ring, count) in copy_channels {
            if seen.is_empty() && channel.has_queued_copy(memory, ring, count)? {
                seen.push(Seen::Copy);
            }
        }
        Ok(seen)
    }
}

impl Channel {
    fn advance(&mut self, memory: &dyn Memory, ring: Ring, count: u32) -> Result<(), Failure> {
        if count != self.count {
            let recent = ring.recent(memory, self.cursor, count, |segment| {
                segment.done.map(|done| (done, Launched::by(segment, done)))
            })?;
            (self.count, self.cursor) = (count, recent.last().map(|&(_, cursor)| cursor));
            self.launches.truncate(MAX_UNENDED);
            self.launches.extend(recent.into_iter().filter_map(|(launch, _)| launch));
        }
        Ok(())
    }

    fn running(
        &mut self,
        memory: &dyn Memory,
        blocks: &mut VecDeque<(u64, [u32; BLOCK / 4])>,
    ) -> Result<Option<Seen>, Failure> {
        let mut word_at = |address: u64| {
            let (start, index) = (address & !(BLOCK as u64 - 1), address as usize % BLOCK / 4);
            if let Some((_, words)) = blocks.iter().find(|(known, _)| *known == start) {
                return Some(words[index]);
            }
            memory.mapping_at(address).filter(|it| it.backing == Backing::NvidiaHost)?;
            let mut words = [0; BLOCK / 4];
            memory.read(start, bytemuck::cast_slice_mut(&mut words)).ok()?;
            blocks.truncate(MAX_BLOCKS - 1);
            blocks.push_front((start, words));
            Some(words[index])
        };
        let (mut running, mut failure, latest) = (None, None, self.launches.last().map(|it| it.0));
        self.launches.retain(|&(done, launched)| {
            let word = word_at(done.address);
            running = running.or((word == Some(done.value)).then_some(launched));
            failure =
                failure.or((word.is_none() && Some(done) == latest).then_some(Failure::DoneWord));
            // One that began just after the instant is kept for the next.
            word.is_some_and(|word| done.value.wrapping_sub(word).cast_signed() >= 0)
        });
        match running {
            Some(Launched::Kernel(descriptor)) => Ok(Some(Seen::Kernel(descriptor.program))),
            Some(Launched::Graph) => Ok(Some(Seen::Graph)),
            Some(Launched::Unrecognised) => Err(Failure::Descriptor),
            None => failure.map_or(Ok(None), Err),
        }
    }

    /// A copy is counted as it ends, so the one after the count is under way.
    fn has_queued_copy(
        &mut self,
        memory: &dyn Memory,
        ring: Ring,
        count: u32,
    ) -> Result<bool, Failure> {
        self.advance(memory, ring, count)?;
        let (Some(cursor), mut is_copy) = (self.cursor, false) else { return Ok(false) };
        ring.follow(memory, cursor, |segment, _| {
            is_copy = segment.is_copy();
            false
        })?;
        Ok(is_copy)
    }
}
