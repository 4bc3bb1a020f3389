//! `scancel`, and `scontrol hold`, `release`, `requeue` and `update job`.

use std::sync::Arc;

use berth_model::{
    Archive, End, Exit, Hold, Identity, Job, JobAction, JobFilter, JobId, JobRef, Order, Outcome, Refusal, RefusalCode,
    Reply, Subject,
};
use itertools::Itertools;

use super::end::{conclude, ending, last_exit, may_requeue, return_to_queue, stop};
use super::parents::Parents;
use super::{admit, array, dependency, dependency_failed, update};
use crate::ledger::Ledger;
use crate::query::Selector;
use crate::{State, access};

/// So many waiting jobs are acted on at once. A million would hold the leader up for seconds, and fill one log entry.
const PORTION: usize = 5000;

pub fn act(
    ledger: &mut Ledger,
    archive: &dyn Archive,
    caller: &Identity,
    filter: &JobFilter,
    action: &JobAction,
) -> Reply {
    let selector = Selector::new(&ledger.state, filter);
    let (mut failures, mut rest_below) = (Vec::new(), None);
    if filter.jobs.is_empty() {
        let jobs;
        (jobs, rest_below) = next_portion(&ledger.state, caller, filter, &selector);
        for job in jobs {
            // An earlier cancellation may have ended this job too.
            match apply(ledger, archive, caller, job.id, action) {
                Err(refusal) if refusal.code != RefusalCode::AlreadyDone => failures.push((job.reference(), refusal)),
                _ => {}
            }
        }
    }
    for reference in &filter.jobs {
        let result = act_on_reference(ledger, archive, caller, &selector, reference, action);
        failures.extend(result.err().map(|refusal| (reference.clone(), refusal)));
    }
    Reply::Jobs { failures, rest_below }
}

/// The selected jobs, or a portion and where it ends. Those that have ever been placed come in the last, so that
/// cancelling one portion frees no node for the next. The others go newest first, dependents before their parents.
fn next_portion(
    state: &State,
    caller: &Identity,
    filter: &JobFilter,
    selector: &Selector,
) -> (Vec<Arc<Job>>, Option<JobId>) {
    let operator = access::is_operator(state, caller);
    let wanted = |job: &&Arc<Job>| {
        (operator || job.owner.uid == caller.uid)
            && job.end.as_ref().is_none_or(|end| end.requeue)
            && selector.selects(state, job)
    };
    let below = state.jobs.range(..filter.unplaced_below.unwrap_or(JobId(u64::MAX))).rev().map(|(_, job)| job);
    let portion: Vec<_> = below.filter(|job| job.attempts == 0).filter(wanted).take(PORTION).cloned().collect();
    match portion.get(PORTION - 1).map(|job| job.id) {
        Some(last) => (portion, Some(last)),
        None => (state.jobs.values().filter(wanted).cloned().collect(), None),
    }
}

/// Acting on an array succeeds if it does for any of its records. An update must, for all that have not ended.
fn act_on_reference(
    ledger: &mut Ledger,
    archive: &dyn Archive,
    caller: &Identity,
    selector: &Selector,
    reference: &JobRef,
    action: &JobAction,
) -> Result<(), Refusal> {
    let state = &ledger.state;
    let Some(first) = state.jobs_matching(reference).next().filter(|job| access::may_see_job(state, caller, job))
    else {
        return Err(RefusalCode::InvalidJob.because(format!("there is no job {reference}")));
    };
    if first.owner.uid != caller.uid && !access::is_operator(state, caller) {
        return Err(RefusalCode::PermissionDenied.because(format!("job {reference} belongs to {}", first.owner.user)));
    }
    let selected: Vec<JobId> =
        state.jobs_matching(reference).filter(|job| selector.selects(state, job)).map(|job| job.id).collect();
    let results = selected.into_iter().map(|id| {
        let id = if ledger.state.jobs[&id].is_pending() { array::narrow(ledger, id, reference) } else { id };
        apply(ledger, archive, caller, id, action)
    });
    let (done, mut refusals): (Vec<()>, Vec<Refusal>) = results.partition_result();
    if !done.is_empty() {
        refusals.retain(|refusal| matches!(action, JobAction::Update(_)) && refusal.code != RefusalCode::AlreadyDone);
        refusals.iter_mut().take(1).for_each(|refusal| refusal.detail += "; its other tasks were updated");
    }
    refusals.into_iter().next().map_or(Ok(()), Err)
}

