//! A time within a recording, as a user types it.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use anyhow::ensure;

use crate::model::{Timestamp, parse_duration};

const DAY: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeSpec {
    Exact(Timestamp),
    /// A time after midnight in UTC, on the recording's first day that has it.
    OfDay(Duration),
    AfterStart(Duration),
}

impl FromStr for TimeSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.trim().to_ascii_uppercase();
        let bare = upper.trim_end_matches("UTC").trim_end_matches(['Z', ' ']);
        let seconds = if bare.matches(':').count() == 1 { ":00" } else { "" };
        let parse = |date: &str| {
            let time = humantime::parse_rfc3339_weak(&format!("{date}{bare}{seconds}")).ok()?;
            time.duration_since(SystemTime::UNIX_EPOCH).ok()
        };
        (parse("").map(|since_epoch| Self::Exact(Timestamp(0) + since_epoch)))
            .or_else(|| parse("1970-01-01T").or_else(|| parse("1970-01-01T0")).map(Self::OfDay))
            .or_else(|| parse_duration(text).ok().map(Self::AfterStart))
            .ok_or_else(|| {
                "write a time in UTC, like 03:15 or 2026-03-01T03:15:20, or how far in, like 90m"
                    .to_owned()
            })
    }
}

impl TimeSpec {
    pub fn within(self, (first, last): (Timestamp, Timestamp)) -> anyhow::Result<Timestamp> {
        // The start is shown, and so typed, in whole seconds.
        let start = Timestamp(first.0 / 1000 * 1000);
        let time = match self {
            Self::Exact(time) => time,
            Self::AfterStart(span) => first + span,
            Self::OfDay(span) => {
                let today = Timestamp(first.0 - first.0 % DAY.as_millis() as u64) + span;
                if today < start { today + DAY } else { today }
            }
        };
        ensure!(
            (start..=last).contains(&time),
            "the recording runs from {} to {} UTC. Choose a time between.",
            first.date_and_time(),
            last.date_and_time()
        );
        Ok(time.max(first))
    }
}
