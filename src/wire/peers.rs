//! What the gpudogs of one node say on each other's sockets. They may be of different releases.

use super::macros::{object, variants};
use crate::model::{Holdings, JobId, Timestamp};

pub enum Question {
    Kernels,
    Abort(JobId),
}

variants! { Question { Kernels = "kernels", Abort(it) = "abort" } }

/// The answer to `Kernels`. `Abort` is answered with an `Outcome`.
pub struct Answer {
    /// On the peer's clock.
    pub now: Timestamp,
    pub holdings: Holdings,
}

object! { Answer { now = "now", holdings = "holdings" } }
