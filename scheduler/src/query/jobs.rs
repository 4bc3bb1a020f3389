//! Rows of jobs.

use std::cmp::Reverse;
use std::sync::Arc;

use berth_model::{
    Answer, Archive, Job, JobFilter, JobId, JobRef, JobRow, JobState, Milestone, Outcome, Outlook, PlannedStart,
    PriorityRow, PrivateData, Reason, Refusal, RefusalCode, TaskSet, Window,
};
use itertools::Itertools;

use super::{Selector, View};
use crate::placement::{Sizing, requested_limit};
use crate::{access, job, policy};

const MAX_HISTORY_ROWS: usize = 3_000_000;

impl View {
    pub(super) fn live_jobs(&self, filter: &JobFilter) -> Vec<Arc<Job>> {
        let (state, selector) = (&self.state, Selector::new(&self.state, filter));
        let shown = |job: &&Arc<Job>| selector.selects(state, job) && access::may_see_job(state, &self.caller, job);
        if !filter.jobs.is_empty() {
            let named = filter.jobs.iter().flat_map(|reference| {
                state.jobs_matching(reference).filter(shown).map(move |job| (job.clone(), reference))
            });
            return narrow(named);
        }
        let only_placed = !filter.states.is_empty()
            && filter.states.iter().all(|state| !state.is_final() && *state != JobState::Pending);
        if only_placed && !filter.nodes.is_empty() {
            // Epilogs ask this on every node, so it must not cost a look at the whole queue.
            let on_nodes =
                filter.nodes.iter().filter_map(|name| state.node_named(name)).flat_map(|node| state.jobs_on(node.id));
            return on_nodes
                .filter(shown)
                .sorted_unstable_by_key(|job| job.id)
                .dedup_by(|a, b| a.id == b.id)
                .cloned()
                .collect();
        }
        if only_placed {
            return state.live_jobs().filter(shown).sorted_unstable_by_key(|job| job.id).cloned().collect();
        }
        state.jobs.values().filter(shown).cloned().collect()
    }

    pub(super) fn outlook(&self, unplanned: usize) -> Outlook {
        let state = &self.state;
        let has_place = |job: &Job| {
            !job.is_pending() || self.verdicts.get(&job.id).is_some_and(|verdict| verdict.placement.is_some())
        };
        let (mut jobs, mut waiting, mut tasks) = (Vec::new(), 0, 0);
        let shown =
            state.jobs.values().filter(|job| !job.is_finished() && access::may_see_job(state, &self.caller, job));
        let others = shown.filter_map(|job| {
            if has_place(job) {
                jobs.push(job);
                return None;
            }
            (waiting, tasks) = (waiting + 1, tasks + job.task_count());
            Some((Reverse(policy::priority(state, job)), job.id))
        });
        // Asked for none, `k_smallest` need not look at any, and they would not be counted.
        let first = others.k_smallest(unplanned.max(1)).take(unplanned).map(|(_, id)| &state.jobs[&id]).collect_vec();
        Outlook {
            jobs_left_out: waiting - first.len() as u64,
            tasks_left_out: tasks - first.iter().map(|job| job.task_count()).sum::<u64>(),
            rows: jobs.into_iter().chain(first).sorted_by_key(|job| job.id).map(|job| self.row(job.clone())).collect(),
        }
    }

