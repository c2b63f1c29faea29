//! The queue of records for the front end, which may be slow or suspended.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use crate::model::{Event, EventKind, Record, Sample, Timestamp};

/// Past this, samples are dropped and show as a gap. Events never are.
const MAX_WAITING_SAMPLES: usize = 16;

pub struct SendQueue {
    queue: Sender<Record>,
    waiting_samples: AtomicUsize,
}

impl SendQueue {
    pub fn new() -> (Self, Receiver<Record>) {
        let (queue, unsent) = channel();
        (Self { queue, waiting_samples: AtomicUsize::new(0) }, unsent)
    }

    pub fn post(&self, record: Record) {
        self.queue.send(record).ok();
    }

    pub fn post_event(&self, at: Timestamp, kind: EventKind) {
        self.post(Record::Event(Event { at, kind }));
    }

    /// For what the next sample tells too, so that it need not wait for a front end that is behind.
    pub fn post_news(&self, at: Timestamp, kind: EventKind) {
        if self.waiting_samples.load(Ordering::Relaxed) == 0 {
            self.post_event(at, kind);
        }
    }

    pub fn takes_samples(&self) -> bool {
        self.waiting_samples.load(Ordering::Relaxed) < MAX_WAITING_SAMPLES
    }

    /// Returns false if it was dropped.
    pub fn post_sample(&self, sample: &Sample) -> bool {
        let is_taken = self.takes_samples();
        if is_taken {
            self.waiting_samples.fetch_add(1, Ordering::Relaxed);
            self.post(Record::Sample(sample.clone()));
        }
        is_taken
    }

    /// Returns when the front end has gone.
    pub fn deliver(
        &self,
        unsent: &Receiver<Record>,
        mut write: impl FnMut(Record) -> io::Result<()>,
    ) -> io::Result<()> {
        for record in unsent {
            let is_sample = matches!(record, Record::Sample(_));
            write(record)?;
            if is_sample {
                self.waiting_samples.fetch_sub(1, Ordering::Relaxed);
            }
        }
        Ok(())
    }
}
