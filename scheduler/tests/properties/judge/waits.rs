//! A job that fits starts, and the reason of one that waits is true.
//!
//! "Fits" is judged with caution: whatever is in use now counts as in use throughout, and a node on which a job further
//! ahead is to start counts as taken. The exact rule is checked without flags, in `backfill`.

use std::cmp::Reverse;

use berth_model::text::hostlist;
use berth_model::{
    Hold, Job, JobRow, Memory, Node, Reason, Reservation, ReservationFlags as Flags, Resources, Span, Time, When,
};

use super::{Judge, admits, floats, time_needed};
use crate::snapshot::{licenses_of, sum, within};

/// One way for a job to start now.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    job: &'a Job,
    inside: Option<&'a Reservation>,
    /// Its end, with the guard.
    end: Time,
    pending: &'a [JobRow],
}

fn place_in_line(job: &Job) -> impl Ord {
    (Reverse(!job.spec.reservations.is_empty()), job.spec.nice, job.submission_id(), job.id)
}

impl Attempt<'_> {
    /// The jobs further ahead that are to start before this one would end.
    fn ahead(&self) -> impl Iterator<Item = &JobRow> {
        let soon = |row: &&JobRow| row.planned.as_ref().is_some_and(|planned| planned.at < self.end);
        self.pending.iter().filter(soon).filter(|row| place_in_line(&row.job) < place_in_line(self.job))
    }
}

impl Judge {
    pub(super) fn jobs_wait_for_true_reasons(&self, pending: &[JobRow]) {
        for row in pending {
            let (job, reason) = (&*row.job, row.reason);
            assert!(self.is_true(reason, job, pending), "job {} does not wait for {reason}: {job:?}", job.id);
            assert!(row.planned.as_ref().is_none_or(|planned| planned.at > self.after.now), "{row:?}");
            if job.hold.is_none() && job.begin <= self.after.now {
                assert!(!self.fits_somewhere(job, pending), "job {} fits, and waits for {reason}: {job:?}", job.id);
            }
        }
    }

    fn is_true(&self, reason: Reason, job: &Job, pending: &[JobRow]) -> bool {
        let state = &self.after;
        let named = || job.spec.reservations.iter().filter_map(|name| state.named(name)).filter(|own| admits(own, job));
        let has_time = |own: &Reservation, from: Time, window: berth_model::Window| {
            from + time_needed(job, own, window).max(Span::seconds(1)) <= window.end
        };
        let end = self.attempt(job, None, Time::NEVER, pending).end;
        let in_the_way = || self.reservations().filter(|other| floats(other) || self.begins_before(other, end));
        let unsettled = || state.nodes.iter().any(|node| !self.is_settled(node));
        match reason {
            Reason::JobHeldUser => job.hold == Some(Hold::User),
            Reason::JobHeldAdmin => job.hold == Some(Hold::Admin),
            Reason::JobHoldMaxRequeue => job.restarts > state.config.max_requeues,
            Reason::ReservationDeleted => matches!(job.hold, Some(Hold::ReservationDeleted(_))),
            _ if job.hold.is_some() => false,
            Reason::BeginTime => state.now < job.begin,
            Reason::Reservation => {
                let open =
                    |own: &Reservation| self.under_way(own).is_some_and(|window| has_time(own, state.now, window));
                !job.spec.reservations.is_empty() && (named().next().is_none() || !named().all(|own| open(own)))
            }
            Reason::ReservationTimeLimit => {
                let fits = |own: &Reservation| {
                    self.coming(own).any(|window| has_time(own, window.start.max(state.now), window))
                };
                named().next().is_some() && !named().any(|own| fits(own))
            }
            Reason::Licenses => !job.spec.shape.licenses.is_empty(),
            Reason::Maintenance => in_the_way().any(|other| other.has(Flags::MAINT)),
            Reason::ReservedForOthers => in_the_way().next().is_some(),
            Reason::NodesUnavailable => state.nodes.iter().any(|node| !node.in_service()),
            // Admission refuses what the machine can never run, but a reservation may have changed since.
            Reason::BadConstraints => job.attempts > 0 || self.ever_had.keys().next().is_some(),
            Reason::Resources | Reason::Priority => state.runs().next().is_some() || pending.len() > 1 || unsettled(),
            _ => false,
        }
    }

