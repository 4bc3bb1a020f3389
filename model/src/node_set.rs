//! A set of nodes.

use fixedbitset::FixedBitSet;

use crate::NodeId;

#[derive(Clone, Debug, Default)]
pub struct NodeSet(FixedBitSet);

impl NodeSet {
    pub fn insert(&mut self, node: NodeId) {
        self.0.grow_and_insert(node.index());
    }

    pub fn remove(&mut self, node: NodeId) {
        if self.contains(node) {
            self.0.remove(node.index());
        }
    }

    pub fn set(&mut self, node: NodeId, member: bool) {
        if member { self.insert(node) } else { self.remove(node) }
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.0.contains(node.index())
    }

    pub fn len(&self) -> usize {
        self.0.count_ones(..)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.0.ones().map(|index| NodeId(index as u32))
    }

    pub fn add(&mut self, other: &NodeSet) {
        self.0.union_with(&other.0);
    }

    pub fn keep(&mut self, other: &NodeSet) {
        self.0.intersect_with(&other.0);
    }

    pub fn subtract(&mut self, other: &NodeSet) {
        self.0.difference_with(&other.0);
    }

    pub fn is_subset(&self, other: &NodeSet) -> bool {
        self.0.is_subset(&other.0)
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> NodeSet {
        let mut set = NodeSet::default();
        nodes.into_iter().for_each(|node| set.insert(node));
        set
    }
}
