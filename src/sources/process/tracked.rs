//! What is remembered of one process between samples, so that little has to be read again.

use std::collections::HashMap;
use std::time::Duration;

use super::basics::{Earlier, Threads};
use super::threads::ThreadCache;
use crate::model::{
    Absent, Bytes, ProcessDetails, ProcessStatus, Reading, Text, Timestamp, Traces,
};
use crate::os::stat::{Stat, Status};

/// For the traces of contexts, where nothing that comes with a new context has changed.
const TRACE_PERIOD: Duration = Duration::from_mins(2);

/// Making or destroying a context changes this, and so does `exec`.
#[derive(PartialEq)]
pub(super) struct Fingerprint {
    pub name: Text,
    pub thread_count: u32,
    pub gpu_memory: Vec<Option<Reading<Bytes>>>,
}

pub(super) struct Tracked {
    pub stat: Stat,
    pub status: Status,
    pub fingerprint: Fingerprint,
    /// Inspections still owed to a change. The second sees a context that the first met half-made.
    pub owed: u8,
    pub details: Reading<ProcessDetails>,
    pub details_read_at: Timestamp,
    pub traced_at: Timestamp,
    /// Set when its owner, and its sleeping threads' names, are to be read again.
    pub is_uid_due: bool,
    pub are_names_due: bool,
    /// Set while the last glance at it has not come back.
    pub is_stuck: bool,
    pub thread_cache: ThreadCache,
    /// What has been read of its threads for the next sample.
    pub news: Option<Threads>,
    /// When they were all read.
    pub threads_read_at: Timestamp,
    /// The first two give rates, so the second comes soon.
    pub thread_reads: u8,
}

impl Tracked {
    pub fn new(stat: Stat, status: Status, fingerprint: Fingerprint) -> Self {
        Self {
            stat,
            status,
            fingerprint,
            owed: 2,
            details: Err(Absent::Pending),
            details_read_at: Timestamp(0),
            traced_at: Timestamp(0),
            is_uid_due: false,
            are_names_due: false,
            is_stuck: false,
            thread_cache: ThreadCache::default(),
            news: None,
            threads_read_at: Timestamp(0),
            thread_reads: 0,
        }
    }

    pub fn lend(&mut self, with_threads: bool) -> Earlier {
        let uid = (!std::mem::take(&mut self.is_uid_due)).then_some(self.status.uid);
        let thread_cache = with_threads.then(|| std::mem::take(&mut self.thread_cache));
        let thread_cache = thread_cache.filter(|_| !std::mem::take(&mut self.are_names_due));
        Earlier { started: self.stat.started, uid, thread_cache: thread_cache.unwrap_or_default() }
    }

    pub fn take_back(&mut self, thread_cache: ThreadCache, threads: Threads, now: Timestamp) {
        if matches!(threads, Threads::All(..)) {
            (self.threads_read_at, self.thread_reads) = (now, self.thread_reads.saturating_add(1));
        }
        (self.thread_cache, self.news) = (thread_cache, Some(threads));
    }

    /// Returns its traces, if they need not be read again.
    pub fn begin_reading_details(&mut self, now: Timestamp) -> Option<Traces> {
        let still_hold = self.owed == 0 && now.since(self.traced_at) < TRACE_PERIOD;
        (self.owed, self.details_read_at, self.is_uid_due) =
            (self.owed.saturating_sub(1), now, true);
        let traces = self.details.as_ref().ok().filter(|_| still_hold).map(|it| it.traces.clone());
        if traces.is_none() {
            (self.traced_at, self.are_names_due) = (now, true);
        }
        traces
    }

    pub fn touches_driver(&self) -> bool {
        self.details.as_ref().is_ok_and(|ProcessDetails { traces, .. }| {
            traces.handler_threads > 0
                || traces.mappings.as_ref().is_ok_and(|mappings| !mappings.devices.is_empty())
        })
    }

    pub fn status(&self, users: &HashMap<u32, Text>) -> ProcessStatus {
        let uid = self.status.uid;
        ProcessStatus {
            name: self.stat.name.clone(),
            user: users.get(&uid).cloned().unwrap_or_else(|| uid.to_string().into()),
            state: self.stat.state,
            cpu_ms: self.stat.cpu_ms,
            resident: self.stat.resident,
            thread_count: self.stat.thread_count,
            allowed_cpus: self.status.allowed_cpus.clone(),
        }
    }
}
