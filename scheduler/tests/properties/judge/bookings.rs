//! Nothing is booked twice, now or later.

use berth_model::{Job, NodeId, Reservation, ReservationFlags as Flags, Resources, Run, Time};

use super::{Cause, Judge};
use crate::snapshot::{licenses_of, sum, within};

const SHARING: Flags = Flags::MAINT.union(Flags::OVERLAP);

fn as_cpus(licenses: i32) -> Resources {
    Resources { cpus: licenses, ..Resources::NONE }
}

/// Jobs with `--any-reservation` are left out, as they may be in any reservation that admits them.
fn stays_until(job: &Job, run: &Run, at: Time) -> bool {
    job.end.is_none() && !job.spec.any_reservation && at < (run.placed + run.time_limit).min(run.cutoff)
}

impl Judge {
    pub(super) fn reservations_never_collide(&self) {
        let state = &self.after;
        for node in &state.nodes {
            let claim =
                |reservation: &Reservation| state.claim(reservation, node.id).filter(|_| !reservation.has(SHARING));
            self.claims_fit(&node.def.name, node.def.capacity(), claim);
        }
        let licenses = |reservation: &Reservation| Some(licenses_of(&reservation.licenses)).filter(|&count| count > 0);
        let all = as_cpus(licenses_of(&state.config.licenses));
        self.claims_fit("the licences", all, |reservation| licenses(reservation).map(as_cpus));
    }

    fn claims_fit(&self, what: &str, mut free: Resources, claim: impl Fn(&Reservation) -> Option<Resources>) {
        let mut edges = Vec::new();
        for (reservation, amount) in
            self.reservations().filter_map(|reservation| Some((reservation, claim(reservation)?)))
        {
            edges.extend(
                self.coming(reservation).flat_map(|window| [(window.start, true, amount), (window.end, false, amount)]),
            );
        }
        edges.sort_by_key(|&(at, begins, _)| (at, begins));
        for (at, begins, amount) in edges {
            free = if begins { free - amount } else { free + amount };
            assert!(free.covers(&Resources::NONE), "reservations collide on {what} at {at:?}");
        }
    }

    pub(super) fn jobs_leave_reservations_their_claims(&self) {
        for reservation in self.reservations() {
            for window in self.coming(reservation).take(2) {
                let at = window.start.max(self.after.now);
                reservation.nodes().for_each(|node| self.claim_is_left(reservation, node, at));
                if !reservation.licenses.is_empty() {
                    self.licenses_are_left(at);
                }
            }
        }
    }

    fn licenses_are_left(&self, at: Time) {
        let holders = self.reservations().filter(|other| self.is_open_at(other, at));
        let holders: Vec<_> = holders.filter(|other| !self.has_had(other.id, Flags::IGNORE_JOBS)).collect();
        let runs = || self.after.runs().filter(|(job, run)| stays_until(job, run, at));
        let held = |(job, _): (&Job, &Run)| licenses_of(&job.spec.shape.licenses);
        let unused = holders.iter().map(|holder| {
            let inside: i32 = runs().filter(|(_, run)| within(run) == Some(holder.id)).map(held).sum();
            (licenses_of(&holder.licenses) - inside).max(0)
        });
        let total: i32 = unused.chain(runs().map(held)).sum();
        assert!(total <= licenses_of(&self.after.config.licenses), "{total} licences are promised at {at:?}");
    }

    fn is_open_at(&self, reservation: &Reservation, at: Time) -> bool {
        self.coming(reservation).take_while(|window| window.start <= at).any(|window| at < window.end)
    }

    fn claim_is_left(&self, reservation: &Reservation, node: NodeId, at: Time) {
        if self.has_had(reservation.id, Flags::IGNORE_JOBS) {
            return;
        }
        let (state, strict) = (&self.after, |id| !self.has_had(id, SHARING | Flags::IGNORE_JOBS));
        let holders = self
            .reservations()
            .filter(|other| other.id == reservation.id || (strict(reservation.id) && strict(other.id)));
        let holders = holders.filter(|other| self.is_open_at(other, at));
        let claims: Vec<_> = holders.filter_map(|other| Some((Some(other.id), state.claim(other, node)?))).collect();
        let shares = state.shares_on(node).filter(|(job, run, _)| {
            let may_share =
                within(run).is_some_and(|id| self.has_had(id, SHARING) || self.has_had(reservation.id, SHARING));
            !may_share && stays_until(job, run, at)
        });
        let shares: Vec<_> = shares.map(|(job, run, share)| (within(run), share.resources, job.id)).collect();
        let used = |id| sum(shares.iter().filter(|share| share.0 == id).map(|share| share.1));
        let outside = shares.iter().filter(|share| claims.iter().all(|(id, _)| *id != share.0));
        let total = sum(claims.iter().map(|&(id, claim)| claim.max(used(id))).chain(outside.map(|share| share.1)));
        assert!(state.capacity(node).covers(&total), "at {at:?}, {node:?} has claims {claims:?} and jobs {shares:?}");
    }

    pub(super) fn replacements_are_fit(&self, cause: Cause) {
        let edited = |id| matches!(cause, Cause::Edit { of, .. } if of == id);
        for new in self.reservations().filter(|new| !edited(new.id)) {
            let Some(old) = self.before.reservations.get(&new.id) else { continue };
            assert_eq!(new.claims.len(), new.demand.node_count.map_or(new.claims.len(), |count| count as usize));
            for node in
                new.nodes().filter(|&node| old.claim_on(node).is_none()).map(|node| &self.after.nodes[node.index()])
            {
                let features = new.demand.features.as_ref();
                let fit = node.in_service() && features.is_none_or(|features| features.is_met_by(&node.def.features));
                assert!(fit && !new.has(Flags::STATIC_ALLOC | Flags::MAINT), "{} took {}", new.name, node.def.name);
            }
        }
    }
}
