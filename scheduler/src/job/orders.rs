//! What a job's agents should be doing. It follows from the job's record alone, so it can be said again at any time.

use std::sync::Arc;

use berth_model::text::hostlist::compress_counts;
use berth_model::{End, Job, JobId, Launch, Limits, Order, Outcome, Peer, Run, SharePhase, Stop, Time};

use crate::State;
use crate::ledger::Ledger;

pub fn send_all(ledger: &mut Ledger, id: JobId) {
    let count = ledger.state.jobs[&id].run.as_ref().map_or(0, |run| run.shares.len());
    send(ledger, id, 0..count);
}

/// Tells the agent at one position of the allocation.
pub fn send_order(ledger: &mut Ledger, id: JobId, position: usize) {
    send(ledger, id, position..position + 1);
}

fn send(ledger: &mut Ledger, id: JobId, positions: std::ops::Range<usize>) {
    let job = ledger.state.jobs[&id].clone();
    let Some(run) = job.live_run() else { return };
    let (attempt, mut template) = (job.attempt(), None);
    for position in positions {
        let share = &run.shares[position];
        let order = match (&job.end, share.phase) {
            (_, SharePhase::Released | SharePhase::Epilog) => continue,
            (Some(end), _) => Order::Terminate { attempt, why: why_it_stops(end) },
            (None, SharePhase::Ready) => Order::Limit { attempt, limits: limits(run, ledger.now) },
            (None, SharePhase::Preparing) if position == 0 && waits_for_other_nodes(&ledger.state, run) => continue,
            (None, SharePhase::Preparing) => {
                let template: &Launch = template.get_or_insert_with(|| launch(&ledger.state, &job, run, ledger.now));
                let peers = if position == 0 { peers(&ledger.state, run) } else { Vec::new() };
                Order::Launch(Box::new(Launch {
                    position: position as u32,
                    share: share.clone(),
                    peers,
                    ..template.clone()
                }))
            }
        };
        ledger.order(share.node, order);
    }
}

/// The script must not start until the other nodes are past their prologs, and past the epilogs that those wait for.
pub fn waits_for_other_nodes(state: &State, run: &Run) -> bool {
    state.config().agent.has_hooks() && run.shares[1..].iter().any(|share| share.phase == SharePhase::Preparing)
}

pub fn limits(run: &Run, now: Time) -> Limits {
    Limits { time_limit: run.time_limit, cutoff_in: run.cutoff - now }
}

fn why_it_stops(end: &End) -> Stop {
    match end.outcome {
        Outcome::NodeFailed => Stop::NodeFailure,
        Outcome::Preempted => Stop::Preempted,
        _ if end.requeue => Stop::Requeued,
        Outcome::Cancelled { .. } | Outcome::DependencyFailed => Stop::Cancelled,
        Outcome::Timeout | Outcome::Deadline => Stop::TimeLimit,
        Outcome::Completed | Outcome::Failed | Outcome::LaunchFailed | Outcome::OutOfMemory => Stop::Finished,
    }
}

fn launch(state: &State, job: &Job, run: &Run, now: Time) -> Launch {
    Launch {
        attempt: job.attempt(),
        job: Arc::new(Job { run: None, ..job.clone() }),
        partition: run.partition.clone(),
        reservation: run.reservation.as_ref().map(|(_, name)| name.clone()),
        limits: limits(run, now),
        position: 0,
        share: run.shares[0].clone(),
        node_list: state.host_list(run.shares.iter().map(|share| share.node)),
        node_count: run.shares.len() as u32,
        cpus_per_node: compress_counts(run.shares.iter().map(|share| share.resources.cpus as u32)),
        tasks_per_node: compress_counts(run.shares.iter().map(|share| share.tasks)),
        peers: Vec::new(),
    }
}

fn peers(state: &State, run: &Run) -> Vec<Peer> {
    let peers = run.shares.iter().map(|share| {
        let node = state.node(share.node);
        let address = node.agent.as_ref().map(|agent| agent.address.clone()).unwrap_or_default();
        Peer { name: node.def.name.clone(), address, share: share.clone() }
    });
    peers.collect()
}
