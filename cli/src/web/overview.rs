//! All that the page shows before anything is selected. Times are in seconds since the Unix epoch.

use std::cmp::Reverse;

use berth_model::text::time;
use berth_model::{JobRow, JobState, ReservationFlags, ReservationRow, Span, When, Window};
use berth_protocol::{Client, now};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::chart::{Bar, Chart, Holder, TABLE_ROWS};
use crate::status;

pub fn fetch(client: &mut Client, hours: u16) -> anyhow::Result<Value> {
    let length = Span::hours(hours.clamp(1, 366 * 24).into());
    let start = now().floor_to_second() - Span(length.0 / 12);
    let chart = Chart::fetch(client, Window::new(start, start + length))?;
    let (mut pending, running): (Vec<_>, Vec<_>) =
        chart.jobs.rows.iter().partition(|row| row.state == JobState::Pending);
    pending.sort_by_key(|row| Reverse(row.priority));
    let jobs = running.iter().take(TABLE_ROWS.into()).chain(pending.iter().take(TABLE_ROWS.into()));
    Ok(json!({
        "cluster": client.status()?,
        "now": chart.now.unix(),
        "window": seconds(chart.window),
        "nodes": chart.nodes.iter().map(|row| json!([row.node.def.name, status::node_state(row)])).collect_vec(),
        "bars": chart.bars().iter().map(bar).collect_vec(),
        "jobs": jobs.map(|row| job(row)).collect_vec(),
        "reservations": chart.reservations.iter().take(TABLE_ROWS.into()).map(reservation).collect_vec(),
        "counts": {
            "running": running.len(),
            "pending": pending.iter().map(|row| row.job.task_count()).sum::<u64>() + chart.jobs.tasks_left_out,
            "jobs": chart.jobs.rows.len() as u64 + chart.jobs.jobs_left_out,
            "reservations": chart.reservations.len(),
        },
    }))
}

fn seconds(window: Window) -> [i64; 2] {
    [window.start.unix(), window.end.unix()]
}

fn bar(bar: &Bar) -> Value {
    let of_job = |kind, row: &JobRow| {
        let id = row.job.reference().to_string();
        (kind, "job", format!("{id} {}", row.job.spec.name), id)
    };
    let (kind, subject, label, name) = match bar.holder {
        Holder::Running(row) => of_job("running", row),
        Holder::Planned(row) => of_job("planned", row),
        Holder::Reservation(ReservationRow { reservation, .. }) => {
            let kind = if reservation.has(ReservationFlags::MAINT) { "maintenance" } else { "reserved" };
            (kind, "reservation", reservation.name.clone(), reservation.name.clone())
        }
    };
    let windows = bar.windows.iter().copied().map(seconds).collect_vec();
    let rows = bar.rows.iter().map(|rows| [rows.start, rows.end]).collect_vec();
    json!({ "kind": kind, "subject": subject, "name": name, "label": label, "windows": windows, "rows": rows })
}

fn job(row: &JobRow) -> Value {
    let start = row.job.live_run().map(|run| run.placed).or(row.planned.as_ref().map(|plan| plan.at));
    json!({
        "id": row.job.reference().to_string(),
        "name": row.job.spec.name,
        "user": row.job.owner.user,
        "state": row.state.to_string(),
        "start": start.map(|start| start.unix()),
        "limit": time::duration(row.time_limit).to_string(),
        "where": if row.state == JobState::Pending { format!("({})", row.reason) } else { row.nodes.clone() },
    })
}

fn reservation(row: &ReservationRow) -> Value {
    let repeat = match &row.reservation.when {
        When::Series(series) => Some(series.repeat.to_string()),
        _ => None,
    };
    let flags = row.reservation.flags.iter_names().map(|(name, _)| name.to_owned());
    json!({
        "name": row.reservation.name,
        "state": if row.active { "ACTIVE" } else { "INACTIVE" },
        "window": seconds(row.window),
        "nodes": row.nodes,
        "flags": repeat.into_iter().chain(flags).join(","),
    })
}
