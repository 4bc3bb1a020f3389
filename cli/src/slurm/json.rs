//! `--json`, with the key names and shapes of Slurm 23.11 for the fields that Berth has.

use std::rc::Rc;

use berth_model::text::hostlist;
use berth_model::{
    AccessList, Exit, GpusPer, JobRow, LicenseRow, Memory, NodeRow, PartitionRow, ReservationRow, Span, Time, Totals,
};
use itertools::Itertools;
use serde_json::{Value, json};

use super::console::{Outcome, Output};
use super::job_facts::{self as facts, StepRow};
use super::node_state::{self, NodeState};
use super::options::SLURM_VERSION;
use super::scontrol::{access_names, reservation_flags};
use crate::json::terminal_safe;

pub fn write_list(out: &mut Output, key: &str, mut items: impl Iterator<Item = Value>) -> Outcome {
    write_lists(out, [(key, &mut items)])
}

/// An item to a line, so that a long list is never in memory as a whole.
pub fn write_lists<const N: usize>(out: &mut Output, lists: [(&str, &mut dyn Iterator<Item = Value>); N]) -> Outcome {
    let meta = json!({"slurm": {"release": SLURM_VERSION}, "berth": {"release": env!("CARGO_PKG_VERSION")}});
    write!(out, "{{\"meta\":{meta},\"errors\":[],\"warnings\":[]")?;
    for (key, items) in lists {
        write!(out, ",\"{key}\":[")?;
        for (index, item) in items.enumerate() {
            write!(out, "{}\n{}", if index == 0 { "" } else { "," }, terminal_safe(item.to_string()))?;
        }
        write!(out, "\n]")?;
    }
    writeln!(out, "}}")
}

/// Slurm's form of a number that may be unset or infinite.
fn optional(number: Option<impl Into<i128>>) -> Value {
    let number = number.map(Into::into);
    json!({"set": number.is_some(), "infinite": false, "number": number.unwrap_or(0)})
}

fn infinite() -> Value {
    json!({"set": false, "infinite": true, "number": 0})
}

fn time(time: Option<Time>) -> Value {
    if time == Some(Time::NEVER) { infinite() } else { optional(time.map(Time::unix)) }
}

fn minutes(span: Option<Span>) -> Value {
    if span == Some(Span::UNLIMITED) { infinite() } else { optional(span.map(|span| span.as_seconds() / 60)) }
}

fn joined(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    items.into_iter().join(",")
}

fn exit_code(exit: Exit) -> Value {
    let status = match exit {
        Exit { signal: 1.., .. } => "SIGNALED",
        Exit { code: 1.., .. } => "ERROR",
        _ => "SUCCESS",
    };
    let signal = optional(Some(exit.signal).filter(|&signal| signal > 0));
    json!({"status": [status], "return_code": optional(Some(exit.code)), "signal": {"id": signal}})
}

fn tres(totals: Totals) -> Value {
    let counts = [
        ("cpu", "", totals.cpus),
        ("mem", "", totals.memory_mb),
        ("node", "", totals.nodes.into()),
        ("gres", "gpu", totals.gpus.into()),
    ];
    let present = counts.into_iter().filter(|&(.., count)| count > 0);
    present.map(|(kind, name, count)| json!({"type": kind, "name": name, "count": count})).collect()
}

fn merged<const N: usize>(parts: [Value; N]) -> Value {
    let entries = |part| if let Value::Object(entries) = part { Some(entries) } else { None };
    parts.into_iter().filter_map(entries).flatten().collect()
}

