//! Changing the cluster definition. A refusal changes nothing.

use std::collections::HashSet;
use std::sync::Arc;

use berth_model::{
    ClusterConfig, Identity, MAX_GPU_KINDS, MAX_GPUS_PER_NODE, Node, NodeDef, NodeId, Partition, Record, Refusal,
    RefusalCode, Subject, When,
};
use itertools::Itertools;
use jiff::tz::TimeZone;

use crate::ledger::Ledger;
use crate::timeline::Lane;
use crate::{State, access, reservation};

fn invalid<T>(detail: String) -> Result<T, Refusal> {
    Err(RefusalCode::InvalidConfig.because(detail))
}

/// Returns what the admin should be told.
pub fn configure(ledger: &mut Ledger, caller: &Identity, config: &ClusterConfig) -> Result<Vec<String>, Refusal> {
    access::require_admin(&ledger.state, caller, "change the configuration")?;
    check_definition(&ledger.state, config)?;
    let mut trial = ledger.scratch();
    install(&mut trial, config, true);
    check_jobs(&ledger.state, &trial.state)?;
    reservation::check_all_fit(&trial)?;

    install(ledger, config, true);
    ledger.counters().configured = ledger.now;
    let state = &ledger.state;
    let losses = state.reservations.values().filter_map(|reservation| {
        let lost = state.host_list(reservation.nodes().filter(|&node| state.node(node).removed));
        (!lost.is_empty())
            .then(|| format!("reservation {:?} loses {lost}; see whether it is degraded", reservation.name))
    });
    Ok(losses.collect())
}

pub fn put_partition(
    ledger: &mut Ledger,
    caller: &Identity,
    partition: &Partition,
    as_read: Option<&Partition>,
) -> Result<(), Refusal> {
    access::require_admin(&ledger.state, caller, "change partitions")?;
    let mut config = ClusterConfig::clone(ledger.state.config());
    if config.partition(&partition.name) != as_read {
        return Err(RefusalCode::InvalidPartition.because("the partition was changed meanwhile; try again"));
    }
    config.partitions.iter_mut().for_each(|other| other.default &= !partition.default);
    match config.partitions.iter_mut().find(|old| old.name == partition.name) {
        Some(old) => old.clone_from(partition),
        None => config.partitions.push(partition.clone()),
    }
    change_partitions(ledger, &config)
}

pub fn delete_partition(ledger: &mut Ledger, caller: &Identity, name: &str) -> Result<(), Refusal> {
    access::require_admin(&ledger.state, caller, "change partitions")?;
    let mut config = ClusterConfig::clone(ledger.state.config());
    if config.partitions.extract_if(.., |partition| partition.name == name).count() == 0 {
        return Err(RefusalCode::InvalidPartition.because(format!("there is no partition {name:?}")));
    }
    change_partitions(ledger, &config)
}

fn change_partitions(ledger: &mut Ledger, config: &ClusterConfig) -> Result<(), Refusal> {
    check_definition(&ledger.state, config)?;
    install(ledger, config, false);
    Ok(())
}

pub fn check_node(def: &NodeDef) -> Result<(), Refusal> {
    let gpus: u64 = def.gpus.iter().map(|group| u64::from(group.count)).sum();
    if def.cpus == 0 || def.gpus.len() > MAX_GPU_KINDS || gpus > MAX_GPUS_PER_NODE.into() {
        return invalid(format!(
            "node {} needs a CPU, and may have up to {MAX_GPUS_PER_NODE} GPUs of {MAX_GPU_KINDS} types",
            def.name
        ));
    }
    Ok(())
}

/// A node that has been here before gets its old id back.
pub fn new_node(state: &State, def: &NodeDef) -> Node {
    let id = state.node_ever_named(&def.name).map_or(NodeId(state.nodes.len() as u32), |old| old.id);
    Node { id, def: def.clone(), dynamic: false, removed: false, agent: None, drain: None, down: None }
}

