//! Work that takes a while on a thread of its own, and may never end.

use std::collections::BTreeSet;
use std::sync::{Mutex, mpsc};
use std::time::Instant;

use super::lock;
use crate::model::Pid;

type Key = (&'static str, Pid);

/// The work that has been given up on. It is not started again, so that stuck threads don't pile up.
static ABANDONED: Mutex<BTreeSet<Key>> = Mutex::new(BTreeSet::new());

pub struct Background<T> {
    key: Key,
    result: mpsc::Receiver<T>,
}

impl<T: Send + 'static> Background<T> {
    pub fn start(name: &'static str, pid: Pid, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (key, (sender, result)) = ((name, pid), mpsc::channel());
        let run = move || {
            let value = work();
            let mut abandoned = lock(&ABANDONED);
            abandoned.remove(&key);
            sender.send(value).ok();
        };
        if !lock(&ABANDONED).contains(&key) {
            std::thread::Builder::new().name(name.into()).spawn(run).ok();
        }
        Self { key, result }
    }

    /// None if it has no result by then.
    pub fn wait(self, deadline: Instant) -> Option<T> {
        let result = self.result.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        result.ok().or_else(|| {
            let mut abandoned = lock(&ABANDONED);
            let late = self.result.try_recv();
            abandoned.extend(matches!(late, Err(mpsc::TryRecvError::Empty)).then_some(self.key));
            late.ok()
        })
    }
}
