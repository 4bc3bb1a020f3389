//! Calls to other controllers, and openraft's network on top of them.

use std::{
    collections::HashMap,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use berth_protocol::{
    frame::FrameError,
    tls::{Connection, Role, Tls},
};
use berth_raft_store::{Checkpoint, Member, MemberId, Snapshot, Store, TypeConfig, Vote};
use futures_util::{Stream, StreamExt, future::BoxFuture, stream::BoxStream};
use openraft::{
    RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::{RPCOption, stream_append_sequential},
    raft::{
        AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
        VoteRequest, VoteResponse,
    },
};
use tokio::{sync::Mutex, task::block_in_place, time::timeout};

use super::{PeerRequest, PeerResponse, RaftRequest, replication};
use crate::clocks::Clocks;

/// For calls that carry no data. A hung call must not hold back the next heartbeat for long.
const QUICK: Duration = Duration::from_secs(1);
const SLOW: Duration = Duration::from_secs(5);
const SLOWEST_BYTES_PER_SECOND: f64 = 2e6;
const INSTALL_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Network {
    pub tls: Tls,
    /// As `--peers` lists them.
    pub peers: Arc<[Member]>,
    pub clocks: Arc<Clocks>,
    store: Store,
    vote_connections: VoteConnections,
}

/// The idle connection that last carried a vote to each address.
type VoteConnections = Arc<Mutex<HashMap<String, Connection>>>;

/// One call at a time to one address, over a connection that is made again when needed.
pub struct Line {
    tls: Tls,
    address: String,
    connection: Option<Connection>,
}

pub struct RaftLine {
    line: Line,
    target: MemberId,
    network: Network,
}

impl Network {
    pub fn new(tls: Tls, peers: Vec<Member>, store: Store) -> Network {
        Network { tls, peers: peers.into(), clocks: Arc::default(), store, vote_connections: Arc::default() }
    }

    /// `--peers` outranks the replicated address, which could not be corrected once a majority had moved.
    pub fn located(&self, member: &Member) -> Member {
        self.peers.iter().find(|peer| peer.name == member.name).unwrap_or(member).clone()
    }

    pub async fn ask(&self, member: &Member, request: &PeerRequest) -> anyhow::Result<PeerResponse> {
        self.line(member).call(request, SLOW).await
    }

    fn line(&self, member: &Member) -> Line {
        Line { tls: self.tls.clone(), address: self.located(member).address, connection: None }
    }
}

impl Line {
    async fn call(&mut self, request: &PeerRequest, patience: Duration) -> anyhow::Result<PeerResponse> {
        let body = request.encode();
        let patience = patience + Duration::from_secs_f64(body.len() as f64 / SLOWEST_BYTES_PER_SECOND);
        let call = async {
            // The peer may have restarted since the last call. Every request is safe to repeat.
            if let Some(connection) = self.connection.take()
                && let Ok(response) = self.exchange(connection, &body).await
            {
                return Ok(response);
            }
            let connection = self.tls.connect(&self.address, Role::Controller).await?;
            self.exchange(connection, &body).await
        };
        match timeout(patience, call).await.context("no answer")?? {
            PeerResponse::Failed(cause) => bail!(cause),
            response => Ok(response),
        }
    }

    /// The connection is kept only if the exchange was completed.
    async fn exchange(&mut self, mut connection: Connection, body: &[u8]) -> Result<PeerResponse, FrameError> {
        connection.writer.send_bytes(body).await?;
        let response = connection.reader.receive().await?;
        self.connection = Some(connection);
        Ok(response)
    }
}

impl RaftNetworkFactory<TypeConfig> for Network {
    type Network = RaftLine;

    async fn new_client(&mut self, target: MemberId, member: &Member) -> RaftLine {
        RaftLine { line: self.line(member), target, network: self.clone() }
    }
}

type RpcResult<T> = Result<T, RPCError<TypeConfig>>;

fn unreachable(cause: impl ToString) -> Unreachable<TypeConfig> {
    Unreachable::new(&io::Error::other(cause.to_string()))
}

fn mismatch() -> Unreachable<TypeConfig> {
    unreachable("the response does not fit the request")
}

impl RaftLine {
    async fn call(
        &mut self,
        request: RaftRequest,
        patience: Duration,
    ) -> Result<PeerResponse, Unreachable<TypeConfig>> {
        self.line.call(&PeerRequest::Raft(self.target, request), patience).await.map_err(unreachable)
    }

    /// Raft makes a new client for each vote, and drops it after an election timeout. Where a handshake takes longer
    /// than that, nobody would ever be elected. So the call outlives its client, and leaves its connection to the next.
    async fn ask_for_vote(&mut self, request: RaftRequest) -> RpcResult<VoteResponse<TypeConfig>> {
        let (kept, request) = (self.network.vote_connections.clone(), PeerRequest::Raft(self.target, request));
        let (tls, address) = (self.line.tls.clone(), self.line.address.clone());
        let call = tokio::spawn(async move {
            let connection = kept.lock().await.remove(&address);
            let mut line = Line { tls, address, connection };
            let response = line.call(&request, SLOW).await;
            kept.lock().await.extend(line.connection.map(|connection| (line.address, connection)));
            response
        });
        match call.await.map_err(unreachable)?.map_err(unreachable)? {
            PeerResponse::Voted(response) => Ok(response),
            _ => Err(mismatch().into()),
        }
    }

    /// If the connection breaks on the way, the receiver's checksums fail, and Raft starts over.
    async fn send_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
    ) -> Result<SnapshotResponse<TypeConfig>, Unreachable<TypeConfig>> {
        self.line.connection = None;
        let mut chunks = snapshot.snapshot.into_chunks().map_err(unreachable)?;
        let mut _log_kept = None;
        while let Some(chunk) = block_in_place(|| chunks.next()) {
            self.call(RaftRequest::SnapshotChunk(chunk.map_err(unreachable)?), SLOW).await?;
            // Not sooner, or the tries at a member that is down would keep the log growing.
            _log_kept = Some(self.network.store.keep_log());
        }
        match self.call(RaftRequest::InstallSnapshot(vote, snapshot.meta), INSTALL_TIMEOUT).await? {
            PeerResponse::SnapshotInstalled(response) => Ok(response),
            _ => Err(mismatch()),
        }
    }
}

