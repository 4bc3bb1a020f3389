//! Why a job cannot start now. It is found by placing the job again with one kind of obstacle taken away.

use berth_model::{Job, NodeSet, Reason, ReservationFlags, ReservationId, Span, Time, Window};

use super::{Route, Scene, license_lanes, route};
use crate::timeline::{Bookings, Calendar, Standing};

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// Its partition or its reservation rules it out.
    Rule(Reason),
    /// No occurrence of its reservation that it can use is under way.
    NotOpen,
    /// Other jobs have, or are planned to have, what it needs.
    Busy,
    Licenses,
    /// It would start on an empty machine, were it not for these occurrences.
    Reserved {
        by: Vec<(ReservationId, Window)>,
        maintenance: bool,
    },
    /// It needs nodes that are out of service.
    NodesOut,
    /// No nodes could run it.
    Impossible,
}

impl Obstacle {
    pub fn reason(&self) -> Reason {
        match self {
            Obstacle::Rule(reason) => *reason,
            Obstacle::NotOpen => Reason::Reservation,
            Obstacle::Busy => Reason::Resources,
            Obstacle::Licenses => Reason::Licenses,
            Obstacle::Reserved { maintenance: true, .. } => Reason::Maintenance,
            Obstacle::Reserved { .. } => Reason::ReservedForOthers,
            Obstacle::NodesOut => Reason::NodesUnavailable,
            Obstacle::Impossible => Reason::BadConstraints,
        }
    }
}

impl Scene<'_> {
    /// For a job that cannot start now. `has_plan` is whether a later start was found.
    pub fn obstacle(&self, job: &Job, has_plan: bool) -> Obstacle {
        if has_plan && self.calendar.is_empty() && job.spec.shape.licenses.is_empty() {
            return Obstacle::Busy;
        }
        let routes = match route::routes(self, job) {
            Ok(routes) => routes,
            Err(reason) => return Obstacle::Rule(reason),
        };
        let is_open = |route: &Route| (route.earliest..=route.latest).contains(&self.now);
        let open: Vec<&Route> = routes.iter().filter(|route| is_open(route)).collect();
        if open.is_empty() {
            return Obstacle::NotOpen;
        }
        let has_licenses = |route: &&Route| {
            let probe = self.probe(route, job.spec.time_min.unwrap_or(route.limit));
            let is_free = |(lane, capacity, amount)| probe.room(lane, capacity, self.now).covers(&amount);
            license_lanes(self.state, job).all(|license| license.is_some_and(is_free))
        };
        if !open.iter().any(has_licenses) {
            return Obstacle::Licenses;
        }
        let (no_jobs, no_nodes) = (Bookings::default(), NodeSet::default());
        let empty = Scene { bookings: &no_jobs, unready: &no_nodes, ..*self };
        if open.iter().any(|route| empty.starts_now(job, route, self.calendar)) {
            return Obstacle::Busy;
        }
        let by = empty.reservations_in_the_way(job);
        if !by.is_empty() {
            let is_maintenance =
                |(id, _): &(ReservationId, Window)| self.state.reservations[id].has(ReservationFlags::MAINT);
            return Obstacle::Reserved { maintenance: by.iter().any(is_maintenance), by };
        }
        match self.could_ever_run(job) {
            Some(false) => Obstacle::Impossible,
            // The reservations that are open are too small for it, and another is not.
            _ if self.could_ever_run_by(job, is_open) == Some(false) => Obstacle::NotOpen,
            _ => Obstacle::NodesOut,
        }
    }

    /// The occurrences that keep the job from what no outsider is using now, soonest first.
    pub fn reservations_holding_up(&self, job: &Job) -> Vec<(ReservationId, Window)> {
        let no_nodes = NodeSet::default();
        let scene = Scene { bookings: self.outsiders, unready: &no_nodes, ..*self };
        if scene.can_start_now(job) { Vec::new() } else { scene.reservations_in_the_way(job) }
    }

    /// The occurrences without which the job would start now. Empty if it would not start even then.
    fn reservations_in_the_way(&self, job: &Job) -> Vec<(ReservationId, Window)> {
        let unreserved = Calendar::default();
        let routes = route::routes(self, job).unwrap_or_default();
        let found = routes.iter().rev().find_map(|route| {
            let placement =
                Scene { calendar: &unreserved, ..*self }.follow(job, route, (self.now, self.now), u32::MAX)?;
            Some((route, placement))
        });
        let Some((route, placement)) = found else { return Vec::new() };
        let probe = self.probe(route, job.spec.time_min.unwrap_or(route.limit));
        let holds =
            placement.booking.amounts.iter().flat_map(|&(lane, _)| probe.reservations_in_the_way(lane, self.now));
        let mut by: Vec<_> = holds.map(|(hold, window)| (hold.entry.reservation.id, window)).collect();
        by.sort_unstable_by_key(|&(id, window)| (window, id));
        by.dedup();
        by
    }

    /// Whether the job would fit one of its routes on an empty machine with every node in service.
    /// `None` if it has no route to judge that by.
    pub fn could_ever_run(&self, job: &Job) -> Option<bool> {
        self.could_ever_run_by(job, |_| true)
    }

    fn could_ever_run_by(&self, job: &Job, counts: impl Fn(&Route) -> bool) -> Option<bool> {
        let (no_jobs, no_nodes) = (Bookings::default(), NodeSet::default());
        let ideal = Scene { bookings: &no_jobs, usable: &self.state.inventory().present, unready: &no_nodes, ..*self };
        let mut routes = route::routes(&ideal, job).ok()?;
        routes.retain(counts);
        // Occurrences of one reservation are alike in this.
        let distinct = routes.chunk_by(|a, b| {
            a.reservation == b.reservation && a.partition.name == b.partition.name && a.cutoff < b.cutoff
        });
        Some(distinct.map(|alike| &alike[0]).rev().any(|route| {
            let own = route.reservation.filter(|_| matches!(route.standing, Standing::Inside(..)));
            let calendar = own.map_or_else(Calendar::default, |id| Calendar::only(id, self.state));
            let now = route.earliest.max(self.now);
            let brief = Route { latest: Time::NEVER, cutoff: now + Span::TICK, ..route.clone() };
            Scene { now, ..ideal }.starts_now(job, &brief, &calendar)
        }))
    }

    fn starts_now(&self, job: &Job, route: &Route, calendar: &Calendar) -> bool {
        Scene { calendar, picky: false, ..*self }.follow(job, route, (self.now, self.now), u32::MAX).is_some()
    }
}
