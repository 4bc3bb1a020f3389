//! Which limits apply to a job, and whether it stays within them.

use std::sync::Arc;

use berth_model::text::accounting::amount;
use berth_model::{
    Enforce, Job, Limit, LimitReason, Measure, Partition, Qos, QosFlags, Reason, Refusal, RefusalCode, Scope, Span,
    Totals,
};
use itertools::Itertools;

use super::qos_name;
use super::tally::{Holder, Load, holders};
use crate::State;
use crate::placement::{Placement, Sizing};

/// One limit, as it applies to a job.
#[derive(Clone)]
pub struct Bound {
    limit: Limit,
    most: u64,
    pub holder: Holder,
}

/// A placement comes to more than a limit leaves.
pub struct Excess {
    pub reason: Reason,
    /// How many nodes like its own the limits leave room for.
    pub nodes_with_room: u32,
}

pub fn are_enforced(state: &State) -> bool {
    state.config().policy.enforce.contains(Enforce::LIMITS)
}

impl Bound {
    fn is_of_qos(&self) -> bool {
        !matches!(self.holder, Holder::Account(_) | Holder::Member { .. })
    }

    pub fn reason(&self) -> Reason {
        Reason::Limit(LimitReason { limit: self.limit, of_qos: self.is_of_qos() })
    }

    fn used(&self, state: &State) -> u64 {
        if self.limit.scope == Scope::Job { 0 } else { state.tally.load(&self.holder).get(self.limit.measure) }
    }

    fn is_too_low_for(&self, need: &Load) -> bool {
        need.get(self.limit.measure) > self.most
    }

    /// How many more jobs with this need it lets in.
    fn room(&self, state: &State, need: &Load) -> u64 {
        match self.limit.scope {
            _ if self.is_too_low_for(need) => 0,
            Scope::Job => u64::MAX,
            _ => {
                self.most.saturating_sub(self.used(state)).checked_div(need.get(self.limit.measure)).unwrap_or(u64::MAX)
            }
        }
    }

    /// "the MaxJobsPerUser limit of QOS "high" for ada is 2".
    fn describe(&self) -> String {
        let owner = match &self.holder {
            Holder::Account(account) => format!("account {account:?}"),
            Holder::Member { account, user } => format!("{user} in account {account:?}"),
            Holder::Qos(qos) => format!("QOS {qos:?}"),
            Holder::QosUser { qos, user } => format!("QOS {qos:?} for {user}"),
            Holder::QosAccount { qos, account } => format!("QOS {qos:?} for account {account:?}"),
        };
        format!(
            "the {} limit of {owner} is {}",
            self.limit.name(self.is_of_qos()),
            amount(self.limit.measure, self.most)
        )
    }

    fn describe_excess(&self, need: &Load) -> String {
        let measure = self.limit.measure;
        let asked = match need.get(measure) {
            u64::MAX => "no limit".into(),
            asked => amount(measure, asked),
        };
        format!("{}, and the job asks for {asked}", self.describe())
    }
}

/// As in Slurm, the first to set a limit decides: the partition's QOS, the job's QOS, and then the association.
fn bounds(state: &State, job: &Job, partition: &Partition) -> Vec<Bound> {
    let (accounts, user) = (&state.accounts, &job.owner.user);
    let mut both = [partition.qos.as_deref(), Some(qos_name(job))].map(|name| accounts.qos.get(name?));
    if has_flag(both[1], QosFlags::OVER_PARTITION_QOS) {
        both.reverse();
    }
    let (account, mut bounds) = (job.spec.account.as_deref().unwrap_or_default(), Vec::<Bound>::new());
    for qos in both.into_iter().flatten() {
        for (&limit, &most) in &qos.limits {
            let holder = match (limit.scope, qos.name.clone()) {
                _ if bounds.iter().any(|earlier| earlier.limit == limit) => continue,
                (Scope::User, qos) => Holder::QosUser { qos, user: user.clone() },
                (Scope::Account, qos) => Holder::QosAccount { qos, account: account.into() },
                (Scope::Job | Scope::Group, qos) => Holder::Qos(qos),
            };
            bounds.push(Bound { limit, most, holder });
        }
    }
    for level in accounts.of_job(job).into_iter().flat_map(|association| accounts.chain(association)) {
        for (&limit, &most) in &level.limits {
            let is_group = limit.scope == Scope::Group;
            if !bounds.iter().any(|earlier| earlier.limit == limit && (earlier.is_of_qos() || !is_group)) {
                let holder = match level.user {
                    None if is_group => Holder::Account(level.account.clone()),
                    _ => Holder::Member { account: account.into(), user: user.clone() },
                };
                bounds.push(Bound { limit, most, holder });
            }
        }
    }
    bounds
}

