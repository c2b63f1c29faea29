//! The latest records, compressed in memory, for whoever notices too late that they wanted them.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use anyhow::ensure;

use super::{Policy, Writer};
use crate::feed::Received;
use crate::model::{Bytes, Inventory, Record, Timestamp};
use crate::wire::lines;
use crate::words::age;

/// A block is closed once it has this much text, and enough samples to be like one another.
const BLOCK_BYTES: usize = 96 << 10;
const BLOCK_SAMPLES: u32 = 4;

/// Whole samples and the fastest level: this runs in every dashboard, and working out changes
/// would cost more time than it saves memory.
#[derive(Clone)]
pub struct Recent {
    room: usize,
    /// Each begins with the inventory, so that the oldest can be dropped.
    blocks: VecDeque<Arc<[u8]>>,
    open: Vec<u8>,
    open_samples: u32,
    inventory: Option<Inventory>,
}

impl Recent {
    pub fn new(room: Bytes) -> Self {
        let room = room.0 as usize;
        Self { room, blocks: VecDeque::new(), open: Vec::new(), open_samples: 0, inventory: None }
    }

    pub fn note(&mut self, received: &Received) {
        self.add(received).expect("records hold only valid text, and memory takes every write");
    }

    fn add(&mut self, Received { record, text }: &Received) -> io::Result<()> {
        match text {
            Some(line) => self.open.extend_from_slice(line),
            None => lines::write(&mut self.open, record)?,
        }
        match record {
            Record::Inventory(inventory) => self.inventory = Some(inventory.clone()),
            Record::Sample(_) => self.open_samples += 1,
            Record::Event(_) => {}
        }
        if self.open.len() >= BLOCK_BYTES && self.open_samples >= BLOCK_SAMPLES {
            self.blocks.push_back(zstd::bulk::compress(&self.open, 1)?.into());
            while self.blocks.iter().map(|block| block.len()).sum::<usize>() > self.room {
                self.blocks.pop_front();
            }
            self.open.clear();
            self.open_samples = 0;
            if let Some(inventory) = self.inventory.clone() {
                lines::write(&mut self.open, &Record::Inventory(inventory))?;
            }
        }
        Ok(())
    }

    /// To a new file in the current folder. Returns an account of that.
    pub fn save(self, host: &str, now: Timestamp, keeps_arguments: bool) -> anyhow::Result<String> {
        ensure!(self.inventory.is_some(), "no sample has come yet");
        // The node chooses its name.
        let host = host.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        let name =
            format!("gpudog-{host:.64}-{:.15}.jsonl.zst", now.rfc3339().replace([':', '-'], ""));
        let mut writer =
            Writer::create(name.as_ref(), Policy { keeps_arguments, ..Policy::default() })?;
        let mut span = None;
        let closed = self.blocks.iter().map(|block| zstd::decode_all(&**block));
        for text in closed.chain([Ok(self.open)]) {
            let text = text?;
            let mut lines = &text[..];
            while let Some(record) = lines::read(&mut lines)? {
                if let Record::Sample(sample) = &record {
                    span = Some((span.map_or(sample.at, |(first, _)| first), sample.at));
                }
                writer.write(record)?;
            }
        }
        writer.finish()?;
        Ok(format!(
            "Saved the last {}. To see it: gpudog replay {name}",
            age(span.map(|(first, last)| last.since(first)).unwrap_or_default())
        ))
    }
}
