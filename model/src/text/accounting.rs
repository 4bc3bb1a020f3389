//! The settings of `sacctmgr`, on its command line and in its dump files.

use itertools::Itertools;

use super::pairs::{Pair, lookup};
use super::{TextError, TextResult, comma_list, parse_number, resources, time};
use crate::{AdminLevel, Limit, LimitSet, Measure, Op, QosFlags, Scope, Setting, Span, TRES};

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Parent,
    Description,
    Organization,
    Shares,
    Qos,
    DefaultQos,
    RawUsage,
    DefaultAccount,
    AdminLevel,
    Priority,
    Flags,
    UsageFactor,
    Preempt,
    PreemptMode,
    GraceTime,
    Count(Scope, Measure),
    Tres(Scope),
    Unsupported,
}

/// Slurm's spellings, with blanks between them.
const KEYS: &[(&str, Key)] = &[
    ("Parent", Key::Parent),
    ("Description", Key::Description),
    ("Organization", Key::Organization),
    ("Fairshare Shares", Key::Shares),
    ("QOS QosLevel", Key::Qos),
    ("DefaultQOS DefQOS", Key::DefaultQos),
    ("RawUsage", Key::RawUsage),
    ("DefaultAccount", Key::DefaultAccount),
    ("AdminLevel", Key::AdminLevel),
    ("Priority", Key::Priority),
    ("Flags", Key::Flags),
    ("UsageFactor", Key::UsageFactor),
    ("Preempt", Key::Preempt),
    ("PreemptMode", Key::PreemptMode),
    ("GraceTime", Key::GraceTime),
    ("GrpJobs", Key::Count(Scope::Group, Measure::RunningJobs)),
    ("GrpSubmitJobs", Key::Count(Scope::Group, Measure::SubmittedJobs)),
    ("GrpCPUs", Key::Count(Scope::Group, Measure::Cpus)),
    ("GrpNodes", Key::Count(Scope::Group, Measure::Nodes)),
    ("GrpMemory", Key::Count(Scope::Group, Measure::Megabytes)),
    ("GrpTRES", Key::Tres(Scope::Group)),
    ("MaxJobs MaxJobsPerUser MaxJobsPU", Key::Count(Scope::User, Measure::RunningJobs)),
    (
        "MaxSubmit MaxSubmitJobs MaxSubmitJobsPerUser MaxSubmitJobsPU MaxSubmitPU",
        Key::Count(Scope::User, Measure::SubmittedJobs),
    ),
    ("MaxCPUsPerUser", Key::Count(Scope::User, Measure::Cpus)),
    ("MaxNodesPerUser", Key::Count(Scope::User, Measure::Nodes)),
    ("MaxTRESPerUser MaxTRESPU", Key::Tres(Scope::User)),
    ("MaxJobsPerAccount MaxJobsPA", Key::Count(Scope::Account, Measure::RunningJobs)),
    ("MaxSubmitJobsPerAccount MaxSubmitJobsPA MaxSubmitPA", Key::Count(Scope::Account, Measure::SubmittedJobs)),
    ("MaxTRESPerAccount MaxTRESPA", Key::Tres(Scope::Account)),
    ("MaxWallDurationPerJob", Key::Count(Scope::Job, Measure::WallMinutes)),
    ("MaxCPUs MaxCPUsPerJob", Key::Count(Scope::Job, Measure::Cpus)),
    ("MaxNodes MaxNodesPerJob", Key::Count(Scope::Job, Measure::Nodes)),
    ("MaxTRES MaxTRESPerJob MaxTRESPJ", Key::Tres(Scope::Job)),
    (
        "GrpTRESMins GrpTRESRunMins GrpCPUMins GrpCPURunMins GrpWall GrpJobsAccrue MaxJobsAccrue MaxJobsAccruePerUser \
         MaxJobsAccruePerAccount MaxTRESMins MaxTRESMinsPerJob MaxCPUMinsPerJob MaxTRESPerNode MinTRES MinTRESPerJob \
         MinPrioThreshold UsageThreshold LimitFactor PreemptExemptTime Partition Partitions Coordinator DefaultWCKey \
         WCKeys",
        Key::Unsupported,
    ),
];

pub const QOS_FLAGS: &[(&str, QosFlags)] =
    &[("DenyOnLimit", QosFlags::DENY_ON_LIMIT), ("OverPartQOS", QosFlags::OVER_PARTITION_QOS)];

const ADMIN_LEVELS: &[(&str, AdminLevel)] = &[
    ("None", AdminLevel::None),
    ("Operator", AdminLevel::Operator),
    ("Administrator", AdminLevel::Administrator),
    ("SuperUser", AdminLevel::Administrator),
];

/// How Slurm writes `Fairshare=parent` in a dump.
const PARENT_SHARES: &str = "2147483647";