fn has_flag(qos: Option<&Arc<Qos>>, flag: QosFlags) -> bool {
    qos.is_some_and(|qos| qos.flags.contains(flag))
}

fn partitions<'a>(state: &'a State, job: &'a Job) -> impl Iterator<Item = &'a Partition> {
    job.spec.partitions.iter().filter(|_| are_enforced(state)).filter_map(|name| state.config().partition(name))
}

pub fn all_bounds(state: &State, job: &Job) -> Vec<Bound> {
    partitions(state, job).flat_map(|partition| bounds(state, job, partition)).collect()
}

fn need(totals: Totals, time: Span) -> Load {
    let minutes = if time == Span::UNLIMITED { u64::MAX } else { (time.as_seconds() as u64).div_ceil(60) };
    Load::running(totals).with(Measure::WallMinutes, minutes)
}

fn least_need(state: &State, job: &Job, partition: &Partition) -> Load {
    let sizing = Sizing::in_partition(state, job, partition, u32::MAX);
    need(sizing.least_booked(state.inventory()), partition.limit_for(job.spec.time_limit))
}

/// How many jobs like this one may start in the partition, and the limit that says so.
fn tightest(state: &State, job: &Job, partition: &Partition, need: &Load) -> Option<(u64, Bound)> {
    let rooms = bounds(state, job, partition).into_iter().map(|bound| (bound.room(state, need), bound));
    rooms.min_by_key(|(room, bound)| (*room, !bound.is_too_low_for(need)))
}

/// The same in the partition where it is freest, or `None` if nothing limits it there.
fn freest(state: &State, job: &Job) -> Option<(u64, Bound)> {
    let each = partitions(state, job).map(|it| tightest(state, job, it, &least_need(state, job, it)));
    each.reduce(|best, next| best.zip(next).map(|(best, next)| if next.0 > best.0 { next } else { best }))?
}

/// How many jobs like this one the limits let start now.
pub fn headroom(state: &State, job: &Job) -> u64 {
    freest(state, job).map_or(u64::MAX, |(room, _)| room)
}

/// The limit that holds the job, even with the least that it could get.
pub fn holding(state: &State, job: &Job) -> Option<Reason> {
    freest(state, job).filter(|(room, _)| *room == 0).map(|(_, bound)| bound.reason())
}

/// Every start passes this. Whole nodes, or a range of nodes, can come to more than the least that a job needs.
pub fn check_placement(state: &State, job: &Job, partition: &Partition, placement: &Placement) -> Result<(), Excess> {
    if !are_enforced(state) {
        return Ok(());
    }
    let need = need(Totals::of(placement.shares.iter().map(|(_, amount, _)| *amount)), placement.time_limit);
    let Some((0, bound)) = tightest(state, job, partition, &need) else { return Ok(()) };
    let nodes_with_room = |bound: Bound| {
        let left = bound.most.saturating_sub(bound.used(state));
        left.saturating_mul(placement.shares.len() as u64).checked_div(need.get(bound.limit.measure))
    };
    let nodes = bounds(state, job, partition).into_iter().filter_map(nodes_with_room).min();
    Err(Excess { reason: bound.reason(), nodes_with_room: nodes.unwrap_or(0) as u32 })
}

