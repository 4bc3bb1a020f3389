//! The report of an attempt that ends without its supervisor's help.

use berth_model::{Finish, Report};
use berth_protocol::now;

/// Releases the attempt, keeping its end if it had one.
pub fn abandon(report: &mut Report) {
    let finish = if report.started.is_some() { Finish::Lost } else { Finish::NotStarted };
    report.ended.get_or_insert((now(), finish));
    report.released = Some(now());
}
