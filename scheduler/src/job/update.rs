//! `scontrol update job`.

use std::sync::Arc;

use berth_model::text::time::duration;
use berth_model::{Archive, Identity, Job, JobUpdate, Order, Refusal, RefusalCode, Span, Subject, Time};

use super::admit::{admit, check_sizes};
use super::{dependency, limits};
use crate::ledger::Ledger;
use crate::timeline::{Bookings, Lane, Probe, Standing, Stay};
use crate::{access, placement};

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
    let old_limit =
        job.live_run().map_or_else(|| placement::requested_limit(&ledger.state, &job), |run| run.time_limit);
    let limit = changes.time_limit.map(|(op, span)| op.apply(old_limit, span));
    if limit.is_some_and(|limit| limit <= Span::ZERO) {
        return Err(RefusalCode::InvalidTimeLimit.because("that leaves the job no time at all"));
    }
    let queued = relabel(&mut job, changes);
    let mut parents = Vec::new();
    if job.is_pending() {
        reshape(&mut job, changes, limit, ledger.now);
        check_sizes(&job.spec, job.begin, ledger.now)?;
        // A negative Nice that an operator gave must not stop the owner's other changes.
        admit(ledger, &Identity::root(), &mut job)?;
        if changes.dependency.is_some() {
            parents = dependency::parents(&ledger.state, archive, &job)?;
        }
    } else if queued {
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

fn assign<T: Clone>(field: &mut T, value: &Option<T>) {
    value.iter().for_each(|value| field.clone_from(value));
}

fn assign_some<T: Clone>(field: &mut Option<T>, value: &Option<T>) {
    *field = value.clone().or(field.take());
}

/// Makes the changes that do not bear on placement. Returns whether there are others, apart from the time limit.
fn relabel(job: &mut Job, changes: &JobUpdate) -> bool {
    let (mut rest, spec) = (changes.clone(), Arc::make_mut(&mut job.spec));
    assign(&mut spec.name, &rest.name.take());
    assign(&mut spec.comment, &rest.comment.take());
    assign(&mut spec.nice, &rest.nice.take());
    assign(&mut spec.mail_events, &rest.mail_events.take());
    assign_some(&mut spec.priority, &rest.priority.take());
    assign_some(&mut spec.requeue, &rest.requeue.take());
    assign_some(&mut spec.mail_user, &rest.mail_user.take());
    if let (Some(throttle), Some(array)) = (rest.throttle.take(), &mut job.array) {
        array.throttle = throttle.filter(|&most| most > 0);
    }
    JobUpdate { time_limit: None, ..rest } != JobUpdate::default()
}

fn reshape(job: &mut Job, changes: &JobUpdate, limit: Option<Span>, now: Time) {
    assign(&mut job.dependency, &changes.dependency);
    assign(&mut job.begin, &changes.begin.map(|begin| begin.resolve(now).max(now)));
    assign_some(&mut job.deadline, &changes.deadline.map(|deadline| deadline.resolve(now)));
    let spec = Arc::make_mut(&mut job.spec);
    assign_some(&mut spec.time_limit, &limit);
    assign(&mut spec.time_min, &changes.time_min);
    assign(&mut spec.partitions, &changes.partitions);
    assign_some(&mut spec.account, &changes.account);
    assign_some(&mut spec.qos, &changes.qos);
    assign(&mut spec.reservations, &changes.reservations);
    let shape = &mut spec.shape;
    assign_some(&mut shape.nodes, &changes.nodes);
    assign_some(&mut shape.tasks, &changes.tasks);
    assign_some(&mut shape.cpus_per_task, &changes.cpus_per_task);
    assign_some(&mut shape.memory, &changes.memory);
    assign(&mut shape.gpus, &changes.gpus);
    assign(&mut shape.constraint, &changes.constraint.clone().map(|constraint| constraint.map(Box::new)));
    assign(&mut shape.required_nodes, &changes.required_nodes);
    assign(&mut shape.excluded_nodes, &changes.excluded_nodes);
    assign(&mut shape.licenses, &changes.licenses);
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
    Arc::make_mut(&mut job.spec).time_limit = Some(limit);
    Ok(())
}
