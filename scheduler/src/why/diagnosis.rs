//! Asking the placement code about one queued job: what is in its way, and what would start it now.

use std::sync::Arc;

use berth_model::text::time::duration;
use berth_model::{Identity, Job, JobId, JobRef, JobSpec, ReservationId, Span, Time, Window};

use super::{list, name_reservation};
use crate::bisect::last_that;
use crate::ledger::Ledger;
use crate::placement::{Obstacle, Placement, Scene, requested_limit};
use crate::planner::Planner;
use crate::{State, job};

pub struct Diagnosis {
    pub job: JobId,
    pub obstacle: Obstacle,
    /// The occurrences without which it would start now.
    pub reservations: Vec<(ReservationId, Window)>,
    pub placement: Option<Placement>,
    pub limit_to_start_now: Option<Span>,
}

pub fn diagnose(ledger: &mut Ledger, planner: &mut Planner, reference: &JobRef) -> Option<Diagnosis> {
    let job = ledger.state.jobs_matching(reference).find(|job| job.is_pending())?.clone();
    let queued = job::gate(&ledger.state, &job, ledger.now).is_none();
    queued.then(|| planner.with_scene_for(ledger, &job, |scene| Diagnosis::of(scene, &job)))
}

/// What a submission says when another's reservation holds the job up.
pub fn reservation_warning(ledger: &mut Ledger, planner: &mut Planner, job: &Job) -> Option<String> {
    if ledger.calendar.is_empty() || job::gate(&ledger.state, job, ledger.now).is_some() {
        return None;
    }
    let in_the_way =
        planner.with_standing_scene(ledger, |scene| occurrences_in_the_way(scene, job, &scene.obstacle(job, false)));
    if in_the_way.is_empty() {
        return None;
    }
    let waits = format!("the job waits for {}", name_occurrences(&ledger.state, &job.owner, &in_the_way));
    if !planner.has_scene_at_hand(ledger, job) {
        return Some(format!("{waits}; `berth why job` tells when it is expected to start"));
    }
    let Diagnosis { placement, limit_to_start_now, .. } =
        planner.with_scene_for(ledger, job, |scene| (!scene.can_start_now(job)).then(|| Diagnosis::of(scene, job)))?;
    let start = placement.map_or("no start can be planned".into(), |placement| {
        format!("it is expected to start at {}", ledger.state.show(placement.start()))
    });
    let cure = limit_to_start_now.map(|limit| format!("; with --time={} or less it would start now", duration(limit)));
    Some(format!("{waits}; {start}{}", cure.unwrap_or_default()))
}

fn occurrences_in_the_way(scene: &Scene, job: &Job, obstacle: &Obstacle) -> Vec<(ReservationId, Window)> {
    match obstacle {
        Obstacle::Reserved { by, .. } => by.clone(),
        Obstacle::Busy | Obstacle::Licenses => scene.reservations_holding_up(job),
        _ => Vec::new(),
    }
}

impl Diagnosis {
    fn of(scene: &Scene, job: &Job) -> Diagnosis {
        let placement = scene.place(job, (scene.now, Time::NEVER)).ok().flatten();
        let obstacle = scene.obstacle(job, false);
        let reservations = occurrences_in_the_way(scene, job, &obstacle);
        Diagnosis { job: job.id, obstacle, reservations, placement, limit_to_start_now: limit_to_start_now(scene, job) }
    }
}

pub fn name_occurrences(state: &State, caller: &Identity, occurrences: &[(ReservationId, Window)]) -> String {
    list(occurrences.iter().map(|(id, window)| {
        let until = if window.end == Time::NEVER {
            " on, moving with the clock".into()
        } else {
            format!(" to {}", state.show(window.end))
        };
        format!(
            "{} (from {}{until})",
            name_reservation(state, caller, &state.reservations[id]),
            state.show(window.start)
        )
    }))
}

/// The longest limit in whole minutes, shorter than the job's own, with which it would be placed now.
fn limit_to_start_now(scene: &Scene, job: &Job) -> Option<Span> {
    const CENTURY: Span = Span::days(36_500);
    let starts = |minutes| {
        let spec = JobSpec { time_limit: Some(Span::minutes(minutes)), time_min: None, ..JobSpec::clone(&job.spec) };
        scene.can_start_now(&Job { spec: Arc::new(spec), ..job.clone() })
    };
    let own = requested_limit(scene.state, job).min(CENTURY).as_seconds() / 60;
    (own > 1 && starts(1) && !scene.can_start_now(job)).then(|| Span::minutes(last_that(1..=own - 1, starts)))
}
