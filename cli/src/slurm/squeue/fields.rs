//! The columns of `squeue`.

use berth_model::text::hostlist;
use berth_model::{GpusPer, JobRow, JobState, Span, Time};

use crate::slurm::job_facts::{self as facts, StepRow};
use crate::slurm::table::{Fields, NOT_APPLICABLE, Value, field, megabytes, number, or_null, shown, text};

pub const JOBS: Fields<JobRow> = Fields {
    complaint: |name| format!("Invalid job format specification: {name}"),
    all: &[
        field("%a Account", "ACCOUNT", |row| or_null(&row.job.spec.account)),
        field("%b tres-per-node Gres", "TRES_PER_NODE", |row| gpus(row, GpusPer::Node)),
        field("%c MinCpus", "MIN_CPUS", |row| number(facts::min_cpus_per_node(&row.job))),
        field("%d MinTmpDisk", "MIN_TMP_DISK", |row| megabytes(row.job.spec.shape.tmp_disk_mb.unwrap_or(0))),
        field("%e EndTime", "END_TIME", |row| match facts::end(row) {
            Some(Time::NEVER) => Value::Unset("NONE"),
            end => time(end),
        }),
        field("%f Feature", "FEATURES", |row| or_null(&row.job.spec.shape.constraint)),
        field("%g GroupName", "GROUP", |row| text(&row.job.owner.group)),
        field("%h OverSubscribe", "OVER_SUBSCRIBE", |row| text(facts::oversubscribe(&row.job))),
        field("%i JobArrayID", "JOBID", |row| Value::Text(facts::id(&row.job).into())),
        field("%j Name", "NAME", |row| text(&row.job.spec.name)),
        field("%k Comment", "COMMENT", |row| or_null(&row.job.spec.comment)),
        field("%l TimeLimit", "TIME_LIMIT", |row| Value::ShortSpan(row.time_limit)),
        field("%m MinMemory", "MIN_MEMORY", |row| megabytes(facts::min_memory(&row.job))),
        field("%n ReqNodes", "REQ_NODES", |row| shown(hostlist::compress(&row.job.spec.shape.required_nodes))),
        field("%o Command", "COMMAND", |row| or_null(&row.job.spec.command)),
        field("%p Priority", "PRIORITY", |row| {
            shown(format_args!("{:.14}", f64::from(row.priority) / f64::from(u32::MAX)))
        }),
        field("%q QOS", "QOS", |row| or_null(&row.job.spec.qos)),
        field("%r Reason", "REASON", |row| shown(row.reason)),
        field("%t StateCompact", "ST", |row| text(row.state.abbreviation())),
        field("%u UserName", "USER", |row| text(&row.job.owner.user)),
        field("%v Reservation", "RESERVATION", |row| or_null(facts::reservations(&row.job))),
        field("%w WCKey", "WCKEY", |row| or_null(&row.job.spec.wckey)),
        field("%x ExcNodes", "EXC_NODES", |row| shown(hostlist::compress(&row.job.spec.shape.excluded_nodes))),
        field("%y Nice", "NICE", |row| number(row.job.spec.nice)),
        field("%z SCT", "S:C:T", |row| shown(format_args!("*:*:{}", threads(row)))),
        field("%A JobID", "JOBID", |row| number(row.job.id.0)),
        field("%B BatchHost", "EXEC_HOST", |row| {
            row.batch_host.as_ref().map_or(Value::Unset("n/a"), |host| text(&host.0))
        }),
        field("%C NumCPUs", "CPUS", |row| number(row.totals.cpus)),
        field("%D NumNodes", "NODES", |row| number(row.totals.nodes)),
        field("%E Dependency", "DEPENDENCY", |row| or_null([&row.job.dependency])),
        field("%F ArrayJobID", "ARRAY_JOB_ID", |row| number(row.job.submission_id().0)),
        field("%G GroupID", "GROUP", |row| number(row.job.owner.gid)),
        field("%H Sockets", "SOCKETS_PER_NODE", |_| Value::Unset("*")),
        field("%I Cores", "CORES_PER_SOCKET", |_| Value::Unset("*")),
        field("%J Threads", "THREADS_PER_CORE", |row| text(threads(row))),
        field("%K ArrayTaskID", "ARRAY_TASK_ID", |row| {
            row.job.array.as_ref().map_or(NOT_APPLICABLE, |array| shown(facts::task_indexes(array)))
        }),
        field("%L TimeLeft", "TIME_LEFT", |row| Value::ShortSpan(row.time_limit - facts::elapsed(&row.job))),
        field("%M TimeUsed", "TIME", |row| Value::ShortSpan(facts::elapsed(&row.job))),
        field("%N NodeList", "NODELIST", |row| text(&row.nodes)),
        field("%O Contiguous", "CONTIGUOUS", |_| number(0)),
        field("%P Partition", "PARTITION", |row| Value::Text(facts::partition(&row.job))),
        field("%Q PriorityLong", "PRIORITY", |row| number(row.priority)),
        field("%R ReasonList", "NODELIST(REASON)", |row| match row.state {
            JobState::Pending | JobState::Failed | JobState::Timeout | JobState::Deadline | JobState::OutOfMemory => {
                shown(format_args!("({})", row.reason))
            }
            _ => text(&row.nodes),
        }),
        field("%S StartTime", "START_TIME", |row| time(facts::start(row))),
        field("%T State", "STATE", |row| text(row.state.into())),
        field("%U UserID", "UID", |row| number(row.job.owner.uid)),
        field("%V SubmitTime", "SUBMIT_TIME", |row| Value::Time(row.job.submitted)),
        field("%W Licenses", "LICENSES", |row| or_null(&row.job.spec.shape.licenses)),
        field("%X CoreSpec", "CORE_SPEC", |_| NOT_APPLICABLE),
        field("%Y SchedNodes", "SCHEDNODES", |row| or_null(row.planned.as_ref().map(|planned| &planned.nodes))),
        field("%Z WorkDir", "WORK_DIR", |row| text(&row.job.spec.work_dir)),
        field("AllocNodes", "ALLOC_NODES", |row| text(&row.job.spec.submit_host)),
        field("BatchFlag", "BATCH_FLAG", |row| number(!row.job.spec.interactive)),
        field("cpus-per-task", "CPUS_PER_TASK", |row| number(row.job.spec.shape.cpus_per_task.unwrap_or(1))),
        field("Deadline", "DEADLINE", |row| time(row.job.deadline)),
        field("EligibleTime", "ELIGIBLE_TIME", |row| time(facts::eligible(&row.job))),
        field("exit_code", "EXIT_CODE", |row| {
            let exit = facts::exit(&row.job);
            number(u16::from_be_bytes([exit.code, exit.signal]))
        }),
        field("MaxNodes", "MAX_NODES", |row| {
            number(row.job.spec.shape.nodes.map_or(row.totals.nodes, |(_, most)| most))
        }),
        field("MinTime", "TIME_MIN", |row| Value::ShortSpan(row.job.spec.time_min.unwrap_or(Span::ZERO))),
        field("NTPerNode", "NTASKS_PER_NODE", |row| number(row.job.spec.shape.tasks_per_node.unwrap_or(0))),
        field("NumTasks", "TASKS", |row| number(row.tasks)),
        field("PendingTime", "PENDING_TIME", |row| number(facts::waited(&row.job).as_seconds())),
        field("Requeue", "REQUEUE", |row| number(row.job.spec.requeue != Some(false))),
        field("RestartCnt", "RESTART_COUNT", |row| number(row.job.restarts)),
        field("StdIn", "STDIN", |row| shown(&facts::streams(row)[0])),
        field("StdOut", "STDOUT", |row| shown(&facts::streams(row)[1])),
        field("StdErr", "STDERR", |row| shown(&facts::streams(row)[2])),
        field("tres-alloc", "TRES_ALLOC", |row| shown(row.totals)),
        field("tres-per-job", "TRES_PER_JOB", |row| gpus(row, GpusPer::Job)),
        field("tres-per-task", "TRES_PER_TASK", |row| gpus(row, GpusPer::Task)),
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
        field("%P Partition", "PARTITION", |it| Value::Text(facts::partition(&it.row.job))),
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
