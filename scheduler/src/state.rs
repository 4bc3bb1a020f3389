//! The live records, with indexes. A clone shares nearly everything, so queries can take one to another thread.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use berth_model::text::{hostlist, time};
use berth_model::{
    ClusterConfig, Condition, Counters, Identity, Job, JobId, JobRef, JobSpec, JobState, Key, Node, NodeId, NodeSet,
    Occurrence, Receipt, Record, RequestId, Reservation, ReservationId, Resources, Share, Time,
};
use imbl::{OrdMap, OrdSet};
use itertools::{EitherOrBoth, Itertools};
use jiff::tz::TimeZone;

use crate::inventory::Inventory;
use crate::policy::{Accounts, Standings, Tally, limits, preemption};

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
    on_node: JobIndex<NodeId>,
    tasks: JobIndex<JobId>,
    unfinished_tasks: JobIndex<JobId>,
    running_tasks: OrdMap<JobId, u32>,
    dependents: JobIndex<JobId>,
    namesakes: JobIndex<u64>,
    naming: JobIndex<String>,
    /// By reservation, and whether the job is placed.
    keepers: JobIndex<(ReservationId, bool)>,
    placed_in: JobIndex<ReservationId>,
    /// What the running keepers of each reservation hold of each node.
    kept_use: OrdMap<(ReservationId, NodeId), Resources>,
    license_holders: JobIndex<String>,
    completing: JobIndex<()>,
    /// Running jobs that have `--signal=R:`.
    guests: JobIndex<()>,
}

/// Jobs by some key, in the order of their ids.
#[derive(Clone)]
struct JobIndex<K>(OrdSet<(K, JobId)>);

impl<K: Ord + Clone> JobIndex<K> {
    fn new() -> JobIndex<K> {
        JobIndex(OrdSet::new())
    }

    fn get(&self, key: K) -> impl Iterator<Item = JobId> + '_ {
        self.0.range((key.clone(), JobId(0))..=(key, JobId(u64::MAX))).map(|(_, job)| *job)
    }

    /// Moves a job from the keys of its old record to those of its new one. `keys` must come sorted.
    fn update<'a, I: IntoIterator<Item = K>>(
        &mut self,
        id: JobId,
        change: [Option<&'a Job>; 2],
        keys: fn(&'a Job) -> I,
    ) {
        let [old, new] = change.map(|job| job.into_iter().flat_map(keys));
        for difference in old.merge_join_by(new, K::cmp) {
            match difference {
                EitherOrBoth::Left(key) => drop(self.0.remove(&(key, id))),
                EitherOrBoth::Right(key) => drop(self.0.insert((key, id))),
                EitherOrBoth::Both(..) => {}
            }
        }
    }
}

fn share<T: PartialEq>(known: &mut Arc<T>, new: &mut Arc<T>) {
    if known == new { new.clone_from(known) } else { known.clone_from(new) }
}

