//! StartTime, EndTime, Duration, the recurrence flags, Until and Skip.

use berth_model::text::time::duration;
use berth_model::{
    Flag, Op, Recurrence, Refusal, RefusalCode, Repeat, Reservation, ReservationEdit, ReservationFlags, Skip, Span,
    Start, Time, Until, WallTime, When, Window,
};
use itertools::Itertools;

use crate::ledger::Ledger;
use crate::timeline::Schedule;

/// A start this far in the past still means "now": the command may have been typed a while ago.
const LATE_ONE_OFF: Span = Span::minutes(10);
const LATE_SERIES: Span = Span::minutes(1);
const FURTHEST: Span = Span::days(36_500);
const MAX_SKIPS: usize = 400;
/// A check for conflicts has to look past the last skip.
const FURTHEST_SKIP: Span = Span::days(731);

fn invalid<T>(detail: impl Into<String>) -> Result<T, Refusal> {
    Err(RefusalCode::InvalidTime.because(detail))
}

/// The occurrence under way, or else the next.
pub fn next_window(reservation: &Reservation, ledger: &Ledger) -> Option<Window> {
    Schedule::of(reservation, &ledger.state.zone).next(ledger.now)
}

/// Sets `when` and `over_before`. `old` is the reservation before an update.
pub fn apply(
    ledger: &Ledger,
    new: &mut Reservation,
    old: Option<&Reservation>,
    edit: &ReservationEdit,
) -> Result<(), Refusal> {
    let (state, now, zone) = (&ledger.state, ledger.now, &ledger.state.zone);
    let (repeat, floats) = kind(old, edit)?;
    let old_window = old.and_then(|old| next_window(old, ledger));
    let old_series = old.and_then(|old| if let When::Series(series) = &old.when { Some(series) } else { None });
    let active = state.occurrences.contains_key(&new.id);

    let start = match (edit.start, old_window) {
        (Some(Start::At(start)), _) => start.resolve(now),
        (Some(Start::Earliest), _) if edit.end.is_some() || floats => {
            return invalid("StartTime=earliest goes with Duration, and not with EndTime or TIME_FLOAT");
        }
        (Some(Start::Earliest), _) => now.floor_to_second(),
        (None, Some(window)) => window.start,
        (None, None) => return invalid("a StartTime must be given"),
    };
    let moved = old_window.is_none_or(|window| window.start != start);
    if moved && active {
        return Err(RefusalCode::ReservationStarted
            .because(format!("reservation {:?} is under way, so its StartTime cannot change now", new.name)));
    }
    let forced = repeat.is_some() && new.has(ReservationFlags::FORCE_START);
    if moved && !forced && start < now - if repeat.is_some() { LATE_SERIES } else { LATE_ONE_OFF } {
        let way_out =
            if repeat.is_some() { "; Flags=FORCE_START lets a series begin with an occurrence under way" } else { "" };
        return invalid(format!("StartTime={} is in the past{way_out}", state.show(start)));
    }

    // A series is measured on the wall clock.
    let clock = |time: Time| if repeat.is_some() { WallTime::at(time, zone).0 } else { time };
    let old_start =
        old_series.filter(|_| !moved).and_then(|series| series.after(start, zone).next()).map(|(start, _)| start.0);
    let first = old_start.filter(|_| repeat.is_some()).unwrap_or(clock(start));
    let old_length = match old.map(|old| &old.when) {
        Some(When::Series(series)) => Some(series.length),
        _ => old_window.map(Window::length),
    };
    let by_duration = edit.duration.map(|(op, span)| op.apply(old_length.unwrap_or(Span::ZERO), span));
    let end = edit.end.map(|end| end.resolve(now));
    if end.zip(by_duration).is_some_and(|(end, length)| start + length != end) {
        return invalid("StartTime + Duration does not equal EndTime; give only one of the last two");
    }
    let Some(length) = by_duration.or(end.map(|end| clock(end) - first)).or(old_length) else {
        return invalid("an EndTime or a Duration must be given");
    };
    if length <= Span::ZERO {
        return invalid(format!("it would end before it starts, at {}", state.show(start)));
    } else if length > FURTHEST || start > now + FURTHEST {
        return invalid("a reservation may start within a hundred years, and last as long");
    }

    new.when = match repeat {
        Some(repeat) if length > repeat.period() => {
            return invalid(format!(
                "a {repeat} window lasts {} at most, and this one is {}",
                duration(repeat.period()),
                duration(length)
            ));
        }
        Some(repeat) => When::Series(series(
            ledger,
            old_series,
            edit,
            Recurrence { repeat, anchor: WallTime(first), length, until: None, skipped: Vec::new() },
        )),
        None if edit.until.flatten().is_some() || !edit.skip.is_empty() => {
            return invalid("Until and Skip are for recurring reservations");
        }
        None if floats => {
            let old_end = old.and_then(|old| if let When::Floating { end, .. } = old.when { Some(end) } else { None });
            let end = end.or(old_end.filter(|_| by_duration.is_none())).unwrap_or(Time::NEVER);
            When::Floating {
                lead: (start - now.floor_to_second()).max(Span::ZERO),
                length: if end == Time::NEVER { length } else { FURTHEST },
                end,
            }
        }
        None => When::Once(Window::new(start, start + length)),
    };
    new.over_before = if moved || floats { Time::EPOCH } else { start };
    match next_window(new, ledger) {
        Some(window) => new.over_before = if active { start } else { window.start },
        // An update may end the occurrence under way.
        None if active => {}
        None => return invalid("it would be over before it began"),
    }
    edit.skip.iter().try_for_each(|&skip| apply_skip(ledger, new, skip))
}

