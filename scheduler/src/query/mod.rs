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
use std::vec;

use berth_model::text::conf;
use berth_model::{Answer, Archive, Identity, Job, JobLine, NodeSet, Query, Refusal, Time};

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
    /// The jobs that a listing under way has yet to give rows for.
    pub(crate) unlisted: Option<vec::IntoIter<Arc<Job>>>,
}

impl View {
    /// The archive must hold everything that was decided before the view was taken.
    pub fn answer(&mut self, archive: &dyn Archive) -> Result<Answer, Refusal> {
        self.next_part(archive, usize::MAX)
    }

    /// Whether [`View::next_part`] has more to give.
    pub fn has_more(&self) -> bool {
        self.unlisted.as_ref().is_some_and(|jobs| jobs.len() > 0)
    }

    /// A listing of jobs comes in parts of `most` rows, so that it is never in memory as a whole.
    pub fn next_part(&mut self, archive: &dyn Archive, most: usize) -> Result<Answer, Refusal> {
        let mut jobs = self.unlisted.take().map_or_else(|| self.listed_jobs(archive).map(Vec::into_iter), Ok)?;
        let part = self.answer_with(jobs.by_ref().take(most), archive);
        self.unlisted = Some(jobs);
        part
    }

    fn listed_jobs(&self, archive: &dyn Archive) -> Result<Vec<Arc<Job>>, Refusal> {
        match &self.query {
            Query::Jobs { filter, .. } | Query::JobLines(filter) => Ok(self.live_jobs(filter)),
            Query::History { filter, window, .. } => self.past_and_live_jobs(filter, *window, archive),
            _ => Ok(Vec::new()),
        }
    }

    fn answer_with(&self, jobs: impl Iterator<Item = Arc<Job>>, archive: &dyn Archive) -> Result<Answer, Refusal> {
        let explained = |explanation| Answer::Why(Box::new(explanation));
        match &self.query {
            Query::Jobs { with_steps, .. } | Query::History { with_steps, .. } => {
                self.rows(jobs, archive, *with_steps).map(Answer::Jobs)
            }
            Query::JobLines(_) => Ok(Answer::JobLines(jobs.map(|job| JobLine::of(&self.row(job))).collect())),
            Query::Await { job, until } => self.awaited(*job, *until, archive),
            Query::Payload(job) => self.payload(*job, archive),
            Query::Cluster => Ok(self.cluster()),
            Query::Reservations { occurrences_in } => Ok(self.reservations(*occurrences_in)),
            Query::Accounting => Ok(self.accounting()),
            Query::Priorities(filter) => self.priorities(filter),
            Query::Charges(period) => self.charges(*period, archive),
            Query::Outlook { unplanned } => Ok(Answer::Outlook(self.outlook((*unplanned).into()))),
            Query::Licenses => Ok(self.licenses()),
            Query::Config => {
                let settings = conf::show(self.state.config()).into_iter();
                Ok(Answer::Config(settings.map(|(key, value)| (key.into(), value)).collect()))
            }
            Query::WhyJob(reference) => why::job(self, archive, reference).map(explained),
            Query::WhyReservation(name) => why::reservation(self, archive, name).map(explained),
            Query::WhyNode(name) => why::node(self, archive, name).map(explained),
            Query::ReservationUsage { name, window } => self.reservation_usage(name.as_deref(), *window, archive),
        }
    }
}
