//! `salloc`: holds an allocation while a command runs on this host.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;

use berth_model::{Exit, JobId, Stop};
use berth_protocol::step::FromNode;
use nix::libc::{SIGHUP, SIGTERM};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

use super::Program;
use super::console::{Failure, Outcome};
use super::job_options::{self, JobOptions};
use super::options::{Opt, no_effect, opt, set, specs, unsupported};
use super::srun::allocation::{Allocation, Claim, Wish, parse_patience};
use super::srun::links::Links;
use super::srun::signals::{self, Signals};

pub const PROGRAM: Program = Program {
    name: "salloc",
    summary: "Hold an allocation while a command runs",
    operands: "[COMMAND [ARGUMENT]...]",
    notes: || {
        format!(
            "The command, by default your shell, runs on this host; srun inside it runs tasks on the allocation. The\n\
             allocation is released when the command exits, or salloc is killed.\n\n{}",
            job_options::describe_variables("SALLOC_", &[])
        )
    },
    examples: &[
        ("Work with two nodes for half an hour", "salloc -N 2 -t 30"),
        ("Run an Open MPI program", "salloc -n 8 mpirun ./app"),
    ],
    options: || JobOptions::specs_after(specs(OPTIONS)),
    options_first: true,
    usage_status: 255,
    main,
};

/// How the variables begin that not every job has. An enclosing job's would be taken for this one's.
const OF_ONE_JOB: [&str; 7] =
    ["SLURM_JOB_", "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_CPUS_PER_", "SLURM_MEM_PER_", "SLURM_ARRAY_", "SLURM_STEP"];

#[derive(Default)]
struct Salloc {
    job: JobOptions,
    no_shell: bool,
    immediate: Option<Duration>,
}

const OPTIONS: &[Opt<Salloc>] = &[
    opt("--no-shell", "Run nothing, and leave the allocation until scancel or its limit", |it, _| {
        set(&mut it.no_shell, true)
    }),
    opt("-I --immediate[=SECONDS]", "Give up rather than wait for resources", |it, text| {
        set(&mut it.immediate, parse_patience(text)?)
    }),
    opt("--no-bell", "Accepted; no bell is rung", no_effect),
    unsupported("--x11[=NODES]", "use ssh -X to the node"),
];

fn main(args: Vec<OsString>) -> Outcome {
    let line = PROGRAM.parse(args)?;
    let mut salloc = Salloc::default();
    salloc.job.take(&PROGRAM.parse_environment("SALLOC_", job_options::VARIABLES)?)?;
    salloc.job.take(&line)?;
    line.apply(OPTIONS, &mut salloc)?;
    let name = match line.operands.first() {
        Some(_) if salloc.no_shell => {
            return Err(Failure::error("--no-shell runs no command; leave out one or the other"));
        }
        Some(program) => Path::new(program).file_name().unwrap_or(program).to_string_lossy(),
        None if salloc.no_shell => "no-shell".into(),
        None => "interactive".into(),
    };
    let submission = salloc.job.submission(&PROGRAM, &name)?;
    signals::run_with_signals(async |signals| {
        let (options, patience, lasting) = (&salloc.job, salloc.immediate, salloc.no_shell);
        let context = "Job submit/allocate failed";
        let wish = Wish { program: &PROGRAM, options, submission: submission.clone(), patience, lasting, context };
        let on_queued = |job| {
            salloc.say(format!("Pending job allocation {job}"));
            salloc.say(format!("job {job} queued and waiting for resources"));
        };
        let (allocation, Claim { mut links, variables }) = Allocation::obtain(wish, signals, on_queued).await?;
        let job = allocation.job;
        if allocation.queued {
            salloc.say(format!("job {job} has been allocated resources"));
        }
        salloc.say(format!("Granted job allocation {job}"));
        if salloc.no_shell {
            allocation.leave().await;
            return Ok(());
        }

        let shell = [env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or("/bin/sh".into())];
        let words = if line.operands.is_empty() { &shell[..] } else { &line.operands };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(&submission.spec.work_dir);
        for (name, _) in env::vars_os() {
            if OF_ONE_JOB.iter().any(|start| name.as_bytes().starts_with(start.as_bytes())) {
                command.env_remove(name);
            }
        }
        command.env("SLURM_SUBMIT_DIR", &submission.payload.submit_dir).envs(&salloc.job.variables);
        command.envs(variables.iter().filter_map(|entry| {
            let equals = entry.iter().position(|&byte| byte == b'=')?;
            Some((OsStr::from_bytes(&entry[..equals]), OsStr::from_bytes(&entry[equals + 1..])))
        }));
        // An interactive shell ignores TERM.
        let farewell = if line.operands.is_empty() { Signal::SIGHUP } else { Signal::SIGTERM };
        let (exit, failure) = match command.spawn() {
            Ok(child) => (attend(child, job, farewell, &mut links, signals).await, None),
            Err(error) => {
                let failure = Failure::error(format_args!("Unable to exec command {:?}: {error}", words[0]));
                (Exit { code: 1, signal: 0 }, Some(failure))
            }
        };
        salloc.say(format!("Relinquishing job allocation {job}"));
        allocation.finish(exit, signals).await;
        Err(failure.unwrap_or(Failure::exit(exit.status())))
    })
}

impl Salloc {
    fn say(&self, text: String) {
        if !self.job.quiet {
            PROGRAM.say(text);
        }
    }
}

/// Waits for the command, and tells it when the allocation is taken away.
async fn attend(mut child: Child, job: JobId, farewell: Signal, links: &mut Links, signals: &mut Signals) -> Exit {
    let pid = child.id().map(|id| Pid::from_raw(id as i32));
    let dismiss = || pid.map(|pid| kill(pid, farewell));
    let mut held = true;
    loop {
        tokio::select! {
            status = child.wait() => {
                let (code, signal) = status.map_or((Some(1), None), |status| (status.code(), status.signal()));
                return Exit { code: code.unwrap_or(0) as u8, signal: signal.unwrap_or(0) as u8 };
            }
            (_, heard) = links.next(), if held => {
                PROGRAM.say(match heard {
                    Ok(FromNode::Stopping { why: Stop::TimeLimit, .. }) => {
                        format!("Job {job} has exceeded its time limit and its allocation has been revoked.")
                    }
                    _ => format!("Job allocation {job} has been revoked."),
                });
                held = false;
                dismiss();
            }
            // The terminal sends Ctrl-C to the command itself.
            signal = signals.next() => if matches!(signal, SIGHUP | SIGTERM) {
                dismiss();
            },
        }
    }
}
