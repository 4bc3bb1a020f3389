//! The scheduling pass: it starts what can start, and keeps a plan for the rest.
//!
//! A change that could move a planned start has the head of the queue planned afresh, within a small budget. For a
//! short queue that is the whole plan. For a long one, the standing plan goes on deciding about arrivals and freed
//! nodes, while a draft of the next one is worked out in slices between other inputs.

mod exhaustive;
mod holes;
mod plan;
mod queue;
mod sharing;
mod sync;

pub use plan::Verdicts;
pub use queue::{Kind, Rank};

use std::cell::Cell;
use std::mem;
use std::sync::Arc;

use berth_model::{JobId, NodeSet, Reason, ReservationId, Span, Time};
use rustc_hash::FxHashMap;

use crate::alarms::Alarms;
use crate::ledger::Ledger;
use crate::placement::{Placement, Scene};
use crate::timeline::{Booking, Bookings};
use crate::{Effect, job};
use plan::Plan;
use queue::Queue;

/// Work is counted in nodes looked at, which take some tens of nanoseconds each.
const HEAD_BUDGET: u64 = 10_000;
const SLICE_BUDGET: u64 = 10_000;
/// With more planned starts than this, taking out those behind a job is too slow for a submission.
const SHORT_PLAN: u32 = 500;
const LONG_QUEUE: usize = 100;
/// With more nodes than this, the budget for the head would not reach past its first few jobs.
const LARGE_MACHINE: usize = 1000;
/// After a deep replan the next waits this many times as long as it took, up to `MAX_REPLAN_PAUSE`.
const REPLAN_PAUSE_FACTOR: i64 = 9;
const MAX_REPLAN_PAUSE: Span = Span::seconds(5);

#[derive(Default)]
pub struct Planner {
    /// What running jobs hold.
    running: Bookings,
    /// What those of them hold that run outside reservations.
    outsiders: Bookings,
    booked: FxHashMap<JobId, Booking>,
    busy_cpus: u64,
    /// When each running job's booking runs out.
    expiries: Alarms<JobId>,
    queue: Queue,
    sharing: sharing::Sharing,
    standing: Plan,
    draft: Option<Plan>,
    /// How far an exhaustive planner had to go the last time.
    begun: Option<Plan>,
    /// Since the last pass: whether a planned start may have moved, and what came free or joined the queue.
    changed: bool,
    freed_nodes: NodeSet,
    freed_reservations: Vec<ReservationId>,
    arrivals: Vec<Rank>,
    /// The standing plan is out of date, and no draft has been started since.
    stale: bool,
    next_replan: Time,
    unready: NodeSet,
    work: Cell<u64>,
    /// Every event gets a fresh plan, however long that takes, and no plan is kept for queries.
    pub exhaustive: bool,
    /// The last reason announced for each pending job, once someone is listening.
    pub announced: Option<FxHashMap<JobId, Reason>>,
}

impl Planner {
    pub fn new(ledger: &mut Ledger) -> Planner {
        let mut planner = Planner::default();
        planner.rebuild(ledger);
        planner
    }

    /// `unready` are the nodes in service that can take no job just now.
    pub fn pass(&mut self, ledger: &mut Ledger, unready: NodeSet) {
        self.sync(ledger, None);
        let mut now_ready = mem::replace(&mut self.unready, unready);
        self.changed |= !self.unready.is_subset(&now_ready);
        now_ready.subtract(&self.unready);
        self.changed |= !now_ready.is_empty();
        self.freed_nodes.add(&now_ready);
        self.reorder(ledger);
        let news = self.changed || !self.arrivals.is_empty();

        if self.exhaustive && (self.changed || !self.arrivals.is_empty()) {
            self.start_all_that_can(ledger);
        }
        let due = self.standing.take_due(ledger.now);
        if mem::take(&mut self.changed) || !due.is_empty() {
            if let Some(head) = self.plan_head(ledger) {
                (self.standing, self.draft, self.stale) = (head, None, false);
                self.arrivals.clear();
            } else {
                self.stale = true;
                due.into_iter().for_each(|job| self.reconsider(ledger, job));
                self.fill_holes(ledger);
            }
        }
        self.freed_nodes = NodeSet::default();
        self.freed_reservations.clear();

        self.arrivals.sort_unstable();
        for rank in mem::take(&mut self.arrivals) {
            self.reconsider(ledger, rank.job);
        }
        self.replan(ledger);
        if news {
            self.preempt(ledger);
        }
    }

