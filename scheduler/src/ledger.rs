//! The working state, and the one way to change it.
//!
//! Every change is remembered three times over: for the next log entry, for the purge pass and for the planner.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use berth_model::{
    Batch, Counters, Event, Happening, Job, JobId, Key, Node, NodeId, Note, Order, Record, Reservation, Subject, Time,
};

use crate::timeline::Calendar;
use crate::{Effect, State};

pub struct Ledger {
    pub state: State,
    /// The reservations of `state`, by node and licence.
    pub calendar: Calendar,
    pub now: Time,
    /// Records that the purge pass has yet to look at.
    pub untended: BTreeSet<Key>,
    /// Records that the planner has yet to look at.
    pub unplanned: BTreeSet<Key>,
    unlogged: BTreeSet<Key>,
    filings: Vec<Event>,
    effects: Vec<Effect>,
}

impl Ledger {
    pub fn new(state: State, now: Time) -> Ledger {
        Ledger {
            calendar: Calendar::of(&state),
            now: now.max(state.clock()),
            state,
            untended: BTreeSet::new(),
            unplanned: BTreeSet::new(),
            unlogged: BTreeSet::new(),
            filings: Vec::new(),
            effects: Vec::new(),
        }
    }

    /// A ledger to try something out on, and then drop.
    pub fn scratch(&self) -> Ledger {
        Ledger { state: self.state.clone(), calendar: self.calendar.clone(), ..Ledger::new(State::default(), self.now) }
    }

    pub fn advance_to(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    pub fn put(&mut self, record: Record) {
        let key = record.key();
        self.state.put(record);
        self.changed(key);
    }

    pub fn remove(&mut self, key: Key) {
        self.state.remove(&key);
        self.changed(key);
    }

    pub fn put_job(&mut self, job: Job) {
        self.put(Record::Job(Arc::new(job)));
    }

    pub fn put_node(&mut self, node: Node) {
        self.put(Record::Node(Arc::new(node)));
    }

    pub fn put_reservation(&mut self, reservation: Reservation) {
        self.put(Record::Reservation(Arc::new(reservation)));
    }

    /// A copy of a job that is known to exist, to change and put back.
    pub fn job(&self, id: JobId) -> Job {
        Job::clone(&self.state.jobs[&id])
    }

    pub fn node(&self, id: NodeId) -> Node {
        Node::clone(self.state.node(id))
    }

    pub fn counters(&mut self) -> &mut Counters {
        self.unlogged.insert(Key::Counters);
        &mut self.state.counters
    }

    pub fn next_job_id(&self) -> JobId {
        JobId(self.state.counters.last_job.0 + 1).max(self.state.config().first_job_id)
    }

    pub fn mint_job_id(&mut self) -> JobId {
        self.counters().last_job = self.next_job_id();
        self.state.counters.last_job
    }

    /// Has the passes look again at a record whose circumstances have changed.
    pub fn wake(&mut self, key: Key) {
        self.unplanned.insert(key.clone());
        self.untended.insert(key);
    }

    pub fn note(&mut self, subject: Subject, happening: Happening) {
        self.note_at(self.now, subject, happening);
    }

    pub fn note_at(&mut self, at: Time, subject: Subject, happening: Happening) {
        self.counters().last_note += 1;
        self.file(Event::Note(Arc::new(Note { sequence: self.state.counters.last_note, at, subject, happening })));
    }

    pub fn remark(&mut self, subject: Subject, words: impl Into<String>) {
        self.note(subject, Happening::Changed(words.into()));
    }

    /// Logs an event that is not part of the live state.
    pub fn file(&mut self, event: Event) {
        self.filings.push(event);
    }

    pub fn cause(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn order(&mut self, node: NodeId, order: Order) {
        self.cause(Effect::Order { node, order });
    }

    /// Takes back the launches for a node that have not left yet.
    pub fn withdraw_launches(&mut self, node: NodeId) {
        self.effects
            .retain(|effect| !matches!(effect, Effect::Order { node: to, order: Order::Launch(_) } if *to == node));
    }

    pub fn is_unlogged(&self, key: &Key) -> bool {
        self.unlogged.contains(key)
    }

    /// Takes all that was decided since the last cut. A record that changed many times is logged once.
    pub fn cut(&mut self) -> (Batch, Vec<Effect>) {
        if !self.unlogged.is_empty() || !self.filings.is_empty() {
            self.counters().clock = self.now;
        }
        let records = mem::take(&mut self.unlogged).into_iter();
        let records = records.map(|key| self.state.record(&key).map_or(Event::Remove(key), Event::Put));
        (Batch { events: records.chain(self.filings.drain(..)).collect() }, mem::take(&mut self.effects))
    }

    fn changed(&mut self, key: Key) {
        match key {
            Key::Config => self.calendar = Calendar::of(&self.state),
            Key::Reservation(id) => self.calendar.update(id, &self.state),
            _ => {}
        }
        self.unlogged.insert(key.clone());
        self.wake(key);
    }
}
