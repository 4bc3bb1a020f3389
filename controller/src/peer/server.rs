//! Answers another controller's calls.

use std::time::Duration;

use anyhow::{Context, ensure};
use berth_model::Lineage;
use berth_protocol::{frame::FrameError, now, tls::Connection};
use berth_raft_store::{CheckpointWriter, Snapshot, Vote};
use tokio::{task::block_in_place, time::timeout};

use super::{PeerRequest, PeerResponse, Petition, RaftRequest};
use crate::{conf::Definition, members, replica::Replica, tenure::Tenure};

/// A host that lost power never closes its connections.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

pub async fn serve(connection: Connection, replica: &Replica) -> Result<(), FrameError> {
    let mut leader = None;
    let outcome = answer_all(connection, replica, &mut leader).await;
    if let Some(leader) = leader {
        replica.campaign_after_losing(leader).await;
    }
    outcome
}

/// Notes the `leader` who speaks over this connection, if one does.
async fn answer_all(
    mut connection: Connection,
    replica: &Replica,
    leader: &mut Option<Vote>,
) -> Result<(), FrameError> {
    let mut snapshot = None;
    while let Ok(frame) = timeout(IDLE_TIMEOUT, connection.reader.receive_bytes()).await {
        let response = match PeerRequest::decode(&frame?)? {
            PeerRequest::Raft(target, request) if target == replica.id() => {
                if let RaftRequest::Append(append) = &request {
                    *leader = Some(append.vote);
                }
                answer_raft(replica, request, &mut snapshot).await
            }
            PeerRequest::Raft(target, _) => Err(anyhow::anyhow!("this is member {}, not {target}", replica.id())),
            PeerRequest::Introduce => introduce(replica).await,
            PeerRequest::Dismiss(target) => {
                *replica.recorded.lock().await |= target == replica.id();
                Ok(PeerResponse::Granted)
            }
            PeerRequest::Petition(lineage, petition) => answer_petition(replica, lineage, petition).await,
        };
        connection.writer.send(&response.unwrap_or_else(|error| PeerResponse::Failed(format!("{error:#}")))).await?;
    }
    Ok(())
}

async fn answer_raft(
    replica: &Replica,
    request: RaftRequest,
    snapshot: &mut Option<CheckpointWriter>,
) -> anyhow::Result<PeerResponse> {
    let raft = &replica.raft;
    Ok(match request {
        RaftRequest::Append(request) => PeerResponse::Appended(raft.append_entries(request).await?.into(), now()),
        RaftRequest::Vote(request) => PeerResponse::Voted(raft.vote(request).await?),
        RaftRequest::PreVote(request) => PeerResponse::Voted(raft.pre_vote(request).await?),
        RaftRequest::TransferLeader(request) => PeerResponse::Transferred(raft.handle_transfer_leader(request).await?),
        RaftRequest::SnapshotChunk(chunk) => block_in_place(|| {
            let mut writer = snapshot.take().map_or_else(|| replica.store.receive_checkpoint(), Ok)?;
            writer.write_chunk(&chunk).inspect_err(|error| tracing::warn!("cannot receive a snapshot: {error}"))?;
            *snapshot = Some(writer);
            anyhow::Ok(PeerResponse::ChunkStored)
        })?,
        RaftRequest::InstallSnapshot(vote, meta) => {
            let writer = snapshot.take().context("no snapshot came over this connection")?;
            let snapshot = block_in_place(|| writer.finish())
                .inspect_err(|error| tracing::warn!("cannot receive a snapshot: {error}"))?;
            tracing::info!(index = meta.last_log_id.map(|id| id.index), "installing a snapshot from the leader");
            PeerResponse::SnapshotInstalled(raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await?)
        }
    })
}

async fn introduce(replica: &Replica) -> anyhow::Result<PeerResponse> {
    let in_cluster = replica.raft.is_initialized().await?;
    Ok(PeerResponse::Introduction { id: replica.id(), name: replica.member.name.clone(), in_cluster })
}

pub async fn answer_petition(
    replica: &Replica,
    lineage: Option<Lineage>,
    petition: Petition,
) -> anyhow::Result<PeerResponse> {
    let Some(tenure) = replica.tenure() else { return Ok(PeerResponse::NotLeader(replica.leader_elsewhere())) };
    if let Some(theirs) = lineage {
        let way_out = "to join, move the data directory aside and start again";
        ensure!(theirs.cluster == tenure.lineage.cluster, "the data directory belongs to another cluster; {way_out}");
        ensure!(theirs.epoch == tenure.lineage.epoch, "a restore has left the data directories apart; {way_out}");
    }
    let granted = match petition {
        Petition::Join { id, member, recorded } => members::admit(replica, &tenure, id, member, recorded).await?,
        Petition::Configure(definition) => configure_if_newer(&tenure, definition).await?,
    };
    Ok(if granted { PeerResponse::Granted } else { PeerResponse::NotYet })
}

async fn configure_if_newer(tenure: &Tenure, definition: Definition) -> anyhow::Result<bool> {
    let Some(configured) = tenure.leader.inspect(|core| core.state().configured_at()).await else { return Ok(false) };
    if definition.edited <= configured {
        tracing::info!("a member started with a slurm.conf that is older than the cluster's definition, which stays");
        return Ok(true);
    }
    Ok(tenure.leader.execute(definition.into_request(), 0).await.transpose()?.is_some())
}
