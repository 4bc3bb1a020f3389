//! A reservation's records.

use bitflags::bitflags;
use serde::{Deserialize, Serialize};

use crate::{
    AccessList, Constraint, GpuGroup, License, NodeId, Recurrence, ReservationId, Resources, Span, Time, TraceContext,
    Window,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    pub id: ReservationId,
    pub name: String,
    pub when: When,
    pub flags: ReservationFlags,
    /// PURGE_COMP: an occurrence ends after this long without jobs.
    pub purge_after: Option<Span>,
    pub demand: Demand,
    /// What it holds in each occurrence, in node order.
    pub claims: Vec<Claim>,
    pub licenses: Vec<License>,
    pub access: Access,
    pub max_start_delay: Option<Span>,
    pub comment: Option<String>,
    /// Why it has fewer working nodes than it asked for.
    pub degraded: Option<String>,
    /// Occurrences that start before this are over, by their time or by a purge.
    pub over_before: Time,
    pub created: Time,
    pub trace: Option<TraceContext>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum When {
    Once(Window),
    Series(Recurrence),
    /// TIME_FLOAT: it always starts `lead` from now, so it never becomes active. It lasts `length`, or until `end`.
    Floating {
        lead: Span,
        length: Span,
        end: Time,
    },
}

bitflags! {
    /// The flags that are not part of [`When`] and carry no value.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct ReservationFlags: u32 {
        const MAINT = 1;
        const OVERLAP = 1 << 1;
        const IGNORE_JOBS = 1 << 2;
        const FORCE_START = 1 << 3;
        const FLEX = 1 << 4;
        const MAGNETIC = 1 << 5;
        const ANY_NODES = 1 << 6;
        const PART_NODES = 1 << 7;
        const REPLACE = 1 << 8;
        const REPLACE_DOWN = 1 << 9;
        const STATIC_ALLOC = 1 << 10;
        const NO_HOLD_JOBS_AFTER_END = 1 << 11;
        const USER_DELETE = 1 << 12;
        const TRIM = 1 << 13;
    }
}

/// What the admin asked for. Node choice and replacement start from this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub nodes: Option<NodeChoice>,
    pub node_count: Option<u32>,
    /// `CoreCnt=`: one total, or one count for each named node.
    pub cores: Vec<u32>,
    /// `TRES=`: totals.
    pub total: Portion,
    /// `TRESPerNode=`.
    pub per_node: Portion,
    pub features: Option<Constraint>,
    pub partition: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NodeChoice {
    All,
    /// Expanded names, in the order given.
    Named(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Portion {
    pub cpus: Option<u32>,
    pub gpus: Option<GpuGroup>,
}

/// What a reservation holds on one node.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub node: NodeId,
    /// `None` is the whole node, whatever it has.
    pub part: Option<Resources>,
}

/// A job must pass every list that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Access {
    pub users: AccessList,
    pub groups: AccessList,
    pub accounts: AccessList,
    pub qos: AccessList,
    pub partitions: AccessList,
}

/// The occurrence that is under way. It is a record of its own because it changes with every job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Occurrence {
    pub reservation: ReservationId,
    pub window: Window,
    /// `None` while a job keeps it alive.
    pub idle_since: Option<Time>,
    pub meter: Meter,
    /// The longest chain of prologs and epilogs so far. Jobs that were waiting at `hook_time_at` are forgiven that much.
    pub hook_time: Span,
    pub hook_time_at: Time,
}

/// Node-hours, where part of a node counts by its share of the CPUs, or of the GPUs if only those were asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    pub read_at: Time,
    pub reserved_hours: f64,
    pub used_hours: f64,
    /// The nodes reserved and used since `read_at`.
    pub reserved_nodes: f64,
    pub used_nodes: f64,
}

impl Demand {
    /// If it does not, a part of a node has a CPU for each GPU, or outsiders could make those useless.
    pub fn counts_cpus(&self) -> bool {
        !self.cores.is_empty() || self.total.cpus.is_some() || self.per_node.cpus.is_some()
    }
}

impl Reservation {
    pub fn has(&self, flag: ReservationFlags) -> bool {
        self.flags.intersects(flag)
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.claims.iter().map(|claim| claim.node)
    }

    pub fn claim_on(&self, node: NodeId) -> Option<&Claim> {
        self.claims.binary_search_by_key(&node, |claim| claim.node).ok().map(|position| &self.claims[position])
    }
}

impl Meter {
    pub fn advanced_to(self, time: Time) -> Meter {
        let read_at = time.max(self.read_at);
        let hours = (read_at - self.read_at).as_hours();
        let reserved_hours = self.reserved_hours + hours * self.reserved_nodes;
        Meter { read_at, reserved_hours, used_hours: self.used_hours + hours * self.used_nodes, ..self }
    }
}
