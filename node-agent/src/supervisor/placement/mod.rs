//! Laying a step's tasks over its job's nodes, CPUs, GPUs and memory.

use std::cmp::Reverse;

use berth_model::{GpusPer, Memory, Peer, Refusal, RefusalCode, Shape};
use berth_protocol::step::{Demand, StepNode, TaskSlot};
use itertools::Itertools;

/// Slurm's default for `MaxTasksPerNode`. It binds only where tasks outnumber CPUs.
const MAX_OVERCOMMITTED_TASKS: u32 = 512;

pub struct Allocation {
    nodes: Vec<Node>,
    cpus_per_task: u32,
    gpus_per_task: Option<u32>,
    gpu_kind: Option<String>,
}

struct Node {
    name: String,
    /// The job's own count.
    tasks: u32,
    /// Which are taken by steps.
    cpus: Vec<bool>,
    gpus: Vec<bool>,
    /// 0 where memory is not scheduled.
    memory_mb: u64,
    taken_mb: u64,
}

#[derive(Debug, PartialEq)]
pub enum Misfit {
    Busy,
    Never(Refusal),
}

/// What a step may use of one node.
struct Room<'a> {
    position: usize,
    node: &'a Node,
    cpus: Vec<u32>,
    gpus: Vec<u32>,
    memory_mb: u64,
    /// The most tasks.
    capacity: u32,
}

impl Allocation {
    pub fn new(shape: &Shape, peers: &[Peer]) -> Allocation {
        let node = |Peer { name, share, .. }: &Peer| Node {
            name: name.clone(),
            tasks: share.tasks.max(1),
            cpus: vec![false; share.resources.cpus as usize],
            gpus: vec![false; share.resources.gpu_count() as usize],
            memory_mb: share.resources.memory_mb as u64,
            taken_mb: 0,
        };
        Allocation {
            nodes: peers.iter().map(node).collect(),
            cpus_per_task: shape.cpus_per_task.unwrap_or(1),
            gpus_per_task: shape.gpus.as_ref().filter(|(per, _)| *per == GpusPer::Task).map(|(_, group)| group.count),
            gpu_kind: shape.gpus.as_ref().and_then(|(_, group)| group.kind.clone()),
        }
    }

    pub fn mark(&mut self, nodes: &[StepNode], taken: bool) {
        for StepNode { position, tasks, memory_mb, .. } in nodes {
            let (node, megabytes) = (&mut self.nodes[*position as usize], memory_mb.unwrap_or(0));
            node.taken_mb = if taken { node.taken_mb + megabytes } else { node.taken_mb - megabytes };
            for task in tasks {
                task.cpus.iter().for_each(|&cpu| node.cpus[cpu as usize] = taken);
                task.gpus.iter().flatten().for_each(|&gpu| node.gpus[gpu as usize] = taken);
            }
        }
    }

    pub fn place(&self, demand: &Demand) -> Result<Vec<StepNode>, Misfit> {
        let never = |code: RefusalCode, detail: String| Err(Misfit::Never(code.because(detail)));
        if let Some(name) = demand.required_nodes.iter().find(|name| self.nodes.iter().all(|node| node.name != **name))
        {
            return never(RefusalCode::NoSuchConfiguration, format!("{name} is not one of the job's nodes"));
        }
        if let Some((least, _)) = demand.nodes.filter(|(least, _)| *least as usize > self.nodes.len()) {
            return never(
                RefusalCode::InvalidNodeCount,
                format!("Only allocated {} nodes asked for {least}", self.nodes.len()),
            );
        }
        if let Some(kind) = demand.gpu_kind.as_ref().filter(|_| demand.gpu_kind != self.gpu_kind) {
            let detail =
                format!("the job did not ask for GPUs of type {kind}; name the type for the job, or not at all");
            return never(RefusalCode::NoSuchConfiguration, detail);
        }
        match (self.fit(demand, demand.overlap), || self.fit(demand, true)) {
            (Some(nodes), _) => Ok(nodes),
            (None, when_idle) if when_idle().is_some() => Err(Misfit::Busy),
            _ if self.fit(&Demand { memory: None, ..demand.clone() }, true).is_some() => {
                let most = self.nodes.iter().map(|node| node.memory_mb).max().unwrap_or(0);
                let detail = format!(
                    "Memory specification can not be satisfied: the job has up to {most} MB on a node; \
                     ask for less, or give the job more"
                );
                never(RefusalCode::NoSuchConfiguration, detail)
            }
            _ => {
                let count = |of: fn(&Node) -> usize| self.nodes.iter().map(of).sum::<usize>();
                let (cpus, gpus) = (count(|node| node.cpus.len()), count(|node| node.gpus.len()));
                let detail = format!(
                    "More processors requested than permitted: the job has {cpus} CPUs and {gpus} GPUs on {} nodes; \
                     ask for less, or give the job more",
                    self.nodes.len()
                );
                never(RefusalCode::NoSuchConfiguration, detail)
            }
        }
    }

