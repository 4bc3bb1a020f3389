//! Finding and forgetting finished jobs, steps and notes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use berth_model::*;
use berth_raft_store::Store;

use crate::{replica::*, samples::*};

pub fn visited(store: &Store, uid: Option<u32>, since: i64) -> Vec<u64> {
    let mut ids = Vec::new();
    let mut visit = |job: Arc<Job>| {
        ids.push(job.id.0);
        true
    };
    store.visit_jobs(uid, at(since), &mut visit).unwrap();
    ids
}

fn by_id(store: &Store, id: u64) -> Vec<u64> {
    store.jobs_by_id(JobId(id)).unwrap().iter().map(|job| job.id.0).collect()
}

#[tokio::test]
async fn finished_jobs_are_found_by_id_array_user_and_time() {
    let mut replica = Replica::founded().await;
    let tasks = [put(task_of(3, 9, finished(3, 10, 400))), put(task_of(3, 0, finished(4, 10, 300)))];
    replica.commit([put(completed(1, 10, 200)), put(finished(2, 11, 100)), put(pending(5, 10))]).await;
    replica.commit(tasks.into_iter().chain([Event::Note(note(1, 250, Subject::Job(JobId(1))))])).await;
    replica.commit((1..=4).map(|id| Event::Remove(Key::Job(JobId(id))))).await;

    let store = &replica.store;
    assert_eq!(replica.live_jobs(), [5]);
    assert_eq!([by_id(store, 1), by_id(store, 3), by_id(store, 4), by_id(store, 5)], [&[1][..], &[3, 4], &[4], &[]]);
    assert_eq!(visited(store, None, 0), [2, 1, 4, 3]);
    assert_eq!(visited(store, Some(10), 300), [4, 3]);
    assert_eq!(visited(store, Some(11), 101), [0; 0]);
    let mut shown = 0;
    let mut stop_at_once = |_| {
        shown += 1;
        false
    };
    store.visit_jobs(None, Time::EPOCH, &mut stop_at_once).unwrap();
    assert_eq!(shown, 1);
}

#[tokio::test]
async fn a_job_that_finishes_twice_has_one_entry_which_expires_with_its_second_end() {
    let mut replica = Replica::founded().await;
    replica.commit([put(finished(1, 10, 100)), Event::Step(step(1, 1, 0))]).await;
    replica.commit([put(pending(1, 10)), put(finished(1, 10, 300))]).await;
    assert_eq!(visited(&replica.store, None, 0), [1]);
    assert_eq!(visited(&replica.store, Some(10), 0), [1]);

    replica.commit([Event::ForgetHistoryBefore(at(200))]).await;
    assert_eq!(replica.store.jobs_by_id(JobId(1)).unwrap(), [Arc::new(finished(1, 10, 300))]);
    assert_eq!(replica.store.steps(JobId(1)).unwrap(), [step(1, 1, 0)]);
    replica.commit([Event::ForgetHistoryBefore(at(301))]).await;
    assert_eq!(by_id(&replica.store, 1), [0; 0]);
    assert_eq!(replica.store.steps(JobId(1)).unwrap(), []);
}

#[tokio::test]
async fn steps_and_notes_come_back_in_order_and_for_their_own_subject() {
    let mut replica = Replica::founded().await;
    let (course, course2) = (Subject::Reservation("course".into()), Subject::Reservation("course2".into()));
    let notes = [
        note(255, 10, course.clone()),
        note(256, 20, course2),
        note(257, 30, course.clone()),
        note(258, 40, Subject::Node("course".into())),
    ];
    let renamed = Arc::new(Step { name: "again".into(), ..Step::clone(&step(1, 1, 2)) });
    let steps = [step(1, 2, 0), step(1, 1, 256), step(1, 1, 2), step(2, 1, 0), renamed.clone()];
    replica.commit(notes.clone().map(Event::Note).into_iter().chain(steps.map(Event::Step))).await;

    assert_eq!(replica.store.steps(JobId(1)).unwrap(), [renamed, step(1, 1, 256), step(1, 2, 0)]);
    assert_eq!(replica.store.notes(&course).unwrap(), [notes[0].clone(), notes[2].clone()]);
    assert_eq!(replica.store.reservation_notes(at(20)).unwrap(), notes[1..3]);
    replica.commit([Event::ForgetHistoryBefore(at(25))]).await;
    assert_eq!(replica.store.notes(&course).unwrap(), notes[2..3]);
    assert_eq!(replica.store.reservation_notes(Time::EPOCH).unwrap(), notes[2..3]);
}

#[tokio::test]
async fn forgetting_takes_effect_at_once_and_frees_the_disk() {
    const JOBS: u64 = 11_000;
    let mut replica = Replica::founded().await;
    let mut random = fastrand::Rng::with_seed(1);
    let events = (1..=JOBS).flat_map(|id| {
        let spec = JobSpec { name: (0..200).map(|_| random.alphanumeric()).collect(), ..JobSpec::default() };
        let job = task_of(1, 0, Job { spec: spec.into(), ..finished(id, 10, id as i64) });
        [put(job), Event::Step(step(id, 1, 0)), Event::Remove(Key::Job(JobId(id)))]
    });
    replica.commit(events).await;
    replica.compact_log().await;
    let state = state_dirs(replica.dir.path()).remove(0);
    let size = || listing(&state).iter().map(|(_, size)| size).sum::<u64>();
    let full = size();

    replica.commit([Event::ForgetHistoryBefore(at(JOBS as i64))]).await;
    assert_eq!(visited(&replica.store, None, 0), [JOBS]);
    assert_eq!(by_id(&replica.store, 1), [JOBS]);
    assert_eq!(replica.store.steps(JobId(JOBS - 1)).unwrap(), []);

    // The rest of the sweep outlives a restart.
    let mut replica = Replica::open(replica.close()).await;
    for _ in 0..10 {
        replica.commit([]).await;
    }
    replica.compact_log().await;
    let deadline = Instant::now() + Duration::from_secs(60);
    while size() > full / 10 {
        assert!(Instant::now() < deadline, "{} of {full} bytes are left", size());
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(visited(&replica.store, Some(10), 0), [JOBS]);
}
