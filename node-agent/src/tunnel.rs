//! Leading a client's connection to a supervisor, on this node or through another agent.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use berth_model::{Answer, AttemptId, Identity, JobFilter, JobId, Query, Refusal, RefusalCode};
use berth_protocol::frame::{FrameError, Reader, Writer};
use berth_protocol::step::Visit;
use berth_protocol::step_channel::Packet;
use berth_protocol::tls::{Connection, Role, Tls};
use berth_protocol::{Ask, Response};
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use crate::assignment::Greeting;
use crate::attempts::{Attempts, Locate};
use crate::relay::Relay;
use crate::spares::Spares;
use crate::splice::{self, SILENCE};
use crate::wire::{self, Wire};

/// How long a connection to another agent is kept for the next tunnel. Its handshake would be a short step's largest cost.
const SPARE_FOR: Duration = Duration::from_secs(30);
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);
/// Anyone who can reach the port can begin one.
const MAX_HANDSHAKES: usize = 1024;

/// Of other agents, by node. They let steps start and reconnect without a leader.
pub type Addresses = Rc<RefCell<HashMap<String, String>>>;

pub struct Tunnels {
    tls: Tls,
    relay: Rc<Relay>,
    /// This node's name and attempts; `None` on a login host.
    node: Option<(String, Addr<Attempts>)>,
    addresses: Addresses,
    /// Held while the leader is asked for addresses, so that a wide step asks once.
    asking: Mutex<()>,
    /// By address.
    spares: Rc<Spares<String, Connection>>,
}

enum Next {
    Supervisor(Wire),
    Agent { address: String, connection: Box<Connection>, answer: Bytes },
}

impl Tunnels {
    pub fn new(tls: Tls, relay: Rc<Relay>, node: Option<(String, Addr<Attempts>)>, addresses: Addresses) -> Tunnels {
        Tunnels { tls, relay, node, addresses, asking: Mutex::new(()), spares: Spares::new(SPARE_FOR) }
    }

    /// For a client on this host. `taken` is called when one of its frames has been passed on.
    pub async fn open(
        &self,
        visit: Visit,
        mut reader: Reader<impl AsyncRead + Unpin>,
        mut writer: Writer<impl AsyncWrite + Unpin>,
        taken: impl Fn(),
    ) -> Result<(), FrameError> {
        match self.dial(visit).await {
            Ok(Next::Supervisor(mut next)) => {
                splice::carry_client((&mut reader, &mut writer), (&mut next.reader, &mut next.writer), false, taken)
                    .await;
            }
            Ok(Next::Agent { address, mut connection, answer }) => {
                // The supervisor has to hear of a client that has gone already.
                let _ = writer.send_bytes(&answer).await;
                let next = (&mut connection.reader, &mut connection.writer);
                if splice::carry_client((&mut reader, &mut writer), next, true, taken).await {
                    self.spares.keep(address, *connection);
                }
            }
            Err(refusal) => writer.send(&Packet::Refused(refusal)).await?,
        }
        Ok(())
    }

    /// Takes the tunnels of other agents.
    pub async fn serve(self: Rc<Tunnels>, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        while let Ok(handshake) = handshakes.clone().acquire_owned().await {
            let (socket, peer) = wire::accepted(|| listener.accept()).await;
            let tunnels = self.clone();
            actix::spawn(async move {
                let accepted = tunnels.tls.accept(socket).await;
                drop(handshake);
                let served = async { tunnels.receive(accepted?).await };
                if let Err(error) = served.await {
                    tracing::debug!(%error, %peer, "a connection for a step has failed");
                }
            });
        }
    }

    async fn receive(&self, Connection { mut reader, mut writer, .. }: Connection) -> Result<(), FrameError> {
        loop {
            let visit = timeout(SILENCE, reader.receive()).await.map_err(std::io::Error::from)??;
            let mut next = match self.enter(visit).await {
                Ok(next) => next,
                Err(refusal) => return writer.send(&Packet::Refused(refusal)).await,
            };
            if !splice::carry_visitor((&mut reader, &mut writer), (&mut next.reader, &mut next.writer)).await {
                return Ok(());
            }
        }
    }

    async fn locate(&self, job: JobId, number: Option<u32>) -> Option<AttemptId> {
        self.node.as_ref()?.1.send(Locate(job, number)).await.ok()?
    }

