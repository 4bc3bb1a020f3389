//! Turns committed batches into log lines, spans and counts, on a thread of its own.

mod job;
mod reservation;

use std::{collections::HashMap, sync::Arc, time::Duration};

use actix::{Actor, Addr, ArbiterHandle, Context, Handler, Message};
use berth_model::{
    Archive, Batch, Event, Happening, Job, JobId, Key, NodeId, Note, Reason, Record, Span, Subject, Time, TraceContext,
    Window,
};
use berth_protocol::{
    telemetry::{self, KeyValue, RecordedSpan},
    trace,
};
use berth_scheduler::State;
use rustc_hash::FxHashMap;
use tracing::field::Empty;
use uuid::Uuid;

use self::job::Followed;
use crate::{metrics::ending_label, replica::Replica};

/// Passes run thousands of times a second. All slow ones get a span, and of the others a sample.
const SLOW_PASSES: Duration = Duration::from_millis(20);
const PASS_SPAN_INTERVAL: Span = Span::millis(100);

pub struct Chronicle {
    replica: Arc<Replica>,
    /// The live records as last committed, to tell what a new record has changed. See [`is_worth_following`].
    jobs: FxHashMap<JobId, Followed>,
    node_names: HashMap<NodeId, String>,
    last_pass_span: Time,
}

/// One round of the leader's.
pub struct Committed {
    pub batch: Arc<Batch>,
    /// Jobs whose reason for waiting has changed.
    pub waits: Vec<(JobId, Time, Reason)>,
    pub passes: Option<Passes>,
}

pub struct Passes {
    pub began: Time,
    pub purge: Duration,
    pub schedule: Duration,
}

impl Committed {
    pub fn is_worth_telling(&self) -> bool {
        !self.batch.events.is_empty() || !self.waits.is_empty() || self.passes.as_ref().is_some_and(Passes::are_slow)
    }
}

impl Passes {
    fn are_slow(&self) -> bool {
        self.purge + self.schedule >= SLOW_PASSES
    }
}

impl Message for Committed {
    type Result = ();
}

impl Actor for Chronicle {
    type Context = Context<Chronicle>;
}

impl Handler<Committed> for Chronicle {
    type Result = ();

    fn handle(&mut self, Committed { batch, waits, passes }: Committed, _: &mut Context<Chronicle>) {
        let mut unfollowed = FxHashMap::default();
        for event in &batch.events {
            match event {
                Event::Put(Record::Job(job)) if !is_worth_following(job) && !self.jobs.contains_key(&job.id) => {
                    unfollowed.insert(job.id, job);
                }
                Event::Put(Record::Job(job)) => self.job_changed(job),
                Event::Put(Record::Node(node)) => drop(self.node_names.insert(node.id, node.def.name.clone())),
                Event::Remove(Key::Job(id)) => drop(self.jobs.remove(id)),
                Event::Note(note) => self.note(note, &unfollowed),
                _ => {}
            }
        }
        for (job, at, reason) in waits {
            if let Some(followed) = self.jobs.get_mut(&job) {
                followed.waits_for(Some(reason), at);
            }
        }
        if let Some(passes) = passes.filter(|_| telemetry::exports_spans()) {
            self.export_passes(&passes, batch.events.len());
        }
    }
}

impl Chronicle {
    pub fn new(replica: Arc<Replica>, state: &State) -> Chronicle {
        let jobs = state
            .all_jobs()
            .filter(|job| is_worth_following(job))
            .map(|job| (job.id, Followed::new(job.clone())))
            .collect();
        let node_names = state.all_nodes().map(|node| (node.id, node.def.name.clone())).collect();
        Chronicle { replica, jobs, node_names, last_pass_span: Time::EPOCH }
    }

    pub fn start_on(self, thread: &ArbiterHandle) -> Addr<Chronicle> {
        Chronicle::start_in_arbiter(thread, |_| self)
    }