    pub fn next_deadline(&self, ledger: &Ledger) -> Time {
        let replan = if self.stale { self.next_replan } else { Time::NEVER };
        let soonest = self.expiries.next().min(self.standing.next_due).min(replan).min(self.next_reordering(ledger));
        let news = self.changed || !self.arrivals.is_empty() || !ledger.unplanned.is_empty();
        if self.draft.is_some() || self.standing.unfinished || news { ledger.now } else { soonest }
    }

    pub fn verdicts(&self) -> &Arc<Verdicts> {
        &self.standing.verdicts
    }

    pub fn planned_jobs(&self) -> usize {
        self.standing.protected as usize
    }

    /// How many jobs hold nodes, and how many pending ones wait for nothing but resources.
    pub fn running_and_queued(&self) -> (usize, usize) {
        (self.booked.len(), self.queue.len())
    }

    /// Whether [`Planner::with_scene_for`] is quick enough to be part of a submission.
    pub fn has_scene_at_hand(&self, ledger: &Ledger, job: &berth_model::Job) -> bool {
        self.standing.protected <= SHORT_PLAN || self.is_last(Rank::of(&ledger.state, job))
    }

    fn is_last(&self, rank: Rank) -> bool {
        self.queue.last().is_none_or(|last| last < rank)
    }

    /// Shows `look` the running jobs and all planned starts.
    pub fn with_standing_scene<T>(&mut self, ledger: &mut Ledger, look: impl FnOnce(&Scene) -> T) -> T {
        self.sync(ledger, None);
        look(&self.scene(ledger, &self.standing.bookings))
    }

    /// Shows `look` what a job is placed against: running jobs, and the planned starts of those ahead of it.
    pub fn with_scene_for<T>(
        &mut self,
        ledger: &mut Ledger,
        job: &berth_model::Job,
        look: impl FnOnce(&Scene) -> T,
    ) -> T {
        self.sync(ledger, None);
        let rank = Rank::of(&ledger.state, job);
        if self.is_last(rank) {
            return look(&self.scene(ledger, &self.standing.bookings));
        }
        let mut bookings = self.standing.bookings.clone();
        for (other, placement) in self.standing.placements() {
            if self.queue.rank(other).is_none_or(|other| other >= rank) {
                bookings.remove(&placement.booking);
            }
        }
        look(&self.scene(ledger, &bookings))
    }

    /// The starts that a fresh plan would give the jobs that now have one, in a state that is only being tried out.
    pub fn plan_in(&mut self, ledger: &mut Ledger, trial: &Ledger) -> Vec<(JobId, Time, Option<Time>)> {
        self.sync(ledger, None);
        let mut planned: Vec<_> =
            self.standing.placements().filter_map(|(job, old)| Some((self.queue.rank(job)?, old.start()))).collect();
        planned.sort_unstable();
        let mut bookings = self.running.clone();
        let starts = planned.into_iter().filter_map(|(rank, old)| {
            let job = trial.state.job(rank.job)?;
            let placement = self.scene(trial, &bookings).place(job, (trial.now, Time::NEVER)).ok().flatten();
            placement.iter().for_each(|placement| bookings.add(&placement.booking));
            Some((job.id, old, placement.as_ref().map(Placement::start)))
        });
        starts.collect()
    }

