//! A job's trace.
//!
//! An attempt's spans are built when it is over, from the times in the job's record and with derived ids, so it does not
//! matter how many leaders the job has seen. Only the reasons for waiting are not in the record; each is sent when it
//! gives way to the next.

use std::{collections::HashMap, sync::Arc};

use berth_model::{Job, JobState, NodeId, Reason, Run, Time, TraceContext, Window, text::hostlist};
use berth_protocol::{
    now,
    telemetry::{self, KeyValue, RecordedSpan},
    trace,
};

pub struct Followed {
    pub job: Arc<Job>,
    /// When it last entered the queue, if that is known.
    queued: Option<Time>,
    reason: Option<(Reason, Time)>,
}

/// The job's own span, under which all others hang.
pub fn context(job: &Job) -> Option<TraceContext> {
    job.trace.map(|submission| trace::derive(&submission, "job", [job.id.0, 0]))
}

impl Followed {
    pub fn new(job: Arc<Job>) -> Followed {
        Followed { queued: (job.attempts <= u32::from(job.run.is_some())).then_some(job.submitted), job, reason: None }
    }

    pub fn update(&mut self, job: Arc<Job>, node_names: &HashMap<NodeId, String>) {
        let wait_over = job.run.as_ref().map(|run| run.placed).or(job.finished_at());
        if let Some(at) = wait_over {
            self.waits_for(None, at);
        }
        let before = std::mem::replace(&mut self.job, job.clone());
        let requeued = before.run.is_some() && (job.run.is_none() || job.attempts != before.attempts);
        if requeued {
            let released = job.run.as_ref().map_or_else(now, |next| next.placed);
            self.export(&before, released, false, node_names);
            self.queued = Some(released);
        }
        if let Some(finished) = job.finished_at() {
            self.export(&job, finished, true, node_names);
        }
    }

    pub fn waits_for(&mut self, reason: Option<Reason>, at: Time) {
        let reason = reason.filter(|reason| *reason != Reason::None && self.job.is_pending());
        if self.reason.map(|(current, _)| current) == reason {
            return;
        }
        let earlier = std::mem::replace(&mut self.reason, reason.map(|reason| (reason, at)));
        if let (Some((reason, since)), Some(root)) = (earlier, context(&self.job)) {
            let wait = trace::derive(&root, "wait", [self.job.id.0, u64::from(self.job.attempts) + 1]);
            let own = trace::derive(&root, "reason", [self.job.id.0, since.0 as u64]);
            let mut span = RecordedSpan::new(reason.to_string(), own, &wait, Window::new(since, at));
            span.attributes = vec![KeyValue::new("job", self.job.id.to_string())];
            span.export();
        }
    }

    fn export(&self, job: &Job, until: Time, is_last: bool, node_names: &HashMap<NodeId, String>) {
        if telemetry::exports_spans() {
            spans(job, self.queued, until, is_last, node_names).into_iter().for_each(RecordedSpan::export);
        }
    }
}

/// The spans of the job's current attempt, which was over at `until`, and after the last attempt the job's own.
fn spans(
    job: &Job,
    queued: Option<Time>,
    until: Time,
    is_last: bool,
    node_names: &HashMap<NodeId, String>,
) -> Vec<RecordedSpan> {
    let (Some(submission), Some(root)) = (job.trace, context(job)) else { return Vec::new() };
    let attempt = u64::from(job.attempts) + u64::from(job.run.is_none());
    let placed = job.run.as_ref().map_or(until, |run| run.placed);
    let mut phases = vec![("wait", queued.unwrap_or(job.begin.max(job.submitted).min(placed)), placed)];
    let mut tags = vec![KeyValue::new("job", job.id.to_string()), KeyValue::new("user", job.owner.user.clone())];
    if let Some(run) = &job.run {
        phases.extend(run_phases(run, job.end.as_ref().map(|end| end.at), until));
        let names = run.shares.iter().filter_map(|share| node_names.get(&share.node));
        tags.extend(names.clone().next().map(|first| KeyValue::new("node", first.clone())));
        tags.extend((run.shares.len() > 1).then(|| KeyValue::new("nodes", hostlist::compress(names))));
        tags.extend(run.reservation.as_ref().map(|(_, name)| KeyValue::new("reservation", name.clone())));
    }

    let phase = |(name, start, end)| RecordedSpan {
        attributes: [&tags[..], &[KeyValue::new("attempt", attempt as i64)]].concat(),
        ..RecordedSpan::new(name, trace::derive(&root, name, [job.id.0, attempt]), &root, Window::new(start, end))
    };
    let mut spans: Vec<RecordedSpan> = phases.into_iter().map(phase).collect();
    if let Some(end) = job.end.as_ref().filter(|_| is_last) {
        let state = end.outcome.state();
        tags.push(KeyValue::new("state", <&str>::from(state)));
        tags.push(KeyValue::new("exit_code", end.exit.to_string()));
        tags.extend(job.run.as_ref().map(|run| KeyValue::new("partition", run.partition.clone())));
        tags.extend(job.array.as_ref().map(|_| KeyValue::new("array_task", job.reference().to_string())));
        spans.push(RecordedSpan {
            attributes: tags,
            failure: (!matches!(state, JobState::Completed | JobState::Cancelled)).then(|| state.to_string()),
            ..RecordedSpan::new("job", root, &submission, Window::new(job.submitted, until))
        });
    }
    spans
}

/// Each phase that began lasts until the next one did.
fn run_phases(run: &Run, ended: Option<Time>, until: Time) -> Vec<(&'static str, Time, Time)> {
    // An order to stop sets the end early, and the script's last moments count as running.
    let script_over = run.epilog_started.or(ended);
    let beginnings = [
        ("placement", Some(run.placed)),
        ("launch", run.launched),
        ("prolog", run.prolog_started),
        ("run", run.started),
        ("epilog", run.epilog_started),
        ("release", if run.epilog_started.is_some() { Some(until) } else { script_over }),
    ];
    let mut end = until;
    let phases = beginnings.into_iter().rev().filter_map(|(name, start)| {
        let start = start?.min(end);
        Some((name, start, std::mem::replace(&mut end, start)))
    });
    phases.collect()
}
