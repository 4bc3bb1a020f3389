//! The columns of `squeue`.

use berth_model::text::hostlist;
use berth_model::{GpusPer, JobLine, JobRow, JobState, Span, Time};

use crate::slurm::job_facts::{self as facts, StepRow};
use crate::slurm::table::{Field, Fields, NOT_APPLICABLE, Value, field, megabytes, number, or_null, shown, text};

/// The letters of the fields that need no more than a job's line.
const IN_A_LINE: &str = "ijlprtuACDFKLMNPQRT";

/// A job to show. It has its row only if a field needs that.
pub struct Entry {
    pub line: JobLine,
    row: Option<JobRow>,
}

impl From<JobLine> for Entry {
    fn from(line: JobLine) -> Entry {
        Entry { line, row: None }
    }
}

impl From<JobRow> for Entry {
    fn from(row: JobRow) -> Entry {
        Entry { line: JobLine::of(&row), row: Some(row) }
    }
}

impl Entry {
    pub fn row(&self) -> &JobRow {
        self.row.as_ref().expect("rows are asked for when they are needed")
    }

    fn elapsed(&self) -> Span {
        facts::elapsed_from(self.line.started, self.line.ended)
    }
}

pub fn needs_row(field: &Field<Entry>) -> bool {
    field.letter().is_none_or(|letter| !IN_A_LINE.contains(letter))
}

