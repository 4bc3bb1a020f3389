//! The lines of `scontrol show job` and `scontrol show step`.

use berth_model::text::{hostlist, resources, time};
use berth_model::{GpusPer, JobRow, Memory, Time};
use itertools::Itertools;

use crate::slurm::clock;
use crate::slurm::job_facts::{self as facts, StepRow};
use crate::slurm::table::or_null;

pub fn job(row: &JobRow) -> Vec<String> {
    [standing(row), times(row), placement(row), request(row), files(row)].concat()
}

/// With what the job holds on each node.
pub fn detailed(row: &JobRow) -> Vec<String> {
    let mut lines = job(row);
    let Some(run) = row.job.live_run() else { return lines };
    let held = hostlist::expand(&row.nodes).unwrap_or_default().into_iter().zip(run.held_shares());
    for ((resources, mask), nodes) in &held.chunk_by(|(_, share)| (share.resources, share.gpu_mask)) {
        let nodes = hostlist::compress(nodes.map(|(name, _)| name));
        let indexes = (0..u64::BITS).filter(|bit| mask >> bit & 1 == 1).join(",");
        let gpus = if mask == 0 { String::new() } else { format!("gpu:{}(IDX:{indexes})", resources.gpu_count()) };
        lines.push(format!("  Nodes={nodes} CPUs={} Mem={} GRES={gpus}", resources.cpus, resources.memory_mb));
    }
    lines
}

fn standing(row: &JobRow) -> Vec<String> {
    let (job, spec, owner) = (&row.job, &row.job.spec, &row.job.owner);
    let array = job.array.as_ref().map(|array| {
        let throttle = array.throttle.map(|most| format!("ArrayTaskThrottle={most} ")).unwrap_or_default();
        format!("ArrayJobId={} ArrayTaskId={} {throttle}", array.array_id, facts::task_indexes(array))
    });
    let wckey = spec.wckey.as_ref().map(|key| format!(" WCKey={key}")).unwrap_or_default();
    let reason = row.reason.to_string().replace(' ', "_");
    let (requeue, batch) = (u8::from(spec.requeue != Some(false)), u8::from(!spec.interactive));
    vec![
        format!("JobId={} {}JobName={}", job.id, array.unwrap_or_default(), spec.name),
        format!("UserId={}({}) GroupId={}({}) MCS_label=N/A", owner.user, owner.uid, owner.group, owner.gid),
        format!(
            "Priority={} Nice={} Account={} QOS={}{wckey}",
            row.priority,
            spec.nice,
            or_null(&spec.account),
            or_null(&spec.qos)
        ),
        format!("JobState={} Reason={reason} Dependency={}", row.state, or_null([&job.dependency])),
        format!("Requeue={requeue} Restarts={} BatchFlag={batch} Reboot=0 ExitCode={}", job.restarts, facts::exit(job)),
    ]
}

fn times(row: &JobRow) -> Vec<String> {
    let job = &row.job;
    let at = |time: Option<Time>| clock::show(time.unwrap_or(Time::NEVER));
    let time_min = job.spec.time_min.map_or("N/A".into(), |span| time::duration(span).to_string());
    let deadline = job.deadline.map_or("N/A".into(), |time| clock::show(time).to_string());
    vec![
        format!(
            "RunTime={} TimeLimit={} TimeMin={time_min}",
            time::duration(facts::elapsed(job)),
            time::duration(row.time_limit)
        ),
        format!("SubmitTime={} EligibleTime={}", clock::show(job.submitted), at(facts::eligible(job))),
        format!("AccrueTime={}", at(facts::eligible(job))),
        format!("StartTime={} EndTime={} Deadline={deadline}", at(facts::start(row)), at(facts::end(row))),
        "SuspendTime=None SecsPreSuspend=0".into(),
    ]
}

