//! Whether two schedules ever coincide, over all time.
//!
//! On the wall clock every series repeats after a week. So two that are going to meet do so within a few weeks of both
//! having begun: daylight saving can only spoil a meeting in one week, and a skipped occurrence in two.

use berth_model::{Recurrence, Span, Time, Window};

use crate::timeline::Schedule;

/// The first two occurrences that overlap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Meeting {
    pub own: Window,
    pub other: Window,
}

impl Meeting {
    pub fn at(self) -> Time {
        self.own.start.max(self.other.start)
    }
}

/// Until when one must look to see all that some schedules, which have all begun by `from`, ever do together.
pub fn horizon<'a>(schedules: impl IntoIterator<Item = &'a Schedule>, from: Time) -> Time {
    let (mut skips, mut last) = (0, from);
    for series in schedules.into_iter().filter_map(Schedule::series) {
        skips += series.skipped.len() as i64;
        last = series.skipped.last().map_or(last, |skip| last.max(skip.0));
    }
    (from + Span::days(7 * (3 + 2 * skips))).min(last + Span::days(7 * 5))
}

#[inline]
pub fn first_meeting(own: &Schedule, other: &Schedule, now: Time) -> Option<Meeting> {
    let both_series = own.series().zip(other.series());
    if both_series.is_some_and(|(own, other)| keep_apart(own, other)) {
        return None;
    }
    let mut meeting = Meeting { own: own.next(now)?, other: other.next(now)? };
    let until = if both_series.is_some() { horizon([own, other], meeting.at().max(now)) } else { Time::NEVER };
    while meeting.at() <= until {
        if meeting.own.end <= meeting.other.start {
            meeting.own = own.next(meeting.other.start)?;
        } else if meeting.other.end <= meeting.own.start {
            meeting.other = other.next(meeting.own.start)?;
        } else {
            return Some(meeting);
        }
    }
    None
}

/// Whether two series are in different parts of the shorter period, which divides the longer.
fn keep_apart(own: &Recurrence, other: &Recurrence) -> bool {
    let period = own.repeat.period().min(other.repeat.period()).0;
    let gap = (other.anchor.0 - own.anchor.0).0.rem_euclid(period);
    own.length.0 <= gap && gap + other.length.0 <= period
}
