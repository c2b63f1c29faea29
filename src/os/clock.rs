//! The clocks that give records their timestamps.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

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

/// The time of a moment that /proc gives in clock ticks after boot.
pub fn after_boot(ticks: u64) -> Timestamp {
    static BOOT: LazyLock<Timestamp> = LazyLock::new(|| {
        let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        now() - uptime.try_into().unwrap_or_default()
    });
    *BOOT
        + Duration::from_millis(
            ticks.saturating_mul(1000) / rustix::param::clock_ticks_per_second(),
        )
}

/// Samples at these gaps can't fall into step with a job's loop.
pub fn random_gap(mean: Duration) -> Duration {
    mean.mul_f64(2.0 * fastrand::f64())
}
