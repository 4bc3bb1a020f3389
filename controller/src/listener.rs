//! The one port for agents and controllers. The certificate's role decides what a connection may say.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Context;
use berth_protocol::{
    frame::FrameError,
    tls::{Connection, Role},
};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime,
    sync::{Semaphore, oneshot},
};

use crate::{agents, peer, replica::Replica};

/// One more ends the oldest, so that strangers who connect and say nothing cannot keep anyone out.
const MAX_HANDSHAKES: usize = 1024;
/// The oldest gets this long first. Otherwise thousands of agents that return at once would only displace each other.
const HANDSHAKE_GRACE: Duration = Duration::from_secs(2);
const MAX_AGENT_CONNECTIONS: usize = 100_000;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

struct Door {
    replica: Arc<Replica>,
    raft_runtime: runtime::Handle,
    agents: Semaphore,
    last_complaint: Mutex<Option<Instant>>,
}

pub async fn serve(socket: TcpListener, replica: Arc<Replica>, raft_runtime: runtime::Handle) {
    let agents = Semaphore::new(MAX_AGENT_CONNECTIONS);
    let door = Arc::new(Door { replica, raft_runtime, agents, last_complaint: None.into() });
    let mut handshakes = VecDeque::<(oneshot::Sender<()>, Instant)>::new();
    loop {
        let (stream, from) = accept(&socket).await;
        if handshakes.len() == MAX_HANDSHAKES {
            handshakes.retain(|(handshake, _)| !handshake.is_closed());
        }
        if handshakes.len() == MAX_HANDSHAKES
            && let Some((mut oldest, began)) = handshakes.pop_front()
        {
            tokio::time::timeout(HANDSHAKE_GRACE.saturating_sub(began.elapsed()), oldest.closed()).await.ok();
        }
        let (handshake, displaced) = oneshot::channel();
        handshakes.push_back((handshake, Instant::now()));
        tokio::spawn(door.clone().admit(stream, from, displaced));
    }
}

pub async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

pub async fn accept(socket: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match socket.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

impl Door {
    async fn admit(self: Arc<Door>, stream: TcpStream, from: SocketAddr, displaced: oneshot::Receiver<()>) {
        let runtime_for = |peer| (peer == Role::Controller).then(|| self.raft_runtime.clone());
        let handshake = tokio::select! {
            handshake = self.replica.network.tls.accept_into(stream, runtime_for) => handshake,
            _ = displaced => return self.complain(from, "too many handshakes are under way"),
        };
        let outcome = match handshake {
            Ok(connection) => self.converse(connection, from).await,
            Err(error) => Err(error),
        };
        match outcome {
            Ok(()) | Err(FrameError::Closed) => {}
            Err(FrameError::Io(error)) if error.raw_os_error().is_some() => tracing::debug!(%from, "{error}"),
            Err(error) => self.complain(from, &error.to_string()),
        }
    }

    async fn converse(&self, connection: Connection, from: SocketAddr) -> Result<(), FrameError> {
        match connection.peer {
            Role::Controller => {
                let replica = self.replica.clone();
                let serving = self.raft_runtime.spawn(async move { peer::serve(connection, &replica).await });
                serving.await.unwrap_or(Err(FrameError::Closed))
            }
            Role::Agent => match self.agents.try_acquire() {
                Ok(_place) => agents::serve(connection, &self.replica).await,
                Err(_) => {
                    self.complain(from, "too many agents are connected");
                    Ok(())
                }
            },
        }
    }

    /// Anyone who can reach the port can cause these, so they are counted and only sampled in the log.
    fn complain(&self, from: SocketAddr, cause: &str) {
        self.replica.metrics.connections_refused.inc();
        let mut last = self.last_complaint.lock().expect("a panic ends the process");
        if last.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!(%from, "refused a connection: {cause}");
        }
    }
}
