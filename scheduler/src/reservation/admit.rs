//! Creating, updating and deleting reservations. A refusal changes nothing.

use std::sync::Arc;

use berth_model::{
    AccessList, DelayedJob, Ending, Happening, Identity, Job, Refusal, RefusalCode, Reply, Request, Reservation,
    ReservationEdit, ReservationFlags, ReservationForecast, ReservationId, Start, Subject, Time, When, Window,
};
use itertools::Itertools;

use super::conflict::Survey;
use super::{edit, purge, refuse, replace, running, timing};
use crate::ledger::Ledger;
use crate::planner::Planner;
use crate::timeline::Lane;
use crate::{State, access, query, why};

const MAX_RESERVATIONS: usize = 100_000;
const MAX_NAME_BYTES: usize = 256;

pub fn create(
    ledger: &mut Ledger,
    planner: &mut Planner,
    request: &Request,
    edit: &ReservationEdit,
    test_only: bool,
) -> Result<Reply, Refusal> {
    access::require_operator(&ledger.state, &request.caller, "create reservations")?;
    if ledger.state.reservations.len() >= MAX_RESERVATIONS {
        return Err(RefusalCode::LimitReached.because(format!("there are {MAX_RESERVATIONS} reservations already")));
    }
    let id = ReservationId(ledger.state.counters.last_reservation + 1);
    let mut new = Reservation {
        id,
        name: new_name(ledger, id, edit)?,
        when: When::Once(Window::new(Time::EPOCH, Time::EPOCH)),
        flags: ReservationFlags::empty(),
        purge_after: None,
        demand: Default::default(),
        claims: Vec::new(),
        licenses: Vec::new(),
        access: Default::default(),
        max_start_delay: None,
        comment: None,
        degraded: None,
        over_before: Time::EPOCH,
        created: ledger.now,
        trace: request.trace,
    };
    let warnings = edit::apply(ledger, &mut new, None, edit)?;
    let new = with_claims(ledger, new, edit)?;
    if test_only {
        return Ok(forecast(ledger, planner, new, warnings));
    }
    ledger.counters().last_reservation = id.0;
    let visible_to = if let AccessList::Allow(users) = &new.access.users { Some(users.clone()) } else { None };
    ledger.note(
        Subject::Reservation(new.name.clone()),
        Happening::ReservationCreated { by: request.caller.user.clone(), visible_to },
    );
    Ok(commit(ledger, new, warnings))
}

pub fn update(
    ledger: &mut Ledger,
    planner: &mut Planner,
    caller: &Identity,
    edit: &ReservationEdit,
    test_only: bool,
) -> Result<Reply, Refusal> {
    let only_skips = !edit.skip.is_empty()
        && *edit == ReservationEdit { name: edit.name.clone(), skip: edit.skip.clone(), ..Default::default() };
    let old = authorize(
        ledger,
        caller,
        edit.name.as_deref().unwrap_or_default(),
        only_skips && !test_only,
        "change reservations",
    )?;
    let mut new = old.clone();
    let mut warnings = edit::apply(ledger, &mut new, Some(&old), edit)?;
    let new = with_claims(ledger, new, edit)?;
    let limits = running::new_limits(ledger, &old, &new);
    let cut: Vec<&Job> = limits
        .iter()
        .filter(|limit| limit.cuts_short)
        .map(|limit| &**ledger.state.job(limit.job).expect("it is running"))
        .collect();
    if !cut.is_empty() {
        let news = format!("the update cuts running jobs short: {}", name_jobs(&ledger.state, caller, cut.into_iter()));
        if !edit.force {
            let may_force = access::is_operator(&ledger.state, caller);
            let way_out = if may_force { "add Force=yes if that is meant" } else { "only an operator can force that" };
            return Err(RefusalCode::ReservationBusy.because(format!("{news}; {way_out}")));
        }
        warnings.push(news);
    }
    if test_only {
        return Ok(forecast(ledger, planner, new, warnings));
    }

    let subject = Subject::Reservation(new.name.clone());
    let under_way = ledger.state.occurrences.get(&new.id).map(|occurrence| occurrence.window.start);
    let next = timing::next_window(&new, ledger);
    let now_holds = next.map_or("nothing more".into(), |window| {
        format!(
            "{} from {} to {}",
            ledger.state.host_list(new.nodes()),
            ledger.state.show(window.start),
            ledger.state.show(window.end)
        )
    });
    ledger.remark(subject, format!("updated by {}; it now holds {now_holds}", caller.user));
    running::set_limits(ledger, limits, &new.name);
    purge::read_meter(ledger, new.id);
    // An end that has moved into the past cannot undo what was reserved and used since.
    if under_way.is_some() && under_way != next.map(|window| window.start) {
        let why = if edit.skip.is_empty() { Ending::Expired } else { Ending::Skipped { by: caller.user.clone() } };
        purge::close(ledger, new.id, ledger.now, why);
    }
    Ok(commit(ledger, new, warnings))
}

pub fn delete(ledger: &mut Ledger, caller: &Identity, name: &str) -> Result<(), Refusal> {
    let reservation = authorize(ledger, caller, name, true, "delete reservations")?;
    let state = &ledger.state;
    let users = state
        .jobs_naming(name)
        .chain(state.running_keepers(reservation.id))
        .filter(|job| job.end.is_none())
        .unique_by(|job| job.id);
    let jobs = name_jobs(state, caller, users.map(|job| &**job));
    if !jobs.is_empty() {
        return Err(RefusalCode::ReservationBusy.because(format!(
            "reservation {name:?} is used by {jobs}; cancel them, or move them with scontrol update job"
        )));
    }
    let why = Ending::Deleted { by: caller.user.clone() };
    purge::close(ledger, reservation.id, ledger.now, why.clone());
    purge::remove(ledger, &reservation, why);
    Ok(())
}

