//! A pending job's priority. It is derived in the leader, and never logged.

use std::collections::HashMap;

use berth_model::{Factors, Job, PreemptBy, Span, Time};

use super::fair_tree::part;
use super::{Accounts, FairTree, qos_name, usage};
use crate::State;
use crate::placement::{Sizing, requested_limit};

/// Without weights, the priority of a job that has asked for nothing special. With them, the least of one that leads.
const MIDDLE: i64 = 1 << 31;
/// The factor for little work falls by the same step with each doubling of CPU-seconds, to zero after this many.
const WORK_DOUBLINGS: f64 = 40.0;

/// What priorities are worked out from. It is renewed every `PriorityCalcPeriod`, so that in between they stand still.
#[derive(Default)]
pub struct Standings {
    at: Time,
    /// By user, and then by account.
    fair_share: HashMap<String, HashMap<String, f64>>,
    cluster_cpus: u64,
    top_qos_priority: u32,
    top_job_factor: u16,
    /// The length of the longest chain of preemptions down from each QOS.
    heights: HashMap<String, u16>,
}

impl Standings {
    pub fn of(state: &State, now: Time) -> Standings {
        let (config, accounts) = (state.config(), &state.accounts);
        let mut standings = Standings {
            at: now,
            cluster_cpus: state.present_nodes().map(|node| u64::from(node.def.cpus)).sum(),
            top_qos_priority: accounts.qos.values().map(|qos| qos.priority).max().unwrap_or(0),
            top_job_factor: config.partitions.iter().map(|partition| partition.priority_job_factor).max().unwrap_or(0),
            ..Standings::default()
        };
        if config.policy.multifactor && config.policy.weights.fair_share > 0 {
            for ((account, user), standing) in FairTree::of(state, now).standings {
                if let Some((user, factor)) = user.zip(standing.factor) {
                    standings.fair_share.entry(user.into()).or_default().insert(account.into(), factor);
                }
            }
        }
        if config.policy.preempt_by == Some(PreemptBy::Qos) {
            accounts.qos.keys().for_each(|name| _ = standings.measure_height(accounts, name));
        }
        standings
    }

    /// A job is planned before all that it may preempt, or the job that it had displaced would take its place back.
    pub fn height(&self, job: &Job) -> u16 {
        self.heights.get(qos_name(job)).copied().unwrap_or(0)
    }

    fn measure_height(&mut self, accounts: &Accounts, name: &str) -> u16 {
        if !self.heights.contains_key(name) {
            let below = accounts.qos[name].preempts.iter().map(|lower| self.measure_height(accounts, lower) + 1);
            let height = below.max().unwrap_or(0);
            self.heights.insert(name.into(), height);
        }
        self.heights[name]
    }
}

fn age(state: &State, job: &Job) -> Span {
    (state.standings.at - job.begin).max(Span::ZERO)
}

pub fn factors(state: &State, job: &Job) -> Factors<f64> {
    let (config, standings) = (state.config(), &state.standings);
    let (account, user) = usage::payer(state, job);
    let cpus = Sizing::of(state, job).least_totals().cpus as f64;
    let size = part(cpus, standings.cluster_cpus as f64);
    let partitions = job.spec.partitions.iter().filter_map(|name| config.partition(name));
    let job_factor = partitions.map(|partition| partition.priority_job_factor).max().unwrap_or(0);
    let qos_priority = state.accounts.qos.get(qos_name(job)).map_or(0, |qos| qos.priority);
    let work = cpus * requested_limit(state, job).as_seconds() as f64;
    Factors {
        age: part(age(state, job).as_hours(), config.policy.max_age.as_hours()),
        // Someone who is not in the tree has used nothing.
        fair_share: standings.fair_share.get(user).and_then(|accounts| accounts.get(account)).copied().unwrap_or(1.0),
        size: if config.policy.favor_small { 1.0 - size } else { size },
        partition: part(job_factor.into(), standings.top_job_factor.into()),
        qos: part(qos_priority.into(), standings.top_qos_priority.into()),
        short: 1.0 - part(work.max(1.0).log2(), WORK_DOUBLINGS),
    }
}

/// Higher goes first, and the older of two equals. A held job has none.
pub fn priority(state: &State, job: &Job) -> u32 {
    let policy = &state.config().policy;
    let earned = || match age(state, job) {
        _ if !policy.multifactor => MIDDLE,
        age if age >= policy.lead_age => MIDDLE + age.as_seconds(),
        _ => {
            let terms = factors(state, job).terms().into_iter().zip(policy.weights.terms());
            let sum = terms.map(|(factor, weight)| factor * f64::from(weight)).sum::<f64>() as i64;
            if policy.lead_age == Span::UNLIMITED { sum } else { sum.min(MIDDLE - 1) }
        }
    };
    let own = || (earned() - i64::from(job.spec.nice)).clamp(1, u32::MAX.into()) as u32;
    if job.hold.is_some() { 0 } else { job.spec.priority.unwrap_or_else(own) }
}
