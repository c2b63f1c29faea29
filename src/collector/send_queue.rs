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

    pub fn push(&self, record: Record) {
        self.queue.send(record).ok();
    }

    pub fn push_event(&self, at: Timestamp, kind: EventKind) {
        self.push(Record::Event(Event { at, kind }));
    }

    /// Drops the event if samples are waiting. It is for events that the next sample repeats.
    pub fn push_if_idle(&self, at: Timestamp, kind: EventKind) {
        if self.waiting_samples.load(Ordering::Relaxed) == 0 {
            self.push_event(at, kind);
        }
    }

    pub fn accepts_samples(&self) -> bool {
        self.waiting_samples.load(Ordering::Relaxed) < MAX_WAITING_SAMPLES
    }

    /// Returns false if it was dropped.
    pub fn push_sample(&self, sample: &Sample) -> bool {
        let is_accepted = self.accepts_samples();
        if is_accepted {
            self.waiting_samples.fetch_add(1, Ordering::Relaxed);
            self.push(Record::Sample(sample.clone()));
        }
        is_accepted
    }

    /// Returns when the front end has gone.
    pub fn drain(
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