    /// With `idle`, as if no other step ran.
    fn fit(&self, demand: &Demand, idle: bool) -> Option<Vec<StepNode>> {
        let cpus_each = demand.cpus_per_task.unwrap_or(self.cpus_per_task).max(1);
        let named_gpus = demand.gpus.or(self.gpus_per_task.map(|count| (GpusPer::Task, count)));
        let gpus = named_gpus.filter(|(_, count)| *count > 0);
        let is_required = |node: &Node| demand.required_nodes.contains(&node.name);
        let usable = self.nodes.iter().enumerate().skip(demand.skip_nodes as usize);
        let usable = usable.filter(|(_, node)| !demand.excluded_nodes.contains(&node.name)).collect_vec();
        let room = |&(position, node): &(usize, _)| Room::of(position, node, idle, demand, cpus_each, gpus);
        let mut rooms = usable.iter().map(room).filter(|room| room.capacity > 0).collect_vec();

        let required = demand.required_nodes.len();
        // Nodes are added to those that are listed while they could not hold the tasks even if idle.
        let when_idle = |&(position, node): &(usize, _)| Room::of(position, node, true, demand, cpus_each, gpus);
        let listed_first = usable.iter().filter(|_| required > 0).map(when_idle);
        let listed_first = listed_first.sorted_by_key(|room| (!is_required(room.node), Reverse(room.capacity)));
        let mut unplaced = demand.tasks.unwrap_or(0);
        let needed = listed_first.take_while(|room| {
            let before = unplaced;
            unplaced = unplaced.saturating_sub(room.capacity);
            before > 0
        });
        let needed = needed.count();
        let (least, most) = match (demand.nodes, demand.tasks, demand.tasks_per_node) {
            (Some((least, most)), ..) => (least as usize, most as usize),
            _ if required > 0 => (required, required.max(needed)),
            (None, Some(tasks), Some(each)) => (1, (tasks.div_ceil(each.max(1)) as usize).max(1)),
            (None, Some(tasks), None) => {
                // Tasks that share a GPU are on one node.
                (1, usable.len().min(tasks.div_ceil(demand.tasks_per_gpu.unwrap_or(1).max(1)) as usize))
            }
            (None, None, _) => (usable.len(), usable.len()),
        };
        let most = most.min(demand.tasks.unwrap_or(u32::MAX) as usize);
        // With more nodes listed than wanted, the list is what to choose from.
        if required >= most {
            rooms.retain(|room| is_required(room.node));
        }
        let part_of = |total: u32| total.div_ceil(most.max(1) as u32);
        let tasks_each = if needed > required { u32::MAX } else { part_of(demand.tasks.unwrap_or(1)) };
        let gpus_each = if let Some((GpusPer::Job, total)) = gpus { part_of(total) as usize } else { 0 };
        rooms.sort_by_key(|room| {
            (!is_required(room.node), Reverse((room.capacity.min(tasks_each), room.gpus.len().min(gpus_each))))
        });
        rooms.truncate(most);
        rooms.sort_by_key(|room| room.position);
        let has_required = rooms.iter().filter(|room| is_required(room.node)).count() == required.min(most);
        if rooms.len() < least.min(most).max(1) || !has_required {
            return None;
        }

        let usual = rooms.iter().map(|room| demand.tasks_per_node.unwrap_or(room.node.tasks)).collect_vec();
        let total = demand.tasks.unwrap_or(usual.iter().fold(0, |sum, count| count.saturating_add(sum)));
        let usual_fits = usual.iter().zip(&rooms).all(|(count, room)| *count <= room.capacity);
        let counts = if usual_fits && usual.iter().sum::<u32>() == total {
            usual
        } else {
            spread(total, rooms.iter().map(|room| room.capacity).collect())?
        };
        let gpu_counts = match gpus {
            Some((GpusPer::Job, total)) => spread(total, rooms.iter().map(|room| room.gpus.len() as u32).collect())?,
            Some((_, each)) => vec![each; rooms.len()],
            None => vec![0; rooms.len()],
        };
        let nodes =
            rooms.iter().zip(ranks(&counts, demand.cyclic)).zip(gpu_counts).map(|((room, ranks), gpu_count)| {
                let slot = |(local, rank): (u32, u32)| {
                    let first_gpu = if matches!(gpus, Some((GpusPer::Task, _))) { local * gpu_count } else { 0 };
                    let take = |from: &[u32], first: u32, count: u32| {
                        from.iter().copied().cycle().skip(first as usize).take(count as usize).collect_vec()
                    };
                    let cpus = take(&room.cpus, local * cpus_each, cpus_each);
                    let mut gpus = named_gpus.map(|_| take(&room.gpus, first_gpu, gpu_count));
                    if let Some(each) = demand.tasks_per_gpu {
                        gpus = Some(take(gpus.as_ref().unwrap_or(&room.gpus), local / each.max(1), 1));
                    }
                    TaskSlot { rank, cpus, gpus }
                };
                let tasks = (0..).zip(ranks).map(slot).collect_vec();
                let memory_mb = demand.memory.map(|memory| room.memory_for(memory, &tasks));
                let memory_mb = memory_mb.filter(|&megabytes| megabytes > 0 && room.node.memory_mb > 0);
                let node = StepNode { name: room.node.name.clone(), position: room.position as u32, tasks, memory_mb };
                (memory_mb.unwrap_or(0) <= room.memory_mb).then_some(node)
            });
        nodes.collect()
    }
}