/// What `berth why` says of a job that waits with a limit's reason.
pub fn explain(state: &State, job: &Job, reason: Reason) -> Option<String> {
    let each = partitions(state, job).flat_map(|partition| {
        let need = least_need(state, job, partition);
        bounds(state, job, partition).into_iter().map(move |bound| (bound, need))
    });
    let (bound, need) = each.filter(|(it, _)| it.reason() == reason).min_by_key(|(it, need)| it.room(state, need))?;
    let used = amount(bound.limit.measure, bound.used(state));
    Some(match bound.room(state, &need) {
        _ if bound.is_too_low_for(&need) => format!("{}; it must ask for less", bound.describe_excess(&need)),
        _ if bound.limit.scope == Scope::Job => {
            format!("{}, and the nodes that it would get come to more", bound.describe())
        }
        0 => format!("{}, and running jobs have {used}; it can start when enough of them have ended", bound.describe()),
        _ => format!(
            "{}, running jobs have {used}, and the nodes that it would get come to more than is left",
            bound.describe()
        ),
    })
}

/// Fits the time limit to `MaxWall` where the job allows that, and checks it. Returns what its owner should be told.
pub fn admit(state: &State, job: &mut Job) -> Result<Option<String>, Refusal> {
    if !are_enforced(state) {
        return Ok(None);
    }
    check_count(state, job)?;
    let walls = partitions(state, job).map(|partition| {
        let wall = bounds(state, job, partition).into_iter().find(|it| it.limit.measure == Measure::WallMinutes)?;
        let asked = partition.limit_for(job.spec.time_limit);
        Some(Span::minutes(wall.most.try_into().ok()?)).filter(|&wall| Span::ZERO < wall && wall < asked)
    });
    let wall = walls.collect::<Option<Vec<Span>>>().and_then(|walls| walls.into_iter().max());
    if wall.is_some_and(|wall| job.spec.time_min.map_or(job.spec.time_limit.is_none(), |least| least <= wall)) {
        Arc::make_mut(&mut job.spec).time_limit = wall;
    }

    let excesses = partitions(state, job).map(|partition| {
        let need = least_need(state, job, partition);
        let bound = bounds(state, job, partition).into_iter().find(|bound| bound.is_too_low_for(&need))?;
        let both = [partition.qos.as_deref(), Some(qos_name(job))].into_iter().flatten();
        let denies = both.map(|name| state.accounts.qos.get(name)).any(|qos| has_flag(qos, QosFlags::DENY_ON_LIMIT));
        Some((denies, format!("{}: {}", bound.reason(), bound.describe_excess(&need))))
    });
    match excesses.collect::<Option<Vec<_>>>().and_then(|excesses| excesses.into_iter().min()) {
        Some((true, excess)) => Err(RefusalCode::AccountingPolicy.because(excess)),
        Some((false, excess)) => Ok(Some(format!("{excess}; it waits until that changes"))),
        None => Ok(None),
    }
}

/// Whether the job may join the queue, or move to another account, QOS or partition in it.
pub fn check_count(state: &State, job: &Job) -> Result<(), Refusal> {
    let bounds =
        all_bounds(state, job).into_iter().filter(|it| it.limit.measure == Measure::SubmittedJobs).collect_vec();
    let old = state.job(job.id).filter(|old| !bounds.is_empty() && !old.is_finished());
    let counted_in = old.map(|old| holders(&state.accounts, state.config(), old)).unwrap_or_default();
    let need = Load::default().with(Measure::SubmittedJobs, job.task_count());
    match bounds.iter().find(|bound| !counted_in.contains(&bound.holder) && bound.room(state, &need) == 0) {
        Some(bound) => Err(RefusalCode::AccountingPolicy.because(format!(
            "{}: {}, and {} more would exceed it; wait until some have ended",
            bound.reason(),
            bound.describe(),
            job.task_count()
        ))),
        None => Ok(()),
    }
}
