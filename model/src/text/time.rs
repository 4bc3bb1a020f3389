//! Time limits, durations and points in time.

use std::fmt::{self, Display};

use jiff::civil::{self, Date};
use jiff::tz::TimeZone;

use super::{TextError, TextResult, digits, strip_prefix_any_case};
use crate::{Span, Time, TimeSpec, WallTime};

/// The longest duration short of UNLIMITED: a century.
const MAX_SECONDS: i64 = 36_500 * 86_400;

/// `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`, to the second; or `UNLIMITED`, `INFINITE` or `-1`.
pub fn parse_duration(text: &str) -> TextResult<Span> {
    if ["unlimited", "infinite", "-1"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(Span::UNLIMITED);
    }
    let seconds = || {
        let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
        let parts: Vec<u32> = clock.split(':').map(digits).collect::<Option<_>>()?;
        let units: &[i64] = match (days, parts.len()) {
            (_, 4..) => return None,
            (None, 1 | 2) => &[60, 1],
            _ => &[3600, 60, 1],
        };
        let clock: i64 = parts.iter().zip(units).map(|(&part, unit)| i64::from(part) * unit).sum();
        Some(i64::from(days.map_or(Some(0), digits::<u32>)?) * 86_400 + clock)
    };
    match seconds() {
        Some(seconds) if seconds <= MAX_SECONDS => Ok(Span::seconds(seconds)),
        Some(_) => Err(TextError::expected(text, "under 100 years; write UNLIMITED for no limit")),
        None => Err(TextError::expected(text, "a length of time; write MINUTES, [HH:]MM:SS or DAYS-HH[:MM[:SS]]")),
    }
}

/// A duration rounded up to whole minutes.
pub fn parse_minutes(text: &str) -> TextResult<Span> {
    let span = parse_duration(text)?;
    Ok(if span == Span::UNLIMITED { span } else { (span + Span::seconds(59)).floor_to_minute() })
}

/// A job's time limit: whole minutes, and zero means no limit.
pub fn parse_limit(text: &str) -> TextResult<Span> {
    parse_minutes(text).map(|span| if span == Span::ZERO { Span::UNLIMITED } else { span })
}

/// A time to come: a bare time of day, or a date without a year, means the next one.
///
/// The forms are `now[+-COUNT[UNIT]]`, `utsSECONDS`, a date, a time of day, or both, joined by `T` or `-`.
pub fn parse_spec(text: &str, now: Time, zone: &TimeZone) -> TextResult<TimeSpec> {
    parse_point(text, now, zone, true)
}

/// As [`parse_spec`], for looking back: a bare time of day is today's, and a date without a year is the latest one.
pub fn parse_past_spec(text: &str, now: Time, zone: &TimeZone) -> TextResult<TimeSpec> {
    parse_point(text, now, zone, false)
}

/// A day to come, without a time of day: `YYYY-MM-DD`, `MM/DD[/YY]`, `MM.DD[.YY]`, `MMDD[YY]`, `today` or `tomorrow`.
pub fn parse_day(text: &str, now: Time, zone: &TimeZone) -> Option<Date> {
    day(&text.to_ascii_lowercase(), WallTime::at(now, zone).civil().date(), true)
}

fn parse_point(text: &str, now: Time, zone: &TimeZone, ahead: bool) -> TextResult<TimeSpec> {
    let spec = if let Some(offset) = strip_prefix_any_case(text, "now") {
        relative(&offset.to_ascii_lowercase()).map(TimeSpec::FromNow)
    } else if let Some(seconds) = strip_prefix_any_case(text, "uts") {
        digits::<u32>(seconds).map(|seconds| TimeSpec::At(Time::from_unix(seconds.into())))
    } else {
        absolute(&text.to_ascii_lowercase(), WallTime::at(now, zone), ahead)
            .map(|wall| TimeSpec::At(wall.instant(zone)))
    };
    spec.ok_or_else(|| {
        TextError::expected(text, "a time; write YYYY-MM-DD[THH:MM[:SS]], HH:MM, tomorrow or now+2hours")
    })
}

