//! What jobs cost in fair share: CPU-seconds, which fade with a half-life.

use std::collections::BTreeMap;
use std::f64::consts::LN_2;
use std::sync::Arc;

use berth_model::{AccessList, Consumption, Job, Payer, ROOT, Record, Reservation, Span, Time};

use super::qos_name;
use crate::State;
use crate::ledger::Ledger;

/// The account and user that pay. Naming another's account must not spend its share, so a non-member pays in the root.
pub fn payer<'a>(state: &'a State, job: &'a Job) -> (&'a str, &'a str) {
    (state.accounts.of_job(job).map_or(ROOT, |association| &association.account), &job.owner.user)
}

/// Books an attempt that has given back its nodes. The record goes into the log entry that ends the job.
pub fn charge(ledger: &mut Ledger, job: &Job) {
    let (state, now) = (&ledger.state, ledger.now);
    if is_counted(state, job) {
        let (account, user) = payer(state, job);
        let key = (account.to_owned(), user.to_owned());
        let earlier = state.accounts.consumption.get(&key).map_or(0.0, |old| faded(state, old, now));
        let amount = earlier + cost(state, job, now);
        ledger.put(Record::Consumption(Arc::new(Consumption { account: key.0, user: key.1, amount, at: now })));
    }
}

/// By account and user, with what running jobs have used so far.
pub fn at(state: &State, now: Time) -> BTreeMap<(&str, &str), f64> {
    let booked = state.accounts.consumption.values();
    let mut usage: BTreeMap<_, _> = booked.map(|it| ((&*it.account, &*it.user), faded(state, it, now))).collect();
    for job in state.live_jobs().filter(|job| is_counted(state, job)) {
        *usage.entry(payer(state, job)).or_default() += cost(state, job, now);
    }
    usage
}

fn is_counted(state: &State, job: &Job) -> bool {
    state.config().policy.multifactor || state.accounts.of_job(job).is_some()
}

fn half_lives(state: &State, span: Span) -> f64 {
    span.as_hours() / state.config().policy.half_life.as_hours()
}

fn faded(state: &State, consumption: &Consumption, now: Time) -> f64 {
    consumption.amount * (-half_lives(state, now - consumption.at)).exp2()
}

/// Each second of the run has faded since, so the sum does not depend on when or how often it is taken.
fn cost(state: &State, job: &Job, now: Time) -> f64 {
    let Some((run, started)) = job.run.as_ref().and_then(|run| Some((run, run.started?))) else { return 0.0 };
    let ended = job.end.as_ref().map_or(now, |end| end.at).max(started);
    let half_life = state.config().policy.half_life.as_hours() * 3600.0;
    let seconds = -(-half_lives(state, ended - started) * LN_2).exp_m1() * half_life / LN_2;
    let factor = state.accounts.qos.get(qos_name(job)).map_or(1.0, |qos| qos.usage_factor);
    run.totals().cpus as f64 * factor * seconds * (-half_lives(state, now - ended)).exp2()
}

/// Idle reserved time falls in equal parts on the users that a reservation names, or else on its accounts.
pub fn payers(state: &State, reservation: &Reservation) -> Vec<Payer> {
    let allowed = |list: &AccessList| if let AccessList::Allow(names) = list { names.clone() } else { Vec::new() };
    let (users, accounts) = (allowed(&reservation.access.users), allowed(&reservation.access.accounts));
    let of_user = |user: &String| {
        let mut own = state.accounts.memberships(user).map(|association| &association.account);
        let listed = own.find(|own| state.accounts.lineage(own).any(|name| accounts.iter().any(|it| it == name)));
        let default = state.accounts.users.get(user).map(|user| &user.default_account);
        Payer { account: listed.or(default).filter(|_| state.accounts.are_in_use()).cloned(), user: Some(user.clone()) }
    };
    match (&users[..], &accounts[..]) {
        ([], []) => vec![Payer::default()],
        ([], _) => accounts.iter().map(|account| Payer { account: Some(account.clone()), user: None }).collect(),
        _ => users.iter().map(of_user).collect(),
    }
}
