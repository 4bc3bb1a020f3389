//! Finding live jobs by anything but their id.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use berth_model::{Condition, Job, JobId, JobRef, NodeId, ReservationId, Resources, Share, TaskSet};
use imbl::{OrdMap, OrdSet};
use itertools::{Either, EitherOrBoth, Itertools};

use super::State;
use crate::policy::preemption;

#[derive(Clone, Default)]
pub struct JobIndexes {
    on_node: JobIndex<NodeId>,
    tasks: JobIndex<JobId>,
    unfinished_tasks: JobIndex<JobId>,
    /// By array, and by index where a record has only one task.
    by_task: JobIndex<(JobId, Option<u32>)>,
    running_tasks: OrdMap<JobId, u32>,
    dependents: JobIndex<JobId>,
    namesakes: JobIndex<u64>,
    /// Those of them that wait with `singleton`, by their submission too.
    singletons: JobIndex<(u64, JobId)>,
    naming: JobIndex<String>,
    /// By reservation, and whether the job is placed.
    keepers: JobIndex<(ReservationId, bool)>,
    placed_in: JobIndex<ReservationId>,
    /// What the running keepers of each reservation hold of each node.
    kept_use: OrdMap<(ReservationId, NodeId), Resources>,
    license_holders: JobIndex<String>,
    completing: JobIndex<()>,
    /// Running jobs that have `--signal=R:`.
    guests: JobIndex<()>,
}

/// Jobs by some key, in the order of their ids.
#[derive(Clone)]
struct JobIndex<K>(OrdSet<(K, JobId)>);

impl<K> Default for JobIndex<K> {
    fn default() -> JobIndex<K> {
        JobIndex(OrdSet::new())
    }
}

impl<K: Ord + Clone> JobIndex<K> {
    fn get(&self, key: K) -> impl Iterator<Item = JobId> + '_ {
        self.0.range((key.clone(), JobId(0))..=(key, JobId(u64::MAX))).map(|(_, job)| *job)
    }

    /// Moves a job from the keys of its old record to those of its new one. `keys` must come sorted.
    fn update<'a, I: IntoIterator<Item = K>>(
        &mut self,
        id: JobId,
        change: [Option<&'a Job>; 2],
        keys: fn(&'a Job) -> I,
    ) {
        let [old, new] = change.map(|job| job.into_iter().flat_map(keys));
        for difference in old.merge_join_by(new, K::cmp) {
            match difference {
                EitherOrBoth::Left(key) => drop(self.0.remove(&(key, id))),
                EitherOrBoth::Right(key) => drop(self.0.insert((key, id))),
                EitherOrBoth::Both(..) => {}
            }
        }
    }
}

fn namesake_key(job: &Job) -> u64 {
    let mut hasher = DefaultHasher::new();
    (job.owner.uid, &job.spec.name).hash(&mut hasher);
    hasher.finish()
}

impl JobIndexes {
    pub fn update(&mut self, id: JobId, change: [Option<&Job>; 2]) {
        let array_id = |job: &Job| job.array.as_ref().map(|array| array.array_id);
        let unfinished = change.map(|job| job.filter(|job| !job.is_finished()));
        let pending = change.map(|job| job.filter(|job| job.is_pending()));
        self.tasks.update(id, change, array_id);
        self.by_task.update(id, change, |job| job.array.as_ref().map(|array| (array.array_id, array.tasks.only())));
        self.singletons.update(id, pending, |job| {
            job.dependency.conditions.contains(&Condition::Singleton).then(|| (namesake_key(job), job.submission_id()))
        });
        self.unfinished_tasks.update(id, unfinished, array_id);
        self.on_node.update(id, change, |job| job.run.iter().flat_map(|run| run.held_shares()).map(|share| share.node));
        self.namesakes.update(id, unfinished, |job| Some(namesake_key(job)));
        self.naming.update(id, unfinished, |job| job.spec.reservations.iter().cloned().sorted().dedup());
        self.keepers.update(id, change, |job| job.keeps_alive.iter().map(|&id| (id, !job.is_pending())));
        let live = change.map(|job| job.filter(|job| job.live_run().is_some()));
        self.count_kept_use(live);
        self.license_holders
            .update(id, live, |job| job.spec.shape.licenses.iter().map(|license| license.name.clone()).sorted());
        self.placed_in.update(id, live, |job| job.run.as_ref()?.reservation.as_ref().map(|(id, _)| *id));
        self.guests.update(id, live, |job| preemption::may_be_guest(job).then_some(()));
        self.completing.update(id, unfinished, |job| job.end.as_ref().map(drop));
        self.dependents.update(id, pending, |job| {
            let parents = job.dependency.conditions.iter().filter_map(|condition| match condition {
                Condition::Job { job, failed: false, .. } => Some(job.id),
                _ => None,
            });
            parents.sorted().dedup()
        });
        let [was, is] = live.map(|job| job.and_then(array_id));
        if let (Some(array), None) | (None, Some(array)) = (was, is) {
            match self.running_tasks.get(&array).unwrap_or(&0) + u32::from(is.is_some()) - u32::from(was.is_some()) {
                0 => self.running_tasks.remove(&array),
                count => self.running_tasks.insert(array, count),
            };
        }
    }

