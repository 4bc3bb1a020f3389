//! The questions that several commands ask the cluster.

use std::sync::Arc;

use berth_model::text::comma_list;
use berth_model::{Answer, ClusterConfig, JobId, JobRow, Milestone, Query, Refusal, RefusalCode};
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
    let name = config(client)?.cluster_name.clone();
    match comma_list(wanted).find(|entry| !entry.eq_ignore_ascii_case("all") && !entry.eq_ignore_ascii_case(&name)) {
        Some(other) => Err(RefusalCode::InvalidArgument
            .because(format!("there is no cluster \"{other}\"; --clusters takes \"{name}\" or \"all\""))),
        None => Ok(Some(name)),
    }
}
