//! Planning for simulations: every event is decided by a fresh plan, which goes no deeper than it has to.

use std::mem;

use berth_model::NodeSet;

use super::plan::Plan;
use super::{Planner, Rank};
use crate::ledger::Ledger;
use crate::placement::{Placement, Scene};
use crate::timeline::Lane;

impl Planner {
    /// Plans for as long as some job further on could still start now.
    pub(super) fn start_all_that_can(&mut self, ledger: &mut Ledger) {
        // Jobs that join the back of the queue change nothing ahead of them, so the last plan is as good as a fresh one.
        let (unchanged, first_arrival) = (!mem::take(&mut self.changed), self.arrivals.drain(..).min());
        let all_behind = |plan: &Plan| first_arrival.is_none() || first_arrival > plan.cursor;
        let begun = self.begun.take().filter(|plan| unchanged && all_behind(plan) && ledger.now < plan.next_due);
        let mut plan = begun.unwrap_or_else(|| Plan::new(self.running.clone(), ledger.now));

        let (not_full, mut hopeful) = (self.nodes_not_full(ledger), None::<(Rank, Placement)>);
        self.advance(ledger, &mut plan, |planner, ledger, plan| {
            let scene = Scene { usable: &not_full, ..planner.scene(ledger, &plan.bookings) };
            hopeful.take_if(|(rank, _)| Some(*rank) <= plan.cursor);
            if hopeful.as_ref().is_some_and(|(_, placement)| scene.has_room_for(placement)) {
                return false;
            }
            // A plan only fills up, so a job that has been ruled out stays so.
            let (idle, from) = (planner.idle_cpus(ledger), hopeful.as_ref().map(|(rank, _)| *rank));
            let later = planner.queue.after(from.or(plan.cursor)).filter(|(_, job)| u64::from(job.cpus) <= idle);
            let mut ranks = from.into_iter().chain(later.map(|(rank, _)| rank));
            hopeful = ranks.find_map(|rank| Some((rank, scene.any_start_now(&ledger.state.jobs[&rank.job])?)));
            hopeful.is_none()
        });
        self.begun = Some(plan);
    }

    fn nodes_not_full(&self, ledger: &Ledger) -> NodeSet {
        let state = &ledger.state;
        let used = |node| self.running.usage(Lane::node(state.config(), node)).total.at(ledger.now).0;
        state.in_service.iter().filter(|&node| used(node).cpus < state.inventory().capacity(node).cpus).collect()
    }
}
