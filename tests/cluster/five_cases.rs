//! The five reports from HPC sites, through the Slurm commands and with shortened times.

use crate::harness::{ADA, BOB, Cluster, assert_mentions, field, needs_root};

/// Holds its resources until the file that its argument names exists.
const WAITER: &str = "until [ -e \"$1\" ]; do sleep 0.1; done";

fn unix(cluster: &Cluster, time: &str) -> i64 {
    cluster.ok(&format!("date +%s -d {time}")).parse().unwrap()
}

#[test]
fn case_1_an_idle_reservation_is_purged_on_time_across_a_leader_change() {
    needs_root!();
    let cluster = Cluster::up("--nodes 1");
    cluster.script("waiter", WAITER);
    let show = "scontrol show reservation daily";
    cluster.ok(&format!(
        "scontrol create reservation=daily StartTime=now+1hour Duration=60 Nodes=n1 Users=root,{BOB} \
         Flags=MAINT,DAILY,PURGE_COMP=00:00:08"
    ));
    let job = cluster.user(BOB).submit("--reservation=daily -t5 waiter go");
    cluster.ok("scontrol update reservation=daily StartTime=now");
    cluster.wait_for_job(&job, "%T", "RUNNING");
    let start = unix(&cluster, field(&cluster.ok(show), "StartTime"));
    assert_mentions(&cluster.ok("berth why reservation daily"), &[&format!("ob {job}"), BOB]);

    let leader = cluster.leader();
    cluster.ok("touch go");
    let idle = cluster.wait_for_text(show, "PurgeTime=2");
    cluster.kill(&leader);
    let purge_time = field(&idle, "PurgeTime");
    assert_eq!(unix(&cluster, purge_time) - unix(&cluster, field(&idle, "IdleSince")), 8);

    // Whenever the new leader answers, the clock is the old one or has run out.
    let after = cluster.ok(show);
    assert!(field(&after, "State") == "INACTIVE" || field(&after, "PurgeTime") == purge_time, "{after}");
    let next = cluster.wait_for_text(show, "State=INACTIVE");
    assert!(unix(&cluster, "now") >= unix(&cluster, purge_time));
    assert_eq!(unix(&cluster, field(&next, "StartTime")) - start, 24 * 3600);
    let story = cluster.ok("berth why reservation daily");
    assert_mentions(&story, &[&format!("ob {job}"), BOB, "urged", &field(&idle, "IdleSince")[11..]]);
}

#[test]
fn case_2_recurring_reservations_never_collide() {
    let cluster = Cluster::up("--controllers 1 --nodes 2");
    let create = "scontrol create Duration=60 Users=root";
    let daily = format!("{create} reservation=daily StartTime=now+1hour NodeCnt=1 Flags=DAILY");
    let once = format!("{create} reservation=once StartTime=now+25hours NodeCnt=1");
    let nodes = |name: &str| field(&cluster.ok(&format!("scontrol show reservation {name}")), "Nodes").to_owned();
    for (first, second) in [(&daily, &once), (&once, &daily)] {
        cluster.ok(&format!("{first} && {second}"));
        assert_ne!(nodes("daily"), nodes("once"));

        let before = cluster.ok("scontrol show reservation");
        let node = nodes("daily");
        let next_year = format!("{create} reservation=far StartTime=now+{}hours Nodes={node}", 400 * 24 + 1);
        assert_mentions(&cluster.fails(&next_year), &["overlaps", "daily", &node]);
        assert_mentions(&cluster.fails(&format!("scontrol update reservation=once Nodes={node}")), &["daily"]);
        cluster.fails(&format!("{create} reservation=third StartTime=now+25hours NodeCnt=1"));
        assert_eq!(cluster.ok("scontrol show reservation"), before);
        cluster.ok("scontrol delete reservation=daily && scontrol delete reservation=once");
    }
}

