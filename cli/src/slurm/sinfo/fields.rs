//! The columns of `sinfo`.

use std::rc::Rc;

use berth_model::text::hostlist;
use berth_model::{AccessList, NodeDef, NodeRow, Outage, Partition, PartitionRow, Span};
use itertools::Itertools;

use crate::slurm::node_state::{self, NodeState};
use crate::slurm::table::{Fields, NOT_APPLICABLE, Value, field, number, or_null, shown, text};

/// The nodes of one line.
pub struct Group {
    pub partition: Rc<PartitionRow>,
    /// In natural order.
    pub nodes: Vec<Rc<NodeRow>>,
}

/// These add up over a line's nodes, so they never split it.
pub const SUMMED: &[&str] = &["NodeList", "Nodes", "NodeAI", "NodeAIOT", "CPUsState"];
/// These show the least value and a `+`, and split a line only under `--exact`.
pub const RANGED: &[&str] = &["CPUs", "Memory", "Disk", "Weight", "Sockets", "Cores", "Threads", "SocketCoreThread"];

const UNKNOWN: Value<'static> = Value::Unset("Unknown");
const NONE_HERE: Value<'static> = Value::Unset("n/a");

pub const NODES: Fields<Group> = Fields {
    complaint: |name| format!("Invalid node format specification: {name}"),
    all: &[
        field("%a Available", "AVAIL", |it| {
            shown(it.def().state.to_string().to_lowercase().replace("inactive", "inact"))
        }),
        field("%b Features_Act", "ACTIVE_FEATURES", |it| it.first(|row| or_null(&row.node.def.features))),
        field("%c CPUs", "CPUS", |it| it.least(|node| node.cpus.into())),
        field("%d Disk", "TMP_DISK", |it| it.least(|node| node.tmp_disk_mb)),
        field("%e FreeMem", "FREE_MEM", |_| NOT_APPLICABLE),
        field("%f Features", "AVAIL_FEATURES", |it| it.first(|row| or_null(&row.node.def.features))),
        field("%g Groups", "GROUPS", |it| match &it.def().groups {
            AccessList::Allow(groups) => or_null(groups),
            _ => text("all"),
        }),
        field("%h OverSubscribe", "OVERSUBSCRIBE", |it| text(if it.def().whole_nodes { "EXCLUSIVE" } else { "NO" })),
        field("%i Reservation", "RESERVATION", |it| {
            it.first(|row| text(row.reservation.as_deref().unwrap_or_default()))
        }),
        field("%l Time", "TIMELIMIT", |it| limit(it.def().max_time)),
        field("%m Memory", "MEMORY", |it| it.least(|node| node.memory_mb.into())),
        field("%n NodeHost", "HOSTNAMES", |it| it.first(|row| text(node_state::address_and_host(row).1))),
        field("%o NodeAddr", "NODE_ADDR", |it| it.first(|row| text(node_state::address_and_host(row).0))),
        field("%p PriorityTier", "PRIO_TIER", |it| number(it.def().priority_tier)),
        field("%r Root", "ROOT", |it| text(if it.def().root_only { "yes" } else { "no" })),
        field("%s Size", "JOB_SIZE", |it| {
            let most = it.def().max_nodes.map_or(text("infinite"), number);
            shown(format_args!("{}-{most}", it.def().min_nodes.max(1)))
        }),
        field("%t StateCompact", "STATE", |it| it.first(|row| shown(&NodeState::of(row).summary()[0]))),
        field("%u User", "USER", |it| it.outage().map_or(UNKNOWN, |outage| text(&outage.by_user))),
        field("%v Version", "VERSION", |it| {
            it.first(|row| row.node.agent.as_ref().map_or(NOT_APPLICABLE, |agent| text(&agent.version)))
        }),
        field("%w Weight", "WEIGHT", |it| it.least(|node| node.weight.into())),
        field("%z SocketCoreThread", "S:C:T", |it| {
            let parts: [fn(&NodeDef) -> u32; 3] = [|n| n.sockets, |n| n.cores_per_socket, |n| n.threads_per_core];
            shown(parts.iter().map(|part| it.least(|node| part(node).into())).format(":"))
        }),
        field("%A NodeAI", "NODES(A/I)", |it| shown(it.count(node_use)[..2].iter().format("/"))),
        field("%B MaxCPUsPerNode", "MAX_CPUS_PER_NODE", |_| text("UNLIMITED")),
        field("%C CPUsState", "CPUS(A/I/O/T)", |it| shown(it.count(cpu_use).iter().format("/"))),
        field("%D Nodes", "NODES", |it| number(it.nodes.len())),
        field("%E Reason", "REASON", |it| it.outage().map_or(Value::Unset("none"), |outage| text(&outage.reason))),
        field("%F NodeAIOT", "NODES(A/I/O/T)", |it| shown(it.count(node_use).iter().format("/"))),
        field("%G Gres", "GRES", |it| it.first(|row| or_null(&row.node.def.gpus))),
        field("%H Timestamp", "TIMESTAMP", |it| it.outage().map_or(UNKNOWN, |outage| Value::Time(outage.since))),
        field("%I PriorityJobFactor", "PRIO_JOB_FACTOR", |it| number(it.def().priority_job_factor)),
        field("%L DefaultTime", "DEFAULTTIME", |it| it.def().default_time.map_or(NONE_HERE, limit)),
        field("%N NodeList", "NODELIST", |it| shown(hostlist::compress(it.nodes.iter().map(|row| &row.node.def.name)))),
        field("%O CPUsLoad", "CPU_LOAD", |_| NOT_APPLICABLE),
        field("%P Partition", "PARTITION", |it| {
            shown(format_args!("{}{}", it.def().name, if it.def().default { "*" } else { "" }))
        }),
        field("%R PartitionName", "PARTITION", |it| text(&it.def().name)),
        field("%S AllocNodes", "ALLOCNODES", |_| text("all")),
        field("%T StateLong", "STATE", |it| it.first(|row| shown(&NodeState::of(row).summary()[1]))),
        field("%U UserLong", "USER", |it| {
            it.outage().map_or(UNKNOWN, |outage| shown(format_args!("{}({})", outage.by_user, outage.by_uid)))
        }),
        field("%V Cluster", "CLUSTER", |_| NOT_APPLICABLE),
        field("%X Sockets", "SOCKETS", |it| it.least(|node| node.sockets.into())),
        field("%Y Cores", "CORES", |it| it.least(|node| node.cores_per_socket.into())),
        field("%Z Threads", "THREADS", |it| it.least(|node| node.threads_per_core.into())),
        field("AllocMem", "ALLOCMEM", |it| it.first(|row| number(row.allocated.memory_mb))),
        field("GresUsed", "GRES_USED", |it| it.first(|row| or_null(node_state::used_gpus(row)))),
        field("StateComplete", "STATECOMPLETE", |it| {
            it.first(|row| shown(NodeState::of(row).words().join("+").to_lowercase()))
        }),
    ],
};

