//! Where a context's rings and progress records are mapped.

use std::ops::Range;

use super::channel::Record;
use super::failure::Failure;
use super::ring::{RING_BYTES, RING_WORDS, Ring};
use crate::os::memory::{Backing, Mapping, Memory};

/// The size of the mapping with the progress records, and of a copy channel's ring.
const UNIT: u64 = 2 << 20;
/// The records lie downward from here.
const RECORDS_END: u64 = 0x10000;
const RECORD_BYTES: u64 = 16;
const MAX_CHANNELS: u64 = 128;

/// A context's two mappings.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub commands: Range<u64>,
    pub progress: u64,
    /// The `M` of the `/dev/nvidiaM` that is mapped right before the commands, if one is.
    pub minor: Option<u32>,
}

impl Location {
    pub fn find_all(mappings: &[Mapping]) -> Vec<Self> {
        let shared =
            mappings.iter().enumerate().filter(|(_, it)| it.backing == Backing::NvidiaHost);
        let pairs = shared.clone().zip(shared.skip(1));
        let locations = pairs.filter_map(|((index, commands), (_, progress))| {
            let is_pair = commands.size() > RING_BYTES
                && commands.size().is_multiple_of(UNIT)
                && progress.size() == UNIT;
            let minor = match mappings[..index].last() {
                Some(Mapping { addresses, backing: Backing::NvidiaDevice(minor) }) => {
                    (addresses.end == commands.addresses.start).then_some(*minor)
                }
                _ => None,
            };
            let (commands, progress) = (commands.addresses.clone(), progress.addresses.start);
            is_pair.then_some(Self { commands, progress, minor })
        });
        locations.collect()
    }

    fn units(&self) -> u64 {
        (self.commands.end - self.commands.start) / UNIT
    }

    pub(super) fn max_channels(&self) -> u64 {
        MAX_CHANNELS.min(self.units())
    }

    fn ring(&self, channel: u64, unit: u64, words: usize) -> Option<Ring> {
        let address = self.commands.start + unit * UNIT;
        let record = self.progress + RECORDS_END - (channel + 1) * RECORD_BYTES;
        (address + 4 * words as u64 <= self.commands.end).then_some(Ring { address, words, record })
    }

    /// None if the mapping has no room for one at this channel's place.
    pub(super) fn compute_ring(&self, channel: u64) -> Option<Ring> {
        self.ring(channel, channel * RING_BYTES / UNIT, RING_WORDS)
    }

    /// None for a compute channel. Those come first and take two units, so their number follows
    /// from that of all the channels, each of which has a record.
    pub(super) fn copy_ring(&self, channel: u64, records: &[Record]) -> Option<Ring> {
        let all = records.iter().rposition(|record| record.count > 0)? as u64 + 1;
        let compute = self.units() - all;
        self.ring(channel, compute + channel, RING_WORDS / 2).filter(|_| channel >= compute)
    }

    /// In the order of the channels.
    pub(super) fn read_records(&self, memory: &dyn Memory) -> Result<Vec<Record>, Failure> {
        let mut pairs = vec![[0u64; 2]; self.max_channels() as usize];
        let first = self.progress + RECORDS_END - RECORD_BYTES * pairs.len() as u64;
        memory.read(first, bytemuck::cast_slice_mut(&mut pairs))?;
        let record = |&[count, nanoseconds]: &[u64; 2]| {
            Ok(Record { count: count.try_into().map_err(|_| Failure::Records)?, nanoseconds })
        };
        pairs.iter().rev().map(record).collect()
    }
}
