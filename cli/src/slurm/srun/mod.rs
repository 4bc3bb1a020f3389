//! `srun`: runs tasks as a step of a job, or in an allocation of its own.

pub(super) mod allocation;
mod describe;
pub(super) mod links;
mod options;
mod running;
pub(super) mod signals;
mod streams;
mod terminal;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use berth_model::text::digits;
use berth_model::{Command, Exit, JobId, Refusal, RefusalCode, Reply, Span, Submission};
use berth_protocol::step::{Demand, Ending, FromNode, Layout, SoftLimits, StepNode, TaskCommand, Tasks, ToNode};
use itertools::Itertools;
use nix::libc::SIGKILL;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::time::{Instant, timeout_at};

use self::allocation::{Allocation, Claim, Wish};
use self::links::{FIRST, Links};
use self::options::{Mpi, OPTIONS, OWN_VARIABLES, Srun, VARIABLES};
use self::running::Running;
use self::signals::Signals;
use self::streams::Streams;
use self::terminal::RawMode;
use super::console::{Failure, Outcome, print_line};
use super::job_options::{self, JobOptions};
use super::options::{CommandLine, specs};
use super::{Program, cluster, export};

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

/// Options that steer a job's start, and so do nothing for a step.
const FOR_JOBS_ONLY: [&str; 5] = ["begin", "deadline", "dependency", "hold", "signal"];

/// What is to run, as far as it is known before the step is placed.
struct Plan {
    srun: Srun,
    command: Vec<OsString>,
    /// The options as a job's. A step takes its shape, directory and limit from here too.
    submission: Submission,
    soft_limits: SoftLimits,
}

impl Srun {
    fn take(&mut self, line: &CommandLine) -> Outcome {
        line.apply(OPTIONS, self)?;
        self.job.take(line)
    }
}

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
    if srun.job_id.is_some() {
        let idle = FOR_JOBS_ONLY.iter().filter(|long| line.has(long));
        PROGRAM.warn(idle.map(|long| format!("--{long} applies to a job, and does nothing for a step")));
    }
    let soft = |resource| getrlimit(resource).map_or(u64::MAX, |(soft, _)| soft);
    let [stack, core, files] = [Resource::RLIMIT_STACK, Resource::RLIMIT_CORE, Resource::RLIMIT_NOFILE].map(soft);
    // A step takes a connection for each of its nodes.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    let plan = Plan { srun, command: line.operands, submission, soft_limits: SoftLimits { stack, core, files } };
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
        return Err(refused(cluster::unexpected()));
    };
    job_options::report_forecast(&PROGRAM, &forecast);
    Ok(())
}

impl Plan {
    fn say(&self, text: String) {
        if !self.srun.job.quiet {
            PROGRAM.say(text);
        }
    }

    async fn run_alone(&self, signals: &mut Signals) -> Outcome<Ending> {
        let mut submission = self.submission.clone();
        submission.spec.command = Some(self.command[0].to_string_lossy().into_owned());
        if self.srun.overcommit {
            (submission.spec.shape.tasks, submission.spec.shape.tasks_per_node) = (None, None);
        }
        let (options, patience) = (&self.srun.job, self.srun.immediate);
        let context = "Unable to allocate resources";
        let wish = Wish { program: &PROGRAM, options, submission, patience, lasting: false, context };
        let on_queued = |job| self.say(format!("job {job} queued and waiting for resources"));
        let (allocation, Claim { mut links, .. }) = Allocation::obtain(wish, signals, on_queued).await?;
        if allocation.queued {
            self.say(format!("job {} has been allocated resources", allocation.job));
        }
        let ended = self.run_step(&mut links, allocation.job, signals).await;
        allocation.finish(ended.as_ref().map_or(Exit { code: 1, signal: 0 }, |ending| ending.exit)).await;
        ended
    }

    fn demand(&self) -> Demand {
        let (srun, spec) = (&self.srun, &self.submission.spec);
        let distribution = srun.job.variables.get("SLURM_DISTRIBUTION");
        let whole_job = Demand {
            name: spec.name.clone(),
            cyclic: distribution.is_some_and(|method| method.to_ascii_lowercase().starts_with("cyclic")),
            // A shell is there to start other steps.
            overlap: srun.overlap || srun.terminal,
            overcommit: srun.overcommit,
            ..Demand::default()
        };
        if srun.job_id.is_none() && !srun.overcommit {
            return whole_job;
        }
        let shape = &spec.shape;
        let chooses_nodes = shape.nodes.is_some() || shape.tasks_per_node.is_some() || srun.relative > 0;
        let chooses_nodes = chooses_nodes || !shape.required_nodes.is_empty() || !shape.excluded_nodes.is_empty();
        let inherited = env::var("SLURM_NTASKS").ok().and_then(|text| digits(&text)).filter(|_| !chooses_nodes);
        Demand {
            nodes: shape.nodes,
            tasks: shape.tasks.or(inherited),
            tasks_per_node: shape.tasks_per_node,
            cpus_per_task: shape.cpus_per_task,
            gpus: shape.gpus.as_ref().map(|(per, group)| (*per, group.count)),
            required_nodes: shape.required_nodes.clone(),
            excluded_nodes: shape.excluded_nodes.clone(),
            skip_nodes: srun.relative,
            ..whole_job
        }
    }

