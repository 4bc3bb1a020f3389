//! The pending jobs that wait for nothing but resources, in the order in which they are served.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Bound;

use berth_model::{Job, JobId, Resources, Span};
use rustc_hash::FxHashMap;

use crate::placement::Sizing;
use crate::policy::preemption;
use crate::{State, policy};

const BATCH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// A reservation's jobs never wait behind outsiders.
    outsider: bool,
    height: Reverse<u8>,
    tier: Reverse<u16>,
    priority: Reverse<u32>,
    submission: JobId,
    pub job: JobId,
}

/// Jobs of one kind are placed alike, so what is found for one bounds the search for the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind(u64);

/// Enough of a job to rule it out for a hole without looking it up.
#[derive(Clone, Copy, PartialEq)]
pub struct Outline {
    pub kind: Kind,
    pub cpus: u32,
    cpus_on_a_node: i32,
    memory_mb_on_a_node: i32,
    pub shortest_minutes: u32,
}

#[derive(Default)]
pub struct Queue {
    order: BTreeMap<Rank, Outline>,
    ranks: FxHashMap<JobId, Rank>,
}

impl Rank {
    pub fn of(state: &State, job: &Job) -> Rank {
        let partitions = job.spec.partitions.iter().filter_map(|name| state.config().partition(name));
        Rank {
            outsider: job.spec.reservations.is_empty(),
            height: Reverse(state.standings.height(job).try_into().unwrap_or(u8::MAX)),
            tier: Reverse(partitions.map(|partition| partition.priority_tier).max().unwrap_or(0)),
            priority: Reverse(policy::priority(state, job)),
            submission: job.submission_id(),
            job: job.id,
        }
    }
}

impl Kind {
    pub fn of(job: &Job) -> Kind {
        let (spec, mut hasher) = (&job.spec, DefaultHasher::new());
        (&spec.shape, &spec.partitions, spec.time_limit, spec.time_min, job.deadline).hash(&mut hasher);
        (&spec.reservations, spec.any_reservation, &job.owner, &spec.account, &spec.qos).hash(&mut hasher);
        spec.warning.filter(|_| preemption::may_be_guest(job)).map(|warning| warning.before_end).hash(&mut hasher);
        Kind(hasher.finish())
    }
}

impl Outline {
    fn of(state: &State, job: &Job) -> Outline {
        let spec = &job.spec;
        let (sizing, may_be_cut) = (Sizing::of(state, job), !spec.reservations.is_empty());
        let (on_a_node, shortest) = (sizing.least_on_a_node(), spec.time_min.or(spec.time_limit));
        let shortest = shortest.filter(|_| !may_be_cut).unwrap_or(Span::ZERO);
        Outline {
            kind: Kind::of(job),
            cpus: sizing.least_totals().cpus.try_into().unwrap_or(u32::MAX),
            cpus_on_a_node: on_a_node.cpus,
            memory_mb_on_a_node: on_a_node.memory_mb,
            shortest_minutes: (shortest.as_seconds() / 60).try_into().unwrap_or(u32::MAX),
        }
    }

    pub fn may_fit(&self, room: &Resources) -> bool {
        self.cpus_on_a_node <= room.cpus && self.memory_mb_on_a_node <= room.memory_mb
    }
}

impl Queue {
    pub fn len(&self) -> usize {
        self.order.len()
    }

    pub fn rank(&self, job: JobId) -> Option<Rank> {
        self.ranks.get(&job).copied()
    }

    /// Returns the job's rank, unless it was there already, in the same place and asking for the same.
    pub fn put(&mut self, state: &State, job: &Job) -> Option<Rank> {
        let (rank, outline) = (Rank::of(state, job), Outline::of(state, job));
        let old_rank = self.ranks.insert(job.id, rank);
        let old_outline = old_rank.and_then(|old| self.order.remove(&old));
        self.order.insert(rank, outline);
        (old_rank != Some(rank) || old_outline != Some(outline)).then_some(rank)
    }

    /// Moves a job, if it is still there, to where its priority now puts it.
    pub fn rerank(&mut self, state: &State, job: JobId) -> Option<Rank> {
        let (place, rank) = (self.ranks.get_mut(&job)?, Rank::of(state, state.job(job)?));
        if *place != rank {
            let outline = self.order.remove(&std::mem::replace(place, rank))?;
            self.order.insert(rank, outline);
        }
        Some(rank)
    }

    pub fn remove(&mut self, job: JobId) -> bool {
        self.ranks.remove(&job).and_then(|rank| self.order.remove(&rank)).is_some()
    }

    pub fn last(&self) -> Option<Rank> {
        self.order.last_key_value().map(|(last, _)| *last)
    }

    pub fn after(&self, cursor: Option<Rank>) -> impl Iterator<Item = (Rank, &Outline)> {
        let from = cursor.map_or(Bound::Unbounded, Bound::Excluded);
        self.order.range((from, Bound::Unbounded)).map(|(rank, outline)| (*rank, outline))
    }

    /// The next few jobs, copied out, because starting one changes the queue.
    pub fn batch_after(&self, cursor: Option<Rank>) -> Vec<(Rank, Kind)> {
        self.after(cursor).take(BATCH).map(|(rank, outline)| (rank, outline.kind)).collect()
    }
}
