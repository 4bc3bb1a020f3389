//! The nodes that a search has not looked at yet, handed out as the time that it has got to could suit them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hint::select_unpredictable;
use std::slice;

use berth_model::{NodeId, NodeSet, Time};

use super::Scene;
use crate::timeline::{BLOCK, Class, Lane, Openings, Probe, Stay};

pub enum Frontier<'a> {
    /// Nothing is known of them, so all come at once, in order.
    All(slice::Iter<'a, NodeId>),
    Bounded(Bounded<'a>),
}

pub struct Bounded<'a> {
    scene: &'a Scene<'a>,
    openings: &'a mut Openings,
    class: Class,
    probe: Probe<'a>,
    /// The blocks, under the soonest opening of a node of theirs that has not been handed out.
    blocks: BinaryHeap<Reverse<(Time, usize)>>,
    /// For each block, a bit for each node that has been handed out or is not wanted.
    done: Vec<u64>,
    due: Vec<NodeId>,
}

impl<'a> Frontier<'a> {
    pub fn bounded(
        scene: &'a Scene<'a>,
        openings: &'a mut Openings,
        class: Class,
        probe: &Probe<'a>,
        starts: (Time, Time),
    ) -> Frontier<'a> {
        let blocks = openings.blocks.iter().enumerate().filter(|(_, at)| **at <= starts.1 && **at != Time::NEVER);
        Frontier::Bounded(Bounded {
            scene,
            class,
            probe: Probe { stay: Stay { length: class.length, cutoff: Time::NEVER }, ..*probe },
            blocks: blocks.map(|(block, at)| Reverse((starts.0.max(*at), block))).collect(),
            done: vec![0; openings.blocks.len()],
            due: Vec::new(),
            openings,
        })
    }

    /// The next of the `wanted` nodes that might have room at `time`.
    #[inline]
    pub fn pop(&mut self, wanted: &NodeSet, time: Time) -> Option<NodeId> {
        match self {
            Frontier::All(nodes) => nodes.find(|node| wanted.contains(**node)).copied(),
            Frontier::Bounded(bounded) => bounded.pop(wanted, time),
        }
    }

    /// When it has more to hand out.
    pub fn next_time(&self) -> Time {
        match self {
            Frontier::All(_) => Time::NEVER,
            Frontier::Bounded(bounded) => bounded.blocks.peek().map_or(Time::NEVER, |Reverse((at, _))| *at),
        }
    }
}

impl Bounded<'_> {
    fn pop(&mut self, wanted: &NodeSet, time: Time) -> Option<NodeId> {
        while self.due.is_empty() {
            let Reverse((_, block)) = *self.blocks.peek().filter(|Reverse((at, _))| *at <= time)?;
            self.blocks.pop();
            self.open(block, wanted, time);
        }
        self.due.pop()
    }

    fn open(&mut self, block: usize, wanted: &NodeSet, time: Time) {
        let (state, class) = (self.scene.state, self.class);
        let (inventory, first) = (state.inventory(), block * BLOCK);
        let last = self.openings.nodes.len().min(first + BLOCK);
        let openings = &mut self.openings.nodes[first..last];
        // Few of a block's nodes are due, so the passes over all of them are kept free of branches.
        let due = openings.iter().rev().fold(0, |bits: u64, &opening| bits << 1 | u64::from(opening <= time));
        let mut unseen = due & !self.done[block];
        while let Some(bit) = unseen.checked_ilog2() {
            unseen ^= 1 << bit;
            let (node, opening) = (inventory.by_weight[first + bit as usize], &mut openings[bit as usize]);
            if !class.fits(&inventory.capacity(node)) {
                *opening = Time::NEVER;
            } else if wanted.contains(node) {
                let (lane, from) = (Lane::node(state.config(), node), self.scene.now.max(*opening));
                *opening = self
                    .probe
                    .earliest(lane, inventory.capacity(node), from, Time::NEVER, |room| class.fits(room))
                    .unwrap_or(Time::NEVER);
                self.due.extend(Some(node).filter(|_| *opening <= time));
                self.scene.spend(1);
            }
            self.done[block] |= u64::from(*opening <= time) << bit;
        }
        let (soonest, soonest_left) = openings.iter().fold((Time::NEVER, Time::NEVER), |(any, later), &opening| {
            (any.min(opening), later.min(select_unpredictable(time < opening, opening, Time::NEVER)))
        });
        self.scene.spend(2);
        self.openings.blocks[block] = soonest;
        if soonest_left != Time::NEVER {
            self.blocks.push(Reverse((soonest_left, block)));
        }
    }
}