/// As `squeue` and `scontrol` show it.
pub fn job(row: &JobRow) -> Value {
    let (job, spec, shape) = (&row.job, &row.job.spec, &row.job.spec.shape);
    let array = job.array.as_deref();
    let [stdin, stdout, stderr] = facts::streams(row);
    let memory =
        |kind: fn(u64) -> Memory| Some(facts::min_memory(job)).filter(|&size| shape.memory == Some(kind(size)));
    let identity = json!({
        "job_id": job.id.0,
        "name": spec.name,
        "array_job_id": optional(Some(array.map_or(0, |array| array.array_id.0))),
        "array_task_id": optional(array.filter(|array| array.tasks.len() == 1).and_then(|array| array.tasks.first())),
        "array_task_string": joined(array.filter(|array| array.tasks.len() > 1).map(facts::task_indexes)),
        "array_max_tasks": optional(array.and_then(|array| array.throttle)),
        "user_id": job.owner.uid,
        "user_name": job.owner.user,
        "group_id": job.owner.gid,
        "group_name": job.owner.group,
        "account": joined(&spec.account),
        "qos": joined(&spec.qos),
        "partition": job.shown_partition(),
        "resv_name": joined(facts::reservations(job)),
        "comment": joined(&spec.comment),
        "wckey": joined(&spec.wckey),
        "batch_flag": !spec.interactive,
        "command": joined(&spec.command),
        "current_working_directory": spec.work_dir,
        "standard_input": stdin,
        "standard_output": stdout,
        "standard_error": stderr,
    });
    let progress = json!({
        "job_state": [row.state.to_string()],
        "state_reason": row.reason.to_string(),
        "dependency": job.dependency.to_string(),
        "hold": job.hold.is_some(),
        "priority": optional(Some(row.priority)),
        "nice": spec.nice,
        "restart_cnt": job.restarts,
        "exit_code": exit_code(facts::exit(job)),
        "submit_time": time(Some(job.submitted)),
        "eligible_time": time(facts::eligible(job)),
        "start_time": time(facts::start(row)),
        "end_time": time(facts::end(row)),
        "deadline": time(job.deadline),
        "time_limit": minutes(Some(row.time_limit)),
        "time_minimum": minutes(spec.time_min),
    });
    let resources = json!({
        "nodes": row.nodes,
        "batch_host": joined(row.batch_host.as_ref().map(|(name, _)| name)),
        "scheduled_nodes": joined(row.planned.as_ref().map(|planned| &planned.nodes)),
        "required_nodes": hostlist::compress(&shape.required_nodes),
        "excluded_nodes": hostlist::compress(&shape.excluded_nodes),
        "node_count": optional(Some(row.totals.nodes)),
        "cpus": optional(Some(row.totals.cpus)),
        "tasks": optional(Some(row.tasks)),
        "cpus_per_task": optional(shape.cpus_per_task.or(Some(1))),
        "memory_per_node": optional(memory(Memory::PerNode)),
        "memory_per_cpu": optional(memory(Memory::PerCpu)),
        "features": joined(&shape.constraint),
        "licenses": joined(&shape.licenses),
        "tres_req_str": row.totals.to_string(),
        "tres_alloc_str": joined(job.run.as_ref().map(|_| row.totals)),
        "tres_per_job": joined(facts::gpus_per(job, GpusPer::Job)),
        "tres_per_node": joined(facts::gpus_per(job, GpusPer::Node)),
        "tres_per_task": joined(facts::gpus_per(job, GpusPer::Task)),
    });
    merged([identity, progress, resources])
}

/// As `sacct` shows it.
pub fn accounted_job(state: &str, row: &Rc<JobRow>) -> Value {
    let (job, spec) = (&row.job, &row.job.spec);
    let array = job.array.as_deref();
    let unix = |time: Option<Time>| time.map_or(0, Time::unix);
    json!({
        "job_id": job.id.0,
        "name": spec.name,
        "array": {
            "job_id": array.map_or(0, |array| array.array_id.0),
            "task_id": optional(array.filter(|array| array.tasks.len() == 1).and_then(|array| array.tasks.first())),
            "task": joined(array.filter(|array| array.tasks.len() > 1).map(facts::task_indexes)),
        },
        "user": job.owner.user,
        "group": job.owner.group,
        "account": joined(&spec.account),
        "qos": joined(&spec.qos),
        "partition": job.shown_partition(),
        "reservation": {"name": joined(facts::reservations(job))},
        "comment": {"job": joined(&spec.comment)},
        "state": {"current": [state], "reason": row.reason.to_string()},
        "exit_code": exit_code(facts::exit(job)),
        "nodes": row.nodes,
        "allocation_nodes": row.totals.nodes,
        "time": {
            "submission": job.submitted.unix(),
            "eligible": unix(facts::eligible(job)),
            "start": unix(job.started()),
            "end": unix(job.ended()),
            "elapsed": facts::elapsed(job).as_seconds(),
            "limit": minutes(Some(row.time_limit)),
        },
        "tres": {"requested": tres(row.totals), "allocated": job.run.as_ref().map_or(json!([]), |_| tres(row.totals))},
        "working_directory": spec.work_dir,
        "steps": StepRow::all_of(row).map(|it| step(&it)).collect_vec(),
    })
}

