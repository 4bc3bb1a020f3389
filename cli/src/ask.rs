//! Queries, each with the kind of answer that belongs to it.

use berth_model::{
    Answer, Charge, Explanation, JobFilter, JobRow, JobState, NodeRow, Query, Refusal, ReservationRow, UsageRow, Window,
};
use berth_protocol::Client;

use crate::slurm::cluster::unexpected;

pub fn nodes(client: &mut Client) -> Result<Vec<NodeRow>, Refusal> {
    let Answer::Cluster { nodes, .. } = client.query(Query::Cluster)? else { return Err(unexpected()) };
    Ok(nodes)
}

pub fn unfinished_jobs(client: &mut Client) -> Result<Vec<JobRow>, Refusal> {
    let states = vec![JobState::Pending, JobState::Configuring, JobState::Running, JobState::Completing];
    let query = Query::Jobs { filter: Box::new(JobFilter { states, ..JobFilter::default() }), with_steps: false };
    let Answer::Jobs(jobs) = client.query(query)? else { return Err(unexpected()) };
    Ok(jobs)
}

pub fn reservations(client: &mut Client, window: Window) -> Result<Vec<ReservationRow>, Refusal> {
    let query = Query::Reservations { occurrences_in: Some(window) };
    let Answer::Reservations(rows) = client.query(query)? else { return Err(unexpected()) };
    Ok(rows)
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
