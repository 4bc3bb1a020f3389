//! What Slurm's commands say about a job, derived once for all of them.

use std::rc::Rc;
use std::sync::Arc;

use berth_model::text::file_pattern::{self, Place};
use berth_model::{
    ArrayPart, Exit, GpusPer, Job, JobId, JobRow, JobState, Memory, Reason, Span, Step, StepEnd, TaskSet, Time, Totals,
};
use berth_protocol::now;

/// The number that stands for the batch script among a job's steps.
pub const BATCH_STEP: u32 = u32::MAX;

/// `12`, `12_3` or `12_[4-9%2]`.
pub fn id(job: &Job) -> String {
    id_from(job.id, job.array.as_deref())
}

pub fn id_from(id: JobId, array: Option<&ArrayPart>) -> String {
    match array {
        None => id.to_string(),
        Some(array) if array.tasks.len() == 1 => format!("{}_{}", array.array_id, array.tasks),
        Some(array) => format!("{}_[{}]", array.array_id, task_indexes(array)),
    }
}

/// `3` or `4-9%2`.
pub fn task_indexes(array: &ArrayPart) -> String {
    match array.throttle.filter(|_| array.tasks.len() > 1) {
        Some(throttle) => format!("{}%{throttle}", array.tasks),
        None => array.tasks.to_string(),
    }
}

/// A row for each task that the record stands for, or else just its own.
pub fn tasks_if(each_task: bool, row: &JobRow) -> impl Iterator<Item = JobRow> + '_ {
    let several = row.job.array.as_deref().filter(|array| each_task && array.tasks.len() > 1);
    let tasks = several.into_iter().flat_map(|array| {
        array.tasks.iter().map(|index| {
            let array = Some(Box::new(ArrayPart { tasks: TaskSet::single(index), ..*array }));
            JobRow { job: Arc::new(Job { array, ..Job::clone(&row.job) }), ..row.clone() }
        })
    });
    several.is_none().then(|| row.clone()).into_iter().chain(tasks)
}

/// The one that it runs in, or all that it named.
pub fn reservations(job: &Job) -> &[String] {
    let used = job.run.as_ref().and_then(|run| run.reservation.as_ref());
    used.map_or(&job.spec.reservations, |(_, name)| std::slice::from_ref(name))
}

pub fn eligible(job: &Job) -> Option<Time> {
    let blocked = job.is_pending() && (job.hold.is_some() || !job.dependency.conditions.is_empty());
    (!blocked).then(|| job.begin.max(job.submitted))
}

/// Real or expected.
pub fn start(row: &JobRow) -> Option<Time> {
    let job = &row.job;
    let expected = || row.planned.as_ref().map(|planned| planned.at);
    job.started().or(job.ended()).or_else(expected).or((row.reason == Reason::BeginTime).then_some(job.begin))
}

/// Real or expected; [`Time::NEVER`] without a limit.
pub fn end(row: &JobRow) -> Option<Time> {
    let job = &row.job;
    job.ended()
        .or_else(|| job.run.as_ref().map(|run| run.expected_end()))
        .or_else(|| Some(start(row)? + row.time_limit))
}

/// In whole seconds between the printed start and end, as users work it out.
fn between(start: Time, end: Option<Time>) -> Span {
    (end.unwrap_or_else(now).floor_to_second() - start.floor_to_second()).max(Span::ZERO)
}

pub fn elapsed(job: &Job) -> Span {
    elapsed_from(job.started(), job.ended())
}

pub fn elapsed_from(started: Option<Time>, ended: Option<Time>) -> Span {
    started.map_or(Span::ZERO, |start| between(start, ended))
}

/// From becoming eligible to starting.
pub fn waited(job: &Job) -> Span {
    between(job.begin.max(job.submitted), job.started().or(job.ended()))
}

pub fn exit(job: &Job) -> Exit {
    job.end.as_ref().map_or(Exit::default(), |end| end.exit)
}

pub fn min_cpus_per_node(job: &Job) -> u32 {
    let shape = &job.spec.shape;
    let for_tasks = shape.cpus_per_task.unwrap_or(1).saturating_mul(shape.tasks_per_node.unwrap_or(1));
    for_tasks.max(shape.min_cpus_per_node.unwrap_or(1))
}

/// The megabytes asked for, for each node, CPU or GPU.
pub fn min_memory(job: &Job) -> u64 {
    job.spec.shape.memory.map_or(0, |(Memory::PerNode(size) | Memory::PerCpu(size) | Memory::PerGpu(size))| size)
}

/// `gres/gpu:2`, if GPUs were asked for in this way.
pub fn gpus_per(job: &Job, unit: GpusPer) -> Option<String> {
    job.spec.shape.gpus.as_ref().filter(|(per, _)| *per == unit).map(|(_, gpus)| format!("gres/{gpus}"))
}

pub fn oversubscribe(job: &Job) -> &'static str {
    if job.spec.shape.exclusive { "NO" } else { "OK" }
}

/// Standard input, output and error.
pub fn streams(row: &JobRow) -> [String; 3] {
    let node_name = row.batch_host.as_ref().map(|(name, _)| name.as_str());
    file_pattern::batch_paths(&row.job, Place { node_name, ..Place::default() })
}

/// A step, with its job.
pub struct StepRow {
    pub row: Rc<JobRow>,
    pub step: Arc<Step>,
}

impl StepRow {
    /// The batch script, once it has started, and then the steps.
    pub fn all_of(row: &Rc<JobRow>) -> impl Iterator<Item = StepRow> + '_ {
        let steps = batch_step(row).map(Arc::new).into_iter().chain(row.steps.iter().cloned());
        steps.map(|step| StepRow { row: row.clone(), step })
    }

    /// `.batch` or `.0`.
    pub fn suffix(&self) -> String {
        if self.step.number == BATCH_STEP { ".batch".into() } else { format!(".{}", self.step.number) }
    }

    pub fn id(&self) -> String {
        id(&self.row.job) + &self.suffix()
    }

    /// A step whose end was never reported ended with its job.
    pub fn ended(&self) -> Option<Time> {
        self.step.end.as_ref().map(|end| end.at).or(self.row.job.finished_at())
    }

    pub fn state(&self) -> JobState {
        let unreported = if self.ended().is_some() { JobState::Cancelled } else { JobState::Running };
        self.step.end.as_ref().map_or(unreported, |end| end.state)
    }

    pub fn elapsed(&self) -> Span {
        between(self.step.started, self.ended())
    }
}

fn batch_step(row: &JobRow) -> Option<Step> {
    let job = &row.job;
    let run = job.run.as_ref().filter(|_| !job.spec.interactive)?;
    let end = job.end.as_ref().map(|end| {
        let state = match end.outcome.state() {
            state @ (JobState::Completed | JobState::Failed | JobState::OutOfMemory) if !end.requeue => state,
            _ => JobState::Cancelled,
        };
        StepEnd { at: end.at, state, exit: end.exit, usage: run.usage }
    });
    Some(Step {
        attempt: job.attempt(),
        number: BATCH_STEP,
        name: "batch".into(),
        nodes: row.batch_host.as_ref()?.0.clone(),
        tasks: 1,
        totals: Totals::of(run.shares.first().map(|share| share.resources)),
        started: run.started?,
        end,
    })
}
