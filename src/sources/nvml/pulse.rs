//! Tells a GPU's thread that is slow from one that hangs: each call that returns is a beat.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::model::Timestamp;
use crate::sources::clock;

thread_local!(static OWN: OnceCell<Pulse> = const { OnceCell::new() });

#[derive(Clone, Default)]
pub(super) struct Pulse(Arc<AtomicU64>);

impl Pulse {
    pub fn take_from_this_thread(self) {
        OWN.with(|own| own.set(self).ok());
    }

    /// None before the first beat.
    pub fn silence(&self) -> Option<Duration> {
        let latest = self.0.load(Ordering::Relaxed);
        (latest > 0).then(|| clock::now().since(Timestamp(latest)))
    }
}

/// Passes a call's answer on.
pub(super) fn beat<T>(answer: T) -> T {
    OWN.with(|own| own.get().map(|pulse| pulse.0.store(clock::now().0, Ordering::Relaxed)));
    answer
}
