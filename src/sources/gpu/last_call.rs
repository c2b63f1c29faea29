//! Records when a GPU's thread last returned from the driver, to tell a slow GPU from a hung one.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::model::Timestamp;
use crate::os::clock;

thread_local!(static CURRENT: OnceCell<LastCall> = const { OnceCell::new() });

#[derive(Clone, Default)]
pub(super) struct LastCall(Arc<AtomicU64>);

impl LastCall {
    pub fn bind_to_this_thread(self) {
        CURRENT.with(|current| current.set(self).ok());
    }

    /// None before the first call has returned.
    pub fn age(&self) -> Option<Duration> {
        let latest = self.0.load(Ordering::Relaxed);
        (latest > 0).then(|| clock::now().since(Timestamp(latest)))
    }
}

pub fn record() {
    CURRENT.with(|current| current.get().map(|it| it.0.store(clock::now().0, Ordering::Relaxed)));
}
