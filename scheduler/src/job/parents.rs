//! The records, live or past, of the jobs that a dependency names.

use std::collections::{HashSet, hash_map::Entry};
use std::sync::Arc;

use berth_model::{After, Archive, Condition, Job, JobId, JobRef, Refusal, RefusalCode, Span, TaskSet};
use itertools::{Either, Itertools};
use rustc_hash::FxHashMap;

use crate::State;

const MAX_CONDITIONS: usize = 100_000;
const LONGEST_DELAY: Span = Span::days(36_500);

/// By each id that names them, and by index where a record has only one task.
#[derive(Default)]
pub struct Parents(FxHashMap<JobId, ByTask>);

type ByTask = FxHashMap<Option<u32>, Vec<Arc<Job>>>;

impl Parents {
    pub fn only(parent: &Arc<Job>) -> Parents {
        let ids = [parent.id, parent.submission_id()].into_iter();
        Parents(ids.map(|id| (id, by_task([parent.clone()]))).collect())
    }

    /// Checks a new dependency. Each array is read once, however many of its tasks are named.
    pub fn of(state: &State, archive: &dyn Archive, job: &Job) -> Result<Parents, Refusal> {
        let refuse = |detail: String| Err(RefusalCode::InvalidDependency.because(detail));
        if job.dependency.conditions.len() > MAX_CONDITIONS {
            return refuse(format!("a job may wait for at most {MAX_CONDITIONS} others"));
        }
        let mut parents = Parents::default();
        for condition in &job.dependency.conditions {
            let Condition::Job { job: reference, kind, .. } = condition else { continue };
            if let Entry::Vacant(unread) = parents.0.entry(reference.id) {
                unread.insert(by_task(records(state, archive, reference.id)?));
            }
            match (parents.matching(reference).next(), kind) {
                (None, _) => return refuse(format!("there is no job {reference} to wait for")),
                (Some(parent), After::Corresponding) if parent.array.is_none() || job.array.is_none() => {
                    return refuse(format!("aftercorr pairs the tasks of two arrays; use afterok:{reference}"));
                }
                (_, After::Start(delay)) if *delay > LONGEST_DELAY => {
                    return refuse("the delay is more than a hundred years".into());
                }
                _ => {}
            }
        }
        if waits_for_itself(state, job) {
            return refuse(format!("job {} would wait for itself", job.id));
        }
        Ok(parents)
    }

    pub fn matching<'a>(&'a self, reference: &'a JobRef) -> impl Iterator<Item = &'a Job> {
        let groups = self.0.get(&reference.id).into_iter().flat_map(|records| {
            match reference.tasks.as_ref().and_then(TaskSet::only) {
                Some(task) => Either::Left([None, Some(task)].into_iter().filter_map(|task| records.get(&task))),
                None => Either::Right(records.values()),
            }
        });
        groups.flatten().map(|parent| &**parent).filter(|parent| parent.matches(reference))
    }
}

fn by_task(records: impl IntoIterator<Item = Arc<Job>>) -> ByTask {
    let mut groups = ByTask::default();
    for record in records {
        groups.entry(record.array.as_ref().and_then(|array| array.tasks.only())).or_default().push(record);
    }
    groups
}

fn records(state: &State, archive: &dyn Archive, id: JobId) -> Result<Vec<Arc<Job>>, Refusal> {
    let mut records = state.jobs_matching(&id.into()).cloned().collect_vec();
    if records.iter().all(|record| record.array.is_some()) {
        records.extend(archive.jobs_by_id(id)?.into_iter().filter(|past| state.job(past.id).is_none()));
    }
    Ok(records)
}

fn waits_for_itself(state: &State, job: &Job) -> bool {
    if state.job(job.id).is_none() {
        return false;
    }
    let (mut seen, mut unvisited) = (HashSet::new(), vec![job]);
    while let Some(next) = unvisited.pop() {
        for condition in &next.dependency.conditions {
            let Condition::Job { job: reference, .. } = condition else { continue };
            if job.matches(reference) {
                return true;
            }
            unvisited.extend(
                state.unfinished_matching(reference).filter(|parent| seen.insert(parent.id)).map(|parent| &**parent),
            );
        }
    }
    false
}
