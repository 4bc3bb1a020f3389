//! Splitting tasks off a pending array's record.

use berth_model::{Job, JobId, JobRef, TaskSet};

use crate::ledger::Ledger;

/// Gives one task a record of its own, which the caller changes and puts. The last task keeps the array's record.
pub fn take_task(ledger: &mut Ledger, id: JobId, index: u32) -> Job {
    split(ledger, id, |tasks| {
        tasks.remove(index);
        TaskSet::single(index)
    })
}

/// The record of just those tasks that a reference names, which must be some.
pub fn narrow(ledger: &mut Ledger, id: JobId, reference: &JobRef) -> JobId {
    let Some(wanted) = reference.tasks.as_ref().filter(|_| ledger.state.jobs[&id].task_count() > 1) else { return id };
    let part = match wanted.only() {
        Some(index) => take_task(ledger, id, index),
        None => split(ledger, id, |tasks| {
            let named;
            (named, *tasks) = tasks.partition(wanted);
            named
        }),
    };
    let id = part.id;
    ledger.put_job(part);
    id
}

fn split(ledger: &mut Ledger, id: JobId, take: impl FnOnce(&mut TaskSet) -> TaskSet) -> Job {
    let mut rest = ledger.job(id);
    let Some(array) = &mut rest.array else { return rest };
    let taken = take(&mut array.tasks);
    if array.tasks.is_empty() {
        array.tasks = taken;
        return rest;
    }
    let mut part = Job { id: ledger.mint_job_id(), keeps_alive: Default::default(), ..rest.clone() };
    part.array.iter_mut().for_each(|array| array.tasks = taken.clone());
    ledger.put_job(rest);
    part
}
