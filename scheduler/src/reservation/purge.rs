//! Opening and closing occurrences, and removing reservations that have none left.

use berth_model::{
    Ending, Happening, JobId, Key, Meter, Occurrence, Record, Reservation, ReservationFlags, ReservationId, Span,
    Subject, Time, When, Window,
};
use itertools::Itertools;

use super::idle::{purge_time, update_keeping, update_occurrence};
use super::{replace, timing};
use crate::ledger::Ledger;
use crate::timeline::Lane;
use crate::{Effect, State, job};

/// A floating reservation may find a spare with no event to tell of it, just by having moved on.
const FLOATING_RETRY: Span = Span::minutes(1);

/// Does what is due, and returns when the reservation next needs a look. One that this changes is looked at again.
pub fn tend(ledger: &mut Ledger, id: ReservationId) -> Time {
    let (Some(entry), now) = (ledger.calendar.entry(id).cloned(), ledger.now) else { return Time::NEVER };
    let reservation = &entry.reservation;
    open_if_due(ledger, id, Time::EPOCH);
    let Some(occurrence) = ledger.state.occurrences.get(&id).cloned() else {
        let Some(window) = entry.schedule.next(now) else {
            remove(ledger, reservation, Ending::Expired);
            return Time::NEVER;
        };
        replace::mend(ledger, id);
        let next = if let When::Floating { lead, end, .. } = reservation.when {
            let is_degraded = ledger.state.reservations[&id].degraded.is_some();
            (end - lead + Span::seconds(1)).min(if is_degraded { now + FLOATING_RETRY } else { Time::NEVER })
        } else {
            window.start
        };
        return next.max(now + Span::TICK);
    };

    // An update may have moved the end.
    let same = entry.schedule.starting_at(occurrence.window.start);
    let window = same.unwrap_or(Window::new(occurrence.window.start, now));
    update_occurrence(ledger, reservation, Occurrence { window, ..*occurrence }, now.min(window.end));
    let occurrence = &ledger.state.occurrences[&id];
    let (ends, why) = match purge_time(reservation, occurrence).zip(occurrence.idle_since) {
        // PURGE_COMP may have been set long after that time had passed.
        Some((at, idle_since)) => (at.max(occurrence.meter.read_at), Ending::Purged { idle_since }),
        None => (window.end, Ending::Expired),
    };
    if now < ends {
        replace::mend(ledger, id);
        return ends;
    }
    close(ledger, id, ends, why.clone());
    let mut rest = Reservation { over_before: window.start + Span::TICK, ..Reservation::clone(reservation) };
    if let When::Series(series) = &mut rest.when {
        series.skipped.retain(|skip| window.start < skip.instant(&ledger.state.zone));
    }
    if timing::next_window(&rest, ledger).is_some() {
        ledger.put_reservation(rest)
    } else {
        remove(ledger, reservation, why)
    }
    Time::NEVER
}

/// The idle clock starts with the occurrence, but not before `not_before`.
pub fn open_if_due(ledger: &mut Ledger, id: ReservationId, not_before: Time) {
    let Some(entry) = ledger.calendar.entry(id).cloned().filter(|entry| !entry.schedule.is_floating()) else { return };
    let Some(window) = entry
        .schedule
        .next(ledger.now)
        .filter(|window| window.start <= ledger.now && !ledger.state.occurrences.contains_key(&id))
    else {
        return;
    };
    let (reservation, since) = (&entry.reservation, window.start.max(not_before));
    let nodes = ledger.state.host_list(reservation.nodes());
    ledger.note_at(
        since,
        Subject::Reservation(reservation.name.clone()),
        Happening::OccurrenceStarted { reservation: id, window, nodes },
    );
    run_hook(ledger, ledger.state.config().reservation_prolog.clone(), reservation);

    let meter = Meter { read_at: since, ..Meter::default() };
    let occurrence = Occurrence {
        reservation: id,
        window,
        idle_since: None,
        meter,
        hook_time: Span::ZERO,
        hook_time_at: Time::EPOCH,
    };
    ledger.put(Record::Occurrence(occurrence.clone().into()));
    for job in possible_keepers(&ledger.state, reservation) {
        update_keeping(ledger, job);
        ledger.untended.insert(Key::Job(job));
    }
    update_occurrence(ledger, reservation, occurrence, since);
    ledger.wake(Key::Reservation(id));
}

