//! Situations with reservations that people have met on other schedulers.

use crate::harness::{ADA, BOB, Cluster, assert_mentions, field, needs_root};

fn cluster(nodes: u32) -> Cluster {
    Cluster::up(&format!("--controllers 1 --nodes {nodes}"))
}

/// For the user who runs the tests, from now and for an hour, unless `fields` says otherwise.
fn reserve(cluster: &Cluster, name: &str, fields: &str) {
    let defaults = ["Users=$(id -un)", "StartTime=now", "Duration=60"];
    let missing = defaults.into_iter().filter(|pair| !fields.contains(pair.split('=').next().unwrap()));
    cluster.ok(&format!("scontrol create reservation={name} {} {fields}", Vec::from_iter(missing).join(" ")));
}

fn shown(cluster: &Cluster, name: &str, key: &str) -> String {
    field(&cluster.ok(&format!("scontrol show reservation {name}")), key).into()
}

#[test]
fn an_unlimited_job_is_told_of_distant_maintenance_and_of_the_limit_that_fits() {
    let cluster = cluster(1);
    reserve(&cluster, "upgrade", "StartTime=now+20days Nodes=ALL Flags=MAINT");
    let job = cluster.submit("-t UNLIMITED --wrap true");
    assert_eq!(cluster.job(&job, "%T"), "PENDING");
    assert_mentions(&cluster.ok(&format!("berth why job {job}")), &["upgrade", "19-23:5"]);
    let why: serde_json::Value = serde_json::from_str(&cluster.ok(&format!("berth why job {job} --json"))).unwrap();
    assert_eq!(why["blocking_reservations"], serde_json::json!(["upgrade"]));
    let minutes = why["limit_to_start_now_seconds"].as_i64().unwrap() / 60;
    cluster.ok(&format!("scontrol update JobId={job} TimeLimit={}", minutes - 1));
    cluster.wait_for_job(&job, "%T", "COMPLETED");
}

#[test]
fn a_short_job_passes_a_long_one_that_waits_for_maintenance() {
    let cluster = cluster(1);
    reserve(&cluster, "upgrade", "StartTime=now+5days Nodes=ALL Flags=MAINT");
    let long = cluster.submit("--exclusive -t 10-0 --wrap true");
    let short = cluster.submit("--exclusive -t 60 --wrap true");
    cluster.wait_for_job(&short, "%T", "COMPLETED");
    assert_eq!(cluster.job(&long, "%T %r"), "PENDING ReqNodeNotAvail, Reserved for maintenance");
}

#[test]
fn nodes_that_are_down_can_be_put_in_maintenance() {
    let cluster = cluster(3);
    cluster.ok("scontrol update NodeName=n[1-3] State=DOWN Reason=off");
    reserve(&cluster, "m", "Nodes=n[1-3] Duration=infinite Users=root Flags=maint");
    assert_eq!(shown(&cluster, "m", "Duration"), "365-00:00:00");
    assert_eq!(cluster.ok("sinfo -h -t maint -o %N"), "n[1-3]");
}

#[test]
fn a_job_runs_on_a_named_node_of_its_maintenance_reservation() {
    let cluster = cluster(2);
    reserve(&cluster, "m", "Nodes=n1 Flags=MAINT");
    let job = cluster.submit("--reservation=m -w n1 --wrap true");
    cluster.wait_for_job(&job, "%T %N", "COMPLETED n1");
}

#[test]
fn a_quarantined_node_runs_only_its_check() {
    let cluster = cluster(1);
    reserve(&cluster, "quarantine", "Nodes=n1");
    let other = cluster.submit("-t1 --wrap true");
    let check = cluster.submit("--reservation=quarantine --wrap true");
    cluster.wait_for_job(&check, "%T %N", "COMPLETED n1");
    assert_eq!(cluster.job(&other, "%T"), "PENDING");
    assert_eq!(field(&cluster.ok("scontrol show node n1"), "ReservationName"), "quarantine");
    assert_mentions(&cluster.ok("berth why node n1"), &["quarantine"]);
}

#[test]
fn a_reserved_node_has_no_reason_and_can_be_drained() {
    let cluster = cluster(1);
    reserve(&cluster, "r", "Nodes=n1");
    cluster.wait_for("sinfo -h -n n1 -o '%t %E'", "resv none");
    cluster.ok("scontrol update NodeName=n1 State=DRAIN Reason=health");
    cluster.wait_for("sinfo -h -n n1 -o '%t %E'", "drain health");
}

#[test]
fn an_unknown_reservation_is_refused_at_submission() {
    let errors = cluster(1).fails("sbatch --reservation=nope --wrap true");
    assert_mentions(&errors, &["sbatch: error: Batch job submission failed: Requested reservation is invalid", "nope"]);
}