impl Group {
    fn def(&self) -> &Partition {
        &self.partition.partition
    }

    /// For what all the nodes have in common.
    fn first<'a>(&'a self, get: impl Fn(&'a NodeRow) -> Value<'a>) -> Value<'a> {
        self.nodes.first().map_or(NONE_HERE, |row| get(row))
    }

    fn outage(&self) -> Option<&Outage> {
        self.nodes.first()?.node.outage()
    }

    fn least(&self, get: impl Fn(&NodeDef) -> u64) -> Value<'static> {
        match self.nodes.iter().map(|row| get(&row.node.def)).minmax().into_option().unwrap_or_default() {
            (least, most) if least == most => number(least),
            (least, _) => shown(format_args!("{least}+")),
        }
    }

    /// Allocated, idle, other and total, from each node's allocated and total amounts.
    fn count(&self, amounts: fn(&NodeRow) -> (u64, u64)) -> [u64; 4] {
        self.nodes.iter().fold([0; 4], |mut sums, row| {
            let (allocated, total) = amounts(row);
            sums[0] += allocated;
            sums[if row.node.in_service() { 1 } else { 2 }] += total.saturating_sub(allocated);
            sums[3] += total;
            sums
        })
    }
}

fn node_use(row: &NodeRow) -> (u64, u64) {
    (NodeState::of(row).is_busy().into(), 1)
}

fn cpu_use(row: &NodeRow) -> (u64, u64) {
    (row.allocated.cpus.max(0) as u64, row.node.def.cpus.into())
}

fn limit(span: Span) -> Value<'static> {
    if span == Span::UNLIMITED { Value::Unset("infinite") } else { Value::ShortSpan(span) }
}