pub fn step(it: &StepRow) -> Value {
    let step = &it.step;
    json!({
        "step": {"id": it.id(), "name": step.name},
        "state": [it.state().to_string()],
        "exit_code": exit_code(step.end.as_ref().map_or(Exit::default(), |end| end.exit)),
        "nodes": {"count": step.totals.nodes, "range": step.nodes},
        "tasks": {"count": step.tasks},
        "time": {"start": time(Some(step.started)), "end": time(it.ended()), "elapsed": it.elapsed().as_seconds()},
        "tres": {"allocated": tres(step.totals)},
    })
}

pub fn node(row: &NodeRow) -> Value {
    let (def, outage) = (&row.node.def, row.node.outage());
    let (address, hostname) = node_state::address_and_host(row);
    json!({
        "name": def.name,
        "address": address,
        "hostname": hostname,
        "state": NodeState::of(row).words(),
        "partitions": row.partitions,
        "cpus": def.cpus,
        "alloc_cpus": row.allocated.cpus,
        "sockets": def.sockets,
        "cores": def.cores_per_socket,
        "threads": def.threads_per_core,
        "real_memory": def.memory_mb,
        "alloc_memory": row.allocated.memory_mb,
        "temporary_disk": def.tmp_disk_mb,
        "gres": joined(&def.gpus),
        "gres_used": joined(node_state::used_gpus(row)),
        "features": def.features,
        "active_features": def.features,
        "weight": def.weight,
        "reservation": joined(&row.reservation),
        "reason": joined(outage.map(|outage| &outage.reason)),
        "reason_set_by_user": joined(outage.map(|outage| &outage.by_user)),
        "reason_changed_at": time(outage.map(|outage| outage.since)),
    })
}

pub fn partition(row: &PartitionRow) -> Value {
    let def = &row.partition;
    let access = |list: &AccessList| match list {
        AccessList::Unset => json!({"allowed": "", "deny": ""}),
        AccessList::Allow(names) => json!({"allowed": joined(names), "deny": ""}),
        AccessList::Deny(names) => json!({"allowed": "", "deny": joined(names)}),
    };
    json!({
        "name": def.name,
        "partition": {"state": [def.state.to_string()]},
        "flags": Vec::from_iter([(def.default, "DEFAULT"), (def.hidden, "HIDDEN")].iter().filter(|flag| flag.0).map(|flag| flag.1)),
        "nodes": {"configured": row.nodes, "total": row.totals.nodes},
        "cpus": {"total": row.totals.cpus},
        "tres": {"configured": row.totals.to_string()},
        "accounts": access(&def.accounts),
        "groups": access(&def.groups),
        "qos": access(&def.qos_access),
        "defaults": {"time": minutes(def.default_time)},
        "maximums": {"time": minutes(Some(def.max_time)), "nodes": def.max_nodes.map_or_else(infinite, |most| optional(Some(most)))},
        "minimums": {"nodes": def.min_nodes},
        "priority": {"tier": def.priority_tier, "job_factor": def.priority_job_factor},
    })
}

pub fn reservation(row: &ReservationRow) -> Value {
    let (it, access) = (&row.reservation, &row.reservation.access);
    json!({
        "name": it.name,
        "state": if row.active { "ACTIVE" } else { "INACTIVE" },
        "start_time": time(Some(row.window.start)),
        "end_time": time(Some(row.window.end)),
        "flags": reservation_flags(it).iter().filter_map(|flag| flag.split('=').next()).collect_vec(),
        "node_list": row.nodes,
        "node_count": row.totals.nodes,
        "core_count": row.cores,
        "partition": joined(&it.demand.partition),
        "features": joined(&it.demand.features),
        "licenses": joined(&it.licenses),
        "users": joined(access_names(&access.users)),
        "groups": joined(access_names(&access.groups)),
        "accounts": joined(access_names(&access.accounts)),
        "qos": joined(access_names(&access.qos)),
        "allowed_partitions": joined(access_names(&access.partitions)),
        "max_start_delay": it.max_start_delay.map_or(0, Span::as_seconds),
        "purge_completed": {"time": optional(it.purge_after.map(Span::as_seconds))},
        "comment": joined(&it.comment),
        "time_zone": row.time_zone,
        "idle_since": time(row.idle_since),
        "purge_time": time(row.purge_time),
        "degraded": joined(&it.degraded),
    })
}

pub fn license(row: &LicenseRow) -> Value {
    let free = row.total.saturating_sub(row.used);
    json!({"LicenseName": row.name, "Total": row.total, "Used": row.used, "Free": free, "Reserved": row.reserved, "Remote": false})
}
