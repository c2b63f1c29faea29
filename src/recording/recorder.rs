//! A writer on a thread of its own, so that a slow disk holds nothing up.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};

use super::Writer;
use crate::model::{Record, counted};

/// Just over the usual interval, so that two samples share the cost of a flush.
const LONGEST_UNFLUSHED: Duration = Duration::from_millis(1100);
const MOST_WAITING: usize = 512;
const DISK_PATIENCE: Duration = Duration::from_secs(3);

pub struct Recorder {
    pub path: PathBuf,
    queue: SyncSender<Record>,
    /// While the queue is full, samples are dropped and the other records wait here.
    held_back: VecDeque<Record>,
    dropped_samples: u64,
    has_failed: bool,
    ending: Receiver<anyhow::Result<()>>,
}

impl Recorder {
    pub fn start(writer: Writer) -> anyhow::Result<Self> {
        let ((queue, records), (end, ending)) = (mpsc::sync_channel(MOST_WAITING), mpsc::channel());
        let path = writer.path().to_owned();
        let work = move || end.send(write_all(writer, &records)).ok();
        std::thread::Builder::new().name("recorder".into()).spawn(work)?;
        Ok(Self {
            path,
            queue,
            held_back: VecDeque::new(),
            dropped_samples: 0,
            has_failed: false,
            ending,
        })
    }

    /// Never waits.
    pub fn note(&mut self, record: &Record) {
        self.held_back.push_back(record.clone());
        while let Some(record) = self.held_back.pop_front() {
            match self.queue.try_send(record) {
                Ok(()) => {}
                Err(TrySendError::Disconnected(_)) => self.has_failed = true,
                Err(TrySendError::Full(record)) => {
                    self.held_back.push_front(record);
                    let dropped = self.held_back.pop_back_if(|it| matches!(it, Record::Sample(_)));
                    self.dropped_samples += u64::from(dropped.is_some());
                    return;
                }
            }
        }
    }

    /// If so, `finish` tells why.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn finish(self) -> anyhow::Result<()> {
        drop(self.queue);
        let path = self.path.display();
        let ending = self.ending.recv_timeout(DISK_PATIENCE);
        ending.unwrap_or_else(|_| Err(anyhow!("the disk does not answer"))).with_context(|| {
            format!("the recording has stopped, and {path} holds what came before")
        })?;
        ensure!(
            self.dropped_samples == 0,
            "{path} lacks {}, for which the disk was too slow. Use another, or a longer --interval.",
            counted(self.dropped_samples, "sample")
        );
        Ok(())
    }
}

fn write_all(mut writer: Writer, records: &Receiver<Record>) -> anyhow::Result<()> {
    while let Ok(first) = records.recv() {
        let due = Instant::now() + LONGEST_UNFLUSHED;
        writer.write(first)?;
        while let Some(left) = due.checked_duration_since(Instant::now()) {
            match records.recv_timeout(left) {
                Ok(record) => writer.write(record)?,
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
            }
        }
        writer.flush()?;
    }
    Ok(writer.finish()?)
}
