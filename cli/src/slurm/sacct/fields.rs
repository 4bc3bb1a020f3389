//! The columns of `sacct`.

use std::rc::Rc;

use berth_model::text::time;
use berth_model::{Exit, Job, JobRow, JobState, Outcome, Span, Time, Totals, Usage};

use crate::slurm::job_facts::{self as facts, BATCH_STEP, StepRow};
use crate::slurm::table::{BLANK, Fields, Value, megabytes, number, shown, sized, text};

/// A job, or one of its steps.
pub struct Line {
    pub row: Rc<JobRow>,
    pub step: Option<StepRow>,
    /// Empty unless a column needs it.
    pub cluster: Rc<str>,
}

const UNKNOWN: Value<'static> = Value::Unset("Unknown");

pub const LINES: Fields<Line> = Fields {
    complaint: |name| format!("Invalid field requested: \"{name}\""),
    all: &[
        sized("Account", 10, |it| listed(&it.job().spec.account)),
        sized("AllocCPUS", 10, |it| number(it.allocated().map_or(0, |totals| totals.cpus))),
        sized("AllocNodes", 10, |it| number(it.allocated().map_or(0, |totals| totals.nodes))),
        sized("AllocTRES", 10, |it| it.allocated().map_or(BLANK, |totals| tres(totals, it.step.is_none()))),
        sized("Cluster", 10, |it| text(&it.cluster)),
        sized("Comment", 14, |it| it.of_job(|job| listed(&job.spec.comment))),
        sized("Constraints", 19, |it| it.of_job(|job| listed(&job.spec.shape.constraint))),
        sized("CPUTime", 10, |it| Value::Span(it.cpu_time())),
        sized("CPUTimeRAW", 10, |it| number(it.cpu_time().as_seconds())),
        sized("DerivedExitCode", 15, |it| {
            let exits = it.row.steps.iter().filter_map(|step| Some(step.end.as_ref()?.exit));
            it.of_job(|_| shown(exits.max().unwrap_or_default()))
        }),
        sized("Elapsed", 10, |it| Value::Span(it.elapsed())),
        sized("ElapsedRaw", 10, |it| number(it.elapsed().as_seconds())),
        sized("Eligible", 19, |it| it.step_start().or(facts::eligible(it.job())).map_or(UNKNOWN, Value::Time)),
        sized("End", 19, |it| it.ended().map_or(UNKNOWN, Value::Time)),
        sized("ExitCode", 8, |it| shown(it.exit())),
        sized("GID", 6, |it| it.of_job(|job| number(job.owner.gid))),
        sized("Group", 9, |it| it.of_job(|job| text(&job.owner.group))),
        sized("JobID", -12, |it| shown(it.step.as_ref().map_or_else(|| facts::id(it.job()), StepRow::id))),
        sized("JobIDRaw", -12, |it| {
            shown(format_args!("{}{}", it.job().id, it.step.as_ref().map(StepRow::suffix).unwrap_or_default()))
        }),
        sized("JobName", 10, |it| text(it.step.as_ref().map_or(&it.job().spec.name, |it| &it.step.name))),
        sized("MaxRSS", 10, |it| match (&it.step, it.usage()) {
            (Some(_), Some(usage)) => Value::Kilobytes(usage.peak_memory_kb),
            _ => BLANK,
        }),
        sized("NCPUS", 10, |it| number(it.totals().cpus)),
        sized("NNodes", 8, |it| number(it.totals().nodes)),
        sized("NodeList", 15, |it| match it.step.as_ref().map_or(&it.row.nodes, |it| &it.step.nodes).as_str() {
            "" => Value::Unset("None assigned"),
            nodes => text(nodes),
        }),
        sized("NTasks", 8, |it| it.step.as_ref().map_or(BLANK, |it| number(it.step.tasks))),
        sized("Partition", 10, |it| it.of_job(|job| Value::Text(job.shown_partition()))),
        sized("Planned Reserved", 10, |it| it.of_job(|job| Value::Span(facts::waited(job)))),
        sized("Priority", 10, |it| it.of_job(|_| number(it.row.priority))),
        sized("QOS", 10, |it| it.of_job(|job| listed(&job.spec.qos))),
        sized("Reason", 22, |it| it.of_job(|_| shown(it.row.reason))),
        sized("ReqCPUS", 8, |it| number(it.totals().cpus)),
        sized("ReqMem", 10, |it| it.of_job(|_| megabytes(it.row.totals.memory_mb))),
        sized("ReqNodes", 8, |it| number(it.totals().nodes)),
        sized("ReqTRES", 10, |it| it.of_job(|_| tres(it.row.totals, true))),
        sized("Reservation", 20, |it| it.of_job(|job| listed(facts::reservations(job)))),
        sized("Restarts", 8, |it| it.of_job(|job| number(job.restarts))),
        sized("Start", 19, |it| {
            let never = if it.ended().is_some() { Value::Unset("None") } else { UNKNOWN };
            it.step_start().or(it.job().started()).map_or(never, Value::Time)
        }),
        sized("State", 10, |it| match (&it.step, it.job().end.as_deref()) {
            (Some(step), _) => text(step.state().into()),
            (None, Some(end))
                if !end.requeue
                    && let Outcome::Cancelled { by_uid } = end.outcome =>
            {
                shown(format_args!("CANCELLED by {by_uid}"))
            }
            _ => text(state_word(it.job())),
        }),
        sized("StdErr", 20, |it| it.of_job(|_| shown(&facts::streams(&it.row)[2]))),
        sized("StdOut", 20, |it| it.of_job(|_| shown(&facts::streams(&it.row)[1]))),
        sized("Submit", 19, |it| Value::Time(it.step_start().unwrap_or(it.job().submitted))),
        sized("SystemCPU", 10, |it| it.cpu(|usage| usage.system_cpu)),
        sized("Timelimit", 10, |it| it.of_job(|_| Value::Span(it.row.time_limit))),
        sized("TimelimitRaw", 12, |it| {
            it.of_job(|_| match it.row.time_limit {
                Span::UNLIMITED => Value::Span(Span::UNLIMITED),
                limit => number(limit.as_seconds() / 60),
            })
        }),
        sized("TotalCPU", 10, |it| it.cpu(|usage| usage.user_cpu + usage.system_cpu)),
        sized("UID", 6, |it| it.of_job(|job| number(job.owner.uid))),
        sized("User", 9, |it| it.of_job(|job| text(&job.owner.user))),
        sized("UserCPU", 10, |it| it.cpu(|usage| usage.user_cpu)),
        sized("WCKey", 10, |it| it.of_job(|job| listed(&job.spec.wckey))),
        sized("WorkDir", 20, |it| it.of_job(|job| text(&job.spec.work_dir))),
        // Nothing samples these. They are blank, as in a Slurm that gathers no usage, so that familiar formats work.
        sized("AveCPU", 10, |_| BLANK),
        sized("AveRSS", 10, |_| BLANK),
        sized("AveVMSize", 10, |_| BLANK),
        sized("MaxDiskRead", 12, |_| BLANK),
        sized("MaxDiskWrite", 12, |_| BLANK),
        sized("MaxVMSize", 10, |_| BLANK),
    ],
};

