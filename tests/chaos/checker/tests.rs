//! Each rule, against a short history that breaks it. `tests/chaos/sabotage/run` does the like with broken daemons.

use berth_model::{JobState, Time, Window};
use itertools::Itertools;

use super::{Breach, check};
use crate::history::*;

fn period(at: i64) -> Period {
    Period { began: Time::from_unix(at), ended: Time::from_unix(at + 1) }
}

fn done(at: i64) -> Write {
    Write { period: period(at), fate: Fate::Done }
}

fn job(number: u64, state: JobState) -> SeenJob {
    SeenJob {
        number,
        id: number,
        state,
        has_reason: true,
        attempts: (state != JobState::Pending).into(),
        submitted: Time::EPOCH,
        finished: state.is_final().then_some(Time::from_unix(9)),
        exit_code: 0,
        holds: if state == JobState::Running { vec![(0, 0)] } else { Vec::new() },
    }
}

fn reservation(number: u64) -> SeenReservation {
    SeenReservation { number, nodes: vec![0], window: Window::new(Time::EPOCH, Time::NEVER) }
}

/// Two jobs, each of which needs most of a node, run in turn. One reservation comes and goes, and then another comes.
fn sound_history() -> History {
    use JobState::*;
    let per_node = Size { cpus: 3, ..Size::default() };
    let submission = |id| (id, Submission { write: done(0), id: Some(id), per_node, licenses: 0, exit_code: 0 });
    let listing = |(at, [first, second]): (i64, [JobState; 2])| Listing {
        period: period(at),
        complete_since: Time::EPOCH,
        jobs: vec![job(1, first), job(2, second)],
    };
    let calendar = |(at, number): (i64, Option<u64>)| Calendar {
        period: period(at),
        reservations: number.map(reservation).into_iter().collect(),
    };
    let run = |(is_start, number)| Run { is_start, number, attempt: 1, nodes: vec!["n1".into()] };
    History {
        submissions: [1, 2].map(submission).into(),
        listings: [(2, [Running, Pending]), (4, [Running, Pending]), (10, [Completed; 2]), (12, [Completed; 2])]
            .map(listing)
            .into(),
        runs: [(true, 1), (false, 1), (true, 2), (false, 2)].map(run).into(),
        creations: [(3, done(0)), (4, done(8))].into(),
        deletions: vec![(3, done(4))],
        calendars: [(2, Some(3)), (6, None), (10, Some(4))].map(calendar).into(),
        ..History::default()
    }
}

#[track_caller]
fn assert_finds(expected: &[Breach], damage: impl FnOnce(&mut History)) {
    let mut history = sound_history();
    damage(&mut history);
    assert_eq!(check(&history).iter().map(|violation| violation.breach).unique().collect_vec(), expected);
}

fn run_first_job_twice(history: &mut History) {
    history.runs.insert(0, Run { attempt: 0, ..history.runs[0].clone() });
}

#[test]
fn what_the_promises_allow_passes() {
    assert_finds(&[], |_| {});
    assert_finds(&[], |history| {
        history.submissions.get_mut(&2).unwrap().write.fate = Fate::Unknown;
        history.listings[0].jobs.pop();
    });
    assert_finds(&[], |history| {
        run_first_job_twice(history);
        history.faults.push(Fault { kind: "wipe-node", hosts: vec!["n1"], period: period(3), loses_jobs: true });
    });
}

#[test]
fn lost_repeated_and_phantom_writes_are_found() {
    assert_finds(&[Breach::Lost], |history| history.listings.iter_mut().for_each(|listing| listing.jobs.truncate(1)));
    assert_finds(&[Breach::Lost], |history| history.cancellations.push((1, done(6))));
    assert_finds(&[Breach::Lost], |history| history.calendars[2].reservations.clear());
    assert_finds(&[Breach::Repeated], |history| {
        history.listings[3].jobs.push(SeenJob { id: 9, ..job(1, JobState::Completed) })
    });
    assert_finds(&[Breach::Phantom], |history| {
        history.submissions.get_mut(&1).unwrap().write.fate = Fate::Refused("no".into())
    });
}

#[test]
fn stale_reads_are_found() {
    assert_finds(&[Breach::Stale], |history| history.listings[0].jobs.clear());
    assert_finds(&[Breach::Stale], |history| history.listings[1].jobs[0] = job(1, JobState::Pending));
    assert_finds(&[Breach::Stale], |history| history.calendars[0].reservations.clear());
    assert_finds(&[Breach::Stale], |history| history.calendars[1].reservations.push(reservation(3)));
}

#[test]
fn double_bookings_are_found() {
    assert_finds(&[Breach::DoubleBooked], |history| history.listings[1].jobs[1] = job(2, JobState::Running));
    assert_finds(&[Breach::DoubleBooked], |history| history.runs.swap(1, 2));
    assert_finds(&[Breach::DoubleBooked], |history| {
        history.creations.insert(4, done(0));
        history.calendars[..2].iter_mut().for_each(|calendar| calendar.reservations.push(reservation(4)));
    });
}

#[test]
fn wrong_lives_of_jobs_are_found() {
    assert_finds(&[Breach::StartedTwice], |history| history.runs.insert(0, history.runs[0].clone()));
    assert_finds(&[Breach::Interrupted], run_first_job_twice);
    assert_finds(&[Breach::WrongEnd], |history| history.listings[2].jobs[0].exit_code = 1);
    assert_finds(&[Breach::WrongEnd], |history| history.runs.truncate(3));
    assert_finds(&[Breach::Unexplained], |history| history.listings[0].jobs[1].has_reason = false);
    assert_finds(&[Breach::WildClock], |history| history.submissions.get_mut(&1).unwrap().write = done(-100));
}
