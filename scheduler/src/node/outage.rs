//! Taking nodes out of service and back.

use berth_model::{
    AttemptId, Identity, JobId, Node, NodeId, NodeTransition, NodeUpdate, Outage, Refusal, RefusalCode, Subject,
};

use crate::ledger::Ledger;
use crate::{access, job};

pub fn outage(ledger: &Ledger, reason: &str, by: &Identity) -> Outage {
    Outage { reason: reason.into(), by_user: by.user.clone(), by_uid: by.uid, since: ledger.now, not_responding: false }
}

/// The first cause stands, so that neither an admin's reason nor the fault that began it is overwritten.
pub fn drain_for_fault(ledger: &mut Ledger, id: NodeId, fault: &str) {
    let mut node = ledger.node(id);
    if node.drain.is_none() {
        node.drain = Some(outage(ledger, fault, &Identity::root()));
        ledger.remark(Subject::Node(node.def.name.clone()), format!("drained: {fault}"));
        ledger.put_node(node);
    }
}

/// Marks a node down, and gives up the attempts on it.
pub fn take_down(ledger: &mut Ledger, id: NodeId, outage: Outage) {
    let mut node = ledger.node(id);
    ledger.remark(Subject::Node(node.def.name.clone()), format!("set down by {}: {}", outage.by_user, outage.reason));
    let cause = format!("went down: {}", outage.reason);
    node.down = Some(outage);
    ledger.put_node(node);
    lose_jobs(ledger, id, &cause);
}

pub fn lose_jobs(ledger: &mut Ledger, node: NodeId, cause: &str) {
    let jobs: Vec<JobId> = ledger.state.jobs_on(node).map(|job| job.id).collect();
    jobs.into_iter().for_each(|id| job::lose_share(ledger, id, node, cause));
}

fn resolve(ledger: &Ledger, names: &[String]) -> Result<Vec<NodeId>, Refusal> {
    let unknown = |name| RefusalCode::InvalidNode.because(format!("there is no node {name:?}"));
    names.iter().map(|name| ledger.state.node_named(name).map(|node| node.id).ok_or_else(|| unknown(name))).collect()
}

/// Returns the attempts that were given up while their agent may still be running them.
pub fn update(
    ledger: &mut Ledger,
    caller: &Identity,
    names: &[String],
    update: &NodeUpdate,
) -> Result<Vec<(NodeId, AttemptId)>, Refusal> {
    access::require_admin(&ledger.state, caller, "change nodes")?;
    let nodes = resolve(ledger, names)?;
    let reason = update.reason.as_deref().filter(|reason| !reason.trim().is_empty());
    match update.state {
        Some(NodeTransition::Drain | NodeTransition::Down) if reason.is_none() => {
            return Err(RefusalCode::InvalidArgument.because("give a Reason= for draining a node or setting it down"));
        }
        Some(NodeTransition::Resume) if nodes.iter().all(|&id| ledger.state.node(id).outage().is_none()) => {
            return Err(RefusalCode::InvalidNodeState
                .because(format!("{} is neither drained nor down", ledger.state.host_list(nodes))));
        }
        _ => {}
    }
    let mut abandoned = Vec::new();
    for id in nodes {
        let (mut node, outage) = (ledger.node(id), reason.map(|reason| outage(ledger, reason, caller)));
        update.features.iter().for_each(|features| node.def.features.clone_from(features));
        node.def.weight = update.weight.unwrap_or(node.def.weight);
        let subject = Subject::Node(node.def.name.clone());
        match (update.state, outage.clone()) {
            (Some(NodeTransition::Drain), Some(outage)) => {
                ledger.remark(subject, format!("drained by {}: {}", caller.user, outage.reason));
                node.drain = Some(outage);
            }
            (Some(state @ (NodeTransition::Undrain | NodeTransition::Resume | NodeTransition::Idle)), _) => {
                ledger.remark(subject, format!("resumed by {}", caller.user));
                node.drain = None;
                node.down = node.down.filter(|_| state == NodeTransition::Undrain);
            }
            (None, Some(outage)) => {
                [&mut node.drain, &mut node.down].into_iter().flatten().for_each(|old| old.clone_from(&outage))
            }
            _ => {}
        }
        ledger.put_node(node);
        if let (Some(NodeTransition::Down), Some(outage)) = (update.state, outage) {
            abandoned.extend(ledger.state.jobs_on(id).map(|job| (id, job.attempt())));
            take_down(ledger, id, outage);
        }
    }
    Ok(abandoned)
}

pub fn delete(ledger: &mut Ledger, caller: &Identity, names: &[String]) -> Result<(), Refusal> {
    access::require_admin(&ledger.state, caller, "delete nodes")?;
    let nodes = resolve(ledger, names)?;
    for node in nodes.iter().map(|&id| ledger.state.node(id)) {
        let name = &node.def.name;
        if !node.dynamic {
            return Err(RefusalCode::InvalidNodeState
                .because(format!("{name} is in slurm.conf; remove it there and reconfigure")));
        } else if let Some(job) = ledger.state.jobs_on(node.id).next() {
            return Err(RefusalCode::NodesBusy.because(format!("job {} is running on {name}", job.reference())));
        }
    }
    for id in nodes {
        let node = Node { removed: true, ..ledger.node(id) };
        ledger.remark(Subject::Node(node.def.name.clone()), format!("deleted by {}", caller.user));
        ledger.put_node(node);
    }
    Ok(())
}
