//! What is stored but not held in memory: history and payloads.

use std::sync::Arc;

use crate::{Job, JobId, Note, Payload, Step, Subject, Time};

#[derive(Debug, thiserror::Error)]
#[error("cannot read the history: {0}")]
pub struct ArchiveError(pub String);

pub type ArchiveResult<T> = Result<T, ArchiveError>;

/// Reads what committed [`Event`](crate::Event)s have filed.
pub trait Archive {
    fn payload(&self, submission: JobId) -> ArchiveResult<Option<Arc<Payload>>>;

    /// The finished job with this id, and all finished tasks of the array with this id.
    fn jobs_by_id(&self, id: JobId) -> ArchiveResult<Vec<Arc<Job>>>;

    /// Shows `visit` the jobs that finished at or after `since`, of one user or of all, until it returns false.
    fn visit_jobs(&self, uid: Option<u32>, since: Time, visit: &mut dyn FnMut(Arc<Job>) -> bool) -> ArchiveResult<()>;

    /// The steps of all the job's attempts, by attempt and step.
    fn steps(&self, job: JobId) -> ArchiveResult<Vec<Arc<Step>>>;

    /// Oldest first.
    fn notes(&self, subject: &Subject) -> ArchiveResult<Vec<Arc<Note>>>;

    /// The notes of all reservations from `since` on, each reservation's oldest first.
    fn reservation_notes(&self, since: Time) -> ArchiveResult<Vec<Arc<Note>>>;
}
