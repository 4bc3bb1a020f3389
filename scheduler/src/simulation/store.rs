//! What the controller's store does, in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_model::{Archive, ArchiveResult, Batch, Event, Job, JobId, Key, Note, Payload, Record, Step, Subject, Time};

#[derive(Clone, Default)]
pub struct MemoryStore {
    records: BTreeMap<Key, Record>,
    payloads: BTreeMap<JobId, Arc<Payload>>,
    history: BTreeMap<JobId, Arc<Job>>,
    steps: BTreeMap<(JobId, u32, u32), Arc<Step>>,
    notes: Vec<Arc<Note>>,
}

impl MemoryStore {
    pub fn apply(&mut self, batch: Batch) {
        for event in batch.events {
            match event {
                Event::Put(record) => {
                    if let Record::Job(job) = &record
                        && job.is_finished()
                    {
                        self.history.insert(job.id, job.clone());
                    }
                    self.records.insert(record.key(), record);
                }
                Event::Remove(key) => drop(self.records.remove(&key)),
                Event::PutPayload(job, payload) => drop(self.payloads.insert(job, payload)),
                Event::RemovePayload(job) => drop(self.payloads.remove(&job)),
                Event::Note(note) => self.notes.push(note),
                Event::Step(step) => {
                    drop(self.steps.insert((step.attempt.job, step.attempt.number, step.number), step))
                }
                // A simulation reports on all of its history.
                Event::ForgetHistoryBefore(_) => {}
            }
        }
    }

    pub fn records(&self) -> impl Iterator<Item = Record> + '_ {
        self.records.values().cloned()
    }

    pub fn finished_jobs(&self) -> impl ExactSizeIterator<Item = &Arc<Job>> {
        self.history.values()
    }
}

impl Archive for MemoryStore {
    fn payload(&self, submission: JobId) -> ArchiveResult<Option<Arc<Payload>>> {
        Ok(self.payloads.get(&submission).cloned())
    }

    fn jobs_by_id(&self, id: JobId) -> ArchiveResult<Vec<Arc<Job>>> {
        Ok(self.history.range(id..).map(|(_, job)| job).filter(|job| job.matches(&id.into())).cloned().collect())
    }

    fn visit_jobs(&self, uid: Option<u32>, since: Time, visit: &mut dyn FnMut(Arc<Job>) -> bool) -> ArchiveResult<()> {
        let wanted = |job: &&Arc<Job>| uid.is_none_or(|uid| job.owner.uid == uid) && job.finished_at() >= Some(since);
        self.history.values().filter(wanted).cloned().all(visit);
        Ok(())
    }

    fn steps(&self, job: JobId) -> ArchiveResult<Vec<Arc<Step>>> {
        Ok(self.steps.range((job, 0, 0)..=(job, u32::MAX, u32::MAX)).map(|(_, step)| step.clone()).collect())
    }

    fn notes(&self, subject: &Subject) -> ArchiveResult<Vec<Arc<Note>>> {
        Ok(self.notes.iter().filter(|note| note.subject == *subject).cloned().collect())
    }

    fn reservation_notes(&self, since: Time) -> ArchiveResult<Vec<Arc<Note>>> {
        Ok(self
            .notes
            .iter()
            .filter(|note| matches!(note.subject, Subject::Reservation(_)) && since <= note.at)
            .cloned()
            .collect())
    }
}
