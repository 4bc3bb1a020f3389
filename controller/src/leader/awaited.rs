//! Wakes those who wait for a job to change.

use std::collections::HashMap;

use berth_model::{Batch, Event, JobId, Key, Record};
use tokio::sync::watch;

#[derive(Default)]
pub struct Awaited {
    jobs: HashMap<JobId, watch::Sender<()>>,
    /// Entries that nobody waits for any more are dropped when there are this many in all.
    sweep_at: usize,
}

impl Awaited {
    /// The receiver closes at the next batch that touches the job, or a task of the array.
    pub fn watch(&mut self, job: JobId) -> watch::Receiver<()> {
        if self.jobs.len() >= self.sweep_at {
            self.jobs.retain(|_, waiters| !waiters.is_closed());
            self.sweep_at = 2 * self.jobs.len() + 64;
        }
        self.jobs.entry(job).or_default().subscribe()
    }

    pub fn notify(&mut self, batch: &Batch) {
        if self.jobs.is_empty() {
            return;
        }
        for event in &batch.events {
            let touched = match event {
                Event::Put(Record::Job(job)) => [job.id, job.submission_id()],
                Event::Remove(Key::Job(id)) => [*id; 2],
                _ => continue,
            };
            for id in touched {
                self.jobs.remove(&id);
            }
        }
    }
}
