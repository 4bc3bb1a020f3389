//! An interactive allocation, from its submission to its release.

use std::time::Duration;

use berth_model::text::{TextResult, parse_number};
use berth_model::{
    Command, Exit, JobAction, JobFilter, JobId, JobRow, Milestone, Refusal, RefusalCode, Reply, Submission,
};
use berth_protocol::Client;
use berth_protocol::local::LocalRequest;
use berth_protocol::step::{FromNode, ToNode};
use tokio::time::{Instant, timeout_at};

use super::links::{self, AgentConnection, FIRST, Links};
use super::signals::{Signals, aside};
use crate::slurm::console::{Failure, Outcome};
use crate::slurm::job_options::JobOptions;
use crate::slurm::{Program, cluster};

/// A job that has not started by then is looked up, to tell its user if it is queued.
const MOMENT: Duration = Duration::from_millis(100);

pub struct Allocation {
    pub job: JobId,
    /// It had to wait in the queue.
    pub queued: bool,
    /// The agent cancels the job when this closes, however the client ends.
    guard: Option<AgentConnection>,
}

pub struct Wish<'a> {
    pub program: &'static Program,
    pub options: &'a JobOptions,
    pub submission: Submission,
    /// `--immediate`.
    pub patience: Option<Duration>,
    /// The allocation is to outlive its client.
    pub lasting: bool,
    /// What a refusal's line begins with.
    pub context: &'static str,
}

/// The session with the job's first node that holds the allocation.
pub struct Claim {
    pub links: Links,
    /// Those that describe the allocation, as `NAME=value`.
    pub variables: Vec<Vec<u8>>,
}

/// The value of `--immediate`.
pub fn parse_patience(text: &str) -> TextResult<Option<Duration>> {
    Ok(Some(Duration::from_secs(if text.is_empty() { 0 } else { parse_number::<u32>(text)?.into() })))
}

impl Allocation {
    /// Returns when the job is ready for steps. `on_queued` is called if it has to wait for others.
    pub async fn obtain(
        wish: Wish<'_>,
        signals: &mut Signals,
        on_queued: impl FnOnce(JobId),
    ) -> Outcome<(Allocation, Claim)> {
        let Wish { program, options, mut submission, patience, lasting, context } = wish;
        let refused = |refusal| Failure::refused(context, refusal);
        let (mut client, clusters) = (cluster::connect()?, options.clusters.clone());
        submission.spec.interactive = true;
        let submit = aside(move || {
            cluster::check_name(&mut client, clusters.as_deref())?;
            client.command(Command::Submit(Box::new(submission)))
        });
        let reply = tokio::select! {
            reply = submit => reply,
            // A job that was on its way is worth waiting for, so that it can be cancelled.
            () = signals.out_of_patience() => return Err(Failure::error(format_args!("{context}: interrupted"))),
        };
        let Reply::Submitted { job, warnings } = reply.map_err(refused)? else {
            return Err(refused(berth_protocol::unexpected()));
        };
        if !options.quiet {
            program.warn(warnings);
        }
        let mut allocation = Allocation { job, queued: false, guard: None };

        let submitted = Instant::now();
        let revoked = || Failure::plain(format_args!("{}: Job allocation {job} has been revoked", program.name));
        let wait = async {
            allocation.guard = links::ask_agent(&LocalRequest::Guard(job)).await.ok();
            // A job that was placed at once is ready before the leader has recorded so.
            if let Ok(claim) = Claim::make(Links::try_first_node(job), lasting).await {
                return Ok(claim);
            }
            let rows = allocation.start(submitted, patience, on_queued).await.map_err(refused)?;
            if let Some(end) = rows.into_iter().find_map(|row| row.job.end.clone()) {
                return Err(revoked().and_error(end.detail.unwrap_or_default()));
            }
            let claimed = Claim::make(Links::to_first_node(job), lasting).await;
            claimed
                .map_err(|refusal| if refusal.code == RefusalCode::AlreadyDone { revoked() } else { refused(refusal) })
        };
        let claimed = tokio::select! {
            biased;
            () = signals.dismissed() => Err(revoked()),
            claimed = wait => claimed,
        };
        match claimed {
            Ok(claim) => Ok((allocation, claim)),
            Err(failure) => {
                allocation.end(JobAction::Cancel, signals).await;
                Err(failure)
            }
        }
    }

    /// Returns the job once the leader knows that it has started or ended.
    async fn start(
        &mut self,
        submitted: Instant,
        patience: Option<Duration>,
        on_queued: impl FnOnce(JobId),
    ) -> Result<Vec<JobRow>, Refusal> {
        let job = self.job;
        let mut started = std::pin::pin!(ask(move |client| cluster::wait_for(client, job, Milestone::Started)));
        if let Ok(rows) = timeout_at(submitted + patience.unwrap_or_default().max(MOMENT), &mut started).await {
            return rows;
        }
        let pending = ask(move |client| cluster::jobs(client, only(job), false))
            .await
            .map(|rows| rows.into_iter().find(|row| row.job.is_pending()));
        if patience.is_some() {
            if let Some(row) = pending? {
                return Err(RefusalCode::NodesBusy.because(format!("job {job} would have waited for {}", row.reason)));
            }
        } else if pending.is_ok_and(|row| row.is_some()) {
            self.queued = true;
            on_queued(job);
        }
        started.await
    }

    pub async fn finish(self, exit: Exit, signals: &mut Signals) {
        self.end(JobAction::Finish(exit), signals).await;
    }

    /// If the leader cannot be told, the job's first node ends the job when it sees the client go.
    async fn end(self, action: JobAction, signals: &mut Signals) {
        let filter = only(self.job);
        let told = tokio::select! {
            acted = ask(|client| cluster::act(client, filter, action)) => acted.is_ok(),
            () = signals.out_of_patience() => false,
        };
        if told {
            self.leave().await;
        }
    }

    /// Leaves the job as it is.
    pub async fn leave(self) {
        if let Some((_reader, mut writer)) = self.guard {
            let _ = writer.send(&()).await;
        }
    }
}

impl Claim {
    async fn make(mut links: Links, lasting: bool) -> Result<Claim, Refusal> {
        links.send(FIRST, ToNode::Hold { lasting });
        match links.next().await.1? {
            FromNode::Held(variables) => {
                Ok(Claim { links, variables: variables.into_iter().map(Into::into).collect() })
            }
            FromNode::Refused(refusal) => Err(refusal),
            _ => Err(RefusalCode::AlreadyDone.because("the job is ending")),
        }
    }
}

async fn ask<T: Send + 'static>(
    call: impl FnOnce(&mut Client) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    aside(|| call(&mut Client::from_env()?)).await
}

fn only(job: JobId) -> JobFilter {
    JobFilter { jobs: vec![job.into()], ..JobFilter::default() }
}
