//! Finished jobs, steps and notes: filing them, finding them and forgetting them.
//!
//! Filing reads nothing. A job that finishes a second time overwrites its entry and leaves its old index entries
//! behind. Readers know those by their time, and they are swept out when they expire.

use std::{ops::ControlFlow, sync::Arc};

use berth_model::{Event, Job, JobId, Note, Step, Subject, Time};
use rocksdb::{IterateBounds, PrefixRange};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    error::{Result, decode},
    keys::{self, Filed},
    state::{Family, Reading, State, Writing},
};

/// How many jobs and notes an entry deletes when it moves the horizon, and how many while a backlog remains. Cutting
/// the retention of a large history thus never stops the cluster, and all replicas still delete alike.
const FIRST_SWEEP: usize = 10_000;
const LATER_SWEEPS: usize = 500;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Retention {
    /// Readers see nothing older.
    horizon: Time,
    /// Where on the timeline to go on deleting, while anything older is left.
    backlog: Option<Vec<u8>>,
}

impl Default for Retention {
    fn default() -> Retention {
        Retention { horizon: Time(i64::MIN), backlog: None }
    }
}

impl Retention {
    /// Whether applying these events involves a sweep.
    pub fn sweeps(&self, events: &[Event]) -> bool {
        self.backlog.is_some() || self.new_horizon(events).is_some()
    }

    /// Must precede the events themselves in `writing`, as it sees only what earlier entries left.
    pub fn advance(&mut self, state: &State, events: &[Event], writing: &mut Writing) -> Result<()> {
        let mut budget = LATER_SWEEPS;
        if let Some(horizon) = self.new_horizon(events) {
            self.backlog.get_or_insert(keys::timed(keys::timeline(), self.horizon));
            self.horizon = horizon;
            budget = FIRST_SWEEP;
        }
        let Some(start) = self.backlog.take() else { return Ok(()) };
        let reading = state.read();
        reading.scan(Family::History, start..keys::timed(keys::timeline(), self.horizon), |key, value| {
            if budget == 0 {
                self.backlog = Some(key.to_vec());
                return Ok(ControlFlow::Break(()));
            }
            budget -= 1;
            writing.forget(&reading, key, value).map(ControlFlow::Continue)
        })?;
        writing.put(Family::Live, keys::RETENTION, self);
        Ok(())
    }

    fn new_horizon(&self, events: &[Event]) -> Option<Time> {
        let asked = events.iter().filter_map(|event| match event {
            Event::ForgetHistoryBefore(time) => Some(*time),
            _ => None,
        });
        asked.max().filter(|time| *time > self.horizon)
    }

    fn keeps(&self, job: &Job) -> bool {
        job.finished_at().is_some_and(|at| at >= self.horizon)
    }
}

impl Writing<'_> {
    pub fn file_if_finished(&mut self, job: &Job, retention: &Retention) {
        let Some(at) = job.finished_at().filter(|_| retention.keeps(job)) else { return };
        self.put(Family::History, &keys::job(job.id), job);
        self.put(Family::History, &keys::on_timeline(at, Filed::Job(job.id)), &job.owner.uid);
        self.put(Family::History, &keys::job_of(job.owner.uid, at, job.id), &());
        if job.submission_id() != job.id {
            self.put(Family::History, &keys::task(job.submission_id(), job.id), &());
        }
    }

    pub fn file_note(&mut self, note: &Note, retention: &Retention) {
        if note.at < retention.horizon {
            return;
        }
        self.put(Family::History, &keys::note(&note.subject, note.sequence), note);
        self.put(Family::History, &keys::on_timeline(note.at, Filed::Note(note.sequence)), &note.subject);
        if let Subject::Reservation(_) = note.subject {
            self.put(Family::History, &keys::reservation_note(note.at, note.sequence), note);
        }
    }

    /// Deletes an entry of the timeline, and what it points at.
    fn forget(&mut self, reading: &Reading, key: &[u8], value: &[u8]) -> Result<()> {
        self.delete(Family::History, key);
        match keys::parse_timeline(key)? {
            (at, Filed::Note(sequence)) => {
                let subject = decode(key, value)?;
                self.delete(Family::History, &keys::note(&subject, sequence));
                if let Subject::Reservation(_) = subject {
                    self.delete(Family::History, &keys::reservation_note(at, sequence));
                }
            }
            (at, Filed::Job(id)) => {
                self.delete(Family::History, &keys::job_of(decode(key, value)?, at, id));
                let Some(job) = reading.job_finished_at(id, at)? else { return Ok(()) };
                self.delete(Family::History, &keys::job(id));
                if job.submission_id() != id {
                    self.delete(Family::History, &keys::task(job.submission_id(), id));
                }
                // A later attempt may be running.
                for step in reading.all_steps(id)?.iter().filter(|step| step.attempt.number <= job.attempts) {
                    self.delete(Family::History, &keys::step(step));
                }
            }
        }
        Ok(())
    }
}

