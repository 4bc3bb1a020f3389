//! What the passing of time does to a job.

use berth_model::{Condition, Hold, Job, JobId, Key, Outcome, Span, Subject, Time};

use super::parents::Parents;
use super::{dependency, end, mail};
use crate::ledger::Ledger;
use crate::reservation;

/// Does what is due, and returns when the job next needs a look. A job that this changes is looked at again anyway.
pub fn tend(ledger: &mut Ledger, id: JobId) -> Time {
    if !ledger.state.jobs.contains_key(&id) {
        return Time::NEVER;
    }
    let stops_keeping = reservation::update_keeping(ledger, id);
    let job = ledger.state.jobs[&id].clone();
    let next = match job.finished_at() {
        Some(finished) => tend_finished(ledger, &job, finished),
        None if job.is_pending() => tend_pending(ledger, &job),
        None => tend_running(ledger, &job),
    };
    next.min(stops_keeping)
}

fn tend_finished(ledger: &mut Ledger, job: &Job, finished: Time) -> Time {
    let retires = finished + ledger.state.config().min_job_age.max(Span::seconds(2));
    if ledger.now < retires {
        return retires;
    }
    // The history is told of a finished job by its last logged record, so that must not be skipped.
    if ledger.is_unlogged(&Key::Job(job.id)) {
        return ledger.now + Span::seconds(1);
    }
    end::retire(ledger, job);
    Time::NEVER
}

fn tend_pending(ledger: &mut Ledger, job: &Job) -> Time {
    let now = ledger.now;
    if dependency::cancel_if_hopeless(ledger, job) {
        return Time::NEVER;
    }
    let hopeless_after = job.deadline.map_or(Time::NEVER, |deadline| deadline - crate::placement::least_time(job));
    if hopeless_after < now {
        end::stop(ledger, job.id, Outcome::Deadline, Some("it could no longer end by its deadline".into()));
        return Time::NEVER;
    }
    if job.spec.reservations.iter().any(|name| ledger.state.reservation_named(name).is_none()) {
        let_go_of_reservations(ledger, job.id, true);
    } else if job.dependency.conditions.contains(&Condition::Singleton) || dependency::next_due(job) <= now {
        dependency::settle(ledger, job.id, &Parents::default());
    }
    let ahead = [job.begin, dependency::next_due(job)].into_iter().filter(|&at| now < at);
    ahead.fold(hopeless_after + Span::TICK, Time::min)
}

fn tend_running(ledger: &mut Ledger, job: &Job) -> Time {
    let preemption = job.live_run().and_then(|run| run.preemption).filter(|_| job.end.is_none());
    let grace_ends = preemption.map_or(Time::NEVER, |preemption| preemption.at);
    if grace_ends <= ledger.now {
        end::conclude(ledger, Job { end: end::preempted(ledger, job).map(Box::new), ..job.clone() }, true);
        return Time::NEVER;
    }
    let Some((percent, event, at)) = mail::next_time_mark(job) else { return grace_ends };
    if at <= ledger.now {
        mail::send(ledger, job, event, &format!("Reached {percent}% of time limit"));
        let mut job = job.clone();
        job.run.iter_mut().for_each(|run| run.mailed_percent = percent);
        ledger.put_job(job);
    }
    at.min(grace_ends)
}

/// Takes reservations that are gone out of a job. Left with none, it is an ordinary job, and held if `hold` says so.
pub fn let_go_of_reservations(ledger: &mut Ledger, id: JobId, hold: bool) {
    let mut job = ledger.job(id);
    let names = &mut std::sync::Arc::make_mut(&mut job.spec).reservations;
    let gone: Vec<String> = names.extract_if(.., |name| ledger.state.reservation_named(name).is_none()).collect();
    let gone = gone.join(",");
    if names.is_empty() {
        let consequence =
            if hold { "it is held, and runs as an ordinary job once released" } else { "it is now an ordinary job" };
        ledger.remark(Subject::Job(id), format!("reservation {gone} is gone; {consequence}"));
        if hold && !job.hold.as_ref().is_some_and(Hold::needs_an_operator) {
            job.hold = Some(Hold::ReservationDeleted(gone));
        }
    }
    ledger.put_job(job);
}