    pub(super) fn past_and_live_jobs(
        &self,
        filter: &JobFilter,
        window: Window,
        archive: &dyn Archive,
    ) -> Result<Vec<Arc<Job>>, Refusal> {
        let (state, selector) = (&self.state, Selector::new(&self.state, filter));
        let in_window =
            |job: &Job| job.submitted < window.end && job.finished_at().is_none_or(|finished| window.start <= finished);
        let shown = |job: &Job| {
            state.job(job.id).is_none()
                && in_window(job)
                && selector.selects(state, job)
                && access::may_see_job(state, &self.caller, job)
        };
        let mut jobs = self.live_jobs(filter);
        jobs.retain(|job| in_window(job));
        let mut named = Vec::new();
        for reference in &filter.jobs {
            named.extend(
                archive
                    .jobs_by_id(reference.id)?
                    .into_iter()
                    .filter(|job| job.matches(reference) && shown(job))
                    .map(|job| (job, reference)),
            );
        }
        jobs.extend(narrow(named.into_iter()));
        let may_be_over = filter.states.is_empty() || filter.states.iter().any(|state| state.is_final());
        if filter.jobs.is_empty() && may_be_over {
            let uids = match &filter.uids[..] {
                _ if access::is_private(state, &self.caller, PrivateData::JOBS) => vec![Some(self.caller.uid)],
                [] => vec![None],
                uids => uids.iter().unique().map(|&uid| Some(uid)).collect(),
            };
            for uid in uids {
                archive.visit_jobs(uid, window.start, &mut |job| {
                    jobs.extend(Some(job).filter(|job| shown(job)));
                    jobs.len() <= MAX_HISTORY_ROWS
                })?;
            }
        }
        if jobs.len() > MAX_HISTORY_ROWS {
            return Err(RefusalCode::LimitReached
                .because(format!("more than {MAX_HISTORY_ROWS} jobs match; ask for a shorter time or fewer users")));
        }
        jobs.sort_unstable_by_key(|job| job.id);
        Ok(jobs)
    }

    /// The records that a reference names, live or past. Others' private jobs are as if they did not exist.
    pub(crate) fn records_of(&self, reference: &JobRef, archive: &dyn Archive) -> Result<Vec<Arc<Job>>, Refusal> {
        let filter = JobFilter { jobs: vec![reference.clone()], ..JobFilter::default() };
        let jobs =
            self.past_and_live_jobs(&filter, Window::new(berth_model::Time::EPOCH, berth_model::Time::NEVER), archive)?;
        if jobs.is_empty() {
            Err(RefusalCode::InvalidJob.because(format!("there is no job {reference}")))
        } else {
            Ok(jobs)
        }
    }

    pub(super) fn awaited(&self, id: JobId, until: Milestone, archive: &dyn Archive) -> Result<Answer, Refusal> {
        let reference = id.into();
        let started = |job: &Job| {
            job.end.as_ref().map_or(job.run.as_ref().is_some_and(|run| run.started.is_some()), |end| !end.requeue)
        };
        if self.state.unfinished_matching(&reference).any(|job| until == Milestone::Finished || !started(job)) {
            return Ok(Answer::NotYet);
        }
        self.rows(self.records_of(&reference, archive)?, archive, false).map(Answer::Jobs)
    }

    pub(super) fn payload(&self, id: JobId, archive: &dyn Archive) -> Result<Answer, Refusal> {
        let job = self.records_of(&id.into(), archive)?.swap_remove(0);
        if job.owner.uid != self.caller.uid && !access::is_operator(&self.state, &self.caller) {
            return Err(RefusalCode::PermissionDenied.because(format!("job {id} belongs to {}", job.owner.user)));
        }
        let gone =
            || RefusalCode::InvalidJob.because(format!("job {id} is interactive or long over, so it has no script"));
        archive.payload(job.submission_id())?.map(Answer::Payload).ok_or_else(gone)
    }

    pub(super) fn priorities(&self, filter: &JobFilter) -> Result<Answer, Refusal> {
        let (state, policy) = (&self.state, &self.state.config().policy);
        if !policy.multifactor {
            return Err(RefusalCode::Disabled
                .because("jobs run in the order of submission; PriorityType=priority/multifactor changes that"));
        }
        let waiting = self.live_jobs(filter).into_iter().filter(|job| job.is_pending() && job.hold.is_none());
        let rows = waiting.map(|job| PriorityRow {
            priority: policy::priority(state, &job),
            factors: policy::factors(state, &job),
            job,
        });
        Ok(Answer::Priorities { weights: policy.weights, rows: rows.collect() })
    }

