//! Applying `scontrol`'s words to a reservation, and refusing those that do not go together.

use std::collections::HashSet;

use berth_model::{
    AccessEdit, AccessKind, AccessList, Demand, Flag, License, NodeChoice, Op, Refusal, RefusalCode, Reservation,
    ReservationEdit, ReservationFlags as Flags, Span, When,
};
use itertools::Itertools;

use super::{choose, timing};
use crate::State;
use crate::ledger::Ledger;
use crate::timeline::Lane;

const DEFAULT_PURGE_AFTER: Span = Span::minutes(5);
const MAX_COMMENT_BYTES: usize = 4096;

fn clash<T>(detail: impl Into<String>) -> Result<T, Refusal> {
    Err(RefusalCode::InvalidArgument.because(detail))
}

/// Everything but the claims. `old` is the reservation before an update. Returns what the admin should be told.
pub fn apply(
    ledger: &Ledger,
    new: &mut Reservation,
    old: Option<&Reservation>,
    edit: &ReservationEdit,
) -> Result<Vec<String>, Refusal> {
    let state = &ledger.state;
    for &(op, flag) in &edit.flags {
        match flag {
            Flag::Plain(flag) => new.flags.set(flag, op != Op::Remove),
            Flag::PurgeComp(after) => {
                new.purge_after = (op != Op::Remove).then(|| after.or(new.purge_after).unwrap_or(DEFAULT_PURGE_AFTER))
            }
            Flag::Repeat(_) | Flag::TimeFloat => {}
        }
    }
    timing::apply(ledger, new, old, edit)?;
    edit.access.iter().try_for_each(|change| change_access(new, change))?;
    edit.comment.iter().for_each(|comment| new.comment.clone_from(comment));
    edit.max_start_delay.iter().for_each(|&delay| new.max_start_delay = delay);
    if let Some(licenses) = &edit.licenses {
        check_licenses(state, licenses)?;
        new.licenses.clone_from(licenses);
    }
    change_demand(state, new, edit)?;
    check_demand(state, new, edit)?;
    check_flags(new)?;
    if new.comment.as_ref().is_some_and(|comment| comment.len() > MAX_COMMENT_BYTES) {
        return clash(format!("the comment is longer than the limit of {MAX_COMMENT_BYTES} bytes"));
    }
    let mut warnings = check_access(state, new, edit)?;
    warnings.extend(old.iter().flat_map(|old| side_effects(old, new, edit)).map(String::from));
    Ok(warnings)
}

/// What an update has changed beyond its words.
fn side_effects(old: &Reservation, new: &Reservation, edit: &ReservationEdit) -> impl Iterator<Item = &'static str> {
    let amends_nodes = matches!(edit.nodes, Some((Op::Add | Op::Remove, _)));
    let fixes_nodes = amends_nodes && choose::is_picked(&old.demand) && !choose::is_picked(&new.demand);
    let loses_skips = matches!((&old.when, &new.when), (When::Series(old), When::Series(new))
        if !old.skipped.is_empty() && !timing::skips_carry_over(old.repeat, new.repeat));
    [
        (fixes_nodes, "its nodes are now fixed, so one that fails is not replaced; NodeCnt= changes a count"),
        (loses_skips, "its skipped occurrences are no longer skipped, as an hour and a day do not compare"),
    ]
    .into_iter()
    .filter_map(|(applies, words)| applies.then_some(words))
}

pub fn check_licenses(state: &State, licenses: &[License]) -> Result<(), Refusal> {
    let refuse = |detail| Err(RefusalCode::InvalidLicense.because(detail));
    if let Some(twice) = licenses.iter().map(|license| &license.name).duplicates().next() {
        return refuse(format!("licence {twice:?} is given twice"));
    }
    licenses.iter().try_for_each(|License { name, count }| match Lane::license(state.config(), name) {
        None => refuse(format!("there is no licence {name:?}")),
        Some((_, all)) if !(1..=all.cpus as u32).contains(count) => {
            refuse(format!("{count} of licence {name:?} are asked for, and the cluster has {}", all.cpus))
        }
        Some(_) => Ok(()),
    })
}

fn change_access(reservation: &mut Reservation, change: &AccessEdit) -> Result<(), Refusal> {
    let access = &mut reservation.access;
    let list = match change.list {
        AccessKind::Users => &mut access.users,
        AccessKind::Groups => &mut access.groups,
        AccessKind::Accounts => &mut access.accounts,
        AccessKind::Qos => &mut access.qos,
        AccessKind::AllowedPartitions => &mut access.partitions,
    };
    if change.op == Op::Set {
        *list = AccessList::Unset;
    }
    let lets_in = change.deny == (change.op == Op::Remove);
    match (&mut *list, lets_in) {
        _ if change.names.is_empty() => {}
        (AccessList::Unset, true) => *list = AccessList::Allow(change.names.iter().unique().cloned().collect()),
        (AccessList::Unset, false) => *list = AccessList::Deny(change.names.iter().unique().cloned().collect()),
        (AccessList::Allow(names), true) | (AccessList::Deny(names), false) => {
            *names = names.iter().chain(&change.names).unique().cloned().collect()
        }
        (AccessList::Allow(names), false) | (AccessList::Deny(names), true) => {
            names.retain(|name| !change.names.contains(name));
            // Clearing the list would let more people in, which is the opposite of taking the last name out.
            if names.is_empty() && !lets_in {
                return clash(format!("that leaves nobody in {0}; write {0}= to clear the list", change.list));
            } else if names.is_empty() {
                *list = AccessList::Unset;
            }
        }
    }
    Ok(())
}