/// The reservation, if the caller may change it. `by_its_users` is whether USER_DELETE covers the change.
fn authorize(
    ledger: &Ledger,
    caller: &Identity,
    name: &str,
    by_its_users: bool,
    deed: &str,
) -> Result<Reservation, Refusal> {
    let (state, reservation) = (&ledger.state, ledger.state.reservation_named(name));
    let open = |reservation: &Arc<Reservation>| {
        reservation.has(ReservationFlags::USER_DELETE) && access::reservation_admits_user(state, reservation, caller)
    };
    if !(by_its_users && reservation.is_some_and(open)) {
        access::require_operator(state, caller, deed)?;
    }
    let reservation = reservation
        .ok_or_else(|| RefusalCode::InvalidReservation.because(format!("there is no reservation {name:?}")))?;
    Ok(Reservation::clone(reservation))
}

fn new_name(ledger: &Ledger, id: ReservationId, edit: &ReservationEdit) -> Result<String, Refusal> {
    let taken = |name: &String| ledger.state.reservation_named(name).is_some();
    match edit.name.clone().filter(|name| !name.is_empty()) {
        Some(name) if taken(&name) => {
            Err(RefusalCode::DuplicateReservation.because(format!("there is a reservation {name:?} already")))
        }
        Some(name) if name.contains(',') || name.len() > MAX_NAME_BYTES => Err(RefusalCode::InvalidArgument
            .because(format!("a reservation's name has no commas, and at most {MAX_NAME_BYTES} bytes"))),
        Some(name) => Ok(name),
        None => {
            let prefix = edit
                .access
                .iter()
                .filter(|list| !list.deny)
                .flat_map(|list| &list.names)
                .next()
                .map_or("resv", String::as_str);
            Ok((id.0..)
                .map(|number| format!("{prefix}_{number}"))
                .find(|name| !taken(name))
                .expect("only so many are taken"))
        }
    }
}

fn with_claims(ledger: &Ledger, mut reservation: Reservation, edit: &ReservationEdit) -> Result<Reservation, Refusal> {
    // So a reservation that is short of nodes can still be updated in other ways.
    if !edit.bears_on_claims() {
        return Ok(reservation);
    }
    match refuse::claims(ledger, &reservation) {
        Ok(claims) => reservation.claims = claims,
        Err(shortage) => {
            let searches = edit.start == Some(Start::Earliest);
            let later =
                searches.then(|| refuse::postponed(ledger, &reservation, shortage.delay, refuse::SEARCH_BUDGET));
            reservation = later.flatten().ok_or_else(|| refuse::refusal(ledger, &reservation, &shortage, searches))?;
        }
    }
    reservation.degraded = replace::degradation(&ledger.state, &reservation, false);
    Ok(reservation)
}

fn commit(ledger: &mut Ledger, reservation: Reservation, warnings: Vec<String>) -> Reply {
    let (id, name) = (reservation.id, reservation.name.clone());
    let old = ledger.state.reservations.get(&id).cloned();
    old.as_deref().into_iter().chain([&reservation]).for_each(|version| purge::wake_neighbours_jobs(ledger, version));
    ledger.put_reservation(reservation);
    purge::open_if_due(ledger, id, ledger.now.floor_to_second());
    purge::wake_jobs(ledger, id);
    replace::wake_the_wanting(ledger);
    Reply::Reserved { name, warnings }
}

fn forecast(ledger: &mut Ledger, planner: &mut Planner, reservation: Reservation, warnings: Vec<String>) -> Reply {
    let (state, survey) = (&ledger.state, Survey::new(ledger, &reservation));
    let meetings = reservation.claims.iter().flat_map(|claim| {
        let meetings = survey.meetings(ledger.calendar.holds(Lane::node(state.config(), claim.node)));
        meetings
            .filter(|(hold, _)| claim.part.is_none() || hold.part.is_none())
            .map(|(hold, meeting)| ((meeting.at(), &hold.entry.reservation.name), claim.node))
    });
    let by_reservation = meetings.into_group_map().into_iter().sorted_unstable();
    let overlaps = by_reservation
        .map(|((at, name), nodes)| {
            format!("It shares {} with reservation {name:?} at {}.", state.host_list(nodes), state.show(at))
        })
        .collect();

    let mut trial = ledger.scratch();
    trial.put_reservation(reservation.clone());
    let starts = planner
        .plan_in(ledger, &trial)
        .into_iter()
        .filter(|(_, planned, would_start)| would_start.is_none_or(|start| start > *planned));
    let delayed = starts.map(|(id, planned, would_start)| {
        let job = &trial.state.jobs[&id];
        DelayedJob { job: job.reference(), user: job.owner.user.clone(), planned, would_start }
    });
    let row = query::reservation_row(&trial.state, &trial.state.reservations[&reservation.id], trial.now, None);
    Reply::WouldReserve(Box::new(ReservationForecast {
        reservation: row,
        overlaps,
        delayed: delayed.collect(),
        warnings,
    }))
}

fn name_jobs<'a>(state: &State, caller: &Identity, jobs: impl Iterator<Item = &'a Job>) -> String {
    why::list(jobs.map(|job| why::name_job(state, caller, job)).unique())
}
