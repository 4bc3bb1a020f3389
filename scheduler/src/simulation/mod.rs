//! The real core on a virtual clock, with modelled agents and a store in memory. It runs `berth simulate` and the tests.

mod agents;
mod replay;
mod store;

pub use agents::{Agents, Script};
pub use replay::{Figures, Replay, ReservationCost, TraceJob};
pub use store::MemoryStore;

use berth_model::{Answer, ClusterConfig, Command, Identity, NodeId, Query, Refusal, Reply, Request, RequestId, Time};

use crate::{Core, Effect, State};

pub struct VirtualCluster {
    pub core: Core,
    pub store: MemoryStore,
    pub agents: Agents,
    /// The effects that are not orders, for whoever wants to look.
    pub side_effects: Vec<Effect>,
    now: Time,
    requests: u128,
}

impl VirtualCluster {
    /// A cluster whose agents have all registered.
    pub fn new(config: ClusterConfig, now: Time) -> Result<VirtualCluster, Refusal> {
        let (core, store, agents) = (Core::new(State::default(), now), MemoryStore::default(), Agents::default());
        let mut cluster = VirtualCluster { core, store, agents, side_effects: Vec::new(), now, requests: 0 };
        cluster.execute(&Identity::root(), Command::Configure(Box::new(config)))?;
        cluster.connect_all();
        Ok(cluster)
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// The passes run at the next [`settle`](Self::settle).
    pub fn execute(&mut self, caller: &Identity, command: Command) -> Result<Reply, Refusal> {
        self.requests += 1;
        let request = Request {
            id: RequestId(uuid::Uuid::from_u128(self.requests)),
            caller: caller.clone(),
            trace: None,
            command,
        };
        self.core.execute(self.now, &request, &self.store)
    }

    pub fn query(&mut self, caller: &Identity, query: Query) -> Result<Answer, Refusal> {
        self.settle();
        self.core.view(self.now, caller.clone(), query).answer(&self.store)
    }

    /// Runs agents and passes until nothing more happens at this instant.
    pub fn settle(&mut self) {
        loop {
            while self.exchange() {}
            self.core.schedule(self.now);
            if !self.exchange() && self.core.next_deadline().is_none_or(|deadline| deadline > self.now) {
                return;
            }
        }
    }

    /// When something next happens by itself.
    pub fn next_event(&self) -> Time {
        self.core.next_deadline().unwrap_or(Time::NEVER).min(self.agents.next_event())
    }

    /// Moves the clock without running anything, as in an outage of the controllers.
    pub fn jump_to(&mut self, time: Time) {
        self.now = self.now.max(time);
    }

    pub fn run_until(&mut self, time: Time) {
        self.settle();
        while self.now < time {
            self.jump_to(self.next_event().min(time));
            self.settle();
        }
    }

    /// A new leader takes over from what is committed.
    pub fn change_leader(&mut self) {
        self.core = Core::new(self.store.records().collect(), self.now);
        self.connect_all();
    }

    pub fn connect(&mut self, node: NodeId) {
        let registration = self.agents.connect(self.core.state().node(node), self.now);
        self.core.register(self.now, registration).expect("the node is in the cluster");
    }

    pub fn disconnect(&mut self, node: NodeId) {
        self.agents.disconnect(node);
        self.core.disconnected(self.now, node);
    }

    fn connect_all(&mut self) {
        let nodes = self.core.state().present_nodes().map(|node| node.id);
        let reachable: Vec<NodeId> = nodes.filter(|&node| self.agents.is_reachable(node)).collect();
        reachable.into_iter().for_each(|node| self.connect(node));
    }

    /// Commits, hands out the orders and takes in the reports. Returns whether there were any reports.
    pub fn exchange(&mut self) -> bool {
        let (batch, effects) = self.core.cut();
        self.store.apply(batch);
        for effect in effects {
            match effect {
                Effect::Order { node, order } => self.agents.obey(node, order, self.now),
                other => self.side_effects.push(other),
            }
        }
        let reports = self.agents.reports(self.now);
        let any = !reports.is_empty();
        reports.into_iter().for_each(|(node, report)| self.core.report(self.now, node, report));
        any
    }
}
