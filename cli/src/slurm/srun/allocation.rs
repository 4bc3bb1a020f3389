//! An interactive allocation, from its submission to its release.

use std::thread;
use std::time::Duration;

use berth_model::text::{TextResult, parse_number};
use berth_model::{
    Answer, Command, Exit, JobAction, JobFilter, JobId, JobRow, Milestone, Query, Refusal, RefusalCode, Reply,
    Submission,
};
use berth_protocol::Client;
use berth_protocol::local::LocalRequest;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::links::{self, AgentConnection};
use super::signals::Signals;
use crate::slurm::console::{Failure, Outcome};
use crate::slurm::job_options::JobOptions;
use crate::slurm::{Program, cluster};

/// A job that has not started by then is looked up, to tell its user if it is queued.
const MOMENT: Duration = Duration::from_millis(100);

pub struct Allocation {
    pub job: JobId,
    /// It had to wait in the queue.
    pub queued: bool,
    client: Client,
    /// The agent cancels the job when this closes, however the client ends.
    guard: Option<AgentConnection>,
}

pub struct Wish<'a> {
    pub program: &'static Program,
    pub options: &'a JobOptions,
    pub submission: Submission,
    /// `--immediate`.
    pub patience: Option<Duration>,
    /// What a refusal's line begins with.
    pub context: &'static str,
}

/// The value of `--immediate`.
pub fn parse_patience(text: &str) -> TextResult<Option<Duration>> {
    Ok(Some(Duration::from_secs(if text.is_empty() { 0 } else { parse_number::<u32>(text)?.into() })))
}

impl Allocation {
    /// Returns when the job is ready for steps. `on_queued` is called if it has to wait for others.
    pub async fn obtain(wish: Wish<'_>, signals: &mut Signals, on_queued: impl FnOnce(JobId)) -> Outcome<Allocation> {
        let Wish { program, options, mut submission, patience, context } = wish;
        let refused = |refusal| Failure::refused(context, refusal);
        let mut client = cluster::connect()?;
        cluster::check_name(&mut client, options.clusters.as_deref()).map_err(refused)?;
        submission.spec.interactive = true;
        let Reply::Submitted { job, warnings } =
            client.command(Command::Submit(Box::new(submission))).map_err(refused)?
        else {
            return Err(refused(cluster::unexpected()));
        };
        if !options.quiet {
            program.warn(warnings);
        }
        let (sender, mut started) = oneshot::channel();
        let mut waiter = cluster::connect()?;
        thread::spawn(move || sender.send(cluster::wait_for(&mut waiter, job, Milestone::Started)));
        let guard = links::ask_agent(&LocalRequest::Guard(job)).await.ok();
        let mut allocation = Allocation { job, queued: false, client, guard };

        let submitted = Instant::now();
        let wait = async {
            if let Ok(rows) = timeout_at(submitted + MOMENT, &mut started).await {
                return rows.unwrap_or(Err(cluster::unexpected()));
            }
            if let Some(patience) = patience {
                if let Ok(rows) = timeout_at(submitted + patience, &mut started).await {
                    return rows.unwrap_or(Err(cluster::unexpected()));
                }
                if let Some(row) = allocation.pending()? {
                    return Err(
                        RefusalCode::NodesBusy.because(format!("job {job} would have waited for {}", row.reason))
                    );
                }
            } else if allocation.pending().is_ok_and(|row| row.is_some()) {
                allocation.queued = true;
                on_queued(job);
            }
            started.await.unwrap_or(Err(cluster::unexpected()))
        };
        let revoked = || Failure::plain(format_args!("{}: Job allocation {job} has been revoked", program.name));
        let failure = tokio::select! {
            rows = wait => match rows.map(|rows| rows.into_iter().find_map(|row| row.job.end.clone())) {
                Ok(None) => return Ok(allocation),
                Ok(Some(end)) => revoked().and_error(end.detail.unwrap_or_default()),
                Err(refusal) => refused(refusal),
            },
            _ = signals.fatal() => revoked(),
        };
        allocation.end(JobAction::Cancel).await;
        Err(failure)
    }

    fn filter(&self) -> Box<JobFilter> {
        Box::new(JobFilter { jobs: vec![self.job.into()], ..JobFilter::default() })
    }

    fn pending(&mut self) -> Result<Option<JobRow>, Refusal> {
        match self.client.query(Query::Jobs { filter: self.filter(), with_steps: false })? {
            Answer::Jobs(rows) => Ok(rows.into_iter().find(|row| row.job.is_pending())),
            _ => Err(cluster::unexpected()),
        }
    }

    pub async fn finish(self, exit: Exit) {
        self.end(JobAction::Finish(exit)).await;
    }

    /// If the leader cannot be told, the job's first node ends the job when it sees the client go.
    async fn end(mut self, action: JobAction) {
        if self.client.command(Command::Jobs(self.filter(), action)).is_ok() {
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