pub const JOBS: Fields<Entry> = Fields {
    complaint: |name| format!("Invalid job format specification: {name}"),
    all: &[
        field("%a Account", "ACCOUNT", |it| or_null(&it.row().job.spec.account)),
        field("%b tres-per-node Gres", "TRES_PER_NODE", |it| gpus(it.row(), GpusPer::Node)),
        field("%c MinCpus", "MIN_CPUS", |it| number(facts::min_cpus_per_node(&it.row().job))),
        field("%d MinTmpDisk", "MIN_TMP_DISK", |it| megabytes(it.row().job.spec.shape.tmp_disk_mb.unwrap_or(0))),
        field("%e EndTime", "END_TIME", |it| match facts::end(it.row()) {
            Some(Time::NEVER) => Value::Unset("NONE"),
            end => time(end),
        }),
        field("%f Feature", "FEATURES", |it| or_null(&it.row().job.spec.shape.constraint)),
        field("%g GroupName", "GROUP", |it| text(&it.row().job.owner.group)),
        field("%h OverSubscribe", "OVER_SUBSCRIBE", |it| text(facts::oversubscribe(&it.row().job))),
        field("%i JobArrayID", "JOBID", |it| Value::Text(facts::id_from(it.line.id, it.line.array.as_deref()).into())),
        field("%j Name", "NAME", |it| text(&it.line.name)),
        field("%k Comment", "COMMENT", |it| or_null(&it.row().job.spec.comment)),
        field("%l TimeLimit", "TIME_LIMIT", |it| Value::ShortSpan(it.line.time_limit)),
        field("%m MinMemory", "MIN_MEMORY", |it| megabytes(facts::min_memory(&it.row().job))),
        field("%n ReqNodes", "REQ_NODES", |it| shown(hostlist::compress(&it.row().job.spec.shape.required_nodes))),
        field("%o Command", "COMMAND", |it| or_null(&it.row().job.spec.command)),
        field("%p Priority", "PRIORITY", |it| {
            shown(format_args!("{:.14}", f64::from(it.line.priority) / f64::from(u32::MAX)))
        }),
        field("%q QOS", "QOS", |it| or_null(&it.row().job.spec.qos)),
        field("%r Reason", "REASON", |it| shown(it.line.reason)),
        field("%t StateCompact", "ST", |it| text(it.line.state.abbreviation())),
        field("%u UserName", "USER", |it| text(&it.line.user)),
        field("%v Reservation", "RESERVATION", |it| or_null(facts::reservations(&it.row().job))),
        field("%w WCKey", "WCKEY", |it| or_null(&it.row().job.spec.wckey)),
        field("%x ExcNodes", "EXC_NODES", |it| shown(hostlist::compress(&it.row().job.spec.shape.excluded_nodes))),
        field("%y Nice", "NICE", |it| number(it.row().job.spec.nice)),
        field("%z SCT", "S:C:T", |it| shown(format_args!("*:*:{}", threads(it.row())))),
        field("%A JobID", "JOBID", |it| number(it.line.id.0)),
        field("%B BatchHost", "EXEC_HOST", |it| {
            it.row().batch_host.as_ref().map_or(Value::Unset("n/a"), |host| text(&host.0))
        }),
        field("%C NumCPUs", "CPUS", |it| number(it.line.totals.cpus)),
        field("%D NumNodes", "NODES", |it| number(it.line.totals.nodes)),
        field("%E Dependency", "DEPENDENCY", |it| or_null([&it.row().job.dependency])),
        field("%F ArrayJobID", "ARRAY_JOB_ID", |it| {
            number(it.line.array.as_ref().map_or(it.line.id, |array| array.array_id).0)
        }),
        field("%G GroupID", "GROUP", |it| number(it.row().job.owner.gid)),
        field("%H Sockets", "SOCKETS_PER_NODE", |_| Value::Unset("*")),
        field("%I Cores", "CORES_PER_SOCKET", |_| Value::Unset("*")),
        field("%J Threads", "THREADS_PER_CORE", |it| text(threads(it.row()))),
        field("%K ArrayTaskID", "ARRAY_TASK_ID", |it| {
            it.line.array.as_ref().map_or(NOT_APPLICABLE, |array| shown(facts::task_indexes(array)))
        }),
        field("%L TimeLeft", "TIME_LEFT", |it| Value::ShortSpan(it.line.time_limit - it.elapsed())),
        field("%M TimeUsed", "TIME", |it| Value::ShortSpan(it.elapsed())),
        field("%N NodeList", "NODELIST", |it| text(&it.line.nodes)),
        field("%O Contiguous", "CONTIGUOUS", |_| number(0)),
        field("%P Partition", "PARTITION", |it| text(&it.line.partition)),
        field("%Q PriorityLong", "PRIORITY", |it| number(it.line.priority)),
        field("%R ReasonList", "NODELIST(REASON)", |it| match it.line.state {
            JobState::Pending | JobState::Failed | JobState::Timeout | JobState::Deadline | JobState::OutOfMemory => {
                shown(format_args!("({})", it.line.reason))
            }
            _ => text(&it.line.nodes),
        }),
        field("%S StartTime", "START_TIME", |it| time(facts::start(it.row()))),
        field("%T State", "STATE", |it| text(it.line.state.into())),
        field("%U UserID", "UID", |it| number(it.row().job.owner.uid)),
        field("%V SubmitTime", "SUBMIT_TIME", |it| Value::Time(it.row().job.submitted)),
        field("%W Licenses", "LICENSES", |it| or_null(&it.row().job.spec.shape.licenses)),
        field("%X CoreSpec", "CORE_SPEC", |_| NOT_APPLICABLE),
        field("%Y SchedNodes", "SCHEDNODES", |it| or_null(it.row().planned.as_ref().map(|planned| &planned.nodes))),
        field("%Z WorkDir", "WORK_DIR", |it| text(&it.row().job.spec.work_dir)),
        field("AllocNodes", "ALLOC_NODES", |it| text(&it.row().job.spec.submit_host)),
        field("BatchFlag", "BATCH_FLAG", |it| number(!it.row().job.spec.interactive)),
        field("cpus-per-task", "CPUS_PER_TASK", |it| number(it.row().job.spec.shape.cpus_per_task.unwrap_or(1))),
        field("Deadline", "DEADLINE", |it| time(it.row().job.deadline)),
        field("EligibleTime", "ELIGIBLE_TIME", |it| time(facts::eligible(&it.row().job))),
        field("exit_code", "EXIT_CODE", |it| {
            let exit = facts::exit(&it.row().job);
            number(u16::from_be_bytes([exit.code, exit.signal]))
        }),
        field("MaxNodes", "MAX_NODES", |it| {
            number(it.row().job.spec.shape.nodes.map_or(it.row().totals.nodes, |(_, most)| most))
        }),
        field("MinTime", "TIME_MIN", |it| Value::ShortSpan(it.row().job.spec.time_min.unwrap_or(Span::ZERO))),
        field("NTPerNode", "NTASKS_PER_NODE", |it| number(it.row().job.spec.shape.tasks_per_node.unwrap_or(0))),
        field("NumTasks", "TASKS", |it| number(it.row().tasks)),
        field("PendingTime", "PENDING_TIME", |it| number(facts::waited(&it.row().job).as_seconds())),
        field("Requeue", "REQUEUE", |it| number(it.row().job.spec.requeue != Some(false))),
        field("RestartCnt", "RESTART_COUNT", |it| number(it.row().job.restarts)),
        field("StdIn", "STDIN", |it| shown(&facts::streams(it.row())[0])),
        field("StdOut", "STDOUT", |it| shown(&facts::streams(it.row())[1])),
        field("StdErr", "STDERR", |it| shown(&facts::streams(it.row())[2])),
        field("tres-alloc tres", "TRES_ALLOC", |it| shown(it.row().totals)),
        field("tres-per-job", "TRES_PER_JOB", |it| gpus(it.row(), GpusPer::Job)),
        field("tres-per-task", "TRES_PER_TASK", |it| gpus(it.row(), GpusPer::Task)),
    ],
};