fn check_definition(state: &State, config: &ClusterConfig) -> Result<(), Refusal> {
    if TimeZone::get(&config.time_zone).is_err() {
        return invalid(format!("TimeZone={} is not a zone such as Europe/Stockholm", config.time_zone));
    }
    let series = state.reservations.values().find(|reservation| matches!(reservation.when, When::Series(_)));
    if let Some(series) = series.filter(|_| config.time_zone != state.config().time_zone) {
        return invalid(format!("TimeZone cannot change while the recurring reservation {:?} exists", series.name));
    }
    config.nodes.iter().try_for_each(check_node)?;
    if let Some(twice) = config.nodes.iter().map(|def| &def.name).duplicates().next() {
        return invalid(format!("node {twice} is defined twice"));
    }
    let listed: HashSet<&str> = config.nodes.iter().map(|def| def.name.as_str()).collect();
    let may_register = config.max_node_count as usize > listed.len();
    for partition in &config.partitions {
        if let Some(name) =
            partition.nodes.iter().flatten().find(|name| !may_register && !listed.contains(name.as_str()))
        {
            return Err(RefusalCode::InvalidNode
                .because(format!("partition {:?} lists {name}, which is not a node", partition.name)));
        }
    }
    for removed in state.config().partitions.iter().filter(|old| config.partition(&old.name).is_none()) {
        let name = &removed.name;
        let mut jobs = state.jobs.values().filter(|job| !job.is_finished() && job.spec.partitions.contains(name));
        if let Some(job) = jobs.next() {
            return Err(RefusalCode::PartitionBusy.because(format!(
                "job {} is in partition {name:?}; let it end, move it or cancel it first",
                job.reference()
            )));
        }
        if let Some(reservation) =
            state.reservations.values().find(|reservation| reservation.demand.partition.as_ref() == Some(name))
        {
            return Err(RefusalCode::PartitionBusy.because(format!(
                "reservation {:?} is in partition {name:?}; update or delete it first",
                reservation.name
            )));
        }
    }
    Ok(())
}

/// What running jobs hold must still be there.
fn check_jobs(old: &State, new: &State) -> Result<(), Refusal> {
    for (before, node) in old.nodes.values().zip(new.nodes.values()) {
        let Some(job) = old.jobs_on(node.id).next() else { continue };
        let shrinks = !node.def.capacity().covers(&crate::query::allocated_on(old, node.id));
        let renumbers_gpus =
            !node.def.gpus.starts_with(&before.def.gpus) && crate::query::allocated_on(old, node.id).gpu_count() > 0;
        if node.removed || shrinks || renumbers_gpus {
            return invalid(format!(
                "job {} holds resources on {} that would be gone; drain the node first",
                job.reference(),
                node.def.name
            ));
        }
    }
    for license in &old.config().licenses {
        let used = crate::query::licenses_in_use(old, &license.name);
        if Lane::license(new.config(), &license.name).map_or(0, |(_, capacity)| capacity.cpus as u32) < used {
            return invalid(format!("running jobs hold {used} of licence {:?}", license.name));
        }
    }
    Ok(())
}

fn install(ledger: &mut Ledger, config: &ClusterConfig, with_nodes: bool) {
    if with_nodes {
        let listed: HashSet<&str> = config.nodes.iter().map(|def| def.name.as_str()).collect();
        let unlisted =
            ledger.state.present_nodes().filter(|node| !node.dynamic && !listed.contains(node.def.name.as_str()));
        for node in unlisted.map(|node| Node { removed: true, ..Node::clone(node) }).collect_vec() {
            ledger.remark(Subject::Node(node.def.name.clone()), "removed from the configuration");
            ledger.put_node(node);
        }
        for def in &config.nodes {
            match ledger.state.node_named(&def.name) {
                Some(node) if node.def == *def && !node.dynamic => {}
                Some(node) => ledger.put_node(Node { def: def.clone(), dynamic: false, ..Node::clone(node) }),
                None => {
                    let outage = |reason: &String| crate::node::outage(ledger, reason, &Identity::root());
                    ledger.put_node(Node {
                        drain: def.initial_drain.as_ref().map(outage),
                        ..new_node(&ledger.state, def)
                    });
                }
            }
        }
    }
    if !ledger.state.is_configured() || **ledger.state.config() != *config {
        ledger.put(Record::Config(Arc::new(config.clone())));
    }
}