    async fn enter(&self, visit: Visit) -> Result<Wire, Refusal> {
        let (job, resumed) = (visit.route.job, visit.route.resume.is_some());
        let found = self.locate(job, visit.route.node.as_ref().map(|(_, number)| *number)).await;
        let absent = || match resumed {
            true => ended(job),
            // A step can be quicker than its job's launch here.
            false => RefusalCode::Unavailable.because(format!("job {job} is not running on the node")),
        };
        Wire::connect(found.ok_or_else(absent)?, &Greeting::Visit(visit)).await.map_err(|error| match error {
            _ if wire::nobody_listens(&error) => absent(),
            _ => RefusalCode::Unavailable.because(format!("cannot reach the supervisor of job {job}: {error}")),
        })
    }

    async fn dial(&self, mut visit: Visit) -> Result<Next, Refusal> {
        let job = visit.route.job;
        let node = match &visit.route.node {
            Some((node, _)) => node.clone(),
            None if self.locate(job, None).await.is_some() => return self.enter(visit).await.map(Next::Supervisor),
            None => visit.route.node.insert(self.first_node(job).await?).0.clone(),
        };
        if self.node.as_ref().is_some_and(|(name, _)| *name == node) {
            return self.enter(visit).await.map(Next::Supervisor);
        }
        if let Some(address) = self.known_address(&node)
            && let Ok(next) = self.call_on(&node, &address, &visit).await
        {
            return Ok(next);
        }
        // The node may be new to us, may have moved, or may have failed and ended the job.
        let stale = self.known_address(&node);
        if stale.is_some() {
            self.first_node(job).await?;
        }
        self.call_on(&node, &self.fresh_address(&node, stale).await?, &visit).await
    }

    async fn call_on(&self, node: &str, address: &str, visit: &Visit) -> Result<Next, Refusal> {
        let ask = async |mut connection: Connection| {
            connection.writer.send(visit).await?;
            let answer =
                timeout(ANSWER_PATIENCE, connection.reader.receive_bytes()).await.map_err(std::io::Error::from)??;
            Ok::<_, FrameError>(Next::Agent { address: address.into(), connection: Box::new(connection), answer })
        };
        if let Some(spare) = self.spares.take(&address.into())
            && let Ok(next) = ask(spare).await
        {
            return Ok(next);
        }
        let call = async { ask(self.tls.connect(address, Role::Agent).await?).await };
        call.await.map_err(|error| {
            RefusalCode::Unavailable.because(format!("cannot reach the agent of {node} at {address}: {error}"))
        })
    }

    fn known_address(&self, node: &str) -> Option<String> {
        self.addresses.borrow().get(node).cloned()
    }

    async fn fresh_address(&self, node: &str, stale: Option<String>) -> Result<String, Refusal> {
        let _asking = self.asking.lock().await;
        if self.known_address(node) == stale
            && let Answer::Cluster { nodes, .. } = self.query(Query::Cluster).await?
        {
            let known = nodes
                .iter()
                .filter_map(|row| Some((row.node.def.name.clone(), row.node.agent.as_ref()?.address.clone())));
            self.addresses.replace(known.collect());
        }
        self.known_address(node).ok_or_else(|| RefusalCode::InvalidNode.because(format!("{node} has no agent")))
    }

    /// With the number of the attempt that runs there.
    async fn first_node(&self, job: JobId) -> Result<(String, u32), Refusal> {
        let filter = Box::new(JobFilter { jobs: vec![job.into()], ..JobFilter::default() });
        let Answer::Jobs(rows) = self.query(Query::Jobs { filter, with_steps: false }).await? else {
            return Err(ended(job));
        };
        let row = rows.into_iter().find(|row| row.job.id == job);
        let row = row.ok_or_else(|| RefusalCode::InvalidJob.because(format!("there is no job {job}")))?;
        if row.job.is_pending() {
            return Err(RefusalCode::StillPending.because(format!("job {job} has not started")));
        }
        let (node, address) = row.batch_host.filter(|_| row.job.end.is_none()).ok_or_else(|| ended(job))?;
        self.addresses.borrow_mut().insert(node.clone(), address);
        Ok((node, row.job.attempts))
    }

    /// As root, because `PrivateData` may hide nodes from the caller. The supervisor checks whose job it is.
    async fn query(&self, query: Query) -> Result<Answer, Refusal> {
        match self.relay.ask(Identity::root(), Ask::Query(query)).await? {
            Response::Answer(answer) => Ok(answer),
            _ => Err(RefusalCode::InvalidJob.because("give the id of one job, not of an array")),
        }
    }
}

pub fn ended(job: JobId) -> Refusal {
    RefusalCode::AlreadyDone.because(format!("job {job} has ended"))
}
