//! Times as the user reads and types them: in their own zone, and in the form that `SLURM_TIME_FORMAT` asks for.

use berth_model::TimeSpec;
use berth_model::text::{TextResult, time};
use berth_protocol::now;
use jiff::tz::TimeZone;

pub fn parse_time(text: &str) -> TextResult<TimeSpec> {
    time::parse_spec(text, now(), &TimeZone::system())
}
