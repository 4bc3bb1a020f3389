//! What an update does to the jobs that end with the reservation.

use berth_model::text::time::duration;
use berth_model::{Job, JobId, Order, Reservation, ReservationFlags, ReservationId, Run, Span, Subject, Time};

use crate::job;
use crate::ledger::Ledger;
use crate::placement::{license_lanes, reservation_cutoff, uncut_limit};
use crate::timeline::Lane;

pub struct NewLimit {
    pub job: JobId,
    time_limit: Span,
    cutoff: Time,
    pub cuts_short: bool,
}

/// A job that was cut to the old end gets time back when the end moves out.
pub fn new_limits(ledger: &Ledger, old: &Reservation, new: &Reservation) -> Vec<NewLimit> {
    let (state, now) = (&ledger.state, ledger.now);
    let Some(occurrence) = state.occurrences.get(&old.id).filter(|_| state.running_keepers(old.id).next().is_some())
    else {
        return Vec::new();
    };
    let mut trial = ledger.scratch();
    trial.put_reservation(new.clone());
    let entry = trial.calendar.entry(new.id).expect("it was just put");
    let window = entry.schedule.next(now).filter(|window| window.start == occurrence.window.start);
    if window == Some(occurrence.window) {
        return Vec::new();
    }
    let cutoff = window.map_or(now, |window| reservation_cutoff(&trial.state, &trial.calendar, entry, window));

    let limits = state.running_keepers(old.id).filter(|job| job.end.is_none()).filter_map(|job| {
        let run = job.live_run().filter(|run| ends_with(old, job, run))?;
        let covered =
            !new.has(ReservationFlags::ANY_NODES) && run.shares.iter().all(|share| entry.nodes.contains(share.node));
        let latest = if covered { next_neighbour(&trial, job, run, new.id) } else { run.cutoff };
        let cutoff = cutoff.min(latest).min(job.deadline.unwrap_or(Time::NEVER));
        let was_cut = run.placed + run.time_limit >= run.cutoff;
        let wanted = if was_cut { uncut_limit(state, job, run) } else { run.time_limit };
        let time_limit = wanted.min(cutoff - run.placed);
        (cutoff != run.cutoff).then_some(NewLimit {
            job: job.id,
            time_limit,
            cutoff,
            cuts_short: cutoff < run.expected_end(),
        })
    });
    limits.collect()
}

/// A cutoff that is the job's own deadline does not tell, as the reservation's end may just be later.
fn ends_with(reservation: &Reservation, job: &Job, run: &Run) -> bool {
    let is_named = job.spec.reservations.contains(&reservation.name);
    let cuts = reservation.has(ReservationFlags::TRIM) || (is_named && !reservation.has(ReservationFlags::FLEX));
    run.cutoff != Time::NEVER && (Some(run.cutoff) != job.deadline || cuts)
}

/// A job may hold licences, memory and GPUs beyond its reservation's claim. So it gets no time past the start of
/// another reservation of its nodes or licences.
fn next_neighbour(ledger: &Ledger, job: &Job, run: &Run, own: ReservationId) -> Time {
    let config = ledger.state.config();
    let nodes = run.held_shares().map(|share| Lane::node(config, share.node));
    let lanes = nodes.chain(license_lanes(&ledger.state, job).flatten().map(|(lane, ..)| lane));
    let others = lanes.flat_map(|lane| ledger.calendar.holds(lane)).map(|hold| &hold.entry);
    let starts = others
        .filter(|other| other.reservation.id != own && !other.schedule.is_floating())
        .filter_map(|other| other.schedule.after(run.cutoff).find(|window| run.expected_end() <= window.start));
    starts.map(|window| window.start - config.guard()).min().unwrap_or(Time::NEVER).max(run.cutoff)
}

pub fn set_limits(ledger: &mut Ledger, limits: Vec<NewLimit>, reservation: &str) {
    for limit in limits {
        let mut job = ledger.job(limit.job);
        let attempt = job.attempt();
        let Some(run) = job.run.as_deref_mut() else { continue };
        if run.time_limit != limit.time_limit {
            ledger.remark(
                Subject::Job(limit.job),
                format!(
                    "its time limit became {}, as the end of reservation {reservation:?} moved",
                    duration(limit.time_limit)
                ),
            );
        }
        (run.time_limit, run.cutoff) = (limit.time_limit, limit.cutoff);
        ledger.order(run.shares[0].node, Order::Limit { attempt, limits: job::limits(run, ledger.now) });
        ledger.put_job(job);
    }
}
