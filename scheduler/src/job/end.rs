//! Ending an attempt, giving its nodes back, and what follows once the last is free.

use std::sync::Arc;

use berth_model::{
    End, Event, Exit, Hold, Job, JobId, JobRef, Key, MailEvents, NodeId, Outcome, Record, SharePhase, Span, Subject,
};

use super::{dependency, mail, orders};
use crate::ledger::Ledger;

/// A launch that fails without draining its node is not retried at once, or it would spin.
const RELAUNCH_DELAY: Span = Span::seconds(1);

pub fn ending(ledger: &Ledger, outcome: Outcome, detail: Option<String>) -> End {
    End { at: ledger.now, outcome, exit: Exit::default(), detail, requeue: false }
}

/// Ends a job that has not ended yet.
pub fn stop(ledger: &mut Ledger, id: JobId, outcome: Outcome, detail: Option<String>) {
    let (mut job, end) = (ledger.job(id), ending(ledger, outcome, detail));
    job.end = Some(Box::new(End { exit: last_exit(&job), ..end }));
    conclude(ledger, job, true);
}

/// A completing job that is cancelled or requeued keeps the exit status that its node has reported.
pub fn last_exit(job: &Job) -> Exit {
    job.end.as_ref().map(|end| end.exit).unwrap_or_default()
}

/// How a job in its grace time ends, whether that runs out or the job leaves by itself.
pub fn preempted(ledger: &Ledger, job: &Job) -> Option<End> {
    let requeue = job.run.as_ref()?.preemption?.requeue;
    Some(End {
        requeue,
        ..ending(ledger, Outcome::Preempted, Some("a job that may preempt it needed its place".into()))
    })
}

pub fn may_requeue(ledger: &Ledger, job: &Job) -> bool {
    !job.spec.interactive && job.spec.requeue.unwrap_or(ledger.state.config().job_requeue)
}

/// The node will never report on this attempt again.
pub fn lose_share(ledger: &mut Ledger, id: JobId, node: NodeId, cause: &str) {
    let mut job = ledger.job(id);
    let Some(position) = job.live_run().and_then(|run| run.position(node)) else { return };
    let newly_ended = fail_on_node(ledger, &mut job, position, cause);
    job.run.iter_mut().for_each(|run| run.shares[position].phase = SharePhase::Released);
    conclude(ledger, job, newly_ended);
}

/// Ends the attempt for a failure of one of its nodes, unless it can do without. Returns whether it did.
pub fn fail_on_node(ledger: &Ledger, job: &mut Job, position: usize, cause: &str) -> bool {
    let Some(run) = job.run.as_deref() else { return false };
    if job.end.is_some() || (job.spec.no_kill && position > 0 && run.started.is_some()) {
        return false;
    }
    let detail = format!("node {} {cause}", ledger.state.node(run.shares[position].node).def.name);
    let script_never_sent = run.launched.is_none() && position > 0 && orders::waits_for_other_nodes(&ledger.state, run);
    let has_started = run.started.is_some();
    let requeue = script_never_sent || may_requeue(ledger, job);
    if requeue && !script_never_sent {
        if u32::from(job.node_failures) >= ledger.state.config().max_requeues {
            job.hold.get_or_insert(Hold::TooManyRequeues);
        }
        job.node_failures = job.node_failures.saturating_add(has_started.into());
    }
    job.end = Some(Box::new(End { requeue, ..ending(ledger, Outcome::NodeFailed, Some(detail)) }));
    true
}

/// Puts a changed job, and does what follows if it has just ended or given back its last node.
pub fn conclude(ledger: &mut Ledger, mut job: Job, newly_ended: bool) {
    let id = job.id;
    if job.end.is_some()
        && let Some(run) =
            job.run.as_deref_mut().filter(|run| run.released.is_none() && run.held_shares().next().is_none())
    {
        run.released = Some(ledger.now);
        charge_hook_time(ledger, &job);
        crate::policy::charge(ledger, &job);
    }
    if !job.is_finished() {
        ledger.put_job(job);
        if newly_ended {
            orders::send_all(ledger, id);
        }
    } else if job.end.as_ref().is_some_and(|end| end.requeue) {
        return_to_queue(ledger, job);
    } else {
        ledger.put_job(job);
        finish(ledger, id);
    }
}

