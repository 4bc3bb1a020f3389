//! Faults, which come about once a second and overlap.

use std::fs::{self, File};
use std::io::{self, Read};
use std::time::Duration;
use std::{env, thread};

use berth_model::{Span, Time};
use berth_protocol::{ClusterStatus, ControllerRole, now};
use fastrand::Rng;
use nix::sys::signal::Signal;
use strum::{EnumString, IntoStaticStr, VariantArray};

use crate::cluster::{CONTROLLERS, Cluster, LOGINS, Layout, NODES, VIEWER};
use crate::history::{Fault, Period};
use crate::network::{self, Cut};
use crate::replicas::is_whole;
use crate::workload::Workload;

/// Only this node loses its disk, so that the jobs of the others have no excuse.
const FRAIL_NODE: &str = NODES[2];
/// Controllers remember each other's clocks for a while, and two wild ones would be a majority.
const CALM_BETWEEN_CLOCK_STEPS: Span = Span::seconds(6);
const WRITES_IN_A_LULL: u64 = 12;
const LONGEST_LULL: Span = Span::seconds(10);
const TIME_TO_COMMIT: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, PartialEq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
enum Kind {
    KillController,
    KillAllControllers,
    RestartController,
    PauseController,
    WipeController,
    FillController,
    StallControllerDisk,
    StepClock,
    KillAgent,
    PauseAgent,
    WipeNode,
    FillNode,
    /// From all other hosts.
    IsolateHost,
    /// A host hears nothing, or is not heard.
    CutOneWay,
    /// Two controllers from each other, but not from the third.
    CutLink,
    /// From the other controllers, while its agents stay with it.
    IsolateLeader,
    /// With the host that only reads, while the other hosts move on at once.
    StrandLeader,
    /// Writes get through, and are sent again because their replies do not.
    LoseReplies,
    /// Writes are sent again, and then the first tries arrive too.
    DelayRequests,
}

pub struct Nemesis<'a> {
    cluster: &'a mut Cluster,
    workload: &'a Workload,
    rng: Rng,
    kinds: Vec<Kind>,
    /// Each kind comes once before any comes again, so that a short run has them all.
    deck: Vec<Kind>,
    faults: Vec<Fault>,
    /// With their positions in `faults`.
    active: Vec<(usize, Kind)>,
    /// The Raft id of the disk that was lost last.
    wiped: Option<String>,
    clocks_calm_at: Time,
}

impl Kind {
    fn cuts_network(self) -> bool {
        matches!(self, Kind::IsolateHost | Kind::CutOneWay | Kind::CutLink | Kind::IsolateLeader | Kind::StrandLeader)
            || matches!(self, Kind::LoseReplies | Kind::DelayRequests)
    }

    fn needs_namespaces(self) -> bool {
        self.cuts_network() || matches!(self, Kind::FillController | Kind::FillNode)
    }

    /// A host has one such fault at a time.
    fn occupies_host(self) -> bool {
        !self.cuts_network() && self != Kind::StepClock
    }
}

