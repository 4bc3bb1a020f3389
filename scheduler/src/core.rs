//! The leader's decisions, as functions of the state, the time and an input.

use std::sync::Arc;

use berth_model::{
    Archive, Batch, Command, Identity, NodeId, Query, Receipt, Record, Refusal, RefusalCode, Registration, Reply,
    Report, Request, Time,
};

use crate::ledger::Ledger;
use crate::node::{self, Links};
use crate::planner::Planner;
use crate::purge::Purger;
use crate::{Effect, Gauges, State, View, configure, job, policy, reservation, why};

/// One leadership's working state. It includes decisions that are not committed yet, so if a batch fails to commit,
/// the whole `Core` must be dropped.
///
/// A `now` that is earlier than one given before, or than the log's clock, counts as that later time.
pub struct Core {
    ledger: Ledger,
    links: Links,
    purger: Purger,
    planner: Planner,
}

impl Core {
    pub fn new(state: State, now: Time) -> Core {
        let mut ledger = Ledger::new(state, now);
        Core {
            links: Links::new(&ledger),
            purger: Purger::new(&mut ledger),
            planner: Planner::new(&mut ledger),
            ledger,
        }
    }

    pub fn state(&self) -> &State {
        &self.ledger.state
    }

    /// Turns [`Effect::Waiting`] on.
    pub fn watch_reasons(&mut self) {
        self.planner.announced.get_or_insert_default();
    }

    /// Has every event decided by a fresh plan, however long that takes. Queries then show no planned starts.
    pub fn plan_exhaustively(&mut self) {
        self.planner.exhaustive = true;
    }

    /// Authorizes and carries out a command. A request that has taken effect before gets its first reply again.
    pub fn execute(&mut self, now: Time, request: &Request, archive: &dyn Archive) -> Result<Reply, Refusal> {
        self.ledger.advance_to(now);
        if let Some(receipt) = self.ledger.state.receipts.get(&request.id) {
            let stolen = || RefusalCode::InvalidArgument.because("the request id is another user's");
            return (receipt.uid == request.caller.uid).then(|| receipt.reply.clone()).ok_or_else(stolen);
        }
        // The command must not meet a reservation or a job whose time has already come.
        self.purge(now);
        let reply = self.dispatch(request, archive)?;
        if !matches!(reply, Reply::WouldStart(_) | Reply::WouldReserve(_)) {
            let receipt =
                Receipt { request: request.id, uid: request.caller.uid, at: self.ledger.now, reply: reply.clone() };
            self.ledger.put(Record::Receipt(Arc::new(receipt)));
        }
        Ok(reply)
    }

    /// A compute agent has connected. The node's orders are given anew.
    pub fn register(&mut self, now: Time, registration: Registration) -> Result<NodeId, Refusal> {
        self.ledger.advance_to(now);
        self.links.register(&mut self.ledger, registration)
    }

    /// No job is placed on the node until its agent is back, and it goes down if that takes `SlurmdTimeout`.
    pub fn disconnected(&mut self, now: Time, node: NodeId) {
        self.ledger.advance_to(now);
        self.links.disconnect(&self.ledger, node);
    }

    pub fn report(&mut self, now: Time, node: NodeId, report: Report) {
        self.ledger.advance_to(now);
        self.links.hear(&mut self.ledger, node, report);
    }

    /// The purge pass.
    pub fn purge(&mut self, now: Time) {
        self.ledger.advance_to(now);
        self.links.judge_silent_nodes(&mut self.ledger);
        self.purger.pass(&mut self.ledger);
    }

    /// The scheduling pass.
    pub fn schedule(&mut self, now: Time) {
        self.purge(now);
        let unready = self.links.unready(&self.ledger.state);
        self.planner.pass(&mut self.ledger, unready);
        // The jobs that have just started stop their reservations' idle clocks in the same batch.
        self.purger.pass(&mut self.ledger);
    }

    /// When the passes must next run if no input comes. It is the present while a long queue is being replanned.
    pub fn next_deadline(&self) -> Option<Time> {
        let planner = self.planner.next_deadline(&self.ledger);
        Some(self.purger.next_deadline(&self.ledger).min(self.links.next_deadline()).min(planner))
            .filter(|&at| at != Time::NEVER)
    }

    /// Takes all that was decided since the last cut. The effects wait until the batch is committed.
    pub fn cut(&mut self) -> (Batch, Vec<Effect>) {
        self.ledger.cut()
    }

    /// A snapshot that can answer the query on any thread.
    pub fn view(&mut self, now: Time, caller: Identity, query: Query) -> View {
        self.ledger.advance_to(now);
        let diagnosis = match &query {
            Query::WhyJob(reference) => why::diagnose(&mut self.ledger, &mut self.planner, reference),
            _ => None,
        };
        let (state, now, connected) = (self.ledger.state.clone(), self.ledger.now, self.links.connected.clone());
        View {
            state,
            now,
            connected,
            verdicts: self.planner.verdicts().clone(),
            diagnosis,
            caller,
            query,
            unlisted: None,
        }
    }

    pub fn gauges(&self) -> Gauges {
        Gauges::of(&self.ledger.state, &self.links.connected, &self.planner)
    }

    fn dispatch(&mut self, request: &Request, archive: &dyn Archive) -> Result<Reply, Refusal> {
        let (ledger, planner, caller) = (&mut self.ledger, &mut self.planner, &request.caller);
        let done = |()| Reply::Done { warnings: Vec::new() };
        match &request.command {
            Command::Submit(submission) => job::submit(ledger, planner, archive, request, submission),
            Command::TestSubmit(submission) => job::forecast(ledger, planner, archive, request, submission),
            Command::Jobs(filter, action) => Ok(job::act(ledger, archive, caller, filter, action)),
            Command::UpdateNodes { names, update } => {
                for (node, attempt) in node::update(ledger, caller, names, update)? {
                    self.links.abandon(ledger, node, attempt);
                }
                names
                    .iter()
                    .filter_map(|name| ledger.state.node_named(name))
                    .for_each(|node| self.links.start_timeout(ledger, node.id));
                Ok(done(()))
            }
            Command::DeleteNodes(names) => node::delete(ledger, caller, names).map(done),
            Command::CreateReservation { edit, test_only } => {
                reservation::create(ledger, planner, request, edit, *test_only)
            }
            Command::UpdateReservation { edit, test_only } => {
                reservation::update(ledger, planner, caller, edit, *test_only)
            }
            Command::DeleteReservation(name) => reservation::delete(ledger, caller, name).map(done),
            Command::Configure(config) => {
                configure::configure(ledger, caller, config).map(|warnings| Reply::Done { warnings })
            }
            Command::PutPartition { partition, as_read } => {
                configure::put_partition(ledger, caller, partition, as_read.as_deref()).map(done)
            }
            Command::Accounting(edits) => policy::edit(ledger, caller, edits).map(|warnings| Reply::Done { warnings }),
            Command::DeletePartition(name) => configure::delete_partition(ledger, caller, name).map(done),
        }
    }
}
