//! What is acknowledged is kept, and running jobs outlive the control plane.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::harness::{Cluster, assert_mentions, field, wait_until};

#[test]
fn killing_the_leader_in_a_burst_loses_no_job_and_fails_no_call() {
    const CLIENTS: usize = 4;
    const CALLS: usize = 60;
    let cluster = Cluster::up("--nodes 1");
    let (leader, answered) = (cluster.leader(), AtomicUsize::new(0));
    let submit = |name: String| {
        let id = cluster.submit(&format!("--hold -J {name} --wrap true"));
        answered.fetch_add(1, Ordering::Relaxed);
        format!("{id} {name}")
    };
    let mut acknowledged: Vec<String> = thread::scope(|scope| {
        let client = |number| scope.spawn(move || Vec::from_iter((0..CALLS).map(|n| submit(format!("c{number}.{n}")))));
        let clients: Vec<_> = (0..CLIENTS).map(client).collect();
        wait_until("the burst is under way", || answered.load(Ordering::Relaxed) >= CALLS / 2);
        cluster.kill(&leader);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let listing = cluster.ok("squeue -h -o '%i %j'");
    let mut queued: Vec<&str> = listing.lines().collect();
    acknowledged.sort();
    queued.sort();
    assert_eq!(queued, acknowledged);
}

#[test]
fn after_every_daemon_is_killed_all_state_is_back_with_true_exit_codes() {
    let cluster = Cluster::up("--nodes 2");
    cluster.ok("scontrol create reservation=later StartTime=now+1day Duration=60 Nodes=n1 Users=root Flags=DAILY");
    cluster.ok("scontrol update NodeName=n2 State=DRAIN Reason='bad disk'");
    let held = cluster.submit("--hold -J kept --wrap true");
    let ending =
        cluster.submit("-t5 --wrap 'echo x >>starts; until [ -e go ]; do sleep 0.1; done; touch gone; exit 7'");
    cluster.wait_for("cat starts", "x");
    let state = format!("scontrol show reservation; sinfo -h -n n2 -o '%t %E'; squeue -h -j {held} -o '%j %T %r'");
    let before = cluster.ok(&state);

    ["ctl1", "ctl2", "ctl3", "n1", "n2", "login"].iter().for_each(|daemon| cluster.kill(daemon));
    cluster.ok("touch go");
    cluster.wait_for("ls gone", "gone");
    cluster.restart();

    cluster.wait_for(&state, &before);
    cluster.wait_for_job(&ending, "%T", "FAILED");
    assert_eq!(field(&cluster.ok(&format!("scontrol show job {ending}")), "ExitCode"), "7:0");
    assert_eq!(cluster.ok("cat starts"), "x");
    assert!(cluster.submit("--hold --wrap true").parse::<u64>().unwrap() > ending.parse().unwrap());
}

#[test]
fn without_a_quorum_commands_fail_clearly_and_jobs_go_on() {
    let cluster = Cluster::up("--nodes 1");
    let job = cluster.submit("-o out --wrap 'echo begun; until [ -e go ]; do sleep 0.1; done; echo ended'");
    cluster.wait_for("cat out", "begun");
    // The leader is the one that is left, because it is the one that could give a stale answer.
    let leader = cluster.leader();
    ["ctl1", "ctl2", "ctl3"].iter().filter(|name| **name != leader).for_each(|name| cluster.kill(name));

    for command in ["squeue", "sinfo", "berth status", "sbatch --hold --wrap true"] {
        let outcome = cluster.run(&format!("BERTH_TIMEOUT=1 {command}"));
        assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(1), ""), "{command}");
        assert_mentions(&outcome.stderr, &["controller"]);
    }
    cluster.ok("touch go");
    cluster.wait_for("cat out", "begun\nended");
    cluster.restart();
    cluster.wait_for_job(&job, "%T", "COMPLETED");
}

#[test]
fn a_log_of_few_but_large_entries_is_compacted() {
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    cluster.ok("{ echo '#!/bin/sh'; yes | head -c 4000000; } > large");
    cluster.ok("for _ in $(seq 19); do scancel $(sbatch --parsable --hold large) || exit; done");
    wait_until("the log is compacted", || cluster.metric("ctl1", "berth_raft_purged_index") > Some(0.0));
}

#[test]
fn a_leader_short_of_disk_refuses_new_jobs_and_serves_the_rest() {
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    let job = cluster.submit("--hold --wrap true");
    cluster.stop("ctl1");
    cluster.ok("BERTH_MIN_FREE_MB=4000000000 berth up \"$CLUSTER\"");
    assert_mentions(&cluster.fails("sbatch --wrap true"), &["MB free", "no new jobs"]);
    let bytes = |name| cluster.metric("ctl1", &format!("berth_disk_{name}_bytes")).unwrap();
    assert!(0.0 < bytes("free") && bytes("free") < bytes("floor"));
    cluster.ok(&format!("scontrol release {job}"));
    cluster.wait_for_job(&job, "%T", "COMPLETED");
}
