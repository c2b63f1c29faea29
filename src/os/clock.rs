//! The clocks that give records their timestamps.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use crate::model::Timestamp;

/// The wall clock at first use plus the monotonic time since, so that a step of the system clock
/// can't make a kernel overdue or a rate negative.
pub fn now() -> Timestamp {
    static ORIGIN: LazyLock<(Timestamp, Instant)> = LazyLock::new(|| (wall(), Instant::now()));
    ORIGIN.0 + ORIGIN.1.elapsed()
}

/// The system clock, on which all processes agree.
pub fn wall() -> Timestamp {
    Timestamp(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
