//! What a job's shape comes to: how many nodes, tasks and GPUs, and what a number of tasks takes on a node.

use std::array;

use berth_model::{
    ClusterConfig, GpuGroup, GpusPer, Job, MAX_GPU_KINDS, MAX_GPUS_PER_NODE, Memory, NodeDef, NodeId, Partition,
    Resources, Shape, Span, Totals,
};

use crate::State;
use crate::bisect::last_that;
use crate::inventory::Inventory;
use crate::timeline::Class;

#[derive(Clone, Debug)]
pub struct Sizing<'a> {
    shape: &'a Shape,
    memory: Option<Memory>,
    memory_ceiling: Option<Memory>,
    cpus_per_gpu: Option<u32>,
    schedule_memory: bool,
    exclusive: bool,
    rounds_to_cores: bool,
    pub min_nodes: u32,
    pub max_nodes: u32,
    /// `-N` gave a range, so more nodes are better. Otherwise fewer are.
    pub prefers_more_nodes: bool,
    /// What the nodes must come to together. Zero where each node's part is fixed.
    pub total: Load,
    pub least: Load,
    pub most: Load,
    /// `None` if the job names a node that is no longer there.
    pub required: Option<Vec<NodeId>>,
}

/// A job's part on one node. `gpus` counts only those that were asked for the job as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Load {
    pub tasks: u32,
    pub gpus: u32,
}

/// What a load takes on one model of node.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    cpus: i32,
    memory_mb: i32,
    gpus: i32,
    /// One for each of the node's GPU groups that will do, else zero.
    kinds: [i16; MAX_GPU_KINDS],
}

pub fn gpu_kind_matches(wanted: &Option<String>, group: &GpuGroup) -> bool {
    wanted.as_ref().is_none_or(|wanted| group.kind.as_ref().is_some_and(|kind| kind.eq_ignore_ascii_case(wanted)))
}

/// The memory and the CPUs for each GPU that a job has in a partition.
pub fn with_defaults(config: &ClusterConfig, partition: &Partition, shape: &Shape) -> (Option<Memory>, Option<u32>) {
    let applies = |memory: &Memory| shape.gpus.is_some() || !matches!(memory, Memory::PerGpu(_));
    let memory = shape.memory.or(partition.default_memory.filter(applies)).or(config.default_memory.filter(applies));
    let default_cpus = partition.default_cpus_per_gpu.filter(|_| shape.gpus.is_some() && shape.cpus_per_task.is_none());
    (memory, shape.cpus_per_gpu.or(default_cpus))
}

/// `MaxMemPerNode` or `MaxMemPerCPU`.
pub fn memory_ceiling(config: &ClusterConfig, partition: &Partition) -> Option<Memory> {
    partition.max_memory.or(config.max_memory).filter(|most| !matches!(most, Memory::PerNode(0) | Memory::PerCpu(0)))
}

impl Need {
    #[inline]
    pub fn fits(&self, room: &Resources) -> bool {
        let gpus = || room.gpus.iter().zip(self.kinds).map(|(&free, kind)| i32::from(free.max(0) * kind)).sum::<i32>();
        self.cpus <= room.cpus && self.memory_mb <= room.memory_mb.max(0) && (self.gpus == 0 || self.gpus <= gpus())
    }

    /// The amount to book out of a room that it fits.
    pub fn take(&self, room: &Resources) -> Resources {
        let mut wanted = self.gpus as i16;
        let gpus = array::from_fn(|kind| {
            let taken = wanted.min(room.gpus[kind].max(0) * self.kinds[kind]);
            wanted -= taken;
            taken
        });
        Resources { cpus: self.cpus, memory_mb: self.memory_mb, gpus }
    }
}

