//! One plan: planned starts in the order of the queue, each around those before it.

use std::collections::HashSet;
use std::sync::Arc;

use berth_model::{Job, JobId, Reason, Time};
use rustc_hash::FxHashMap;

use super::Planner;
use super::queue::{Kind, Rank};
use crate::ledger::Ledger;
use crate::placement::Placement;
use crate::timeline::Bookings;

/// What placing a job costs beyond the nodes that it looks at, in the same unit.
const WORK_PER_JOB: u64 = 100;
/// Where all jobs differ, remembering their kinds gains nothing.
const MAX_FLOORS: usize = 50_000;

/// A queued job that is not here waits for [`Reason::Priority`], with no planned start.
pub type Verdicts = FxHashMap<JobId, Verdict>;

#[derive(Clone, Debug)]
pub struct Verdict {
    pub reason: Reason,
    pub placement: Option<Arc<Placement>>,
}

pub struct Plan {
    /// Running jobs and planned starts.
    pub bookings: Bookings,
    pub verdicts: Arc<Verdicts>,
    /// The last job that has been decided about.
    pub cursor: Option<Rank>,
    /// It has yet to get to the end of the queue.
    pub unfinished: bool,
    pub begun: Time,
    /// No planned start falls due before this.
    pub next_due: Time,
    /// How many jobs have a planned start.
    pub protected: u32,
    /// For each kind of job, the start before which none can be placed, and the reason.
    floors: FxHashMap<Kind, (Time, Reason)>,
    /// The partitions and reservations in which some job already waits for resources.
    blocked: HashSet<(String, Option<String>)>,
}

impl Default for Plan {
    fn default() -> Plan {
        Plan::new(Bookings::default(), Time::EPOCH)
    }
}

impl Plan {
    pub fn new(running: Bookings, now: Time) -> Plan {
        Plan {
            bookings: running,
            verdicts: Arc::default(),
            cursor: None,
            unfinished: false,
            begun: now,
            next_due: Time::NEVER,
            protected: 0,
            floors: FxHashMap::default(),
            blocked: HashSet::new(),
        }
    }

    pub fn placements(&self) -> impl Iterator<Item = (JobId, &Arc<Placement>)> {
        self.verdicts.iter().filter_map(|(job, verdict)| Some((*job, verdict.placement.as_ref()?)))
    }

    /// Returns the verdict, if there was one.
    pub fn drop_job(&mut self, job: JobId) -> Option<Verdict> {
        let verdict = self.verdicts.contains_key(&job).then(|| Arc::make_mut(&mut self.verdicts).remove(&job))??;
        if let Some(placement) = &verdict.placement {
            self.bookings.remove(&placement.booking);
            self.protected -= 1;
        }
        Some(verdict)
    }

    pub fn put_job(&mut self, job: JobId, verdict: Verdict) {
        if let Some(placement) = &verdict.placement {
            self.bookings.add(&placement.booking);
            self.protected += 1;
            self.next_due = self.next_due.min(due_at(placement));
        }
        if verdict.placement.is_some() || verdict.reason != Reason::Priority {
            Arc::make_mut(&mut self.verdicts).insert(job, verdict);
        }
    }

    /// The jobs whose planned start has come, in order.
    pub fn take_due(&mut self, now: Time) -> Vec<JobId> {
        if now < self.next_due {
            return Vec::new();
        }
        let times = self.placements().map(|(job, placement)| (due_at(placement), job));
        let (mut due, later): (Vec<_>, Vec<_>) = times.partition(|(at, _)| *at <= now);
        self.next_due = later.into_iter().map(|(at, _)| at).min().unwrap_or(Time::NEVER);
        due.sort_unstable();
        due.into_iter().map(|(_, job)| job).collect()
    }

    /// Only the first job in line waits for resources. Those behind it wait for their turn.
    fn in_line(&mut self, job: &Job, reason: Reason) -> Reason {
        let line = || (job.spec.partitions.concat(), job.spec.reservations.first().cloned());
        if reason == Reason::Resources && !self.blocked.insert(line()) { Reason::Priority } else { reason }
    }
}

fn due_at(placement: &Placement) -> Time {
    placement.start().min(placement.waits_until.unwrap_or(Time::NEVER))
}

impl Planner {
    /// Returns the job's placement if it can start now, and otherwise gives it a verdict in the plan.
    ///
    /// `kind` is given while a plan is being built, when bookings only grow.
    pub(super) fn decide(
        &mut self,
        ledger: &mut Ledger,
        plan: &mut Plan,
        id: JobId,
        kind: Option<Kind>,
    ) -> Option<Placement> {
        let (now, protects) = (ledger.now, plan.protected < ledger.state.config().plan_depth);
        let floor = kind.and_then(|kind| plan.floors.get(&kind).copied()).filter(|(floor, _)| now < *floor);
        self.work.set(self.work.get() + 1);
        // A job that arrived while the plan was being built may have a verdict from then.
        plan.drop_job(id);
        let verdict = match floor {
            Some((floor, reason)) if floor == Time::NEVER || !protects => Verdict { reason, placement: None },
            _ => {
                let job = ledger.state.job(id)?;
                if crate::job::gate(&ledger.state, job, now).is_some() {
                    // Others have used up a limit since it joined the queue.
                    ledger.unplanned.insert(berth_model::Key::Job(id));
                    self.work.set(self.work.get() + WORK_PER_JOB);
                    return None;
                }
                let starts = (floor.map_or(now, |(floor, _)| floor), if protects { Time::NEVER } else { now });
                let scene = self.scene(ledger, &plan.bookings);
                let (placement, reason) = match scene.place(job, starts) {
                    Ok(Some(placement)) if placement.start() == now => return Some(placement),
                    Ok(placement) => {
                        let reason = floor.map_or_else(
                            || scene.obstacle(job, placement.is_some() || !protects).reason(),
                            |(_, reason)| reason,
                        );
                        (placement, reason)
                    }
                    Err(reason) => (None, reason),
                };
                self.work.set(self.work.get() + WORK_PER_JOB);
                let reason = plan.in_line(job, reason);
                // A job that waits for a magnet says nothing about where the next could start.
                if let Some(kind) =
                    kind.filter(|_| placement.as_ref().is_none_or(|placement| placement.waits_until.is_none()))
                    && (floor.is_some() || plan.floors.len() < MAX_FLOORS)
                {
                    let behind = if reason == Reason::Resources { Reason::Priority } else { reason };
                    plan.floors.insert(kind, (placement.as_ref().map_or(Time::NEVER, Placement::start), behind));
                }
                Verdict { reason, placement: placement.map(Arc::new) }
            }
        };
        self.announce(ledger, id, verdict.reason);
        plan.put_job(id, verdict);
        None
    }
}