fn placement(row: &JobRow) -> Vec<String> {
    let (job, shape) = (&row.job, &row.job.spec.shape);
    let [required, excluded] =
        [&shape.required_nodes, &shape.excluded_nodes].map(|names| or_null([hostlist::compress(names)]));
    let planned = row.planned.as_ref().filter(|planned| !planned.nodes.is_empty());
    let planned = planned.map(|planned| format!(" SchedNodeList={}", planned.nodes));
    let mut lines = vec![
        format!("Partition={} AllocNode:Sid={}:0", job.shown_partition(), job.spec.submit_host),
        format!("ReqNodeList={required} ExcNodeList={excluded}"),
        format!("NodeList={}{}", row.nodes, planned.unwrap_or_default()),
    ];
    lines.extend(row.batch_host.as_ref().map(|(name, _)| format!("BatchHost={name}")));
    lines
}

fn request(row: &JobRow) -> Vec<String> {
    let (job, shape) = (&row.job, &row.job.spec.shape);
    let nodes = match shape.nodes {
        Some((least, most)) if job.run.is_none() => format!("{least}-{most}"),
        _ => row.totals.nodes.to_string(),
    };
    let (cpus, cpus_per_task) = (row.totals.cpus, shape.cpus_per_task.unwrap_or(1));
    let threads = if shape.whole_cores { "1" } else { "*" };
    let per_socket = shape.tasks_per_socket.map_or("*".into(), |tasks| tasks.to_string());
    let memory_key = match shape.memory {
        Some(Memory::PerCpu(_)) => "MinMemoryCPU",
        Some(Memory::PerGpu(_)) => "MinMemoryGPU",
        _ => "MinMemoryNode",
    };
    let [memory, disk] = [facts::min_memory(job), shape.tmp_disk_mb.unwrap_or(0)].map(resources::megabytes);
    let mut lines = vec![
        format!(
            "NumNodes={nodes} NumCPUs={cpus} NumTasks={} CPUs/Task={cpus_per_task} ReqB:S:C:T=0:0:*:{threads}",
            row.tasks
        ),
        format!("TRES={}", row.totals),
        format!("Socks/Node=* NtasksPerN:B:S:C={}:0:{per_socket}:* CoreSpec=*", shape.tasks_per_node.unwrap_or(0)),
        format!("MinCPUsNode={} {memory_key}={memory} MinTmpDiskNode={disk}", facts::min_cpus_per_node(job)),
        format!("Features={} DelayBoot=00:00:00", or_null(&shape.constraint)),
    ];
    lines.extend(
        Some(facts::reservations(job))
            .filter(|names| !names.is_empty())
            .map(|names| format!("Reservation={}", or_null(names))),
    );
    lines.push(format!(
        "OverSubscribe={} Contiguous=0 Licenses={} Network=(null)",
        facts::oversubscribe(job),
        or_null(&shape.licenses)
    ));
    lines
}

fn files(row: &JobRow) -> Vec<String> {
    let (job, spec) = (&row.job, &row.job.spec);
    let mut lines = vec![format!("Command={}", or_null(&spec.command)), format!("WorkDir={}", spec.work_dir)];
    lines.extend(spec.comment.as_ref().map(|comment| format!("Comment={comment}")));
    if !spec.interactive {
        let [stdin, stdout, stderr] = facts::streams(row);
        lines.extend([format!("StdErr={stderr}"), format!("StdIn={stdin}"), format!("StdOut={stdout}")]);
    }
    for (per, key) in [(GpusPer::Job, "TresPerJob"), (GpusPer::Node, "TresPerNode"), (GpusPer::Task, "TresPerTask")] {
        lines.extend(facts::gpus_per(job, per).map(|gpus| format!("{key}={gpus}")));
    }
    if !spec.mail_events.is_empty() {
        lines.push(format!(
            "MailUser={} MailType={}",
            spec.mail_user.as_ref().unwrap_or(&job.owner.user),
            spec.mail_events
        ));
    }
    lines
}

pub fn step(it: &StepRow) -> Vec<String> {
    let (job, step) = (&it.row.job, &it.step);
    let (started, limit) = (clock::show(step.started), time::duration(it.row.time_limit));
    vec![
        format!("StepId={} UserId={} StartTime={started} TimeLimit={limit}", it.id(), job.owner.uid),
        format!("State={} Partition={} NodeList={}", it.state(), job.shown_partition(), step.nodes),
        format!("Nodes={} CPUs={} Tasks={} Name={}", step.totals.nodes, step.totals.cpus, step.tasks, step.name),
        format!("TRES={}", step.totals),
    ]
}
