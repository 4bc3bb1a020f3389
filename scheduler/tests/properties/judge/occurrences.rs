//! Occurrences begin and end on time, leave nothing behind, and are accounted for.

use berth_model::{Hold, Job, Occurrence, Reservation, ReservationFlags as Flags, Resources, Run, Span};

use super::{Cause, Judge, admits, floats, time_needed};
use crate::snapshot::{sum, within};

fn uses(reservation: &Reservation, job: &Job, run: &Run) -> bool {
    let on_its_nodes = || run.held_shares().any(|share| reservation.claim_on(share.node).is_some());
    within(run) == Some(reservation.id) || (job.spec.any_reservation && admits(reservation, job) && on_its_nodes())
}

impl Judge {
    pub(super) fn occurrences_open_and_close_on_time(&self, cause: Cause) {
        let now = self.after.now;
        for reservation in self.reservations() {
            let (name, occurrence) = (&reservation.name, self.after.occurrences.get(&reservation.id));
            assert_eq!(occurrence.map(|occurrence| occurrence.window), self.under_way(reservation), "{name}");
            assert!(floats(reservation) || self.coming(reservation).next().is_some(), "{name} has expired");
            let failed = reservation.nodes().any(|node| self.after.nodes[node.index()].outage().is_some());
            assert_eq!(reservation.degraded.is_some(), failed && !reservation.has(Flags::MAINT), "{reservation:?}");
            occurrence.into_iter().for_each(|occurrence| self.idle_clock_is_right(reservation, occurrence, cause));
        }
        for (id, old) in &self.before.occurrences {
            let edited = matches!(cause, Cause::Edit { of, .. } if of == *id);
            if !edited && now < old.window.end && !self.after.occurrences.contains_key(id) {
                let idle_since = old.idle_since.expect("it was purged while in use");
                assert!(idle_since + self.before.reservations[id].purge_after.unwrap() <= now, "{id:?} ended early");
            }
        }
    }

    fn idle_clock_is_right(&self, reservation: &Reservation, occurrence: &Occurrence, cause: Cause) {
        let (state, name, window) = (&self.after, &reservation.name, occurrence.window);
        let could_start = |leeway: Span| {
            let waiting = state.jobs.values().filter(|job| job.is_pending() && job.spec.reservations.contains(name));
            waiting.filter(|job| admits(reservation, job)).any(|job| {
                let needed =
                    if reservation.has(Flags::FLEX) { Span::ZERO } else { time_needed(job, reservation, window) };
                state.now.max(job.begin) + needed.max(Span::seconds(1)) <= window.end + leeway
            })
        };
        let running = state.runs().any(|(job, run)| uses(reservation, job, run));
        let Some(idle_since) = occurrence.idle_since else {
            let leeway = Span::minutes(1) + state.config.reservation_overrun + self.most_hook_time(window);
            return assert!(running || could_start(leeway), "nothing keeps {name} alive");
        };
        assert!(!running && !could_start(Span::ZERO), "{name} is not idle");
        assert!(reservation.purge_after.is_none_or(|after| state.now < idle_since + after), "{name} is overdue");
        let earlier = self.before.occurrences.get(&reservation.id).filter(|old| old.window.start == window.start);
        // A job that names several reservations keeps them all alive, if only for the instant before it starts in one.
        let passed_through =
            state.runs().any(|(job, run)| run.placed == idle_since && job.spec.reservations.contains(name));
        match earlier.and_then(|old| old.idle_since) {
            Some(_) if passed_through => {}
            Some(earlier) => assert_eq!(idle_since, earlier, "the clock of {name} was reset"),
            None if cause == Cause::Outage => {}
            None => assert!(state.now - idle_since < Span::seconds(1), "the clock of {name} was shortened"),
        }
    }

    pub(super) fn nothing_is_left_behind(&self) {
        for job in self.after.jobs.values().filter(|job| job.is_pending()) {
            assert!(job.spec.reservations.iter().all(|name| self.after.named(name).is_some()), "{job:?}");
            let old = self.before.jobs.get(&job.id).filter(|old| old.is_pending() && old.hold.is_none());
            if let Some([name]) = old.map(|old| &old.spec.reservations[..])
                && self.after.named(name).is_none()
            {
                let released = self.before.named(name).unwrap().has(Flags::NO_HOLD_JOBS_AFTER_END);
                assert_eq!(job.hold, (!released).then(|| Hold::ReservationDeleted(name.clone())));
            }
        }
    }

    /// Adds the time between the two snapshots.
    pub(super) fn add_up_hours(&mut self) {
        let (state, hours) = (&self.before, (self.after.now - self.before.now).as_hours());
        for reservation in state.occurrences.keys().map(|id| &state.reservations[id]) {
            let (reserved, used) = self.hours.entry(reservation.name.clone()).or_default();
            for node in reservation.nodes() {
                let (claim, whole) = (state.claim(reservation, node).unwrap(), state.capacity(node));
                let by_gpus = reservation.demand.total.gpus.is_some() && !reservation.demand.counts_cpus();
                let size = |amount: Resources| f64::from(if by_gpus { amount.gpu_count() } else { amount.cpus as u32 });
                let shares = state.shares_on(node).filter(|(job, run, _)| uses(reservation, job, run));
                *reserved += hours * size(claim) / size(whole);
                *used += hours * size(sum(shares.map(|(.., share)| share.resources)).min(claim)) / size(whole);
            }
        }
    }
}
