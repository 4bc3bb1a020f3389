//! The keys of a partition, in `slurm.conf` and for `scontrol`.

use super::finding::{Finding, Verdict};
use super::key::{Applied, Key, apply, apply_all, restricting, unsupported};
use super::lines::Line;
use super::nodes::Nodes;
use super::value::{
    duration, has_word, hosts, limit, name, number, optional, positive, store, store_memory, words, yes_or_no,
};
use crate::text::time;
use crate::{AccessList, Memory, Partition, PreemptMode, Span};

pub(super) const KEYS: &[Key<Partition>] = &[
    Key::used("Nodes", |p, v| store(&mut p.nodes, if has_word(v, "ALL") { Ok(None) } else { hosts(v).map(Some) })),
    Key::used("Default", |p, v| store(&mut p.default, yes_or_no(v))),
    Key::used("State", |p, v| {
        store(&mut p.state, v.parse().map_err(|_| format!("{v:?} is none of UP, DOWN, DRAIN and INACTIVE")))
    }),
    Key::used("Hidden", |p, v| store(&mut p.hidden, yes_or_no(v))),
    Key::used("MaxTime", |p, v| match time::parse_minutes(v) {
        Ok(Span::ZERO) => Err("it would let no job start; State=DOWN does that, and UNLIMITED lifts the limit".into()),
        _ => store(&mut p.max_time, duration(v)),
    }),
    Key::used("DefaultTime", |p, v| {
        store(&mut p.default_time, if has_word(v, "NONE") { Ok(None) } else { duration(v).map(Some) })
    }),
    Key::used("MinNodes", |p, v| store(&mut p.min_nodes, number(v))),
    Key::used("MaxNodes", |p, v| store(&mut p.max_nodes, limit(v))),
    Key::used("DefMemPerCPU", |p, v| store_memory(&mut p.default_memory, v, Memory::PerCpu)),
    Key::used("DefMemPerNode", |p, v| store_memory(&mut p.default_memory, v, Memory::PerNode)),
    Key::used("DefMemPerGPU", |p, v| store_memory(&mut p.default_memory, v, Memory::PerGpu)),
    Key::used("MaxMemPerCPU", |p, v| store_memory(&mut p.max_memory, v, Memory::PerCpu)),
    Key::used("MaxMemPerNode", |p, v| store_memory(&mut p.max_memory, v, Memory::PerNode)),
    Key::used("DefCpuPerGPU", |p, v| store(&mut p.default_cpus_per_gpu, positive(v).map(Some))),
    Key::judged("OverSubscribe Shared", oversubscribe),
    Key::used("ReqResv", |p, v| store(&mut p.requires_reservation, yes_or_no(v))),
    Key::used("RootOnly", |p, v| store(&mut p.root_only, yes_or_no(v))),
    Key::used("DisableRootJobs", |p, v| store(&mut p.disable_root_jobs, yes_or_no(v))),
    Key::used("AllowGroups", |p, v| store(&mut p.groups, Ok(allow(v)))),
    Key::used("AllowAccounts", |p, v| allow_unless_denied(&mut p.accounts, v)),
    Key::used("DenyAccounts", |p, v| deny(&mut p.accounts, v)),
    Key::used("AllowQos", |p, v| allow_unless_denied(&mut p.qos_access, v)),
    Key::used("DenyQos", |p, v| deny(&mut p.qos_access, v)),
    Key::used("PriorityTier", |p, v| store(&mut p.priority_tier, number(v))),
    Key::used("PriorityJobFactor", |p, v| store(&mut p.priority_job_factor, number(v))),
    Key::used("Priority", |p, v| number(v).map(|both| (p.priority_tier, p.priority_job_factor) = (both, both))),
    Key::judged("AllocNodes", |_, v| match allow(v) {
        AccessList::Unset => Ok(Verdict::Used),
        _ => Ok(restricting("jobs may be submitted from any host of the cluster")),
    }),
    Key::used("QOS", |p, v| store(&mut p.qos, Ok(optional(&v.to_lowercase()).filter(|name| name != "n/a")))),
    Key::restricting("ExclusiveUser ExclusiveTopo", "users share nodes (OverSubscribe=EXCLUSIVE gives whole nodes)"),
    Key::restricting("MaxCPUsPerNode MaxCPUsPerSocket", "jobs may use all CPUs of a node"),
    Key::judged("PreemptMode", |p, v| super::policy::preempt_mode(p.preempt_mode.insert(PreemptMode::Off), v)),
    Key::used("GraceTime", |p, v| store(&mut p.grace_time, number::<u32>(v).map(|count| Span::seconds(count.into())))),
    Key::unsupported("TRESBillingWeights", "usage is counted in CPUs"),
    Key::unsupported("Alternate", "jobs for a closed partition are refused"),
    Key::unsupported("LLN SelectTypeParameters Topology", "nodes are chosen as in every other partition"),
    Key::unsupported("CpuBind", "tasks may use all of their job's CPUs"),
    Key::unsupported("OverTimeLimit", "jobs end at their limit"),
    Key::unsupported("SuspendTime SuspendTimeout ResumeTimeout PowerDownOnIdle", "power is not managed"),
];

