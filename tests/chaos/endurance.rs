//! Measurements that take minutes: `make endurance`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{iter, process, thread};

use berth_model::{
    Answer, Batch, Command, Event, Job, JobAction, JobFilter, JobId, Key, Milestone, Query, Record, Reply, Span,
};
use berth_protocol::Client;
use berth_raft_store::{Entry, LogId, Store};
use itertools::Itertools;
use nix::sys::signal::Signal;
use openraft::EntryPayload;
use openraft::storage::RaftStateMachine;

use crate::cluster::{CONTROLLERS, Cluster, LOGINS, Options, VIEWER, wait_until};
use crate::replicas::{compare, is_whole, wait_for_recovery};
use crate::sandbox::say;
use crate::workload::job;
use crate::{RaiseOnDrop, setting};

const JOBS_AN_ENTRY: usize = 1000;

/// Two writes, which leave one job in the history. Its environment is 3 KB that do not compress.
fn submit_and_cancel(client: &mut Client) {
    let mut job = job("true");
    job.hold = true;
    let noise = (0..3000 / 8).flat_map(|_| (fastrand::u64(..) | 0x0101_0101_0101_0101).to_ne_bytes()).collect_vec();
    job.payload.environment.push([b"X=", &noise[..]].concat().into());
    let Reply::Submitted { job, .. } = client.command(Command::Submit(job)).unwrap() else { unreachable!() };
    let filter = JobFilter { jobs: vec![job.into()], ..JobFilter::default() };
    client.command(Command::Jobs(Box::new(filter), JobAction::Cancel)).unwrap();
}

fn run_to_its_end(client: &mut Client) -> Arc<Job> {
    let Reply::Submitted { job, .. } = client.command(Command::Submit(job("true"))).unwrap() else { unreachable!() };
    let finished = || match client.query(Query::Await { job, until: Milestone::Finished }).unwrap() {
        Answer::Jobs(rows) => Some(rows[0].job.clone()),
        _ => None,
    };
    wait_until(finished).expect("the job ends")
}

/// With the controller's own default for compaction.
fn production() -> Options {
    Options { snapshot_interval: 5000, ..Options::default() }
}

#[test]
#[ignore = "takes minutes"]
fn follower_catches_up_from_a_snapshot_while_the_leader_serves() {
    let jobs = setting("CHAOS_HISTORY", 1_000_000);
    let mut cluster = Cluster::start(production());
    give_history(&mut cluster, jobs);
    let before = cluster.client(VIEWER).status().unwrap();
    let leader = cluster.leader();
    let follower = CONTROLLERS.into_iter().find(|name| *name != leader).unwrap();
    cluster.stop(follower, Signal::SIGKILL);
    fs::remove_dir_all(cluster.state(follower)).unwrap();
    let logged = cluster.log(follower).len();

    let (stop, mut client) = (AtomicBool::new(false), cluster.client("login1"));
    let (took, mut latencies) = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let time_one = || {
                let began = Instant::now();
                submit_and_cancel(&mut client);
                began.elapsed()
            };
            iter::repeat_with(time_one).take_while(|_| !stop.load(Ordering::Relaxed)).collect_vec()
        });
        let (stop, began) = (RaiseOnDrop(&stop), Instant::now());
        cluster.launch(follower);
        let is_old = |id: &String| before.controllers.iter().any(|member| member.raft_id == *id);
        let replaced = || {
            let status = cluster.client(VIEWER).status().unwrap();
            (is_whole(&status) && !status.controllers.iter().all(|member| is_old(&member.raft_id))).then_some(status)
        };
        let after = wait_until(replaced).expect("the follower gets its vote");
        assert_eq!(after.term, before.term, "there was an election");
        let took = began.elapsed();
        drop(stop);
        (took, writer.join().unwrap())
    });

    assert!(cluster.log(follower)[logged..].contains("installing a snapshot"));
    assert!(!latencies.is_empty(), "the leader served nothing meanwhile");
    latencies.sort();
    let (count, size) = (latencies.len(), megabytes(&cluster.state(follower)));
    say(&format!(
        "with {jobs} jobs of history ({size} MB), an empty follower had its vote in {took:.1?}; meanwhile {count} jobs \
         were submitted and cancelled, in {:.1?} at the median and {:.1?} at worst",
        latencies[count / 2],
        latencies[count - 1]
    ));
    wait_for_recovery(&mut cluster).and_then(|()| compare(&mut cluster)).unwrap();
}