    fn job_changed(&mut self, job: &Arc<Job>) {
        let had_finished = self.jobs.get(&job.id).is_some_and(|followed| followed.job.is_finished());
        if had_finished {
            // Its end has been told. It may have been requeued.
            self.jobs.insert(job.id, Followed::new(job.clone()));
            return;
        }
        self.jobs.entry(job.id).or_insert_with(|| Followed::new(job.clone())).update(job.clone(), &self.node_names);
        if let Some(finished) = job.finished_at() {
            let metrics = &self.replica.metrics;
            metrics.count_finished(job.state(false), job.task_count());
            if let Some(began) = job.run.as_ref().and_then(|run| run.epilog_started) {
                metrics.epilog_duration.observe((finished - began).duration().as_secs_f64());
            }
        }
    }

    /// The job's record, whether it is live or has finished.
    fn job(&self, id: JobId) -> Option<Arc<Job>> {
        let filed = || self.replica.store.jobs_by_id(id).ok()?.into_iter().find(|job| job.id == id);
        self.jobs.get(&id).map(|followed| followed.job.clone()).or_else(filed)
    }

    fn note(&self, note: &Note, unfollowed: &FxHashMap<JobId, &Arc<Job>>) {
        let text = describe(&note.happening);
        let span = tracing::info_span!("note", trace_id = Empty, job = Empty, reservation = Empty, node = Empty);
        let parent = match &note.subject {
            Subject::Job(id) => {
                span.record("job", id.0);
                unfollowed.get(id).map(|&job| job.clone()).or_else(|| self.job(*id)).as_deref().and_then(job::context)
            }
            Subject::Node(name) => {
                span.record("node", name);
                None
            }
            Subject::Reservation(name) => {
                span.record("reservation", name);
                None
            }
        };
        trace::continue_in(&span, parent);
        span.in_scope(|| tracing::info!("{text}"));

        if let (Subject::Reservation(name), Happening::OccurrenceEnded { why, .. }) = (&note.subject, &note.happening) {
            self.replica.metrics.count_ended(why);
            if telemetry::exports_spans() {
                self.export_occurrence(name, note);
            }
        }
    }

    fn export_passes(&mut self, passes: &Passes, events: usize) {
        if !passes.are_slow() && passes.began < self.last_pass_span + PASS_SPAN_INTERVAL {
            return;
        }
        self.last_pass_span = passes.began;
        let trace = new_trace(Uuid::new_v4().into_bytes());
        let purged = passes.began + passes.purge.into();
        let scheduled = purged + passes.schedule.into();
        let span = |name, parent: &TraceContext, start, end| {
            RecordedSpan::new(name, trace::derive(&trace, name, [0; 2]), parent, Window::new(start, end))
        };
        let mut both = span("passes", &trace, passes.began, scheduled);
        both.attributes.push(KeyValue::new("events", events as i64));
        span("purge pass", &both.context, passes.began, purged).export();
        span("scheduling pass", &both.context, purged, scheduled).export();
        both.export();
    }
}

/// Without spans there is nothing to tell of a job that has only ever waited, and there may be a million of those.
fn is_worth_following(job: &Job) -> bool {
    job.attempts > 0 || !job.is_pending() || telemetry::exports_spans()
}

fn describe(happening: &Happening) -> String {
    match happening {
        Happening::Changed(words) => words.clone(),
        Happening::ReservationCreated { by, .. } => format!("created by {by}"),
        Happening::OccurrenceStarted { nodes, .. } => format!("an occurrence started on {nodes}"),
        Happening::JobJoined { shown_as, user, .. } => format!("job {shown_as} of {user} keeps it alive"),
        Happening::JobLeft { job } => format!("job {job} no longer keeps it alive"),
        Happening::WentIdle { purge_at: None } => "idle".into(),
        Happening::WentIdle { purge_at: Some(at) } => format!("idle, to be purged at {:.0}", at.timestamp()),
        Happening::OccurrenceEnded { why, .. } => format!("the occurrence ended: {}", ending_label(why)),
        Happening::ReservationGone { why } => format!("gone: {}", ending_label(why)),
    }
}

/// The parent of a trace's root span.
pub fn new_trace(trace_id: [u8; 16]) -> TraceContext {
    TraceContext { trace_id, span_id: [0; 8], sampled: true }
}
