//! Taking in what an agent says of an attempt. Reports are cumulative, so hearing one twice changes nothing.

use std::sync::Arc;

use berth_model::{End, Event, Finish, Job, NodeId, Order, Outcome, Report, SharePhase, Time};

use super::end::{conclude, ending, fail_on_node, preempted};
use super::{dependency, orders};
use crate::ledger::Ledger;
use crate::node;

#[derive(Clone, Copy, PartialEq)]
pub enum Heard {
    Expected,
    /// The leader has given this attempt up, and it is still on the node.
    Stray,
}

pub fn hear(ledger: &mut Ledger, node: NodeId, report: Report) -> Heard {
    let attempt = report.attempt;
    let job = ledger.state.job(attempt.job).filter(|job| job.attempts == attempt.number);
    let held = |job: &Arc<Job>| {
        let run = job.live_run()?;
        run.position(node).filter(|&position| run.shares[position].phase != SharePhase::Released)
    };
    let position = job.and_then(held);
    if let Some(position) = position {
        if let Some(fault) = &report.node_fault {
            node::drain_for_fault(ledger, node, fault);
        }
        record(ledger, position, &report);
    }
    match (report.released, position) {
        (Some(_), _) => ledger.order(node, Order::Forget(attempt)),
        (None, None) => return Heard::Stray,
        (None, Some(_)) => {}
    }
    Heard::Expected
}

fn record(ledger: &mut Ledger, position: usize, report: &Report) {
    let before = ledger.state.jobs[&report.attempt.job].clone();
    let (mut job, now) = (Job::clone(&before), ledger.now);
    let Some(run) = job.run.as_deref_mut() else { return };
    let placed = run.placed;
    let local = |time: Time| (now - (report.sent - time)).clamp(placed, now);

    let phase = match report {
        Report { released: Some(_), .. } => SharePhase::Released,
        Report { epilog_started: Some(_), .. } => SharePhase::Epilog,
        Report { started: Some(_), .. } => SharePhase::Ready,
        _ => SharePhase::Preparing,
    };
    let was_waiting = orders::waits_for_other_nodes(&ledger.state, run);
    run.shares[position].phase = run.shares[position].phase.max(phase);
    let others_now_ready = was_waiting && !orders::waits_for_other_nodes(&ledger.state, run);
    let newly_started = position == 0 && run.started.is_none() && report.started.is_some();
    if position == 0 {
        run.launched = run.launched.or(Some(local(report.launched)));
        run.prolog_started = run.prolog_started.or(report.prolog_started.map(local));
        run.started = run.started.or(report.started.map(local));
        run.epilog_started = run.epilog_started.or(report.epilog_started.map(local));
    }
    if phase == SharePhase::Released {
        run.usage.user_cpu += report.usage.user_cpu;
        run.usage.system_cpu += report.usage.system_cpu;
        run.usage.peak_memory_kb = run.usage.peak_memory_kb.max(report.usage.peak_memory_kb);
    }
    for step in &report.steps {
        let mut step = step.clone();
        step.started = local(step.started);
        step.end.iter_mut().for_each(|end| end.at = local(end.at));
        ledger.file(Event::Step(Arc::new(step)));
    }

    // A release without an end is the answer to a Terminate for an attempt that never reached the node.
    let finish = report.ended.clone().or(report.released.map(|at| (at, Finish::Lost)));
    let newly_ended =
        finish.is_some_and(|(at, finish)| take_end(ledger, &mut job, position, local(at), finish, report));
    if job != *before {
        let id = job.id;
        conclude(ledger, job, newly_ended);
        if others_now_ready && !newly_ended {
            orders::send_order(ledger, id, 0);
        }
        if newly_started {
            dependency::pass_on(ledger, &ledger.state.jobs[&id].clone());
        }
    }
}

/// Returns whether this ends the job.
fn take_end(ledger: &Ledger, job: &mut Job, position: usize, at: Time, finish: Finish, report: &Report) -> bool {
    let script_was_held_back =
        job.run.as_ref().is_some_and(|run| run.launched.is_none()) && ledger.state.config().agent.has_hooks();
    match (&mut job.end, finish) {
        // The script or `srun` saw only that a task failed; its node knows why.
        (Some(end), Finish::Ran { outcome: Outcome::OutOfMemory, detail, .. }) if end.outcome == Outcome::Failed => {
            (end.outcome, end.detail) = (Outcome::OutOfMemory, detail);
        }
        (Some(end), Finish::Ran { exit, .. }) if position == 0 && !job.spec.interactive => end.exit = exit,
        (Some(_), _) => {}
        (None, Finish::Ran { outcome, exit, detail }) => {
            let end = preempted(ledger, job).unwrap_or(End { at, outcome, exit, detail, requeue: false });
            job.end = Some(Box::new(End { at, exit, ..end }));
            return true;
        }
        (None, Finish::NotStarted) if position == 0 || script_was_held_back => {
            let cause = report.node_fault.clone().unwrap_or_else(|| "its node could not launch it".into());
            job.end = Some(Box::new(End { requeue: true, ..ending(ledger, Outcome::NodeFailed, Some(cause)) }));
            return true;
        }
        (None, Finish::NotStarted) => return fail_on_node(ledger, job, position, "could not launch it"),
        (None, Finish::Lost) => return fail_on_node(ledger, job, position, "lost it, through a reboot or a crash"),
    }
    false
}