/// One pair may set several limits.
pub fn parse_setting(pair: &Pair) -> TextResult<Vec<Setting>> {
    let spellings = KEYS.iter().flat_map(|(names, key)| names.split(' ').map(|name| (name, *key))).collect_vec();
    let key = lookup(&pair.key, &spellings, "setting")?;
    let text = if matches!(key, Key::Qos | Key::Preempt | Key::Flags) { pair.operand() } else { pair.assigned() }?;
    parse_value(key, pair.op, text).map_err(|error| pair.blame(error))
}

fn parse_value(key: Key, op: Op, text: &str) -> TextResult<Vec<Setting>> {
    let (lower, cleared) = (text.to_lowercase(), text.is_empty() || text == "-1");
    Ok(vec![match key {
        Key::Parent => Setting::Parent(lower),
        Key::Description => Setting::Description(text.into()),
        Key::Organization => Setting::Organization(text.into()),
        Key::Shares if lower == "parent" || text == PARENT_SHARES => Setting::Shares(None),
        Key::Shares => Setting::Shares(Some(if cleared { 1 } else { parse_number(text)? })),
        Key::Qos => Setting::Qos(list_changes(op, &lower)),
        Key::DefaultQos => Setting::DefaultQos((!cleared).then_some(lower)),
        Key::RawUsage if text == "0" => Setting::ForgetUsage,
        Key::RawUsage => return Err(TextError::expected(text, "0; usage can only be reset")),
        Key::DefaultAccount => Setting::DefaultAccount(lower),
        Key::AdminLevel => Setting::AdminLevel(lookup(text, ADMIN_LEVELS, "level")?),
        Key::Priority => Setting::Priority(if cleared { 0 } else { parse_number(text)? }),
        Key::Flags => {
            let flags = comma_list(text).filter(|_| !cleared).map(|word| lookup(word, QOS_FLAGS, "QOS flag"));
            Setting::Flags(op, flags.try_collect()?)
        }
        Key::UsageFactor if cleared => Setting::UsageFactor(1.0),
        Key::UsageFactor => Setting::UsageFactor(text.parse().map_err(|_| TextError::expected(text, "a number"))?),
        Key::Preempt => Setting::Preempts(list_changes(op, &lower)),
        Key::PreemptMode if cleared || lower == "cluster" => Setting::PreemptMode(None),
        Key::PreemptMode => Setting::PreemptMode(Some(
            text.parse().map_err(|_| TextError::expected(text, "cancel, requeue, off or cluster"))?,
        )),
        Key::GraceTime if text.contains(':') => Setting::GraceTime(time::parse_duration(text)?),
        Key::GraceTime => {
            Setting::GraceTime(Span::seconds(if cleared { 0 } else { parse_number::<u32>(text)?.into() }))
        }
        Key::Count(scope, measure) => limit(scope, measure, text)?,
        Key::Tres(scope) if cleared => return TRES.iter().map(|(_, measure)| limit(scope, *measure, "")).collect(),
        Key::Tres(scope) => {
            let entries = comma_list(text).map(|entry| {
                let amount = Pair::from_word(entry);
                limit(scope, lookup(&amount.key, &TRES, "resource")?, amount.assigned()?)
            });
            return entries.collect();
        }
        Key::Unsupported if cleared => return Ok(Vec::new()),
        Key::Unsupported => return Err(TextError("not supported; leave it out to go without it".into())),
    }])
}

fn limit(scope: Scope, measure: Measure, text: &str) -> TextResult<Setting> {
    let most = match measure {
        _ if text.is_empty() || text == "-1" || text.eq_ignore_ascii_case("unlimited") => None,
        Measure::WallMinutes => Some(time::parse_minutes(text)?.as_seconds() as u64 / 60),
        Measure::Megabytes => Some(resources::parse_megabytes(text)?),
        _ => Some(resources::parse_count(text)?.into()),
    };
    Ok(Setting::Limit(Limit { scope, measure }, most))
}

/// A sign on a name goes before the operator of the pair.
fn list_changes(op: Op, text: &str) -> Vec<(Op, String)> {
    let change = |entry: &str| match (entry.strip_prefix('+'), entry.strip_prefix('-')) {
        (Some(name), _) => (Op::Add, name.into()),
        (_, Some(name)) => (Op::Remove, name.into()),
        _ => (op, entry.into()),
    };
    comma_list(text).filter(|entry| *entry != "-1").map(change).collect()
}

/// `4`, `01:00:00`, `cpu=4` or `mem=2G`.
pub fn amount(measure: Measure, amount: u64) -> String {
    match (measure, TRES.iter().find(|(_, known)| *known == measure)) {
        (Measure::WallMinutes, _) => time::duration(Span::minutes(amount.try_into().unwrap_or(i64::MAX))).to_string(),
        (Measure::Megabytes, _) => format!("mem={}", resources::megabytes(amount)),
        (_, Some((name, _))) => format!("{name}={amount}"),
        (_, None) => amount.to_string(),
    }
}

/// The `TRES` limits of one scope, as `cpu=4,mem=2G`.
pub fn tres(limits: &LimitSet, scope: Scope) -> String {
    let set = TRES.iter().filter_map(|&(_, measure)| Some(amount(measure, *limits.get(&Limit { scope, measure })?)));
    set.collect_vec().join(",")
}