impl RaftNetworkV2<TypeConfig> for RaftLine {
    type SnapshotData = Checkpoint;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<TypeConfig>,
        _: RPCOption,
    ) -> RpcResult<AppendResult<TypeConfig>> {
        let (sent, patience) = (Instant::now(), if request.entries.is_empty() { QUICK } else { SLOW });
        let PeerResponse::Appended(appended, clock) = self.call(RaftRequest::Append(request), patience).await? else {
            return Err(mismatch().into());
        };
        if sent.elapsed() < SLOW {
            self.network.clocks.record(self.target, clock);
        }
        Ok(appended.into())
    }

    fn stream_append<'s, S>(
        &'s mut self,
        appends: S,
        option: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<TypeConfig>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<TypeConfig>> + Send + Unpin + 'static,
    {
        stream_append_sequential(self, replication::economize(appends).boxed(), option)
    }

    async fn vote(&mut self, request: VoteRequest<TypeConfig>, _: RPCOption) -> RpcResult<VoteResponse<TypeConfig>> {
        self.ask_for_vote(RaftRequest::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<TypeConfig>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<TypeConfig>> {
        self.ask_for_vote(RaftRequest::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<TypeConfig>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<TypeConfig>> {
        match self.call(RaftRequest::TransferLeader(request), QUICK).await? {
            PeerResponse::Transferred(response) => Ok(response),
            _ => Err(mismatch().into()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<TypeConfig>, StreamingError<TypeConfig>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            response = self.send_snapshot(vote, snapshot) => Ok(response?),
        }
    }
}
