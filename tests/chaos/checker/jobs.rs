//! Each job's final record, against what its submitter was told and what its script did.

use berth_model::{JobState, Span};
use itertools::Itertools;

use super::{Breach, Violation};
use crate::history::{Fate, History, Run, SeenJob, Submission, Write};

/// How far a logged time may be from the truth while one clock is wild.
const CLOCK_TOLERANCE: Span = Span::seconds(10);

pub fn check(history: &History, found: &mut Vec<Violation>) {
    let last = history.listings.last().expect("a history ends with a listing");
    let records = last.jobs.iter().into_group_map_by(|job| job.number);
    let runs = history.runs.iter().into_group_map_by(|run| run.number);
    let cancellations = history.cancellations.iter().map(|(number, write)| (*number, write)).into_group_map();
    for (number, submission) in &history.submissions {
        let runs = runs.get(number).map_or(&[][..], Vec::as_slice);
        let cancellations = cancellations.get(number).map_or(&[][..], Vec::as_slice);
        let mut flag = |breach: Breach, what: &str| {
            let (write, record) = (&submission.write, records.get(number));
            found.push(breach.by(format!("job {number} {what}: {write:?}, {record:?}, {runs:?}, {cancellations:?}")));
        };
        if !runs.iter().map(|run| (run.attempt, run.is_start)).all_unique() {
            flag(Breach::StartedTwice, "ran twice under one attempt");
        }
        match (records.get(number).map(Vec::as_slice), &submission.write.fate) {
            (None, Fate::Done) => flag(Breach::Lost, "is gone"),
            (None, _) if !runs.is_empty() => flag(Breach::Phantom, "ran without a record"),
            (None, _) => {}
            (Some(_), Fate::Refused(_)) => flag(Breach::Phantom, "was refused"),
            (Some([job]), _) => {
                let excused = |run: &Run| may_be_lost(history, job, run);
                if runs.iter().any(|run| run.attempt != job.attempts && !excused(run)) {
                    flag(Breach::Interrupted, "was placed again after it had started");
                }
                judge_record(submission, job, runs, cancellations, &mut flag);
            }
            (Some(_), _) => flag(Breach::Repeated, "was submitted once"),
        }
    }
}

/// Whether a node of this run lost its disk while the job was about.
pub fn may_be_lost(history: &History, job: &SeenJob, run: &Run) -> bool {
    history.faults.iter().any(|fault| {
        let in_time = job.submitted < fault.period.ended && job.finished.is_none_or(|at| fault.period.began < at);
        fault.loses_jobs && in_time && run.nodes.iter().any(|node| fault.hosts.contains(&node.as_str()))
    })
}

fn judge_record(
    submission: &Submission,
    job: &SeenJob,
    runs: &[&Run],
    cancellations: &[&Write],
    flag: &mut impl FnMut(Breach, &str),
) {
    if submission.id.is_some_and(|id| id != job.id) {
        flag(Breach::Lost, "has another id than its submitter was told");
    }
    let Write { period, fate } = &submission.write;
    if job.submitted < period.began - CLOCK_TOLERANCE
        || (*fate == Fate::Done && job.submitted > period.ended + CLOCK_TOLERANCE)
    {
        flag(Breach::WildClock, "has a false time of submission");
    }
    let cancelled = cancellations.iter().any(|write| write.fate == Fate::Done);
    let maybe_cancelled = cancelled || cancellations.iter().any(|write| write.fate == Fate::Unknown);
    let ran_to_its_end = runs.iter().any(|run| run.attempt == job.attempts && !run.is_start);
    let own_end =
        (if submission.exit_code == 0 { JobState::Completed } else { JobState::Failed }, submission.exit_code);
    match job.state {
        state if !state.is_final() => flag(Breach::NoRecovery, "has not ended"),
        JobState::Cancelled if maybe_cancelled => {}
        JobState::Cancelled => flag(Breach::Phantom, "was not cancelled by anyone"),
        _ if cancelled => flag(Breach::Lost, "was cancelled"),
        state if ran_to_its_end && (state, job.exit_code) == own_end => {}
        _ => flag(Breach::WrongEnd, "did not end as its script did"),
    }
}
