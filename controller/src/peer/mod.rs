//! What controllers say to each other. Only a controller's certificate reaches this.

mod client;
mod replication;
mod server;

pub use client::Network;
pub use server::{answer_petition, serve};

use berth_model::{Lineage, Time, codec};
use berth_protocol::frame::FrameError;
use berth_raft_store::{LogId, Member, MemberId, SnapshotMeta, TypeConfig, Vote};
use bytes::Bytes;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use crate::conf::Definition;

/// Past these sizes, encoding or decoding takes long enough to hold up the heartbeats that share its thread.
const LARGE_BYTES: usize = 256 << 10;
const LARGE_EVENTS: usize = 512;

#[derive(Serialize, Deserialize)]
pub enum PeerRequest {
    /// It names the member that it is for, so that a wiped one never answers as its predecessor.
    Raft(MemberId, RaftRequest),
    Introduce,
    Petition(Option<Lineage>, Petition),
    /// Precedes a removal. Once it is answered, no petition of that process can undo the removal.
    Dismiss(MemberId),
}

#[derive(Serialize, Deserialize)]
pub enum RaftRequest {
    Append(AppendEntriesRequest<TypeConfig>),
    Vote(VoteRequest<TypeConfig>),
    PreVote(VoteRequest<TypeConfig>),
    TransferLeader(TransferLeaderRequest<TypeConfig>),
    SnapshotChunk(Bytes),
    /// Installs the chunks that came over this connection.
    InstallSnapshot(Vote, SnapshotMeta),
}

/// What a starting member asks of the leader. Each is repeated until it is granted.
#[derive(Clone, Serialize, Deserialize)]
pub enum Petition {
    /// A process that has been `recorded` as a member only asks for its vote, and is not added a second time.
    Join {
        id: MemberId,
        member: Member,
        recorded: bool,
    },
    Configure(Definition),
}

#[derive(Serialize, Deserialize)]
pub enum PeerResponse {
    /// With the answering member's clock.
    Appended(Appended, Time),
    Voted(VoteResponse<TypeConfig>),
    Transferred(TransferLeaderResponse<TypeConfig>),
    ChunkStored,
    SnapshotInstalled(SnapshotResponse<TypeConfig>),
    Introduction {
        id: MemberId,
        name: String,
        in_cluster: bool,
    },
    Granted,
    NotYet,
    NotLeader(Option<Member>),
    Failed(String),
}

/// openraft's own type has no encoding.
#[derive(Serialize, Deserialize)]
pub enum Appended {
    Matching(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(Vote),
}

impl From<AppendResult<TypeConfig>> for Appended {
    fn from(result: AppendResult<TypeConfig>) -> Appended {
        match result {
            Ok(matching) => Appended::Matching(matching),
            Err(AppendError::Conflict { log_id, hint }) => Appended::Conflict(log_id, hint.map(|hint| hint.log_ids)),
            Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote),
        }
    }
}

impl From<Appended> for AppendResult<TypeConfig> {
    fn from(appended: Appended) -> AppendResult<TypeConfig> {
        match appended {
            Appended::Matching(matching) => Ok(matching),
            Appended::Conflict(log_id, hint) => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}

impl PeerRequest {
    fn encode(&self) -> Vec<u8> {
        let events = match self {
            PeerRequest::Raft(_, RaftRequest::Append(append)) => {
                append.entries.iter().map(|entry| berth_raft_store::events(entry).len()).sum()
            }
            _ => 0,
        };
        if events > LARGE_EVENTS { block_in_place(|| codec::encode(self)) } else { codec::encode(self) }
    }

    fn decode(bytes: &[u8]) -> Result<PeerRequest, FrameError> {
        Ok(if bytes.len() > LARGE_BYTES { block_in_place(|| codec::decode(bytes)) } else { codec::decode(bytes) }?)
    }
}
