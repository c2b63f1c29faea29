//! The time that records carry.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use crate::model::Timestamp;

/// The wall clock as it was at first use, carried forward steadily: a step of the system's clock
/// must not make a kernel overdue or a rate negative.
pub fn now() -> Timestamp {
    static ORIGIN: LazyLock<(Timestamp, Instant)> = LazyLock::new(|| (wall(), Instant::now()));
    ORIGIN.0 + ORIGIN.1.elapsed()
}

/// The system's own, on which all processes agree.
pub fn wall() -> Timestamp {
    Timestamp(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
