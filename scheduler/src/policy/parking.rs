//! The jobs that limits hold. They stay out of the queue, and only as many come back as there is room for.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::mem;

use berth_model::{Job, JobId, Reason};

use super::limits;
use super::tally::Holder;
use crate::ledger::Ledger;
use crate::planner::Kind;

/// The rest follow as these start.
const MAX_WOKEN_AT_ONCE: u64 = 1000;

/// Among jobs of one kind, nothing else bears on priority.
type Turn = (Reverse<Option<u32>>, i32, JobId, JobId);

#[derive(Default)]
pub struct Parking {
    lines: HashMap<Kind, Line>,
    places: HashMap<JobId, (Kind, Turn)>,
    /// The lines that wait for each holder's jobs to end.
    waiting: HashMap<Holder, BTreeSet<Kind>>,
    /// When one of these leaves the queue or changes its kind, its line moves up.
    woken: HashMap<JobId, Kind>,
    due: BTreeSet<Kind>,
}

#[derive(Default)]
struct Line {
    jobs: BTreeSet<Turn>,
    holders: Vec<Holder>,
}

impl Parking {
    /// Takes note of a job that has changed. `pending` is the job if it is, and `gate` what keeps it out of the queue.
    pub fn update(&mut self, id: JobId, pending: Option<&Job>, gate: Option<Reason>) {
        if !self.places.is_empty()
            && let Some((kind, turn)) = self.places.remove(&id)
        {
            self.lines.entry(kind).or_default().jobs.remove(&turn);
            self.due.insert(kind);
        }
        let still_queued_as = |kind: &Kind| gate.is_none() && pending.is_some_and(|job| Kind::of(job) == *kind);
        if self.woken.get(&id).is_some_and(|kind| !still_queued_as(kind)) {
            self.due.extend(self.woken.remove(&id));
        }
        if let (Some(job), Some(Reason::Limit(_))) = (pending, gate) {
            let (kind, turn) = (Kind::of(job), (Reverse(job.spec.priority), job.spec.nice, job.submission_id(), id));
            self.lines.entry(kind).or_default().jobs.insert(turn);
            self.places.insert(id, (kind, turn));
            self.due.insert(kind);
        }
    }

    /// After a change of limits.
    pub fn review_all(&mut self) {
        self.due.extend(self.lines.keys());
    }

    /// Takes out the jobs for which there is room now.
    pub fn wake(&mut self, ledger: &mut Ledger) -> Vec<JobId> {
        let mut woken = Vec::new();
        if !ledger.state.tally.relieved.is_empty() {
            let relieved = mem::take(&mut ledger.state.tally.relieved);
            self.due.extend(relieved.iter().filter_map(|holder| self.waiting.get(holder)).flatten());
        }
        for kind in mem::take(&mut self.due) {
            let Some(mut line) = self.lines.remove(&kind) else { continue };
            let first = line.jobs.first().and_then(|(.., id)| ledger.state.job(*id)).cloned();
            let bounds = first.iter().flat_map(|job| limits::all_bounds(&ledger.state, job));
            let holders: Vec<Holder> = bounds.map(|bound| bound.holder).collect();
            if holders != line.holders {
                line.holders.iter().for_each(|old| _ = self.waiting.get_mut(old).map(|kinds| kinds.remove(&kind)));
                holders.iter().for_each(|new| _ = self.waiting.entry(new.clone()).or_default().insert(kind));
                line.holders = holders;
            }
            let Some(first) = first else { continue };
            for _ in 0..limits::headroom(&ledger.state, &first).min(MAX_WOKEN_AT_ONCE) {
                let Some((.., id)) = line.jobs.pop_first() else { break };
                self.places.remove(&id);
                self.woken.insert(id, kind);
                woken.push(id);
            }
            self.lines.insert(kind, line);
        }
        woken
    }
}
