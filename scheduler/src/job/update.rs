//! `scontrol update job`.

use std::sync::Arc;

use berth_model::text::time::duration;
use berth_model::{
    Archive, Hold, Identity, Job, JobFilter, JobSpec, JobUpdate, Op, Order, Refusal, RefusalCode, Span, Subject, Time,
};

use itertools::{Either, Itertools};

use super::admit::{admit, check_sizes};
use super::parents::Parents;
use super::{dependency, limits};
use crate::ledger::Ledger;
use crate::query::Selector;
use crate::timeline::{Bookings, Lane, Probe, Standing, Stay};
use crate::{State, access, placement};

pub fn update(
    ledger: &mut Ledger,
    archive: &dyn Archive,
    caller: &Identity,
    mut job: Job,
    changes: &JobUpdate,
) -> Result<(), Refusal> {
    let (id, operator) = (job.id, access::is_operator(&ledger.state, caller));
    if changes.priority.is_some() && !operator {
        return Err(RefusalCode::PermissionDenied.because("only operators may set a priority; raise Nice to lower it"));
    }
    if changes.nice.is_some_and(|nice| nice < job.spec.nice.min(0)) && !operator {
        return Err(RefusalCode::InvalidNice.because("only operators may give a negative Nice"));
    }
    let (old_limit, limit) = (limit_of(&ledger.state, &job), new_limit(&ledger.state, &job, changes));
    if limit.is_some_and(|limit| limit <= Span::ZERO) {
        return Err(RefusalCode::InvalidTimeLimit.because("that leaves the job no time at all"));
    }
    if changes.name.is_some() {
        dependency::wake_singletons(ledger, &job);
    }
    job.spec = updated_spec(&ledger.state, &job, changes);
    match changes.priority {
        Some(0) => job.hold = Some(Hold::Admin),
        Some(_) if job.hold == Some(Hold::Admin) => job.hold = None,
        _ => {}
    }
    if let (Some(throttle), Some(array)) = (changes.throttle, &mut job.array) {
        array.throttle = throttle.filter(|&most| most > 0);
    }
    let mut parents = Parents::default();
    if job.is_pending() {
        let now = ledger.now;
        job.dependency = changes.dependency.clone().unwrap_or(job.dependency);
        job.begin = changes.begin.map_or(job.begin, |begin| begin.resolve(now).max(now));
        job.deadline = changes.deadline.map(|deadline| deadline.resolve(now)).or(job.deadline);
        check_sizes(&job.spec, job.begin, ledger.now)?;
        if changes.bears_on_placement() || limit.is_some() {
            // A negative Nice that an operator gave must not stop the owner's other changes.
            admit(ledger, &Identity::root(), &mut job)?;
        }
        if changes.dependency.is_some() {
            parents = Parents::of(&ledger.state, archive, &job)?;
        }
    } else if changes.bears_on_placement() {
        return Err(RefusalCode::NotPending.because(
            "only the time limit, name, comment, mail, requeue and priority settings can change once a job has started",
        ));
    } else {
        check_sizes(&job.spec, job.begin, ledger.now)?;
        if let Some(limit) = limit {
            if limit > old_limit && !operator {
                return Err(
                    RefusalCode::PermissionDenied.because("only operators may lengthen the limit of a running job")
                );
            }
            set_running_limit(ledger, &mut job, limit)?;
        }
    }
    let what = limit.map(|limit| format!(", with the time limit {}", duration(limit))).unwrap_or_default();
    ledger.remark(Subject::Job(id), format!("updated by {}{what}", caller.user));
    ledger.put_job(job);
    if changes.dependency.is_some() {
        dependency::settle(ledger, id, &parents);
    }
    Ok(())
}

fn limit_of(state: &State, job: &Job) -> Span {
    job.live_run().map_or_else(|| placement::requested_limit(state, job), |run| run.time_limit)
}

fn new_limit(state: &State, job: &Job, changes: &JobUpdate) -> Option<Span> {
    changes.time_limit.map(|(op, span)| op.apply(limit_of(state, job), span))
}

fn updated_spec(state: &State, job: &Job, changes: &JobUpdate) -> Arc<JobSpec> {
    let (mut spec, limit) = (JobSpec::clone(&job.spec), new_limit(state, job, changes));
    JobUpdate { time_limit: limit.map(|limit| (Op::Set, limit)), ..changes.clone() }.apply_to(&mut spec);
    Arc::new(spec)
}

impl State {
    /// Up to `most` of the different specifications that an update would change, each before and after.
    pub fn preview_update(
        &self,
        caller: &Identity,
        filter: &JobFilter,
        changes: &JobUpdate,
        most: usize,
    ) -> Vec<[Arc<JobSpec>; 2]> {
        let (selector, operator) = (Selector::new(self, filter), access::is_operator(self, caller));
        let jobs = match filter.jobs[..] {
            [] => Either::Left(self.jobs.values()),
            _ => Either::Right(filter.jobs.iter().flat_map(|reference| self.jobs_matching(reference))),
        };
        let jobs = jobs.filter(|job| (operator || job.owner.uid == caller.uid) && selector.selects(self, job));
        let jobs = jobs.unique_by(|job| (Arc::as_ptr(&job.spec), limit_of(self, job)));
        jobs.map(|job| [job.spec.clone(), updated_spec(self, job, changes)]).dedup().take(most).collect()
    }
}

/// A longer limit must not take the job past its own reservation's end, or into another.
fn set_running_limit(ledger: &mut Ledger, job: &mut Job, limit: Span) -> Result<(), Refusal> {
    let (state, attempt) = (&ledger.state, job.attempt());
    let licenses: Vec<Lane> = placement::license_lanes(state, job).flatten().map(|(lane, ..)| lane).collect();
    let Some(run) = job.run.as_deref_mut() else { return Ok(()) };
    let (old_end, new_end) = (run.expected_end(), run.started.unwrap_or(ledger.now) + limit);
    if limit > run.time_limit {
        if new_end > run.cutoff {
            return Err(RefusalCode::InvalidTimeLimit.because(format!(
                "the job must end by {}, when its reservation or deadline does; move that first",
                state.show(run.cutoff)
            )));
        }
        let own = run.reservation.as_ref().map(|(id, _)| *id);
        let (standing, stay) =
            (Standing::Roaming(own.into_iter().collect()), Stay { length: new_end - old_end, cutoff: Time::NEVER });
        let probe = Probe {
            bookings: &Bookings::default(),
            calendar: &ledger.calendar,
            standing: &standing,
            stay,
            guard: Span::ZERO,
        };
        let lanes = run.held_shares().map(|share| Lane::node(state.config(), share.node)).chain(licenses);
        let mut entered = lanes
            .flat_map(|lane| probe.reservations_in_the_way(lane, old_end))
            .filter(|(_, window)| old_end <= window.start);
        if let Some((hold, window)) = entered.next() {
            return Err(RefusalCode::InvalidTimeLimit.because(format!(
                "the job would run into reservation {:?}, which starts at {}",
                hold.entry.reservation.name,
                state.show(window.start)
            )));
        }
    }
    run.time_limit = limit;
    ledger.order(run.shares[0].node, Order::Limit { attempt, limits: limits(run, ledger.now) });
    Ok(())
}
