//! A compute host and its connection, which delivers in order and may be cut at any point.

use std::collections::{BTreeMap, HashSet, VecDeque};

use berth_model::*;
use berth_scheduler::simulation::Agents;

use crate::snapshot::sum;

#[derive(Clone)]
pub enum Upward {
    Register(Box<Registration>),
    Report(Box<Report>),
}

#[derive(Default)]
pub struct Connection {
    pub upward: VecDeque<Upward>,
    pub downward: VecDeque<Order>,
    /// The leader has taken in the registration, and sends its orders here.
    pub accepted: bool,
}

pub struct Host {
    pub node: Node,
    pub connection: Option<Connection>,
    /// The leader takes an agent to be connected until it notices otherwise.
    pub believed_connected: bool,
    pub agent: Agents,
    spool_id: u128,
    /// The attempts in the spool, with what each still takes of the host.
    pub spool: BTreeMap<AttemptId, Resources>,
    launched: HashSet<AttemptId>,
    /// The attempts whose script ran to a good end here.
    pub completed: HashSet<AttemptId>,
}

impl Host {
    pub fn new(node: Node, agent: Agents) -> Host {
        let (launched, completed) = Default::default();
        Host {
            node,
            connection: None,
            believed_connected: false,
            agent,
            spool_id: 0,
            spool: BTreeMap::new(),
            launched,
            completed,
        }
    }

    pub fn connect(&mut self, now: Time) {
        self.run(now);
        let mut registration = self.agent.connect(&self.node, now);
        registration.info.spool = SpoolId(uuid::Uuid::from_u128(self.spool_id));
        self.connection =
            Some(Connection { upward: [Upward::Register(Box::new(registration))].into(), ..Connection::default() });
    }

    /// The host comes back with an empty disk.
    pub fn wipe(&mut self, now: Time) {
        (self.connection, self.spool_id) = (None, self.spool_id + 1);
        for attempt in std::mem::take(&mut self.spool).into_keys() {
            self.agent.obey(self.node.id, Order::Forget(attempt), now);
        }
    }

    pub fn obey(&mut self, order: Order, now: Time) {
        self.run(now);
        match &order {
            Order::Launch(launch) if launch.share.spool.0.as_u128() != self.spool_id => return,
            Order::Launch(launch) if !self.spool.contains_key(&launch.attempt) => {
                assert!(self.launched.insert(launch.attempt), "attempt {} starts twice", launch.attempt);
                self.spool.insert(launch.attempt, launch.share.resources);
                let taken = sum(self.spool.values().copied());
                assert!(self.node.def.capacity().covers(&taken), "{} runs {:?}", self.node.def.name, self.spool);
            }
            Order::Terminate { attempt, .. } => drop(self.spool.entry(*attempt).or_default()),
            Order::Forget(attempt) => {
                let taken = self.spool.remove(attempt).unwrap_or_default();
                assert_eq!(taken, Resources::NONE, "attempt {attempt} is forgotten while it runs");
            }
            _ => {}
        }
        self.agent.obey(self.node.id, order, now);
        self.run(now);
    }

    /// Lets the attempts go on. Without a connection their reports are lost.
    pub fn run(&mut self, now: Time) {
        for (_, report) in self.agent.reports(now) {
            if report.released.is_some() {
                self.spool.insert(report.attempt, Resources::NONE);
            }
            if matches!(report.ended, Some((_, Finish::Ran { outcome: Outcome::Completed, .. }))) {
                self.completed.insert(report.attempt);
            }
            if let Some(connection) = &mut self.connection {
                connection.upward.push_back(Upward::Report(Box::new(report)));
            }
        }
    }
}
