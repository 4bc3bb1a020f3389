//! What a reservation can have of one lane in all its occurrences. Creation, updates and replacement all ask here.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use berth_model::{
    Job, JobId, Refusal, RefusalCode, Reservation, ReservationFlags, ReservationId, Resources, Run, Span, Time, When,
    Window,
};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::meeting::{Meeting, first_meeting, horizon};
use crate::ledger::Ledger;
use crate::timeline::{Entry, Hold, Lane, Schedule, tokens};

type Amounts = Vec<(ReservationId, Resources)>;
/// Each time that less is left than ever before, with what brings it about.
type Lows = Vec<(Resources, Option<Blocker>)>;

pub struct Survey<'a> {
    pub ledger: &'a Ledger,
    pub reservation: &'a Reservation,
    schedule: Schedule,
    /// The reservation as it stands, when it is being changed.
    pub old: Option<&'a Entry>,
    meetings: RefCell<FxHashMap<ReservationId, Option<Meeting>>>,
    /// By the rivals with their amounts, and the capacity.
    lows: RefCell<FxHashMap<(Amounts, Resources), Lows>>,
    /// Claims and jobs looked at.
    pub work: Cell<u64>,
}

pub struct Room {
    pub free: Resources,
    /// A flag lets the reservation have it although another reservation or a job does too.
    pub shared: bool,
    /// What first takes too much, or else what takes the most.
    pub blocker: Option<Blocker>,
}

#[derive(Clone, Copy, Debug)]
pub struct Blocker {
    pub holder: Holder,
    pub at: Time,
    /// The reservation would have to start this much later to get past it.
    pub delay: Span,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    Reservation(ReservationId),
    Job(JobId),
}

