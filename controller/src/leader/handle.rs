//! How other threads reach the leader actor. Each method gives `None` if the tenure ended first.

use actix::{ActorContext, Addr, Context, Handler, Message};
use berth_model::{Identity, Query, Refusal, Registration, Reply, Report, Request};
use berth_scheduler::{Core, Gauges};
use tokio::sync::{mpsc, oneshot, watch};

use super::{Leader, Outgoing, Read, Sight, Write, sessions::SessionId};
use crate::submit_hook::Detour;

#[derive(Clone)]
pub struct Handle {
    actor: Addr<Leader>,
    alive: watch::Receiver<()>,
}

/// An agent's place with the leader, which is given up when this is dropped.
pub struct Seat {
    leader: Handle,
    session: SessionId,
}

/// Always sent with `do_send`, so that it is handled also if its sender has gone.
enum Input {
    Write(Box<Write>),
    Read(Box<Read>),
    Connect {
        registration: Option<Box<Registration>>,
        outbox: mpsc::UnboundedSender<Outgoing>,
        leader: Handle,
        reply: oneshot::Sender<Result<Seat, Refusal>>,
    },
    Report(SessionId, Box<Report>),
    Disconnect(SessionId),
    Inspect(Box<dyn FnOnce(&Leader) + Send>),
    Stop,
}

impl Message for Input {
    type Result = ();
}

impl Handler<Input> for Leader {
    type Result = ();

    fn handle(&mut self, input: Input, context: &mut Context<Leader>) {
        match input {
            Input::Write(write) => {
                self.backlog.push_back(*write);
                self.decide_writes();
            }
            Input::Read(read) => self.reads.push(*read),
            Input::Connect { registration, outbox, leader, reply } => {
                reply.send(self.connect(registration, outbox).map(|session| Seat { leader, session })).ok();
            }
            Input::Report(session, report) => {
                if let Some(node) = self.sessions.node_of(session) {
                    let now = self.begin_decision();
                    self.core.report(now, node, *report);
                }
            }
            Input::Disconnect(session) => {
                if let Some(node) = self.sessions.close(session) {
                    let now = self.begin_decision();
                    self.core.disconnected(now, node);
                }
            }
            Input::Inspect(look) => look(self),
            Input::Stop => return context.stop(),
        }
        self.wake(context);
    }
}

impl Leader {
    fn connect(
        &mut self,
        registration: Option<Box<Registration>>,
        outbox: mpsc::UnboundedSender<Outgoing>,
    ) -> Result<SessionId, Refusal> {
        let Some(registration) = registration else { return Ok(self.sessions.open(None, outbox)) };
        let now = self.begin_decision();
        let node = self.core.register(now, *registration)?;
        Ok(self.sessions.open(Some(node), outbox))
    }
}

impl Handle {
    pub(super) fn new(actor: Addr<Leader>, alive: watch::Receiver<()>) -> Handle {
        Handle { actor, alive }
    }

    pub fn is(&self, other: &Handle) -> bool {
        self.actor == other.actor
    }

    /// `bytes` is the size that the request had on the wire.
    pub async fn execute(&self, request: Request, bytes: usize) -> Option<Result<Reply, Refusal>> {
        let (detour, sent_back) = oneshot::channel();
        match self.write(request, bytes, Some(detour)).await {
            None => Box::pin(sent_back.await.ok()?.take(self, bytes)).await,
            reply => reply,
        }
    }

    /// For a request that `JobSubmitProgram` has let through.
    pub async fn execute_vetted(&self, request: Request, bytes: usize) -> Option<Result<Reply, Refusal>> {
        self.write(request, bytes, None).await
    }

    async fn write(
        &self,
        request: Request,
        bytes: usize,
        detour: Option<oneshot::Sender<Box<Detour>>>,
    ) -> Option<Result<Reply, Refusal>> {
        self.ask(|reply| Input::Write(Box::new(Write { request, bytes, reply, detour }))).await
    }

    pub async fn read(&self, caller: Identity, query: Query) -> Option<Sight> {
        self.ask(|reply| Input::Read(Box::new(Read { caller, query, reply }))).await
    }

    pub async fn connect(
        &self,
        registration: Option<Registration>,
        outbox: mpsc::UnboundedSender<Outgoing>,
    ) -> Option<Result<Seat, Refusal>> {
        let (registration, leader) = (registration.map(Box::new), self.clone());
        self.ask(|reply| Input::Connect { registration, outbox, leader, reply }).await
    }

    /// Looks at the working state, which may hold what will never be committed.
    pub async fn inspect<T: Send + 'static>(&self, look: impl FnOnce(&Core) -> T + Send + 'static) -> Option<T> {
        self.visit(|leader| look(&leader.core)).await
    }

    /// With the number of connected agents.
    pub async fn gauges(&self) -> Option<(Gauges, usize)> {
        self.visit(|leader| (leader.core.gauges(), leader.sessions.count())).await
    }

    /// Returns once the actor has had a turn, in which it also notices a deadline that a step of the clock has brought
    /// forward.
    pub async fn pulse(&self) {
        self.visit(|_| ()).await;
    }

    pub async fn stop(&self) {
        self.actor.do_send(Input::Stop);
        self.stopped().await;
    }

    pub async fn stopped(&self) {
        self.alive.clone().changed().await.ok();
    }

    async fn visit<T: Send + 'static>(&self, look: impl FnOnce(&Leader) -> T + Send + 'static) -> Option<T> {
        self.ask(|reply| Input::Inspect(Box::new(|leader| drop(reply.send(look(leader)))))).await
    }

    async fn ask<T>(&self, input: impl FnOnce(oneshot::Sender<T>) -> Input) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.actor.do_send(input(reply));
        answer.await.ok()
    }
}

impl Seat {
    pub fn report(&self, report: Box<Report>) {
        self.leader.actor.do_send(Input::Report(self.session, report));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leader.actor.do_send(Input::Disconnect(self.session));
    }
}
