//! `scontrol`'s changes to nodes and partitions, and its deletions.

use berth_model::text::pairs::{self, Pair};
use berth_model::text::{TextError, TextResult, comma_list, conf, hostlist, parse_number};
use berth_model::{Command, NodeTransition, NodeUpdate, Op, Partition, PartitionRow, RefusalCode};
use itertools::Itertools;

use super::{ENTITIES, Entity, Scontrol, unknown_key, update_failure};
use crate::slurm::cluster;
use crate::slurm::console::{Failure, Outcome};

#[derive(Clone, Copy, PartialEq)]
enum NodeKey {
    Name,
    State,
    Reason,
    Features,
    ActiveFeatures,
    Weight,
}

const NODE_KEYS: &[(&str, NodeKey)] = &[
    ("NodeName", NodeKey::Name),
    ("State", NodeKey::State),
    ("Reason", NodeKey::Reason),
    ("Features", NodeKey::Features),
    ("AvailableFeatures", NodeKey::Features),
    ("ActiveFeatures", NodeKey::ActiveFeatures),
    ("Weight", NodeKey::Weight),
];

const TRANSITIONS: &[(&str, NodeTransition)] = &[
    ("DRAIN", NodeTransition::Drain),
    ("DRAINED", NodeTransition::Drain),
    ("UNDRAIN", NodeTransition::Undrain),
    ("DOWN", NodeTransition::Down),
    ("RESUME", NodeTransition::Resume),
    ("IDLE", NodeTransition::Idle),
];

impl Scontrol {
    pub(super) fn update_nodes(&mut self, pairs: &[Pair]) -> Outcome {
        let mut names = Vec::new();
        let (mut update, mut active) = (NodeUpdate::default(), None);
        for pair in pairs {
            let key = pairs::lookup(&pair.key, NODE_KEYS, "key of a node").map_err(|cause| unknown_key(pair, cause))?;
            let value = pair.assigned()?;
            let blame = |cause| pair.blame(cause);
            match key {
                NodeKey::Name => names = hostlist::expand(value).map_err(blame)?,
                NodeKey::State => {
                    update.state = Some(pairs::lookup(value, TRANSITIONS, "state to set").map_err(blame)?)
                }
                NodeKey::Reason => update.reason = Some(value.into()),
                NodeKey::Features => update.features = Some(comma_list(value).map(String::from).collect()),
                NodeKey::ActiveFeatures => active = Some(comma_list(value).map(String::from).collect()),
                NodeKey::Weight => update.weight = Some(parse_number(value).map_err(blame)?),
            }
        }
        if active.is_some() && active != update.features {
            return Err(Failure::error("all of a node's features are active; set them with AvailableFeatures"));
        }
        let takes_out = matches!(update.state, Some(NodeTransition::Drain | NodeTransition::Down));
        if takes_out && update.reason.as_ref().is_none_or(|reason| reason.trim().is_empty()) {
            return Err(Failure::plain("You must specify a reason when DOWNING or DRAINING a node. Request denied"));
        }
        if names.is_empty() || update == NodeUpdate::default() {
            return Err(Failure::plain("No changes specified").and_error("give NodeName=HOSTS and what to change"));
        }
        if let [only] = &names[..]
            && only.eq_ignore_ascii_case("ALL")
        {
            let (nodes, _) = cluster::nodes_and_partitions(&mut self.client).map_err(update_failure)?;
            names = nodes.iter().map(|row| row.node.def.name.clone()).collect();
        }
        self.change(Command::UpdateNodes { names, update }).map_err(update_failure)
    }

