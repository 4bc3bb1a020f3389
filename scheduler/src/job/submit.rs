//! Accepting a submission.

use std::sync::Arc;

use berth_model::{
    Archive, ArrayExtent, ArrayPart, ArraySpec, Event, Forecast, Hold, Job, JobId, JobSpec, Payload, Refusal,
    RefusalCode, Reply, Request, Submission, Time, Totals,
};

use super::admit::{admit, check_room_in_queue, check_sizes};
use super::parents::Parents;
use super::{dependency, gate};
use crate::ledger::Ledger;
use crate::planner::Planner;
use crate::{access, why};

const MAX_SCRIPT_BYTES: usize = 4 << 20;
const MAX_ENVIRONMENT_BYTES: usize = 4 << 20;

pub fn submit(
    ledger: &mut Ledger,
    planner: &mut Planner,
    archive: &dyn Archive,
    request: &Request,
    submission: &Submission,
) -> Result<Reply, Refusal> {
    let (mut job, mut warnings) = draft(ledger, request, submission)?;
    let parents = Parents::of(&ledger.state, archive, &job)?;
    check_room_in_queue(&ledger.state)?;
    if job.hold.is_none() {
        warnings.extend(why::reservation_warning(ledger, planner, &job));
    }

    job.id = ledger.mint_job_id();
    let id = job.id;
    if !job.spec.interactive {
        ledger.file(Event::PutPayload(id, Arc::new(submission.payload.clone())));
    }
    let waits = !job.dependency.conditions.is_empty();
    ledger.state.share_parts(&mut job);
    ledger.put_job(job);
    if waits {
        dependency::settle(ledger, id, &parents);
    }
    Ok(Reply::Submitted { job: id, warnings })
}

/// `--test-only`.
pub fn forecast(
    ledger: &mut Ledger,
    planner: &mut Planner,
    archive: &dyn Archive,
    request: &Request,
    submission: &Submission,
) -> Result<Reply, Refusal> {
    let (job, mut warnings) = draft(ledger, request, submission)?;
    Parents::of(&ledger.state, archive, &job)?;
    warnings.extend(why::reservation_warning(ledger, planner, &job));
    let placement =
        planner.with_scene_for(ledger, &job, |scene| scene.place(&job, (scene.now, Time::NEVER))).ok().flatten();
    let waits =
        gate(&ledger.state, &job, job.begin).map(|reason| format!("the job would first wait with the reason {reason}"));
    warnings.extend(waits);
    Ok(Reply::WouldStart(Box::new(Forecast {
        job: job.id,
        start: placement.as_ref().map(|placement| placement.start()),
        cpus: Totals::of(placement.iter().flat_map(|placement| &placement.shares).map(|(_, amount, _)| *amount)).cpus,
        nodes: ledger.state.host_list(placement.iter().flat_map(|placement| placement.nodes())),
        partition: placement.map_or_else(|| job.spec.partitions[0].clone(), |placement| placement.partition),
        warnings,
    })))
}

/// The record that a submission would become.
fn draft(ledger: &Ledger, request: &Request, submission: &Submission) -> Result<(Job, Vec<String>), Refusal> {
    let (now, id, caller) = (ledger.now, ledger.next_job_id(), &request.caller);
    let begin = submission.begin.map_or(now, |begin| begin.resolve(now).max(now));
    check_sizes(&submission.spec, begin, now)?;
    check_payload(&submission.payload)?;
    if submission.spec.priority.is_some() && !access::is_operator(&ledger.state, caller) {
        return Err(
            RefusalCode::PermissionDenied.because("only operators may set --priority; use --nice to lower a job's")
        );
    }
    let mut job = Job {
        id,
        owner: Arc::new(caller.clone()),
        spec: Arc::new(JobSpec { priority: submission.spec.priority.filter(|&it| it > 0), ..submission.spec.clone() }),
        array: submission.array.as_ref().map(|array| array_part(ledger, id, array)).transpose()?,
        submitted: now,
        begin,
        deadline: submission.deadline.map(|deadline| deadline.resolve(now)),
        dependency: submission.dependency.clone(),
        hold: (submission.hold || submission.spec.priority == Some(0)).then_some(Hold::User),
        attempts: 0,
        restarts: 0,
        node_failures: 0,
        run: None,
        end: None,
        keeps_alive: Default::default(),
        trace: request.trace,
    };
    let warnings = admit(ledger, caller, &mut job)?;
    Ok((job, warnings))
}

fn check_payload(payload: &Payload) -> Result<(), Refusal> {
    for (what, size, limit) in [
        ("script", payload.script.len(), MAX_SCRIPT_BYTES),
        ("environment with the arguments", payload.environment_bytes(), MAX_ENVIRONMENT_BYTES),
    ] {
        if size > limit {
            return Err(
                RefusalCode::InvalidArgument.because(format!("the {what} has {size} bytes, and the limit is {limit}"))
            );
        }
    }
    Ok(())
}

fn array_part(ledger: &Ledger, array_id: JobId, array: &ArraySpec) -> Result<Box<ArrayPart>, Refusal> {
    let (tasks, limit) = (array.tasks.clone(), ledger.state.config().max_array_size);
    match tasks.first().zip(tasks.last()) {
        Some((min, max)) if max < limit => {
            let extent = ArrayExtent { min, max, step: tasks.step(), count: tasks.len() as u32 };
            Ok(Box::new(ArrayPart {
                array_id,
                tasks,
                throttle: array.throttle.filter(|&most| most > 0),
                extent,
                failure: None,
            }))
        }
        _ => Err(RefusalCode::InvalidArray
            .because(format!("an array needs at least one index, and all below MaxArraySize={limit}"))),
    }
}