/// Moves a reservation that has not started. `None` if that leaves no occurrence.
pub fn postpone(reservation: &mut Reservation, delay: Span, ledger: &Ledger) -> Option<()> {
    let first = next_window(reservation, ledger)?;
    let start = (first.start + delay.max(Span::seconds(1))).floor_to_second();
    match &mut reservation.when {
        _ if start > ledger.now + FURTHEST => return None,
        When::Once(window) => *window = Window::new(start, start + window.length()),
        When::Series(series) => {
            // In the hour that daylight saving repeats, a later instant may be an earlier reading.
            let anchor = WallTime::at(start, &ledger.state.zone).max(WallTime(series.anchor.0 + Span::seconds(1)));
            *series = Recurrence { anchor, skipped: realign(series, series.repeat, anchor), ..series.clone() };
        }
        When::Floating { .. } => return None,
    }
    next_window(reservation, ledger).map(drop)
}

/// The rule of recurrence, and whether it floats.
fn kind(old: Option<&Reservation>, edit: &ReservationEdit) -> Result<(Option<Repeat>, bool), Refusal> {
    let clash = |detail: String| Err(RefusalCode::InvalidArgument.because(detail));
    let (mut repeat, floated) = match old.map(|old| &old.when) {
        Some(When::Series(series)) => (Some(series.repeat), false),
        Some(When::Floating { .. }) => (None, true),
        _ => (None, false),
    };
    let mut floats = floated;
    repeat.take_if(|repeat| edit.flags.contains(&(Op::Remove, Flag::Repeat(*repeat))));
    for &(op, flag) in &edit.flags {
        match (flag, repeat) {
            (Flag::TimeFloat, _) => floats = op != Op::Remove,
            (Flag::Repeat(_), _) if op == Op::Remove => {}
            (Flag::Repeat(new), Some(other)) if new != other => {
                return clash(format!(
                    "a reservation repeats in one way only, not both {other} and {new}; Flags-={other} takes one away"
                ));
            }
            (Flag::Repeat(new), _) => repeat = Some(new),
            _ => {}
        }
    }
    match repeat {
        Some(repeat) if floats => clash(format!("TIME_FLOAT and {repeat} do not go together")),
        _ if old.is_some() && floats != floated => {
            clash("TIME_FLOAT is set when a reservation is created, and stays".into())
        }
        _ => Ok((repeat, floats)),
    }
}

fn series(ledger: &Ledger, old: Option<&Recurrence>, edit: &ReservationEdit, fresh: Recurrence) -> Recurrence {
    let until = edit.until.map(|until| {
        until.map(|until| match until {
            Until::Day(day) => WallTime(WallTime::midnight(day).0 + Span::days(1)),
            Until::Time(time) => WallTime::at(time.resolve(ledger.now), &ledger.state.zone),
        })
    });
    let skipped = old.map(|old| realign(old, fresh.repeat, fresh.anchor)).unwrap_or_default();
    Recurrence { until: until.unwrap_or(old.and_then(|old| old.until)), skipped, ..fresh }
}

pub fn skips_carry_over(from: Repeat, to: Repeat) -> bool {
    (from == Repeat::Hourly) == (to == Repeat::Hourly)
}

/// A skipped hour, day or week stays skipped when the series moves within it.
fn realign(old: &Recurrence, repeat: Repeat, anchor: WallTime) -> Vec<WallTime> {
    const FIRST_MONDAY: Time = Time::from_unix(4 * 86_400);
    let unit = old.repeat.period().min(repeat.period()).0;
    let within_unit = |time: WallTime| Span((time.0 - FIRST_MONDAY).0.rem_euclid(unit));
    let skips = old.skipped.iter().filter(|_| skips_carry_over(old.repeat, repeat));
    let moved = skips.map(|&skip| WallTime(skip.0 - within_unit(skip) + within_unit(anchor)));
    moved.filter(|&skip| anchor <= skip).dedup().collect()
}

fn apply_skip(ledger: &Ledger, reservation: &mut Reservation, skip: Skip) -> Result<(), Refusal> {
    let (zone, now, over_before) = (&ledger.state.zone, ledger.now, reservation.over_before);
    let When::Series(series) = &mut reservation.when else { return Ok(()) };
    let coming = |from: Time| series.after(from.max(now), zone).filter(move |(_, window)| over_before <= window.start);
    let starts: Vec<WallTime> = match skip {
        Skip::Next => coming(now).take(1).map(|(start, _)| start).collect(),
        Skip::Time(time) => coming(time.resolve(now))
            .take(1)
            .filter(|(_, window)| window.contains(time.resolve(now)))
            .map(|(start, _)| start)
            .collect(),
        Skip::Day(day) => {
            let starts = coming(WallTime::midnight(day).instant(zone)).map(|(start, _)| start);
            starts.take_while(|start| start.civil().date() <= day).filter(|start| start.civil().date() == day).collect()
        }
    };
    match starts[..] {
        [] => return invalid(format!("reservation {:?} has no occurrence then to skip", reservation.name)),
        [_] if series.skipped.len() >= MAX_SKIPS => {
            return invalid(format!("at most {MAX_SKIPS} occurrences can be skipped ahead"));
        }
        [start] if start.instant(zone) > now.max(series.anchor.instant(zone)) + FURTHEST_SKIP => {
            return invalid("an occurrence can be skipped at most two years after the next");
        }
        [start] => series.skipped.insert(series.skipped.partition_point(|&other| other < start), start),
        _ => return invalid("several occurrences start on that day; give the time too"),
    }
    Ok(())
}