impl Reading<'_> {
    pub fn jobs_by_id(&self, id: JobId) -> Result<Vec<Arc<Job>>> {
        let mut jobs = Vec::from_iter(self.job(id)?);
        self.for_each(Family::History, PrefixRange(keys::tasks_of(id)), |key, _| {
            jobs.extend(self.job(JobId(keys::last_number(key)?))?);
            Ok(())
        })?;
        let retention = self.retention()?;
        jobs.retain(|job| retention.keeps(job));
        Ok(jobs)
    }

    /// In the order in which they finished.
    pub fn visit_jobs(&self, uid: Option<u32>, since: Time, visit: &mut dyn FnMut(Arc<Job>) -> bool) -> Result<()> {
        let index = uid.map_or_else(keys::timeline, keys::jobs_of);
        self.scan(Family::History, self.since(index.clone(), since)?, |key, _| {
            if uid.is_none() && matches!(keys::parse_timeline(key)?, (_, Filed::Note(_))) {
                return Ok(ControlFlow::Continue(()));
            }
            let job = self.job_finished_at(JobId(keys::last_number(key)?), keys::time_after(&index, key)?)?;
            Ok(if job.is_none_or(&mut *visit) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })
    }

    pub fn steps(&self, id: JobId) -> Result<Vec<Arc<Step>>> {
        let mut steps = self.all_steps(id)?;
        let retention = self.retention()?;
        if retention.backlog.is_some()
            && let Some(expired) = self.job(id)?.filter(|job| !retention.keeps(job))
        {
            steps.retain(|step| step.attempt.number > expired.attempts);
        }
        Ok(steps)
    }

    pub fn notes(&self, subject: &Subject) -> Result<Vec<Arc<Note>>> {
        let mut notes: Vec<Arc<Note>> = self.values(PrefixRange(keys::notes_of(subject)))?;
        let horizon = self.retention()?.horizon;
        notes.retain(|note| note.at >= horizon);
        Ok(notes)
    }

    pub fn reservation_notes(&self, since: Time) -> Result<Vec<Arc<Note>>> {
        self.values(self.since(keys::reservation_notes(), since)?)
    }

    fn job(&self, id: JobId) -> Result<Option<Arc<Job>>> {
        self.get(Family::History, &keys::job(id))
    }

    fn job_finished_at(&self, id: JobId, at: Time) -> Result<Option<Arc<Job>>> {
        Ok(self.job(id)?.filter(|job| job.finished_at() == Some(at)))
    }

    fn all_steps(&self, id: JobId) -> Result<Vec<Arc<Step>>> {
        self.values(PrefixRange(keys::steps_of(id)))
    }

    /// The part of an index by time that is neither before `since` nor expired.
    fn since(&self, index: Vec<u8>, since: Time) -> Result<std::ops::Range<Vec<u8>>> {
        Ok(keys::timed(index.clone(), since.max(self.retention()?.horizon))..keys::timed(index, Time::NEVER))
    }

    fn values<T: DeserializeOwned>(&self, range: impl IterateBounds) -> Result<Vec<T>> {
        let mut values = Vec::new();
        self.for_each(Family::History, range, |key, value| decode(key, value).map(|value| values.push(value)))?;
        Ok(values)
    }
}
