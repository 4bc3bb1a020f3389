//! Where the sharing policy meets the planner: keeping the queue in order, and making room by preemption.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use berth_model::{Job, JobId, NodeSet, Time};
use itertools::Itertools;

use super::plan::Plan;
use super::queue::{Kind, Rank};
use super::{Placement, Planner};
use crate::job::gate;
use crate::ledger::Ledger;
use crate::policy::{Parking, Standings, Terms, limits, preemption};
use crate::timeline::Bookings;

const RERANKED_PER_PASS: usize = 5000;
/// Only the head of the queue preempts, and within these bounds in one pass.
const MAX_CLAIMANTS: usize = 200;
const MAX_FAILED_CLAIMS: usize = 8;

#[derive(Default)]
pub struct Sharing {
    pub parking: Parking,
    pub accounts_changed: bool,
    /// When the standings are next renewed, if any job waits.
    next_refresh: Time,
    /// The jobs that still have their places by the previous standings, the first last.
    unranked: Vec<JobId>,
}

impl Planner {
    /// The jobs for which limits have room again are back in the queue before anything behind them can start.
    pub(super) fn wake_parked_jobs(&mut self, ledger: &mut Ledger, mut in_use: Option<&mut Plan>) {
        if std::mem::take(&mut self.sharing.accounts_changed) {
            self.sharing.parking.review_all();
            (self.sharing.next_refresh, self.changed) = (Time::EPOCH, true);
        }
        for job in self.sharing.parking.wake(ledger) {
            self.sync_job(ledger, job, in_use.as_deref_mut());
        }
    }

    pub(super) fn next_reordering(&self, ledger: &Ledger) -> Time {
        match self.queue.len() {
            0 => Time::NEVER,
            _ if self.sharing.unranked.is_empty() => self.sharing.next_refresh.max(ledger.now),
            _ => ledger.now,
        }
    }

    pub(super) fn renew_standings(&mut self, ledger: &mut Ledger) {
        let policy = &ledger.state.config().policy;
        self.sharing.next_refresh = if policy.multifactor { ledger.now + policy.refresh_period } else { Time::NEVER };
        if policy.multifactor || policy.preempt_by.is_some() {
            ledger.state.standings = Arc::new(Standings::of(&ledger.state, ledger.now));
            self.sharing.unranked = self.queue.after(None).map(|(rank, _)| rank.job).collect();
            self.sharing.unranked.reverse();
        }
    }

    /// Renews the priorities when that is due, a slice at a time.
    pub(super) fn reorder(&mut self, ledger: &mut Ledger) {
        if ledger.now < self.next_reordering(ledger) {
            return;
        } else if self.sharing.unranked.is_empty() {
            self.renew_standings(ledger);
        }
        let rest = self.sharing.unranked.len().saturating_sub(RERANKED_PER_PASS);
        let slice = self.sharing.unranked.split_off(rest);
        let ranks = slice.into_iter().rev().filter_map(|id| self.queue.rerank(&ledger.state, id)).collect_vec();
        self.changed |= rest == 0 && (ranks.len() < self.queue.len() || !ranks.is_sorted());
        // A plan's place in the queue means nothing in the new order.
        self.begun = None;
        self.stale |= self.draft.take().is_some() | std::mem::take(&mut self.standing.unfinished);
    }