impl<'a> Room<'a> {
    fn of(
        position: usize,
        node: &'a Node,
        idle: bool,
        demand: &Demand,
        cpus_each: u32,
        gpus: Option<(GpusPer, u32)>,
    ) -> Room<'a> {
        let free = |taken: &[bool]| {
            (0..).zip(taken).filter(|(_, taken)| idle || !**taken).map(|(index, _)| index).collect_vec()
        };
        let (cpus, free_gpus) = (free(&node.cpus), free(&node.gpus));
        let by_cpus = match cpus.len() as u32 / cpus_each {
            fitting if demand.overcommit && fitting > 0 => fitting.max(MAX_OVERCOMMITTED_TASKS),
            fitting => fitting,
        };
        let by_gpus = match gpus {
            Some((GpusPer::Task, each)) => free_gpus.len() as u32 / each,
            Some((GpusPer::Node, count)) if free_gpus.len() < count as usize => 0,
            Some((GpusPer::Job, _)) if free_gpus.is_empty() => 0,
            None if demand.tasks_per_gpu.is_some() && free_gpus.is_empty() && !node.gpus.is_empty() => 0,
            _ => u32::MAX,
        };
        let memory_mb = node.memory_mb - if idle { 0 } else { node.taken_mb };
        let by_memory = match demand.memory.filter(|_| node.memory_mb > 0) {
            Some(Memory::PerCpu(each)) if each > 0 && !demand.overcommit => (memory_mb / each) as u32 / cpus_each,
            Some(Memory::PerNode(least) | Memory::PerGpu(least)) if memory_mb < least => 0,
            _ => u32::MAX,
        };
        let capacity = by_cpus.min(by_gpus).min(by_memory).min(demand.tasks_per_node.unwrap_or(u32::MAX));
        Room { position, node, cpus, gpus: free_gpus, memory_mb, capacity }
    }

    fn memory_for(&self, memory: Memory, tasks: &[TaskSlot]) -> u64 {
        let gpus = || tasks.iter().flat_map(|task| task.gpus.as_ref().unwrap_or(&self.gpus));
        let (each, count) = match memory {
            Memory::PerNode(each) => (each, 1),
            Memory::PerCpu(each) => (each, tasks.iter().flat_map(|task| &task.cpus).unique().count()),
            Memory::PerGpu(each) => (each, gpus().unique().count()),
        };
        each.saturating_mul(count as u64)
    }
}

/// As evenly as the capacities allow.
fn spread(total: u32, capacities: Vec<u32>) -> Option<Vec<u32>> {
    let mut counts = vec![0; capacities.len()];
    let mut turns = turns(&capacities);
    for _ in 0..total {
        counts[turns.next()?] += 1;
    }
    Some(counts)
}

/// Round after round, the index of each that has not yet had its count.
fn turns(counts: &[u32]) -> impl Iterator<Item = usize> {
    let rounds = 0..counts.iter().copied().max().unwrap_or(0);
    rounds.flat_map(move |round| counts.iter().positions(move |&count| count > round))
}

fn ranks(counts: &[u32], cyclic: bool) -> Vec<Vec<u32>> {
    let blocks = counts.iter().enumerate().flat_map(|(node, &count)| std::iter::repeat_n(node, count as usize));
    let order = if cyclic { turns(counts).collect_vec() } else { blocks.collect() };
    let mut ranks = vec![Vec::new(); counts.len()];
    (0..).zip(order).for_each(|(rank, node)| ranks[node].push(rank));
    ranks
}

#[cfg(test)]
mod tests;
