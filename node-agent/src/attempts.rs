//! The actor that holds a node's attempts: it takes the leader's orders and reports back.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use actix::prelude::*;
use berth_model::{AttemptId, GpuVariables, JobId, Launch, Order, Payload, Registration, Report, Step, Stop};
use berth_protocol::link::{ToLeader, Welcome};
use berth_protocol::now;
use tokio::sync::{mpsc, watch};

use crate::assignment::{Assignment, Direction, Gate, Holding, Host, Site, Status};
use crate::gate::{self, Neighbour};
use crate::hardware::Hardware;
use crate::launcher::{self, Launcher, Supervisor};
use crate::report::abandon;
use crate::spool::{self, Journal};
use crate::tunnel::Addresses;
use crate::users::Users;
use crate::wire;

pub struct Attempts {
    host: Arc<Host>,
    hardware: Hardware,
    launcher: Rc<Launcher>,
    users: Rc<Users>,
    addresses: Addresses,
    /// Known from the first welcome on.
    site: watch::Sender<Option<Arc<Site>>>,
    /// Closed while there is no leader.
    leader: mpsc::UnboundedSender<ToLeader>,
    held: BTreeMap<AttemptId, Held>,
}

struct Held {
    /// `None` if a reboot lost it.
    holding: Option<Holding>,
    /// Without its steps.
    report: Report,
    steps: BTreeMap<u32, Step>,
    waiting: Option<Gate>,
    stopping: bool,
    /// The report has changed since the last registration was drawn up.
    changed: bool,
    supervisor: mpsc::UnboundedSender<Direction>,
}

pub struct Register;

/// Follows the [`Register`] that the leader accepted, and comes again when the configuration changes.
pub struct Linked(pub Box<Welcome>, pub mpsc::UnboundedSender<ToLeader>);

pub struct Ordered(pub Order, pub Option<Arc<Payload>>);

/// Finds an attempt of a job: the one with this number, or else a live one whose first node this is.
pub struct Locate(pub JobId, pub Option<u32>);

struct Heard(Status);

impl Attempts {
    pub fn new(
        host: Arc<Host>,
        hardware: Hardware,
        launcher: Launcher,
        users: Rc<Users>,
        addresses: Addresses,
        site: watch::Sender<Option<Arc<Site>>>,
    ) -> Attempts {
        let (leader, _) = mpsc::unbounded_channel();
        Attempts { host, hardware, launcher: Rc::new(launcher), users, addresses, site, leader, held: BTreeMap::new() }
    }

    /// Takes over what an earlier agent left in the spool.
    pub fn adopt(&mut self, attempts: Vec<AttemptId>, ctx: &mut Context<Self>) {
        for attempt in attempts {
            let recovered = Journal::recover(attempt).unwrap_or_default();
            let report = recovered.report.unwrap_or_else(|| Report::new(attempt, now()));
            tracing::info!(%attempt, "adopting");
            let connect = async move { Ok(Supervisor::adopt(attempt).await) };
            self.hold(recovered.holding, report, connect, ctx).steps = recovered.steps;
        }
    }

    fn launch(&mut self, launch: Launch, payload: Option<Arc<Payload>>, ctx: &mut Context<Self>) {
        let Some(site) = self.site.borrow().clone() else { return };
        if self.held.contains_key(&launch.attempt) {
            return self.direct(launch.attempt, Direction::Limit(launch.limits));
        }
        let mut report = Report::new(launch.attempt, now());
        // The leader placed this before it knew of the fault. It has the faulty attempt forgotten once it does.
        if self.held.values().any(Held::has_failed_the_node) {
            abandon(&mut report);
            return self.send(report);
        }
        self.addresses.borrow_mut().extend(launch.peers.iter().map(|peer| (peer.name.clone(), peer.address.clone())));
        let cpus = if site.config.pretend_resources {
            Vec::new()
        } else {
            let live = self.held.values().filter(|held| held.report.released.is_none());
            let taken = live.flat_map(|held| &held.holding).flat_map(|holding| holding.cpus.iter().copied()).collect();
            self.hardware.choose_cpus(launch.share.resources.cpus as usize, &taken)
        };
        let holding = Holding {
            uid: launch.job.owner.uid,
            first_node: launch.position == 0,
            cpus: cpus.clone(),
            boot: self.hardware.boot.clone(),
            cgroups: site.hierarchies(&launch),
        };
        tracing::debug!(attempt = %launch.attempt, user = launch.job.owner.user, "launching");
        let (launcher, users, launched, marker) =
            (self.launcher.clone(), self.users.clone(), report.launched, holding.clone());
        let start = async move {
            let account = users.account(launch.job.owner.uid, launch.job.owner.gid).await?;
            let payload = payload.filter(|_| !launch.job.spec.interactive);
            launcher.launch(Assignment { launch, launched, payload, site, account, cpus }, marker).await.map(Some)
        };
        self.hold(Some(holding), report, start, ctx);
    }

