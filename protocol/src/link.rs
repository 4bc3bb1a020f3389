//! The connection from an agent to the leader.
//!
//! The agent sends a [`Hello`] and reads a [`Verdict`]. After a welcome, [`ToLeader`] and [`FromLeader`] flow until
//! either side closes. A controller that stops leading closes all its connections; the agent then finds the next leader
//! and sends its unanswered calls again.

use std::{sync::Arc, time::Duration};

use berth_model::{AgentConfig, Identity, Lineage, NodeDef, Order, Payload, Refusal, Registration, Report};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Call;

/// How many parts of one response may be on their way before the agent has asked for [`ToLeader::More`].
pub const PARTS_IN_FLIGHT: usize = 4;

/// A controller gives its verdict within this time, or is taken to be paused or cut off.
pub const VERDICT_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    /// The newest that this spool has seen.
    pub lineage: Option<Lineage>,
    /// `None` for a login host.
    pub registration: Option<Registration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    /// This is the leader, and it is at work on the hello. Another verdict follows within [`VERDICT_TIMEOUT`].
    Wait,
    Welcome(Box<Welcome>),
    /// With the leader's address, if this controller knows of one.
    NotLeader(Option<String>),
    /// Another cluster, an unknown node, or a name that another spool holds. Worth trying again after a pause.
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    pub lineage: Lineage,
    pub term: u64,
    pub cluster_name: String,
    pub config: AgentConfig,
    /// `None` for a login host.
    pub node: Option<NodeDef>,
    /// Each side sends something at least this often. It grows with the cluster.
    pub heartbeat: Duration,
    /// How long an agent that has lost this leader waits before it looks for the next, unless a command needs one.
    /// It differs between the agents of a large cluster, whose handshakes would otherwise crowd out the election.
    pub return_after: Duration,
}

impl Welcome {
    /// An agent that has heard nothing for this long looks for another leader.
    pub fn leader_silence(&self) -> Duration {
        self.heartbeat * 4
    }

    /// Longer, because a busy node does no harm by being slow.
    pub fn agent_silence(&self) -> Duration {
        self.heartbeat * 20
    }
}

/// Chosen by the agent, and not used twice on one connection.
pub type StreamId = u64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToLeader {
    Heartbeat,
    Call {
        stream: StreamId,
        caller: Identity,
        call: Box<Call>,
    },
    /// One part that was not the last has been written to the command, so there is room for another.
    More(StreamId),
    /// The command has gone. A write may take effect all the same.
    Cancel(StreamId),
    Report(Box<Report>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromLeader {
    Heartbeat,
    /// Something in the welcome has changed.
    Welcome(Box<Welcome>),
    /// `response` is an encoded [`Response`](crate::Response), which the agent writes to the command as one frame.
    Part {
        stream: StreamId,
        last: bool,
        response: Bytes,
    },
    /// A launch at position 0 comes with the job's payload.
    Order {
        order: Order,
        payload: Option<Arc<Payload>>,
    },
}