    fn attempt<'a>(
        &self,
        job: &'a Job,
        inside: Option<&'a Reservation>,
        cutoff: Time,
        pending: &'a [JobRow],
    ) -> Attempt<'a> {
        let length = job.spec.time_min.or(job.spec.time_limit).unwrap_or(Span::UNLIMITED);
        Attempt { job, inside, end: (self.after.now + length).min(cutoff) + self.after.config.guard(), pending }
    }

    fn fits_somewhere(&self, job: &Job, pending: &[JobRow]) -> bool {
        let state = &self.after;
        let outside = || self.fits(self.attempt(job, None, Time::NEVER, pending));
        if job.spec.reservations.is_empty() {
            return outside() || self.fits_a_magnet(job, pending);
        }
        job.spec.reservations.iter().filter_map(|name| state.named(name)).filter(|own| admits(own, job)).any(|own| {
            let inside = self.under_way(own).is_some_and(|window| {
                let cutoff =
                    if own.has(Flags::FLEX) { Time::NEVER } else { window.end + state.config.reservation_overrun };
                state.now + time_needed(job, own, window).max(Span::seconds(1)) <= window.end
                    && self.fits(self.attempt(job, Some(own), cutoff, pending))
            });
            inside || (own.has(Flags::FLEX) && outside())
        })
    }

    pub(super) fn fits_a_magnet(&self, job: &Job, pending: &[JobRow]) -> bool {
        let attracts = |own: &&Reservation| {
            admits(own, job) && (job.spec.any_reservation || own.has(Flags::MAGNETIC | Flags::TRIM))
        };
        self.reservations().filter(attracts).any(|own| {
            let Some(window) = self.under_way(own) else { return false };
            let in_time = match job.spec.time_limit {
                Some(limit) => self.after.now + limit <= window.end,
                None => matches!(own.when, When::Once(_)) && !own.has(Flags::TRIM),
            };
            in_time && self.fits(self.attempt(job, Some(own), Time::NEVER, pending))
        })
    }

    fn fits(&self, attempt: Attempt) -> bool {
        let (state, shape) = (&self.after, &attempt.job.spec.shape);
        let jobs = state.runs().map(|(job, _)| job).chain(attempt.ahead().map(|row| &*row.job));
        let held: i32 = jobs.map(|job| licenses_of(&job.spec.shape.licenses)).sum();
        let reserved: i32 = self.in_the_way(attempt).map(|other| licenses_of(&other.licenses)).sum();
        if !shape.licenses.is_empty()
            && held + reserved + licenses_of(&shape.licenses) > licenses_of(&state.config.licenses)
        {
            return false;
        }
        let partition = state.config.partition(&attempt.job.spec.partitions[0]).unwrap();
        let allowed = |node: &&std::sync::Arc<Node>| {
            partition.nodes.as_ref().is_none_or(|names| names.contains(&node.def.name))
                && shape.required_nodes.iter().all(|name| *name == node.def.name)
        };
        let offers = state.nodes.iter().filter(allowed).map(|node| self.tasks_that_fit(attempt, node));
        match shape.tasks {
            Some(tasks) => offers.sum::<i32>() >= tasks as i32,
            None => offers.filter(|&tasks| tasks > 0).count() >= shape.nodes.map_or(1, |(count, _)| count as usize),
        }
    }

    /// The reservations that may have a claim during the stay, the later occurrences of its own included.
    fn in_the_way<'a>(&'a self, attempt: Attempt<'a>) -> impl Iterator<Item = &'a Reservation> {
        self.reservations().filter(move |other| {
            let own = attempt.inside.is_some_and(|own| own.id == other.id);
            floats(other) || self.coming(other).nth(own.into()).is_some_and(|window| window.start < attempt.end)
        })
    }

    fn is_settled(&self, node: &Node) -> bool {
        self.unsettled.get(&node.id).is_none_or(|&until| until < self.after.now)
    }

    fn tasks_that_fit(&self, attempt: Attempt, node: &Node) -> i32 {
        let (state, shape, whole) = (&self.after, &attempt.job.spec.shape, node.def.capacity());
        let plans = attempt.ahead().filter_map(|row| row.planned.as_ref());
        let promised =
            plans.flat_map(|planned| hostlist::expand(&planned.nodes).unwrap()).any(|name| name == node.def.name);
        if promised || !node.in_service() || !self.is_settled(node) {
            return 0;
        }
        let claims = self.in_the_way(attempt).filter_map(|other| state.claim(other, node.id));
        let mut room = whole - sum(claims.chain(state.shares_on(node.id).map(|(.., share)| share.resources)));
        if let Some(own) = attempt.inside {
            let Some(claim) = state.claim(own, node.id) else { return 0 };
            let inside = state.shares_on(node.id).filter(|(_, run, _)| within(run) == Some(own.id));
            room = room.min(claim - sum(inside.map(|(.., share)| share.resources))).max(room.min(Resources::NONE));
        }
        let cpus_each = shape.cpus_per_task.unwrap() as i32;
        let grain = if state.config.whole_cores { node.def.threads_per_core as i32 } else { 1 };
        let cpus = |tasks: i32| (tasks * cpus_each + grain - 1) / grain * grain;
        let memory_fits = |tasks: i32| match shape.memory {
            Some(Memory::PerNode(asked)) if !state.config.agent.schedule_memory => asked as i32 <= whole.memory_mb,
            Some(Memory::PerNode(asked)) => asked as i32 <= room.memory_mb,
            _ => !state.config.agent.schedule_memory || whole.memory_mb * cpus(tasks) / whole.cpus <= room.memory_mb,
        };
        let gpus_fit = shape.gpus.as_ref().is_none_or(|(_, wanted)| wanted.count <= room.gpu_count());
        let usable = gpus_fit && (!shape.exclusive || room == whole);
        (1..=room.cpus / cpus_each)
            .rev()
            .find(|&tasks| usable && cpus(tasks) <= room.cpus && memory_fits(tasks))
            .unwrap_or(0)
    }
}