    /// `connect` yields the attempt's supervisor, if it has one.
    fn hold(
        &mut self,
        holding: Option<Holding>,
        mut report: Report,
        connect: impl Future<Output = anyhow::Result<Option<Supervisor>>> + 'static,
        ctx: &mut Context<Self>,
    ) -> &mut Held {
        let (supervisor, mut directions) = mpsc::unbounded_channel();
        let (attempt, steps) = (report.attempt, BTreeMap::new());
        let held =
            Held { holding, report: report.clone(), steps, waiting: None, stopping: false, changed: false, supervisor };
        let (address, host, boot) = (ctx.address(), self.host.clone(), self.hardware.boot.clone());
        actix::spawn(async move {
            let hear = |status| address.do_send(Heard(status));
            match connect.await {
                Ok(mut supervisor) => {
                    while let Some(connected) = supervisor {
                        if connected.follow(&mut directions, hear).await {
                            return;
                        }
                        tokio::time::sleep(wire::RETRY_PAUSE).await;
                        supervisor = Supervisor::adopt(attempt).await;
                    }
                    report = launcher::bury(&host, &boot, report).await;
                }
                Err(error) => {
                    report.node_fault = Some(format!("cannot launch job {}: {error:#}", attempt.job));
                    abandon(&mut report);
                }
            }
            hear(Status { report, waiting: None });
        });
        self.held.entry(attempt).or_insert(held)
    }

    fn direct(&self, attempt: AttemptId, direction: Direction) {
        if let Some(held) = self.held.get(&attempt) {
            let _ = held.supervisor.send(direction);
        }
    }

    fn terminate(&mut self, attempt: AttemptId, why: Stop) {
        match self.held.get_mut(&attempt) {
            Some(held) => held.stopping = true,
            None => {
                let mut report = Report::new(attempt, now());
                abandon(&mut report);
                self.send(report);
            }
        }
        self.direct(attempt, Direction::Terminate(why));
    }

    fn send(&self, report: Report) {
        let _ = self.leader.send(ToLeader::Report(Box::new(Report { sent: now(), ..report })));
    }

    /// Lets waiting attempts go on. The report of each is on its way to the leader before its supervisor knows, and
    /// so before anything that a later hook asks.
    fn open_gates(&mut self) {
        let Some(policy) = self.site.borrow().as_ref().map(|site| site.config.epilog_blocks) else { return };
        let waiting = self.held.iter().filter_map(|(attempt, held)| Some((*attempt, held.waiting?)));
        for (attempt, gate) in waiting.collect::<Vec<_>>() {
            let held = &self.held[&attempt];
            let uid = |held: &Held| held.holding.as_ref().map(|holding| holding.uid);
            let others = self.held.values().filter(|other| other.report.attempt != attempt && uid(other) == uid(held));
            let open = gate::is_open(gate, policy, !self.leader.is_closed(), others.map(Held::as_neighbour));
            if !open || (held.stopping && gate != Gate::Epilog) {
                continue;
            }
            let Some(held) = self.held.get_mut(&attempt) else { continue };
            let time = match gate {
                Gate::Prolog => *held.report.prolog_started.get_or_insert(now()),
                Gate::Start => *held.report.started.get_or_insert(now()),
                Gate::Epilog => *held.report.epilog_started.get_or_insert(now()),
                Gate::Tasks => now(),
            };
            (held.waiting, held.changed) = (None, true);
            let report = held.report.clone();
            self.send(report);
            self.direct(attempt, Direction::Pass(gate, time));
        }
    }
}

impl Held {
    fn has_failed_the_node(&self) -> bool {
        self.report.released.is_some() && self.report.node_fault.is_some()
    }

    fn is_first_node(&self) -> bool {
        self.holding.as_ref().is_some_and(|holding| holding.first_node)
    }

    fn full_report(&self) -> Report {
        Report { sent: now(), steps: self.steps.values().cloned().collect(), ..self.report.clone() }
    }

    fn as_neighbour(&self) -> Neighbour<'_> {
        // Only its first node knows that a job has left the state CF.
        let running = self.report.started.is_some() && self.report.ended.is_none() && !self.stopping;
        Neighbour { report: &self.report, shows_as_running: self.is_first_node() && running }
    }
}

