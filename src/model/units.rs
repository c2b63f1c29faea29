//! Quantities with a unit: how they are typed and how they are shown.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

const BYTE_UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

impl Bytes {
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn gib(count: u64) -> Self {
        Self(count << 30)
    }

    /// This amount as a share of `whole`, within 0 to 1 whatever a driver reports.
    pub fn share_of(self, whole: Self) -> f64 {
        if whole.0 == 0 { 0.0 } else { (self.0 as f64 / whole.0 as f64).min(1.0) }
    }

    /// "38.2/80 GiB": both in the unit of `whole`.
    pub fn out_of(self, whole: Self) -> String {
        let (scale, unit) = whole.unit();
        format!("{:.1}/{:.0} {unit}", self.0 as f64 / scale, whole.0 as f64 / scale)
    }

    fn unit(self) -> (f64, &'static str) {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        ((1u64 << (10 * power)) as f64, BYTE_UNITS[power as usize])
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scale, unit) = self.unit();
        let decimals = usize::from(*self >= Self::gib(1));
        f.pad(&format!("{:.decimals$} {unit}", self.0 as f64 / scale))
    }
}

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let power = match unit {
            "" | "b" => Some(0),
            "k" | "kb" | "kib" => Some(1),
            "m" | "mb" | "mib" => Some(2),
            "g" | "gb" | "gib" => Some(3),
            "t" | "tb" | "tib" => Some(4),
            _ => None,
        };
        power
            .zip(number.trim().parse::<f64>().ok())
            .map(|(power, number)| number * 1024f64.powi(power))
            .filter(|bytes| (0.0..=2f64.powi(50)).contains(bytes))
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| {
                format!("{text:?} is not a size up to 1024 TiB; write it like 512MiB or 1.5GiB")
            })
    }
}

impl Add for Bytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Bytes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl std::iter::Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self(0), Add::add)
    }
}

/// Milliseconds since the Unix epoch, on the clock of the feed that made the record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub fn rfc3339(self) -> String {
        const END_OF_YEAR_9999: u64 = 253_402_300_799_999;
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(self.0.min(END_OF_YEAR_9999));
        humantime::format_rfc3339_millis(time).to_string()
    }

    /// "2026-03-01 03:15:20", in UTC.
    pub fn date_and_time(self) -> String {
        self.rfc3339()[..19].replace('T', " ")
    }

    /// Hours, minutes and seconds in UTC.
    pub fn time_of_day(self) -> String {
        self.rfc3339()[11..19].to_owned()
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis() as u64))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_millis() as u64))
    }
}

/// A measured time, to about three figures: "0.21 ms", "204 ms", "2.00 s", "3 min 20 s".
pub fn measured(span: Duration) -> String {
    let (seconds, whole) = (span.as_secs_f64(), span.as_secs());
    match seconds {
        1e-9..0.000_1 => format!("{:.1} µs", seconds * 1e6),
        ..0.01 => format!("{:.2} ms", seconds * 1e3),
        ..0.1 => format!("{:.1} ms", seconds * 1e3),
        ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        ..10.0 => format!("{seconds:.2} s"),
        ..120.0 => format!("{seconds:.1} s"),
        ..3600.0 => format!("{} min {} s", whole / 60, whole % 60),
        172_800.0.. => format!("{} d {} h", whole / 86_400, whole % 86_400 / 3600),
        _ => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
    }
}

/// A chosen time, without the zeros that claim precision: "2 s", "200 ms", "10 min".
pub fn nominal(span: Duration) -> String {
    let text = measured(span);
    let text = text
        .strip_suffix(" 0 s")
        .or(text.strip_suffix(" 0 min"))
        .or(text.strip_suffix(" 0 h"))
        .unwrap_or(&text);
    match text.split_once(' ') {
        Some((number, unit)) if number.contains('.') => {
            format!("{} {unit}", number.trim_end_matches('0').trim_end_matches('.'))
        }
        _ => text.to_owned(),
    }
}

/// An age, in whole seconds so that it does not flicker.
pub fn age(span: Duration) -> String {
    nominal(Duration::from_secs(span.as_secs().max(1)))
}

pub fn milliseconds(span: Duration) -> f64 {
    span.as_micros() as f64 / 1e3
}

pub const LONGEST_TIME: Duration = Duration::from_hours(30 * 24);

/// Reads a duration as a person types it, from 1 ms to 30 days.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const ALLOWED: std::ops::RangeInclusive<Duration> = Duration::from_millis(1)..=LONGEST_TIME;
    match humantime::parse_duration(&text.trim().to_ascii_lowercase()) {
        Ok(span) if ALLOWED.contains(&span) => Ok(span),
        Ok(_) => Err(format!("{text:?} is out of range; choose from 1ms to 30d")),
        Err(_) => Err(format!("{text:?} is not a duration; write it like 200ms, 2s or 10m")),
    }
}
