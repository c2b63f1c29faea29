//! When a GPU's thread last returned from the driver, which tells a slow GPU from one that hangs.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::model::Timestamp;
use crate::os::clock;

thread_local!(static OWN: OnceCell<Progress> = const { OnceCell::new() });

#[derive(Clone, Default)]
pub(super) struct Progress(Arc<AtomicU64>);

impl Progress {
    pub fn bind_to_this_thread(self) {
        OWN.with(|own| own.set(self).ok());
    }

    /// None before the first call has returned.
    pub fn age(&self) -> Option<Duration> {
        let latest = self.0.load(Ordering::Relaxed);
        (latest > 0).then(|| clock::now().since(Timestamp(latest)))
    }
}

pub fn note() {
    OWN.with(|own| own.get().map(|it| it.0.store(clock::now().0, Ordering::Relaxed)));
}
