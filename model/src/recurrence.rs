//! A series of windows: a rule and an anchor on the wall clock of the cluster's time zone.

use jiff::civil::{Date, DateTime, Weekday};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use serde::{Deserialize, Serialize};

use crate::{Span, Time, Window};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString, strum::EnumIter,
)]
#[strum(ascii_case_insensitive, serialize_all = "UPPERCASE")]
pub enum Repeat {
    Hourly,
    Daily,
    Weekday,
    Weekend,
    Weekly,
}

/// A reading of the wall clock, counted as if the zone were UTC. Days on it always have 24 hours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WallTime(pub Time);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recurrence {
    pub repeat: Repeat,
    /// Occurrences start here and whole periods later, on the days that the rule allows.
    pub anchor: WallTime,
    /// On the wall clock, and no longer than the period.
    pub length: Span,
    /// No occurrence starts at or after this.
    pub until: Option<WallTime>,
    /// The starts of dropped occurrences, sorted.
    pub skipped: Vec<WallTime>,
}

impl Repeat {
    pub fn period(self) -> Span {
        match self {
            Repeat::Hourly => Span::hours(1),
            Repeat::Daily | Repeat::Weekday | Repeat::Weekend => Span::days(1),
            Repeat::Weekly => Span::days(7),
        }
    }

    /// The longest time from one start to the next.
    pub fn longest_stride(self) -> Span {
        match self {
            Repeat::Weekday => Span::days(3),
            Repeat::Weekend => Span::days(6),
            _ => self.period(),
        }
    }

    fn allows(self, start: WallTime) -> bool {
        let weekend = || matches!(start.civil().weekday(), Weekday::Saturday | Weekday::Sunday);
        match self {
            Repeat::Weekday => !weekend(),
            Repeat::Weekend => weekend(),
            _ => true,
        }
    }
}

impl WallTime {
    pub fn at(time: Time, zone: &TimeZone) -> WallTime {
        WallTime(time + Span::seconds(zone.to_offset(time.timestamp()).seconds().into()))
    }

    pub fn midnight(date: Date) -> WallTime {
        WallTime(Offset::UTC.to_timestamp(date.into()).map_or(Time::NEVER, Time::from))
    }

    pub fn civil(self) -> DateTime {
        Offset::UTC.to_datetime(self.0.timestamp())
    }

    /// A reading that daylight saving skips means the moment of the change, and one that occurs twice means the
    /// first. So a later reading is never an earlier instant.
    pub fn instant(self, zone: &TimeZone) -> Time {
        let with = |offset: Offset| self.0 - Span::seconds(offset.seconds().into());
        match zone.to_ambiguous_timestamp(self.civil()).offset() {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => with(offset),
            AmbiguousOffset::Gap { before, after } => {
                zone.following(with(after).timestamp()).next().map_or(with(before), |change| change.timestamp().into())
            }
        }
    }
}

impl Recurrence {
    /// The occurrences that end after `time`, with their wall-clock starts, in order.
    pub fn after<'a>(&'a self, time: Time, zone: &'a TimeZone) -> impl Iterator<Item = (WallTime, Window)> + 'a {
        const END_OF_CALENDAR: WallTime = WallTime(Time::from_unix(250_000_000_000));
        let period = self.repeat.period().0;
        let first = ((WallTime::at(time, zone).0 - self.length - self.anchor.0).0 / period).max(0);
        (first..)
            .map(move |index| WallTime(self.anchor.0 + Span(index.saturating_mul(period))))
            .take_while(|&start| start < self.until.unwrap_or(END_OF_CALENDAR))
            .filter(|&start| self.repeat.allows(start) && self.skipped.binary_search(&start).is_err())
            .map(|start| (start, Window::new(start.instant(zone), WallTime(start.0 + self.length).instant(zone))))
            .filter(move |(_, window)| window.start < window.end && time < window.end)
    }
}
