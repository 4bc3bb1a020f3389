//! Where a job may start, and how long it may stay.

use berth_model::{Job, JobRow, Reservation, ReservationFlags as Flags, Run, Span, Time, When};

use super::{Cause, Judge, admits, time_needed};
use crate::snapshot::within;

impl Judge {
    pub(super) fn starts_keep_the_rules(&self, pending: &[JobRow]) {
        let is_new = |job: &Job| self.before.jobs.get(&job.id).is_none_or(|old| old.attempts < job.attempts);
        for (job, run) in self.after.runs().filter(|(job, _)| is_new(job)) {
            let (spec, own) = (&job.spec, within(run).map(|id| &*self.after.reservations[&id]));
            assert!(job.hold.is_none() && job.begin <= run.placed, "{job:?}");
            assert!(run.shares.iter().all(|share| self.after.nodes[share.node.index()].in_service()), "{job:?}");
            assert!(spec.shape.nodes.is_none_or(|(count, _)| run.shares.len() == count as usize), "{job:?}");
            assert!(run.totals().cpus >= (spec.shape.tasks.unwrap_or(1) * spec.shape.cpus_per_task.unwrap()).into());
            match own {
                Some(own) => self.may_start_inside(job, run, own),
                None => assert!(spec.reservations.is_empty(), "job {} runs outside its reservation", job.id),
            }
            let may_be_cut =
                own.is_some_and(|own| own.has(Flags::TRIM) || (!spec.reservations.is_empty() && !own.has(Flags::FLEX)));
            if !may_be_cut {
                let least = spec.time_min.or(spec.time_limit).unwrap_or(Span::UNLIMITED);
                assert!(run.cutoff == Time::NEVER && run.time_limit >= least, "job {} was cut", job.id);
            }
            self.keeps_out_of_other_reservations(job, run, own);
            if own.is_none() && self.before.reservations == self.after.reservations {
                assert!(!self.fits_a_magnet(job, pending), "no magnet attracted job {}", job.id);
            }
        }
    }

    fn may_start_inside(&self, job: &Job, run: &Run, own: &Reservation) {
        let (id, named) = (job.id, job.spec.reservations.contains(&own.name));
        let drawn =
            job.spec.reservations.is_empty() && (job.spec.any_reservation || own.has(Flags::MAGNETIC | Flags::TRIM));
        assert!(admits(own, job) && (named || drawn), "job {id} has no place in {}", own.name);
        if own.has(Flags::FLEX) || job.spec.any_reservation {
            return;
        }
        let window = self.under_way(own).unwrap_or_else(|| panic!("job {id} started while {} was closed", own.name));
        let on_its_nodes = run.shares.iter().all(|share| own.claim_on(share.node).is_some());
        assert!(
            on_its_nodes || own.has(Flags::ANY_NODES | Flags::REPLACE),
            "job {id} is off the nodes of {}",
            own.name
        );
        let ends_in_time = run.placed + run.time_limit <= window.end + self.after.config.reservation_overrun;
        assert!(ends_in_time || (!named && job.spec.time_limit.is_none()), "job {id} outlasts {}", own.name);
        let forgiven = Span::minutes(1) + self.most_hook_time(window);
        assert!(!named || run.time_limit + forgiven > time_needed(job, own, window), "job {id} has too little time");
    }

    /// Parts of nodes are judged by their sums, elsewhere.
    fn keeps_out_of_other_reservations(&self, job: &Job, run: &Run, own: Option<&Reservation>) {
        let guard = if own.is_none() { self.after.config.guard() } else { Span::ZERO };
        let end = run.placed + run.time_limit + guard;
        for other in self.reservations().filter(|other| within(run) != Some(other.id)) {
            let just_moved = self.before.reservations.get(&other.id).is_none_or(|old| old.claims != other.claims);
            let wins = own.is_some_and(|own| {
                own.has(Flags::MAINT)
                    || ((own.flags | other.flags).contains(Flags::OVERLAP) && !other.has(Flags::MAINT))
            });
            let in_the_way = match other.when {
                When::Floating { lead, .. } => own.is_none() && run.placed.floor_to_second() + lead < end,
                _ => self.begins_before(other, end),
            };
            let whole =
                run.shares.iter().any(|share| other.claim_on(share.node).is_some_and(|claim| claim.part.is_none()));
            let excused = just_moved || wins || (job.spec.any_reservation && admits(other, job));
            assert!(excused || !(in_the_way && whole), "job {} runs into {}", job.id, other.name);
        }
    }

    pub(super) fn running_jobs_keep_their_time(&self, cause: Cause) {
        for (job, run) in self.after.runs() {
            let Some(old) = self.before.jobs.get(&job.id).filter(|old| old.attempts == job.attempts) else { continue };
            let old = old.live_run().expect("a job does not get its nodes back");
            let forced = matches!(cause, Cause::Edit { of, forced: true } if Some(of) == within(run));
            assert!(old.cutoff != Time::NEVER || run.cutoff == Time::NEVER, "job {} came to be cut", job.id);
            assert!(forced || run.expected_end() >= old.expected_end(), "job {} lost time", job.id);
            assert!(run.time_limit <= job.spec.time_limit.unwrap_or(Span::UNLIMITED), "job {} gained time", job.id);
        }
    }
}
