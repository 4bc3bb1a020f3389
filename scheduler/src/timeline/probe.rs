//! What one job may have of a lane, given the jobs and reservations there.

use berth_model::{Reservation, ReservationFlags, ReservationId, Resources, Span, Time, Window};

use super::bookings::Usage;
use super::{Bookings, Calendar, Hold, Lane};
use crate::bisect::last_that;

/// Where a job without a limit is taken to end, for planning among jobs. Against reservations it never ends.
const ASSUMED_LENGTH: Span = Span::days(365);
/// After this many reservations in the way, a lane counts as having no opening that is worth planning for.
const MAX_RESERVATIONS_PASSED: u32 = 400;
/// After this many stretches, the rest of a stay is judged against all that lies ahead at once.
const MAX_STRETCHES: u32 = 600;

/// Which reservations a job may use.
#[derive(Clone)]
pub enum Standing<'a> {
    Outsider,
    /// It runs on the claim of this occurrence.
    Inside(&'a Reservation, Window),
    /// It may run in these reservations, outside them, and across their edges.
    Roaming(Vec<ReservationId>),
}

/// How long a job holds what it gets.
#[derive(Clone, Copy, Debug)]
pub struct Stay {
    pub length: Span,
    pub cutoff: Time,
}

pub struct Probe<'a> {
    pub bookings: &'a Bookings,
    pub calendar: &'a Calendar,
    pub standing: &'a Standing<'a>,
    pub stay: Stay,
    /// How long before another's reservation the job must end.
    pub guard: Span,
}

/// Where a walk along a stay found too little.
struct Shortage {
    /// No start before this can succeed.
    until: Time,
    reserved: bool,
}

impl Stay {
    pub fn end(self, start: Time) -> Time {
        (start + self.length).min(self.cutoff)
    }

    pub fn booked_end(self, start: Time) -> Time {
        Some(self.end(start)).filter(|&end| end != Time::NEVER).unwrap_or(start + ASSUMED_LENGTH)
    }
}

impl Standing<'_> {
    /// From when on another's claim is in the way. `shared` is whether the job's own reservation has the lane too.
    fn respects_from(&self, hold: &Hold, shared: bool) -> Time {
        let other = &hold.entry.reservation;
        match self {
            Standing::Outsider => Time::EPOCH,
            Standing::Roaming(open) => {
                if open.contains(&other.id) {
                    Time::NEVER
                } else {
                    Time::EPOCH
                }
            }
            Standing::Inside(..) if shared && hold.entry.schedule.is_floating() => Time::NEVER,
            Standing::Inside(own, window) => {
                let overlapping = (own.flags | other.flags).contains(ReservationFlags::OVERLAP);
                let wins = own.has(ReservationFlags::MAINT) || (overlapping && !other.has(ReservationFlags::MAINT));
                if own.id == other.id || (shared && wins && hold.binds) { window.end } else { Time::EPOCH }
            }
        }
    }
}

