//! `srun`: runs tasks as a step of a job, or in an allocation of its own.

pub(super) mod allocation;
mod demand;
mod describe;
pub(super) mod links;
mod options;
mod plan;
mod running;
pub(super) mod signals;
mod streams;
mod terminal;

use std::env;
use std::ffi::OsString;
use std::path::Path;

use berth_model::text::digits;
use berth_model::{Command, JobId, Reply, Submission};
use berth_protocol::step::SoftLimits;
use itertools::Itertools;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::links::Links;
use self::options::{Mpi, OPTIONS, OWN_VARIABLES, Redirect, Srun, VARIABLES};
use self::plan::Plan;
use super::console::{Failure, Outcome, print_line};
use super::job_options::{self, JobOptions};
use super::options::specs;
use super::{Program, cluster};

pub const PROGRAM: Program = Program {
    name: "srun",
    summary: "Run parallel tasks",
    operands: "COMMAND [ARGUMENT]...",
    notes: || {
        format!(
            "Inside a job, srun starts a step on the job's nodes, and waits if other steps have the CPUs. What is not given\n\
             follows the job. Elsewhere it first asks for an allocation, which ends with it. It exits with the highest\n\
             status of its tasks.\n\n\
             In file names, %t is the task, %n and %N the node's number and name, %j the job and %s the step.\n\n{}",
            job_options::describe_variables(
                "SLURM_",
                &VARIABLES.iter().copied().filter(|entry| !job_options::VARIABLES.contains(entry)).collect_vec()
            )
        )
    },
    examples: &[
        ("Run an MPICH program as eight ranks on two nodes", "srun -N 2 -n 8 ./app"),
        ("Open a shell on a compute node", "srun -t 30 --pty bash"),
        ("Look into a running job", "srun --jobid=12 --overlap -n 1 ps x"),
    ],
    options: || JobOptions::specs_after(specs(OPTIONS)),
    options_first: true,
    usage_status: 255,
    main,
};

fn main(args: Vec<OsString>) -> Outcome {
    let line = PROGRAM.parse(args)?;
    let enclosing =
        ["SLURM_JOB_ID", "SLURM_JOBID"].into_iter().find_map(|name| digits(&env::var(name).ok()?).map(JobId));
    let mut srun = Srun { job_id: enclosing, ..Srun::default() };
    // Inside a job these variables describe the job, and are no wishes.
    if enclosing.is_none() && !line.has("jobid") {
        srun.take(&PROGRAM.parse_environment("SLURM_", job_options::VARIABLES)?)?;
    }
    srun.take(&PROGRAM.parse_environment("SLURM_", VARIABLES)?)?;
    srun.take(&PROGRAM.parse_environment("SRUN_", OWN_VARIABLES)?)?;
    srun.take(&line)?;
    if srun.mpi == Mpi::List {
        return ["MPI plugin types are...", "    none", "    pmi2"].into_iter().try_for_each(print_line);
    }
    let name = line.operands.first().map(|program| Path::new(program).file_name().unwrap_or(program).to_string_lossy());
    let submission = srun.job.submission(&PROGRAM, name.as_deref().unwrap_or(PROGRAM.name))?;
    if srun.test_only {
        return forecast(submission);
    }
    if name.is_none() {
        return Err(Failure::plain("srun: fatal: No command given to execute."));
    }
    if srun.terminal && srun.streams.iter().any(|redirect| *redirect != Redirect::Unset) {
        return Err(Failure::error(
            "--error/--input/--output are incompatible with --pty; redirect inside the command",
        ));
    }
    let demand = demand::of(&srun, &submission.spec, &line, enclosing)?;
    let soft = |resource| getrlimit(resource).map_or(u64::MAX, |(soft, _)| soft);
    let [stack, core, files] = [Resource::RLIMIT_STACK, Resource::RLIMIT_CORE, Resource::RLIMIT_NOFILE].map(soft);
    // A step takes a connection for each of its nodes.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    let plan =
        Plan { srun, command: line.operands, submission, demand, soft_limits: SoftLimits { stack, core, files } };
    signals::run_with_signals(async |signals| {
        let ending = match plan.srun.job_id {
            Some(job) => plan.run_step(&mut Links::to_first_node(job), job, signals).await?,
            None => plan.run_alone(signals).await?,
        };
        Err(Failure::exit(ending.exit.status()))
    })
}

fn forecast(mut submission: Submission) -> Outcome {
    submission.spec.interactive = true;
    let refused = |refusal| Failure::refused_plain("allocation failure", refusal);
    let Reply::WouldStart(forecast) =
        cluster::connect()?.command(Command::TestSubmit(submission.into())).map_err(refused)?
    else {
        return Err(refused(berth_protocol::unexpected()));
    };
    job_options::report_forecast(&PROGRAM, &forecast);
    Ok(())
}
