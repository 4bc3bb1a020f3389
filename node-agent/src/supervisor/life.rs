//! An attempt from its prolog to its release.

use std::time::Duration;

use berth_model::text::time;
use berth_model::{Exit, Finish, Outcome, SignalTarget, Span, Stop};
use berth_protocol::now;
use jiff::tz::TimeZone;
use nix::libc::{SIGCONT, SIGTERM};
use nix::sys::prctl;
use nix::unistd::Pid;
use tokio::time::{Instant, timeout, timeout_at};

use super::owner::Ended;
use super::{Attempt, LINGER, Orders, Stage, batch, control};
use crate::assignment::Gate;
use crate::cgroup::Bounds;
use crate::environment::Environment;
use crate::{hook, process, sweep};

/// How long an interactive allocation waits for its client, which may have an election to sit out.
const CLAIM_PATIENCE: Duration = Duration::from_secs(60);

/// The attempt is not to start, with the node's fault if there is one.
struct Declined(Option<String>);

pub async fn live(attempt: &Attempt) {
    let finish = match prepare(attempt).await {
        Ok(()) => run(attempt).await,
        Err(Declined(fault)) => {
            attempt.progress.wait_at(None);
            attempt.progress.record_unhurried(|report| report.node_fault = report.node_fault.take().or(fault));
            Finish::NotStarted
        }
    };
    let exit = if let Finish::Ran { exit, .. } = finish { exit } else { Exit::default() };
    close(attempt);
    attempt.progress.record(|report| report.ended = Some((now(), finish)));
    let report = attempt.progress.report();
    if report.started.is_some() {
        kill_rest(attempt).await;
    }
    let mut usage = attempt.children.take_usage();
    usage.peak_memory_kb = attempt.cgroup.peak_memory_kb().unwrap_or(usage.peak_memory_kb);
    let mut fault = remove_cgroup(attempt).await.err();

    if !attempt.config().epilog.is_empty() && report.prolog_started.or(report.started).is_some() {
        // What a hook leaves running is the site's, not the job's.
        let _ = prctl::set_child_subreaper(false);
        let started = attempt.pass(Gate::Epilog).await;
        attempt.progress.record(|report| (report.epilog_started, report.usage) = (Some(started), usage));
        fault = run_hooks(attempt, "Epilog", &attempt.config().epilog, Some(exit)).await.err().or(fault);
    }
    attempt.progress.record(|report| {
        report.usage = usage;
        report.node_fault = report.node_fault.take().or(fault);
        report.released = Some(now());
    });
}

/// For a host that shuts down.
pub async fn abort(attempt: &Attempt) {
    close(attempt);
    kill_rest(attempt).await;
    let _ = remove_cgroup(attempt).await;
    attempt.progress.record(crate::report::abandon);
}

fn close(attempt: &Attempt) {
    attempt.advance(Stage::Closed);
    attempt.steps.cancel_all(attempt);
}

async fn prepare(attempt: &Attempt) -> Result<(), Declined> {
    let pass = async |gate| {
        // Once the agent has said that the job runs, it does.
        let declined = |orders: &Orders| {
            ((orders.withdrawn || orders.stop.is_some()) && orders.passed_at(gate).is_none()).then_some(())
        };
        tokio::select! {
            biased;
            () = attempt.told(declined) => Err(Declined(None)),
            time = attempt.pass(gate) => Ok(time),
        }
    };
    if !attempt.config().prolog.is_empty() {
        let started = pass(Gate::Prolog).await?;
        attempt.progress.record(|report| report.prolog_started = Some(started));
        run_hooks(attempt, "Prolog", &attempt.config().prolog, None).await.map_err(|fault| Declined(Some(fault)))?;
        attempt.children.take_usage();
    }
    contain(attempt).map_err(|error| Declined(Some(format!("cannot prepare for a job: {error:#}"))))?;
    let started = pass(Gate::Start).await?;
    // An attempt whose journal shows no start is taken never to have run.
    if !attempt.progress.record_unhurried(|report| report.started = Some(started)) {
        return Err(Declined(None));
    }
    if attempt.assignment.payload.is_none() || attempt.config().has_hooks() {
        attempt.progress.hurry();
    }
    Ok(())
}