fn apply(
    ledger: &mut Ledger,
    archive: &dyn Archive,
    caller: &Identity,
    id: JobId,
    action: &JobAction,
) -> Result<(), Refusal> {
    let job = ledger.job(id);
    let over = job.end.as_ref().is_some_and(|end| !end.requeue);
    match action {
        JobAction::Requeue { hold } => requeue(ledger, archive, caller, job, *hold),
        _ if over => Err(RefusalCode::AlreadyDone.because(format!("job {} has ended", job.reference()))),
        JobAction::Cancel => {
            stop(ledger, id, Outcome::Cancelled { by_uid: caller.uid }, Some(format!("cancelled by {}", caller.user)));
            Ok(())
        }
        JobAction::Signal { signal, target } => {
            let run = job
                .live_run()
                .ok_or_else(|| RefusalCode::StillPending.because(format!("job {} has not started", job.reference())))?;
            ledger
                .order(run.shares[0].node, Order::Signal { attempt: job.attempt(), signal: *signal, target: *target });
            Ok(())
        }
        JobAction::Hold { as_user } => {
            let binding = !as_user && access::is_operator(&ledger.state, caller);
            set_hold(ledger, caller, job, Some(if binding { Hold::Admin } else { Hold::User }))
        }
        JobAction::Release => set_hold(ledger, caller, job, None),
        JobAction::Update(changes) => update::update(ledger, archive, caller, job, changes),
        JobAction::Finish(exit) => finish(ledger, caller, job, *exit),
    }
}

fn set_hold(ledger: &mut Ledger, caller: &Identity, mut job: Job, hold: Option<Hold>) -> Result<(), Refusal> {
    if job.hold.as_ref().is_some_and(Hold::needs_an_operator) && !access::is_operator(&ledger.state, caller) {
        return Err(RefusalCode::PermissionDenied.because(format!("job {} was held by an operator", job.reference())));
    }
    if job.hold != hold {
        let verb = if hold.is_some() { "held" } else { "released" };
        ledger.remark(Subject::Job(job.id), format!("{verb} by {}", caller.user));
        if job.is_pending() {
            job.begin = job.begin.max(ledger.now);
        }
        (job.hold, job.node_failures) = (hold, 0);
        ledger.put_job(job);
    }
    Ok(())
}

fn requeue(
    ledger: &mut Ledger,
    archive: &dyn Archive,
    caller: &Identity,
    mut job: Job,
    hold: bool,
) -> Result<(), Refusal> {
    let reference = job.reference();
    if job.is_pending() {
        return Err(RefusalCode::StillPending.because(format!("job {reference} is in the queue already")));
    }
    if !may_requeue(ledger, &job) {
        let cause = if job.spec.interactive { "is interactive" } else { "was submitted without --requeue" };
        return Err(RefusalCode::Disabled.because(format!("job {reference} {cause}, so it cannot be requeued")));
    }
    if job.is_finished() {
        admit::readmit(&ledger.state, &mut job)?;
        job.array.iter_mut().for_each(|array| array.failure = None);
    }
    crate::policy::limits::check_count(&ledger.state, &job)?;
    // One that was cancelled while it waited has had no news since.
    let parents = if dependency_failed(&job) { Parents::default() } else { Parents::of(&ledger.state, archive, &job)? };
    if hold {
        job.hold = job.hold.or(Some(if job.owner.uid == caller.uid { Hold::User } else { Hold::Admin }));
    }
    let (newly_ended, cause) = (job.end.is_none(), Some(format!("asked for by {}", caller.user)));
    let exit = last_exit(&job);
    job.end =
        Some(Box::new(End { requeue: true, exit, ..ending(ledger, Outcome::Cancelled { by_uid: caller.uid }, cause) }));
    if job.is_finished() {
        let id = job.id;
        return_to_queue(ledger, job);
        dependency::settle(ledger, id, &parents);
    } else {
        conclude(ledger, job, newly_ended);
    }
    Ok(())
}

fn finish(ledger: &mut Ledger, caller: &Identity, mut job: Job, exit: Exit) -> Result<(), Refusal> {
    if !job.spec.interactive {
        return Err(
            RefusalCode::InvalidArgument.because(format!("job {} is a batch job, and ends with its script", job.id))
        );
    }
    let outcome = match exit {
        _ if job.run.is_none() => Outcome::Cancelled { by_uid: caller.uid },
        Exit { code: 0, signal: 0 } => Outcome::Completed,
        _ => Outcome::Failed,
    };
    job.end = Some(Box::new(End { exit, ..ending(ledger, outcome, None) }));
    conclude(ledger, job, true);
    Ok(())
}
