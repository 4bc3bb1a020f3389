//! Answering queries from a snapshot.

mod accounts;
mod charges;
mod cluster;
mod jobs;
mod reservations;
mod selector;

pub use cluster::{allocated_on, licenses_in_use};
pub use reservations::reservation_row;
pub use selector::Selector;

use std::sync::Arc;

use berth_model::{Answer, Archive, Identity, NodeSet, Query, Refusal, Time};

use crate::State;
use crate::planner::Verdicts;
use crate::why::{self, Diagnosis};

/// A query with all that it needs from the leader, so that a large one delays nobody.
pub struct View {
    pub(crate) state: State,
    pub(crate) now: Time,
    pub(crate) connected: NodeSet,
    pub(crate) verdicts: Arc<Verdicts>,
    pub(crate) diagnosis: Option<Diagnosis>,
    pub(crate) caller: Identity,
    pub(crate) query: Query,
}

impl View {
    /// The archive must hold everything that was decided before the view was taken.
    pub fn answer(&self, archive: &dyn Archive) -> Result<Answer, Refusal> {
        let explained = |explanation| Answer::Why(Box::new(explanation));
        match &self.query {
            Query::Jobs { filter, with_steps } => self.rows(self.live_jobs(filter), archive, *with_steps),
            Query::History { filter, window, with_steps } => {
                self.rows(self.past_and_live_jobs(filter, *window, archive)?, archive, *with_steps)
            }
            Query::Await { job, until } => self.awaited(*job, *until, archive),
            Query::Payload(job) => self.payload(*job, archive),
            Query::Cluster => Ok(self.cluster()),
            Query::Reservations { occurrences_in } => Ok(self.reservations(*occurrences_in)),
            Query::Accounting => Ok(self.accounting()),
            Query::Priorities(filter) => self.priorities(filter),
            Query::Charges(period) => self.charges(*period, archive),
            Query::Licenses => Ok(self.licenses()),
            Query::Config => Ok(Answer::Config(self.state.config().clone())),
            Query::WhyJob(reference) => why::job(self, archive, reference).map(explained),
            Query::WhyReservation(name) => why::reservation(self, archive, name).map(explained),
            Query::WhyNode(name) => why::node(self, archive, name).map(explained),
            Query::ReservationUsage { name, window } => self.reservation_usage(name.as_deref(), *window, archive),
        }
    }
}
