//! `--dependency`. Conditions are settled as the jobs that they name start and finish, and those that hold are dropped.

use std::sync::Arc;

use berth_model::{After, Condition, Job, JobId, JobRef, Key, MailEvents, Outcome, TaskSet, Time};
use itertools::Itertools;

use super::parents::Parents;
use super::{array, dependency_failed, end, mail};
use crate::State;
use crate::ledger::Ledger;

/// Tells the jobs that wait for this one that it has started or finished.
pub fn pass_on(ledger: &mut Ledger, parent: &Arc<Job>) {
    wake_singletons(ledger, parent);
    let ids = [parent.id, parent.submission_id()].into_iter().dedup();
    let dependents: Vec<JobId> = ids.flat_map(|id| ledger.state.dependents(id)).collect();
    if !dependents.is_empty() {
        let news = Parents::only(parent);
        dependents.into_iter().for_each(|dependent| settle(ledger, dependent, &news));
    }
}

/// For when a job no longer stands in the way of those with its name.
pub fn wake_singletons(ledger: &mut Ledger, job: &Job) {
    ledger.untended.extend(ledger.state.next_singletons(job).map(Key::Job));
}

/// When the first delay of an `after` runs out.
pub fn next_due(job: &Job) -> Time {
    let times = job.dependency.conditions.iter().filter_map(|condition| match condition {
        Condition::Job { due, .. } => *due,
        Condition::Singleton => None,
    });
    times.min().unwrap_or(Time::NEVER)
}

/// Settles a pending job's conditions in the light of these records.
pub fn settle(ledger: &mut Ledger, id: JobId, parents: &Parents) {
    for record in split_corresponding(ledger, id, parents) {
        settle_record(ledger, record, parents);
    }
}

fn settle_record(ledger: &mut Ledger, id: JobId, parents: &Parents) {
    let before = ledger.state.jobs[&id].clone();
    let (mut job, state, now) = (Job::clone(&before), &ledger.state, ledger.now);
    let own = before.submission_id();
    job.dependency.conditions.retain_mut(|condition| match condition {
        Condition::Singleton => state
            .namesakes(&before)
            .any(|other| other.submission_id() < own || (other.submission_id() > own && !other.is_pending())),
        Condition::Job { failed: true, .. } => true,
        Condition::Job { due: Some(due), .. } => now < *due,
        Condition::Job { kind, job: reference, failed, due } => {
            *due = holds_from(state, kind, reference, parents, failed);
            due.is_none_or(|due| now < due)
        }
    });
    if job.dependency.any && job.dependency.conditions.len() < before.dependency.conditions.len() {
        job.dependency.conditions.clear();
    }
    if job.dependency.conditions.is_empty() && !before.dependency.conditions.is_empty() {
        job.begin = job.begin.max(now);
    }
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

/// `None` while it is still open, or if it has failed.
fn holds_from(
    state: &State,
    kind: &mut After,
    reference: &JobRef,
    parents: &Parents,
    failed: &mut bool,
) -> Option<Time> {
    let mut news = parents.matching(reference).peekable();
    news.peek()?;
    let (mut unfinished, is_failure) =
        (state.unfinished_matching(reference), |parent: &Job| parent.is_finished() && !succeeded(parent));
    let started = |parent: &Job| parent.run.as_ref()?.started;
    match *kind {
        After::Start(delay) => {
            let latest = news.filter_map(|parent| started(parent).or(parent.finished_at())).max()?;
            return unfinished.all(|parent| started(parent).is_some()).then_some(latest + delay);
        }
        After::Ok => *failed = news.any(is_failure),
        // One failed task is enough. What remains is to wait for the others.
        After::NotOk if news.any(is_failure) => *kind = After::Any,
        After::NotOk | After::Any | After::Corresponding => {}
    }
    let all_over = unfinished.next().is_none();
    *failed |= all_over && *kind == After::NotOk;
    (all_over && !*failed).then_some(Time::EPOCH)
}

/// `aftercorr`: tasks whose counterparts have finished leave the array's record, with that condition settled. Returns
/// all the records that this one has become.
fn split_corresponding(ledger: &mut Ledger, id: JobId, parents: &Parents) -> Vec<JobId> {
    let (job, mut records) = (ledger.state.jobs[&id].clone(), vec![id]);
    for condition in &job.dependency.conditions {
        let Condition::Job { kind: After::Corresponding, job: reference, failed: false, .. } = condition else {
            continue;
        };
        for success in [true, false] {
            let ended = parents.matching(reference).filter(|it| it.is_finished() && succeeded(it) == success);
            let tasks: TaskSet = ended.flat_map(|it| &it.array).flat_map(|array| array.tasks.iter()).collect();
            let paired = JobRef { id: job.submission_id(), tasks: Some(tasks) };
            for record in records.clone() {
                let part = settle_paired(ledger, record, condition, &paired, success);
                records.extend(part.filter(|&part| part != record));
            }
        }
    }
    records
}

/// Returns the record of the `paired` tasks, if this one had any that wait with the condition.
fn settle_paired(
    ledger: &mut Ledger,
    id: JobId,
    condition: &Condition,
    paired: &JobRef,
    success: bool,
) -> Option<JobId> {
    let whole = ledger.state.job(id).filter(|job| job.matches(paired))?;
    let position = whole.dependency.conditions.iter().position(|other| other == condition)?;
    let id = array::narrow(ledger, id, paired);
    let mut part = ledger.job(id);
    match &mut part.dependency.conditions[position] {
        Condition::Job { failed, .. } if !success => *failed = true,
        _ if part.dependency.any => part.dependency.conditions.clear(),
        _ => drop(part.dependency.conditions.remove(position)),
    }
    ledger.put_job(part);
    Some(id)
}
