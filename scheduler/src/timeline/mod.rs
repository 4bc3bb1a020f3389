//! The one timeline: what is free, on which nodes, from when to when.
//!
//! It has two layers. [`Bookings`] holds what jobs use, running or planned. [`Calendar`] holds what reservations claim,
//! as rules, so that a series needs no horizon. A [`Probe`] reads both for one job.

mod bookings;
mod bounds;
mod calendar;
mod probe;
mod profile;
mod schedule;

pub use bookings::{Booking, Bookings};
pub use bounds::{BLOCK, Class, Openings};
pub use calendar::{Calendar, Entry, Hold};
pub use probe::{Probe, Standing, Stay};
pub use schedule::Schedule;

use berth_model::{ClusterConfig, NodeId, Resources};

use crate::inventory::Inventory;

/// Something that can be booked: a licence or a node. A licence counts its tokens as CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane(usize);

impl Lane {
    pub fn node(config: &ClusterConfig, node: NodeId) -> Lane {
        Lane(config.licenses.len() + node.index())
    }

    /// The licence's lane and its capacity.
    pub fn license(config: &ClusterConfig, name: &str) -> Option<(Lane, Resources)> {
        let position = config.licenses.iter().position(|license| license.name == name)?;
        Some((Lane(position), tokens(config.licenses[position].count)))
    }

    pub fn capacity(self, config: &ClusterConfig, inventory: &Inventory) -> Resources {
        self.as_node(config).map_or_else(|| tokens(config.licenses[self.0].count), |node| inventory.capacity(node))
    }

    pub fn license_name(self, config: &ClusterConfig) -> &str {
        &config.licenses[self.0].name
    }

    /// The node, unless it is a licence.
    pub fn as_node(self, config: &ClusterConfig) -> Option<NodeId> {
        self.0.checked_sub(config.licenses.len()).map(|index| NodeId(index as u32))
    }
}

/// A number of licences, as an amount on their lane.
pub fn tokens(count: u32) -> Resources {
    Resources { cpus: count.min(1 << 28) as i32, ..Resources::NONE }
}
