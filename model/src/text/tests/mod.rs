mod examples;
mod properties;

use jiff::tz::TimeZone;

use crate::Time;

fn stockholm() -> TimeZone {
    TimeZone::get("Europe/Stockholm").unwrap()
}

/// Monday 2027-03-01T13:00:00 in Stockholm.
const NOW: Time = Time::from_unix(1_803_902_400);