pub(super) struct Partitions {
    pub all: Vec<Partition>,
    /// From `PartitionName=DEFAULT`.
    defaults: Partition,
}

impl Partitions {
    pub fn new(defaults: Partition) -> Partitions {
        Partitions { all: Vec::new(), defaults: Partition { nodes: Some(Vec::new()), ..defaults } }
    }

    pub fn define(&mut self, line: &Line, nodes: &Nodes, findings: &mut Vec<Finding>) -> Result<(), String> {
        let mut partition = Partition { name: name(&line.pairs[0].1)?.into(), ..self.defaults.clone() };
        apply_all(KEYS, &mut partition, &line.place, &line.pairs[1..], findings);
        if partition.name.eq_ignore_ascii_case("DEFAULT") {
            self.defaults = partition;
            return Ok(());
        }
        if self.all.iter().any(|other| other.name == partition.name) {
            return Err(format!("partition {} is defined twice; merge the two lines", partition.name));
        }
        if partition.max_nodes.is_some_and(|most| most < partition.min_nodes) {
            return Err("MinNodes is above MaxNodes, so no job could run".into());
        }
        partition.default_time = partition.default_time.map(|time| time.min(partition.max_time));
        partition.nodes = partition.nodes.map(|names| nodes.resolve(names)).transpose()?;
        self.all.iter_mut().for_each(|other| other.default &= !partition.default);
        self.all.push(partition);
        Ok(())
    }
}

/// Applies one argument of `scontrol create partition` or `scontrol update partition`. Unlike a file, which may be
/// shared with Slurm, a command is refused for anything that would have no effect.
pub fn set_partition_key(partition: &mut Partition, key: &str, value: &str) -> Result<(), String> {
    match apply(KEYS, partition, key, value) {
        (_, Verdict::Used | Verdict::NotNeeded(_)) => Ok(()),
        (key, Verdict::Unsupported(why) | Verdict::Unknown(why) | Verdict::Refused(why)) => {
            Err(format!("{}: {why}", key.escape_debug()))
        }
    }
}

fn oversubscribe(partition: &mut Partition, text: &str) -> Applied {
    partition.whole_nodes = text.eq_ignore_ascii_case("EXCLUSIVE");
    match text.to_ascii_uppercase().split_once(':').unwrap_or((&text.to_ascii_uppercase(), "")) {
        ("EXCLUSIVE" | "NO", "") | ("YES" | "FORCE", "1") => Ok(Verdict::Used),
        ("YES" | "FORCE", _) => Ok(unsupported("jobs share nodes, but never a CPU")),
        _ => Err(format!("{text:?} is none of NO, EXCLUSIVE, YES and FORCE")),
    }
}

fn allow(text: &str) -> AccessList {
    let names: Vec<String> = words(text).map(String::from).collect();
    if names.is_empty() || has_word(text, "ALL") { AccessList::Unset } else { AccessList::Allow(names) }
}

/// `ALL` leaves a deny list in force.
fn allow_unless_denied(list: &mut AccessList, text: &str) -> Result<(), String> {
    match (&list, allow(&text.to_lowercase())) {
        (AccessList::Deny(_), AccessList::Unset) => Ok(()),
        (_, allowed) => store(list, Ok(allowed)),
    }
}

/// Beside an allow list, it takes names off that list.
fn deny(list: &mut AccessList, text: &str) -> Result<(), String> {
    let names: Vec<String> = words(text).map(str::to_lowercase).collect();
    match list {
        AccessList::Allow(allowed) => allowed.retain(|name| !names.contains(name)),
        _ if names.is_empty() => *list = AccessList::Unset,
        _ => *list = AccessList::Deny(names),
    }
    Ok(())
}
