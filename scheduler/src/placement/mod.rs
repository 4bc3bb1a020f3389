//! Finding where and when one job can run.

mod frontier;
mod misfit;
mod obstacle;
mod route;
mod search;
mod sizing;

pub use misfit::{describe_misfit, plain_misfit};
pub use obstacle::Obstacle;
pub use route::{
    Route, last_start_inside, least_time, requested_limit, reservation_cutoff, time_needed_inside, uncut_limit,
    usable_occurrences,
};
pub use sizing::{Sizing, gpu_kind_matches, memory_ceiling, with_defaults};

use std::cell::Cell;

use berth_model::{Job, NodeId, NodeSet, Partition, Reason, ReservationId, Resources, Span, Time, Window};
use itertools::Itertools;

use crate::State;
use crate::policy::limits;
use crate::timeline::{Booking, Bookings, Calendar, Lane, Probe, Standing, Stay, tokens};
use search::Quest;

/// How much longer a job is expected to stay once it is completing or overdue, and a node to stay unready.
pub const OVERDUE_GRACE: Span = Span::seconds(10);

/// All that placing a job depends on.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub state: &'a State,
    pub calendar: &'a Calendar,
    pub bookings: &'a Bookings,
    /// Running jobs outside reservations alone: the machine as it would be with no reservations and no queue.
    pub outsiders: &'a Bookings,
    /// The nodes that jobs may be planned on.
    pub usable: &'a NodeSet,
    /// Those of them that can take no job just now, but should soon.
    pub unready: &'a NodeSet,
    pub now: Time,
    /// The choice of nodes matters, and not just whether there is one.
    pub picky: bool,
    /// Counts the nodes looked at, so that a pass can stop in time.
    pub work: &'a Cell<u64>,
}

#[derive(Clone, Debug)]
pub struct Placement {
    pub partition: String,
    pub booking: Booking,
    /// Each node with what the job gets there and its number of tasks, in node order.
    pub shares: Vec<(NodeId, Resources, u32)>,
    pub time_limit: Span,
    pub cutoff: Time,
    /// The job could start elsewhere now, and waits for this magnet until then at most.
    pub waits_until: Option<Time>,
}

impl Placement {
    pub fn start(&self) -> Time {
        self.booking.window.start
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.shares.iter().map(|(node, ..)| *node)
    }
}

impl<'a> Scene<'a> {
    /// The job's earliest placement that starts within `starts`, ends included.
    pub fn place(&self, job: &Job, starts: (Time, Time)) -> Result<Option<Placement>, Reason> {
        let (mut best, mut latest) = (Ok(None), starts.1);
        for route in route::routes(self, job)? {
            let mut placement = match self.follow_within_limits(job, &route, (starts.0, latest)) {
                None => continue,
                Some(Ok(placement)) => placement,
                Some(Err(limit)) => {
                    best = best.and_then(|best| best.map(Some).ok_or(limit));
                    continue;
                }
            };
            placement.waits_until = self.complete_wait(job, &route, &placement);
            if placement.start() == starts.0 || placement.waits_until.is_some() {
                return Ok(Some(placement));
            }
            // Earlier routes are the preferred ones, so a later one must be strictly sooner.
            latest = placement.start() - Span::TICK;
            best = Ok(Some(placement));
        }
        best
    }

    pub fn spend(&self, work: u64) {
        self.work.set(self.work.get() + work);
    }

    pub fn can_start_now(&self, job: &Job) -> bool {
        self.any_start_now(job).is_some()
    }

    /// Some placement for now, if there is one. It need not be the one that the job would get.
    pub fn any_start_now(&self, job: &Job) -> Option<Placement> {
        Scene { picky: false, ..*self }.place(job, (self.now, self.now)).ok()?
    }

    /// Whether the other jobs leave room for a placement that was made against other bookings.
    pub fn has_room_for(&self, placement: &Placement) -> bool {
        let (config, window, unreserved) = (self.state.config(), placement.booking.window, Calendar::default());
        let stay = Stay { length: window.length(), cutoff: Time::NEVER };
        let probe = Probe {
            bookings: self.bookings,
            calendar: &unreserved,
            standing: &Standing::Outsider,
            stay,
            guard: Span::ZERO,
        };
        placement.booking.amounts.iter().all(|&(lane, amount)| {
            probe.room(lane, lane.capacity(config, self.state.inventory()), window.start).covers(&amount)
        })
    }