impl Probe<'_> {
    /// What is free throughout a stay that begins at `start`.
    pub fn room(&self, lane: Lane, capacity: Resources, start: Time) -> Resources {
        self.walk(lane, capacity, start, |room| room.cpus > 0).unwrap_or(Resources::NONE)
    }

    /// The first start from `from` to `latest` at which the room is `enough`.
    #[inline]
    pub fn earliest(
        &self,
        lane: Lane,
        capacity: Resources,
        from: Time,
        latest: Time,
        enough: impl Fn(&Resources) -> bool,
    ) -> Option<Time> {
        let (mut start, mut passed) = (from, 0);
        while start <= latest && start != Time::NEVER && passed < MAX_RESERVATIONS_PASSED {
            // Reservations only take room away, and most stays meet none.
            start = self.earliest_among_jobs(lane, capacity, start, latest, &enough)?;
            if !self.meets_a_reservation(lane, start) {
                return Some(start);
            }
            let Err(shortage) = self.walk(lane, capacity, start, &enough) else { return Some(start) };
            (start, passed) = (shortage.until, passed + u32::from(shortage.reserved));
        }
        None
    }

    /// The latest end, up to the stay's own, with which a job that starts at `start` has `enough`.
    pub fn longest(&self, lane: Lane, capacity: Resources, start: Time, enough: impl Fn(&Resources) -> bool) -> Time {
        let fits = |end| {
            Probe { stay: Stay { cutoff: end, ..self.stay }, ..*self }.walk(lane, capacity, start, &enough).is_ok()
        };
        if fits(self.stay.cutoff) {
            return self.stay.end(start);
        }
        Time(last_that(start.0..=self.stay.booked_end(start).0, |end| fits(Time(end))))
    }

    /// The reservations that have a claim in the way of a stay that begins at `start`, with the occurrence.
    pub fn reservations_in_the_way(&self, lane: Lane, start: Time) -> impl Iterator<Item = (&Hold, Window)> {
        let (holds, end) = (self.calendar.holds(lane), self.stay.end(start));
        let shared = self.own_hold(holds).is_some();
        let windows = holds.iter().filter_map(move |hold| Some((hold, self.occurrence(hold, shared, start, start)?)));
        windows.filter(move |(_, window)| window.start < self.guarded(end))
    }

    /// The stretch between the changes of usage around a stay that begins at `start`.
    pub fn hole(&self, lane: Lane, start: Time) -> Window {
        let profile = &self.bookings.usage(lane).total;
        Window::new(profile.last_change(start), profile.at(self.stay.booked_end(start) - Span::TICK).1)
    }

    #[inline]
    fn earliest_among_jobs(
        &self,
        lane: Lane,
        capacity: Resources,
        from: Time,
        latest: Time,
        enough: impl Fn(&Resources) -> bool,
    ) -> Option<Time> {
        let (mut start, mut room) = (from, capacity);
        for (used, until) in self.bookings.usage(lane).total.from(from) {
            room = room.min(capacity - used);
            if !enough(&room) {
                (start, room) = (until, capacity);
                if start > latest {
                    break;
                }
            } else if self.stay.booked_end(start) <= until {
                return Some(start);
            }
        }
        None
    }

    #[inline]
    fn meets_a_reservation(&self, lane: Lane, start: Time) -> bool {
        let holds = self.calendar.holds(lane);
        !holds.is_empty()
            && (self.own_hold(holds).is_some() || self.reservations_in_the_way(lane, start).next().is_some())
    }

    fn own_hold<'h>(&self, holds: &'h [Hold]) -> Option<&'h Hold> {
        let Standing::Inside(own, _) = self.standing else { return None };
        holds.iter().find(|hold| hold.entry.reservation.id == own.id)
    }

    /// The guard does not reach past the job's own window, or back-to-back reservations would shorten each other.
    fn guarded(&self, end: Time) -> Time {
        match self.standing {
            Standing::Inside(_, window) if end <= window.end => (end + self.guard).min(window.end),
            _ => end + self.guard,
        }
    }

    /// The part of a hold's next occurrence after `time` that is in the way of a job that starts at `start`.
    fn occurrence(&self, hold: &Hold, shared: bool, start: Time, time: Time) -> Option<Window> {
        let respected = self.standing.respects_from(hold, shared);
        let schedule = &hold.entry.schedule;
        match respected {
            Time::NEVER => None,
            _ if schedule.is_floating() => schedule.next(start).map(|window| Window::new(window.start, Time::NEVER)),
            _ => schedule.next(time.max(respected)).map(|window| Window::new(window.start.max(respected), window.end)),
        }
    }

    /// Goes through the stretches of a stay, as long as the room so far is `enough`, and returns that room.
    fn walk(
        &self,
        lane: Lane,
        capacity: Resources,
        start: Time,
        enough: impl Fn(&Resources) -> bool,
    ) -> Result<Resources, Shortage> {
        let (usage, holds) = (self.bookings.usage(lane), self.calendar.holds(lane));
        let (booked_end, guarded_end) = (self.stay.booked_end(start), self.guarded(self.stay.end(start)));
        let own = self.own_hold(holds);
        let (mut time, mut room, mut stretches) = (start, capacity, 0);
        while time < guarded_end {
            stretches += 1;
            let all_ahead = stretches > MAX_STRETCHES;
            let (mut used, mut next) = usage.total.at(time);
            let mut claimed = None;
            for hold in holds {
                let Some(window) = self.occurrence(hold, own.is_some(), start, time) else { continue };
                if window.start >= guarded_end {
                    continue;
                } else if time < window.start && !all_ahead {
                    next = next.min(window.start);
                    continue;
                }
                let Some(part) = hold.part else {
                    let until = hold.entry.schedule.in_the_way_until(window, guarded_end - start);
                    let until = if self.stay.cutoff == Time::NEVER { until } else { until.min(window.end) };
                    return Err(Shortage { until: until.max(start + Span::TICK), reserved: true });
                };
                let (inside, changes) = usage.within(hold.entry.reservation.id).at(time);
                let unused = if all_ahead { part } else { (part - inside).max(Resources::NONE) };
                claimed = Some(claimed.unwrap_or(Resources::NONE) + unused);
                next = next.min(changes).min(window.end);
            }
            if all_ahead {
                used = usage.total.from(time).fold(used, |most, (used, _)| most.max(used));
            }
            // Past the booking, other jobs matter only where they and a reservation leave too little together.
            if time < booked_end || claimed.is_some() {
                room = room.min(capacity - used - claimed.unwrap_or(Resources::NONE));
            }
            if let Some((left, changes)) =
                own.filter(|_| time < booked_end).and_then(|hold| self.left_of_own(hold, usage, capacity, time))
            {
                (room, next) = (room.min(left), next.min(changes));
            }
            if !enough(&room) {
                return Err(Shortage { until: next, reserved: claimed.is_some() });
            }
            time = if all_ahead { Time::NEVER } else { next };
        }
        Ok(room)
    }

    /// What is left of the job's own part of a node, and when that changes. Only the CPUs and GPUs that were asked for
    /// bind a job; for the rest it may also draw on what nobody has reserved.
    fn left_of_own(&self, hold: &Hold, usage: &Usage, capacity: Resources, time: Time) -> Option<(Resources, Time)> {
        let part = hold.part.filter(|_| hold.binds)?;
        let (inside, changes) = usage.within(hold.entry.reservation.id).at(time);
        let left = part - inside;
        let cpus = if hold.entry.reservation.demand.counts_cpus() { left.cpus } else { capacity.cpus };
        let gpus = if part.gpu_count() > 0 { left.gpus } else { capacity.gpus };
        Some((Resources { cpus, gpus, ..capacity }, changes))
    }
}
