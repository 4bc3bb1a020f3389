//! Serves one call.

use std::{sync::Arc, time::Duration};

use berth_model::{Answer, Command, Identity, Query, Refusal, RefusalCode, Request, RequestId, TraceContext, codec};
use berth_protocol::{
    Ask, Call, Response,
    link::{FromLeader, StreamId},
    trace,
};
use berth_scheduler::View;
use tokio::{
    sync::{Semaphore, mpsc},
    task::spawn_blocking,
    time::{Instant, timeout, timeout_at},
};
use tracing::{Instrument, field::Empty};

use super::quota::Allowance;
use crate::{chronicle::new_trace, leader::Sight, replica::Replica, tenure::Tenure};

const ROWS_PER_PART: usize = 1024;
/// A response that the command has not read for this long is given up.
const UNREAD_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Exchange {
    pub replica: Arc<Replica>,
    pub tenure: Tenure,
    pub caller: Identity,
    /// The call's size on the wire.
    pub bytes: usize,
    pub responder: Responder,
}

pub struct Responder {
    pub stream: StreamId,
    pub parts: mpsc::Sender<FromLeader>,
    /// Counts the parts that the agent has room for.
    pub room: Arc<Semaphore>,
}

/// Why a call has no result.
pub enum Halt {
    Refused(Refusal),
    /// The tenure is over. The agent takes the call to the next leader.
    Deposed,
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Halt {
        Halt::Refused(refusal)
    }
}

impl Exchange {
    pub async fn serve(&self, call: Call) {
        let kind = match call.ask {
            Ask::Command(Command::Submit(_)) => "submit",
            Ask::Command(_) => "command",
            Ask::Query(_) => "query",
            Ask::Admin(_) => "admin",
        };
        let outcome = match self.respond(call).await {
            Ok(()) => "done",
            Err(Halt::Refused(refusal)) => {
                self.responder.send(Response::Refused(refusal)).await.ok();
                "refused"
            }
            Err(Halt::Deposed) => "interrupted",
        };
        self.replica.metrics.count_request(kind, outcome);
    }

    async fn respond(&self, call: Call) -> Result<(), Halt> {
        let allowance = self.replica.quotas.admit(&self.caller, self.bytes)?;
        if matches!(call.ask, Ask::Command(Command::Submit(_))) {
            self.replica.disk.admit_submission()?;
        }
        match call.ask {
            // Only the parser checks a definition, and it names `SlurmUser` and programs that run as root.
            Ask::Command(Command::Configure(_)) => {
                let cause = "the definition comes from the leader's slurm.conf; use `scontrol reconfigure`";
                Err(RefusalCode::Unsupported.because(cause).into())
            }
            Ask::Command(command) => self.write(call.id, call.trace, command).await,
            Ask::Query(query) => self.read(query, call.patience, &allowance).await,
            Ask::Admin(request) => self.administer(call.id, request, &allowance).await,
        }
    }

    async fn write(&self, id: RequestId, callers: Option<TraceContext>, command: Command) -> Result<(), Halt> {
        let span = tracing::info_span!("raft commit", trace_id = Empty, user = self.caller.user);
        let own = trace::continue_in(&span, callers);
        // A job has a trace id even if nothing is exported today.
        let trace = callers.or(own).unwrap_or(new_trace(id.0.into_bytes()));
        let request = Request { id, caller: self.caller.clone(), trace: Some(trace), command };
        let reply = self.tenure.leader.execute(request, self.bytes).instrument(span).await.ok_or(Halt::Deposed)??;
        self.responder.send(Response::Reply(reply)).await
    }

    async fn read(&self, query: Query, patience: Duration, allowance: &Allowance<'_>) -> Result<(), Halt> {
        let hold_until = Instant::now() + patience / 2;
        loop {
            let sight = self.tenure.leader.read(self.caller.clone(), query.clone()).await;
            let Sight { view, changed } = sight.ok_or(Halt::Deposed)?;
            match (self.send_all_but_last(view, allowance.turn_to_answer().await).await?, changed) {
                ((Answer::NotYet, turn), Some(mut changed)) => {
                    drop(turn);
                    if timeout_at(hold_until, changed.changed()).await.is_err() {
                        return self.responder.send(Response::Answer(Answer::NotYet)).await;
                    }
                }
                ((answer, _turn), _) => return self.responder.send(Response::Answer(answer)).await,
            }
        }
    }

    /// The turn goes along to the other thread, because the work there goes on if the call is cancelled.
    async fn send_all_but_last<T: Send + 'static>(&self, mut view: View, mut turn: T) -> Result<(Answer, T), Halt> {
        loop {
            let store = self.replica.store.clone();
            let answering = spawn_blocking(move || (view.next_part(&store, ROWS_PER_PART), view, turn));
            let part;
            (part, view, turn) = answering.await.map_err(|_| Halt::Deposed)?;
            if !view.has_more() {
                return Ok((part?, turn));
            }
            self.responder.send(Response::Part(part?)).await?;
        }
    }
}

impl Responder {
    pub async fn send(&self, response: Response) -> Result<(), Halt> {
        let last = response.is_last();
        if !last {
            let Ok(room) = timeout(UNREAD_TIMEOUT, self.room.acquire()).await else {
                let cause = format!("the response was not read for {UNREAD_TIMEOUT:?}");
                return Err(RefusalCode::TimedOut.because(cause).into());
            };
            room.expect("it is never closed").forget();
        }
        let part = FromLeader::Part { stream: self.stream, last, response: codec::encode(&response).into() };
        self.parts.send(part).await.map_err(|_| Halt::Deposed)
    }
}
