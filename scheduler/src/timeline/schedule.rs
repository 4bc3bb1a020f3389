//! When a reservation is in force.

use std::iter;

use berth_model::{Recurrence, Reservation, Span, Time, When, Window};
use jiff::tz::TimeZone;

/// Working out an occurrence takes time-zone lookups, and planning asks for the next few very often.
const REMEMBERED_OCCURRENCES: usize = 16;

#[derive(Clone, Debug)]
pub struct Schedule {
    when: When,
    zone: TimeZone,
    over_before: Time,
    first: Vec<Window>,
}

impl Schedule {
    pub fn of(reservation: &Reservation, zone: &TimeZone) -> Schedule {
        Schedule::new(reservation.when.clone(), reservation.over_before, zone)
    }

    /// For one that will be asked often.
    pub fn remembered(reservation: &Reservation, zone: &TimeZone) -> Schedule {
        let mut schedule = Schedule::of(reservation, zone);
        if schedule.series().is_some() {
            schedule.first = schedule.after(reservation.over_before).take(REMEMBERED_OCCURRENCES).collect();
        }
        schedule
    }

    pub fn new(when: When, over_before: Time, zone: &TimeZone) -> Schedule {
        Schedule { when, zone: zone.clone(), over_before, first: Vec::new() }
    }

    pub fn series(&self) -> Option<&Recurrence> {
        match &self.when {
            When::Series(series) => Some(series),
            _ => None,
        }
    }

    pub fn is_floating(&self) -> bool {
        matches!(self.when, When::Floating { .. })
    }

    /// The first occurrence that ends after `time`. A floating reservation is where it would be at that time.
    #[inline]
    pub fn next(&self, time: Time) -> Option<Window> {
        match &self.when {
            When::Once(window) => Some(*window).filter(|window| time < window.end && self.over_before <= window.start),
            When::Floating { lead, length, end } => {
                let start = time.floor_to_second() + *lead;
                Some(Window::new(start, (start + *length).min(*end))).filter(|window| window.start < window.end)
            }
            When::Series(series) => self.first.iter().copied().find(|window| time < window.end).or_else(|| {
                let windows = series.after(time.max(self.over_before), &self.zone);
                windows.map(|(_, window)| window).find(|window| self.over_before <= window.start)
            }),
        }
    }

    pub fn starting_at(&self, start: Time) -> Option<Window> {
        self.next(start).filter(|window| window.start == start)
    }

    /// The occurrences that end after `time`.
    pub fn after(&self, time: Time) -> impl Iterator<Item = Window> + '_ {
        iter::successors(self.next(time), |last| self.series().and_then(|_| self.next(last.end)))
    }

    /// Until when the reservation stands in the way of a stay of `length` that runs into `occurrence`.
    pub fn in_the_way_until(&self, occurrence: Window, length: Span) -> Time {
        match &self.when {
            When::Floating { lead, end, .. } => *end - *lead,
            When::Series(series)
                if series.skipped.is_empty() && length > series.repeat.longest_stride() - series.length =>
            {
                let last_starts = series.until.map_or(Time::NEVER, |until| until.instant(&self.zone));
                occurrence.end.max(last_starts - series.repeat.longest_stride())
            }
            _ => occurrence.end,
        }
    }
}