fn relative(offset: &str) -> Option<Span> {
    const UNITS: [(&str, i64); 5] =
        [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
    let (sign, amount) = match offset.trim().split_at_checked(1) {
        None if offset.trim().is_empty() => return Some(Span::ZERO),
        Some(("+", amount)) => (1, amount.trim()),
        Some(("-", amount)) => (-1, amount.trim()),
        _ => return None,
    };
    let (count, unit) = amount.split_at(amount.bytes().take_while(u8::is_ascii_digit).count());
    let (_, unit) = UNITS.iter().find(|(name, _)| name.starts_with(unit.trim()))?;
    let seconds = i64::from(digits::<u32>(count)?) * unit;
    (seconds <= MAX_SECONDS).then(|| Span::seconds(sign * seconds))
}

fn absolute(text: &str, now: WallTime, ahead: bool) -> Option<WallTime> {
    let today = now.civil().date();
    let on = |date: Date, clock: civil::Time| {
        let since_midnight = Span::seconds(clock.duration_since(civil::Time::midnight()).as_secs());
        WallTime(WallTime::midnight(date).0 + since_midnight)
    };
    if let Some(date) = day(text, today, ahead) {
        return Some(WallTime::midnight(date));
    }
    if let Some(clock) = time_of_day(text) {
        let passed = ahead && on(today, clock).0 < now.0.floor_to_second();
        return Some(on(if passed { today.tomorrow().ok()? } else { today }, clock));
    }
    // The longest date, `YYYY-MM-DD`, bounds the search for the joint.
    text.match_indices(['t', '-', ' '])
        .take_while(|&(joint, _)| joint <= 10)
        .find_map(|(joint, _)| Some(on(day(&text[..joint], today, ahead)?, time_of_day(&text[joint + 1..])?)))
}

fn day(text: &str, today: Date, ahead: bool) -> Option<Date> {
    let parts: Vec<&str> = match text {
        "today" => return Some(today),
        "tomorrow" => return today.tomorrow().ok(),
        _ if matches!(text.len(), 4 | 6) && digits::<u32>(text).is_some() => {
            (0..text.len()).step_by(2).map(|at| &text[at..at + 2]).collect()
        }
        _ => text.split(['-', '/', '.']).collect(),
    };
    let (year, month, day) = match parts[..] {
        [year, month, day] if year.len() == 4 => (Some(digits(year)?), month, day),
        _ if text.contains('-') => return None,
        [month, day, year] if year.len() == 2 => (Some(2000 + digits::<i16>(year)?), month, day),
        [month, day, year] if year.len() == 4 => (Some(digits(year)?), month, day),
        [month, day] => (None, month, day),
        _ => return None,
    };
    let (month, day) = (digits(month)?, digits(day)?);
    let year = year.unwrap_or_else(|| match (month, day).cmp(&(today.month(), today.day())) {
        std::cmp::Ordering::Less if ahead => today.year() + 1,
        std::cmp::Ordering::Greater if !ahead => today.year() - 1,
        _ => today.year(),
    });
    Date::new(year, month, day).ok().filter(|_| (1970..9000).contains(&year))
}

fn time_of_day(text: &str) -> Option<civil::Time> {
    const NAMED: [(&str, i8); 5] = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
    if let Some(&(_, hour)) = NAMED.iter().find(|(name, _)| *name == text) {
        return Some(civil::time(hour, 0, 0, 0));
    }
    let half = [("am", 0), ("pm", 12)].into_iter().find_map(|(name, shift)| Some((text.strip_suffix(name)?, shift)));
    let parts: Vec<i8> = half.map_or(text, |(clock, _)| clock.trim()).split(':').map(digits).collect::<Option<_>>()?;
    let (hour, minute, second) = match parts[..] {
        [hour] if half.is_some() => (hour, 0, 0),
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match half {
        Some((_, shift)) => (1..=12).contains(&hour).then_some(hour % 12 + shift)?,
        None => hour,
    };
    civil::Time::new(hour, minute, second, 0).ok()
}

/// `[D-]HH:MM:SS` or `UNLIMITED`, as `scontrol` and `sacct` print it. A negative span is zero.
pub fn duration(span: Span) -> impl Display {
    fmt::from_fn(move |f| match split(span) {
        _ if span == Span::UNLIMITED => f.write_str("UNLIMITED"),
        (0, hours, minutes, seconds) => write!(f, "{hours:02}:{minutes:02}:{seconds:02}"),
        (days, hours, minutes, seconds) => write!(f, "{days}-{hours:02}:{minutes:02}:{seconds:02}"),
    })
}

/// `M:SS`, `H:MM:SS`, `D-HH:MM:SS` or `UNLIMITED`, as `squeue` prints it.
pub fn short_duration(span: Span) -> impl Display {
    fmt::from_fn(move |f| match split(span) {
        (0, 0, minutes, seconds) => write!(f, "{minutes}:{seconds:02}"),
        (0, hours, minutes, seconds) => write!(f, "{hours}:{minutes:02}:{seconds:02}"),
        _ => duration(span).fmt(f),
    })
}

fn split(span: Span) -> (i64, i64, i64, i64) {
    let seconds = span.as_seconds().max(0);
    (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

/// `YYYY-MM-DDTHH:MM:SS` on the zone's wall clock, or `Unknown` for [`Time::NEVER`].
pub fn iso(time: Time, zone: &TimeZone) -> impl Display + use<> {
    let wall = (time != Time::NEVER).then(|| zone.to_datetime(time.floor_to_second().timestamp()));
    fmt::from_fn(move |f| match wall {
        Some(wall) => write!(f, "{wall}"),
        None => f.write_str("Unknown"),
    })
}