#[test]
fn case_3_a_reservations_jobs_never_wait_behind_outsiders_and_nothing_is_left_behind() {
    needs_root!();
    let cluster = Cluster::up("--controllers 1 --nodes 1");
    let (ada, bob) = (cluster.user(ADA), cluster.user(BOB));
    cluster.ok(&format!("scontrol create reservation=slot StartTime=now+1hour Duration=30 Nodes=n1 Users={ADA}"));
    let outsider = bob.submit("--exclusive -t 120 --wrap true");
    let insider = ada.submit("--reservation=slot --exclusive -t1 --wrap true");
    let latecomer = ada.submit("--reservation=slot --hold -t1 --wrap true");
    assert_mentions(&bob.ok(&format!("berth why job {outsider}")), &["slot", "TimeLimit=00:5"]);

    cluster.ok("scontrol update reservation=slot StartTime=now+2");
    cluster.wait_for_job(&insider, "%T %v", "COMPLETED slot");
    assert_eq!(cluster.job(&outsider, "%T"), "PENDING");

    ada.ok(&format!("scontrol update JobId={latecomer} StartTime=now+10minutes && scontrol release {latecomer}"));
    cluster.ok("scontrol update reservation=slot EndTime=now+2");
    cluster.wait_for("scontrol show reservation", "No reservations in the system");
    cluster.wait_for_job(&outsider, "%T", "COMPLETED");
    assert_eq!(cluster.job(&latecomer, "%T %r"), "PENDING ReservationDeleted");
    ada.ok(&format!("scontrol update JobId={latecomer} StartTime=now && scontrol release {latecomer}"));
    cluster.wait_for_job(&latecomer, "%T", "COMPLETED");
}

#[test]
fn case_4_a_completing_job_does_not_push_work_off_a_magnetic_reservation() {
    let cluster = Cluster::up("--controllers 1 --nodes 2 --cpus 16 --set Epilog=$WORK/epilog");
    cluster.script("waiter", WAITER);
    cluster.script("epilog", &format!("{} {}", cluster.path("waiter").display(), cluster.path("clean").display()));
    cluster.ok("scontrol create reservation=magnet StartTime=now Duration=60 Nodes=n2 Users=$(id -un) Flags=MAGNETIC");
    let completing = cluster.submit("-t5 -c2 --wrap true");
    cluster.wait_for_job(&completing, "%T %N", "COMPLETING n2");

    // Both are placed at once, and their launch waits for their owner's epilog.
    let attracted = cluster.submit("-t5 -c7 waiter go");
    let named = cluster.submit("-t5 -c7 --reservation=magnet waiter go");
    for job in [&attracted, &named] {
        cluster.wait_for_job(job, "%T %N %v", "CONFIGURING n2 magnet");
    }
    let no_room = cluster.submit("-t5 -c2 --reservation=magnet waiter go");
    assert_eq!(cluster.job(&no_room, "%T"), "PENDING");

    cluster.ok("touch clean");
    for job in [&attracted, &named, &no_room] {
        cluster.wait_for_job(job, "%T %N %v", "RUNNING n2 magnet");
    }
}

#[test]
fn case_5_no_job_is_started_only_to_be_killed_by_the_reservations_end() {
    let cluster = Cluster::up("--controllers 1 --nodes 1");
    cluster.ok("scontrol create reservation=course StartTime=now Duration=24 Nodes=n1 Users=$(id -un)");
    let refusal = cluster.fails("sbatch --reservation=course -t 10:00:00 --wrap true");
    assert_mentions(&refusal, &["Requested time limit is invalid", "course", "10:00:00", "--time-min"]);
    assert_eq!(cluster.ok("squeue -h -t all"), "");

    let cut = cluster.run("sbatch --parsable --reservation=course -t 10:00:00 --time-min=10 --wrap 'sleep 600'");
    assert_mentions(&cut.stderr, &["cut"]);
    cluster.wait_for_job(&cut.stdout, "%T", "RUNNING");
    let end = unix(&cluster, field(&cluster.ok("scontrol show reservation course"), "EndTime"));
    let job_end = unix(&cluster, &cluster.job(&cut.stdout, "%e"));
    assert!((end - 60..=end).contains(&job_end), "the job ends at {job_end}, and the reservation at {end}");
    let refusal = cluster.fails("scontrol update reservation=course Duration=5");
    assert_mentions(&refusal, &[&format!(" {}", cut.stdout), "orce"]);

    let across = cluster.submit("--any-reservation -t 10:00:00 --wrap 'sleep 600'");
    cluster.wait_for_job(&across, "%T %l", "RUNNING 10:00:00");
}
