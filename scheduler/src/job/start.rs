//! Turning a placement into an attempt.

use berth_model::{JobId, MailEvents, NodeId, Resources, Run, Share, SharePhase, Span, Usage};

use super::{array, mail, orders};
use crate::State;
use crate::ledger::Ledger;
use crate::placement::Placement;

/// Starts a pending job, or the first pending task of an array.
pub fn start(ledger: &mut Ledger, id: JobId, placement: Placement) {
    let first_task = ledger.state.jobs[&id].array.as_ref().and_then(|array| array.tasks.first());
    let mut job = match first_task {
        Some(index) => array::take_task(ledger, id, index),
        None => ledger.job(id),
    };
    let state = &ledger.state;
    let shares = placement.shares.iter().map(|&(node, resources, tasks)| Share {
        node,
        spool: state.node(node).agent.as_ref().expect("a node in service has registered").spool,
        resources,
        tasks,
        gpu_mask: pick_gpus(state, node, resources),
        phase: SharePhase::Preparing,
    });
    let within = placement.booking.within;
    job.attempts += 1;
    job.run = Some(Box::new(Run {
        shares: shares.collect(),
        partition: placement.partition,
        reservation: within.map(|id| (id, state.reservations[&id].name.clone())),
        time_limit: placement.time_limit,
        cutoff: placement.cutoff,
        placed: ledger.now,
        launched: None,
        prolog_started: None,
        started: None,
        epilog_started: None,
        released: None,
        usage: Usage::default(),
        earlier_hook_time: within
            .and_then(|id| state.occurrences.get(&id))
            .map_or(Span::ZERO, |occurrence| occurrence.hook_time),
        mailed_percent: 0,
        preemption: None,
    }));
    let id = job.id;
    if job.array.as_ref().is_none_or(|array| array.tasks.first() == Some(array.extent.min))
        || job.spec.mail_events.contains(MailEvents::ARRAY_TASKS)
    {
        mail::send(ledger, &job, MailEvents::BEGIN, "Began");
    }
    ledger.put_job(job);
    orders::send_all(ledger, id);
}

/// The lowest free GPU numbers of each kind.
fn pick_gpus(state: &State, node: NodeId, wanted: Resources) -> u64 {
    if wanted.gpu_count() == 0 {
        return 0;
    }
    let taken = state.shares_on(node).fold(0, |mask, (_, share)| mask | share.gpu_mask);
    let (mut first, mut mask) = (0, 0);
    for (group, count) in state.node(node).def.gpus.iter().zip(wanted.gpus) {
        let free = (first..first + group.count).map(|number| 1u64 << number).filter(|bit| taken & bit == 0);
        mask |= free.take(count as usize).sum::<u64>();
        first += group.count;
    }
    mask
}
