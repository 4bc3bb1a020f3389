//! `berth usage`.

use std::io::{self, BufWriter, Write};

use anyhow::Context;
use berth_model::text::{printable, time};
use berth_model::{Ending, UsageRow, Window};
use berth_protocol::{Client, now};
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::{charges, cluster, why};

#[derive(clap::Args)]
#[command(after_help = "Part of a node counts by its share of the node's CPUs. An occurrence that reaches into the \
    period counts whole.\n\nExamples:\n  berth usage\n  berth usage --by account,user\n  berth usage course --start 2027-01-01 --json")]
pub struct UsageArgs {
    /// Only this reservation
    reservation: Option<String>,
    /// Report on jobs and idle reserved time, for each account, user, or both
    #[arg(long, value_delimiter = ',', conflicts_with = "reservation")]
    by: Vec<charges::Grouping>,
    /// The start of the period
    #[arg(short = 'S', long, value_name = "TIME", default_value = "now-30days")]
    start: String,
    /// The end of the period
    #[arg(short = 'E', long, value_name = "TIME", default_value = "now+1")]
    end: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Hours {
    reserved_node_hours: f64,
    used_node_hours: f64,
    idle_node_hours: f64,
}

impl Hours {
    fn of(rows: &[UsageRow]) -> Hours {
        let reserved: f64 = rows.iter().map(|row| row.reserved_node_hours).sum();
        let used: f64 = rows.iter().map(|row| row.used_node_hours).sum();
        Hours { reserved_node_hours: reserved, used_node_hours: used, idle_node_hours: (reserved - used).max(0.0) }
    }

    fn columns(&self) -> String {
        format!("{:>10.2} {:>10.2} {:>10.2}", self.reserved_node_hours, self.used_node_hours, self.idle_node_hours)
    }
}

#[derive(Serialize)]
struct Series<'a> {
    name: &'a str,
    #[serde(flatten)]
    hours: Hours,
    occurrences: Vec<Occurrence>,
}

#[derive(Serialize)]
struct Occurrence {
    start: String,
    end: String,
    state: &'static str,
    #[serde(flatten)]
    hours: Hours,
}

pub fn run(args: UsageArgs) -> anyhow::Result<()> {
    let (now, zone) = (now(), TimeZone::system());
    let point = |text: &str| time::parse_past_spec(text, now, &zone).map(|spec| spec.resolve(now));
    let window = Window::new(point(&args.start).context("--start")?, point(&args.end).context("--end")?);
    anyhow::ensure!(window.start < window.end, "--end must be later than --start");
    if !args.by.is_empty() {
        return Ok(charges::print(cluster::charges(&mut Client::from_env()?, window)?, &args.by, args.json)?);
    }
    let mut rows = cluster::usage(&mut Client::from_env()?, args.reservation, window)?;
    rows.sort_by(|left, right| (&left.reservation, left.window).cmp(&(&right.reservation, right.window)));

    let shown = |at| if args.json { why::rfc_3339(at) } else { time::iso(at, &zone).to_string() };
    let occurrence = |row: &UsageRow| Occurrence {
        start: shown(row.window.start),
        end: shown(row.window.end),
        state: state(row),
        hours: Hours::of(std::slice::from_ref(row)),
    };
    let all = rows.chunk_by(|left, right| left.reservation == right.reservation).map(|rows| Series {
        name: &rows[0].reservation,
        hours: Hours::of(rows),
        occurrences: rows.iter().map(occurrence).collect(),
    });
    let all: Vec<Series> = all.collect();

    if args.json {
        return Ok(crate::json::print(&serde_json::json!({ "reservations": all }))?);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let width = all.iter().map(|series| printable(series.name).chars().count()).fold("RESERVATION".len(), usize::max);
    let mut line = |[name, start, end, state, hours]: [&str; 5]| {
        writeln!(out, "{:<width$}  {start:<19}  {end:<19}  {state:<7} {hours}", printable(name))
    };
    line(["RESERVATION", "START", "END", "STATE", "  RESERVED       USED       IDLE (node-hours)"])?;
    for series in &all {
        for each in &series.occurrences {
            line([series.name, &each.start, &each.end, each.state, &each.hours.columns()])?;
        }
        if series.occurrences.len() > 1 {
            line([series.name, "", "", "total", &series.hours.columns()])?;
        }
    }
    Ok(out.flush()?)
}

fn state(row: &UsageRow) -> &'static str {
    match row.ending {
        None => "active",
        Some(Ending::Expired) => "expired",
        Some(Ending::Purged { .. }) => "purged",
        Some(Ending::Skipped { .. }) => "skipped",
        Some(Ending::Deleted { .. }) => "deleted",
    }
}