impl<'a> Nemesis<'a> {
    pub fn new(cluster: &'a mut Cluster, workload: &'a Workload, seed: u64) -> Nemesis<'a> {
        let (deck, faults, active) = Default::default();
        let rng = Rng::with_seed(seed);
        let named = |name: &str| name.parse().unwrap_or_else(|_| panic!("CHAOS_KINDS: no fault is named {name:?}"));
        let wanted = env::var("CHAOS_KINDS").ok().filter(|names| !names.is_empty());
        let mut kinds = wanted.map_or(Kind::VARIANTS.to_vec(), |names| names.split(',').map(named).collect());
        kinds.retain(|kind| cluster.layout == Layout::Namespaces || !kind.needs_namespaces());
        assert!(!kinds.is_empty(), "the faults in CHAOS_KINDS need root");
        Nemesis { cluster, workload, rng, kinds, deck, faults, active, wiped: None, clocks_calm_at: Time::EPOCH }
    }

    /// Returns when the last fault is over.
    pub fn strike(mut self, count: u64) -> Vec<Fault> {
        let (mut next, mut work_due) = (now(), WRITES_IN_A_LULL);
        while (self.faults.len() as u64) < count || !self.active.is_empty() {
            let over = self.active.extract_if(.., |(index, _)| self.faults[*index].period.ended <= now());
            over.collect::<Vec<_>>().into_iter().for_each(|(index, kind)| self.undo(index, kind));
            self.cluster.revive();
            let has_worked = self.workload.acknowledged() >= work_due || now() > next + LONGEST_LULL;
            if (self.faults.len() as u64) < count && next <= now() && has_worked && self.try_one() {
                // Bursts, and lulls in which work gets done however slow the machine is.
                next = now() + Span::millis(self.rng.i64(0..500));
                work_due = if self.rng.u8(..5) < 3 { 0 } else { self.workload.acknowledged() + WRITES_IN_A_LULL };
            }
            thread::sleep(TICK);
        }
        self.faults
    }

    fn try_one(&mut self) -> bool {
        if self.deck.is_empty() {
            self.deck.clone_from(&self.kinds);
            self.rng.shuffle(&mut self.deck);
        }
        // A kind that cannot strike now waits in the deck.
        for position in (0..self.deck.len()).rev() {
            let kind = self.deck[position];
            let hosts = self.choose_hosts(kind);
            if self.allows(kind, &hosts) {
                self.deck.remove(position);
                let began = now();
                self.cause(kind, &hosts);
                let length = match kind {
                    Kind::StepClock | Kind::FillController => self.rng.i64(2000..6000),
                    Kind::StrandLeader => self.rng.i64(2500..4500),
                    Kind::IsolateLeader | Kind::LoseReplies | Kind::DelayRequests => self.rng.i64(1300..2500),
                    _ => self.rng.i64(100..2500),
                };
                let period = Period { began, ended: now() + Span::millis(length) };
                let loses_jobs = matches!(kind, Kind::WipeNode | Kind::FillNode);
                self.active.push((self.faults.len(), kind));
                self.faults.push(Fault { kind: kind.into(), hosts, period, loses_jobs });
                return true;
            }
        }
        // Those that are left may have to wait for long, or for ever if the cluster does not heal.
        if self.active.is_empty() {
            self.deck.clear();
        }
        false
    }

    fn choose_hosts(&mut self, kind: Kind) -> Vec<&'static str> {
        let led_by = |status: &ClusterStatus| {
            let leader = status.controllers.iter().find(|member| member.role == ControllerRole::Leader)?;
            CONTROLLERS.into_iter().find(|name| *name == leader.name)
        };
        let leader = self.workload.statuses().front().and_then(led_by).unwrap_or(CONTROLLERS[0]);
        let controller = self.rng.choice([leader, CONTROLLERS[0], CONTROLLERS[1], CONTROLLERS[2]]).unwrap();
        let agent = self.rng.choice([&NODES[..], &LOGINS].concat()).unwrap();
        match kind {
            Kind::KillAllControllers => CONTROLLERS.into(),
            Kind::KillAgent | Kind::PauseAgent => vec![agent],
            Kind::WipeNode | Kind::FillNode => vec![FRAIL_NODE],
            Kind::IsolateHost | Kind::CutOneWay => vec![if self.rng.bool() { controller } else { agent }],
            Kind::CutLink => vec![leader, self.rng.choice(without(&CONTROLLERS, &[leader])).unwrap()],
            Kind::IsolateLeader => vec![leader],
            Kind::LoseReplies | Kind::DelayRequests => LOGINS.into(),
            Kind::StrandLeader => vec![leader, VIEWER],
            _ => vec![controller],
        }
    }

    /// The promises assume that a majority keeps its disks and has a sane clock.
    fn allows(&self, kind: Kind, hosts: &[&str]) -> bool {
        let mut occupied = self
            .active
            .iter()
            .filter(|(_, kind)| kind.occupies_host())
            .flat_map(|(index, _)| &self.faults[*index].hosts);
        let replaced = |status: &ClusterStatus| {
            is_whole(status) && status.controllers.iter().all(|member| Some(&member.raft_id) != self.wiped.as_ref())
        };
        match kind {
            _ if kind.occupies_host() && occupied.any(|host| hosts.contains(host)) => false,
            Kind::WipeController => self.workload.statuses().iter().filter(|status| replaced(status)).count() == 3,
            Kind::StepClock => self.clocks_calm_at <= now(),
            // These are aimed at a cluster that is serving.
            Kind::StrandLeader | Kind::LoseReplies | Kind::DelayRequests => {
                let on_a_node = |index: usize| self.faults[index].hosts.iter().all(|host| NODES.contains(host));
                self.active.iter().all(|&(index, kind)| kind == Kind::StepClock || on_a_node(index))
            }
            _ => true,
        }
    }

    fn cause(&mut self, kind: Kind, hosts: &[&'static str]) {
        let (cluster, host) = (&mut *self.cluster, hosts[0]);
        match kind {
            Kind::KillController | Kind::KillAllControllers | Kind::KillAgent => {
                hosts.iter().for_each(|host| cluster.signal(host, Signal::SIGKILL));
                hosts.iter().for_each(|host| cluster.stop(host, Signal::SIGKILL));
            }
            Kind::RestartController => cluster.stop(host, Signal::SIGTERM),
            Kind::PauseController | Kind::PauseAgent => cluster.signal(host, Signal::SIGSTOP),
            Kind::WipeController => {
                let status = self.workload.statuses()[0].clone();
                self.wiped = status.controllers.into_iter().find(|member| member.name == host).map(|it| it.raft_id);
                cluster.stop(host, Signal::SIGKILL);
                fs::remove_dir_all(cluster.state(host)).unwrap();
            }
            Kind::WipeNode => {
                cluster.stop(host, Signal::SIGKILL);
                cluster.stop_jobs(host);
                // The spool is missing if the agent has not yet made it anew.
                fs::remove_dir_all(cluster.state(host)).ok();
            }
            Kind::FillController | Kind::FillNode => {
                cluster.host_mut(host).may_stop = true;
                let mut ballast = File::create(cluster.disk(host).join("ballast")).unwrap();
                let error =
                    io::copy(&mut io::BufReader::with_capacity(1 << 20, io::repeat(0).take(1 << 30)), &mut ballast);
                assert_eq!(error.unwrap_err().kind(), io::ErrorKind::StorageFull);
            }
            Kind::StallControllerDisk => cluster.host(host).dials.hold_syncs(),
            Kind::StepClock => {
                let steps = [Span::days(3), Span::days(400), Span::minutes(2), Span::minutes(-2), Span::hours(-12)];
                cluster.host(host).dials.step_clock(self.rng.choice(steps).unwrap());
                self.clocks_calm_at = Time::NEVER;
            }
            Kind::StrandLeader => {
                // The agents go first, for a write in flight would hold up all reads behind it.
                for others in [[&NODES[..], &LOGINS].concat(), without(&CONTROLLERS, hosts)] {
                    network::cut(self.faults.len(), &self.apart(hosts, &others, true));
                    thread::sleep(TIME_TO_COMMIT);
                }
            }
            _ => {
                let cuts = self.cuts(kind, hosts);
                network::cut(self.faults.len(), &cuts);
            }
        }
    }

    fn cuts(&mut self, kind: Kind, hosts: &[&'static str]) -> Vec<Cut> {
        let (reset, outwards) = (self.rng.u8(..3) == 0, self.rng.bool());
        let rest = without(&self.cluster.names(), hosts);
        match kind {
            Kind::CutOneWay if outwards => vec![self.cut(hosts, &rest, false)],
            Kind::DelayRequests => vec![self.cut(hosts, &rest, false)],
            Kind::CutOneWay | Kind::LoseReplies => vec![self.cut(&rest, hosts, false)],
            Kind::CutLink => self.apart(&hosts[..1], &hosts[1..], reset),
            Kind::IsolateLeader => self.apart(hosts, &without(&CONTROLLERS, hosts), reset),
            _ => self.apart(hosts, &rest, reset),
        }
    }

    fn cut(&self, from: &[&str], to: &[&str], reset: bool) -> Cut {
        let addresses = |names: &[&str]| names.iter().map(|name| self.cluster.host(name).address).collect();
        Cut { from: addresses(from), to: addresses(to), reset }
    }

    fn apart(&self, one: &[&str], other: &[&str], reset: bool) -> Vec<Cut> {
        vec![self.cut(one, other, reset), self.cut(other, one, reset)]
    }

    fn undo(&mut self, index: usize, kind: Kind) {
        let (cluster, hosts) = (&mut *self.cluster, &self.faults[index].hosts);
        match kind {
            _ if kind.cuts_network() => network::mend(index),
            Kind::PauseController | Kind::PauseAgent => cluster.signal(hosts[0], Signal::SIGCONT),
            Kind::FillController | Kind::FillNode => fs::remove_file(cluster.disk(hosts[0]).join("ballast")).unwrap(),
            Kind::StallControllerDisk => cluster.host(hosts[0]).dials.release_syncs(),
            Kind::StepClock => {
                cluster.host(hosts[0]).dials.step_clock(Span::ZERO);
                self.clocks_calm_at = now() + CALM_BETWEEN_CLOCK_STEPS;
            }
            _ => {
                for host in hosts {
                    cluster.host_mut(host).may_stop = false;
                    cluster.launch(host);
                }
            }
        }
        self.faults[index].period.ended = now();
    }
}

fn without(all: &[&'static str], some: &[&str]) -> Vec<&'static str> {
    all.iter().copied().filter(|name| !some.contains(name)).collect()
}
