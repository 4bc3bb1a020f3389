//! The store at full size: `cargo bench -p berth-raft-store [-- JOBS]`. Ten million jobs take 3 GB of disk.

use std::{sync::Arc, time::Instant};

use berth_model::*;
use berth_raft_store::{Snapshot, Store};
use openraft::storage::RaftStateMachine;

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/store/replica.rs"]
mod replica;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/store/samples.rs"]
mod samples;

use replica::{Replica, listing};
use samples::{at, completed, pending, put};

const USERS: u32 = 100;
const JOBS_A_DAY: u64 = 100_000;
const JOBS_AN_ENTRY: u64 = 1000;

#[tokio::main]
async fn main() {
    let jobs = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(10_000_000u64);
    commits().await;
    pending_jobs().await;

    let mut leader = Replica::founded().await;
    let mut random = fastrand::Rng::with_seed(1);
    for first in (1..=jobs).step_by(JOBS_AN_ENTRY as usize) {
        let events = (first..first + JOBS_AN_ENTRY).flat_map(|id| {
            [put(completed(id, random.u32(..USERS), finish_of(id))), Event::Remove(Key::Job(JobId(id)))]
        });
        leader.commit(events).await;
        let filed = first + JOBS_AN_ENTRY - 1;
        if filed.is_multiple_of(250_000) {
            leader.compact_log().await;
        }
        if filed == 1_000_000 {
            transfer(&mut leader).await;
        }
    }
    let leader = Replica::open(leader.close()).await;
    println!("{jobs} finished jobs: {} MB on disk", megabytes(&leader));
    report("one job by id", 1000, || leader.store.jobs_by_id(JobId(random.u64(1..=jobs))).unwrap().len());
    report("one user's day", 100, || {
        users_day(&leader.store, random.u32(..USERS), random.i64(0..=(finish_of(jobs) - 86_400).max(0)))
    });
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    println!("{}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap());
}

fn finish_of(id: u64) -> i64 {
    (id * 86_400 / JOBS_A_DAY) as i64
}

fn megabytes(replica: &Replica) -> u64 {
    listing(replica.dir.path()).iter().map(|(_, size)| size).sum::<u64>() / 1_000_000
}

fn users_day(store: &Store, uid: u32, from: i64) -> usize {
    let mut count = 0;
    let mut visit = |job: Arc<Job>| {
        count += 1;
        job.finished_at() < Some(at(from + 86_400))
    };
    store.visit_jobs(Some(uid), at(from), &mut visit).unwrap();
    count
}

fn report(what: &str, rounds: usize, mut count_jobs: impl FnMut() -> usize) {
    let round = |_| {
        let start = Instant::now();
        let jobs = count_jobs();
        (start.elapsed(), jobs)
    };
    let mut times: Vec<_> = (0..rounds).map(round).collect();
    times.sort();
    let ((median, jobs), (worst, _)) = (times[rounds / 2], times[rounds - 1]);
    println!("{what}: median {median:.2?} ({jobs} jobs), worst {worst:.2?}");
}

async fn commits() {
    const ENTRIES: u32 = 5000;
    let mut replica = Replica::founded().await;
    let payload = Arc::new(Payload { environment: vec![vec![b'x'; 60].into(); 50], ..Payload::default() });
    let start = Instant::now();
    for id in 1..=u64::from(ENTRIES) {
        replica.commit([put(pending(id, 0)), Event::PutPayload(JobId(id), payload.clone())]).await;
    }
    println!("a submission of 3 KB synced and applied: mean {:.2?}", start.elapsed() / ENTRIES);
}

async fn pending_jobs() {
    let mut replica = Replica::founded().await;
    for first in (0..100_000).step_by(JOBS_AN_ENTRY as usize) {
        replica.commit((first..first + JOBS_AN_ENTRY).map(|id| put(pending(id, id as u32 % USERS)))).await;
    }
    report("loading the live records", 5, || replica.store.records().unwrap().len());
}

async fn transfer(leader: &mut Replica) {
    let mut follower = Replica::empty().await;
    let start = Instant::now();
    let Snapshot { meta, snapshot } = leader.machine.get_current_snapshot().await.unwrap().unwrap();
    let frozen = start.elapsed();
    let mut writer = follower.store.receive_checkpoint().unwrap();
    snapshot.into_chunks().unwrap().for_each(|chunk| writer.write_chunk(&chunk.unwrap()).unwrap());
    follower.machine.install_snapshot(&meta, writer.finish().unwrap()).await.unwrap();
    let (installed, size) = (start.elapsed(), megabytes(&follower));
    println!("a snapshot with a million jobs ({size} MB): frozen in {frozen:.2?}, installed in {installed:.2?}");
    assert_eq!(follower.store.hash().unwrap(), leader.store.hash().unwrap());
}
