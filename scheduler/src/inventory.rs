//! The nodes' definitions, laid out for fast lookup. It is rebuilt when one of them changes.

use std::collections::HashMap;
use std::sync::Arc;

use berth_model::{Constraint, Node, NodeDef, NodeId, NodeSet, Resources};
use itertools::Itertools;

use crate::State;

pub struct Inventory {
    nodes: Vec<Arc<Node>>,
    capacities: Vec<Resources>,
    /// For each node, the first node with the same hardware. Sizing a job for one sizes it for all.
    models: Vec<NodeId>,
    pub fewest_cpus: u32,
    pub most_cpus: u32,
    pub all_cpus: u64,
    pub present: NodeSet,
    /// The present nodes, in the order in which they are used.
    pub by_weight: Vec<NodeId>,
    positions: Vec<Option<usize>>,
    partitions: HashMap<String, NodeSet>,
    features: HashMap<String, NodeSet>,
}

impl Inventory {
    pub fn of(state: &State) -> Inventory {
        let nodes: Vec<Arc<Node>> = state.nodes.values().cloned().collect();
        let present: NodeSet = state.present_nodes().map(|node| node.id).collect();
        let mut features: HashMap<String, NodeSet> = HashMap::new();
        for node in state.present_nodes() {
            node.def.features.iter().for_each(|name| features.entry(name.clone()).or_default().insert(node.id));
        }
        let partitions = state.config().partitions.iter().map(|partition| {
            let members = match &partition.nodes {
                None => present.clone(),
                Some(names) => names.iter().filter_map(|name| state.node_named(name)).map(|node| node.id).collect(),
            };
            (partition.name.clone(), members)
        });
        let mut first_of_model = HashMap::new();
        let models = state.nodes.values().map(|node| {
            let def = &node.def;
            let hardware = (def.cpus, def.sockets, def.threads_per_core, def.memory_mb, def.tmp_disk_mb, &def.gpus);
            *first_of_model.entry(hardware).or_insert(node.id)
        });
        // A search stops soon after its first fit, so on a large machine it must meet the nodes without GPUs first.
        let preference = |def: &NodeDef| (def.weight, !def.gpus.is_empty());
        let by_weight: Vec<NodeId> =
            present.iter().sorted_by_key(|node| preference(&nodes[node.index()].def)).collect();
        let mut positions = vec![None; nodes.len()];
        by_weight.iter().enumerate().for_each(|(position, node)| positions[node.index()] = Some(position));
        let cpus = || state.present_nodes().map(|node| node.def.cpus);
        Inventory {
            capacities: nodes.iter().map(|node| node.def.capacity()).collect(),
            models: models.collect(),
            fewest_cpus: cpus().min().unwrap_or(0),
            most_cpus: cpus().max().unwrap_or(0),
            all_cpus: cpus().map(u64::from).sum(),
            by_weight,
            positions,
            partitions: partitions.collect(),
            nodes,
            present,
            features,
        }
    }

    pub fn def(&self, node: NodeId) -> &NodeDef {
        &self.nodes[node.index()].def
    }

    pub fn capacity(&self, node: NodeId) -> Resources {
        self.capacities[node.index()]
    }

    /// The place of a present node in `by_weight`.
    pub fn position(&self, node: NodeId) -> Option<usize> {
        self.positions[node.index()]
    }

    pub fn model(&self, node: NodeId) -> NodeId {
        self.models[node.index()]
    }

    pub fn partition(&self, name: &str) -> NodeSet {
        self.partitions.get(name).cloned().unwrap_or_default()
    }

    pub fn in_partition(&self, name: &str, node: NodeId) -> bool {
        self.partitions.get(name).is_some_and(|members| members.contains(node))
    }

    /// The first feature in the constraint that no node has.
    pub fn unknown_feature<'a>(&self, constraint: &'a Constraint) -> Option<&'a str> {
        constraint.features().into_iter().find(|name| !self.features.contains_key(*name))
    }

    pub fn meeting(&self, constraint: &Constraint) -> NodeSet {
        let combine = |parts: &[Constraint], mut nodes: NodeSet, step: fn(&mut NodeSet, &NodeSet)| {
            parts.iter().for_each(|part| step(&mut nodes, &self.meeting(part)));
            nodes
        };
        match constraint {
            Constraint::Feature(name) => self.features.get(name).cloned().unwrap_or_default(),
            Constraint::All(parts) => combine(parts, self.present.clone(), NodeSet::keep),
            Constraint::Any(parts) => combine(parts, NodeSet::default(), NodeSet::add),
        }
    }
}
