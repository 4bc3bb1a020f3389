//! The committed records at one instant.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_model::*;
use berth_scheduler::simulation::MemoryStore;

#[derive(Clone, Default)]
pub struct Snapshot {
    pub now: Time,
    pub config: Arc<ClusterConfig>,
    pub nodes: Vec<Arc<Node>>,
    pub jobs: BTreeMap<JobId, Arc<Job>>,
    pub reservations: BTreeMap<ReservationId, Arc<Reservation>>,
    pub occurrences: BTreeMap<ReservationId, Arc<Occurrence>>,
}

pub fn licenses_of(list: &[License]) -> i32 {
    list.iter().map(|license| license.count as i32).sum()
}

pub fn within(run: &Run) -> Option<ReservationId> {
    run.reservation.as_ref().map(|(id, _)| *id)
}

pub fn sum(amounts: impl IntoIterator<Item = Resources>) -> Resources {
    amounts.into_iter().fold(Resources::NONE, |sum, amount| sum + amount)
}

impl Snapshot {
    pub fn of(store: &MemoryStore, now: Time) -> Snapshot {
        let mut snapshot = Snapshot { now, ..Snapshot::default() };
        for record in store.records() {
            match record {
                Record::Config(config) => snapshot.config = config,
                Record::Node(node) => snapshot.nodes.push(node),
                Record::Job(job) => drop(snapshot.jobs.insert(job.id, job)),
                Record::Reservation(reservation) => drop(snapshot.reservations.insert(reservation.id, reservation)),
                Record::Occurrence(occurrence) => drop(snapshot.occurrences.insert(occurrence.reservation, occurrence)),
                _ => {}
            }
        }
        snapshot
    }

    pub fn capacity(&self, node: NodeId) -> Resources {
        self.nodes[node.index()].def.capacity()
    }

    pub fn claim(&self, reservation: &Reservation, node: NodeId) -> Option<Resources> {
        let claim = reservation.claims.iter().find(|claim| claim.node == node)?;
        Some(claim.part.unwrap_or(self.capacity(node)))
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Reservation>> {
        self.reservations.values().find(|reservation| reservation.name == name)
    }

    pub fn runs(&self) -> impl Iterator<Item = (&Job, &Run)> {
        self.jobs.values().filter_map(|job| Some((&**job, job.live_run()?)))
    }

    pub fn shares_on(&self, node: NodeId) -> impl Iterator<Item = (&Job, &Run, &Share)> {
        self.runs().filter_map(move |(job, run)| Some((job, run, run.held_shares().find(|share| share.node == node)?)))
    }

    /// No CPU, megabyte, GPU or licence is held by two jobs.
    #[track_caller]
    pub fn assert_nothing_is_held_twice(&self) {
        for node in &self.nodes {
            let (mut held, mut gpus) = (Resources::NONE, 0);
            for (job, _, share) in self.shares_on(node.id) {
                assert_eq!(gpus & share.gpu_mask, 0, "job {} shares a GPU", job.id);
                assert_eq!(share.gpu_mask.count_ones(), share.resources.gpu_count(), "job {} lacks a GPU", job.id);
                (held, gpus) = (held + share.resources, gpus | share.gpu_mask);
            }
            assert!(node.def.capacity().covers(&held), "jobs hold {held:?} of {}", node.def.name);
        }
        let held: i32 = self.runs().map(|(job, _)| licenses_of(&job.spec.shape.licenses)).sum();
        assert!(held <= licenses_of(&self.config.licenses), "jobs hold {held} licences");
    }
}