    pub(super) fn rows(
        &self,
        jobs: impl IntoIterator<Item = Arc<Job>>,
        archive: &dyn Archive,
        with_steps: bool,
    ) -> Result<Vec<JobRow>, Refusal> {
        let jobs = jobs.into_iter();
        let mut rows = Vec::with_capacity(jobs.size_hint().0);
        for job in jobs {
            let mut steps = if with_steps && job.run.is_some() { archive.steps(job.id)? } else { Vec::new() };
            steps.retain(|step| step.attempt == job.attempt());
            rows.push(JobRow { steps, ..self.row(job) });
        }
        Ok(rows)
    }

    pub(crate) fn row(&self, job: Arc<Job>) -> JobRow {
        let (state, run) = (&self.state, job.run.as_deref());
        let (totals, tasks) = match run {
            Some(run) => (run.totals(), run.shares.iter().map(|share| share.tasks).sum()),
            None => Sizing::of(state, &job).least_totals_and_tasks(),
        };
        let batch_host = run.map(|run| state.node(run.shares[0].node));
        let reason = self.reason(&job);
        let placement = self
            .verdicts
            .get(&job.id)
            .and_then(|verdict| verdict.placement.as_ref())
            .filter(|_| job.is_pending() && !matches!(reason, Reason::Limit(_)));
        let planned = match placement {
            Some(placement) => {
                Some(PlannedStart { at: placement.start().max(self.now), nodes: state.host_list(placement.nodes()) })
            }
            None => (reason == Reason::BeginTime).then(|| PlannedStart { at: job.begin, nodes: String::new() }),
        };
        JobRow {
            state: state.state_of(&job),
            reason,
            priority: policy::priority(state, &job),
            time_limit: run.map_or_else(|| requested_limit(state, &job), |run| run.time_limit),
            totals,
            tasks,
            nodes: run.map(|_| state.host_list(job.shown_nodes())).unwrap_or_default(),
            batch_host: batch_host.map(|node| {
                (node.def.name.clone(), node.agent.as_ref().map(|agent| agent.address.clone()).unwrap_or_default())
            }),
            planned,
            steps: Vec::new(),
            job,
        }
    }

    fn reason(&self, job: &Job) -> Reason {
        match job.end.as_ref().map(|end| end.outcome) {
            None if job.is_pending() => job::gate(&self.state, job, self.now)
                .or(self.verdicts.get(&job.id).map(|verdict| verdict.reason))
                .unwrap_or(Reason::Priority),
            None if self.state.state_of(job) == JobState::Configuring => Reason::Prolog,
            None | Some(Outcome::Completed | Outcome::Cancelled { .. } | Outcome::Preempted) => Reason::None,
            Some(Outcome::Failed) => Reason::NonZeroExitCode,
            Some(Outcome::LaunchFailed) => Reason::JobLaunchFailure,
            Some(Outcome::DependencyFailed) => Reason::DependencyNeverSatisfied,
            Some(Outcome::Timeout) => Reason::TimeLimit,
            Some(Outcome::OutOfMemory) => Reason::OutOfMemory,
            Some(Outcome::NodeFailed) => Reason::NodeDown,
            Some(Outcome::Deadline) => Reason::DeadLine,
        }
    }
}

/// One record for each job, by id, with only those tasks that some reference named.
fn narrow<'a>(named: impl Iterator<Item = (Arc<Job>, &'a JobRef)>) -> Vec<Arc<Job>> {
    let named = named.sorted_by_key(|(job, _)| job.id).collect_vec();
    let narrowed = named.chunk_by(|(a, _), (b, _)| a.id == b.id).map(|same| {
        let mut job = same[0].0.clone();
        let wanted: Option<Vec<&TaskSet>> = same.iter().map(|(_, reference)| reference.tasks.as_ref()).collect();
        if let Some(wanted) = wanted.filter(|_| job.task_count() > 1)
            && let Some(array) = &mut Arc::make_mut(&mut job).array
        {
            array.tasks = wanted.into_iter().flat_map(|tasks| array.tasks.shared_with(tasks)).collect();
        }
        job
    });
    narrowed.collect()
}