/// Books what has been reserved and used so far, so that no change of the rules can take it back.
pub fn read_meter(ledger: &mut Ledger, id: ReservationId) {
    if let Some(occurrence) = ledger.state.occurrences.get(&id) {
        let meter = occurrence.meter.advanced_to(ledger.now);
        ledger.put(Record::Occurrence(Occurrence { meter, ..**occurrence }.into()));
    }
}

/// Ends the occurrence under way, if there is one.
pub fn close(ledger: &mut Ledger, id: ReservationId, at: Time, why: Ending) {
    let Some(occurrence) = ledger.state.occurrences.get(&id).cloned() else { return };
    let reservation = ledger.state.reservations[&id].clone();
    ledger.remove(Key::Occurrence(id));
    let keepers: Vec<JobId> = ledger.state.keepers(id).map(|job| job.id).collect();
    for job in keepers {
        update_keeping(ledger, job);
    }
    let (window, meter) = (occurrence.window, occurrence.meter.advanced_to(at));
    let payers = crate::policy::payers(&ledger.state, &reservation);
    let ended = Happening::OccurrenceEnded { reservation: id, window, why, meter, payers, trace: reservation.trace };
    ledger.note_at(at, Subject::Reservation(reservation.name.clone()), ended);
    run_hook(ledger, ledger.state.config().reservation_epilog.clone(), &reservation);
    replace::wake_the_wanting(ledger);
}

/// Nothing is left behind: its pending jobs become ordinary jobs, held unless a flag says otherwise.
pub fn remove(ledger: &mut Ledger, reservation: &Reservation, why: Ending) {
    ledger.remove(Key::Reservation(reservation.id));
    ledger.note(Subject::Reservation(reservation.name.clone()), Happening::ReservationGone { why });
    let waiting: Vec<JobId> =
        ledger.state.jobs_naming(&reservation.name).filter(|job| job.is_pending()).map(|job| job.id).collect();
    let hold = !reservation.has(ReservationFlags::NO_HOLD_JOBS_AFTER_END);
    waiting.into_iter().for_each(|job| job::let_go_of_reservations(ledger, job, hold));
    wake_neighbours_jobs(ledger, reservation);
    replace::wake_the_wanting(ledger);
}

/// After a change of the window, the nodes or access, other jobs may keep the reservation alive, or for longer.
pub fn wake_jobs(ledger: &mut Ledger, id: ReservationId) {
    let jobs = possible_keepers(&ledger.state, &ledger.state.reservations[&id]);
    ledger.untended.extend(jobs.into_iter().map(Key::Job));
}

/// `ResvOverRun` ends where the next reservation on a node begins, so that decides which waiting jobs could still start.
pub fn wake_neighbours_jobs(ledger: &mut Ledger, reservation: &Reservation) {
    let (state, config) = (&ledger.state, ledger.state.config());
    let nodes = reservation.nodes().take_while(|_| config.reservation_overrun > Span::ZERO);
    let holds = nodes.flat_map(|node| ledger.calendar.holds(Lane::node(config, node)));
    let under_way = holds.map(|hold| hold.entry.reservation.id).filter(|id| state.occurrences.contains_key(id));
    under_way.unique().collect_vec().into_iter().for_each(|id| wake_jobs(ledger, id));
}

fn possible_keepers(state: &State, reservation: &Reservation) -> Vec<JobId> {
    let nodes = reservation.nodes().take_while(|_| state.occurrences.contains_key(&reservation.id));
    let on_its_nodes = nodes.flat_map(|node| state.jobs_on(node));
    let jobs = state.jobs_naming(&reservation.name).chain(state.running_keepers(reservation.id)).chain(on_its_nodes);
    jobs.chain(state.jobs_placed_in(reservation.id)).map(|job| job.id).collect()
}

fn run_hook(ledger: &mut Ledger, program: Option<String>, reservation: &Reservation) {
    program
        .into_iter()
        .for_each(|program| ledger.cause(Effect::ReservationHook { program, reservation: reservation.name.clone() }));
}