    fn count_kept_use(&mut self, live: [Option<&Job>; 2]) {
        let [old, new] = live.map(|job| {
            job.into_iter().flat_map(|job| {
                let shares = || job.run.iter().flat_map(|run| run.held_shares());
                job.keeps_alive.iter().flat_map(move |&id| shares().map(move |it| ((id, it.node), it.resources)))
            })
        });
        for change in old.merge_join_by(new, |old, new| old.0.cmp(&new.0)) {
            let (key, more) = match change {
                EitherOrBoth::Both(old, new) if old == new => continue,
                EitherOrBoth::Both((key, old), (_, new)) => (key, new - old),
                EitherOrBoth::Left((key, old)) => (key, Resources::NONE - old),
                EitherOrBoth::Right(new) => new,
            };
            match self.kept_use.get(&key).copied().unwrap_or_default() + more {
                Resources::NONE => self.kept_use.remove(&key),
                used => self.kept_use.insert(key, used),
            };
        }
    }
}

impl State {
    /// The jobs that hold something on the node.
    pub(crate) fn jobs_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Job>> {
        self.resolve(self.index.on_node.get(node))
    }

    /// The jobs that hold something.
    pub(crate) fn live_jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.resolve(self.index.on_node.0.iter().map(|(_, job)| *job).unique())
    }

    pub(crate) fn has_guests(&self) -> bool {
        !self.index.guests.0.is_empty()
    }

    pub(crate) fn completing_jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.resolve(self.index.completing.get(()))
    }

    /// The records that a reference names, finished ones included.
    pub(crate) fn jobs_matching<'a>(&'a self, reference: &'a JobRef) -> impl Iterator<Item = &'a Arc<Job>> {
        self.with_tasks(&self.index.tasks, reference)
    }

    pub(crate) fn unfinished_matching<'a>(&'a self, reference: &'a JobRef) -> impl Iterator<Item = &'a Arc<Job>> {
        self.with_tasks(&self.index.unfinished_tasks, reference).filter(|job| !job.is_finished())
    }

    pub(crate) fn running_tasks(&self, array: JobId) -> u32 {
        self.index.running_tasks.get(&array).copied().unwrap_or(0)
    }

    /// The pending jobs with a condition on this id.
    pub(crate) fn dependents(&self, id: JobId) -> impl Iterator<Item = JobId> {
        self.index.dependents.get(id)
    }

    /// The unfinished jobs with this one's owner and name, itself included.
    pub(crate) fn namesakes<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Arc<Job>> {
        let same = |other: &&Arc<Job>| other.owner.uid == job.owner.uid && other.spec.name == job.spec.name;
        self.resolve(self.index.namesakes.get(namesake_key(job))).filter(same)
    }

    /// The records of the first submission that waits with `singleton` for this job's namesakes.
    pub(crate) fn next_singletons(&self, job: &Job) -> impl Iterator<Item = JobId> + use<'_> {
        let (index, name) = (&self.index.singletons, namesake_key(job));
        let first = index.0.range(((name, JobId(0)), JobId(0))..).next().filter(|((other, _), _)| *other == name);
        first.into_iter().flat_map(|(key, _)| index.get(*key))
    }

    /// The unfinished jobs that name a reservation.
    pub(crate) fn jobs_naming(&self, reservation: &str) -> impl Iterator<Item = &Arc<Job>> + use<'_> {
        self.resolve(self.index.naming.get(reservation.to_owned()))
    }

    /// The jobs that keep a reservation's occurrence alive.
    pub(crate) fn keepers(&self, reservation: ReservationId) -> impl Iterator<Item = &Arc<Job>> {
        self.running_keepers(reservation).chain(self.resolve(self.index.keepers.get((reservation, false))))
    }

    pub(crate) fn running_keepers(&self, reservation: ReservationId) -> impl Iterator<Item = &Arc<Job>> {
        self.resolve(self.index.keepers.get((reservation, true)))
    }

    /// What the running keepers hold, in node order.
    pub(crate) fn use_of(&self, reservation: ReservationId) -> impl Iterator<Item = (NodeId, Resources)> {
        let from_there = self.index.kept_use.range((reservation, NodeId(0))..);
        from_there.map_while(move |(&(id, node), &used)| (id == reservation).then_some((node, used)))
    }

    /// The running jobs that started in the reservation, perhaps in an earlier occurrence.
    pub(crate) fn jobs_placed_in(&self, reservation: ReservationId) -> impl Iterator<Item = &Arc<Job>> {
        self.resolve(self.index.placed_in.get(reservation))
    }

    /// The jobs that hold a licence, with how many.
    pub(crate) fn license_holders<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a Arc<Job>, u32)> {
        let count = move |job: &Job| {
            job.spec.shape.licenses.iter().filter(|license| license.name == name).map(|license| license.count).sum()
        };
        self.resolve(self.index.license_holders.get(name.to_owned())).map(move |job| (job, count(job)))
    }

    /// What each job holds of the node.
    pub(crate) fn shares_on(&self, node: NodeId) -> impl Iterator<Item = (&Arc<Job>, &Share)> {
        self.jobs_on(node).filter_map(move |job| {
            let run = job.live_run()?;
            Some((job, &run.shares[run.position(node)?]))
        })
    }

    fn resolve(&self, ids: impl Iterator<Item = JobId>) -> impl Iterator<Item = &Arc<Job>> {
        ids.map(|id| &self.jobs[&id])
    }

    fn with_tasks<'a>(
        &'a self,
        index: &'a JobIndex<JobId>,
        reference: &'a JobRef,
    ) -> impl Iterator<Item = &'a Arc<Job>> {
        let ids = match reference.tasks.as_ref().and_then(TaskSet::only) {
            Some(task) => {
                let [several, alone] = [None, Some(task)].map(|task| self.index.by_task.get((reference.id, task)));
                Either::Left(several.merge(alone))
            }
            None => Either::Right(index.get(reference.id)),
        };
        let others = self.resolve(ids.filter(|&id| id != reference.id));
        self.job(reference.id).into_iter().chain(others).filter(|job| job.matches(reference))
    }
}