fn contain(attempt: &Attempt) -> anyhow::Result<()> {
    let assignment = &attempt.assignment;
    let files = (0..).zip(&assignment.site.gpu_files);
    let others = files.filter(|(number, _)| assignment.gpus().all(|own| own != *number));
    attempt.cgroup.create(&Bounds {
        cpus: &assignment.cpus,
        memory_mb: Some(assignment.launch.share.resources.memory_mb as u64).filter(|&megabytes| megabytes > 0),
        denied_devices: &others.map(|(_, file)| file.as_str()).collect::<Vec<_>>(),
    })?;
    batch::store_script(assignment)?;
    Ok(prctl::set_child_subreaper(true)?)
}

async fn run(attempt: &Attempt) -> Finish {
    let started = Instant::now();
    let mut script = match batch::start(attempt).transpose() {
        Ok(script) => script,
        Err(error) => {
            attempt.progress.record(|report| report.node_fault = Some(format!("cannot start a process: {error}")));
            return Finish::NotStarted;
        }
    };
    attempt.script.set(script.as_ref().map(|script| script.pid));
    let mut script_ended = async || {
        let ended = match &mut script {
            Some(script) => script.ended.as_mut().await,
            None => std::future::pending().await,
        };
        attempt.script.set(None);
        ended
    };
    let mut cut_short = std::pin::pin!(async {
        tokio::select! {
            biased;
            why = attempt.told(|orders| orders.stop) => why,
            () = run_out_of_time(attempt, started) => Stop::TimeLimit,
        }
    });
    let (mut ended, stopped) = tokio::select! {
        biased;
        ended = script_ended() => (Some(ended), None),
        why = &mut cut_short => (None, Some(why)),
        () = admit_steps(attempt) => (None, Some(Stop::Cancelled)),
    };
    let job = attempt.assignment.launch.job.id;
    let kill_wait = attempt.config().kill_wait.duration();
    // Users choose task epilogs too, so those get no more grace than the tasks do.
    let epilog_grace = kill_wait.max(LINGER);
    if let Some(why) = stopped {
        attempt.stop(why);
        batch::tell_owner(attempt, || cancellation(attempt, &format!("JOB {job}"), why)).await;
        if attempt.children.reap() {
            attempt.signal_all(&[SIGCONT, SIGTERM]);
        }
        if timeout(kill_wait, attempt.children.all_gone()).await.is_err() {
            kill_rest(attempt).await;
        }
        if attempt.script.get().is_some() {
            ended = Some(script_ended().await);
        }
        let _ = timeout(epilog_grace, attempt.task_epilogs.closed()).await;
        let _ = timeout(LINGER, attempt.steps.all_ended()).await;
    }
    let overdue = async {
        if stopped.is_none() {
            cut_short.await;
        }
        tokio::time::sleep(epilog_grace).await;
    };
    tokio::select! {
        biased;
        () = batch::run_task_epilog(attempt) => {}
        () = overdue => {}
    }
    let kills = attempt.cgroup.memory_kills();
    if kills > 0 {
        let words = "Some of your processes may have been killed by the cgroup out-of-memory handler.";
        batch::tell_owner(attempt, || format!("Detected {kills} oom-kill event(s) in StepId={job}.batch. {words}"))
            .await;
    }
    finish(attempt, ended, stopped, kills)
}

/// Returns only for an interactive allocation whose client never came.
async fn admit_steps(attempt: &Attempt) {
    let launch = &attempt.assignment.launch;
    if launch.position > 0 {
        attempt.told(|orders| (orders.stage >= Stage::Awaited).then_some(())).await;
        attempt.pass(Gate::Tasks).await;
    }
    attempt.advance(Stage::Open);
    if launch.position > 0
        || !launch.job.spec.interactive
        || timeout(CLAIM_PATIENCE, attempt.sessions.claimed()).await.is_ok()
    {
        std::future::pending().await
    }
}

pub fn cancellation(attempt: &Attempt, what: &str, why: Stop) -> String {
    let cause = match why {
        Stop::Finished | Stop::Cancelled => "",
        Stop::TimeLimit => " DUE TO TIME LIMIT",
        Stop::Requeued => " DUE TO JOB REQUEUE",
        Stop::NodeFailure => " DUE TO NODE FAILURE",
        Stop::Preempted => " DUE TO PREEMPTION",
    };
    let node = &attempt.assignment.site.host.node_name;
    format!("*** {what} ON {node} CANCELLED AT {}{cause} ***", time::iso(now(), &TimeZone::system()))
}