/// Only the names that the edit brings in are looked up, as others may have been deleted since.
fn check_access(state: &State, reservation: &Reservation, edit: &ReservationEdit) -> Result<Vec<String>, Refusal> {
    let access = &reservation.access;
    if *access == Default::default() {
        return clash("one of Users, Groups, Accounts, QOS and AllowedPartitions must say who may use it");
    }
    let is_new = |name: &&String| edit.access.iter().any(|change| change.names.contains(name));
    if let Some(unknown) = access.qos.names().iter().filter(is_new).find(|name| !state.accounts.qos.contains_key(*name))
    {
        return Err(RefusalCode::InvalidQos.because(format!("there is no QOS {unknown:?}")));
    }
    if let Some(unknown) =
        access.partitions.names().iter().filter(is_new).find(|name| state.config().partition(name).is_none())
    {
        return Err(RefusalCode::InvalidPartition.because(format!("there is no partition {unknown:?}")));
    }
    let unknown = access.accounts.names().iter().filter(is_new).filter(|name| !state.accounts.tree.contains_key(*name));
    Ok(unknown.map(|name| format!("there is no account {name:?} yet, so the name matches nobody")).collect())
}

fn change_demand(state: &State, reservation: &mut Reservation, edit: &ReservationEdit) -> Result<(), Refusal> {
    let held = || reservation.claims.iter().map(|claim| state.node(claim.node).def.name.clone());
    let nodes = match &edit.nodes {
        None => None,
        Some((Op::Set | Op::Add, NodeChoice::All)) => Some(NodeChoice::All),
        Some((Op::Remove, NodeChoice::All)) => Some(NodeChoice::Named(Vec::new())),
        Some((op, NodeChoice::Named(names))) => {
            if let Some(unknown) = names.iter().find(|name| state.node_named(name).is_none()) {
                return Err(RefusalCode::InvalidNode.because(format!("there is no node {unknown:?}")));
            }
            let removed: HashSet<&String> = names.iter().collect();
            Some(NodeChoice::Named(match op {
                Op::Set => names.iter().unique().cloned().collect(),
                Op::Add => held().chain(names.iter().cloned()).unique().collect(),
                Op::Remove => held().filter(|name| !removed.contains(name)).collect(),
            }))
        }
    };
    if matches!((&edit.nodes, &nodes), (Some((Op::Remove, _)), Some(NodeChoice::Named(left))) if left.is_empty()) {
        return clash("that would leave no nodes; write Nodes= to clear the list");
    }
    let demand = &mut reservation.demand;
    let had_only_licenses = !choose::has_nodes(demand);
    // A new list of nodes replaces a count, and a new count a list, unless the two came together.
    let replaces_list = edit.node_count.is_some_and(|count| count > 0) && demand.node_count.is_none();
    if nodes.is_some() || edit.node_count.is_some() {
        demand.node_count = edit.node_count.filter(|&count| count > 0);
    }
    if nodes.is_some() || replaces_list {
        demand.nodes = nodes.filter(|nodes| *nodes != NodeChoice::Named(Vec::new()));
    }
    if edit.node_count.is_none() && matches!(edit.nodes, Some((Op::Set, NodeChoice::Named(_)))) {
        demand.partition = None;
    }
    edit.cores.iter().for_each(|cores| demand.cores.clone_from(cores));
    edit.total.iter().for_each(|total| demand.total.clone_from(total));
    edit.per_node.iter().for_each(|part| demand.per_node.clone_from(part));
    edit.features.iter().for_each(|features| demand.features.clone_from(features));
    edit.partition.iter().for_each(|partition| demand.partition.clone_from(partition));
    if !choose::has_nodes(demand) && reservation.flags.contains(Flags::PART_NODES) {
        demand.nodes = Some(NodeChoice::All);
    }
    if demand.nodes.is_none()
        && choose::is_picked(demand)
        && demand.partition.is_none()
        && reservation.claims.is_empty()
    {
        demand.partition = state.config().default_partition().map(|partition| partition.name.clone());
    }
    // The flag comes with having no nodes, so it goes when nodes are given.
    if !choose::has_nodes(demand) {
        reservation.flags.insert(Flags::ANY_NODES);
    } else if had_only_licenses && !edit.flags.contains(&(Op::Add, Flag::Plain(Flags::ANY_NODES))) {
        reservation.flags.remove(Flags::ANY_NODES);
    }
    Ok(())
}

