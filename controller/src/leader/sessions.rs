//! The agents that are connected.

use std::{collections::HashMap, time::Duration};

use berth_model::{Batch, Event, Lineage, NodeId, Order, Record, Span};
use berth_protocol::link::Welcome;
use berth_scheduler::State;
use tokio::sync::mpsc;

use super::round::Round;

const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(300);
/// The interval grows with the cluster, so that heartbeats stay below about 3,000 a second.
const SESSIONS_PER_STEP: usize = 1000;

/// After a failover this many agents return at once, and the others one by one.
const RETURNING_AT_ONCE: u64 = 500;
const RETURN_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(u64);

/// A session's first message is a welcome. When the channel closes, the session is over.
pub enum Outgoing {
    Welcome(Box<Welcome>),
    Order(Order),
}

struct Session {
    node: Option<NodeId>,
    outbox: mpsc::UnboundedSender<Outgoing>,
    welcome: Option<Box<Welcome>>,
}

pub struct Sessions {
    lineage: Lineage,
    term: u64,
    opened: u64,
    sessions: HashMap<SessionId, Session>,
    holders: HashMap<NodeId, SessionId>,
    unwelcomed: Vec<SessionId>,
}

impl Sessions {
    pub fn new(lineage: Lineage, term: u64) -> Sessions {
        Sessions { lineage, term, opened: 0, sessions: HashMap::new(), holders: HashMap::new(), unwelcomed: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.sessions.len()
    }

    /// Ends the node's earlier session, whose connection may have died unnoticed.
    pub fn open(&mut self, node: Option<NodeId>, outbox: mpsc::UnboundedSender<Outgoing>) -> SessionId {
        self.opened += 1;
        let session = SessionId(self.opened);
        self.sessions.insert(session, Session { node, outbox, welcome: None });
        self.unwelcomed.push(session);
        if let Some(earlier) = node.and_then(|node| self.holders.insert(node, session)) {
            self.sessions.remove(&earlier);
        }
        session
    }

    /// Returns the node that is now without an agent.
    pub fn close(&mut self, session: SessionId) -> Option<NodeId> {
        let node = self.sessions.remove(&session)?.node?;
        self.holders.remove(&node);
        Some(node)
    }

    pub fn node_of(&self, session: SessionId) -> Option<NodeId> {
        self.sessions.get(&session)?.node
    }

    pub fn order(&self, node: NodeId, order: Order, round: &mut Round) {
        if let Some(holder) = self.holders.get(&node) {
            round.to_agents.push((self.sessions[holder].outbox.clone(), Outgoing::Order(order)));
        }
    }

    /// Welcomes the new sessions, and again those whose welcome the batch has changed. Ends those of removed nodes.
    pub fn welcome(&mut self, state: &State, batch: &Batch, round: &mut Round) {
        let mut affected = std::mem::take(&mut self.unwelcomed);
        for event in &batch.events {
            match event {
                Event::Put(Record::Config(_)) => affected.extend(self.sessions.keys()),
                Event::Put(Record::Node(node)) => affected.extend(self.holders.get(&node.id)),
                _ => {}
            }
        }
        // Counting the nodes too gives the first agents to return after a failover the patience that the rush needs.
        let expected = self.sessions.len().max(state.config().nodes.len());
        let heartbeat = SHORTEST_HEARTBEAT * (1 + expected / SESSIONS_PER_STEP) as u32;
        for id in affected {
            let Some(session) = self.sessions.get_mut(&id) else { continue };
            let node = session.node.map(|node| state.node(node));
            if node.is_some_and(|node| node.removed) {
                self.close(id);
                continue;
            }
            let turn = return_after(id.0 % expected as u64, state.config().agent_timeout);
            let (heartbeat, return_after) = (session.welcome.as_ref())
                .map_or((heartbeat, turn), |earlier| (earlier.heartbeat, earlier.return_after));
            let welcome = Box::new(Welcome {
                lineage: self.lineage,
                term: self.term,
                cluster_name: state.config().cluster_name.clone(),
                config: state.config().agent.clone(),
                node: node.map(|node| node.def.clone()),
                heartbeat,
                return_after,
            });
            if session.welcome.replace(welcome.clone()).as_ref() != Some(&welcome) {
                round.to_agents.push((session.outbox.clone(), Outgoing::Welcome(welcome)));
            }
        }
    }
}

/// No agent waits so long that its node could be marked down meanwhile.
fn return_after(place: u64, agent_timeout: Span) -> Duration {
    let turn = RETURN_INTERVAL * place.saturating_sub(RETURNING_AT_ONCE) as u32;
    if agent_timeout == Span::ZERO { turn } else { turn.min(agent_timeout.duration() / 3) }
}

#[test]
fn agents_return_in_turn_and_well_within_the_timeout() {
    let wait = |place, timeout| return_after(place, Span::seconds(timeout)).as_millis();
    assert_eq!([wait(499, 300), wait(9500, 300), wait(40_000, 30), wait(40_000, 0)], [0, 9000, 10_000, 39_500]);
}
