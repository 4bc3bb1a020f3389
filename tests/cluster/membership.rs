//! Forming a cluster, and changing its members.

use std::fs;
use std::net::TcpListener;

use berth_model::Command;

use crate::controllers::THREE;
use crate::harness::{ADA, Cluster, assert_mentions, needs_root, wait_until};

#[test]
fn a_wiped_member_rejoins_under_a_new_id_and_can_lead() {
    let cluster = Cluster::up("--nodes 1");
    let job = cluster.submit("--hold --wrap true");
    // The first peer is the one that could mistake itself for a new cluster.
    let (before, cluster_id) = (cluster.member("ctl1").raft_id, cluster.status().cluster_id);
    cluster.kill("ctl1");
    fs::remove_dir_all(cluster.dir().join("data/ctl1")).unwrap();
    cluster.restart();
    cluster.wait_for_voters(&THREE);
    assert_ne!(cluster.member("ctl1").raft_id, before);

    cluster.ok("berth members lead ctl1");
    assert_eq!((cluster.leader().as_str(), cluster.status().cluster_id), ("ctl1", cluster_id));
    assert_eq!(cluster.job(&job, "%T"), "PENDING");
}

#[test]
fn an_empty_first_peer_forms_no_cluster_while_another_is_silent() {
    let cluster = Cluster::up("--nodes 1");
    let job = cluster.submit("--hold --wrap true");
    THREE.iter().for_each(|name| cluster.kill(name));
    let line = cluster.controller_line("ctl1", "empty", &[]);
    let line = line.replace(" --tls-dir", &format!(",ctl2={} --tls-dir", cluster.address("ctl2")));
    let empty = cluster.start_line(&line, "empty");
    cluster.wait_for_log("empty", "all peers must answer that they are empty");
    assert!(!cluster.log("empty").contains("forming"));
    drop(empty);
    cluster.restart();
    assert_eq!(cluster.job(&job, "%T"), "PENDING");
}

#[test]
fn a_first_peer_warns_while_its_list_omits_a_voter() {
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    assert!(!cluster.log("ctl1").contains("second cluster"));
    let _added = cluster.start_controller("ctl4", "ctl4", &["ctl1"]);
    cluster.wait_for_log("ctl1", "omits ctl4, so on an empty directory it could found a second cluster");
}

#[test]
fn three_become_five_and_three_again_without_losing_a_job() {
    let cluster = Cluster::up("--nodes 1");
    let submit = || cluster.submit("--hold --wrap true");
    let mut jobs = vec![submit()];
    let extras = ["ctl4", "ctl5"].map(|name| cluster.start_controller(name, name, &THREE));
    jobs.push(submit());
    cluster.wait_for_voters(&["ctl1", "ctl2", "ctl3", "ctl4", "ctl5"]);

    // Five stand the loss of two, and agents follow a redirect to a leader that they were not told of.
    cluster.kill("ctl1");
    cluster.kill("ctl2");
    cluster.ok("berth members lead ctl5");
    jobs.push(submit());
    assert_mentions(&cluster.fails("berth members remove ctl4"), &["2 of 4", "no majority"]);
    cluster.restart();
    cluster.wait_for_voters(&["ctl1", "ctl2", "ctl3", "ctl4", "ctl5"]);

    cluster.ok("berth members lead ctl5 && berth members remove ctl5");
    drop(extras);
    cluster.ok("berth members remove ctl4");
    cluster.wait_for_voters(&THREE);
    jobs.push(submit());
    assert_eq!(cluster.ok("squeue -h -S i -o %i"), jobs.join("\n"));
}

#[test]
fn a_removed_member_is_not_ready_and_rejoins_when_restarted() {
    let cluster = Cluster::up("--nodes 1");
    cluster.ok("berth members remove ctl3");
    cluster.wait_for_voters(&["ctl1", "ctl2"]);
    wait_until("ctl3 is not ready", || cluster.get("ctl3", "/readyz").0 == 503);
    cluster.stop("ctl3");
    cluster.restart();
    cluster.wait_for_voters(&THREE);
}