impl<'a> Survey<'a> {
    pub fn new(ledger: &'a Ledger, reservation: &'a Reservation) -> Survey<'a> {
        let mut schedule = Schedule::of(reservation, &ledger.state.zone);
        // A floating reservation never holds anything. It is only kept from starting out on top of another.
        if let Some(window) = schedule.next(ledger.now).filter(|_| schedule.is_floating()) {
            schedule = Schedule::new(When::Once(window), Time::EPOCH, &ledger.state.zone);
        }
        let old = ledger.calendar.entry(reservation.id).map(|entry| &**entry);
        Survey {
            ledger,
            reservation,
            schedule,
            old,
            meetings: RefCell::default(),
            lows: RefCell::default(),
            work: Cell::new(0),
        }
    }

    pub fn room(&self, lane: Lane, capacity: Resources, enough: impl Fn(&Resources) -> bool) -> Room {
        let holds = self.ledger.calendar.holds(lane);
        self.work.set(self.work.get() + 1 + holds.len() as u64);
        let held = holds.iter().find(|hold| hold.entry.reservation.id == self.reservation.id);
        let (mut rivals, mut shared) = (Vec::new(), false);
        for (hold, meeting) in self.meetings(holds) {
            if self.may_share(hold, meeting, held.is_some()) { shared = true } else { rivals.push((hold, meeting)) }
        }
        let (free, blocker) = self.beside_reservations(&rivals, capacity, &enough);
        if !enough(&free) {
            return Room { free, shared, blocker };
        }

        let (used, last) = self.jobs_in_the_way(lane, &rivals, capacity);
        // What it has it keeps, whichever jobs were let in there, unless it now starts sooner or has new neighbours.
        let old_first = self.old.and_then(|old| old.schedule.next(self.ledger.now));
        let no_earlier = old_first.zip(self.first()).is_some_and(|(old, new)| old.start <= new.start);
        let kept = held.filter(|_| no_earlier && rivals.iter().all(|(hold, _)| self.met_before(hold)));
        let kept = kept.map_or(Resources::NONE, |hold| hold.part.unwrap_or(capacity));
        let beside_jobs = (free - used).max(kept).min(free);
        if self.reservation.has(ReservationFlags::IGNORE_JOBS) || matches!(self.reservation.when, When::Floating { .. })
        {
            return Room { free, shared: shared || !enough(&beside_jobs), blocker };
        }
        Room { free: beside_jobs, shared, blocker: last.filter(|_| beside_jobs != free).or(blocker) }
    }

    /// The other reservations with a claim among `holds` that coincide with this one.
    pub fn meetings<'h>(&self, holds: &'h [Hold]) -> impl Iterator<Item = (&'h Hold, Meeting)> {
        let others = holds
            .iter()
            .filter(|hold| hold.entry.reservation.id != self.reservation.id && !hold.entry.schedule.is_floating());
        others.filter_map(|hold| {
            let meet = || first_meeting(&self.schedule, &hold.entry.schedule, self.ledger.now);
            let meeting = match self.schedule.series().or(hold.entry.schedule.series()) {
                Some(_) => *self.meetings.borrow_mut().entry(hold.entry.reservation.id).or_insert_with(meet),
                None => meet(),
            };
            Some((hold, meeting?))
        })
    }

    fn first(&self) -> Option<Window> {
        self.schedule.next(self.ledger.now)
    }

    /// Whether the reservation as it stands coincides with the other too.
    fn met_before(&self, other: &Hold) -> bool {
        self.old.is_some_and(|old| {
            old.schedule.is_floating() || first_meeting(&old.schedule, &other.entry.schedule, self.ledger.now).is_some()
        })
    }

    fn may_share(&self, hold: &Hold, meeting: Meeting, already_held: bool) -> bool {
        let other = &hold.entry;
        let later_in_a_series = || other.schedule.series().is_none() && self.first() != Some(meeting.own);
        let floats = matches!(self.reservation.when, When::Floating { .. });
        let by_flag = self.reservation.has(ReservationFlags::MAINT | ReservationFlags::OVERLAP)
            || other.reservation.has(ReservationFlags::OVERLAP)
            || (other.reservation.has(ReservationFlags::MAINT)
                && (later_in_a_series() || (already_held && self.met_before(hold))));
        (hold.binds && by_flag) || (floats && already_held)
    }

    fn blocker(&self, hold: &Hold, meeting: Meeting, at: Time) -> Blocker {
        let holder = Holder::Reservation(hold.entry.reservation.id);
        Blocker { holder, at: at.max(self.ledger.now.floor_to_second()), delay: meeting.other.end - meeting.own.start }
    }

    fn beside_reservations(
        &self,
        rivals: &[(&Hold, Meeting)],
        capacity: Resources,
        enough: impl Fn(&Resources) -> bool,
    ) -> (Resources, Option<Blocker>) {
        let amount = |hold: &Hold| hold.part.unwrap_or(capacity);
        let Some(&(first, meeting)) = rivals.iter().min_by_key(|(_, meeting)| meeting.at()) else {
            return (capacity, None);
        };
        if rivals.len() == 1 || !enough(&(capacity - amount(first))) {
            return (capacity - amount(first), Some(self.blocker(first, meeting, meeting.at())));
        }

        // Nodes that have the same rivals give the same answer, and working it out is dear.
        let key = (rivals.iter().map(|(hold, _)| (hold.entry.reservation.id, amount(hold))).collect(), capacity);
        let mut known = self.lows.borrow_mut();
        let lows = known.entry(key).or_insert_with(|| self.lows_beside(rivals, capacity));
        let decisive = lows.iter().find(|(least, _)| !enough(least)).or(lows.last());
        decisive.copied().unwrap_or((capacity, None))
    }

    /// Parts that each leave enough may not do so together. Some set of them first coincides at the start of one of
    /// them, within the horizon of when the last of the set began to meet this reservation.
    fn lows_beside(&self, rivals: &[(&Hold, Meeting)], capacity: Resources) -> Lows {
        let amount = |hold: &Hold| hold.part.unwrap_or(capacity);
        let schedules = || rivals.iter().map(|(hold, _)| &hold.entry.schedule).chain([&self.schedule]);
        let stretches = rivals
            .iter()
            .map(|(_, meeting)| meeting.at().max(self.ledger.now))
            .sorted_unstable()
            .map(|from| Window::new(from, horizon(schedules(), from)));
        let stretches =
            stretches.coalesce(|a, b| if b.start <= a.end { Ok(Window::new(a.start, b.end)) } else { Err((a, b)) });
        let mut edges = Vec::new();
        for stretch in stretches {
            for own in self.schedule.after(stretch.start).take_while(|own| own.start < stretch.end) {
                let within = Window::new(own.start.max(stretch.start), own.end.min(stretch.end));
                for (hold, _) in rivals {
                    for other in hold.entry.schedule.after(within.start).take_while(|other| other.start < within.end) {
                        edges.push((other.start.max(within.start), true, *hold, Meeting { own, other }));
                        edges.push((other.end.min(within.end), false, *hold, Meeting { own, other }));
                    }
                }
            }
        }
        self.work.set(self.work.get() + edges.len() as u64);
        edges.sort_by_key(|&(at, begins, ..)| (at, begins));
        let (mut free, mut least, mut lows, mut present) = (capacity, capacity, Vec::new(), Vec::new());
        for (at, begins, hold, meeting) in edges {
            if !begins {
                free += amount(hold);
                present.retain(|(other, _): &(&Hold, Meeting)| !Arc::ptr_eq(&other.entry, &hold.entry));
                continue;
            }
            free -= amount(hold);
            present.push((hold, meeting));
            if !free.covers(&least) {
                least = least.min(free);
                let soonest_over = present.iter().min_by_key(|(_, meeting)| meeting.other.end);
                lows.push((least, soonest_over.map(|&(hold, meeting)| self.blocker(hold, meeting, at))));
            }
        }
        lows
    }

    /// What jobs will still hold when the first occurrence starts, and the first of them to end. What they hold of a
    /// rival's claim is counted with that claim, but they may have more than it, or stay longer.
    fn jobs_in_the_way(
        &self,
        lane: Lane,
        rivals: &[(&Hold, Meeting)],
        capacity: Resources,
    ) -> (Resources, Option<Blocker>) {
        let (state, mut used, mut first) = (&self.ledger.state, Resources::NONE, None::<Blocker>);
        let Some(window) = self.first() else { return (used, None) };
        let at = window.start.max(self.ledger.now);
        let mut unspent: Vec<Resources> = rivals.iter().map(|(hold, _)| hold.part.unwrap_or(capacity)).collect();
        let mut count = |job: &Job, mut amount: Resources| {
            self.work.set(self.work.get() + 4);
            let Some(end) = job.live_run().map(Run::expected_end).filter(|&end| job.end.is_none() && at < end) else {
                return;
            };
            let covers = |(hold, meeting): &(&Hold, Meeting)| {
                runs_in(job, hold.entry.reservation.id) && meeting.other.contains(at) && end <= meeting.other.end
            };
            if let Some(rival) = rivals.iter().position(covers) {
                let covered = amount.min(unspent[rival]);
                unspent[rival] -= covered;
                amount -= covered;
            }
            if amount != Resources::NONE && !runs_in(job, self.reservation.id) {
                used += amount;
                let blocker = Blocker { holder: Holder::Job(job.id), at, delay: end + Span::seconds(1) - window.start };
                first = first.filter(|first| first.delay <= blocker.delay).or(Some(blocker));
            }
        };
        match lane.as_node(state.config()) {
            Some(node) => state.shares_on(node).for_each(|(job, share)| count(job, share.resources)),
            None => state
                .license_holders(lane.license_name(state.config()))
                .for_each(|(job, held)| count(job, tokens(held))),
        }
        (used, first)
    }
}

