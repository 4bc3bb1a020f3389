//! The actor that keeps the connection to the leader, and carries calls over it through elections.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use actix::prelude::*;
use berth_model::Identity;
use berth_protocol::Call;
use berth_protocol::frame::FrameError;
use berth_protocol::link::{FromLeader, StreamId, ToLeader, Welcome};
use berth_protocol::tls::{self, Connection};
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::attempts::{Attempts, Linked, Ordered};
use crate::search::Search;

pub struct Link {
    search: Rc<Search>,
    /// Closed while there is no leader.
    leader: mpsc::UnboundedSender<ToLeader>,
    calls: BTreeMap<StreamId, Pending>,
}

pub struct Open(pub StreamId, pub Pending);

pub struct Pending {
    pub caller: Identity,
    pub call: Box<Call>,
    /// The leader sends no more than a few ahead of [`Taken`].
    pub parts: mpsc::UnboundedSender<Part>,
    /// How often it may have reached a leader.
    pub sends: Arc<AtomicU32>,
    pub begun: bool,
}

pub struct Part {
    pub last: bool,
    pub response: Bytes,
}

/// A part that was not the last has been passed on.
pub struct Taken(pub StreamId);

pub struct Close(pub StreamId);

enum Event {
    Found(mpsc::UnboundedSender<ToLeader>),
    Part(StreamId, Part),
    Lost,
}

impl Link {
    pub fn new(search: Rc<Search>) -> Link {
        Link { search, leader: mpsc::unbounded_channel().0, calls: BTreeMap::new() }
    }

    fn send(&self, stream: StreamId, pending: &Pending) {
        let message = ToLeader::Call { stream, caller: pending.caller.clone(), call: pending.call.clone() };
        // A caller who has given up may have been told that the call had no effect.
        if !pending.parts.is_closed() && self.leader.send(message).is_ok() {
            pending.sends.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn note_demand(&self) {
        self.search.set_urgent(self.leader.is_closed() && !self.calls.is_empty());
    }
}

impl Actor for Link {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let (search, link) = (self.search.clone(), ctx.address());
        actix::spawn(async move {
            loop {
                let (connection, welcome) = search.find_leader().await;
                let return_after = welcome.return_after;
                let error = converse(connection, welcome, &link, search.attempts.as_ref()).await;
                tracing::warn!(%error, "lost the leader");
                link.do_send(Event::Lost);
                search.pause_unless_urgent(return_after).await;
            }
        });
    }
}

async fn converse(
    connection: Connection,
    welcome: Box<Welcome>,
    link: &Addr<Link>,
    attempts: Option<&Addr<Attempts>>,
) -> FrameError {
    let Connection { mut reader, mut writer, .. } = connection;
    let (leader, mut outbox) = mpsc::unbounded_channel();
    let pace = Cell::new((Duration::ZERO, Duration::ZERO));
    let accept = async |welcome: Box<Welcome>| {
        pace.set((welcome.heartbeat, welcome.leader_silence()));
        if let Some(attempts) = attempts {
            let _ = attempts.send(Linked(welcome, leader.clone())).await;
        }
    };
    // Reports go ahead of calls, so that a hook's question is answered with them in view.
    accept(welcome).await;
    link.do_send(Event::Found(leader.clone()));

    let listen = async {
        loop {
            let heard = timeout(pace.get().1, reader.receive()).await;
            match heard.map_err(|_| std::io::Error::other("it fell silent"))?? {
                FromLeader::Heartbeat => {}
                FromLeader::Welcome(welcome) => accept(welcome).await,
                FromLeader::Part { stream, last, response } => {
                    link.do_send(Event::Part(stream, Part { last, response }))
                }
                FromLeader::Order { order, payload } => {
                    attempts.inspect(|attempts| attempts.do_send(Ordered(order, payload)));
                }
            }
        }
    };
    let Err(error): Result<std::convert::Infallible, _> = tokio::select! {
        failed = listen => failed,
        failed = speak(&mut writer, &mut outbox, || pace.get().0) => failed,
    };
    error
}

async fn speak(
    writer: &mut tls::Writer,
    outbox: &mut mpsc::UnboundedReceiver<ToLeader>,
    heartbeat: impl Fn() -> Duration,
) -> Result<std::convert::Infallible, FrameError> {
    loop {
        let first = timeout(heartbeat(), outbox.recv()).await.ok().flatten().unwrap_or(ToLeader::Heartbeat);
        writer.feed(&first).await?;
        while let Ok(message) = outbox.try_recv() {
            writer.feed(&message).await?;
        }
        writer.flush().await?;
    }
}

impl Message for Open {
    type Result = ();
}

impl Handler<Open> for Link {
    type Result = ();

    fn handle(&mut self, Open(stream, pending): Open, _: &mut Context<Self>) {
        self.send(stream, &pending);
        self.calls.insert(stream, pending);
        self.note_demand();
    }
}

impl Message for Taken {
    type Result = ();
}

impl Handler<Taken> for Link {
    type Result = ();

    fn handle(&mut self, Taken(stream): Taken, _: &mut Context<Self>) {
        if self.calls.contains_key(&stream) {
            let _ = self.leader.send(ToLeader::More(stream));
        }
    }
}

impl Message for Close {
    type Result = ();
}

impl Handler<Close> for Link {
    type Result = ();

    fn handle(&mut self, Close(stream): Close, _: &mut Context<Self>) {
        if self.calls.remove(&stream).is_some() {
            let _ = self.leader.send(ToLeader::Cancel(stream));
            self.note_demand();
        }
    }
}

impl Message for Event {
    type Result = ();
}

impl Handler<Event> for Link {
    type Result = ();

    fn handle(&mut self, event: Event, _: &mut Context<Self>) {
        match event {
            Event::Found(leader) => {
                self.leader = leader;
                self.calls.iter().for_each(|(stream, pending)| self.send(*stream, pending));
            }
            Event::Part(stream, part) => {
                let Some(pending) = self.calls.get_mut(&stream) else { return };
                pending.begun = true;
                let last = part.last;
                let _ = pending.parts.send(part);
                if last {
                    self.calls.remove(&stream);
                }
            }
            // Half a response cannot be continued by another leader.
            Event::Lost => self.calls.retain(|_, pending| !pending.begun),
        }
        self.note_demand();
    }
}
