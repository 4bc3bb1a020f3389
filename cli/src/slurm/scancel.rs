//! `scancel`: ends or signals jobs and steps.

use std::ffi::OsString;

use berth_model::text::signal;
use berth_model::{JobAction, JobFilter, JobRef, Refusal, RefusalCode, SignalTarget};
use itertools::Itertools;
use nix::sys::signal::Signal;

use super::console::{Failure, Outcome};
use super::job_facts::BATCH_STEP;
use super::options::{Opt, opt, set, specs, unsupported};
use super::selection::{self, Selection};
use super::{Program, cluster, manual};

pub const PROGRAM: Program = Program {
    name: "scancel",
    summary: "End or signal jobs and steps",
    operands: "[JOB[_TASK][.STEP]]...",
    notes: || {
        format!(
            "A job must match the ids and all the filters that are given. Without a signal, it gets SIGTERM, and SIGKILL\n\
             after KillWait. A job that has already ended is no error.\n\n{}",
            manual::describe_variables("SCANCEL_", VARIABLES)
        )
    },
    examples: &[
        ("Cancel a job, and three tasks of an array", "scancel 12 '13_[4-6]'"),
        ("Cancel all your pending jobs", "scancel --me -t pending"),
        ("Send a signal to a job's script", "scancel -b -s USR1 12"),
    ],
    options: || [specs(OPTIONS), specs(selection::OPTIONS)].concat(),
    options_first: false,
    usage_status: 1,
    main,
};

#[derive(Default)]
struct Scancel {
    selection: Selection,
    signal: Option<i32>,
    target: Option<SignalTarget>,
    clusters: Option<String>,
    verbose: bool,
}

const OPTIONS: &[Opt<Scancel>] = &[
    opt("-s --signal=SIGNAL", "Send this signal to the steps", |it: &mut Scancel, text| {
        set(&mut it.signal, Some(signal::parse(text)?))
    })
    .complaining("Unknown job signal: {}"),
    opt("-b --batch", "Signal the batch script alone", |it, _| set(&mut it.target, Some(SignalTarget::Batch))),
    opt("-f --full", "Signal the script, its children and the steps", |it, _| {
        set(&mut it.target, Some(SignalTarget::Full))
    }),
    opt("-u --user=USER", "Only this user's jobs", |it: &mut Scancel, text| it.selection.set_users(text))
        .complaining("Invalid user name: {}"),
    opt("-t --state=STATE", "Only jobs in this state", |it, text| it.selection.set_states(text)),
    opt("-n --name --jobname=NAME", "Only jobs with this name", |it, text| {
        set(&mut it.selection.filter.names, vec![text.into()])
    }),
    opt("-M --clusters --cluster=NAME", "This cluster's name, or all", |it, text| {
        set(&mut it.clusters, Some(text.into()))
    }),
    opt("-v --verbose", "Also report jobs that are unknown or have ended", |it, _| set(&mut it.verbose, true)),
    opt("-Q --quiet", "Undo --verbose", |it, _| set(&mut it.verbose, false)),
    unsupported("-i --interactive", "check the same filters with squeue first"),
    unsupported("--wckey=KEY", "select jobs by id, name or account"),
];

/// Passing one over would cancel more than was meant.
const VARIABLES: &[(&str, &str)] = &[
    ("ACCOUNT", "account"),
    ("BATCH", "batch"),
    ("FULL", "full"),
    ("INTERACTIVE", "interactive"),
    ("NAME", "name"),
    ("PARTITION", "partition"),
    ("QOS", "qos"),
    ("STATE", "state"),
    ("USER", "user"),
    ("VERBOSE", "verbose"),
    ("WCKEY", "wckey"),
];

/// What Slurm's `scancel` exits with for another user's job.
const DENIED_STATUS: u8 = 210;

fn main(args: Vec<OsString>) -> Outcome {
    let line = PROGRAM.parse(args)?;
    // A variable counts only where its option is not given.
    let overridden = |long: &str| line.has(long) || (long == "user" && line.has("me"));
    let variables = VARIABLES.iter().copied().filter(|(_, long)| !overridden(long)).collect_vec();
    let mut scancel = Scancel::default();
    for source in [&PROGRAM.parse_environment("SCANCEL_", &variables)?, &line] {
        source.apply(OPTIONS, &mut scancel)?;
        if source.has("me") && scancel.selection.filter.uids.iter().any(|&uid| uid != nix::unistd::getuid().as_raw()) {
            return Err(Failure::error("--me and --user name different users; give one of them"));
        }
        source.apply(selection::OPTIONS, &mut scancel.selection)?;
    }
    for operand in line.operands.iter().map(|operand| operand.to_string_lossy()) {
        let invalid = |cause| Failure::error(format_args!("Invalid job id {operand}")).and_error(cause);
        scancel.selection.add_jobs(&operand).map_err(invalid)?;
    }
    let Selection { filter, states, named, .. } = &scancel.selection;
    if states.as_ref().is_some_and(Vec::is_empty) {
        return Ok(());
    }
    let filter = JobFilter { states: states.clone().unwrap_or_default(), ..filter.clone() };
    if filter == JobFilter::default() {
        return Err(Failure::error("No job identification provided"));
    }

    let refused = |refusal| Failure::refused("Kill job error", refusal);
    let mut client = cluster::connect()?;
    cluster::check_name(&mut client, scancel.clusters.as_deref()).map_err(refused)?;
    let mut by_step = named.iter().map(|(job, step)| (*step, job.clone())).into_group_map();
    if by_step.is_empty() {
        by_step.insert(None, Vec::new());
    }
    let mut failure = Failure::exit(0);
    for (step, jobs) in by_step.into_iter().sorted_by_key(|(step, _)| *step) {
        let action = scancel.action(step);
        jobs.iter().filter(|_| scancel.verbose).for_each(|job| match action {
            JobAction::Signal { signal, .. } => PROGRAM.say(format_args!("Signal {signal} to job {job}")),
            _ => PROGRAM.say(format_args!("Terminating job {job}")),
        });
        for (job, refusal) in
            cluster::act(&mut client, JobFilter { jobs, ..filter.clone() }, action).map_err(refused)?
        {
            failure = scancel.add_failure(failure, &job, refusal);
        }
    }
    Err(failure)
}

impl Scancel {
    fn action(&self, step: Option<u32>) -> JobAction {
        let kill = Signal::SIGKILL as i32;
        let target = match step {
            Some(BATCH_STEP) => Some(SignalTarget::Batch),
            Some(step) => Some(SignalTarget::Step(step)),
            None if self.signal.is_some() && self.target == Some(SignalTarget::Batch) => self.target,
            None if self.signal.is_none_or(|signal| signal == kill) => None,
            None => self.target.or(Some(SignalTarget::Steps)),
        };
        target.map_or(JobAction::Cancel, |target| JobAction::Signal { signal: self.signal.unwrap_or(kill), target })
    }

    fn add_failure(&self, earlier: Failure, job: &JobRef, refusal: Refusal) -> Failure {
        let context = format!("Kill job error on job id {job}");
        match refusal.code {
            RefusalCode::InvalidJob | RefusalCode::AlreadyDone if self.verbose => {
                earlier.and_error(format_args!("{context}: {}", refusal.code))
            }
            RefusalCode::InvalidJob | RefusalCode::AlreadyDone => earlier,
            RefusalCode::PermissionDenied => {
                earlier.and(Failure::refused(&context, refusal).with_status(DENIED_STATUS))
            }
            _ => earlier.and(Failure::refused(&context, refusal)),
        }
    }
}