    /// Gives notice to the jobs that are in the way of those that may displace them.
    pub(super) fn preempt(&mut self, ledger: &mut Ledger) {
        if ledger.state.config().policy.preempt_by.is_none() && !ledger.state.has_guests() {
            return;
        }
        let state = ledger.state.clone();
        let head = self.queue.after(None).take(MAX_CLAIMANTS).filter_map(|(rank, _)| state.job(rank.job));
        let head = head.filter(|job| gate(&state, job, ledger.now).is_none());
        let head = head.map(|job| (job, preemption::claimant(&state, job))).collect_vec();
        if head.iter().all(|(_, claimant)| claimant.is_none()) {
            return;
        }
        // What is on its way out costs nothing more, so it is counted on first.
        let is_leaving = |job: &&Job| job.end.is_some() || job.live_run().is_some_and(|run| run.preemption.is_some());
        let running = state.live_jobs().map(|job| &**job).filter(|job| self.booked.contains_key(&job.id));
        let (leaving, mut staying): (Vec<_>, Vec<_>) = running.partition(is_leaving);
        staying.sort_by_cached_key(|job| std::cmp::Reverse(Rank::of(&state, job)));
        let mut bookings = self.without(&self.running, leaving.into_iter());

        let (mut hopeless, mut claimed) = (HashSet::new(), HashMap::<u32, u64>::new());
        for (job, claimant) in head {
            let claimed = claimed.entry(job.owner.uid).or_default();
            let throttle = job.array.as_ref().and_then(|array| array.throttle);
            let unthrottled =
                throttle.map_or(u64::MAX, |most| (most - state.running_tasks(job.submission_id())).into());
            let tasks = job.task_count().min(unthrottled).min(limits::headroom(&state, job).saturating_sub(*claimed));
            let before = *claimed;
            while let Some(claimant) = &claimant
                && *claimed - before < tasks.min(MAX_CLAIMANTS as u64)
                && hopeless.len() < MAX_FAILED_CLAIMS
                && !hopeless.contains(&Kind::of(job))
            {
                let Some((placement, victims)) = self.make_room(ledger, claimant, &bookings, &staying) else {
                    hopeless.insert(Kind::of(job));
                    break;
                };
                victims.iter().for_each(|(victim, _)| bookings.remove(&self.booked[&victim.id]));
                staying.retain(|job| victims.iter().all(|(victim, _)| victim.id != job.id));
                victims.into_iter().for_each(|(victim, terms)| preemption::give_notice(ledger, victim.id, terms));
                bookings.add(&placement.booking);
                *claimed += 1;
            }
            let planned = self.standing.verdicts.get(&job.id).and_then(|verdict| verdict.placement.as_ref());
            planned.filter(|_| *claimed == before).into_iter().for_each(|placement| bookings.add(&placement.booking));
        }
    }

    /// Where the job could start now, and who would have to go. `running` has the cheapest to displace first.
    fn make_room<'a>(
        &self,
        ledger: &Ledger,
        job: &Job,
        bookings: &Bookings,
        running: &[&'a Job],
    ) -> Option<(Placement, Vec<(&'a Job, Terms)>)> {
        let place = |gone: &[(&Job, Terms)]| {
            let bookings = self.without(bookings, gone.iter().map(|(victim, _)| *victim));
            let placement = self.scene(ledger, &bookings).place(job, (ledger.now, ledger.now)).ok().flatten()?;
            Some((placement, bookings))
        };
        if let Some((placement, _)) = place(&[]) {
            return Some((placement, Vec::new()));
        }
        let prey = running.iter().filter_map(|&victim| Some((victim, preemption::terms(&ledger.state, job, victim)?)));
        let mut prey = prey.collect_vec();
        let (mut too_few, mut found) = (0, place(&prey)?);
        while prey.len() - too_few > 1 {
            let middle = too_few.midpoint(prey.len());
            match place(&prey[..middle]) {
                Some(better) => (found, _) = (better, prey.truncate(middle)),
                None => too_few = middle,
            }
        }
        // The last is needed, or fewer would have done. Of the others, each that still fits beside the job stays.
        let ((placement, mut bookings), mut victims) = (found, Vec::from_iter(prey.pop()));
        let nodes: NodeSet = placement.nodes().collect();
        for (victim, terms) in prey.into_iter().rev() {
            let booking = &self.booked[&victim.id];
            if victim.shown_nodes().any(|node| nodes.contains(node)) || !victim.spec.shape.licenses.is_empty() {
                bookings.add(booking);
                if !self.scene(ledger, &bookings).has_room_for(&placement) {
                    bookings.remove(booking);
                    victims.push((victim, terms));
                }
            }
        }
        Some((placement, victims))
    }

    fn without<'a>(&self, bookings: &Bookings, gone: impl Iterator<Item = &'a Job>) -> Bookings {
        let mut bookings = bookings.clone();
        gone.for_each(|job| bookings.remove(&self.booked[&job.id]));
        bookings
    }
}
