//! What this leader knows of the agents' connections. It is not replicated: agents tell each new leader afresh.

use std::collections::{BTreeSet, HashSet};

use berth_model::{
    AttemptId, EpilogBlocks, Identity, JobId, Node, NodeDef, NodeId, NodeSet, Order, Outage, Refusal, RefusalCode,
    Registration, Report, SharePhase, Span, Stop, Subject, Time,
};

use super::outage::{drain_for_fault, lose_jobs, outage, take_down};
use crate::alarms::Alarms;
use crate::job::{self, Heard};
use crate::ledger::Ledger;
use crate::{State, configure};

#[derive(Default)]
pub struct Links {
    pub connected: NodeSet,
    /// When each silent node is judged.
    timeouts: Alarms<NodeId>,
    /// Attempts that were given up but are still on a node. It takes no work until they are dead.
    strays: BTreeSet<(NodeId, AttemptId)>,
}

impl Links {
    /// A new leader gives every agent a full timeout to reconnect.
    pub fn new(ledger: &Ledger) -> Links {
        let mut links = Links::default();
        ledger.state.nodes.keys().for_each(|&node| links.disconnect(ledger, node));
        links
    }

    pub fn disconnect(&mut self, ledger: &Ledger, node: NodeId) {
        self.connected.remove(node);
        self.start_timeout(ledger, node);
    }

    /// Also for a node that is resumed while its agent is still silent.
    pub fn start_timeout(&mut self, ledger: &Ledger, node: NodeId) {
        let timeout = ledger.state.config().agent_timeout;
        if timeout > Span::ZERO && !self.connected.contains(node) && self.timeouts.get(&node) == Time::NEVER {
            self.timeouts.set(node, ledger.now + timeout);
        }
    }

    pub fn next_deadline(&self) -> Time {
        self.timeouts.next()
    }

    pub fn judge_silent_nodes(&mut self, ledger: &mut Ledger) {
        while let Some(id) = self.timeouts.pop_due(ledger.now) {
            let node = ledger.state.node(id);
            if node.agent.is_some() && node.down.is_none() && !node.removed {
                take_down(
                    ledger,
                    id,
                    Outage { not_responding: true, ..outage(ledger, "Not responding", &Identity::root()) },
                );
            }
        }
    }

    /// The nodes in service that can take no job just now.
    pub fn unready(&self, state: &State) -> NodeSet {
        let mut unready = state.in_service.clone();
        unready.subtract(&self.connected);
        self.strays.iter().for_each(|(node, _)| unready.insert(*node));
        let agent = &state.config().agent;
        if agent.epilog_blocks == EpilogBlocks::Node && !agent.epilog.is_empty() {
            let completing = state.completing_jobs().filter_map(|job| job.live_run());
            completing.flat_map(|run| run.held_shares()).for_each(|share| unready.insert(share.node));
        }
        unready
    }

    pub fn abandon(&mut self, ledger: &mut Ledger, node: NodeId, attempt: AttemptId) {
        // Once for each connection: the agent answers the order with a report, which would bring the order again.
        if self.strays.insert((node, attempt)) {
            ledger.order(node, Order::Terminate { attempt, why: Stop::NodeFailure });
        }
    }

    pub fn hear(&mut self, ledger: &mut Ledger, node: NodeId, report: Report) {
        let attempt = report.attempt;
        match job::hear(ledger, node, report) {
            Heard::Stray => self.abandon(ledger, node, attempt),
            Heard::Expected => _ = self.strays.remove(&(node, attempt)),
        }
    }

