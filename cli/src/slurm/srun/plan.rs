//! The course of one `srun`: its allocation if it needs one, the step's place, the launch and the end.

use std::env;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use berth_model::{Exit, JobId, Refusal, RefusalCode, Span, Submission};
use berth_protocol::step::{
    Demand, Ending, FromNode, Layout, SoftLimits, StepNode, TaskCommand, TaskStream, Tasks, ToNode,
};
use itertools::Itertools;
use nix::libc::SIGKILL;
use tokio::time::{Instant, timeout_at};

use super::allocation::{Allocation, Claim, Wish};
use super::links::{FIRST, Links};
use super::options::{Mpi, Srun};
use super::running::Running;
use super::signals::{Signals, aside};
use super::streams::{self, Streams};
use super::terminal::{self, RawMode};
use super::{PROGRAM, describe};
use crate::slurm::console::{Failure, Outcome};
use crate::slurm::export;

/// What is to run, as far as it is known before the step is placed.
pub struct Plan {
    pub srun: Srun,
    pub command: Vec<OsString>,
    /// The options as a job's. A step takes its directory and limit from here too.
    pub submission: Submission,
    pub demand: Demand,
    pub soft_limits: SoftLimits,
}

impl Plan {
    fn say(&self, text: String) {
        if !self.srun.job.quiet {
            PROGRAM.say(text);
        }
    }

    pub async fn run_alone(&self, signals: &mut Signals) -> Outcome<Ending> {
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
        allocation.finish(ended.as_ref().map_or(Exit { code: 1, signal: 0 }, |ending| ending.exit), signals).await;
        ended
    }

    async fn place(&self, links: &mut Links, job: JobId) -> Result<Arc<Layout>, Refusal> {
        links.send(FIRST, ToNode::Place(Box::new(self.demand.clone())));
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

    pub async fn run_step(&self, links: &mut Links, job: JobId, signals: &mut Signals) -> Outcome<Ending> {
        let (srun, spec) = (&self.srun, &self.submission.spec);
        let cancelled = |signal| Failure::plain(format_args!("srun: Cancelled pending job step with signal {signal}"));
        let layout = tokio::select! {
            placed = self.place(links, job) => placed.map_err(|refusal| match refusal.code {
                RefusalCode::InvalidNodeCount => Failure::error(refusal.detail),
                _ => Failure::error(format_args!("Unable to create step for job {job}: {}", refusal.detail)),
            })?,
            signal = signals.fatal() => return Err(cancelled(signal)),
        };
        let append = spec.append.unwrap_or(layout.job.appends_output());
        let _raw_mode = srun.terminal.then(RawMode::enter);
        let redirects = streams::settle(&srun.streams, layout.task_count());
        let on_nodes = streams::on_nodes(&redirects);
        let (placed, work_dir) = (layout.clone(), spec.work_dir.clone());
        let mut streams = tokio::select! {
            opened = aside(move || Streams::open(&redirects, &placed, &work_dir, append)) => opened?,
            signal = signals.fatal() => return Err(cancelled(signal)),
        };
        let node_links = self.launch(links, &layout, on_nodes, append);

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
    fn launch(&self, links: &mut Links, layout: &Layout, streams: [TaskStream; 3], append: bool) -> Vec<usize> {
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
            streams,
            append,
            terminal: srun.terminal.then(terminal::size),
            bind: srun.bind,
            prolog: srun.task_prolog.clone(),
            epilog: srun.task_epilog.clone(),
        });
        let variables = describe::variables(layout, &self.demand, srun.preserve_environment);
        let ranks = layout
            .nodes
            .iter()
            .enumerate()
            .flat_map(|(index, node)| node.tasks.iter().map(move |task| (task.rank, index)));
        let pmi = (srun.mpi == Mpi::Pmi).then(|| describe::process_mapping(ranks.sorted().map(|(_, index)| index)));
        let step_tasks = layout.task_count();
        let start = |(index, node): (u32, &StepNode)| {
            let link = if node.position == 0 { FIRST } else { links.open(&node.name, layout.attempt) };
            let tasks = Tasks {
                step: layout.step,
                index,
                slots: node.tasks.clone(),
                memory_mb: node.memory_mb,
                step_tasks,
                variables: variables.clone(),
                pmi: pmi.clone(),
                command: command.clone(),
            };
            links.send(link, ToNode::Run(Box::new(tasks)));
            link
        };
        (0..).zip(&layout.nodes).map(start).collect()
    }
}