    pub(super) fn put_partition(&mut self, pairs: &[Pair], is_new: bool) -> Outcome {
        let refused = |refusal| match is_new {
            true => Failure::refused_plain("Error creating the partition", refusal),
            false => update_failure(refusal),
        };
        let (names, settings): (Vec<&Pair>, Vec<&Pair>) =
            pairs.iter().partition(|pair| pairs::lookup(&pair.key, ENTITIES, "entity") == Ok(Entity::Partition));
        let name = names.iter().rev().find_map(|pair| pair.value.as_deref()).filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| Failure::error("PartitionName must be given."))?;
        let mut last_try = None;
        loop {
            let (_, rows) = cluster::nodes_and_partitions(&mut self.client).map_err(refused)?;
            let found = rows.into_iter().find(|row| row.partition.name == name);
            let as_read = found.as_ref().map(|row| Box::new(row.partition.clone()));
            // Only a refusal that came of somebody else's change is worth another try.
            if let Some((_, refusal)) = last_try.filter(|(earlier, _)| *earlier == as_read) {
                return Err(refused(refusal));
            } else if found.is_some() == is_new {
                let cause = if is_new { "exists; use scontrol update" } else { "does not exist" };
                return Err(refused(RefusalCode::InvalidPartition.because(format!("partition \"{name}\" {cause}"))));
            }
            let partition = Box::new(edited_partition(name, found, &settings)?);
            match self.change(Command::PutPartition { partition, as_read: as_read.clone() }) {
                Err(refusal) if refusal.code == RefusalCode::InvalidPartition => last_try = Some((as_read, refusal)),
                outcome => return outcome.map_err(refused),
            }
        }
    }

    pub(super) fn delete(&mut self, pairs: &[Pair]) -> Outcome {
        let [pair @ Pair { key, op: Op::Set, value: Some(name) }] = pairs else {
            return Err(Failure::error("Proper format is 'delete <ENTITY>=<ID>' or 'delete <ENTITY> <ID>'"));
        };
        let (what, command) = match pairs::lookup(key, ENTITIES, "thing to delete")? {
            Entity::Reservation => ("reservation", Command::DeleteReservation(name.clone())),
            Entity::Partition => ("partition", Command::DeletePartition(name.clone())),
            Entity::Node if name.is_empty() => return Err(TextError::expected(name, "a host list").into()),
            Entity::Node => ("node", Command::DeleteNodes(hostlist::expand(name)?)),
            Entity::Job => return Err(TextError("a job is ended with scancel".into()).into()),
        };
        self.change(command).map_err(|refusal| Failure::refused_plain(&format!("delete_{what} {pair}"), refusal))
    }
}

fn edited_partition(name: &str, old: Option<PartitionRow>, settings: &[&Pair]) -> Outcome<Partition> {
    let new = || (Partition { nodes: Some(Vec::new()), ..Partition::new(name) }, String::new());
    let (mut partition, mut members) = old.map_or_else(new, |row| (row.partition, row.nodes));
    for pair in settings {
        let value = if pair.is("Nodes") { edited_nodes(&members, pair)? } else { pair.assigned()?.into() };
        conf::set_partition_key(&mut partition, &pair.key, &value).map_err(|cause| unknown_key(pair, cause))?;
        if pair.is("Nodes") {
            members = value;
        }
    }
    Ok(partition)
}

/// The host list after `Nodes=`, `Nodes+=` or `Nodes-=`.
fn edited_nodes(members: &str, pair: &Pair) -> TextResult<String> {
    let (members, given) = (hostlist::expand(members)?, hostlist::expand(pair.operand()?)?);
    Ok(match pair.op {
        Op::Add | Op::Remove if given.iter().any(|name| name.eq_ignore_ascii_case("ALL")) => {
            return Err(TextError("write Nodes=ALL for all nodes, and Nodes= for none".into()));
        }
        Op::Set => hostlist::compress(given),
        Op::Add => hostlist::compress(members.iter().chain(&given).unique()),
        Op::Remove => {
            let leaving: std::collections::HashSet<String> = given.into_iter().collect();
            hostlist::compress(members.iter().filter(|name| !leaving.contains(*name)))
        }
    })
}
