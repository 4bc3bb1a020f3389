//! The idle clock: which jobs keep an occurrence alive, and how much of it they use.

use std::sync::Arc;

use berth_model::{
    Claim, Happening, Job, JobId, Key, Meter, Occurrence, Record, Reservation, ReservationFlags, ReservationId,
    Resources, Span, Subject, Time,
};
use itertools::{EitherOrBoth, Itertools};

use crate::ledger::Ledger;
use crate::placement::last_start_inside;
use crate::{State, access, job};

pub fn purge_time(reservation: &Reservation, occurrence: &Occurrence) -> Option<Time> {
    Some(occurrence.idle_since? + reservation.purge_after?).filter(|&at| at < occurrence.window.end)
}

/// Brings a job's `keeps_alive` up to date. Returns when a pending job can no longer start in one of them.
pub fn update_keeping(ledger: &mut Ledger, id: JobId) -> Time {
    let job = ledger.state.jobs[&id].clone();
    if ledger.state.occurrences.is_empty() && job.keeps_alive.is_empty() {
        return Time::NEVER;
    }
    let mut kept = if job.is_pending() { kept_by_waiting(ledger, &job) } else { kept_by_running(&ledger.state, &job) };
    kept.sort_unstable();
    kept.dedup_by_key(|(id, _)| *id);
    let (until, kept): (_, Vec<ReservationId>) =
        (kept.iter().map(|(_, until)| *until).min(), kept.iter().map(|(id, _)| *id).collect());
    // One that has been placed may have changed what is used, also by returning to the queue.
    if job.keeps_alive != kept || job.attempts > 0 || !job.is_pending() {
        ledger.untended.extend(kept.iter().chain(&job.keeps_alive).copied().map(Key::Reservation));
    }
    if job.keeps_alive != kept {
        let joined = Happening::JobJoined {
            job: id,
            shown_as: job.reference(),
            user: job.owner.user.clone(),
            running: !job.is_pending(),
        };
        for (these, not_those, happening) in
            [(&job.keeps_alive[..], &kept[..], Happening::JobLeft { job: id }), (&kept, &job.keeps_alive, joined)]
        {
            for reservation in these.iter().filter(|id| !not_those.contains(id)) {
                ledger
                    .note(Subject::Reservation(ledger.state.reservations[reservation].name.clone()), happening.clone());
            }
        }
        ledger.put_job(Job { keeps_alive: kept.into(), ..Job::clone(&job) });
    }
    until.unwrap_or(Time::NEVER)
}

fn kept_by_running(state: &State, job: &Job) -> Vec<(ReservationId, Time)> {
    let Some(run) = job.live_run() else { return Vec::new() };
    let own = run.reservation.iter().map(|(id, _)| *id).filter(|id| state.occurrences.contains_key(id));
    let entered = state.occurrences.keys().copied().take_while(|_| job.spec.any_reservation).filter(|id| {
        let reservation = &state.reservations[id];
        run.held_shares().any(|share| reservation.claim_on(share.node).is_some())
            && access::reservation_admits(state, reservation, job, &run.partition)
    });
    own.chain(entered).map(|id| (id, Time::NEVER)).collect()
}

fn kept_by_waiting(ledger: &Ledger, job: &Job) -> Vec<(ReservationId, Time)> {
    let state = &ledger.state;
    let kept = job.spec.reservations.iter().filter(|_| !job::dependency_failed(job)).filter_map(|name| {
        let reservation = state.reservation_named(name)?;
        let (start, entry) =
            (state.occurrences.get(&reservation.id)?.window.start, ledger.calendar.entry(reservation.id)?);
        // Jobs are tended first, so the occurrence's own record may not show an update of its end yet.
        let window = entry.schedule.starting_at(start)?;
        let partitions = job.spec.partitions.iter().filter_map(|name| state.config().partition(name));
        let last_starts = partitions
            .filter(|partition| access::reservation_admits(state, reservation, job, &partition.name))
            .map(|partition| {
                if reservation.has(ReservationFlags::FLEX) {
                    window.end
                } else {
                    last_start_inside(state, &ledger.calendar, job, partition, entry, window)
                }
            });
        let last_start = last_starts.max().filter(|&last| ledger.now.max(job.begin) <= last)?;
        Some((reservation.id, last_start + Span::TICK))
    });
    kept.collect()
}

/// Starts or stops the clock, and reads the meter if usage has changed. `since` is when a new idle time began.
pub fn update_occurrence(ledger: &mut Ledger, reservation: &Reservation, mut occurrence: Occurrence, since: Time) {
    let state = &ledger.state;
    let (reserved_nodes, used_nodes) = nodes_reserved_and_used(state, reservation);
    if (reserved_nodes, used_nodes) != (occurrence.meter.reserved_nodes, occurrence.meter.used_nodes) {
        occurrence.meter = Meter { reserved_nodes, used_nodes, ..occurrence.meter.advanced_to(since) };
    }
    let (was_idle, is_idle) = (occurrence.idle_since.is_some(), state.keepers(reservation.id).next().is_none());
    occurrence.idle_since = is_idle.then(|| occurrence.idle_since.unwrap_or(since));
    if state.occurrences.get(&reservation.id).is_none_or(|old| **old != occurrence) {
        if is_idle && !was_idle {
            ledger.note_at(
                since,
                Subject::Reservation(reservation.name.clone()),
                Happening::WentIdle { purge_at: purge_time(reservation, &occurrence) },
            );
        }
        ledger.put(Record::Occurrence(Arc::new(occurrence)));
    }
}

fn nodes_reserved_and_used(state: &State, reservation: &Reservation) -> (f64, f64) {
    let (inventory, counts_cpus) = (state.inventory(), reservation.demand.counts_cpus());
    let fraction = |claim: &Claim, amount: Option<Resources>| {
        let capacity = inventory.capacity(claim.node);
        let claimed = claim.part.unwrap_or(capacity);
        let amount = amount.map_or(claimed, |amount| amount.min(claimed));
        match claim.part {
            Some(_) if !counts_cpus => f64::from(amount.gpu_count()) / f64::from(capacity.gpu_count().max(1)),
            _ => f64::from(amount.cpus) / f64::from(capacity.cpus),
        }
    };
    let reserved = reservation.claims.iter().fold(0.0, |sum, claim| sum + fraction(claim, None));
    let pairs =
        reservation.claims.iter().merge_join_by(state.use_of(reservation.id), |claim, (node, _)| claim.node.cmp(node));
    let used =
        pairs.filter_map(EitherOrBoth::both).fold(0.0, |sum, (claim, (_, used))| sum + fraction(claim, Some(used)));
    (reserved, used)
}
