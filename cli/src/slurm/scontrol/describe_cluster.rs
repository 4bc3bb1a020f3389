//! The lines of `scontrol show node` and `scontrol show partition`.

use berth_model::text::time;
use berth_model::{AccessList, Memory, NodeRow, PartitionRow, Resources, Totals};
use itertools::Itertools;

use crate::slurm::clock;
use crate::slurm::node_state::{self, NodeState};
use crate::slurm::table::or_null;

pub fn node(row: &NodeRow) -> Vec<String> {
    let (def, agent) = (&row.node.def, row.node.agent.as_ref());
    let architecture = agent.map(|agent| format!("Arch={} ", agent.architecture)).unwrap_or_default();
    let version = agent.map(|agent| format!(" Version={}", agent.version)).unwrap_or_default();
    let (address, host) = node_state::address_and_host(row);
    let mut lines = vec![
        format!("NodeName={} {architecture}CoresPerSocket={} ", def.name, def.cores_per_socket),
        format!("CPUAlloc={} CPUEfctv={1} CPUTot={1} CPULoad=N/A", row.allocated.cpus, def.cpus),
        format!("AvailableFeatures={}", or_null(&def.features)),
        format!("ActiveFeatures={}", or_null(&def.features)),
        format!("Gres={}", or_null(&def.gpus)),
        format!("NodeAddr={address} NodeHostName={host}{version}"),
    ];
    lines.extend(agent.map(|agent| format!("OS={}", agent.os)));
    let state = NodeState::of(row).words().join("+");
    let [booted, started] = agent.map_or(["None".into(), "None".into()], |agent| {
        [agent.booted, agent.started].map(|time| clock::show(time).to_string())
    });
    lines.extend([
        format!(
            "RealMemory={} AllocMem={} FreeMem=N/A Sockets={} Boards=1",
            def.memory_mb, row.allocated.memory_mb, def.sockets
        ),
        format!(
            "State={state} ThreadsPerCore={} TmpDisk={} Weight={} Owner=N/A MCS_label=N/A",
            def.threads_per_core, def.tmp_disk_mb, def.weight
        ),
    ]);
    if !row.partitions.is_empty() {
        lines.push(format!("Partitions={} ", row.partitions.join(",")));
    }
    lines.extend([
        format!("BootTime={booted} SlurmdStartTime={started}"),
        format!("CfgTRES={}", tres(def.capacity(), &["node"])),
        format!("AllocTRES={}", tres(row.allocated, &["node", "billing", "cpu=0"])),
    ]);
    let outage = row.node.outage();
    lines.extend(outage.map(|it| format!("Reason={} [{}@{}]", it.reason, it.by_user, clock::show(it.since))));
    lines.extend(row.reservation.as_ref().map(|name| format!("ReservationName={name}")));
    lines
}

fn tres(resources: Resources, left_out: &[&str]) -> String {
    let all = Totals::of([resources]).to_string();
    all.split(',').filter(|entry| !left_out.iter().any(|start| entry.starts_with(start))).join(",")
}

pub fn partition(row: &PartitionRow) -> Vec<String> {
    let def = &row.partition;
    let yes_no = |yes| if yes { "YES" } else { "NO" };
    let [default, no_root, hidden, root_only, needs_reservation] =
        [def.default, def.disable_root_jobs, def.hidden, def.root_only, def.requires_reservation].map(yes_no);
    let default_time = def.default_time.map_or("NONE".into(), |span| time::duration(span).to_string());
    let max_nodes = def.max_nodes.map_or("UNLIMITED".into(), |most| most.to_string());
    let oversubscribe = if def.whole_nodes { "EXCLUSIVE" } else { "NO" };
    let (factor, tier) = (def.priority_job_factor, def.priority_tier);
    vec![
        format!("PartitionName={}", def.name),
        [access("Groups", &def.groups), access("Accounts", &def.accounts), access("Qos", &def.qos_access)].join(" "),
        format!("AllocNodes=ALL Default={default} QoS={}", def.qos.as_deref().unwrap_or("N/A")),
        format!(
            "DefaultTime={default_time} DisableRootJobs={no_root} ExclusiveUser=NO GraceTime={} Hidden={hidden}",
            def.grace_time.as_seconds()
        ),
        format!(
            "MaxNodes={max_nodes} MaxTime={} MinNodes={} LLN=NO MaxCPUsPerNode=UNLIMITED",
            time::duration(def.max_time),
            def.min_nodes
        ),
        format!("Nodes={}", or_null([&row.nodes])),
        format!(
            "PriorityJobFactor={factor} PriorityTier={tier} RootOnly={root_only} ReqResv={needs_reservation} \
             OverSubscribe={oversubscribe}"
        ),
        format!("OverTimeLimit=NONE PreemptMode={}", row.preempt_mode),
        format!(
            "State={} TotalCPUs={} TotalNodes={} SelectTypeParameters=NONE",
            def.state, row.totals.cpus, row.totals.nodes
        ),
        format!("JobDefaults={}", or_null(def.default_cpus_per_gpu.map(|cpus| format!("DefCpuPerGPU={cpus}")))),
        format!("Def{} Max{}", memory(def.default_memory), memory(def.max_memory)),
        format!("TRES={}", row.totals),
    ]
}

fn access(what: &str, list: &AccessList) -> String {
    match list {
        AccessList::Unset => format!("Allow{what}=ALL"),
        AccessList::Allow(names) => format!("Allow{what}={}", or_null(names)),
        AccessList::Deny(names) => format!("Deny{what}={}", or_null(names)),
    }
}

fn memory(limit: Option<Memory>) -> String {
    match limit {
        None | Some(Memory::PerNode(0)) => "MemPerNode=UNLIMITED".into(),
        Some(Memory::PerNode(size)) => format!("MemPerNode={size}"),
        Some(Memory::PerCpu(size)) => format!("MemPerCPU={size}"),
        Some(Memory::PerGpu(size)) => format!("MemPerGPU={size}"),
    }
}
