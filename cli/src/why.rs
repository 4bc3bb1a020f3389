//! `berth why`. The leader, which made the decision, writes the sentences.

use std::io::{self, Write};

use berth_model::text::{printable, time};
use berth_model::{Explanation, JobRef, Query, Time};
use berth_protocol::Client;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::cluster;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth why job 1234\n  berth why job 1234_7 --json\n  \
    berth why reservation course\n  berth why node n1")]
pub struct WhyArgs {
    subject: Subject,
    /// The job's id, or the name of the reservation or node
    name: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Subject {
    Job,
    #[value(alias = "res")]
    Reservation,
    Node,
}

pub fn run(args: WhyArgs) -> anyhow::Result<()> {
    let mut client = Client::from_env()?;
    let explanation = explain(&mut client, args.subject, args.name)?;
    let mut out = io::stdout().lock();
    if args.json {
        return Ok(crate::json::print(&as_json(&explanation))?);
    }
    for sentence in &explanation.sentences {
        writeln!(out, "{}", printable(sentence))?;
    }
    if !explanation.history.is_empty() {
        // The sentences give times in the cluster's zone, so the history does too.
        let zone = cluster::config(&mut client)?.into_iter().find(|(key, _)| key == "TimeZone");
        let (_, zone_name) = zone.ok_or_else(berth_protocol::unexpected)?;
        let zone = TimeZone::get(&zone_name)?;
        writeln!(out, "\nHistory ({zone_name}):")?;
        for (at, what) in &explanation.history {
            writeln!(out, "  {}  {}", time::iso(*at, &zone), printable(what))?;
        }
    }
    if let Some(id) = &explanation.trace_id {
        writeln!(out, "\nTrace: {id}")?;
    }
    Ok(())
}

pub fn explain(client: &mut Client, subject: Subject, name: String) -> anyhow::Result<Explanation> {
    let query = match subject {
        Subject::Job => Query::WhyJob(name.parse()?),
        Subject::Reservation => Query::WhyReservation(name),
        Subject::Node => Query::WhyNode(name),
    };
    Ok(cluster::explanation(client, query)?)
}

pub fn as_json(explanation: &Explanation) -> Value {
    let history = explanation.history.iter().map(|(at, what)| json!({ "time": rfc_3339(*at), "event": what }));
    json!({
        "subject": explanation.subject,
        "state": explanation.state,
        "reason": explanation.reason,
        "sentences": explanation.sentences,
        "blocking_reservations": explanation.blocking_reservations,
        "blocking_jobs": Vec::from_iter(explanation.blocking_jobs.iter().map(JobRef::to_string)),
        "blocking_nodes": explanation.blocking_nodes,
        "expected_start": explanation.expected_start.map(rfc_3339),
        "limit_to_start_now_seconds": explanation.limit_to_start_now.map(|limit| limit.as_seconds()),
        "history": Vec::from_iter(history),
        "trace_id": explanation.trace_id,
    })
}

pub fn rfc_3339(time: Time) -> String {
    time.floor_to_second().timestamp().to_string()
}
