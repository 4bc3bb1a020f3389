//! The occurrences of a series, listed one by one.

use berth_model::{Recurrence, Repeat, Span, Time, Window};
use jiff::tz::TimeZone;

/// A zone, as the stretches of time in which it has one offset.
pub struct WallClock(Vec<(Window, Span)>);

impl WallClock {
    /// It covers the years 2026 to 2035.
    pub fn of(zone: &TimeZone) -> WallClock {
        let first = Time::from_unix(1_767_225_600);
        let changes = zone.following(first.timestamp()).take(20).map(|change| Time::from(change.timestamp()));
        let edges: Vec<Time> = [first].into_iter().chain(changes).chain([Time::NEVER]).collect();
        let offset = |at: Time| Span::seconds(zone.to_offset(at.timestamp()).seconds().into());
        WallClock(edges.windows(2).map(|edge| (Window::new(edge[0], edge[1]), offset(edge[0]))).collect())
    }

    /// The first instant at which the clock shows `reading` or later.
    pub fn reaches(&self, reading: Time) -> Time {
        let (stretch, offset) = self.0.iter().find(|(stretch, offset)| reading.0 - offset.0 < stretch.end.0).unwrap();
        (reading - *offset).max(stretch.start)
    }

    pub fn reading(&self, at: Time) -> Time {
        at + self.0.iter().find(|(stretch, _)| stretch.contains(at)).unwrap().1
    }

    /// Those that overlap `range`.
    pub fn occurrences(&self, series: &Recurrence, range: Window) -> Vec<Window> {
        let step = match series.repeat {
            Repeat::Hourly => Span::hours(1),
            Repeat::Weekly => Span::days(7),
            _ => Span::days(1),
        };
        let (mut windows, mut start) = (Vec::new(), series.anchor.0);
        while series.until.is_none_or(|until| start < until.0) && self.reaches(start) < range.end {
            // The epoch was a Thursday.
            let weekend = (start.unix() / 86_400 + 3) % 7 >= 5;
            let wrong_day = series.repeat == if weekend { Repeat::Weekday } else { Repeat::Weekend };
            let window = Window::new(self.reaches(start), self.reaches(start + series.length));
            if !wrong_day && series.skipped.iter().all(|skip| skip.0 != start) && window.overlaps(range) {
                windows.push(window);
            }
            start = start + step;
        }
        windows
    }
}
