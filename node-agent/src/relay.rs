//! One call to the leader, from its caller's side.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use actix::Addr;
use berth_model::{Identity, Refusal, RefusalCode, RequestId, codec};
use berth_protocol::link::StreamId;
use berth_protocol::{Ask, Call, Response};
use tokio::sync::mpsc;
use uuid::Uuid;

use crate::link::{Close, Link, Open, Part, Pending, Taken};
use crate::search::Search;

const OWN_PATIENCE: Duration = Duration::from_secs(10);

pub struct Relay {
    link: Addr<Link>,
    search: Rc<Search>,
    last_stream: Cell<StreamId>,
}

/// Dropping it cancels the call.
pub struct Parts {
    link: Addr<Link>,
    stream: StreamId,
    receiver: mpsc::UnboundedReceiver<Part>,
}

impl Relay {
    pub fn new(link: Addr<Link>, search: Rc<Search>) -> Relay {
        Relay { link, search, last_stream: Cell::new(0) }
    }

    /// The response's first part, or a refusal once the call's patience has run out; and the other parts.
    pub async fn call(&self, caller: Identity, call: Box<Call>) -> (Part, Parts) {
        let stream = self.last_stream.get() + 1;
        self.last_stream.set(stream);
        let (sender, receiver) = mpsc::unbounded_channel();
        let sends = Arc::new(AtomicU32::new(0));
        let pending = Pending { caller, call: call.clone(), parts: sender, sends: sends.clone(), begun: false };
        self.link.do_send(Open(stream, pending));
        let mut parts = Parts { link: self.link.clone(), stream, receiver };
        let first = tokio::time::timeout(call.patience, parts.receiver.recv()).await.ok().flatten();
        let sends = sends.load(Ordering::Relaxed);
        let Some(first) = first else {
            parts.receiver.close();
            return (refusal(call.gave_up(sends > 0, &self.search.cause())), parts);
        };
        match (sends > 1 && call.writes()).then(|| codec::decode(&first.response)) {
            Some(Ok(Response::Refused(refused))) => (refusal(call.refused_again(refused)), parts),
            _ => (first, parts),
        }
    }

    /// For the agent's own requests, whose responses have one part.
    pub async fn ask(&self, caller: Identity, ask: Ask) -> Result<Response, Refusal> {
        let call = Call { id: RequestId(Uuid::new_v4()), trace: None, patience: OWN_PATIENCE, ask };
        match codec::decode(&self.call(caller, Box::new(call)).await.0.response) {
            Ok(Response::Refused(refusal)) => Err(refusal),
            response => response.map_err(|error| RefusalCode::Internal.because(error.to_string())),
        }
    }
}

pub fn refusal(refusal: Refusal) -> Part {
    Part { last: true, response: codec::encode(&Response::Refused(refusal)).into() }
}

impl Parts {
    /// `None` if the leader was lost.
    pub async fn next(&mut self) -> Option<Part> {
        self.link.do_send(Taken(self.stream));
        self.receiver.recv().await
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.link.do_send(Close(self.stream));
    }
}
