//! Times as the user reads and types them: in their own zone, and in the form that `SLURM_TIME_FORMAT` asks for.

use std::fmt::{self, Display};
use std::sync::LazyLock;
use std::{env, fs};

use berth_model::text::{TextResult, time};
use berth_model::{Time, TimeSpec};
use berth_protocol::now;
use jiff::fmt::strtime::{BrokenDownTime, Config};
use jiff::tz::TimeZone;

/// Loaded on first use, which most calls of `sbatch` never reach.
pub static ZONE: LazyLock<TimeZone> = LazyLock::new(|| {
    // To find the zone's name, which is not needed here, the library would list the whole zone database.
    let file = env::var_os("TZ").is_none().then(|| fs::read("/etc/localtime").ok()).flatten();
    file.and_then(|bytes| TimeZone::tzif("localtime", &bytes).ok()).unwrap_or_else(TimeZone::system)
});

static FORMAT: LazyLock<Option<String>> =
    LazyLock::new(|| env::var("SLURM_TIME_FORMAT").ok().filter(|format| format == "relative" || format.contains('%')));

pub fn parse_time(text: &str) -> TextResult<TimeSpec> {
    time::parse_spec(text, now(), &ZONE)
}

pub fn show(time: Time) -> impl Display {
    fmt::from_fn(move |f| match FORMAT.as_deref().filter(|_| time != Time::NEVER) {
        None => time::iso(time, &ZONE).fmt(f),
        Some("relative") => f.write_str(&strftime(relative_format(time), time)),
        Some(format) => f.write_str(&strftime(format, time)),
    })
}

/// The line above a long or repeated listing.
pub fn heading() -> String {
    strftime("%a %b %d %H:%M:%S %Y", now())
}

fn strftime(format: &str, time: Time) -> String {
    let fields = BrokenDownTime::from(&time.timestamp().to_zoned_datetime(ZONE.clone()));
    fields.to_string_with_config(&Config::new().lenient(true), format).unwrap_or_default()
}

fn relative_format(time: Time) -> &'static str {
    let [then, today] = [time, now()].map(|time| ZONE.to_datetime(time.timestamp()).date());
    match then.duration_since(today).as_hours() / 24 {
        -1 => "Ystday %H:%M",
        0 => "%H:%M:%S",
        1 => "Tomorr %H:%M",
        2..=6 => "%a %H:%M",
        -365..=365 => "%-d %b %H:%M",
        _ => "%-d %b %Y",
    }
}
