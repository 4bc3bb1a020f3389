//! What must come true by itself once the faults are over.

use std::time::Duration;

use berth_model::{Answer, Command, JobFilter, NodeTransition, NodeUpdate, Query};
use berth_protocol::{Client, ClusterStatus, ControllerRole};
use berth_raft_store::Store;
use itertools::Itertools;
use nix::sys::signal::Signal;

use crate::checker::{Breach, Violation};
use crate::cluster::{CONTROLLERS, Cluster, VIEWER, wait_until};

/// Each controller is a member once, has a vote and answers.
pub fn is_whole(status: &ClusterStatus) -> bool {
    let sound =
        |member: &&berth_protocol::ControllerStatus| member.responding && member.role != ControllerRole::Learner;
    status.controllers.len() == CONTROLLERS.len()
        && status.controllers.iter().filter(sound).map(|member| &member.name).eq(CONTROLLERS)
}

/// Until the controllers are whole and level, the nodes are back, and every job has finished.
pub fn wait_for_recovery(cluster: &mut Cluster) -> Result<(), Violation> {
    let mut client = cluster.client(VIEWER).with_timeout(Duration::from_secs(5));
    let mut last = Ok(());
    wait_until(|| {
        cluster.revive();
        last = look_for_rest(&mut client);
        last.is_ok().then_some(())
    });
    last.map_err(|cause| Breach::NoRecovery.by(cause.to_string()))
}

fn look_for_rest(client: &mut Client) -> anyhow::Result<()> {
    let status = client.status()?;
    anyhow::ensure!(is_whole(&status) && status.controllers.iter().all(|member| member.lag == 0), "{status:?}");
    let Answer::Cluster { nodes, .. } = client.query(Query::Cluster)? else { unreachable!() };
    for row in nodes {
        anyhow::ensure!(row.responding && row.node.down.is_none(), "{:?} is not back", row.node);
        if row.node.drain.is_some() {
            client.command(resume(&row.node.def.name))?;
        }
    }
    let query = Query::Jobs { filter: Box::new(JobFilter::default()), with_steps: false };
    let Answer::Jobs(rows) = client.query(query)? else { unreachable!() };
    let unfinished = rows.iter().find(|row| !row.state.is_final());
    unfinished.map_or(Ok(()), |row| Err(anyhow::anyhow!("{:?} has not finished, for {}", row.job, row.reason)))
}

/// What an administrator does for a node that has drained itself.
pub fn resume(node: &str) -> Command {
    let update = NodeUpdate { state: Some(NodeTransition::Idle), ..NodeUpdate::default() };
    Command::UpdateNodes { names: vec![node.into()], update }
}

/// Stops the controllers and hashes what is on their disks. The leader may log a purge just then, so it takes tries.
pub fn compare(cluster: &mut Cluster) -> Result<(), Violation> {
    for _ in 0..10 {
        // The leader goes last, or it would hand over, and its successor would log that.
        let leader = cluster.leader();
        let order = CONTROLLERS.into_iter().sorted_by_key(|name| *name == leader);
        order.for_each(|name| cluster.stop(name, Signal::SIGTERM));
        let hashes = CONTROLLERS.map(|name| Store::open(&cluster.state(name)).unwrap().0.hash().unwrap());
        if hashes.iter().map(|hash| hash.applied_index).all_equal() {
            return hashes.iter().all_equal().then_some(()).ok_or(Breach::Divergence.by(format!("{hashes:?}")));
        }
        CONTROLLERS.into_iter().for_each(|name| cluster.launch(name));
        wait_for_recovery(cluster)?;
    }
    Err(Breach::Divergence.by("the replicas never stopped at one and the same entry"))
}