pub fn runs_in(job: &Job, reservation: ReservationId) -> bool {
    job.live_run().and_then(|run| run.reservation.as_ref()).is_some_and(|(within, _)| *within == reservation)
}

/// For a new configuration: the parts of nodes and the licences that are reserved must still be there.
pub fn check_all_fit(trial: &Ledger) -> Result<(), Refusal> {
    let (state, config) = (&trial.state, trial.state.config());
    for reservation in state.reservations.values() {
        let relaxed =
            Reservation { flags: reservation.flags | ReservationFlags::IGNORE_JOBS, ..Reservation::clone(reservation) };
        let survey = Survey::new(trial, &relaxed);
        let fits =
            |lane, capacity, part: Resources| survey.room(lane, capacity, |free| free.covers(&part)).free.covers(&part);
        let mut parts = reservation
            .claims
            .iter()
            .filter(|claim| !state.node(claim.node).removed)
            .filter_map(|claim| Some((claim.node, claim.part?)));
        let node = parts.find(|&(node, part)| !fits(Lane::node(config, node), state.inventory().capacity(node), part));
        let license = reservation.licenses.iter().find(|license| {
            Lane::license(config, &license.name)
                .is_none_or(|(lane, capacity)| !fits(lane, capacity, tokens(license.count)))
        });
        if let Some(what) = node
            .map(|(node, _)| state.host_list([node]))
            .or(license.map(|license| format!("licence {:?}", license.name)))
        {
            let name = &reservation.name;
            return Err(RefusalCode::InvalidConfig.because(format!(
                "reservation {name:?} holds more of {what} than would be left; update or delete it first"
            )));
        }
    }
    Ok(())
}
