//! `--dependency`. Conditions are settled as the jobs that they name start and finish, and those that hold are dropped.

use std::collections::HashSet;
use std::sync::Arc;

use berth_model::{
    After, Archive, Condition, Job, JobId, JobRef, Key, MailEvents, Outcome, Refusal, RefusalCode, Time,
};

use super::{array, dependency_failed, end, mail};
use crate::State;
use crate::ledger::Ledger;

const MAX_CONDITIONS: usize = 100_000;

/// The records, live or past, of the jobs that a new dependency names.
pub fn parents(state: &State, archive: &dyn Archive, job: &Job) -> Result<Vec<Arc<Job>>, Refusal> {
    let refuse = |detail: String| Err(RefusalCode::InvalidDependency.because(detail));
    if job.dependency.conditions.len() > MAX_CONDITIONS {
        return refuse(format!("a job may wait for at most {MAX_CONDITIONS} others"));
    }
    let mut parents = Vec::new();
    for condition in &job.dependency.conditions {
        let Condition::Job { job: reference, kind, .. } = condition else { continue };
        let before = parents.len();
        parents.extend(state.jobs_matching(reference).cloned());
        if parents[before..].iter().all(|parent| parent.array.is_some()) {
            let past = archive.jobs_by_id(reference.id)?.into_iter();
            parents.extend(past.filter(|parent| parent.matches(reference) && state.job(parent.id).is_none()));
        }
        match parents.get(before) {
            None => return refuse(format!("there is no job {reference} to wait for")),
            Some(parent) if *kind == After::Corresponding && (parent.array.is_none() || job.array.is_none()) => {
                return refuse(format!("aftercorr pairs the tasks of two arrays; use afterok:{reference}"));
            }
            Some(_) => {}
        }
    }
    if waits_for_itself(state, job) {
        return refuse(format!("job {} would wait for itself", job.id));
    }
    Ok(parents)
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

/// Tells the jobs that wait for this one that it has started or finished.
pub fn pass_on(ledger: &mut Ledger, parent: &Arc<Job>) {
    let state = &ledger.state;
    let by_array = parent
        .array
        .iter()
        .filter(|array| array.array_id != parent.id)
        .flat_map(|array| state.dependents(array.array_id));
    let dependents: Vec<JobId> = state.dependents(parent.id).chain(by_array).collect();
    let next_namesake = state.namesakes(parent).next().filter(|next| !next.dependency.conditions.is_empty());
    ledger.untended.extend(next_namesake.map(|next| Key::Job(next.id)));
    for dependent in dependents {
        settle(ledger, dependent, std::slice::from_ref(parent));
    }
}

/// Settles a pending job's conditions in the light of these records.
pub fn settle(ledger: &mut Ledger, id: JobId, parents: &[Arc<Job>]) {
    settle_corresponding(ledger, id, parents);
    let before = ledger.state.jobs[&id].clone();
    let mut job = Job::clone(&before);
    let (state, mut begin) = (&ledger.state, job.begin);
    job.dependency.conditions.retain_mut(|condition| match condition {
        Condition::Singleton => state
            .namesakes(&before)
            .any(|other| other.submission_id() != before.submission_id() && (other.id < id || !other.is_pending())),
        Condition::Job { failed: true, .. } => true,
        Condition::Job { kind, job: reference, failed } => {
            let news = parents.iter().filter(|parent| parent.matches(reference));
            !holds(state, kind, reference, news.map(|parent| &**parent), failed, &mut begin)
        }
    });
    if job.dependency.any && job.dependency.conditions.len() < before.dependency.conditions.len() {
        job.dependency.conditions.clear();
    }
    let met = job.dependency.conditions.is_empty() && !before.dependency.conditions.is_empty();
    job.begin = if met { begin.max(ledger.now) } else { begin };
    if job != *before {
        if dependency_failed(&job) && !dependency_failed(&before) {
            mail::send(ledger, &job, MailEvents::INVALID_DEPEND, "Invalid dependency");
        }
        ledger.put_job(job);
    }
}

/// Cancels a job that waits in vain, if it or the cluster asks for that.
pub fn cancel_if_hopeless(ledger: &mut Ledger, job: &Job) -> bool {
    let cancel = dependency_failed(job)
        && job.spec.kill_on_invalid_dependency.unwrap_or(ledger.state.config().kill_invalid_dependents);
    if cancel {
        end::stop(ledger, job.id, Outcome::DependencyFailed, Some("its dependency can never be satisfied".into()));
    }
    cancel
}

fn succeeded(job: &Job) -> bool {
    job.end.as_ref().is_some_and(|end| end.outcome == Outcome::Completed)
}

fn holds<'a>(
    state: &State,
    kind: &mut After,
    reference: &JobRef,
    news: impl Iterator<Item = &'a Job>,
    failed: &mut bool,
    begin: &mut Time,
) -> bool {
    let mut heard = false;
    for parent in news {
        heard = true;
        match *kind {
            After::Start(delay) => {
                let started = parent.run.as_ref().and_then(|run| run.started).or(parent.finished_at());
                *begin = (*begin).max(started.map_or(Time::EPOCH, |started| started + delay));
            }
            After::Ok if parent.is_finished() && !succeeded(parent) => *failed = true,
            // One failed task is enough. What remains is to wait for the others.
            After::NotOk if parent.is_finished() && !succeeded(parent) => *kind = After::Any,
            _ => {}
        }
    }
    if !heard || *failed {
        return false;
    }
    let mut unfinished = state.unfinished_matching(reference);
    match kind {
        After::Start(_) => unfinished.all(|parent| parent.run.as_ref().is_some_and(|run| run.started.is_some())),
        After::NotOk => {
            *failed = unfinished.next().is_none();
            false
        }
        After::Any | After::Ok | After::Corresponding => unfinished.next().is_none(),
    }
}

/// `aftercorr`: a task whose counterpart has finished leaves the array's record, with its condition settled.
fn settle_corresponding(ledger: &mut Ledger, id: JobId, parents: &[Arc<Job>]) {
    for parent in parents.iter().filter(|parent| parent.is_finished()) {
        let job = ledger.state.jobs[&id].clone();
        let pairs_with = |condition: &Condition| matches!(condition, Condition::Job { kind: After::Corresponding, job, failed: false } if parent.matches(job));
        let Some(position) = job.dependency.conditions.iter().position(pairs_with) else { continue };
        let (Some(own), Some(theirs)) = (&job.array, &parent.array) else { continue };
        let mut part = match theirs.tasks.first().filter(|_| theirs.tasks.len() == 1) {
            Some(index) if own.tasks.contains(index) => array::take_task(ledger, id, index),
            None if job.matches(&JobRef { id: own.array_id, ..parent.reference() }) => {
                let part = array::narrow(ledger, id, &parent.reference());
                ledger.job(part)
            }
            _ => continue,
        };
        match &mut part.dependency.conditions[position] {
            Condition::Job { failed, .. } if !succeeded(parent) => *failed = true,
            _ if part.dependency.any => part.dependency.conditions.clear(),
            _ => drop(part.dependency.conditions.remove(position)),
        }
        let part_id = part.id;
        ledger.put_job(part);
        if part_id != id && !ledger.state.jobs[&part_id].dependency.conditions.is_empty() {
            settle(ledger, part_id, parents);
        }
    }
}
