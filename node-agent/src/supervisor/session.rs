//! The sessions of `srun` and `salloc` with a supervisor.

use std::cell::Cell;
use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use berth_model::{RefusalCode, Stop};
use berth_protocol::step::{FromNode, ToNode, Visit};
use berth_protocol::step_channel::{Break, Channel, PATIENCE, Packet};
use nix::libc::{SIGKILL, SIGTERM};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;
use uuid::Uuid;

use super::tasks::{self, TaskGroup};
use super::{Attempt, Stage, life, step};
use crate::environment::Environment;
use crate::tunnel;
use crate::wire::Wire;

/// How long an interactive allocation outlasts the loss of its client's host.
const HOLDER_PATIENCE: Duration = Duration::from_secs(300);

/// A connection, with how many messages its client has had.
type Arrival = (Wire, u64);

#[derive(Default)]
pub struct Sessions {
    open: watch::Sender<HashMap<Uuid, mpsc::UnboundedSender<Arrival>>>,
    claimed: Notify,
}

pub struct Session {
    pub client: mpsc::Sender<FromNode>,
    pub tasks: TaskGroup,
    /// The step that was placed for it here.
    pub step: Cell<Option<u32>>,
    asked_for_place: Cell<bool>,
    holds: Cell<bool>,
}

impl Sessions {
    pub async fn all_closed(&self) {
        let _ = self.open.subscribe().wait_for(HashMap::is_empty).await;
    }

    /// Returns when a client has claimed the allocation.
    pub async fn claimed(&self) {
        self.claimed.notified().await;
    }
}

impl Session {
    /// Waits for room, which holds back a task that writes faster than its client reads.
    pub async fn say(&self, message: FromNode) {
        let _ = self.client.send(message).await;
    }

    pub fn mention(self: &Rc<Self>, message: FromNode) {
        let session = self.clone();
        spawn_local(async move { session.say(message).await });
    }
}

pub async fn receive(attempt: Rc<Attempt>, Visit { uid, route }: Visit, mut wire: Wire) {
    let job = &attempt.assignment.launch.job;
    let known = attempt.sessions.open.borrow().get(&route.session).cloned();
    let refusal = match (known, route.resume) {
        _ if uid != job.owner.uid && uid != 0 => {
            RefusalCode::PermissionDenied.because(format!("job {} belongs to another user", job.id))
        }
        (Some(session), count) => return drop(session.send((wire, count.unwrap_or(0)))),
        (None, None) if attempt.orders.borrow().stage != Stage::Closed => {
            return run(attempt, route.session, wire).await;
        }
        (None, _) => tunnel::ended(job.id),
    };
    let _ = wire.writer.send(&Packet::Refused(refusal)).await;
}

async fn run(attempt: Rc<Attempt>, id: Uuid, wire: Wire) {
    let (arrivals, later) = mpsc::unbounded_channel();
    attempt.sessions.open.send_modify(|open| drop(open.insert(id, arrivals)));
    let (channel, client, mut messages) = Channel::new();
    let session = Rc::new(Session {
        client,
        tasks: TaskGroup::default(),
        step: Cell::new(None),
        asked_for_place: Cell::new(false),
        holds: Cell::new(false),
    });
    let obey = async {
        while let Some(message) = messages.recv().await {
            obey(&attempt, &session, message).await;
        }
    };
    // The channel is dropped when the client has gone, which ends `obey` after the messages that it left.
    tokio::select! {
        _ = futures_util::future::join(stay_connected(channel, (wire, 0), later, &session), obey) => {}
        () = announce_stop(&attempt, &session) => {}
    }
    session.tasks.signal(SIGKILL);
    attempt.steps.end(&attempt, &session, None);
    if session.holds.get() {
        attempt.stop(Stop::Cancelled);
    }
    attempt.sessions.open.send_modify(|open| drop(open.remove(&id)));
}

async fn stay_connected(
    mut channel: Channel<FromNode, ToNode>,
    first: Arrival,
    mut later: mpsc::UnboundedReceiver<Arrival>,
    session: &Session,
) {
    let mut next = Some(first);
    while let Some((mut wire, their_count)) = next {
        let _ = wire.writer.send(&Packet::Confirm(channel.received())).await;
        next = tokio::select! {
            arrival = later.recv() => arrival,
            broken = channel.carry(&mut wire.reader, &mut wire.writer, their_count) => match broken {
                Break::Gone | Break::Refused(_) => None,
                Break::Lost => {
                    drop(wire);
                    timeout(if session.holds.get() { HOLDER_PATIENCE } else { PATIENCE }, later.recv()).await.ok().flatten()
                }
            },
        };
    }
}

async fn announce_stop(attempt: &Attempt, session: &Session) {
    let why = attempt.told(|orders| orders.stop).await;
    let job = attempt.assignment.launch.job.id;
    let line = session.step.get().filter(|_| why != Stop::Finished).map(|step| {
        format!("{}: error: {}", attempt.speaker(), life::cancellation(attempt, &format!("STEP {job}.{step}"), why))
    });
    session.say(FromNode::Stopping { why, line }).await;
    std::future::pending().await
}

async fn obey(attempt: &Rc<Attempt>, session: &Rc<Session>, message: ToNode) {
    match message {
        ToNode::Hold { lasting } => {
            session.holds.set(!lasting && attempt.assignment.launch.job.spec.interactive);
            attempt.sessions.claimed.notify_one();
            if let Err(refusal) = step::admitted(attempt).await {
                return session.say(FromNode::Refused(refusal)).await;
            }
            let variables = Environment::of_allocation(&attempt.assignment);
            let entries =
                variables.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat().into());
            session.say(FromNode::Held(entries.collect())).await;
        }
        ToNode::Place(_) if session.asked_for_place.replace(true) => {}
        ToNode::Place(demand) => drop(spawn_local(step::place(attempt.clone(), session.clone(), demand))),
        ToNode::Run(work) => drop(spawn_local(tasks::run(attempt.clone(), session.clone(), *work))),
        ToNode::Input(bytes) => session.tasks.offer_input(bytes),
        // A job that is being ended has had its TERM from here.
        ToNode::Signal(SIGTERM) if attempt.orders.borrow().stop.is_some() => {}
        ToNode::Signal(signal) => session.tasks.signal(signal),
        ToNode::Resize(size) => session.tasks.resize(size),
        ToNode::Entries(entries) => session.tasks.pmi.learn(Arc::unwrap_or_clone(entries)),
        ToNode::Barrier => session.tasks.pmi.release(),
        ToNode::Done(ending) => {
            attempt.steps.end(attempt, session, Some(ending));
            session.say(FromNode::Filed).await;
        }
    }
}