/// Running so many jobs would take long, so copies of one are put in a backup, and the cluster is restored from that.
fn give_history(cluster: &mut Cluster, jobs: u64) {
    let (model, leader) = (run_to_its_end(&mut cluster.client("login1")), cluster.leader());
    cluster.stop(leader, Signal::SIGTERM);
    CONTROLLERS.into_iter().for_each(|name| cluster.stop(name, Signal::SIGKILL));

    let (store, log, mut machine) = Store::open(&cluster.state(leader)).unwrap();
    let copy = |id| {
        let job = Job { id: JobId(id), submitted: model.submitted - Span::millis(id as i64), ..Job::clone(&model) };
        [Event::Put(Record::Job(Arc::new(job))), Event::Remove(Key::Job(JobId(id)))]
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let last = machine.applied_state().await.unwrap().0.unwrap();
        for (ids, index) in (model.id.0 + 1..=jobs).chunks(JOBS_AN_ENTRY).into_iter().zip(last.index + 1..) {
            let batch = berth_raft_store::Command::Batch(Arc::new(Batch { events: ids.flat_map(copy).collect() }));
            let entry = Entry { log_id: LogId::new(last.leader_id, index), payload: EntryPayload::Normal(batch) };
            machine.apply(futures_util::stream::iter([Ok((entry, None))])).await.unwrap();
        }
    });
    let mut backup = File::create(cluster.path("backup")).unwrap();
    store.checkpoint().unwrap().into_chunks().unwrap().for_each(|chunk| backup.write_all(&chunk.unwrap()).unwrap());
    drop((store, log, machine));

    CONTROLLERS.into_iter().for_each(|name| fs::remove_dir_all(cluster.state(name)).unwrap());
    let mut restore = process::Command::new(cluster.path("berth-controller"));
    restore.arg("restore").arg(cluster.path("backup")).args(["--name", CONTROLLERS[0], "--data-dir"]);
    assert!(restore.arg(cluster.state(CONTROLLERS[0])).output().unwrap().status.success());
    CONTROLLERS.into_iter().for_each(|name| cluster.launch(name));
    wait_for_recovery(cluster).unwrap();
}

/// Eight clients write and one runs jobs, each as fast as it can.
///
/// The disk cannot level off before the first receipts expire, after eleven minutes. So all clocks are put forward in
/// step with the work. By them the load is steady and lasts for hours, however fast the machine is from minute to minute.
#[test]
#[ignore = "takes minutes"]
fn under_full_load_the_leader_stays_and_the_disk_stops_growing() {
    const WRITERS: usize = 8;
    const JOBS_A_CLUSTER_SECOND: u64 = 50;
    let minutes = setting("CHAOS_MINUTES", 10);
    let cluster = Cluster::start(Options { settings: "HistoryRetention=1\n", ..production() });
    let term = || cluster.client(VIEWER).status().unwrap().term;
    let (first_term, began) = (term(), Instant::now());
    let (stop, written, ran) = (AtomicBool::new(false), AtomicU64::new(0), AtomicU64::new(0));
    let lead = Mutex::new(0);
    let write = |client: &mut Client| {
        submit_and_cancel(client);
        let due =
            (written.fetch_add(1, Ordering::Relaxed) / JOBS_A_CLUSTER_SECOND).saturating_sub(began.elapsed().as_secs());
        let mut lead = lead.lock().unwrap();
        if due > *lead {
            *lead = due;
            cluster.names().iter().for_each(|name| cluster.host(name).dials.step_clock(Span::seconds(due as i64)));
        }
    };
    let run = |client: &mut Client| {
        run_to_its_end(client);
        ran.fetch_add(1, Ordering::Relaxed);
    };
    let peaks = thread::scope(|scope| {
        let _stop = RaiseOnDrop(&stop);
        let works = iter::repeat_n(&write as &(dyn Fn(&mut Client) + Sync), WRITERS).chain([&run as _]);
        for (work, host) in works.zip(LOGINS.into_iter().cycle()) {
            let (mut client, stop) = (cluster.client(host), &stop);
            scope.spawn(move || {
                while !stop.load(Ordering::Relaxed) {
                    work(&mut client)
                }
            });
        }
        let largest = |_| {
            thread::sleep(Duration::from_secs(2));
            CONTROLLERS.into_iter().map(|name| megabytes(&cluster.state(name))).max().unwrap()
        };
        let peak_of = |minute| {
            let peak = (0..).take_while(|_| began.elapsed().as_secs() < minute * 60).map(largest).max().unwrap();
            say(&format!(
                "minute {minute}: {written:?} jobs cancelled and {ran:?} run; the largest data directory had {peak} MB"
            ));
            assert_eq!(term(), first_term, "there was an election");
            peak
        };
        (1..=minutes).map(peak_of).collect_vec()
    });
    assert!(cluster.crashes().is_empty());
    // Compaction makes a sawtooth. Steady growth would make the last third's peak half as high again.
    let (earlier, last_third) = peaks.split_at(peaks.len() * 2 / 3);
    assert!(last_third.iter().max().unwrap() * 4 <= earlier.iter().max().unwrap() * 5, "the disk still grows");
}

/// Files may go while they are being counted.
fn megabytes(directory: &Path) -> u64 {
    let output = process::Command::new("du").arg("-sm").arg(directory).output().unwrap();
    String::from_utf8_lossy(&output.stdout).split_whitespace().next().unwrap().parse().unwrap()
}