pub const STEPS: Fields<StepRow> = Fields {
    complaint: |name| format!("Invalid job step format specification: {name}"),
    all: &[
        field("%i StepID", "STEPID", |it| shown(it.id())),
        field("%j StepName", "NAME", |it| text(&it.step.name)),
        field("%l TimeLimit", "TIME_LIMIT", |it| Value::ShortSpan(it.row.time_limit)),
        field("%u UserName", "USER", |it| text(&it.row.job.owner.user)),
        field("%A NumTasks", "TASKS", |it| number(it.step.tasks)),
        field("%M TimeUsed", "TIME", |it| Value::ShortSpan(it.elapsed())),
        field("%N Nodes", "NODELIST", |it| text(&it.step.nodes)),
        field("%P Partition", "PARTITION", |it| Value::Text(it.row.job.shown_partition())),
        field("%S StartTime", "START_TIME", |it| Value::Time(it.step.started)),
        field("%U UserID", "UID", |it| number(it.row.job.owner.uid)),
        field("JobID", "JOBID", |it| number(it.row.job.id.0)),
        field("NumCPUs", "CPUS", |it| number(it.step.totals.cpus)),
    ],
};

fn time(time: Option<Time>) -> Value<'static> {
    time.map_or(NOT_APPLICABLE, Value::Time)
}

fn gpus(row: &JobRow, per: GpusPer) -> Value<'static> {
    facts::gpus_per(&row.job, per).map_or(NOT_APPLICABLE, shown)
}

fn threads(row: &JobRow) -> &'static str {
    if row.job.spec.shape.whole_cores { "1" } else { "*" }
}

#[test]
fn damaged_formats_are_read_or_refused() {
    use crate::fuzz::assert_survives;
    assert_survives("%.18i|%9P %%%j", |format| JOBS.by_letters(format).is_ok());
    assert_survives("JobID:.12|,Name:30,State", |format| JOBS.by_names(format).is_ok());
    assert_survives("JobID%-12,Name%30,State", |format| JOBS.by_sized_names(format, None).is_ok());
    assert_survives("P,-t,+i", |order| JOBS.sort(Vec::new(), order).is_ok());
}

#[test]
fn the_fields_that_ask_for_no_row_do_without() {
    let entry = Entry::from(JobLine {
        id: berth_model::JobId(7),
        array: None,
        name: "fit".into(),
        user: "ada".into(),
        partition: "batch".into(),
        state: JobState::Timeout,
        reason: berth_model::Reason::TimeLimit,
        priority: 0,
        time_limit: Span::minutes(5),
        started: Some(Time::from_unix(0)),
        ended: Some(Time::from_unix(62)),
        totals: Default::default(),
        nodes: "n1".into(),
    });
    let cells: Vec<_> =
        JOBS.all.iter().filter(|field| !needs_row(field)).map(|it| (it.get)(&entry).to_string()).collect();
    assert_eq!(
        cells.join(" "),
        "7 fit 5:00 0.00000000000000 TimeLimit TO ada 7 0 0 7 N/A 3:58 1:02 n1 batch 0 (TimeLimit) TIMEOUT"
    );
}