#[test]
fn a_learner_that_is_removed_while_it_asks_for_its_vote_stays_out() {
    let cluster = Cluster::up("--nodes 1");
    // It listens elsewhere than --peers says, so it never catches up.
    let line = cluster.controller_line("ctl4", "ctl4", &THREE);
    let listen = line.split_whitespace().skip_while(|&word| word != "--listen").nth(1).unwrap();
    let line = line.replacen(listen, "127.0.0.1:0", 1);
    let _learner = cluster.start_line(&line, "ctl4");
    cluster.wait_for_log("ctl4", "the leader has yet to bring it up to date");
    cluster.ok("berth members remove ctl4");
    cluster.wait_for_log("ctl4", "ctl4 has been removed");
    cluster.wait_for_voters(&THREE);
}

#[test]
fn silent_namesakes_are_removed_within_one_commands_patience() {
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    // Asked in turn, they would take 35 s of the command's 30.
    for number in 1..=7 {
        let data = format!("namesake{number}");
        let line = cluster.controller_line("ctl4", &data, &["ctl1"]);
        let _learner = cluster.start_line(&format!("{line} --advertise {}", silent.local_addr().unwrap()), &data);
        wait_until("it is recorded", || cluster.status().controllers.len() == 1 + number);
    }
    cluster.ok("berth members remove ctl4");
    cluster.wait_for_voters(&["ctl1"]);
}

#[test]
fn a_second_controller_cannot_take_a_running_ones_name() {
    let cluster = Cluster::up("--nodes 1 --controllers 3");
    let before = cluster.member("ctl3").raft_id;
    let _twin = cluster.start_controller("ctl3", "twin", &["ctl1", "ctl2"]);
    cluster.ok("berth members lead ctl1");
    cluster.wait_for_log("twin", "another running controller is named ctl3");
    assert_eq!(cluster.member("ctl3").raft_id, before);
}

#[test]
fn the_last_member_and_an_unknown_one_cannot_be_removed() {
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    assert_mentions(&cluster.fails("berth members remove ctl1"), &["no majority"]);
    assert_mentions(&cluster.fails("berth members lead ctl9"), &["ctl9", "they are ctl1"]);
    assert_mentions(&cluster.ok("berth members"), &["ctl1  leader    yes"]);
}

#[test]
fn an_ordinary_user_may_list_members_and_nothing_more() {
    needs_root!();
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    let ada = cluster.user(ADA);
    assert_mentions(&ada.ok("berth members"), &["ctl1"]);
    for line in ["berth members remove ctl1", "berth members lead ctl1", "berth backup copy", "scontrol reconfigure"] {
        assert_mentions(&ada.fails(line), &["SlurmUser"]);
    }
    assert!(!cluster.path("copy").exists());
}

#[test]
fn an_administrator_may_reconfigure_but_neither_back_up_nor_change_members() {
    needs_root!();
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    cluster.ok(&format!("sacctmgr -i add user {ADA} Account=root AdminLevel=Administrator"));
    let ada = cluster.user(ADA);
    ada.ok("scontrol reconfigure");
    for line in ["berth members remove ctl1", "berth members lead ctl1", "berth backup copy"] {
        assert_mentions(&ada.fails(line), &["only root and SlurmUser"]);
    }
}

#[test]
fn no_call_can_bring_its_own_definition() {
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    let refusal = cluster.client().command(Command::Configure(Box::default())).unwrap_err();
    assert_mentions(&refusal.detail, &["scontrol reconfigure"]);
}

#[test]
fn one_spool_holds_a_node_name_at_a_time() {
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    let line = format!(
        "exec berth-agent --node-name n1 --spool-dir $WORK/spool --socket $WORK/twin.sock --listen 127.0.0.1:0 \
         --controllers {} --tls-dir \"$CLUSTER\"/tls/agent",
        cluster.address("ctl1")
    );
    let _twin = cluster.start_line(&line, "twin");
    cluster.wait_for_log("twin", "another agent is connected as node n1");
    assert_eq!(
        cluster.ok("sbatch --quiet --wait -o where --wrap 'echo $BERTH_SOCKET' && cat where"),
        cluster.ok("echo \"$CLUSTER\"/run/n1.sock")
    );
}
