//! SIGKILL leaves the page cache intact, so it cannot show that anything was synced. Holding the syncs back can.

use std::thread;
use std::time::Duration;

use berth_model::{Command, Reply};
use itertools::Itertools;

use crate::cluster::{CONTROLLERS, Cluster, NODES, Options, wait_until};
use crate::workload::job;

/// Far longer than a reply or a launch takes that does not wait.
const WHILE_HELD: Duration = Duration::from_millis(1500);

/// Submits a job while these hosts cannot sync. Says whether the reply came, and whether the script ran, meanwhile.
fn submit_while_held(cluster: &Cluster, held: &[&str]) -> (bool, bool) {
    let witness = cluster.path(&format!("ran-{}", held.join("-")));
    let submit = Command::Submit(job(&format!("touch '{}'", witness.display())));
    let mut client = cluster.client("login1");
    let dials = held.iter().map(|host| &cluster.host(host).dials).collect_vec();
    dials.iter().for_each(|dials| dials.hold_syncs());
    let submitter = thread::spawn(move || client.command(submit));
    wait_until(|| (dials.iter().any(|dials| dials.has_held_a_sync()) || witness.exists()).then_some(())).unwrap();
    thread::sleep(WHILE_HELD);
    let meanwhile = (submitter.is_finished(), witness.exists());

    dials.iter().for_each(|dials| dials.release_syncs());
    assert!(matches!(submitter.join().unwrap(), Ok(Reply::Submitted { .. })));
    wait_until(|| witness.exists().then_some(())).expect("the job runs once the disks do");
    meanwhile
}

#[test]
fn no_reply_or_launch_leaves_before_a_majority_has_synced() {
    let mut cluster = Cluster::start(Options::default());
    for held in CONTROLLERS.into_iter().combinations(2) {
        let leader = cluster.leader();
        assert_eq!(submit_while_held(&cluster, &held), (false, false), "{leader} leads, and {held:?} cannot sync");
        crate::replicas::wait_for_recovery(&mut cluster).unwrap();
    }
}

#[test]
fn no_script_starts_before_its_marker_is_synced() {
    let (_, ran) = submit_while_held(&Cluster::start(Options::default()), &NODES);
    assert!(!ran);
}
