//! Words for a request that no nodes can meet.

use berth_model::{Job, Memory, NodeSet, ReservationFlags, Resources};

use super::{Sizing, memory_ceiling};
use crate::State;

pub fn describe_misfit(state: &State, job: &Job) -> String {
    let mut partitions = job.spec.partitions.iter().filter_map(|name| state.config().partition(name));
    let ceiling = match partitions.find_map(|partition| memory_ceiling(state.config(), partition)) {
        Some(Memory::PerNode(most)) => format!(", within MaxMemPerNode={most}"),
        Some(Memory::PerCpu(most)) => format!(", as it takes a CPU for every {most} MB (MaxMemPerCPU)"),
        _ => String::new(),
    };
    examine(state, job).unwrap_or_else(|place| {
        format!("{place} does not have enough nodes with the CPUs, memory, GPUs and disk that the job needs on each{ceiling}")
    })
}

/// A cause that counting shows, without any search.
pub fn plain_misfit(state: &State, job: &Job) -> Option<String> {
    examine(state, job).ok()
}

/// The cause, or else words for where the job may run.
fn examine(state: &State, job: &Job) -> Result<String, String> {
    let (inventory, spec, sizing) = (state.inventory(), &job.spec, Sizing::of(state, job));
    let mut nodes = NodeSet::default();
    spec.partitions.iter().for_each(|name| nodes.add(&inventory.partition(name)));
    let mut place = format!("partition {}", spec.partitions.join(","));
    let reservations = || spec.reservations.iter().filter_map(|name| state.reservation_named(name));
    if reservations().any(|reservation| !reservation.has(ReservationFlags::FLEX | ReservationFlags::ANY_NODES)) {
        nodes.keep(&reservations().flat_map(|reservation| reservation.nodes()).collect());
        place = format!("reservation {} in {place}", spec.reservations.join(","));
    }
    if let Some(outside) = sizing.required.iter().flatten().find(|&&node| !nodes.contains(node)) {
        return Ok(format!("node {} is not in {place}", inventory.def(*outside).name));
    }
    if let Some(constraint) = &spec.shape.constraint {
        nodes.keep(&inventory.meeting(constraint));
        place += " with those features";
    }
    if !spec.shape.excluded_nodes.is_empty() {
        spec.shape
            .excluded_nodes
            .iter()
            .filter_map(|name| state.node_named(name))
            .for_each(|node| nodes.remove(node.id));
        place += " without the excluded nodes";
    }

    let room = |node| {
        reservations()
            .filter(|reservation| reservation.demand.counts_cpus())
            .find_map(|reservation| reservation.claim_on(node)?.part)
            .map_or(inventory.capacity(node), |part| Resources { cpus: part.cpus, ..inventory.capacity(node) })
    };
    let most = |amount: fn(&Resources) -> u64| nodes.iter().map(|node| amount(&room(node))).max().unwrap_or(0);
    let (most_cpus, most_memory, most_gpus) =
        (most(|room| room.cpus as u64), most(|room| room.memory_mb as u64), most(|room| room.gpu_count().into()));
    let (wanted, count) = (sizing.least_totals(), nodes.len() as u64);
    let each = |total: u64| total.div_ceil(u64::from(sizing.max_nodes).min(count).max(1));
    let least_cpus = each(wanted.cpus).max(sizing.least_on_a_node().cpus as u64);
    let counts_memory = state.config().agent.schedule_memory || matches!(spec.shape.memory, Some(Memory::PerNode(_)));
    Ok(if count < wanted.nodes.into() {
        format!("the job needs {} nodes, and {place} has {count}", wanted.nodes)
    } else if most_cpus < least_cpus {
        format!(
            "the job needs {} CPUs, at least {least_cpus} on a node, and {place} has at most {most_cpus} on one",
            wanted.cpus
        )
    } else if counts_memory && most_memory < each(wanted.memory_mb).max(sizing.least_on_a_node().memory_mb as u64) {
        format!(
            "Memory specification can not be satisfied: the job needs {} MB, and {place} has at most {most_memory} MB on a node",
            wanted.memory_mb
        )
    } else if most_gpus < each(wanted.gpus.into()) {
        format!("the job needs {} GPUs, and {place} has at most {most_gpus} on a node", wanted.gpus)
    } else {
        return Err(place);
    })
}