impl<'a> Sizing<'a> {
    /// By the job's own words.
    pub fn of(state: &State, job: &'a Job) -> Sizing<'a> {
        Sizing::bounded(state, job, (0, u32::MAX), u32::MAX)
    }

    /// Narrowed to what a partition allows and the cluster's nodes can hold.
    pub fn in_partition(state: &State, job: &'a Job, partition: &Partition, most_nodes: u32) -> Sizing<'a> {
        let nodes = (partition.min_nodes, partition.max_nodes.unwrap_or(u32::MAX).min(most_nodes));
        let most_tasks = state.inventory().most_cpus / job.spec.shape.cpus_per_task.unwrap_or(1).max(1);
        let sizing = Sizing::bounded(state, job, nodes, most_tasks);
        let (memory, cpus_per_gpu) = with_defaults(state.config(), partition, sizing.shape);
        let memory_ceiling = memory_ceiling(state.config(), partition);
        Sizing { exclusive: sizing.exclusive || partition.whole_nodes, memory, memory_ceiling, cpus_per_gpu, ..sizing }
    }

    fn bounded(state: &State, job: &'a Job, node_bounds: (u32, u32), most_tasks: u32) -> Sizing<'a> {
        let shape = &job.spec.shape;
        let job_gpus = match &shape.gpus {
            Some((GpusPer::Job, group)) => group.count,
            _ => 0,
        };
        let implied = match (shape.tasks, shape.tasks_per_node) {
            (Some(tasks), Some(each)) => (tasks.div_ceil(each.max(1)), tasks.div_ceil(each.max(1))),
            (Some(tasks), None) => (1, tasks),
            (None, _) => (1, job_gpus.max(1)),
        };
        let named = shape.required_nodes.len() as u32;
        let (min_nodes, max_nodes) = shape.nodes.unwrap_or((implied.0.max(named), implied.1.max(named)));
        let (min_nodes, max_nodes) = (min_nodes.max(named).max(node_bounds.0), max_nodes.min(node_bounds.1));
        let max_nodes =
            max_nodes.min(shape.tasks.unwrap_or(u32::MAX)).min(if job_gpus > 0 { job_gpus } else { u32::MAX });

        // The other nodes take one at least and `most` at most, which bounds what is left for any one node.
        let bounds = |total: u32, ceiling: u32| {
            let most = total.saturating_sub(min_nodes.saturating_sub(1)).min(ceiling);
            (total.saturating_sub(max_nodes.saturating_sub(1).saturating_mul(most)).max(1), most)
        };
        let tasks = match shape.tasks {
            Some(total) => bounds(total, shape.tasks_per_node.unwrap_or(u32::MAX).min(most_tasks)),
            None => (shape.tasks_per_node.unwrap_or(1), shape.tasks_per_node.unwrap_or(1)),
        };
        let gpus = if job_gpus > 0 { bounds(job_gpus, MAX_GPUS_PER_NODE) } else { (0, 0) };
        Sizing {
            shape,
            memory: shape.memory,
            memory_ceiling: None,
            cpus_per_gpu: shape.cpus_per_gpu,
            schedule_memory: state.config().agent.schedule_memory,
            exclusive: shape.exclusive || state.config().whole_nodes,
            rounds_to_cores: state.config().whole_cores,
            min_nodes,
            max_nodes,
            prefers_more_nodes: shape.nodes.is_some(),
            total: Load { tasks: shape.tasks.unwrap_or(0), gpus: job_gpus },
            least: Load { tasks: tasks.0, gpus: gpus.0 },
            most: Load { tasks: tasks.1, gpus: gpus.1 },
            required: shape.required_nodes.iter().map(|name| Some(state.node_named(name)?.id)).collect(),
        }
    }

    /// Whether the counts agree with each other.
    pub fn is_consistent(&self) -> bool {
        (1..=self.max_nodes).contains(&self.min_nodes)
            && self.least.tasks <= self.most.tasks
            && self.least.gpus <= self.most.gpus
    }

    pub fn needs_licenses(&self) -> bool {
        !self.shape.licenses.is_empty()
    }

    pub fn least_totals_and_tasks(&self) -> (Totals, u32) {
        (self.least_totals(), self.tasks())
    }

    fn tasks(&self) -> u32 {
        if self.total.tasks > 0 { self.total.tasks } else { self.min_nodes.saturating_mul(self.least.tasks) }
    }

    /// The least that the job takes, on nodes of one thread per core.
    pub fn least_totals(&self) -> Totals {
        let (nodes, tasks) = (u64::from(self.min_nodes), u64::from(self.tasks()));
        let gpus = self.gpus(nodes, tasks, self.total.gpus.into());
        let cpus = self.cpus(nodes, tasks, gpus);
        let memory_mb = self.memory(nodes, cpus, gpus).unwrap_or(0);
        Totals { nodes: self.min_nodes, cpus, memory_mb, gpus: gpus.try_into().unwrap_or(u32::MAX) }
    }

    /// The same, with the CPUs that whole nodes or `MaxMemPerCPU` add.
    pub fn least_booked(&self, inventory: &Inventory) -> Totals {
        let (totals, whole) = (self.least_totals(), u64::from(self.min_nodes) * u64::from(inventory.fewest_cpus));
        let added = match self.memory_ceiling {
            _ if self.exclusive => whole,
            Some(Memory::PerCpu(most)) => totals.memory_mb.div_ceil(most),
            _ => 0,
        };
        Totals { cpus: totals.cpus.max(added), ..totals }
    }

    /// The least CPUs and memory that it takes on any node.
    pub fn least_on_a_node(&self) -> Resources {
        let gpus = self.gpus(1, self.least.tasks.into(), self.least.gpus.into());
        let cpus = self.cpus(1, self.least.tasks.into(), gpus);
        let memory = self.memory(1, cpus, gpus).filter(|_| self.schedule_memory).unwrap_or(0);
        let clamp = |amount: u64| amount.try_into().unwrap_or(i32::MAX);
        Resources { cpus: clamp(cpus), memory_mb: clamp(memory), ..Resources::NONE }
    }

    /// However the job is spread.
    pub fn least_memory_on_fullest_node(&self) -> u64 {
        match self.memory {
            Some(Memory::PerNode(each)) => each,
            _ if self.total == Load::default() => self.least_totals().memory_mb / u64::from(self.min_nodes.max(1)),
            _ => self.least_totals().memory_mb.div_ceil(self.max_nodes.max(1).into()),
        }
    }

    pub fn class(&self, inventory: &Inventory, length: Span) -> Class {
        let gpus = self.gpus(1, self.least.tasks.into(), self.least.gpus.into()).min(u64::from(MAX_GPUS_PER_NODE) + 1);
        let cpus = (self.least_on_a_node().cpus as u32).min(inventory.most_cpus + 1);
        Class::of(if self.exclusive { cpus.max(inventory.fewest_cpus) } else { cpus }, gpus as u32, length)
    }

    /// `None` if the node could not take the load even when empty.
    pub fn need(&self, def: &NodeDef, load: Load) -> Option<Need> {
        let (shape, capacity) = (self.shape, def.capacity());
        let too_many_tasks = shape.tasks_per_socket.is_some_and(|each| load.tasks > each.saturating_mul(def.sockets));
        if too_many_tasks || shape.tmp_disk_mb.is_some_and(|wanted| wanted > def.tmp_disk_mb) {
            return None;
        }
        let gpus = self.gpus(1, load.tasks.into(), load.gpus.into());
        let threads = if shape.whole_cores { def.threads_per_core.max(1) } else { 1 };
        let cpus = self.cpus(1, load.tasks.into(), gpus).saturating_mul(threads.into());
        let grain = u64::from(if self.rounds_to_cores { def.threads_per_core.max(1) } else { 1 });
        let cpus = cpus.checked_next_multiple_of(grain)?;
        let will_do = |group| shape.gpus.as_ref().is_some_and(|(_, wanted)| gpu_kind_matches(&wanted.kind, group));
        let all_memory = capacity.memory_mb as u64;
        let allowed = |cpus: u64| match self.memory_ceiling {
            Some(Memory::PerNode(most)) => most,
            Some(Memory::PerCpu(most)) => most.saturating_mul(cpus),
            _ => u64::MAX,
        };
        let memory = |cpus: u64| match self.memory(1, cpus, gpus) {
            _ if self.memory == Some(Memory::PerNode(0)) => all_memory.min(allowed(capacity.cpus as u64)),
            Some(asked) => asked,
            None => (all_memory.saturating_mul(cpus) / capacity.cpus.max(1) as u64).min(allowed(cpus)),
        };
        let memory_mb = memory(cpus / u64::from(threads));
        // As in Slurm, memory beyond `MaxMemPerCPU` takes more CPUs with it.
        let cpus = match self.memory_ceiling {
            Some(Memory::PerCpu(most)) => cpus.max(memory_mb.div_ceil(most).checked_next_multiple_of(grain)?),
            _ => Some(cpus).filter(|_| memory_mb <= allowed(cpus))?,
        };
        let mut need = Need {
            cpus: cpus.try_into().ok()?,
            memory_mb: memory_mb.try_into().ok()?,
            gpus: gpus.try_into().ok()?,
            kinds: array::from_fn(|slot| def.gpus.get(slot).is_some_and(will_do).into()),
        };
        if !self.schedule_memory && !matches!(self.memory, Some(Memory::PerNode(_))) {
            need.memory_mb = 0;
        }
        if !need.fits(&capacity) {
            return None;
        }
        if self.exclusive {
            let memory_mb = memory(capacity.cpus as u64).min(all_memory).min(allowed(capacity.cpus as u64)) as i32;
            need =
                Need { cpus: capacity.cpus, memory_mb, gpus: capacity.gpu_count() as i32, kinds: [1; MAX_GPU_KINDS] };
        }
        Some(Need { memory_mb: if self.schedule_memory { need.memory_mb } else { 0 }, ..need })
    }

    /// The largest load that fits a room, given that the least does.
    pub fn offer(&self, def: &NodeDef, room: &Resources) -> Load {
        let largest = |least: u32, most: u32, load: &dyn Fn(u32) -> Load| {
            let fits = |count| self.need(def, load(count as u32)).is_some_and(|need| need.fits(room));
            last_that(least.into()..=most.into(), fits) as u32
        };
        Load {
            tasks: largest(self.least.tasks, self.most.tasks, &|tasks| Load { tasks, ..self.least }),
            gpus: largest(self.least.gpus, self.most.gpus, &|gpus| Load { gpus, ..self.least }),
        }
    }

    fn gpus(&self, nodes: u64, tasks: u64, job_gpus: u64) -> u64 {
        match &self.shape.gpus {
            None => 0,
            Some((GpusPer::Job, _)) => job_gpus,
            Some((GpusPer::Node, group)) => nodes * u64::from(group.count),
            Some((GpusPer::Task, group)) => tasks * u64::from(group.count),
        }
    }

    fn cpus(&self, nodes: u64, tasks: u64, gpus: u64) -> u64 {
        let times = |count: u64, each: Option<u32>| count.saturating_mul(each.unwrap_or(0).into());
        let shape = self.shape;
        times(tasks, shape.cpus_per_task.or(Some(1)))
            .max(times(gpus, self.cpus_per_gpu))
            .max(times(nodes, shape.min_cpus_per_node))
    }

    fn memory(&self, nodes: u64, cpus: u64, gpus: u64) -> Option<u64> {
        self.memory.map(|memory| match memory {
            Memory::PerNode(each) => nodes.saturating_mul(each),
            Memory::PerCpu(each) => cpus.saturating_mul(each),
            Memory::PerGpu(each) => gpus.saturating_mul(each),
        })
    }
}
