//! Backup, and restore as the way back from a lost majority.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::controllers::THREE;
use crate::harness::{Cluster, assert_mentions};

const RESTORE: &str = "berth restore --name ctl1 --data-dir \"$CLUSTER\"/data/ctl1";

#[test]
fn a_backup_brings_back_a_cluster_that_lost_all_its_disks() {
    let cluster = Cluster::up("--nodes 1");
    let finished = cluster.submit("--wait --wrap true");
    let pending = cluster.submit("-t 1 --begin now+1hour --wrap 'echo kept'");
    cluster.ok("scontrol create reservation Name=kept Users=root StartTime=now+1day Duration=60 NodeCnt=1");
    let held = cluster.submit("--hold --wrap true");
    cluster.ok("berth backup copy");
    cluster.ok("echo PartitionName=later Nodes=ALL >> \"$CLUSTER\"/slurm.conf && scontrol reconfigure");
    assert_eq!(fs::metadata(cluster.path("copy")).unwrap().permissions().mode() & 0o777, 0o600);
    let (forgotten, before) = (cluster.submit("--hold --wrap true"), cluster.status());

    THREE.iter().for_each(|name| cluster.kill(name));
    assert_mentions(&cluster.fails(&format!("{RESTORE} copy")), &["already holds"]);
    cluster.ok("rm -r \"$CLUSTER\"/data/*");
    assert_mentions(&cluster.ok(&format!("{RESTORE} copy")), &["held (1)"]);
    cluster.restart();
    cluster.wait_for_voters(&THREE);

    // The others were filled from a snapshot. They start with everything, too.
    assert_mentions(&cluster.log("ctl2"), &["installing a snapshot"]);
    THREE.iter().for_each(|name| cluster.kill(name));
    cluster.restart();
    cluster.wait_for_voters(&THREE);
    cluster.ok("berth members lead ctl2");

    let after = cluster.status();
    assert!(after.cluster_id == before.cluster_id && after.epoch > before.epoch);
    assert_eq!(cluster.ok("squeue -h -S i -o '%i %r'"), format!("{pending} JobHeldRestore\n{held} JobHeldUser"));
    cluster.wait_for_text("sinfo -h -o %R", "later");
    assert_eq!(cluster.job(&finished, "%T"), "COMPLETED");
    assert_mentions(&cluster.ok("scontrol show reservation"), &["ReservationName=kept"]);
    let id = |text: String| text.parse::<u64>().unwrap();
    assert!(id(cluster.submit("-t 1 --wait --wrap true")) > id(forgotten) + 1_000_000);
    cluster.ok(&format!("scontrol update JobId={pending} StartTime=now && scontrol release {pending}"));
    cluster.wait_for(&format!("cat slurm-{pending}.out"), "kept");
}

#[test]
fn the_runbooks_line_releases_only_what_the_restore_held() {
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    for options in ["--array 1-3%2", "", "--hold", ""] {
        cluster.submit(&format!("--begin now+1hour {options} --wrap true"));
    }
    cluster.ok("scontrol hold 4 && berth backup copy");
    cluster.kill("ctl1");
    cluster.ok(&format!("rm -r \"$CLUSTER\"/data/* && {RESTORE} copy"));
    cluster.restart();
    let runbook = include_str!("../../docs/operations.md");
    cluster.ok(runbook.lines().find(|line| line.contains("scontrol release") && line.contains("awk")).unwrap());
    assert_eq!(cluster.ok("squeue -h -S i -o %r"), "BeginTime\nBeginTime\nJobHeldUser\nJobHeldAdmin");
}

#[test]
fn the_one_disk_that_is_left_brings_back_the_cluster() {
    let cluster = Cluster::up("--nodes 1");
    let job = cluster.submit("--hold --wrap true");
    let survivor = cluster.leader();
    THREE.iter().for_each(|name| cluster.kill(name));
    cluster.ok(&format!("mv \"$CLUSTER\"/data/{survivor} old && rm -r \"$CLUSTER\"/data/* && {RESTORE} old"));
    cluster.restart();
    cluster.wait_for_voters(&THREE);
    assert_eq!(cluster.job(&job, "%r"), "JobHeldUser");
}

#[test]
fn a_member_from_before_the_restore_is_told_how_to_rejoin() {
    let cluster = Cluster::up("--nodes 1");
    cluster.ok("berth backup - > copy");
    THREE.iter().for_each(|name| cluster.kill(name));
    cluster.ok(&format!("rm -r \"$CLUSTER\"/data/ctl[12] && {RESTORE} - < copy"));
    cluster.ok("mv \"$CLUSTER\"/data/ctl3 \"$CLUSTER\"/data/stale");
    cluster.restart();
    let _stale = cluster.start_controller("ctl4", "stale", &THREE);
    cluster.wait_for_log("stale", "move the data directory aside");
    cluster.wait_for_voters(&THREE);
}

#[test]
fn a_damaged_or_short_backup_is_refused() {
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    cluster.ok("berth backup copy");
    let mut bytes = fs::read(cluster.path("copy")).unwrap();
    fs::write(cluster.path("short"), &bytes[..bytes.len() - 1]).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(cluster.path("flipped"), bytes).unwrap();
    for file in ["short", "flipped"] {
        assert_mentions(&cluster.fails(&format!("berth restore --name ctl1 --data-dir new {file}")), &["damaged"]);
    }
    cluster.ok("berth restore --name ctl1 --data-dir new copy");
}

#[test]
fn a_controller_with_a_corrupt_file_makes_no_backup() {
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    cluster.ok("{ echo '#!/bin/sh'; head -c 300000 /dev/urandom | base64; } > large");
    cluster.submit("--hold large");
    cluster.ok("berth backup copy && cp copy sound");
    let largest = "$(ls -S \"$CLUSTER\"/data/ctl1/state-*/*.sst | head -n 1)";
    cluster.ok(&format!("printf '*****' | dd of={largest} bs=1 seek=100000 conv=notrunc"));
    assert_mentions(&cluster.fails("berth backup copy"), &["ctl1 cannot back up", "damaged"]);
    cluster.ok("cmp copy sound");
}