fn finish(attempt: &Attempt, script: Option<Ended>, stopped: Option<Stop>, kills: u64) -> Finish {
    let (exit, failure) = script.map_or((Exit::default(), None), |ended| (ended.exit, ended.failure));
    let job = &attempt.assignment.launch.job;
    let (outcome, detail) = match stopped {
        Some(Stop::TimeLimit) => (Outcome::Timeout, None),
        // An `srun` that has reported its failed task may leave before the leader's word of that gets here.
        Some(Stop::Cancelled) if kills == 0 || !job.spec.interactive => {
            (Outcome::Cancelled { by_uid: job.owner.uid }, None)
        }
        _ if failure.is_some() => (Outcome::LaunchFailed, failure),
        _ if kills > 0 => {
            let limit = attempt.assignment.launch.share.resources.memory_mb;
            let node = &attempt.assignment.site.host.node_name;
            let detail =
                format!("{kills} of its processes were killed for passing its {limit} MB on {node}; raise --mem");
            (Outcome::OutOfMemory, Some(detail))
        }
        _ if exit == Exit::default() => (Outcome::Completed, None),
        _ => (Outcome::Failed, None),
    };
    Finish::Ran { outcome, exit, detail }
}

/// Sends the job's warning on the way. Only the first node knows when the script started, so only it keeps time.
async fn run_out_of_time(attempt: &Attempt, started: Instant) {
    if attempt.assignment.launch.position > 0 {
        return std::future::pending().await;
    }
    let mut orders = attempt.orders.subscribe();
    let mut warned_of = None;
    loop {
        let end = {
            let orders = orders.borrow_and_update();
            (started + orders.time_limit.duration()).min(orders.cutoff)
        };
        // A new leader restates the limits, a little off; only a real extension arms the warning again.
        let armed = warned_of.is_none_or(|earlier| end > earlier + Duration::from_secs(30));
        let warning = attempt.assignment.launch.job.spec.warning.filter(|_| armed);
        let lead = warning.map_or(Duration::ZERO, |warning| warning.before_end.duration());
        // A script needs a moment to set its trap.
        let earliest = (started + Duration::from_secs(1)).min(end);
        let due = end.checked_sub(lead).map_or(earliest, |due| due.max(earliest));
        if timeout_at(due, orders.changed()).await.is_err() {
            let Some(warning) = warning else { return };
            let target = if warning.batch_only { SignalTarget::Batch } else { SignalTarget::Steps };
            control::deliver(attempt, warning.signal, target);
            warned_of = Some(end);
        }
    }
}

/// Returns when no process of the job is left, however long that takes.
async fn kill_rest(attempt: &Attempt) {
    let _killing = attempt.killing.lock().await;
    // A hook is in no cgroup, and a process that was forked a moment ago may not have entered it yet.
    let all = || [attempt.cgroup.processes().unwrap_or_default(), process::descendants()].concat();
    let (left, gone) = (|| attempt.children.reap().then(all), async || attempt.children.all_gone().await);
    let mut patience = attempt.config().unkillable_timeout;
    while let Err(fault) = sweep::kill_all(attempt.assignment.launch.job.id, patience, left, gone).await {
        attempt.progress.record(|report| _ = report.node_fault.get_or_insert(fault));
        patience = Span::UNLIMITED;
    }
}

async fn remove_cgroup(attempt: &Attempt) -> Result<(), String> {
    sweep::clear(attempt.assignment.launch.job.id, attempt.config().unkillable_timeout, &attempt.cgroup, Vec::new).await
}

async fn run_hooks(attempt: &Attempt, kind: &str, patterns: &[String], exit: Option<Exit>) -> Result<(), String> {
    let mut environment = Environment::of_hook(&attempt.assignment, exit);
    let name = attempt.assignment.site.host.unique_name(attempt.assignment.launch.attempt);
    // A supervisor leads its session.
    environment.set(process::ATTEMPT_VARIABLE, process::hook_mark(&name, Pid::this()));
    for program in hook::programs(patterns) {
        let wait = |pid| {
            let ended = attempt.children.watch(pid);
            async { ended.await.0 }
        };
        hook::run(&program, &environment, attempt.config().hook_timeout, wait).await.map_err(|problem| {
            format!("{kind} error: {} for job {} {problem}", program.display(), attempt.assignment.launch.job.id)
        })?;
    }
    Ok(())
}
