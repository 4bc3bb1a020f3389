//! One agent's connection: its hello, then its calls and reports one way, and responses and orders the other.

mod admin;
mod call;
mod quota;

pub use quota::Quotas;

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use berth_model::{Archive, Lineage, Order, Refusal, RefusalCode, codec};
use berth_protocol::{
    frame::FrameError,
    link::{FromLeader, Hello, PARTS_IN_FLIGHT, StreamId, ToLeader, VERDICT_TIMEOUT, Verdict, Welcome},
    tls::{Connection, Reader, Writer},
};
use openraft::async_runtime::watch::WatchReceiver;
use tokio::{
    sync::{Semaphore, mpsc},
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

use self::call::{Exchange, Responder};
use crate::{
    leader::{Outgoing, Seat},
    replica::Replica,
    tenure::Tenure,
};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const QUEUED_PARTS: usize = 64;

pub async fn serve(mut connection: Connection, replica: &Arc<Replica>) -> Result<(), FrameError> {
    let hello: Hello = timeout(HELLO_TIMEOUT, connection.reader.receive()).await.map_err(io::Error::from)??;
    let mut tenures = replica.tenure.subscribe();
    let Some(tenure) = keep_waiting(&mut connection.writer, imminent_tenure(replica)).await? else {
        return connection.writer.send(&Verdict::NotLeader(replica.leader_elsewhere().map(|at| at.address))).await;
    };
    let ended = tenures.wait_for(|current| current.as_ref().is_none_or(|current| !current.leader.is(&tenure.leader)));
    tokio::select! {
        outcome = attend(connection, hello, replica, &tenure) => outcome,
        _ = ended => Ok(()),
    }
}

/// A member that has won an election is worth waiting for while it loads its state.
async fn imminent_tenure(replica: &Replica) -> Option<Tenure> {
    if !replica.hears_leader_now() {
        // Held back, agents learn the winner at once, and their retries do not crowd the election.
        let (mut server, vote) = (replica.raft.server_metrics(), replica.raft_metrics().vote);
        let elected = server.wait_until(|server| server.vote != vote && server.vote.committed);
        timeout(VERDICT_TIMEOUT / 4, elected).await.ok();
    }
    let mut tenures = replica.tenure.subscribe();
    loop {
        if let Some(tenure) = tenures.borrow_and_update().clone() {
            return Some(tenure);
        }
        if !replica.leads_a_majority() {
            return None;
        }
        timeout(VERDICT_TIMEOUT / 3, tenures.changed()).await.ok();
    }
}

async fn keep_waiting<T>(writer: &mut Writer, work: impl Future<Output = T>) -> Result<T, FrameError> {
    tokio::pin!(work);
    loop {
        match timeout(VERDICT_TIMEOUT / 3, &mut work).await {
            Ok(outcome) => return Ok(outcome),
            Err(_) => writer.send(&Verdict::Wait).await?,
        }
    }
}

async fn attend(
    connection: Connection,
    hello: Hello,
    replica: &Arc<Replica>,
    tenure: &Tenure,
) -> Result<(), FrameError> {
    let Connection { reader, mut writer, .. } = connection;
    let node = hello.registration.as_ref().map(|registration| registration.detected.name.clone());
    let (outbox, mut orders) = mpsc::unbounded_channel();
    let admission = async {
        let seat = match check_lineage(hello.lineage, tenure.lineage) {
            Ok(()) => tenure.leader.connect(hello.registration, outbox).await?,
            Err(refusal) => Err(refusal),
        };
        match seat {
            Ok(seat) => match orders.recv().await? {
                Outgoing::Welcome(welcome) => Some(Ok((seat, welcome))),
                Outgoing::Order(_) => unreachable!("a session's first message is a welcome"),
            },
            Err(refusal) => Some(Err(refusal)),
        }
    };
    let (seat, welcome) = match keep_waiting(&mut writer, admission).await? {
        Some(Ok(admitted)) => admitted,
        Some(Err(refusal)) => {
            tracing::warn!(node, "refused an agent: {}", refusal.detail);
            return writer.send(&Verdict::Refused(refusal)).await;
        }
        None => return Ok(()),
    };
    writer.send(&Verdict::Welcome(welcome.clone())).await?;

    let (parts, queued_parts) = mpsc::channel(QUEUED_PARTS);
    let outcome = tokio::select! {
        outcome = listen(reader, &welcome, seat, parts, replica, tenure) => outcome,
        outcome = speak(writer, &welcome, orders, queued_parts, replica) => outcome,
    };
    outcome.or_else(|error| {
        tracing::info!(node, "lost an agent: {error}");
        Ok(())
    })
}

fn check_lineage(theirs: Option<Lineage>, ours: Lineage) -> Result<(), Refusal> {
    let cause = match theirs {
        Some(theirs) if theirs.cluster != ours.cluster => format!(
            "the agent's spool belongs to cluster {}, and this is {}; correct --controllers, or empty the spool",
            theirs.cluster, ours.cluster
        ),
        Some(theirs) if theirs.epoch > ours.epoch => {
            "the cluster was restored from a backup, and this controller still runs on the data from before".into()
        }
        _ => return Ok(()),
    };
    Err(RefusalCode::Unavailable.because(cause))
}

async fn listen(
    mut reader: Reader,
    welcome: &Welcome,
    seat: Seat,
    parts: mpsc::Sender<FromLeader>,
    replica: &Arc<Replica>,
    tenure: &Tenure,
) -> Result<(), FrameError> {
    let mut tasks = JoinSet::new();
    let mut streams = HashMap::<StreamId, (AbortHandle, Arc<Semaphore>)>::new();
    loop {
        let frame = timeout(welcome.agent_silence(), reader.receive_bytes()).await.map_err(io::Error::from)??;
        while let Some(finished) = tasks.try_join_next() {
            finished.map(|stream| streams.remove(&stream)).ok();
        }
        match codec::decode(&frame)? {
            ToLeader::Heartbeat => {}
            ToLeader::Report(report) => seat.report(report),
            ToLeader::Call { stream, caller, call } => {
                let room = Arc::new(Semaphore::new(PARTS_IN_FLIGHT));
                let responder = Responder { stream, parts: parts.clone(), room: room.clone() };
                let (replica, tenure) = (replica.clone(), tenure.clone());
                let exchange = Exchange { replica, tenure, caller, bytes: frame.len(), responder };
                let task = tasks.spawn(async move {
                    exchange.serve(*call).await;
                    stream
                });
                streams.insert(stream, (task, room));
            }
            ToLeader::More(stream) => {
                if let Some((_, room)) = streams.get(&stream) {
                    room.add_permits(1);
                }
            }
            ToLeader::Cancel(stream) => {
                if let Some((task, _)) = streams.remove(&stream) {
                    task.abort();
                }
            }
        }
    }
}

async fn speak(
    mut writer: Writer,
    welcome: &Welcome,
    mut orders: mpsc::UnboundedReceiver<Outgoing>,
    mut parts: mpsc::Receiver<FromLeader>,
    replica: &Replica,
) -> Result<(), FrameError> {
    loop {
        let message = tokio::select! {
            biased;
            outgoing = orders.recv() => match outgoing {
                Some(Outgoing::Welcome(welcome)) => FromLeader::Welcome(welcome),
                Some(Outgoing::Order(order)) => with_payload(order, &replica.store).map_err(io::Error::other)?,
                None => return Ok(()),
            },
            Some(part) = parts.recv() => part,
            () = sleep(welcome.heartbeat) => FromLeader::Heartbeat,
        };
        let send = async {
            writer.feed(&message).await?;
            if orders.is_empty() && parts.is_empty() { writer.flush().await } else { Ok(()) }
        };
        timeout(welcome.agent_silence(), send).await.map_err(io::Error::from)??;
    }
}

fn with_payload(order: Order, archive: &dyn Archive) -> Result<FromLeader, Refusal> {
    let payload = match &order {
        Order::Launch(launch) if launch.position == 0 => archive.payload(launch.job.submission_id())?,
        _ => None,
    };
    Ok(FromLeader::Order { order, payload })
}