#[test]
fn a_magnet_attracts_a_plain_job() {
    let cluster = cluster(2);
    reserve(&cluster, "magnet", "NodeCnt=1 Flags=MAGNETIC");
    let job = cluster.submit("-t5 --wrap true");
    cluster.wait_for_job(&job, "%T %v %N", &format!("COMPLETED magnet {}", shown(&cluster, "magnet", "Nodes")));
}

#[test]
fn another_user_who_names_a_reserved_node_waits() {
    needs_root!();
    let cluster = cluster(2);
    reserve(&cluster, "r", &format!("Nodes=n1 Users={ADA}"));
    let job = cluster.user(BOB).submit("-w n1 -t1 --wrap true");
    cluster.user(BOB).ok("sbatch --wait -t1 --wrap true");
    assert_eq!(cluster.job(&job, "%T"), "PENDING");
    cluster.ok("scontrol delete reservation=r");
    cluster.wait_for_job(&job, "%T %N", "COMPLETED n1");
}

#[test]
fn an_ordinary_user_can_neither_delete_nor_update_their_reservation() {
    needs_root!();
    let cluster = cluster(1);
    reserve(&cluster, "r", &format!("Nodes=n1 Users={ADA}"));
    let before = cluster.ok("scontrol show reservation");
    for command in ["delete reservation=r", "update reservation=r Duration=600"] {
        assert_mentions(&cluster.user(ADA).fails(&format!("scontrol {command}")), &["Invalid user id"]);
    }
    assert_eq!(cluster.ok("scontrol show reservation"), before);
}

#[test]
fn a_job_whose_reservation_is_covered_by_maintenance_waits_for_it() {
    let cluster = cluster(2);
    reserve(&cluster, "r", "Nodes=n1");
    reserve(&cluster, "m", "Nodes=n1 Flags=MAINT");
    let job = cluster.submit("--reservation=r -t1 --wrap true");
    cluster.ok("sbatch --wait -t1 --wrap true");
    assert_eq!(cluster.job(&job, "%T"), "PENDING");
    cluster.ok("scontrol delete reservation=m");
    cluster.wait_for_job(&job, "%T %N", "COMPLETED n1");
}

/// An occurrence is brought forward and purged, because three real hours are too long to wait.
#[test]
fn an_hourly_reservation_of_cores_holds_nothing_between_occurrences() {
    let cluster = cluster(1);
    reserve(&cluster, "h", "StartTime=now+30minutes Duration=10 CoreCnt=2 Flags=HOURLY,PURGE_COMP=00:00:01");
    for _ in 0..3 {
        cluster.ok("scontrol update reservation=h StartTime=now");
        cluster.wait_for_text("scontrol show reservation h", "State=INACTIVE");
        assert_eq!(shown(&cluster, "h", "CoreCnt"), "2");
        let whole_node = cluster.submit("-c4 -t1 --wrap true");
        cluster.wait_for_job(&whole_node, "%T", "COMPLETED");
        cluster.wait_for("sinfo -h -o '%t %C'", "idle 0/4/0/4");
    }
}

#[test]
fn a_node_that_goes_down_is_replaced_or_its_loss_is_shown() {
    let cluster = cluster(3);
    reserve(&cluster, "r", "NodeCnt=2 StartTime=now+5minutes");
    let first_node = || cluster.ok(&format!("scontrol show hostnames {} | head -1", shown(&cluster, "r", "Nodes")));
    let lost = first_node();
    cluster.ok(&format!("scontrol update NodeName={lost} State=DOWN Reason=gone"));
    cluster.wait_for("scontrol show reservation r | grep -o ' Nodes=[^ ]*'", &format!(" Nodes={}", working(&cluster)));

    cluster.ok(&format!("scontrol update NodeName={} State=DOWN Reason=gone", first_node()));
    cluster.wait_for_text("scontrol show reservation r", "Degraded=");
    cluster.ok(&format!("scontrol update NodeName={lost} State=RESUME"));
    cluster.wait_for("scontrol show reservation r | grep -c Degraded=", "0");
    assert_eq!(shown(&cluster, "r", "Nodes"), working(&cluster));
}

fn working(cluster: &Cluster) -> String {
    cluster.ok("scontrol show hostlist $(sinfo -h -N -o '%N %t' | grep -v down | cut -d' ' -f1 | paste -sd,)")
}

#[test]
fn windows_may_follow_each_other_without_a_gap() {
    let cluster = cluster(1);
    reserve(&cluster, "first", "StartTime=now+1hour Nodes=n1");
    let edge = shown(&cluster, "first", "EndTime");
    reserve(&cluster, "second", &format!("StartTime={edge} Nodes=n1"));
    assert_eq!(shown(&cluster, "second", "StartTime"), edge);
}
