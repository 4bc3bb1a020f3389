//! Rows of nodes, partitions and licences. Flags such as RESERVED are derived here, and never stored.

use std::collections::HashMap;

use berth_model::{
    Answer, LicenseRow, NodeId, NodeRow, NodeSet, PartitionRow, PrivateData, Reservation, ReservationFlags, Resources,
    Totals,
};
use itertools::Itertools;

use super::View;
use crate::{State, access};

pub fn allocated_on(state: &State, node: NodeId) -> Resources {
    state.shares_on(node).fold(Resources::NONE, |sum, (_, share)| sum + share.resources)
}

pub fn licenses_in_use(state: &State, name: &str) -> u32 {
    state.license_holders(name).map(|(_, count)| count).sum()
}

impl View {
    pub(crate) fn active_reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.state.occurrences.keys().map(|id| &*self.state.reservations[id])
    }

    pub(super) fn cluster(&self) -> Answer {
        let (state, caller) = (&self.state, &self.caller);
        let partitions = state.config().partitions.iter().filter_map(|partition| {
            let (nodes, open_to_caller) =
                (state.inventory().partition(&partition.name), access::partition_admits_user(state, partition, caller));
            let totals = Totals::of(nodes.iter().map(|node| state.inventory().capacity(node)));
            let row = PartitionRow {
                partition: partition.clone(),
                nodes: state.host_list(nodes.iter()),
                totals,
                preempt_mode: partition.preempt_mode.unwrap_or(state.config().policy.preempt_mode),
                open_to_caller,
            };
            Some(row).filter(|_| !access::is_private(state, caller, PrivateData::PARTITIONS))
        });
        let nodes = if access::is_private(state, caller, PrivateData::NODES) {
            Vec::new()
        } else {
            self.node_rows(state.inventory().present.iter())
        };
        Answer::Cluster { nodes, partitions: partitions.collect() }
    }

    pub(crate) fn node_rows(&self, nodes: impl Iterator<Item = NodeId>) -> Vec<NodeRow> {
        let state = &self.state;
        let planned: NodeSet = self
            .verdicts
            .values()
            .filter_map(|verdict| verdict.placement.as_ref())
            .flat_map(|placement| placement.nodes())
            .collect();
        let claims = self
            .active_reservations()
            .flat_map(|reservation| reservation.claims.iter().map(move |claim| (claim.node, (reservation, claim))));
        let claims: HashMap<NodeId, Vec<_>> = claims.into_group_map();
        let rows = nodes.map(|id| {
            let claims = claims.get(&id).map_or(&[][..], Vec::as_slice);
            let is_maintenance = |reservation: &Reservation| reservation.has(ReservationFlags::MAINT);
            let visible = claims
                .iter()
                .map(|(reservation, _)| *reservation)
                .filter(|reservation| access::may_see_reservation(state, &self.caller, reservation));
            let partitions = state
                .config()
                .partitions
                .iter()
                .filter(|partition| state.inventory().in_partition(&partition.name, id));
            NodeRow {
                node: state.node(id).clone(),
                partitions: partitions.map(|partition| partition.name.clone()).collect(),
                allocated: allocated_on(state, id),
                responding: self.connected.contains(id),
                completing: state.jobs_on(id).any(|job| job.end.is_some()),
                running: state.jobs_on(id).any(|job| job.end.is_none()),
                reserved: claims.iter().any(|(_, claim)| claim.part.is_none()),
                maintenance: claims.iter().any(|(reservation, _)| is_maintenance(reservation)),
                planned: planned.contains(id),
                reservation: visible
                    .min_by_key(|reservation| !is_maintenance(reservation))
                    .map(|reservation| reservation.name.clone()),
            }
        });
        rows.collect()
    }

    pub(super) fn licenses(&self) -> Answer {
        let rows = self.state.config().licenses.iter().map(|license| {
            let reserved = self
                .active_reservations()
                .flat_map(|reservation| &reservation.licenses)
                .filter(|held| held.name == license.name);
            let (name, reserved) = (license.name.clone(), reserved.map(|held| held.count).sum());
            LicenseRow { used: licenses_in_use(&self.state, &name), name, total: license.count, reserved }
        });
        Answer::Licenses(rows.collect())
    }
}
