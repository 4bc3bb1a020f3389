//! The questions that commands ask the cluster, each with the kind of answer that belongs to it.

use berth_model::text::{TextError, TextResult, comma_list};
use berth_model::{
    Accounting, Answer, Charge, Command, Explanation, JobAction, JobFilter, JobId, JobRef, JobRow, LicenseRow,
    Milestone, NodeRow, Outlook, PartitionRow, Query, Refusal, RefusalCode, Reply, ReservationRow, UsageRow, Window,
};
use berth_protocol::{Client, unexpected};

/// Fails only for a bad variable in the environment.
pub fn connect() -> TextResult<Client> {
    Client::from_env().map_err(|refusal| TextError(refusal.detail))
}

pub fn config(client: &mut Client) -> Result<Vec<(String, String)>, Refusal> {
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

pub fn outlook(client: &mut Client, unplanned: u16) -> Result<Outlook, Refusal> {
    let Answer::Outlook(outlook) = client.query(Query::Outlook { unplanned })? else { return Err(unexpected()) };
    Ok(outlook)
}

pub fn unknown_job(job: &JobRef) -> Refusal {
    RefusalCode::InvalidJob.because(format!("job {job} is not in the queue; if it has ended, see sacct -j {job}"))
}

/// Returns the jobs that could not be acted on.
pub fn act(client: &mut Client, mut filter: JobFilter, action: JobAction) -> Result<Vec<(JobRef, Refusal)>, Refusal> {
    let mut all_failures = Vec::new();
    loop {
        let reply = client.command(Command::Jobs(Box::new(filter.clone()), action.clone())).map_err(|refusal| {
            let partly = || format!("{}; it has taken effect for some of the jobs, so repeat it", refusal.detail);
            if filter.unplaced_below.is_some() { RefusalCode::TimedOut.because(partly()) } else { refusal }
        })?;
        let Reply::Jobs { failures, rest_below } = reply else { return Err(unexpected()) };
        all_failures.extend(failures);
        filter.unplaced_below = rest_below;
        if rest_below.is_none() {
            return Ok(all_failures);
        }
    }
}

pub fn nodes_and_partitions(client: &mut Client) -> Result<(Vec<NodeRow>, Vec<PartitionRow>), Refusal> {
    match client.query(Query::Cluster)? {
        Answer::Cluster { nodes, partitions } => Ok((nodes, partitions)),
        _ => Err(unexpected()),
    }
}

pub fn nodes(client: &mut Client) -> Result<Vec<NodeRow>, Refusal> {
    Ok(nodes_and_partitions(client)?.0)
}

pub fn reservations(client: &mut Client, occurrences_in: Option<Window>) -> Result<Vec<ReservationRow>, Refusal> {
    let Answer::Reservations(rows) = client.query(Query::Reservations { occurrences_in })? else {
        return Err(unexpected());
    };
    Ok(rows)
}

pub fn licenses(client: &mut Client) -> Result<Vec<LicenseRow>, Refusal> {
    let Answer::Licenses(rows) = client.query(Query::Licenses)? else { return Err(unexpected()) };
    Ok(rows)
}

pub fn accounting(client: &mut Client) -> Result<Accounting, Refusal> {
    let Answer::Accounting(known) = client.query(Query::Accounting)? else { return Err(unexpected()) };
    Ok(*known)
}

pub fn usage(client: &mut Client, name: Option<String>, window: Window) -> Result<Vec<UsageRow>, Refusal> {
    let query = Query::ReservationUsage { name, window };
    let Answer::ReservationUsage(rows) = client.query(query)? else { return Err(unexpected()) };
    Ok(rows)
}

pub fn charges(client: &mut Client, period: Window) -> Result<Vec<Charge>, Refusal> {
    let Answer::Charges(charges) = client.query(Query::Charges(period))? else { return Err(unexpected()) };
    Ok(charges)
}

pub fn explanation(client: &mut Client, query: Query) -> Result<Explanation, Refusal> {
    let Answer::Why(explanation) = client.query(query)? else { return Err(unexpected()) };
    Ok(*explanation)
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
