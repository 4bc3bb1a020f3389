//! The questions that several commands ask the cluster.

use std::sync::Arc;

use berth_model::text::comma_list;
use berth_model::{
    Answer, ClusterConfig, Command, JobAction, JobFilter, JobId, JobRef, JobRow, Milestone, NodeRow, PartitionRow,
    Query, Refusal, RefusalCode, Reply, ReservationRow,
};
use berth_protocol::Client;

use super::console::{Failure, Outcome};

pub fn connect() -> Outcome<Client> {
    Client::from_env().map_err(|refusal| Failure::error(refusal.detail))
}

/// For an answer or a reply of the wrong kind.
pub fn unexpected() -> Refusal {
    RefusalCode::Internal.because("the controller's answer does not fit the request")
}

pub fn config(client: &mut Client) -> Result<Arc<ClusterConfig>, Refusal> {
    match client.query(Query::Config)? {
        Answer::Config(config) => Ok(config),
        _ => Err(unexpected()),
    }
}

/// For [`Query::Jobs`] and [`Query::History`].
pub fn job_rows(client: &mut Client, query: Query) -> Result<Vec<JobRow>, Refusal> {
    match client.query(query)? {
        Answer::Jobs(rows) => Ok(rows),
        _ => Err(unexpected()),
    }
}

pub fn jobs(client: &mut Client, filter: JobFilter, with_steps: bool) -> Result<Vec<JobRow>, Refusal> {
    job_rows(client, Query::Jobs { filter: Box::new(filter), with_steps })
}

pub fn unknown_job(job: &JobRef) -> Refusal {
    RefusalCode::InvalidJob.because(format!("job {job} is not in the queue; if it has ended, see sacct -j {job}"))
}

/// Returns the jobs that could not be acted on.
pub fn act(client: &mut Client, filter: JobFilter, action: JobAction) -> Result<Vec<(JobRef, Refusal)>, Refusal> {
    match client.command(Command::Jobs(Box::new(filter), action))? {
        Reply::Jobs { failures } => Ok(failures),
        _ => Err(unexpected()),
    }
}

pub fn nodes_and_partitions(client: &mut Client) -> Result<(Vec<NodeRow>, Vec<PartitionRow>), Refusal> {
    match client.query(Query::Cluster)? {
        Answer::Cluster { nodes, partitions } => Ok((nodes, partitions)),
        _ => Err(unexpected()),
    }
}

pub fn reservations(client: &mut Client) -> Result<Vec<ReservationRow>, Refusal> {
    match client.query(Query::Reservations { occurrences_in: None })? {
        Answer::Reservations(rows) => Ok(rows),
        _ => Err(unexpected()),
    }
}

/// Blocks until the job has got that far, through outages of any length.
pub fn wait_for(client: &mut Client, job: JobId, until: Milestone) -> Result<Vec<JobRow>, Refusal> {
    loop {
        match client.query(Query::Await { job, until }) {
            Ok(Answer::Jobs(rows)) => return Ok(rows),
            Ok(_) => {}
            // A missing socket is refused at once, and must not be asked in a tight loop.
            Err(Refusal { code: RefusalCode::Unavailable | RefusalCode::TimedOut, .. }) => {
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
            Err(refusal) => return Err(refusal),
        }
    }
}

/// Checks the value of `--clusters`, which may name this cluster or `all`. Returns this cluster's name if it was given.
pub fn check_name(client: &mut Client, wanted: Option<&str>) -> Result<Option<String>, Refusal> {
    let Some(wanted) = wanted else { return Ok(None) };
    let name = client.status()?.cluster_name;
    match comma_list(wanted).find(|entry| !entry.eq_ignore_ascii_case("all") && !entry.eq_ignore_ascii_case(&name)) {
        Some(other) => Err(RefusalCode::InvalidArgument
            .because(format!("there is no cluster \"{other}\"; --clusters takes \"{name}\" or \"all\""))),
        None => Ok(Some(name)),
    }
}