    fn scene<'a>(&'a self, ledger: &'a Ledger, bookings: &'a Bookings) -> Scene<'a> {
        let (state, calendar, now) = (&ledger.state, &ledger.calendar, ledger.now);
        Scene {
            state,
            calendar,
            bookings,
            outsiders: &self.outsiders,
            usable: &state.in_service,
            unready: &self.unready,
            now,
            picky: true,
            work: &self.work,
        }
    }

    /// Starts what a fresh plan starts within the budget. Returns the plan if that was all of it.
    fn plan_head(&mut self, ledger: &mut Ledger) -> Option<Plan> {
        // A long queue will not be got through, so there it is worth planning only while something could start.
        let long = self.queue.len() > LONG_QUEUE;
        if long && ledger.state.inventory().by_weight.len() > LARGE_MACHINE {
            return None;
        }
        let mut head = Plan::new(self.running.clone(), ledger.now);
        let stop = |planner: &Planner, ledger: &Ledger, _: &Plan| {
            planner.work.get() >= HEAD_BUDGET || (long && planner.idle_cpus(ledger) == 0)
        };
        self.advance(ledger, &mut head, stop).then_some(head)
    }

    fn idle_cpus(&self, ledger: &Ledger) -> u64 {
        ledger.state.inventory().all_cpus.saturating_sub(self.busy_cpus)
    }

    /// Works on the draft for one slice. It takes over once it has all its planned starts, and then goes on through the
    /// jobs that are too deep to have one.
    fn replan(&mut self, ledger: &mut Ledger) {
        if self.draft.is_none() && !self.standing.unfinished && self.stale && self.next_replan <= ledger.now {
            (self.draft, self.stale) = (Some(Plan::new(self.running.clone(), ledger.now)), false);
        }
        let is_draft = self.draft.is_some();
        let Some(mut plan) =
            self.draft.take().or_else(|| self.standing.unfinished.then(|| mem::take(&mut self.standing)))
        else {
            return;
        };
        plan.unfinished = !self.advance(ledger, &mut plan, |planner, _, _| planner.work.get() >= SLICE_BUDGET);
        if !plan.unfinished {
            let pause = Span((ledger.now - plan.begun).0.saturating_mul(REPLAN_PAUSE_FACTOR));
            self.next_replan = ledger.now + pause.min(MAX_REPLAN_PAUSE);
        }
        if is_draft && plan.unfinished && plan.protected < ledger.state.config().plan_depth {
            self.draft = Some(plan);
        } else {
            self.standing = plan;
        }
    }

    /// Goes on through the queue from where the plan has got to. Returns whether it reached the end.
    fn advance(
        &mut self,
        ledger: &mut Ledger,
        plan: &mut Plan,
        mut stop: impl FnMut(&Planner, &Ledger, &Plan) -> bool,
    ) -> bool {
        self.work.set(0);
        loop {
            let entries = self.queue.batch_after(plan.cursor);
            if entries.is_empty() {
                return true;
            }
            for (rank, kind) in entries {
                // An array keeps its place for as long as its tasks start.
                loop {
                    if stop(self, ledger, plan) {
                        return false;
                    }
                    let Some(placement) = self.decide(ledger, plan, rank.job, Some(kind)) else { break };
                    self.start(ledger, rank.job, placement, Some(plan));
                    if self.queue.rank(rank.job).is_none() {
                        break;
                    }
                }
                plan.cursor = Some(rank);
            }
        }
    }

    /// Starts a job if the standing plan and the draft leave room for it now, and otherwise sees that it has a verdict.
    fn reconsider(&mut self, ledger: &mut Ledger, job: JobId) {
        while self.queue.rank(job).is_some() {
            let mut standing = mem::take(&mut self.standing);
            let placement = self.decide(ledger, &mut standing, job, None);
            self.standing = standing;
            if !placement.is_some_and(|placement| self.start_unless_drafted_over(ledger, job, placement)) {
                return;
            }
        }
    }

    /// The draft may already have promised the place to a job further ahead. Then it will get to this one too.
    fn start_unless_drafted_over(&mut self, ledger: &mut Ledger, job: JobId, placement: Placement) -> bool {
        let draft = self.draft.as_ref().filter(|draft| !draft.verdicts.contains_key(&job));
        let free = draft.is_none_or(|draft| self.scene(ledger, &draft.bookings).has_room_for(&placement));
        if free {
            self.start(ledger, job, placement, None);
        } else {
            self.stale = true;
        }
        free
    }

    fn start(&mut self, ledger: &mut Ledger, job: JobId, placement: Placement, in_use: Option<&mut Plan>) {
        job::start(ledger, job, placement);
        self.sync_start(ledger, job, in_use);
    }

    fn announce(&mut self, ledger: &mut Ledger, job: JobId, reason: Reason) {
        if let Some(announced) = &mut self.announced
            && announced.insert(job, reason) != Some(reason)
        {
            ledger.cause(Effect::Waiting { job, at: ledger.now, reason });
        }
    }
}
