//! A writer on a thread of its own, so that a slow disk holds nothing up.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};

use super::Writer;
use crate::model::Record;
use crate::words::counted;

/// Just over the usual interval, so that two samples share the cost of a flush.
const MAX_UNFLUSHED: Duration = Duration::from_millis(1100);
const MAX_WAITING: usize = 512;
const DISK_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Recorder {
    pub path: PathBuf,
    queue: SyncSender<Record>,
    /// While the queue is full, samples are dropped and the other records wait here.
    held_back: VecDeque<Record>,
    dropped_samples: u64,
    has_failed: bool,
    /// Counts the records that the thread has taken.
    progress: Arc<AtomicU64>,
    ending: Receiver<anyhow::Result<()>>,
}

impl Recorder {
    pub fn start(writer: Writer) -> anyhow::Result<Self> {
        let ((queue, records), (end, ending)) = (mpsc::sync_channel(MAX_WAITING), mpsc::channel());
        let (path, progress) = (writer.path().to_owned(), Arc::default());
        let counter = Arc::clone(&progress);
        let work = move || end.send(write_all(writer, &records, &counter)).ok();
        std::thread::Builder::new().name("recorder".into()).spawn(work)?;
        Ok(Self {
            path,
            queue,
            held_back: VecDeque::new(),
            dropped_samples: 0,
            has_failed: false,
            progress,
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
        // A writer that is short of CPU time is waited for, as long as it gets on.
        let ending = loop {
            let before = self.progress.load(Relaxed);
            let ending = self.ending.recv_timeout(DISK_TIMEOUT);
            if ending.is_ok() || self.progress.load(Relaxed) == before {
                break ending;
            }
        };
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

fn write_all(
    mut writer: Writer,
    records: &Receiver<Record>,
    progress: &AtomicU64,
) -> anyhow::Result<()> {
    while let Ok(first) = records.recv() {
        let due = Instant::now() + MAX_UNFLUSHED;
        writer.write(first)?;
        while let Some(left) = due.checked_duration_since(Instant::now()) {
            progress.fetch_add(1, Relaxed);
            match records.recv_timeout(left) {
                Ok(record) => writer.write(record)?,
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
            }
        }
        writer.flush()?;
    }
    Ok(writer.finish()?)
}