    async fn place(&self, links: &mut Links, job: JobId, demand: &Demand) -> Result<Arc<Layout>, Refusal> {
        links.send(FIRST, ToNode::Place(Box::new(demand.clone())));
        let (mut waited, mut patience) = (false, Duration::from_secs(u32::MAX.into()));
        let asked = Instant::now();
        loop {
            let Ok((_, heard)) = timeout_at(asked + patience, links.next()).await else {
                return Err(RefusalCode::NodesBusy.because(RefusalCode::NodesBusy.to_string()));
            };
            match heard? {
                FromNode::Placed(layout) => {
                    if waited {
                        self.say(format!("Step created for job {job}"));
                    }
                    return Ok(layout);
                }
                FromNode::Refused(refusal) => return Err(refusal),
                FromNode::Stopping { .. } => return Err(RefusalCode::AlreadyDone.because("the job is ending")),
                FromNode::Busy => {
                    (waited, patience) = (true, self.srun.immediate.unwrap_or(patience));
                    self.say(format!(
                        "Job {job} step creation temporarily disabled, retrying (Requested nodes are busy)"
                    ));
                }
                _ => {}
            }
        }
    }

    async fn run_step(&self, links: &mut Links, job: JobId, signals: &mut Signals) -> Outcome<Ending> {
        let (srun, spec, demand) = (&self.srun, &self.submission.spec, self.demand());
        let layout = tokio::select! {
            placed = self.place(links, job, &demand) => placed.map_err(|refusal| match refusal.code {
                RefusalCode::InvalidNodeCount => Failure::error(refusal.detail),
                _ => Failure::error(format_args!("Unable to create step for job {job}: {}", refusal.detail)),
            })?,
            signal = signals.fatal() => return Err(Failure::plain(format_args!("srun: Cancelled pending job step with signal {signal}"))),
        };
        let append = spec.append.unwrap_or(layout.job.appends_output());
        let _raw_mode = srun.terminal.then(RawMode::enter);
        let mut streams = Streams::open(&srun.streams, &layout, &spec.work_dir, append)?;
        let node_links = self.launch(links, &layout, &demand, append);

        let limit = spec.time_limit.filter(|&limit| srun.job_id.is_some() && limit != Span::UNLIMITED);
        let mut running = Running::new(srun, &layout, links, &node_links, limit.map(Span::duration));
        let killed = || Failure::exit(Exit { code: 0, signal: SIGKILL as u8 }.status());
        let ending = running.until_done(&mut streams, signals).await.ok_or_else(killed)?;
        let first_node_lost = running.first_node_lost;
        let close = async {
            if !first_node_lost {
                links.send(FIRST, ToNode::Done(ending));
                while !matches!(links.next().await, (FIRST, Ok(FromNode::Filed) | Err(_))) {}
            }
            streams.close().await
        };
        tokio::select! {
            closed = close => closed.map(|()| ending),
            _ = signals.fatal() => Err(killed()),
        }
    }

    /// Returns the link to each of the layout's nodes.
    fn launch(&self, links: &mut Links, layout: &Layout, demand: &Demand, append: bool) -> Vec<usize> {
        let srun = &self.srun;
        let mut environment = srun.export.select(env::vars_os());
        environment.extend(srun.job.variables.iter().map(|(name, value)| (name.into(), value.into())));
        environment.entry("SLURM_SUBMIT_DIR".into()).or_insert_with(|| (&self.submission.payload.submit_dir).into());
        let command = Arc::new(TaskCommand {
            arguments: self.command.clone(),
            environment: export::entries(environment),
            work_dir: self.submission.spec.work_dir.clone(),
            umask: self.submission.payload.umask,
            soft_limits: self.soft_limits,
            streams: streams::on_nodes(&srun.streams),
            append,
            terminal: srun.terminal.then(terminal::size),
            bind: srun.bind,
            prolog: srun.task_prolog.clone(),
            epilog: srun.task_epilog.clone(),
        });
        let variables = describe::variables(layout, demand, srun.preserve_environment);
        let ranks = layout
            .nodes
            .iter()
            .enumerate()
            .flat_map(|(index, node)| node.tasks.iter().map(move |task| (task.rank, index)));
        let pmi = (srun.mpi == Mpi::Pmi).then(|| describe::process_mapping(ranks.sorted().map(|(_, index)| index)));
        let step_tasks = layout.task_count();
        let start = |(index, node): (u32, &StepNode)| {
            let link = if node.position == 0 { FIRST } else { links.open(&node.name, layout.attempt) };
            let (slots, variables, pmi, command) =
                (node.tasks.clone(), variables.clone(), pmi.clone(), command.clone());
            links.send(
                link,
                ToNode::Run(Box::new(Tasks { step: layout.step, index, slots, step_tasks, variables, pmi, command })),
            );
            link
        };
        (0..).zip(&layout.nodes).map(start).collect()
    }
}
