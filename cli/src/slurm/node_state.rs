//! A node's state in Slurm's terms: a base state, and flags on top of it.

use berth_model::text::{TextResult, pairs};
use berth_model::{GpuGroup, NodeRow};

/// `sinfo` lists them from last to first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Base {
    Unknown,
    Down,
    Idle,
    Allocated,
    Mixed,
}

/// The order of the fields is that of their weight in `sinfo`'s order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeState {
    planned: bool,
    maintenance: bool,
    pub silent: bool,
    completing: bool,
    drain: bool,
    reserved: bool,
    base: Base,
}

/// What `sinfo --states` can ask for.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Base(Base),
    Completing,
    Drain,
    Drained,
    Draining,
    Maintenance,
    Reserved,
    Planned,
    Silent,
    Any,
    /// A state of Slurm's that no node here is ever in.
    Foreign,
}

impl Wanted {
    pub fn parse(name: &str) -> TextResult<Wanted> {
        const NAMES: &[(&str, Wanted)] = &[
            ("ALL", Wanted::Any),
            ("ALLOCATED", Wanted::Base(Base::Allocated)),
            ("COMPLETING", Wanted::Completing),
            ("DOWN", Wanted::Base(Base::Down)),
            ("DRAIN", Wanted::Drain),
            ("DRAINED", Wanted::Drained),
            ("DRAINING", Wanted::Draining),
            ("DRNG", Wanted::Draining),
            ("IDLE", Wanted::Base(Base::Idle)),
            ("MAINTENANCE", Wanted::Maintenance),
            ("MIXED", Wanted::Base(Base::Mixed)),
            ("NO_RESPOND", Wanted::Silent),
            ("PLANNED", Wanted::Planned),
            ("PLND", Wanted::Planned),
            ("RESERVED", Wanted::Reserved),
            ("RESV", Wanted::Reserved),
            ("UNKNOWN", Wanted::Base(Base::Unknown)),
            ("CLOUD", Wanted::Foreign),
            ("FAIL", Wanted::Foreign),
            ("FUTURE", Wanted::Foreign),
            ("POWERED_DOWN", Wanted::Foreign),
            ("POWERING_UP", Wanted::Foreign),
            ("REBOOT_REQUESTED", Wanted::Foreign),
        ];
        pairs::lookup(name, NAMES, "node state")
    }
}

impl NodeState {
    pub fn of(row: &NodeRow) -> NodeState {
        let node = &row.node;
        let base = match row.running {
            _ if node.down.is_some() => Base::Down,
            _ if node.agent.is_none() => Base::Unknown,
            false => Base::Idle,
            true if row.allocated.cpus >= node.def.capacity().cpus => Base::Allocated,
            true => Base::Mixed,
        };
        NodeState {
            planned: row.planned && base == Base::Idle,
            maintenance: row.maintenance,
            silent: !row.responding,
            completing: row.completing,
            drain: node.drain.is_some(),
            reserved: row.reserved,
            base,
        }
    }

    pub fn is_busy(self) -> bool {
        self.completing || self.base > Base::Idle
    }

    pub fn is(self, wanted: Wanted) -> bool {
        match wanted {
            Wanted::Base(Base::Allocated) => self.base > Base::Idle,
            Wanted::Base(base) => self.base == base,
            Wanted::Completing => self.completing,
            Wanted::Drain => self.drain,
            Wanted::Drained => self.drain && !self.is_busy(),
            Wanted::Draining => self.drain && self.is_busy(),
            Wanted::Maintenance => self.maintenance,
            Wanted::Reserved => self.reserved,
            Wanted::Planned => self.planned,
            Wanted::Silent => self.silent,
            Wanted::Any => true,
            Wanted::Foreign => false,
        }
    }

    /// The base state and the flags, as `scontrol` joins them with `+`.
    pub fn words(self) -> Vec<&'static str> {
        let flags = [
            (self.completing, "COMPLETING"),
            (self.drain, "DRAIN"),
            (self.maintenance, "MAINTENANCE"),
            (self.reserved, "RESERVED"),
            (self.silent, "NOT_RESPONDING"),
            (self.planned, "PLANNED"),
        ];
        [(true, self.base.into())].into_iter().chain(flags).filter_map(|(set, word)| set.then_some(word)).collect()
    }

    /// The short and the long word of `sinfo`, with `$` for maintenance or `*` for silence.
    pub fn summary(self) -> [String; 2] {
        let names = match self.base {
            _ if self.drain && self.is_busy() => ["drng", "draining"],
            _ if self.drain => ["drain", "drained"],
            Base::Down => ["down", "down"],
            Base::Allocated if self.completing => ["alloc+", "allocated+"],
            Base::Allocated => ["alloc", "allocated"],
            Base::Idle | Base::Unknown if self.maintenance => ["maint", "maint"],
            _ if self.completing => ["comp", "completing"],
            Base::Mixed => ["mix", "mixed"],
            Base::Unknown => ["unk", "unknown"],
            Base::Idle if self.reserved => ["resv", "reserved"],
            Base::Idle if self.planned => ["plnd", "planned"],
            Base::Idle => ["idle", "idle"],
        };
        let mark = match self.silent {
            _ if self.maintenance && names[0] != "maint" => "$",
            true => "*",
            false => "",
        };
        names.map(|name| [name, mark].concat())
    }
}

/// The GPUs of each of the node's groups that jobs hold.
pub fn used_gpus(row: &NodeRow) -> impl Iterator<Item = GpuGroup> + '_ {
    let groups = row.node.def.gpus.iter().zip(row.allocated.gpus);
    groups.map(|(group, used)| GpuGroup { kind: group.kind.clone(), count: used.max(0) as u32 })
}

/// Where other agents reach the node, and the name of its host.
pub fn address_and_host(row: &NodeRow) -> (&str, &str) {
    let name = row.node.def.name.as_str();
    row.node
        .agent
        .as_ref()
        .map_or((name, name), |agent| (agent.address.rsplit_once(':').map_or(name, |(host, _)| host), &agent.hostname))
}
