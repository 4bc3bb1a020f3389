//! What reservations claim of each lane.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_model::{ClusterConfig, NodeSet, Reservation, ReservationFlags, ReservationId, Resources};

use super::{Lane, Schedule, tokens};
use crate::State;
use crate::reservation::{follows_the_cluster, wants_a_spare};

#[derive(Clone, Default)]
pub struct Calendar {
    entries: BTreeMap<ReservationId, Arc<Entry>>,
    lanes: Vec<Vec<Hold>>,
    edition: Arc<()>,
    magnets: BTreeSet<ReservationId>,
    wanting_nodes: BTreeSet<ReservationId>,
}

pub struct Entry {
    pub reservation: Arc<Reservation>,
    pub schedule: Schedule,
    pub nodes: NodeSet,
}

/// One reservation's claim on one lane.
#[derive(Clone)]
pub struct Hold {
    pub entry: Arc<Entry>,
    /// `None` is all of it.
    pub part: Option<Resources>,
    /// The reservation's jobs stay within `part`, and flags may let others share it. Neither holds for licences.
    pub binds: bool,
}

impl Calendar {
    pub fn of(state: &State) -> Calendar {
        let mut calendar = Calendar::default();
        state.reservations.keys().for_each(|&id| calendar.update(id, state));
        calendar
    }

    /// Follows a change of one reservation.
    pub fn update(&mut self, id: ReservationId, state: &State) {
        if let Some(old) = self.entries.remove(&id) {
            self.edition = Arc::default();
            for (lane, _) in claims(&old.reservation, state.config()) {
                self.lanes[lane.0].retain(|hold| hold.entry.reservation.id != id);
            }
            self.magnets.remove(&id);
            self.wanting_nodes.remove(&id);
        }
        let Some(reservation) = state.reservations.get(&id) else { return };
        let entry = Arc::new(Entry {
            schedule: Schedule::remembered(reservation, &state.zone),
            nodes: reservation.nodes().collect(),
            reservation: reservation.clone(),
        });
        for (lane, part) in claims(reservation, state.config()) {
            self.lanes.resize_with(self.lanes.len().max(lane.0 + 1), Vec::new);
            self.lanes[lane.0].push(Hold { entry: entry.clone(), part, binds: lane.as_node(state.config()).is_some() });
        }
        if reservation.has(ReservationFlags::MAGNETIC | ReservationFlags::TRIM) {
            self.magnets.insert(id);
        }
        if wants_a_spare(reservation) || follows_the_cluster(reservation) {
            self.wanting_nodes.insert(id);
        }
        self.entries.insert(id, entry);
    }

    /// A calendar of one reservation.
    pub fn only(id: ReservationId, state: &State) -> Calendar {
        let mut calendar = Calendar::default();
        calendar.update(id, state);
        calendar
    }

    /// It stays the same for as long as reservations are only added.
    pub fn edition(&self) -> &Arc<()> {
        &self.edition
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn entry(&self, id: ReservationId) -> Option<&Arc<Entry>> {
        self.entries.get(&id)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.values()
    }

    /// The reservations that attract jobs which do not name them.
    pub fn magnets(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.magnets.iter().map(|id| &self.entries[id])
    }

    /// The reservations that a change of any node may mend or grow.
    pub fn wanting_nodes(&self) -> impl Iterator<Item = ReservationId> + '_ {
        self.wanting_nodes.iter().copied()
    }

    #[inline]
    pub fn holds(&self, lane: Lane) -> &[Hold] {
        self.lanes.get(lane.0).map_or(&[], Vec::as_slice)
    }
}

fn claims<'a>(
    reservation: &'a Reservation,
    config: &'a ClusterConfig,
) -> impl Iterator<Item = (Lane, Option<Resources>)> + 'a {
    let nodes = reservation.claims.iter().map(|claim| (Lane::node(config, claim.node), claim.part));
    let licenses = reservation.licenses.iter();
    nodes.chain(
        licenses.filter_map(|license| Some((Lane::license(config, &license.name)?.0, Some(tokens(license.count))))),
    )
}