fn namesake_key(job: &Job) -> u64 {
    let mut hasher = DefaultHasher::new();
    (job.owner.uid, &job.spec.name).hash(&mut hasher);
    hasher.finish()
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
            on_node: JobIndex::new(),
            tasks: JobIndex::new(),
            unfinished_tasks: JobIndex::new(),
            running_tasks: OrdMap::new(),
            dependents: JobIndex::new(),
            namesakes: JobIndex::new(),
            naming: JobIndex::new(),
            keepers: JobIndex::new(),
            placed_in: JobIndex::new(),
            kept_use: OrdMap::new(),
            completing: JobIndex::new(),
            guests: JobIndex::new(),
            license_holders: JobIndex::new(),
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

    /// The jobs that hold something on the node.
    pub(crate) fn jobs_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Job>> {
        self.resolve(self.on_node.get(node))
    }

    /// The jobs that hold something.
    pub(crate) fn live_jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.resolve(self.on_node.0.iter().map(|(_, job)| *job).unique())
    }

    pub(crate) fn has_guests(&self) -> bool {
        !self.guests.0.is_empty()
    }

    pub(crate) fn completing_jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.resolve(self.completing.get(()))
    }

    /// The records that a reference names, finished ones included.
    pub(crate) fn jobs_matching<'a>(&'a self, reference: &'a JobRef) -> impl Iterator<Item = &'a Arc<Job>> {
        self.with_tasks(&self.tasks, reference)
    }

    pub(crate) fn unfinished_matching<'a>(&'a self, reference: &'a JobRef) -> impl Iterator<Item = &'a Arc<Job>> {
        self.with_tasks(&self.unfinished_tasks, reference).filter(|job| !job.is_finished())
    }

    pub(crate) fn running_tasks(&self, array: JobId) -> u32 {
        self.running_tasks.get(&array).copied().unwrap_or(0)
    }

    /// The pending jobs with a condition on this id.
    pub(crate) fn dependents(&self, id: JobId) -> impl Iterator<Item = JobId> {
        self.dependents.get(id)
    }

    /// The unfinished jobs with this one's owner and name, itself included.
    pub(crate) fn namesakes<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Arc<Job>> {
        let same = |other: &&Arc<Job>| other.owner.uid == job.owner.uid && other.spec.name == job.spec.name;
        self.resolve(self.namesakes.get(namesake_key(job))).filter(same)
    }

    /// The unfinished jobs that name a reservation.
    pub(crate) fn jobs_naming(&self, reservation: &str) -> impl Iterator<Item = &Arc<Job>> + use<'_> {
        self.resolve(self.naming.get(reservation.to_owned()))
    }

    /// The jobs that keep a reservation's occurrence alive.
    pub(crate) fn keepers(&self, reservation: ReservationId) -> impl Iterator<Item = &Arc<Job>> {
        self.running_keepers(reservation).chain(self.resolve(self.keepers.get((reservation, false))))
    }

    pub(crate) fn running_keepers(&self, reservation: ReservationId) -> impl Iterator<Item = &Arc<Job>> {
        self.resolve(self.keepers.get((reservation, true)))
    }

    /// What the running keepers hold, in node order.
    pub(crate) fn use_of(&self, reservation: ReservationId) -> impl Iterator<Item = (NodeId, Resources)> {
        let from_there = self.kept_use.range((reservation, NodeId(0))..);
        from_there.map_while(move |(&(id, node), &used)| (id == reservation).then_some((node, used)))
    }

    /// The running jobs that started in the reservation, perhaps in an earlier occurrence.
    pub(crate) fn jobs_placed_in(&self, reservation: ReservationId) -> impl Iterator<Item = &Arc<Job>> {
        self.resolve(self.placed_in.get(reservation))
    }

    /// The jobs that hold a licence, with how many.
    pub(crate) fn license_holders<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a Arc<Job>, u32)> {
        let count = move |job: &Job| {
            job.spec.shape.licenses.iter().filter(|license| license.name == name).map(|license| license.count).sum()
        };
        self.resolve(self.license_holders.get(name.to_owned())).map(move |job| (job, count(job)))
    }

    /// What each job holds of the node.
    pub(crate) fn shares_on(&self, node: NodeId) -> impl Iterator<Item = (&Arc<Job>, &Share)> {
        self.jobs_on(node).filter_map(move |job| {
            let run = job.live_run()?;
            Some((job, &run.shares[run.position(node)?]))
        })
    }

    pub(crate) fn host_list(&self, nodes: impl IntoIterator<Item = NodeId>) -> String {
        let inventory = self.inventory();
        hostlist::compress(nodes.into_iter().map(|node| &inventory.def(node).name))
    }

    /// A time as messages show it, in the cluster's zone.
    pub(crate) fn show(&self, at: Time) -> String {
        time::iso(at, &self.zone).to_string()
    }

    fn resolve(&self, ids: impl Iterator<Item = JobId>) -> impl Iterator<Item = &Arc<Job>> {
        ids.map(|id| &self.jobs[&id])
    }

    fn with_tasks<'a>(
        &'a self,
        index: &'a JobIndex<JobId>,
        reference: &'a JobRef,
    ) -> impl Iterator<Item = &'a Arc<Job>> {
        let others = self.resolve(index.get(reference.id).filter(|&id| id != reference.id));
        self.job(reference.id).into_iter().chain(others).filter(|job| job.matches(reference))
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

    fn count_kept_use(&mut self, live: [Option<&Job>; 2]) {
        let [old, new] = live.map(|job| {
            job.into_iter().flat_map(|job| {
                let shares = || job.run.iter().flat_map(|run| run.held_shares());
                job.keeps_alive.iter().flat_map(move |&id| shares().map(move |it| ((id, it.node), it.resources)))
            })
        });
        for change in old.merge_join_by(new, |old, new| old.0.cmp(&new.0)) {
            let (key, more) = match change {
                EitherOrBoth::Both(old, new) if old == new => continue,
                EitherOrBoth::Both((key, old), (_, new)) => (key, new - old),
                EitherOrBoth::Left((key, old)) => (key, Resources::NONE - old),
                EitherOrBoth::Right(new) => new,
            };
            match self.kept_use.get(&key).copied().unwrap_or_default() + more {
                Resources::NONE => self.kept_use.remove(&key),
                used => self.kept_use.insert(key, used),
            };
        }
    }

    fn index_job(&mut self, id: JobId, change: [Option<&Job>; 2]) {
        let array_id = |job: &Job| job.array.as_ref().map(|array| array.array_id);
        let unfinished = change.map(|job| job.filter(|job| !job.is_finished()));
        let pending = change.map(|job| job.filter(|job| job.is_pending()));
        self.unfinished_jobs =
            self.unfinished_jobs + usize::from(unfinished[1].is_some()) - usize::from(unfinished[0].is_some());
        if limits::are_enforced(self) {
            self.tally.count(&self.accounts, &self.config, unfinished);
        }
        self.tasks.update(id, change, array_id);
        self.unfinished_tasks.update(id, unfinished, array_id);
        self.on_node.update(id, change, |job| job.run.iter().flat_map(|run| run.held_shares()).map(|share| share.node));
        self.namesakes.update(id, unfinished, |job| Some(namesake_key(job)));
        self.naming.update(id, unfinished, |job| job.spec.reservations.iter().cloned().sorted().dedup());
        self.keepers.update(id, change, |job| job.keeps_alive.iter().map(|&id| (id, !job.is_pending())));
        let live = change.map(|job| job.filter(|job| job.live_run().is_some()));
        self.count_kept_use(live);
        self.license_holders
            .update(id, live, |job| job.spec.shape.licenses.iter().map(|license| license.name.clone()).sorted());
        self.placed_in.update(id, live, |job| job.run.as_ref()?.reservation.as_ref().map(|(id, _)| *id));
        self.guests.update(id, live, |job| preemption::may_be_guest(job).then_some(()));
        self.completing.update(id, unfinished, |job| job.end.as_ref().map(drop));
        self.dependents.update(id, pending, |job| {
            let parents = job.dependency.conditions.iter().filter_map(|condition| match condition {
                Condition::Job { job, failed: false, .. } => Some(job.id),
                _ => None,
            });
            parents.sorted().dedup()
        });
        let [was, is] = live.map(|job| job.and_then(array_id));
        if let (Some(array), None) | (None, Some(array)) = (was, is) {
            match self.running_tasks(array) + u32::from(is.is_some()) - u32::from(was.is_some()) {
                0 => self.running_tasks.remove(&array),
                count => self.running_tasks.insert(array, count),
            };
        }
    }
}
