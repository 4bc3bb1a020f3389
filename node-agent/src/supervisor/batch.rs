//! The batch script.

use std::ffi::{OsStr, OsString};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, fchown};

use berth_model::Payload;
use nix::libc::O_NONBLOCK;
use nix::unistd::Uid;

use super::Attempt;
use super::owner::{self, Child};
use super::program::{self, Program, Stream};
use crate::assignment::Assignment;
use crate::environment::Environment;
use crate::spool;

pub fn store_script(assignment: &Assignment) -> io::Result<()> {
    let Some(payload) = &assignment.payload else { return Ok(()) };
    let path = spool::script_path(assignment.launch.attempt);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o500).open(path)?;
    file.write_all(&payload.script)?;
    if Uid::effective().is_root() {
        fchown(&file, Some(assignment.launch.job.owner.uid), None)?;
    }
    Ok(())
}

/// `None` where there is no script to run.
pub fn start(attempt: &Attempt) -> Option<io::Result<Child>> {
    let assignment = &attempt.assignment;
    let (payload, job, host) = (assignment.payload.as_ref()?, &assignment.launch.job, &assignment.site.host);
    let script = OsString::from(host.spool_dir.join(spool::script_path(assignment.launch.attempt)));
    let arguments = payload.arguments.iter().map(|argument| OsStr::from_bytes(argument).into());
    let [input, output, error] = assignment.batch_paths();
    let file = |path: String| Stream::File { path: path.into(), append: job.appends_output() };
    let error = if error == output { Stream::Output } else { file(error) };
    let program = Program {
        command: [script].into_iter().chain(arguments).collect(),
        environment: environment(attempt, payload),
        login_environment: payload.login_environment,
        work_dir: job.spec.work_dir.clone().into(),
        umask: payload.umask,
        soft_limits: None,
        streams: [file(input), file(output), error],
        terminal: false,
        pmi: None,
        cpus: assignment.cpus.clone(),
        task_prologs: attempt.config().task_prolog.iter().cloned().collect(),
    };
    Some(program.start(attempt, &attempt.cgroup))
}

pub async fn run_task_epilog(attempt: &Attempt) {
    if let (Some(payload), Some(epilog)) = (&attempt.assignment.payload, &attempt.config().task_epilog) {
        let work_dir = &attempt.assignment.launch.job.spec.work_dir;
        program::run_task_epilog(attempt, epilog, &environment(attempt, payload), work_dir).await;
    }
}

fn environment(attempt: &Attempt, payload: &Payload) -> Environment {
    let (assignment, host) = (&attempt.assignment, &attempt.assignment.site.host);
    let mut environment = Environment::parse(&payload.environment);
    environment.describe_job(assignment);
    environment.show_gpus(assignment, attempt.cgroup.confines_devices(), |_| true);
    environment.set("ENVIRONMENT", "BATCH");
    environment.set("HOSTNAME", &host.node_name);
    environment.set("SLURM_SUBMIT_DIR", &payload.submit_dir);
    for name in ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS", "SLURM_PRIO_PROCESS"] {
        environment.set(name, 0);
    }
    environment
}

/// Adds an error to the script's standard error.
pub async fn tell_owner(attempt: &Attempt, message: impl FnOnce() -> String) {
    if attempt.assignment.payload.is_none() {
        return;
    }
    let [.., path] = attempt.assignment.batch_paths();
    let line = format!("{}: error: {}\n", attempt.speaker(), message());
    owner::as_owner(attempt, || {
        OpenOptions::new().append(true).custom_flags(O_NONBLOCK).open(path)?.write_all(line.as_bytes())
    })
    .await;
}