fn check_demand(state: &State, reservation: &Reservation, edit: &ReservationEdit) -> Result<(), Refusal> {
    let Demand { nodes, node_count, cores, total, per_node, features, partition } = &reservation.demand;
    let named = if let Some(NodeChoice::Named(names)) = nodes { &names[..] } else { &[] };
    if let Some(unknown) = partition.as_ref().filter(|name| state.config().partition(name).is_none()) {
        return Err(RefusalCode::InvalidPartition.because(format!("there is no partition {unknown:?}")));
    }
    if let Some(feature) = features
        .as_ref()
        .filter(|_| edit.features.is_some())
        .and_then(|features| state.inventory().unknown_feature(features))
    {
        return Err(RefusalCode::InvalidFeature.because(format!("no node has the feature {feature:?}")));
    }
    let misfits = named.iter().filter(|_| {
        node_count.is_none() && (edit.nodes.is_some() || edit.features.is_some() || edit.partition.is_some())
    });
    for node in misfits.filter_map(|name| state.node_named(name)) {
        if features.as_ref().is_some_and(|features| !features.is_met_by(&node.def.features)) {
            return Err(RefusalCode::InvalidFeature.because(format!("{} lacks the features asked for", node.def.name)));
        } else if let Some(name) = partition.as_ref().filter(|name| !state.inventory().in_partition(name, node.id)) {
            return Err(RefusalCode::InvalidNode.because(format!(
                "{} is not in its partition {name:?}; give another PartitionName, or an empty one",
                node.def.name
            )));
        }
    }
    let count = node_count.map(|count| count as usize).unwrap_or(named.len());
    let totals = [cores.iter().exactly_one().ok().copied(), total.cpus, total.gpus.as_ref().map(|gpus| gpus.count)];
    let each = [per_node.cpus, per_node.gpus.as_ref().map(|gpus| gpus.count)];
    if !choose::has_nodes(&reservation.demand) && (reservation.licenses.is_empty() || *per_node != Default::default()) {
        clash("it would reserve nothing: give Nodes, NodeCnt, CoreCnt, TRES or Licenses")
    } else if [!cores.is_empty(), total.cpus.is_some(), per_node.cpus.is_some()].iter().filter(|given| **given).count()
        > 1
        || (total.gpus.is_some() && per_node.gpus.is_some())
    {
        clash("CoreCnt, TRES and TRESPerNode give the same resource twice; clear one with an empty value")
    } else if cores.len() > 1 && (cores.len() != named.len() || node_count.is_some()) {
        clash("a list in CoreCnt needs a list in Nodes, with one count for each node")
    } else if cores.contains(&0)
        || each.contains(&Some(0))
        || totals.iter().flatten().any(|&total| (total as usize) < count.max(1))
    {
        clash("each node must give at least one of the cores, CPUs or GPUs asked for")
    } else if reservation.has(Flags::PART_NODES)
        && (partition.is_none() || *nodes != Some(NodeChoice::All) || node_count.is_some())
    {
        clash("PART_NODES takes all nodes of a partition: give PartitionName and Nodes=ALL")
    } else {
        Ok(())
    }
}

fn check_flags(reservation: &Reservation) -> Result<(), Refusal> {
    let replacing = Flags::REPLACE | Flags::REPLACE_DOWN;
    let name = |flags: Flags| (reservation.flags & flags).iter_names().map(|(name, _)| name).next();
    let pairs = [
        (Flags::REPLACE, Flags::REPLACE_DOWN),
        (replacing, Flags::STATIC_ALLOC | Flags::MAINT),
        (Flags::FLEX, Flags::TRIM),
    ];
    if let Some((one, other)) = pairs.into_iter().find_map(|(one, other)| name(one).zip(name(other))) {
        return clash(format!("the flags {one} and {other} do not go together"));
    }
    if let Some(flag) = name(replacing).filter(|_| !choose::is_picked(&reservation.demand)) {
        return clash(format!("{flag} needs a count to pick other nodes by, such as NodeCnt"));
    }
    let for_jobs = name(Flags::MAGNETIC | Flags::TRIM | Flags::FLEX | Flags::REPLACE)
        .or(reservation.purge_after.map(|_| "PURGE_COMP"));
    match (&reservation.when, for_jobs) {
        (When::Floating { .. }, Some(flag)) => {
            clash(format!("a TIME_FLOAT reservation never starts, so {flag} has no meaning for it"))
        }
        (When::Once(_) | When::Floating { .. }, _) if reservation.has(Flags::FORCE_START) => {
            clash("FORCE_START is for recurring reservations")
        }
        _ => Ok(()),
    }
}
