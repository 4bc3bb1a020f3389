//! How a starting member forms the cluster or finds its place in it.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{anyhow, bail, ensure};
use berth_raft_store::Member;
use futures_util::{StreamExt, stream::FuturesUnordered};
use itertools::Itertools;
use openraft::async_runtime::watch::WatchReceiver;

use crate::{
    peer::{self, PeerRequest, PeerResponse, Petition},
    replica::Replica,
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Peers that start together miss each other for a moment, which is no news.
const QUIET_START: Duration = Duration::from_secs(2);

pub async fn run(replica: Arc<Replica>) {
    if replica.network.peers[0].name == replica.member.name {
        persist("form a cluster", || form_if_all_are_empty(&replica)).await;
    }
    // Also a member of long standing asks, because its address may be new, or it may have been removed.
    persist("join the cluster", || ask_for_vote(&replica)).await;
    tracing::info!("this member has a vote");

    if replica.conf.changed_since_last_start() {
        persist("apply slurm.conf", || petition(&replica, Petition::Configure(replica.conf.at_start.clone()))).await;
    }
    if let Err(error) = replica.conf.remember_start() {
        tracing::warn!("cannot keep a copy of slurm.conf in the data directory: {error}");
    }
}

/// After the loss of its disk, the first peer takes the word of its `--peers` alone that there is no cluster.
pub async fn warn_of_unlisted_voters(replica: Arc<Replica>) {
    let (peers, mut server, mut said) = (&replica.network.peers, replica.raft.server_metrics(), String::new());
    if peers[0].name != replica.member.name {
        return;
    }
    loop {
        let members = server.borrow_watched().membership_config.clone();
        let voters = members.voter_ids().filter_map(|id| members.get_node(&id)).map(|voter| &voter.name);
        let unlisted = voters.filter(|&name| peers.iter().all(|peer| peer.name != *name)).sorted().join(", ");
        if unlisted != said && !unlisted.is_empty() {
            tracing::warn!(
                "--peers begins with this member and omits {unlisted}, so on an empty directory it could found a second \
                 cluster; list all members, and restart it"
            );
        }
        said = unlisted;
        if server.changed().await.is_err() {
            return;
        }
    }
}

/// Tries until `attempt` gives true, and says each cause of failure once.
async fn persist<F: Future<Output = anyhow::Result<bool>>>(aim: &str, attempt: impl Fn() -> F) {
    let (began, mut said) = (Instant::now(), HashSet::new());
    loop {
        match attempt().await {
            Ok(true) => return,
            Err(error) if began.elapsed() > QUIET_START && said.insert(error.to_string()) => {
                tracing::warn!("cannot {aim} yet: {error:#}");
            }
            _ => {}
        }
        tokio::time::sleep((began.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

/// Succeeds once a cluster exists. Silence never means "new": the silent peer may hold the only copy of one.
async fn form_if_all_are_empty(replica: &Replica) -> anyhow::Result<bool> {
    if replica.raft.is_initialized().await? {
        return Ok(true);
    }
    let mut members = BTreeMap::from([(replica.id(), replica.member.clone())]);
    let mut silent = Vec::new();
    let mut answers = ask_all(replica, replica.network.peers[1..].to_vec(), &PeerRequest::Introduce);
    while let Some((peer, answer)) = answers.next().await {
        match answer {
            Ok(PeerResponse::Introduction { in_cluster: true, .. }) => return Ok(true),
            Ok(PeerResponse::Introduction { id, name, .. }) => {
                ensure!(name == peer.name, "--peers has {} at {}, but that is {name}", peer.name, peer.address);
                members.insert(id, peer);
            }
            Ok(_) => bail!("{} did not introduce itself", peer.name),
            Err(error) => silent.push(format!("{}: {error:#}", peer.name)),
        }
    }
    ensure!(silent.is_empty(), "all peers must answer that they are empty ({})", silent.iter().sorted().join("; "));
    tracing::info!(members = members.len(), "forming a new cluster");
    replica.raft.initialize(members).await?;
    Ok(true)
}

async fn ask_for_vote(replica: &Replica) -> anyhow::Result<bool> {
    let mut recorded = replica.recorded.lock().await;
    let join = Petition::Join { id: replica.id(), member: replica.member.clone(), recorded: *recorded };
    let granted = petition(replica, join).await?;
    *recorded = true;
    ensure!(granted, "the leader has yet to bring it up to date, at {}", replica.member.address);
    Ok(true)
}

async fn petition(replica: &Replica, petition: Petition) -> anyhow::Result<bool> {
    let lineage = replica.store.lineage()?;
    if replica.raft.is_leader() {
        return Ok(matches!(peer::answer_petition(replica, lineage, petition).await?, PeerResponse::Granted));
    }
    let request = PeerRequest::Petition(lineage, petition);
    let known = replica.network.peers.iter().cloned().chain(replica.leader_elsewhere());
    let others: Vec<Member> = known.filter(|peer| peer.name != replica.member.name).collect();
    let mut asked: HashSet<String> = others.iter().map(|peer| peer.name.clone()).collect();
    let mut answers = ask_all(replica, others.into_iter().unique_by(|peer| peer.name.clone()), &request);
    let mut causes = Vec::new();
    while let Some((peer, mut answer)) = answers.next().await {
        if let Ok(PeerResponse::NotLeader(Some(leader))) = &answer
            && asked.insert(leader.name.clone())
        {
            answer = replica.network.ask(&leader.clone(), &request).await;
        }
        match answer {
            Ok(PeerResponse::Granted) => return Ok(true),
            Ok(PeerResponse::NotYet) => return Ok(false),
            Ok(_) => causes.push(format!("{} does not lead", peer.name)),
            Err(error) => causes.push(format!("{}: {error:#}", peer.name)),
        }
    }
    Err(anyhow!(causes.iter().sorted().join("; ")))
}

fn ask_all(
    replica: &Replica,
    peers: impl IntoIterator<Item = Member>,
    request: &PeerRequest,
) -> FuturesUnordered<impl Future<Output = (Member, anyhow::Result<PeerResponse>)>> {
    let ask = |peer: Member| async move {
        let answer = replica.network.ask(&peer, request).await;
        (peer, answer)
    };
    peers.into_iter().map(ask).collect()
}
