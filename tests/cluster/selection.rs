//! Commands act on what they name, and on nothing else.

use crate::harness::{ADA, BOB, Cluster, assert_mentions, field};

fn held_jobs(names: &str) -> Cluster {
    let cluster = Cluster::up("--controllers 1 --nodes 2");
    cluster.ok(&format!("for name in {names}; do sbatch -H -J $name -A Lab -q normal --wrap true; done"));
    cluster
}

#[test]
fn the_last_of_a_repeated_filter_counts_and_accounts_have_no_case() {
    let cluster = held_jobs("a b");
    cluster.ok(&format!("scancel -t PD -t R; scancel -p batch -p other; scancel -u $(id -un) -u {ADA}"));
    assert_eq!(cluster.ok("squeue -h -n a -n b -A LAB -q Normal -o %j"), "b");
    assert_eq!(cluster.ok("sacct -XnP -A LAB -o jobname"), "a\nb");
    assert_mentions(&cluster.fails("sacct -g ''"), &["a group"]);
    cluster.ok("scancel -A LAB");
    assert_eq!(cluster.ok("squeue -h"), "");
}

#[test]
fn scontrol_takes_ids_beside_names_and_tells_of_a_name_that_matches_nothing() {
    let cluster = held_jobs("a b c");
    cluster.ok("scontrol update job=1,2,3 StartTime=now+1day; scontrol release 1 JobName=b");
    assert_eq!(cluster.ok("squeue -h -S i -o %r"), "BeginTime\nBeginTime\nJobHeldUser");
    for words in
        ["hold JobName=typo", "update JobName=typo Comment=x", &format!("update JobName=a UserId={ADA} Nice=1")]
    {
        assert_mentions(&cluster.fails(&format!("scontrol {words}")), &["No jobs with name"]);
    }
    cluster.ok("scontrol update JobName=a UserId=$(id -un) Comment=mine");
    assert_eq!(cluster.job("1", "%k"), "mine");
}

#[test]
fn updates_of_one_partition_at_once_all_take_effect() {
    let cluster = held_jobs("a");
    for round in 1..=10 {
        let update = |key| format!("scontrol update PartitionName=batch {key}={round} &");
        cluster.ok(&format!("{} {} {} wait", update("MaxNodes"), update("PriorityTier"), update("GraceTime")));
        let shown = cluster.ok("scontrol show partition batch");
        assert_eq!(["MaxNodes", "PriorityTier", "GraceTime"].map(|key| field(&shown, key)), [&round.to_string(); 3]);
    }
    for (words, cause) in [
        ("update PartitionName=batch MaxTime=0", "no job start"),
        ("update PartitionName=batch Nodes-=ALL", "Nodes= for none"),
        ("update NodeName=n1 AvailableFeatures=a,b ActiveFeatures=a", "AvailableFeatures"),
        ("delete NodeName=", "a host list"),
    ] {
        assert_mentions(&cluster.fails(&format!("scontrol {words}")), &[cause]);
    }
}

#[test]
fn sacctmgr_deletes_nothing_after_a_slip_or_without_a_yes() {
    let cluster = held_jobs("a");
    cluster.ok(&format!("sacctmgr -i add account x,y && sacctmgr -i add user {ADA},{BOB} account=x,y"));
    assert_mentions(&cluster.fails(&format!("sacctmgr -i delete user {ADA} account y")), &["\"account\" is unknown"]);
    assert_mentions(&cluster.run("echo n | sacctmgr delete account y").stdout, &[ADA, BOB, "Go ahead?"]);
    let members = "sacctmgr -nP list assoc account=x,y format=user | grep -c .";
    assert_eq!(cluster.ok(members), "4");
    cluster.ok("echo y | sacctmgr delete account y");
    assert_eq!(cluster.ok(members), "2");
}

#[test]
fn a_kill_for_the_batch_script_is_no_cancellation() {
    let cluster = held_jobs("a");
    cluster.script("../programs/found-in-path", "touch started; exec sleep 100");
    let job = cluster.submit("found-in-path");
    cluster.wait_for("ls started", "started");
    cluster.ok(&format!("scancel -b -s KILL {job}"));
    cluster.wait_for_job(&job, "%T", "FAILED");
}

#[test]
fn listings_give_the_columns_and_the_tasks_that_were_asked_for() {
    let cluster = held_jobs("a");
    cluster.submit("-H --array=1-3 --wrap true");
    assert_mentions(&cluster.ok("squeue -j 1 -O tres:40"), &["TRES_ALLOC", "cpu=1"]);
    assert_mentions(&cluster.ok("sacct -P -j 1 -o jobid,all"), &["WorkDir"]);
    for line in ["squeue --json -r -j 2", "sacct --json --array -j 2"] {
        let listing: serde_json::Value = serde_json::from_str(&cluster.ok(line)).unwrap();
        assert_eq!(listing["jobs"].as_array().unwrap().len(), 3, "{line}");
    }
    assert_mentions(&cluster.fails("sbatch --export=\"A='x,B\" --wrap true"), &["quotes are closed"]);
}
