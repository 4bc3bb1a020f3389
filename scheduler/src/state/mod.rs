//! The live records, with indexes. A clone shares nearly everything, so queries can take one to another thread.

mod job_indexes;

use std::sync::{Arc, OnceLock};

use berth_model::text::{hostlist, time};
use berth_model::{
    ClusterConfig, Counters, Identity, Job, JobId, JobSpec, JobState, Key, Node, NodeId, NodeSet, Occurrence, Receipt,
    Record, RequestId, Reservation, ReservationId, Time,
};
use imbl::OrdMap;
use jiff::tz::TimeZone;

use crate::inventory::Inventory;
use crate::policy::{Accounts, Standings, Tally, limits};
use job_indexes::JobIndexes;

#[derive(Clone)]
pub struct State {
    pub(crate) counters: Counters,
    config: Arc<ClusterConfig>,
    pub(crate) zone: TimeZone,
    pub(crate) nodes: OrdMap<NodeId, Arc<Node>>,
    pub(crate) jobs: OrdMap<JobId, Arc<Job>>,
    pub(crate) reservations: OrdMap<ReservationId, Arc<Reservation>>,
    pub(crate) occurrences: OrdMap<ReservationId, Arc<Occurrence>>,
    pub(crate) receipts: OrdMap<RequestId, Arc<Receipt>>,
    pub(crate) accounts: Accounts,

    pub(crate) standings: Arc<Standings>,
    pub(crate) tally: Tally,
    pub(crate) in_service: NodeSet,
    pub(crate) unfinished_jobs: usize,
    inventory: OnceLock<Arc<Inventory>>,
    latest_parts: OrdMap<u32, (Arc<Identity>, Arc<JobSpec>)>,
    node_names: OrdMap<String, NodeId>,
    reservation_names: OrdMap<String, ReservationId>,
    index: JobIndexes,
}

fn share<T: PartialEq>(known: &mut Arc<T>, new: &mut Arc<T>) {
    if known == new { new.clone_from(known) } else { known.clone_from(new) }
}

impl Default for State {
    fn default() -> State {
        State {
            counters: Counters::default(),
            config: Arc::default(),
            zone: TimeZone::UTC,
            nodes: OrdMap::new(),
            jobs: OrdMap::new(),
            reservations: OrdMap::new(),
            occurrences: OrdMap::new(),
            receipts: OrdMap::new(),
            accounts: Accounts::default(),
            standings: Arc::default(),
            tally: Tally::default(),
            in_service: NodeSet::default(),
            unfinished_jobs: 0,
            inventory: OnceLock::new(),
            latest_parts: OrdMap::new(),
            node_names: OrdMap::new(),
            reservation_names: OrdMap::new(),
            index: JobIndexes::default(),
        }
    }
}

impl FromIterator<Record> for State {
    fn from_iter<I: IntoIterator<Item = Record>>(records: I) -> State {
        let mut state = State::default();
        records.into_iter().for_each(|record| state.load(record));
        state
    }
}

impl State {
    /// Takes in a stored record.
    pub fn load(&mut self, mut record: Record) {
        if let Record::Job(job) = &mut record
            && let Some(job) = Arc::get_mut(job)
        {
            self.share_parts(job);
        }
        self.put(record);
    }

    /// Has a new job point at the owner and the spec of its user's previous one, where they are the same.
    pub(crate) fn share_parts(&mut self, job: &mut Job) {
        let latest = || (job.owner.clone(), job.spec.clone());
        let (owner, spec) = self.latest_parts.entry(job.owner.uid).or_insert_with(latest);
        share(owner, &mut job.owner);
        share(spec, &mut job.spec);
    }

