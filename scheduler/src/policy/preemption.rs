//! Which running job a pending one may displace, and what becomes of it.

use berth_model::{
    Job, JobId, Order, Partition, PreemptBy, PreemptMode, Preemption, Reservation, ReservationId, SignalTarget, Span,
    Subject,
};

use super::qos_name;
use crate::State;
use crate::ledger::Ledger;
use crate::timeline::Calendar;

const SIGTERM: i32 = 15;

#[derive(Clone, Copy)]
pub struct Terms {
    mode: PreemptMode,
    grace: Span,
    /// What tells it that its grace time has begun.
    signal: (i32, SignalTarget),
}

/// Whether the job's `--signal=R:` lets it onto the reservation's nodes, until a job of the reservation wants them.
fn is_guest_of(job: &Job, reservation: &Reservation) -> bool {
    let warning = job.spec.warning.filter(|warning| warning.yields_to_reservation && job.spec.reservations.is_empty());
    warning.zip(reservation.max_start_delay).is_some_and(|(warning, delay)| warning.before_end <= delay)
}

pub fn may_be_guest(job: &Job) -> bool {
    job.spec.warning.is_some_and(|warning| warning.yields_to_reservation)
}

pub fn hosts(calendar: &Calendar, job: &Job) -> Vec<ReservationId> {
    let reservations = calendar.entries().take_while(|_| may_be_guest(job)).map(|entry| &entry.reservation);
    reservations.filter(|reservation| is_guest_of(job, reservation)).map(|reservation| reservation.id).collect()
}

fn top_tier<'a>(state: &'a State, job: &Job) -> Option<&'a Partition> {
    let partitions = job.spec.partitions.iter().rev().filter_map(|name| state.config().partition(name));
    partitions.max_by_key(|partition| partition.priority_tier)
}

/// The job as it may be placed in others' stead, or `None` if it can displace nobody.
pub fn claimant(state: &State, job: &Job) -> Option<Job> {
    let mut claimant = job.clone();
    let has_rank = match state.config().policy.preempt_by {
        Some(PreemptBy::Qos) => state.standings.height(job) > 0,
        Some(PreemptBy::PartitionTier) => {
            let top = top_tier(state, job)?;
            let is_top =
                |name: &String| state.config().partition(name).is_some_and(|it| it.priority_tier == top.priority_tier);
            std::sync::Arc::make_mut(&mut claimant.spec).partitions.retain(is_top);
            state.config().partitions.iter().any(|other| other.priority_tier < top.priority_tier)
        }
        None => false,
    };
    (has_rank || !job.spec.reservations.is_empty()).then_some(claimant)
}

pub fn terms(state: &State, job: &Job, victim: &Job) -> Option<Terms> {
    let (policy, run) = (&state.config().policy, victim.live_run()?);
    let mut reservations = job.spec.reservations.iter().filter_map(|name| state.reservation_named(name));
    if run.reservation.is_none() && reservations.any(|reservation| is_guest_of(victim, reservation)) {
        let warning = victim.spec.warning?;
        let target = if warning.batch_only { SignalTarget::Batch } else { SignalTarget::Steps };
        let mode = if policy.preempt_mode == PreemptMode::Cancel { PreemptMode::Cancel } else { PreemptMode::Requeue };
        return Some(Terms { mode, grace: warning.before_end, signal: (warning.signal, target) });
    }
    // A reservation's jobs come first in the queue, so one that an outsider had displaced would be back at once.
    if !victim.spec.reservations.is_empty() && job.spec.reservations.is_empty() {
        return None;
    }
    let (mode, grace) = match policy.preempt_by? {
        PreemptBy::Qos => {
            let [own, lower] = [job, victim].map(|job| state.accounts.qos.get(qos_name(job)));
            let lower = lower.filter(|lower| own.is_some_and(|own| own.preempts.contains(&lower.name)))?;
            (lower.preempt_mode, lower.grace_time)
        }
        PreemptBy::PartitionTier => {
            let tier = top_tier(state, job)?.priority_tier;
            let lower = state.config().partition(&run.partition).filter(|lower| lower.priority_tier < tier)?;
            (lower.preempt_mode, lower.grace_time)
        }
    };
    let mode = mode.unwrap_or(policy.preempt_mode);
    (mode != PreemptMode::Off).then_some(Terms { mode, grace, signal: (SIGTERM, SignalTarget::Steps) })
}

/// Starts the victim's grace time. Its end is in the record, so a new leader keeps to it.
pub fn give_notice(ledger: &mut Ledger, victim: JobId, terms: Terms) {
    let mut job = ledger.job(victim);
    let requeue = terms.mode == PreemptMode::Requeue && crate::job::may_requeue(ledger, &job);
    let attempt = job.attempt();
    let Some(run) = job.run.as_deref_mut() else { return };
    let at = ledger.now + if run.started.is_some() { terms.grace } else { Span::ZERO };
    run.preemption = Some(Preemption { at, requeue });
    if ledger.now < at {
        ledger.order(run.shares[0].node, Order::Signal { attempt, signal: terms.signal.0, target: terms.signal.1 });
        ledger.remark(Subject::Job(victim), format!("chosen for preemption at {}", ledger.state.show(at)));
    }
    ledger.put_job(job);
}