/// Accounting knows no CONFIGURING or COMPLETING. A job that is on its way back to the queue has no state here.
pub fn state(job: &Job) -> Option<JobState> {
    match (&job.end, &job.run) {
        (Some(end), _) => (!end.requeue).then(|| end.outcome.state()),
        (None, Some(_)) => Some(JobState::Running),
        (None, None) => Some(JobState::Pending),
    }
}

pub fn state_word(job: &Job) -> &'static str {
    state(job).map_or("REQUEUED", Into::into)
}

impl Line {
    fn job(&self) -> &Job {
        &self.row.job
    }

    /// For the columns that are blank in a step's line.
    fn of_job<'a>(&'a self, get: impl FnOnce(&'a Job) -> Value<'a>) -> Value<'a> {
        if self.step.is_some() { BLANK } else { get(self.job()) }
    }

    fn step_start(&self) -> Option<Time> {
        self.step.as_ref().map(|it| it.step.started)
    }

    fn ended(&self) -> Option<Time> {
        self.step.as_ref().map_or(self.job().ended(), StepRow::ended)
    }

    fn elapsed(&self) -> Span {
        self.step.as_ref().map_or_else(|| facts::elapsed(self.job()), StepRow::elapsed)
    }

    fn totals(&self) -> Totals {
        self.step.as_ref().map_or(self.row.totals, |it| it.step.totals)
    }

    fn allocated(&self) -> Option<Totals> {
        self.job().run.as_ref().map(|_| self.totals())
    }

    fn cpu_time(&self) -> Span {
        Span::seconds(self.elapsed().as_seconds().saturating_mul(self.totals().cpus as i64))
    }

    /// The signal that stopped a job belongs to its script's line, not to the job's.
    fn exit(&self) -> Exit {
        match (&self.step, state(self.job())) {
            (Some(it), _) => it.step.end.as_ref().map_or(Exit::default(), |end| end.exit),
            (None, Some(JobState::Failed | JobState::OutOfMemory)) => facts::exit(self.job()),
            _ => Exit::default(),
        }
    }

    /// A job's usage is that of its script and its steps together.
    fn usages(&self) -> Vec<Usage> {
        let steps = self.row.steps.iter().filter_map(|step| Some(step.end.as_ref()?.usage));
        match &self.step {
            Some(_) => self.usage().into_iter().collect(),
            None => self.job().run.iter().map(|run| run.usage).chain(steps).collect(),
        }
    }

    fn usage(&self) -> Option<Usage> {
        let step = &self.step.as_ref()?.step;
        let so_far = self.job().run.as_ref().filter(|_| step.number == BATCH_STEP).map(|run| run.usage);
        step.end.as_ref().map(|end| end.usage).or(so_far)
    }

    /// `MM:SS.mmm` under an hour.
    fn cpu(&self, part: fn(&Usage) -> Span) -> Value<'static> {
        let span = self.usages().iter().map(part).fold(Span::ZERO, |sum, span| sum + span);
        let millis = span.duration().as_millis();
        match millis {
            1..3_600_000 => {
                shown(format_args!("{:02}:{:02}.{:03}", millis / 60_000, millis / 1000 % 60, millis % 1000))
            }
            _ => shown(time::duration(span)),
        }
    }
}

fn listed(items: impl IntoIterator<Item = impl std::fmt::Display>) -> Value<'static> {
    shown(itertools::join(items, ","))
}

/// In alphabetical order, unlike everywhere else. Steps are not billed.
fn tres(totals: Totals, billed: bool) -> Value<'static> {
    let all = totals.to_string();
    listed(itertools::sorted(all.split(',').filter(|entry| billed || !entry.starts_with("billing"))))
}