    /// Reconciles the node's jobs with what its agent has.
    pub fn register(&mut self, ledger: &mut Ledger, registration: Registration) -> Result<NodeId, Refusal> {
        let Registration { detected, info, reports } = registration;
        let before = match ledger.state.node_named(&detected.name) {
            Some(node) => Node::clone(node),
            None => new_dynamic_node(&ledger.state, &detected)?,
        };
        let (id, name) = (before.id, detected.name.clone());
        let new_spool = before.agent.as_ref().is_some_and(|old| old.spool != info.spool);
        if new_spool && self.connected.contains(id) {
            return Err(RefusalCode::InvalidNode.because(format!("another agent is connected as node {name}")));
        }

        // An agent also registers after every election, which must not undo an administrator's word.
        let restarted = before.agent.as_ref().is_some_and(|old| old.started != info.started);
        let mut node = Node { agent: Some(info), ..before.clone() };
        if node.dynamic && restarted && ledger.state.jobs_on(id).next().is_none() {
            configure::check_node(&detected)?;
            node.def = NodeDef { weight: node.def.weight, ..detected.clone() };
        }
        let returns = |down: &mut Outage| match ledger.state.config().return_to_service {
            0 => false,
            1 => down.not_responding,
            _ => down.not_responding || restarted,
        };
        if node.down.take_if(returns).is_some() {
            ledger.remark(Subject::Node(name), "back in service: its agent answers again");
        }
        let shortfall = shortfall(&node.def, &detected).filter(|_| !ledger.state.config().agent.pretend_resources);
        if node != before {
            ledger.put_node(node);
        }
        shortfall.iter().for_each(|shortfall| drain_for_fault(ledger, id, shortfall));
        self.connected.insert(id);
        self.timeouts.set(id, Time::NEVER);
        self.strays.retain(|(node, _)| *node != id);
        // They would reach the new connection, though their attempts may have been given up since. The others are sent again.
        ledger.withdraw_launches(id);
        if new_spool {
            lose_jobs(ledger, id, "came back with a new spool directory");
        }

        let in_spool: HashSet<AttemptId> = reports.iter().map(|report| report.attempt).collect();
        reports.into_iter().for_each(|report| self.hear(ledger, id, report));
        let jobs: Vec<JobId> = ledger.state.jobs_on(id).map(|job| job.id).collect();
        jobs.into_iter().for_each(|job| reconcile(ledger, id, job, &in_spool));
        Ok(id)
    }
}

fn reconcile(ledger: &mut Ledger, node: NodeId, id: JobId, in_spool: &HashSet<AttemptId>) {
    let job = ledger.state.jobs[&id].clone();
    let Some((run, position)) = job.live_run().and_then(|run| Some((run, run.position(node)?))) else { return };
    let preparing = run.shares[position].phase == SharePhase::Preparing;
    if !in_spool.contains(&job.attempt()) && (!preparing || (position == 0 && run.launched.is_some())) {
        return job::lose_share(ledger, id, node, "no longer has it in its spool");
    }
    job::send_order(ledger, id, position);
    if preparing && job.end.is_none() && in_spool.contains(&job.attempt()) {
        ledger.order(node, Order::Limit { attempt: job.attempt(), limits: job::limits(run, ledger.now) });
    }
}

fn new_dynamic_node(state: &State, detected: &NodeDef) -> Result<Node, Refusal> {
    let (name, most) = (&detected.name, state.config().max_node_count);
    if state.present_nodes().count() >= most as usize {
        return Err(RefusalCode::InvalidNode.because(format!(
            "node {name} is not in slurm.conf, and MaxNodeCount={most} leaves no room for it to register"
        )));
    }
    configure::check_node(detected)?;
    Ok(Node { dynamic: true, ..configure::new_node(state, detected) })
}

fn shortfall(configured: &NodeDef, detected: &NodeDef) -> Option<String> {
    let amounts = [("CPUs", configured.cpus, detected.cpus), ("RealMemory", configured.memory_mb, detected.memory_mb)];
    let (what, wanted, found) = amounts.into_iter().find(|(_, wanted, found)| found < wanted)?;
    Some(format!("Low {what}: the host has {found}, and slurm.conf says {wanted}"))
}
