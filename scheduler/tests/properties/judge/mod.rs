//! The rules of reservations, restated over committed records and checked at every instant at which anything happens.

mod bookings;
mod occurrences;
mod starts;
mod waits;

use std::collections::{BTreeMap, HashMap};

use berth_model::*;

use crate::site::Site;
use crate::snapshot::Snapshot;
use crate::wall_clock::WallClock;

/// A week holds all that the series of these tests do together, as they begin within days.
const HORIZON: Span = Span::days(10);

pub struct Judge {
    clock: WallClock,
    before: Snapshot,
    pub after: Snapshot,
    /// Every flag that each reservation has had. What a flag once allowed may outlast it.
    ever_had: HashMap<ReservationId, ReservationFlags>,
    /// The coming occurrences of each reservation.
    windows: HashMap<ReservationId, Vec<Window>>,
    /// Node-hours reserved and used, by name.
    pub hours: BTreeMap<String, (f64, f64)>,
    /// Until when each node may rightly take no job, as its agent is away or clearing up.
    pub unsettled: HashMap<NodeId, Time>,
}

/// What came between two snapshots.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Routine,
    /// A command that changed or deleted this reservation.
    Edit {
        of: ReservationId,
        forced: bool,
    },
    /// Time went by without a leader.
    Outage,
}

fn admits(reservation: &Reservation, job: &Job) -> bool {
    match &reservation.access.users {
        AccessList::Unset => true,
        AccessList::Allow(names) => names.contains(&job.owner.user),
        AccessList::Deny(names) => !names.contains(&job.owner.user),
    }
}

fn floats(reservation: &Reservation) -> bool {
    matches!(reservation.when, When::Floating { .. })
}

/// The time that a job must have left in an occurrence that would cut it.
fn time_needed(job: &Job, reservation: &Reservation, window: Window) -> Span {
    let unless_trimmed = job.spec.time_limit.unwrap_or(Span(window.length().0 / 2));
    job.spec.time_min.unwrap_or(if reservation.has(ReservationFlags::TRIM) { Span::ZERO } else { unless_trimmed })
}

impl Judge {
    pub fn new(site: &Site) -> Judge {
        Judge {
            clock: WallClock::of(&site.zone),
            before: Snapshot::default(),
            after: Snapshot::of(&site.cluster.store, site.now()),
            ever_had: HashMap::new(),
            windows: HashMap::new(),
            hours: BTreeMap::new(),
            unsettled: HashMap::new(),
        }
    }

    pub fn observe(&mut self, site: &mut Site, cause: Cause) {
        let filter = Box::new(JobFilter { states: vec![JobState::Pending], ..JobFilter::default() });
        let Answer::Jobs(pending) = site.ask(Query::Jobs { filter, with_steps: false }) else { panic!() };
        self.before = std::mem::replace(&mut self.after, Snapshot::of(&site.cluster.store, site.now()));
        self.add_up_hours();
        for reservation in self.after.reservations.values() {
            *self.ever_had.entry(reservation.id).or_default() |= reservation.flags;
            if self.before.reservations.get(&reservation.id) != Some(reservation) {
                self.windows.insert(reservation.id, self.enumerate(reservation));
            }
        }

        self.after.assert_nothing_is_held_twice();
        if self.before.reservations != self.after.reservations {
            self.reservations_never_collide();
            self.replacements_are_fit(cause);
        }
        self.jobs_leave_reservations_their_claims();
        self.occurrences_open_and_close_on_time(cause);
        self.nothing_is_left_behind();
        self.starts_keep_the_rules(&pending);
        self.running_jobs_keep_their_time(cause);
        self.jobs_wait_for_true_reasons(&pending);
    }

    fn enumerate(&self, reservation: &Reservation) -> Vec<Window> {
        let mut windows = match &reservation.when {
            When::Once(window) => vec![*window],
            When::Series(series) => {
                let from = self.after.now.max(reservation.over_before);
                let last_skip = series.skipped.last().map_or(from, |skip| skip.0);
                self.clock.occurrences(series, Window::new(from, from.max(last_skip).max(series.anchor.0) + HORIZON))
            }
            When::Floating { .. } => Vec::new(),
        };
        windows.retain(|window| reservation.over_before <= window.start);
        windows
    }

    fn coming(&self, reservation: &Reservation) -> impl Iterator<Item = Window> + '_ {
        self.windows[&reservation.id].iter().copied().skip_while(|window| window.end <= self.after.now)
    }

    fn under_way(&self, reservation: &Reservation) -> Option<Window> {
        self.coming(reservation).next().filter(|window| window.start <= self.after.now)
    }

    /// Whether an occurrence begins before `end`, or is under way.
    fn begins_before(&self, reservation: &Reservation, end: Time) -> bool {
        self.coming(reservation).next().is_some_and(|window| window.start < end)
    }

    fn has_had(&self, id: ReservationId, flags: ReservationFlags) -> bool {
        self.ever_had[&id].intersects(flags)
    }

    fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.after.reservations.values().map(|reservation| &**reservation)
    }

    /// How much of an occurrence prologs and epilogs can have taken.
    fn most_hook_time(&self, window: Window) -> Span {
        if self.after.config.agent.has_hooks() { self.after.now - window.start } else { Span::ZERO }
    }
}
