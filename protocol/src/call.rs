//! What a command asks of the leader, and what comes back.

use std::time::Duration;

use berth_model::{Answer, Command, Query, Refusal, Reply, RequestId, TraceContext};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Admin, ClusterStatus};

pub const MAX_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// The same in every retry, so any call may be sent again.
    pub id: RequestId,
    pub trace: Option<TraceContext>,
    /// How long the caller waits for the response to begin. When it is up, the agent sends [`Call::gave_up`].
    #[serde(deserialize_with = "bounded_patience")]
    pub patience: Duration,
    pub ask: Ask,
}

/// Any user can send a call, and daemons add its patience to an instant.
fn bounded_patience<'de, D: Deserializer<'de>>(source: D) -> Result<Duration, D::Error> {
    Ok(Duration::deserialize(source)?.min(MAX_PATIENCE))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ask {
    Command(Command),
    Query(Query),
    Admin(Admin),
}

/// A call gets any number of `Part`s or `Data`, and then one of the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Response {
    /// The next rows of a listing of jobs. The answer itself holds the last of them.
    Part(Answer),
    /// The next bytes of a backup.
    Data(Bytes),
    Refused(Refusal),
    Reply(Reply),
    Answer(Answer),
    Status(ClusterStatus),
}

impl Response {
    pub fn is_last(&self) -> bool {
        !matches!(self, Response::Part(_) | Response::Data(_))
    }
}

impl Call {
    /// The refusal for a call whose patience ran out. `delivered` says whether it may have reached a leader.
    pub fn gave_up(&self, delivered: bool, cause: &str) -> Refusal {
        use berth_model::RefusalCode::{TimedOut, Unavailable};
        if delivered && self.writes() {
            TimedOut.because(format!("{cause}; the request may still take effect, so check before repeating it"))
        } else {
            Unavailable.because(cause)
        }
    }

    /// What a refusal means for a call that was sent more than once. A try that was turned away before anyone looked
    /// for its receipt says nothing of the tries before it.
    pub fn refused_again(&self, refusal: Refusal) -> Refusal {
        use berth_model::RefusalCode::{LimitReached, Unavailable};
        let in_doubt = self.writes() && matches!(refusal.code, Unavailable | LimitReached);
        if in_doubt { self.gave_up(true, &refusal.detail) } else { refusal }
    }

    pub fn writes(&self) -> bool {
        !matches!(self.ask, Ask::Query(_) | Ask::Admin(Admin::Status | Admin::Backup))
    }
}