    pub fn probe<'b>(&'b self, route: &'b Route<'b>, length: Span) -> Probe<'b> {
        Probe {
            bookings: self.bookings,
            calendar: self.calendar,
            standing: &route.standing,
            stay: Stay { length, cutoff: route.cutoff },
            guard: self.state.config().guard(),
        }
    }

    /// A job with a range of nodes takes fewer where a limit calls for it: in proportion, or else the fewest.
    fn follow_within_limits(
        &self,
        job: &Job,
        route: &Route,
        starts: (Time, Time),
    ) -> Option<Result<Placement, Reason>> {
        let check =
            |placement| limits::check_placement(self.state, job, route.partition, &placement).map(|()| placement);
        let excess = match check(self.follow(job, route, starts, u32::MAX)?) {
            Ok(placement) => return Some(Ok(placement)),
            Err(excess) => excess,
        };
        let range = job.spec.shape.nodes.filter(|(least, most)| least < most);
        let fewest = range.map(|(least, _)| least.max(route.partition.min_nodes));
        let counts = fewest.into_iter().flat_map(|fewest| [excess.nodes_with_room.max(fewest), fewest]).dedup();
        let mut narrower = counts.filter_map(|count| check(self.follow(job, route, starts, count)?).ok());
        Some(narrower.next().ok_or(excess.reason))
    }

    fn follow(&self, job: &Job, route: &Route, starts: (Time, Time), most_nodes: u32) -> Option<Placement> {
        let (from, latest) = (starts.0.max(route.earliest), starts.1.min(route.latest));
        if from > latest {
            return None;
        }
        let sizing = Sizing::in_partition(self.state, job, route.partition, most_nodes);

        let search = |length, latest| {
            let quest = Quest {
                job,
                sizing: &sizing,
                nodes: &route.nodes,
                probe: self.probe(route, length),
                starts: (from, latest),
            };
            search::run(self, quest)
        };
        let shortest = job.spec.time_min.map_or(route.limit, |least| least.min(route.limit));
        let mut found = search(shortest, latest)?;
        if shortest < route.limit {
            found = search(route.limit, found.start).unwrap_or(found);
        }

        let (config, inventory, start) = (self.state.config(), self.state.inventory(), found.start);
        let nodes =
            found.shares.iter().map(|&(node, amount, _)| (Lane::node(config, node), inventory.capacity(node), amount));
        let lanes: Vec<_> = nodes.chain(license_lanes(self.state, job).flatten()).collect();
        let whole = self.probe(route, route.limit);
        let mut time_limit = whole.stay.end(start) - start;
        if shortest < route.limit {
            let ends = lanes
                .iter()
                .map(|(lane, capacity, amount)| whole.longest(*lane, *capacity, start, |room| room.covers(amount)));
            let possible = ends.min().unwrap_or(Time::NEVER) - start;
            if possible < time_limit {
                time_limit = possible.floor_to_minute().max(shortest).min(time_limit);
            }
        }
        let end = Stay { length: time_limit, cutoff: route.cutoff }.booked_end(start);
        let within = route
            .reservation
            .or_else(|| self.reservation_entered(route, &found.shares, start).filter(|_| job.spec.any_reservation));
        let amounts = lanes.into_iter().map(|(lane, _, amount)| (lane, amount)).collect();
        Some(Placement {
            partition: route.partition.name.clone(),
            booking: Booking { window: Window::new(start, end), within, amounts },
            shares: found.shares,
            time_limit,
            cutoff: route.cutoff,
            waits_until: None,
        })
    }

    /// The reservation that a roaming job starts in.
    fn reservation_entered(
        &self,
        route: &Route,
        shares: &[(NodeId, Resources, u32)],
        start: Time,
    ) -> Option<ReservationId> {
        let Standing::Roaming(open) = &route.standing else { return None };
        let holds = shares.iter().flat_map(|(node, ..)| self.calendar.holds(Lane::node(self.state.config(), *node)));
        holds
            .map(|hold| &hold.entry)
            .find(|entry| {
                open.contains(&entry.reservation.id)
                    && entry.schedule.next(start).is_some_and(|window| window.contains(start))
            })
            .map(|entry| entry.reservation.id)
    }

    /// `CompleteWait`: until when a job waits for a place in a magnet that only completing jobs keep from it.
    fn complete_wait(&self, job: &Job, route: &Route, placement: &Placement) -> Option<Time> {
        let until = job.begin + self.state.config().complete_wait;
        let soon = self.now < placement.start() && placement.start() <= self.now + OVERDUE_GRACE;
        let completing = |node| self.state.jobs_on(node).any(|other| other.end.is_some());
        (route.attracts && self.now < until && soon && placement.nodes().any(completing)).then_some(until)
    }
}

/// Each licence that the job needs, as lane, capacity and amount; `None` for one that the cluster no longer has.
pub fn license_lanes<'a>(
    state: &'a State,
    job: &'a Job,
) -> impl Iterator<Item = Option<(Lane, Resources, Resources)>> + 'a {
    job.spec.shape.licenses.iter().map(|license| {
        Lane::license(state.config(), &license.name).map(|(lane, capacity)| (lane, capacity, tokens(license.count)))
    })
}

pub fn partition_limit_exceeded(job: &Job, sizing: &Sizing, partition: &Partition) -> Option<Reason> {
    if job.spec.time_min.or(job.spec.time_limit).is_some_and(|least| least > partition.max_time) {
        Some(Reason::PartitionTimeLimit)
    } else if sizing.max_nodes < partition.min_nodes || partition.max_nodes.is_some_and(|most| sizing.min_nodes > most)
    {
        Some(Reason::PartitionNodeLimit)
    } else {
        None
    }
}