impl Actor for Attempts {
    type Context = Context<Self>;
}

impl Message for Register {
    type Result = Registration;
}

impl Handler<Register> for Attempts {
    type Result = MessageResult<Register>;

    fn handle(&mut self, _: Register, _: &mut Context<Self>) -> Self::Result {
        self.held.values_mut().for_each(|held| held.changed = false);
        let reports = self.held.values().map(Held::full_report).collect();
        MessageResult(Registration {
            detected: self.hardware.detected.clone(),
            info: self.hardware.info.clone(),
            reports,
        })
    }
}

impl Message for Linked {
    type Result = ();
}

impl Handler<Linked> for Attempts {
    type Result = ();

    fn handle(&mut self, Linked(welcome, leader): Linked, _: &mut Context<Self>) {
        let Welcome { cluster_name, config, node, .. } = *welcome;
        let (gpu_files, gpu_variables) =
            node.map_or((Vec::new(), GpuVariables::all()), |node| (node.gpu_files, node.gpu_variables));
        let site = Site { host: self.host.clone(), cluster_name, config, gpu_files, gpu_variables };
        if self.site.borrow().is_none() && !site.config.pretend_resources && self.host.cgroups.memory.is_none() {
            tracing::warn!("no cgroups can be made here, so jobs are not held to their memory and GPUs");
        }
        self.site.send_replace(Some(Arc::new(site)));
        if !self.leader.same_channel(&leader) {
            self.leader = leader;
            self.held.values().filter(|held| held.changed).for_each(|held| self.send(held.full_report()));
        }
        self.open_gates();
    }
}

impl Message for Ordered {
    type Result = ();
}

impl Handler<Ordered> for Attempts {
    type Result = ();

    fn handle(&mut self, Ordered(order, payload): Ordered, ctx: &mut Context<Self>) {
        match order {
            Order::Launch(launch) => self.launch(*launch, payload, ctx),
            Order::Terminate { attempt, why } => self.terminate(attempt, why),
            Order::Signal { attempt, signal, target } => self.direct(attempt, Direction::Signal(signal, target)),
            Order::Limit { attempt, limits } => self.direct(attempt, Direction::Limit(limits)),
            Order::Forget(attempt) => match self.held.get(&attempt).map(|held| held.report.released) {
                Some(Some(_)) => {
                    self.held.remove(&attempt);
                    spool::remove(attempt);
                }
                Some(None) => self.terminate(attempt, Stop::NodeFailure),
                None => {}
            },
        }
    }
}

impl Message for Locate {
    type Result = Option<AttemptId>;
}

impl Handler<Locate> for Attempts {
    type Result = Option<AttemptId>;

    fn handle(&mut self, Locate(job, number): Locate, _: &mut Context<Self>) -> Option<AttemptId> {
        let mut of_job = self.held.range(AttemptId { job, number: 0 }..=AttemptId { job, number: u32::MAX }).rev();
        let found = of_job.find(|(attempt, held)| match number {
            Some(number) => attempt.number == number,
            None => held.is_first_node() && held.report.released.is_none(),
        });
        found.map(|(attempt, _)| *attempt)
    }
}

impl Message for Heard {
    type Result = ();
}

impl Handler<Heard> for Attempts {
    type Result = ();

    fn handle(&mut self, Heard(Status { mut report, waiting }): Heard, _: &mut Context<Self>) {
        let Some(held) = self.held.get_mut(&report.attempt) else { return };
        // The supervisor may not have heard of a pass yet.
        report.prolog_started = report.prolog_started.or(held.report.prolog_started);
        report.started = report.started.or(held.report.started);
        report.epilog_started = report.epilog_started.or(held.report.epilog_started);
        let steps = std::mem::take(&mut report.steps);
        if let Some(fault) = report.node_fault.as_ref().filter(|_| held.report.node_fault.is_none()) {
            tracing::error!(attempt = %report.attempt, fault, "the node must drain");
        }
        held.waiting = waiting;
        if report != held.report || !steps.is_empty() {
            held.steps.extend(steps.iter().map(|step| (step.number, step.clone())));
            (held.report, held.changed) = (report.clone(), true);
            if held.has_failed_the_node() {
                for unstarted in self.held.values_mut().filter(|held| held.report.started.is_none()) {
                    unstarted.stopping = true;
                    let _ = unstarted.supervisor.send(Direction::Withdraw);
                }
            }
            self.send(Report { steps, ..report });
        }
        self.open_gates();
    }
}