pub fn return_to_queue(ledger: &mut Ledger, mut job: Job) {
    let (run, end) = (job.run.take(), job.end.take());
    let cause = end.and_then(|end| end.detail).unwrap_or_default();
    let nodes = ledger.state.host_list(run.iter().flat_map(|run| &run.shares).map(|share| share.node));
    match run.as_ref().and_then(|run| run.started) {
        Some(started) => {
            job.restarts += 1;
            let started = ledger.state.show(started);
            ledger.remark(Subject::Job(job.id), format!("requeued after running on {nodes} from {started}: {cause}"));
            mail::send(ledger, &job, MailEvents::REQUEUE, "Requeued");
        }
        None => ledger.remark(Subject::Job(job.id), format!("returned to the queue before it had started: {cause}")),
    }
    let all_in_service =
        |run: &berth_model::Run| run.shares.iter().all(|share| ledger.state.in_service.contains(share.node));
    let may_spin = run.is_some_and(|run| run.started.is_none() && all_in_service(&run));
    job.begin = job.begin.max(ledger.now + if may_spin { RELAUNCH_DELAY } else { Span::ZERO });
    ledger.put_job(job.clone());
    wake_throttled_tasks(ledger, &job);
    dependency::wake_singletons(ledger, &job);
}

fn finish(ledger: &mut Ledger, id: JobId) {
    let job = ledger.state.jobs[&id].clone();
    mail::send_for_end(ledger, &job);
    wake_throttled_tasks(ledger, &job);
    dependency::pass_on(ledger, &job);
}

/// Forgets a finished job, which lives on in the history.
pub fn retire(ledger: &mut Ledger, job: &Job) {
    ledger.remove(Key::Job(job.id));
    if !job.spec.interactive && ledger.state.jobs_matching(&job.submission_id().into()).next().is_none() {
        ledger.file(Event::RemovePayload(job.submission_id()));
    }
}

fn wake_throttled_tasks(ledger: &mut Ledger, job: &Job) {
    if job.array.as_ref().is_some_and(|array| array.throttle.is_some()) {
        let array = JobRef::from(job.submission_id());
        let pending: Vec<JobId> =
            ledger.state.unfinished_matching(&array).filter(|task| task.is_pending()).map(|task| task.id).collect();
        ledger.unplanned.extend(pending.into_iter().map(Key::Job));
    }
}

/// Remembers how much of its reservation's window the job lost to prologs and epilogs.
fn charge_hook_time(ledger: &mut Ledger, job: &Job) {
    let (Some(run), Some(end), true) = (&job.run, &job.end, ledger.state.config().agent.has_hooks()) else { return };
    let Some(occurrence) = run.reservation.as_ref().and_then(|(id, _)| ledger.state.occurrences.get(id)) else {
        return;
    };
    let before = run.started.unwrap_or(end.at) - run.placed;
    let after = run.epilog_started.map_or(Span::ZERO, |started| ledger.now - started);
    let hook_time = occurrence.hook_time.max(run.earlier_hook_time + before + after);
    let occurrence = berth_model::Occurrence { hook_time, hook_time_at: ledger.now, ..**occurrence };
    let waiting: Vec<JobId> = ledger
        .state
        .jobs_naming(&ledger.state.reservations[&occurrence.reservation].name)
        .filter(|other| other.keeps_alive.is_empty())
        .map(|other| other.id)
        .collect();
    ledger.untended.extend(waiting.into_iter().map(Key::Job));
    ledger.put(Record::Occurrence(Arc::new(occurrence)));
}
