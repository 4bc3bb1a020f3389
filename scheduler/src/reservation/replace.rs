//! Keeping a reservation whole as nodes fail, return, come and go.

use berth_model::{Key, NodeChoice, NodeId, Reservation, ReservationFlags, ReservationId, Subject};
use itertools::Itertools;

use super::choose::{self, replaces_nodes};
use super::conflict::Survey;
use super::purge;
use crate::State;
use crate::ledger::Ledger;

/// `Nodes=ALL` takes in nodes that join its partition or the cluster later.
pub fn follows_the_cluster(reservation: &Reservation) -> bool {
    reservation.demand.nodes == Some(NodeChoice::All) && !choose::is_picked(&reservation.demand)
}

/// Whether it would take a node that came free.
pub fn wants_a_spare(reservation: &Reservation) -> bool {
    reservation.degraded.is_some() || reservation.has(ReservationFlags::REPLACE)
}

pub fn wake_the_wanting(ledger: &mut Ledger) {
    ledger.untended.extend(ledger.calendar.wanting_nodes().map(Key::Reservation));
}

/// Chooses the nodes again if any is amiss, by the check that a new reservation passes.
pub fn mend(ledger: &mut Ledger, id: ReservationId) {
    let (state, old) = (&ledger.state, ledger.state.reservations[&id].clone());
    let lost_one = || old.nodes().any(|node| state.node(node).removed) || failed_nodes(state, &old).next().is_some();
    let grown =
        || follows_the_cluster(&old) && !choose::pool(state, &old.demand).into_iter().sorted_unstable().eq(old.nodes());
    let in_use = || old.has(ReservationFlags::REPLACE) && state.running_keepers(id).next().is_some();
    if old.degraded.is_none() && !lost_one() && !grown() && !in_use() {
        return;
    }

    let choice = choose::choose(&Survey::new(ledger, &old));
    let mut new = Reservation { claims: choice.claims, ..Reservation::clone(&old) };
    new.degraded = degradation(state, &new, choice.shortage.is_some());
    let mut news = Vec::new();
    if !new.nodes().eq(old.nodes()) {
        let only_in = |one: &Reservation, other: &Reservation| {
            state.host_list(one.nodes().filter(|&node| other.claim_on(node).is_none()))
        };
        news.push(match (only_in(&old, &new), only_in(&new, &old)) {
            (lost, gained) if lost.is_empty() => format!("it gained {gained}"),
            (lost, gained) if gained.is_empty() => format!("it lost {lost}"),
            (lost, gained) => format!("{gained} replaced {lost}"),
        });
    }
    if new.degraded != old.degraded {
        news.push(new.degraded.as_ref().map_or("it is whole again".into(), |cause| format!("degraded: {cause}")));
    }
    news.into_iter().for_each(|words| ledger.remark(Subject::Reservation(new.name.clone()), words));
    if new != *old {
        ledger.put_reservation(new);
        purge::wake_jobs(ledger, id);
        wake_the_wanting(ledger);
    }
}

/// Why a reservation has fewer working nodes than it asked for. `short` is whether it could not even claim them all.
pub fn degradation(state: &State, reservation: &Reservation, short: bool) -> Option<String> {
    let failed: Vec<NodeId> = failed_nodes(state, reservation).collect();
    let Some(outage) = failed.first().and_then(|&node| state.node(node).outage()) else {
        return short.then(|| "some of the nodes that it asked for are gone from the cluster or not free".into());
    };
    let remedy = if replaces_nodes(reservation) { "no spare is free" } else { "its nodes are fixed" };
    Some(format!("{} out of service ({}), and {remedy}", state.host_list(failed.iter().copied()), outage.reason))
}

/// Nodes in maintenance are expected to be down.
fn failed_nodes<'a>(state: &'a State, reservation: &'a Reservation) -> impl Iterator<Item = NodeId> + 'a {
    let failed = |node: &NodeId| !state.in_service.contains(*node) && state.node(*node).outage().is_some();
    reservation.nodes().filter(move |node| !reservation.has(ReservationFlags::MAINT) && failed(node))
}