    pub fn all_jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.values()
    }

    pub fn all_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.values()
    }

    pub fn config(&self) -> &Arc<ClusterConfig> {
        &self.config
    }

    /// Whether a cluster definition has ever been applied.
    pub fn is_configured(&self) -> bool {
        self.configured_at() != Time::EPOCH
    }

    /// When the whole definition was last replaced.
    pub fn configured_at(&self) -> Time {
        self.counters.configured
    }

    pub fn is_admin(&self, caller: &Identity) -> bool {
        crate::access::is_admin(self, caller)
    }

    /// Whether this request has taken effect before.
    pub fn has_answered(&self, request: RequestId) -> bool {
        self.receipts.contains_key(&request)
    }

    /// The time of the latest logged decision.
    pub fn clock(&self) -> Time {
        self.counters.clock
    }

    pub fn job(&self, id: JobId) -> Option<&Arc<Job>> {
        self.jobs.get(&id)
    }

    pub fn node(&self, id: NodeId) -> &Arc<Node> {
        &self.nodes[&id]
    }

    pub fn node_named(&self, name: &str) -> Option<&Arc<Node>> {
        self.node_ever_named(name).filter(|node| !node.removed)
    }

    pub(crate) fn node_ever_named(&self, name: &str) -> Option<&Arc<Node>> {
        self.node_names.get(name).map(|&id| self.node(id))
    }

    pub(crate) fn present_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.values().filter(|node| !node.removed)
    }

    pub(crate) fn inventory(&self) -> &Arc<Inventory> {
        self.inventory.get_or_init(|| Arc::new(Inventory::of(self)))
    }

    pub fn reservation_named(&self, name: &str) -> Option<&Arc<Reservation>> {
        self.reservation_names.get(name).map(|id| &self.reservations[id])
    }

    pub(crate) fn state_of(&self, job: &Job) -> JobState {
        job.state(self.config.agent.has_hooks())
    }

    pub(crate) fn host_list(&self, nodes: impl IntoIterator<Item = NodeId>) -> String {
        let inventory = self.inventory();
        hostlist::compress(nodes.into_iter().map(|node| &inventory.def(node).name))
    }

    /// A time as messages show it, in the cluster's zone.
    pub(crate) fn show(&self, at: Time) -> String {
        time::iso(at, &self.zone).to_string()
    }

    pub(crate) fn record(&self, key: &Key) -> Option<Record> {
        match key {
            Key::Counters => Some(Record::Counters(self.counters)),
            Key::Config => Some(Record::Config(self.config.clone())),
            Key::Node(id) => self.nodes.get(id).cloned().map(Record::Node),
            Key::Job(id) => self.jobs.get(id).cloned().map(Record::Job),
            Key::Reservation(id) => self.reservations.get(id).cloned().map(Record::Reservation),
            Key::Occurrence(id) => self.occurrences.get(id).cloned().map(Record::Occurrence),
            Key::Receipt(id) => self.receipts.get(id).cloned().map(Record::Receipt),
            Key::Association(account, user) => {
                self.accounts.get(account, user.as_deref()).cloned().map(Record::Association)
            }
            Key::User(name) => self.accounts.users.get(name).cloned().map(Record::User),
            Key::Qos(name) => self.accounts.qos.get(name).cloned().map(Record::Qos),
            Key::Consumption(account, user) => {
                self.accounts.consumption.get(&(account.clone(), user.clone())).cloned().map(Record::Consumption)
            }
        }
    }

    pub(crate) fn put(&mut self, record: Record) {
        match record {
            Record::Counters(counters) => self.counters = counters,
            Record::Config(config) => {
                // The zone was checked when it was configured, and its rules are in the binary.
                self.zone = TimeZone::get(&config.time_zone).expect("the cluster's time zone is known");
                (self.config, self.inventory) = (config, OnceLock::new());
                self.tally = Tally::default();
                let enforced = limits::are_enforced(self);
                for job in self.jobs.values().take_while(|_| enforced).filter(|job| !job.is_finished()) {
                    self.tally.count(&self.accounts, &self.config, [None, Some(job)]);
                }
            }
            Record::Node(node) => {
                self.in_service.set(node.id, node.in_service());
                let old = self.nodes.insert(node.id, node.clone());
                if old.is_none_or(|old| old.def != node.def || old.removed != node.removed) {
                    self.node_names.insert(node.def.name.clone(), node.id);
                    self.inventory = OnceLock::new();
                }
            }
            Record::Job(job) => {
                let old = self.jobs.insert(job.id, job.clone());
                self.index_job(job.id, [old.as_deref(), Some(&job)]);
            }
            Record::Reservation(reservation) => {
                self.reservation_names.insert(reservation.name.clone(), reservation.id);
                self.reservations.insert(reservation.id, reservation);
            }
            Record::Occurrence(occurrence) => drop(self.occurrences.insert(occurrence.reservation, occurrence)),
            Record::Receipt(receipt) => drop(self.receipts.insert(receipt.request, receipt)),
            Record::Association(association) => {
                let account = association.account.clone();
                self.regraft(&account, |accounts| accounts.put(association));
            }
            Record::User(user) => drop(self.accounts.users.insert(user.name.clone(), user)),
            Record::Qos(qos) => drop(self.accounts.qos.insert(qos.name.clone(), qos)),
            Record::Consumption(used) => {
                drop(self.accounts.consumption.insert((used.account.clone(), used.user.clone()), used))
            }
        }
    }

    pub(crate) fn remove(&mut self, key: &Key) {
        match key {
            Key::Counters | Key::Config | Key::Node(_) => unreachable!("{key:?} is never removed"),
            Key::Job(id) => {
                let old = self.jobs.remove(id);
                self.index_job(*id, [old.as_deref(), None]);
            }
            Key::Reservation(id) => {
                if let Some(old) = self.reservations.remove(id) {
                    self.reservation_names.remove(&old.name);
                }
            }
            Key::Occurrence(id) => drop(self.occurrences.remove(id)),
            Key::Receipt(id) => drop(self.receipts.remove(id)),
            Key::Association(account, user) => {
                self.regraft(account, |accounts| accounts.remove(account, user.as_deref()))
            }
            Key::User(name) => drop(self.accounts.users.remove(name)),
            Key::Qos(name) => drop(self.accounts.qos.remove(name)),
            Key::Consumption(account, user) => drop(self.accounts.consumption.remove(&(account.clone(), user.clone()))),
        }
    }

    /// Makes a change after which the account may have other accounts above it.
    fn regraft(&mut self, account: &str, change: impl FnOnce(&mut Accounts)) {
        self.tally.carry_up(&self.accounts, account, false);
        change(&mut self.accounts);
        self.tally.carry_up(&self.accounts, account, true);
    }

    fn index_job(&mut self, id: JobId, change: [Option<&Job>; 2]) {
        let unfinished = change.map(|job| job.filter(|job| !job.is_finished()));
        self.unfinished_jobs =
            self.unfinished_jobs + usize::from(unfinished[1].is_some()) - usize::from(unfinished[0].is_some());
        if limits::are_enforced(self) {
            self.tally.count(&self.accounts, &self.config, unfinished);
        }
        self.index.update(id, change);
    }
}
