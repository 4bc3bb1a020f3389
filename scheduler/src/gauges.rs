//! Counts for monitoring. Taking them does not look at pending jobs, however many there are.

use berth_model::{NodeSet, Time};

use crate::State;
use crate::planner::Planner;

/// A pending array counts as one job.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gauges {
    pub jobs_pending: usize,
    /// The pending jobs that wait for nothing but resources.
    pub jobs_queued: usize,
    /// The queued jobs that have a planned start.
    pub jobs_planned: usize,
    pub jobs_running: usize,
    pub jobs_completing: usize,
    /// When the job that has been completing the longest ended.
    pub completing_since: Option<Time>,
    pub nodes_in_service: usize,
    pub nodes_drained: usize,
    pub nodes_down: usize,
    /// Nodes whose agent is not connected, whatever their state.
    pub nodes_silent: usize,
    pub reservations: usize,
    pub reservations_active: usize,
    pub reservations_idle: usize,
    pub reservations_degraded: usize,
}

impl Gauges {
    pub(crate) fn of(state: &State, connected: &NodeSet, planner: &Planner) -> Gauges {
        let ((holding, jobs_queued), jobs_completing) = (planner.running_and_queued(), state.completing_jobs().count());
        Gauges {
            jobs_pending: state.unfinished_jobs.saturating_sub(holding),
            jobs_queued,
            jobs_planned: planner.planned_jobs(),
            jobs_running: holding.saturating_sub(jobs_completing),
            jobs_completing,
            completing_since: state.completing_jobs().filter_map(|job| Some(job.end.as_ref()?.at)).min(),
            nodes_in_service: state.in_service.len(),
            nodes_drained: state.present_nodes().filter(|node| node.drain.is_some()).count(),
            nodes_down: state.present_nodes().filter(|node| node.down.is_some()).count(),
            nodes_silent: state.present_nodes().filter(|node| !connected.contains(node.id)).count(),
            reservations: state.reservations.len(),
            reservations_active: state.occurrences.len(),
            reservations_idle: state.occurrences.values().filter(|occurrence| occurrence.idle_since.is_some()).count(),
            reservations_degraded: state
                .reservations
                .values()
                .filter(|reservation| reservation.degraded.is_some())
                .count(),
        }
    }
}
