//! Instants and lengths of time, in microseconds. Arithmetic saturates, so "never" and "unlimited" stay what they are.

use std::ops::{Add, AddAssign, Sub};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const MICROS_PER_SECOND: i64 = 1_000_000;

/// Microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub i64);

/// Microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span(pub i64);

/// From `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    pub start: Time,
    pub end: Time,
}

/// A time as a user gives it. "Now" is the leader's, so a client's clock does not matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimeSpec {
    At(Time),
    FromNow(Span),
}

impl Time {
    pub const EPOCH: Time = Time(0);
    pub const NEVER: Time = Time(i64::MAX);

    pub const fn from_unix(seconds: i64) -> Time {
        Time(seconds.saturating_mul(MICROS_PER_SECOND))
    }

    pub const fn unix(self) -> i64 {
        self.0.div_euclid(MICROS_PER_SECOND)
    }

    pub const fn floor_to_second(self) -> Time {
        Time::from_unix(self.unix())
    }

    /// Times beyond the calendar's range become its first or last instant.
    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).unwrap_or(if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX })
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Time {
        Time(timestamp.as_microsecond())
    }
}

impl Span {
    pub const ZERO: Span = Span(0);
    /// The smallest step of time.
    pub const TICK: Span = Span(1);
    pub const UNLIMITED: Span = Span(i64::MAX);

    pub const fn millis(count: i64) -> Span {
        Span(count.saturating_mul(1000))
    }

    pub const fn seconds(count: i64) -> Span {
        Span(count.saturating_mul(MICROS_PER_SECOND))
    }

    pub const fn minutes(count: i64) -> Span {
        Span::seconds(count.saturating_mul(60))
    }

    pub const fn hours(count: i64) -> Span {
        Span::minutes(count.saturating_mul(60))
    }

    pub const fn days(count: i64) -> Span {
        Span::hours(count.saturating_mul(24))
    }

    pub const fn as_seconds(self) -> i64 {
        self.0 / MICROS_PER_SECOND
    }

    pub fn as_hours(self) -> f64 {
        self.0 as f64 / Span::hours(1).0 as f64
    }

    pub const fn floor_to_minute(self) -> Span {
        Span::minutes(self.as_seconds() / 60)
    }

    /// A negative span becomes zero.
    pub fn duration(self) -> std::time::Duration {
        std::time::Duration::from_micros(self.0.max(0) as u64)
    }
}

impl From<std::time::Duration> for Span {
    fn from(duration: std::time::Duration) -> Span {
        Span(duration.as_micros().try_into().unwrap_or(i64::MAX))
    }
}

impl Window {
    pub const fn new(start: Time, end: Time) -> Window {
        Window { start, end }
    }

    pub fn length(self) -> Span {
        self.end - self.start
    }

    pub fn contains(self, time: Time) -> bool {
        self.start <= time && time < self.end
    }

    pub fn overlaps(self, other: Window) -> bool {
        self.start.max(other.start) < self.end.min(other.end)
    }
}

impl TimeSpec {
    /// Relative times land on a whole second, as they are printed.
    pub fn resolve(self, now: Time) -> Time {
        match self {
            TimeSpec::At(time) => time,
            TimeSpec::FromNow(offset) => now.floor_to_second() + offset,
        }
    }
}

impl Add<Span> for Time {
    type Output = Time;
    fn add(self, span: Span) -> Time {
        if self == Time::NEVER { self } else { Time(self.0.saturating_add(span.0)) }
    }
}

impl Sub<Span> for Time {
    type Output = Time;
    fn sub(self, span: Span) -> Time {
        if self == Time::NEVER { self } else { Time(self.0.saturating_sub(span.0)) }
    }
}

impl Sub for Time {
    type Output = Span;
    fn sub(self, earlier: Time) -> Span {
        if self == Time::NEVER { Span::UNLIMITED } else { Span(self.0.saturating_sub(earlier.0)) }
    }
}

impl Add for Span {
    type Output = Span;
    fn add(self, other: Span) -> Span {
        if self == Span::UNLIMITED { self } else { Span(self.0.saturating_add(other.0)) }
    }
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Span) {
        *self = *self + other;
    }
}

impl Sub for Span {
    type Output = Span;
    fn sub(self, other: Span) -> Span {
        if self == Span::UNLIMITED { self } else { Span(self.0.saturating_sub(other.0)) }
    }
}
