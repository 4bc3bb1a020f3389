//! A job's life, from submission to retirement.

mod action;
mod admit;
mod array;
mod dependency;
mod end;
mod mail;
mod orders;
mod parents;
mod report;
mod start;
mod submit;
mod tend;
mod update;

pub use action::act;
pub use end::{lose_share, may_requeue};
pub use orders::{limits, send_order};
pub use report::{Heard, hear};
pub use start::start;
pub use submit::{forecast, submit};
pub use tend::{let_go_of_reservations, tend};

use berth_model::{Condition, Hold, Job, Reason, Time};

use crate::State;

/// What keeps a pending job out of the queue, whatever is free.
pub fn gate(state: &State, job: &Job, now: Time) -> Option<Reason> {
    let throttled = || {
        job.array
            .as_ref()
            .is_some_and(|array| array.throttle.is_some_and(|most| state.running_tasks(array.array_id) >= most))
    };
    match &job.hold {
        Some(Hold::User) => Some(Reason::JobHeldUser),
        Some(Hold::Admin) => Some(Reason::JobHeldAdmin),
        Some(Hold::ReservationDeleted(_)) => Some(Reason::ReservationDeleted),
        Some(Hold::Restored) => Some(Reason::JobHeldRestore),
        Some(Hold::TooManyRequeues) => Some(Reason::JobHoldMaxRequeue),
        None if dependency_failed(job) => Some(Reason::DependencyNeverSatisfied),
        None if !job.dependency.conditions.is_empty() => Some(Reason::Dependency),
        None if now < job.begin => Some(Reason::BeginTime),
        None => throttled().then_some(Reason::JobArrayTaskLimit).or_else(|| crate::policy::limits::holding(state, job)),
    }
}

pub fn dependency_failed(job: &Job) -> bool {
    let failed = |condition: &Condition| matches!(condition, Condition::Job { failed: true, .. });
    let conditions = &job.dependency.conditions;
    conditions.iter().any(failed) && (!job.dependency.any || conditions.iter().all(failed))
}
