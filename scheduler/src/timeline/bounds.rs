//! For each rough class of job, a time before which each node has no room. It spares a search most of a large machine.
//!
//! Bookings only make such a time later, so an old one stays true and is brought up to date when it is next looked at.
//! When something is unbooked, its nodes' times are forgotten.

use std::sync::Arc;

use berth_model::{Resources, Span, Time};
use rustc_hash::FxHashMap;

use super::{Booking, Calendar, Lane};
use crate::State;
use crate::inventory::Inventory;

/// Nodes are grouped in the order of their weights, and a group's soonest time stands for all of them.
pub const BLOCK: usize = 32;

const WORTHWHILE_NODES: usize = 256;
const WORTHWHILE_SEARCHES: u64 = 16;

/// They hold for outsiders, against one set of bookings.
#[derive(Default)]
pub struct Bounds {
    inventory: Option<Arc<Inventory>>,
    edition: Arc<()>,
    /// By class, and whether they respect the reservations of `edition`.
    classes: FxHashMap<(Class, bool), Openings>,
    searches: u64,
    unbooked: Vec<Lane>,
}

/// No more, and for no longer, than any job of the class needs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Class {
    gpus: u32,
    cpus: u32,
    pub length: Span,
}

#[derive(Clone)]
pub struct Openings {
    /// In the order of [`Inventory::by_weight`].
    pub nodes: Vec<Time>,
    pub blocks: Vec<Time>,
}

impl Class {
    pub fn of(cpus: u32, gpus: u32, length: Span) -> Class {
        let leading = |value: u64, bits: u32| {
            let dropped = (u64::BITS - value.leading_zeros()).saturating_sub(bits);
            value >> dropped << dropped
        };
        let minutes = leading((length.as_seconds() / 60).min(1 << 16) as u64, 1);
        Class {
            cpus: leading(cpus.into(), 2) as u32,
            gpus: leading(gpus.into(), 2) as u32,
            length: Span::minutes(minutes as i64).max(Span::TICK),
        }
    }

    fn includes(self, other: Class) -> bool {
        other.gpus <= self.gpus && other.cpus <= self.cpus && other.length <= self.length
    }

    pub fn fits(self, room: &Resources) -> bool {
        self.cpus as i32 <= room.cpus && (self.gpus == 0 || self.gpus <= room.gpu_count())
    }
}

impl Bounds {
    pub fn forget(&mut self, unbooked: &Booking) {
        if !self.classes.is_empty() {
            self.unbooked.extend(unbooked.amounts.iter().map(|(lane, _)| *lane));
        }
    }

    /// `None` while working them out would not pay.
    pub fn openings(&mut self, state: &State, calendar: &Calendar, class: Class) -> Option<&mut Openings> {
        let (inventory, reserved) = (state.inventory(), !calendar.is_empty());
        let count = inventory.by_weight.len();
        self.searches += 1;
        if count < WORTHWHILE_NODES || self.searches < WORTHWHILE_SEARCHES {
            return None;
        }
        if !self.inventory.as_ref().is_some_and(|known| Arc::ptr_eq(known, inventory)) {
            (self.inventory, self.classes) = (Some(inventory.clone()), FxHashMap::default());
        }
        if reserved && !Arc::ptr_eq(&self.edition, calendar.edition()) {
            self.edition = calendar.edition().clone();
            self.classes.retain(|(_, reserved), _| !reserved);
        }
        for position in self.unbooked.drain(..).filter_map(|lane| inventory.position(lane.as_node(state.config())?)) {
            for openings in self.classes.values_mut() {
                (openings.nodes[position], openings.blocks[position / BLOCK]) = (Time::EPOCH, Time::EPOCH);
            }
        }
        if !self.classes.contains_key(&(class, reserved)) {
            // No node opens for this class before it does for a lesser one.
            let lesser =
                self.classes.iter().filter(|((other, respects), _)| *respects == reserved && class.includes(*other));
            let known = lesser.max_by_key(|((other, _), _)| *other).map(|(_, openings)| openings.clone());
            let unknown =
                || Openings { nodes: vec![Time::EPOCH; count], blocks: vec![Time::EPOCH; count.div_ceil(BLOCK)] };
            self.classes.insert((class, reserved), known.unwrap_or_else(unknown));
        }
        self.classes.get_mut(&(class, reserved))
    }
}

/// Two copies of the bookings go their own ways, and most are short-lived.
impl Clone for Bounds {
    fn clone(&self) -> Bounds {
        Bounds::default()
    }
}
