//! The real core among unreliable clients, leaders and connections.

mod host;

use std::collections::{HashMap, HashSet, VecDeque};

use berth_model::*;
use berth_scheduler::simulation::{Agents, MemoryStore, Script};
use berth_scheduler::{Core, Effect};
use fastrand::Rng;
use itertools::Itertools;

use crate::generate;
use crate::seeds::{for_seeds, one_in, pick, trace};
use crate::site::user;
use crate::snapshot::Snapshot;
use host::{Host, Upward};

/// Clients give up long before the leader forgets a request.
const RETRY_FOR: Span = Span::minutes(5);

/// What waits for one log entry to be committed.
struct Proposal {
    batch: Batch,
    effects: Vec<Effect>,
    replies: Vec<(RequestId, Reply)>,
}

struct World<'a> {
    rng: &'a mut Rng,
    now: Time,
    core: Core,
    store: MemoryStore,
    hosts: Vec<Host>,
    replies: Vec<(RequestId, Reply)>,
    proposals: VecDeque<Proposal>,
    requests: Vec<(Time, Request)>,
    acknowledged: HashMap<RequestId, Reply>,
    /// The last committed record of each job.
    jobs: HashMap<JobId, Job>,
    /// The jobs that were asked to run again, whose ends may rightly be undone.
    requeued: HashSet<JobId>,
}

#[test]
fn attempts_start_once_and_end_once_through_any_fault() {
    for_seeds(60, |rng| {
        let mut world = World::new(rng);
        (0..1500).for_each(|_| world.step());
        world.heal();

        let submissions = world.jobs.values().map(|job| (job.submission_id(), &job.spec.name)).unique();
        assert!(submissions.map(|(_, name)| name).all_unique(), "a repeated request made a second job");
        for (request, reply) in &world.acknowledged {
            if let Reply::Submitted { job, .. } = reply {
                assert_eq!(world.jobs[job].spec.name, request.0.as_u128().to_string(), "job {job} was lost");
            }
        }
    });
}

impl World<'_> {
    fn new(rng: &mut Rng) -> World<'_> {
        let cluster = generate::site(rng).cluster;
        let (now, store) = (cluster.now(), cluster.store);
        let hosts = Snapshot::of(&store, now).nodes.into_iter().map(|node| {
            let mut agent = Agents::default();
            (agent.prolog_time, agent.epilog_time) = (cluster.agents.prolog_time, cluster.agents.epilog_time);
            Host::new(Node::clone(&node), agent)
        });
        let (replies, proposals, requests, acknowledged, jobs, requeued) = Default::default();
        let (core, hosts) = (Core::new(store.records().collect(), now), hosts.collect());
        World { rng, now, core, store, hosts, replies, proposals, requests, acknowledged, jobs, requeued }
    }

    fn step(&mut self) {
        let host = self.rng.usize(..self.hosts.len());
        match self.rng.u32(..1000) {
            0..30 => self.new_request(),
            30..50 => self.repeat_a_request(),
            50..300 => self.deliver_upward(host),
            300..550 => self.deliver_downward(host),
            550..630 => self.core.schedule(self.now),
            630..730 => self.propose(),
            730..850 => self.commit(),
            850..910 if self.hosts[host].connection.is_none() => self.hosts[host].connect(self.now),
            910..925 => self.hosts[host].connection = None,
            925..950 => self.notice_a_cut(host),
            950..952 => self.hosts[host].wipe(self.now),
            952..957 => self.change_leader(),
            957.. => {
                let seconds = pick(self.rng, &[1, 1, 2, 5, 10, 20, 30, 60, 60, 320]);
                self.pass_time(Span::seconds(seconds));
            }
            _ => {}
        }
    }

    fn new_request(&mut self) {
        let job = self.rng.choice(self.jobs.keys().copied().sorted().collect_vec());
        let command = match (self.rng.u32(..10), job) {
            (0, Some(job)) => on_jobs(vec![job.into()], JobAction::Cancel),
            (1, Some(job)) => {
                self.requeued.insert(self.jobs[&job].submission_id());
                on_jobs(vec![job.into()], JobAction::Requeue { hold: false })
            }
            (2, _) => {
                let state = pick(self.rng, &[NodeTransition::Down, NodeTransition::Idle, NodeTransition::Idle]);
                on_nodes(vec![generate::node(self.rng)], state)
            }
            _ => {
                let mut submission = generate::submission(self.rng, &[]).submission;
                submission.spec.name = self.next_request_number().to_string();
                (submission.spec.requeue, submission.spec.no_kill) = (Some(!one_in(self.rng, 4)), one_in(self.rng, 4));
                Command::Submit(Box::new(submission))
            }
        };
        self.send(command);
    }

    /// Above those of the requests that set the site up.
    fn next_request_number(&self) -> u128 {
        1000 + self.requests.len() as u128
    }

    fn send(&mut self, command: Command) {
        let id = RequestId(uuid::Uuid::from_u128(self.next_request_number()));
        let request = Request { id, caller: user("root"), trace: None, command };
        self.execute(&request);
        self.requests.push((self.now, request));
    }

    fn repeat_a_request(&mut self) {
        let recent = self.requests.iter().filter(|(sent, _)| self.now < *sent + RETRY_FOR).collect_vec();
        if let Some((_, request)) = self.rng.choice(recent).cloned() {
            self.execute(&request);
        }
    }

    fn execute(&mut self, request: &Request) {
        let Ok(reply) = self.core.execute(self.now, request, &self.store) else { return };
        trace(|| format!("request {} -> {reply:?}", request.id.0.as_u128()));
        if let Reply::Submitted { job, .. } = reply {
            let script = Script { runs_for: Span::seconds(self.rng.i64(1..200)), exit_code: 0 };
            self.hosts.iter_mut().for_each(|host| _ = host.agent.scripts.insert(job, script));
        }
        self.replies.push((request.id, reply));
    }

    /// Takes the first message of a queue, or now and then leaves it to arrive again.
    fn arrival<T: Clone>(rng: &mut Rng, queue: &mut VecDeque<T>) -> Option<T> {
        if one_in(rng, 10) { queue.front().cloned() } else { queue.pop_front() }
    }

    fn deliver_upward(&mut self, host: usize) {
        let host = &mut self.hosts[host];
        let Some(connection) = &mut host.connection else { return };
        let message = if connection.accepted {
            Self::arrival(self.rng, &mut connection.upward)
        } else {
            connection.upward.pop_front()
        };
        match message {
            Some(Upward::Register(registration)) => {
                trace(|| {
                    format!(
                        "{} registers with {:?}",
                        host.node.def.name,
                        registration.reports.iter().map(|report| report.attempt).collect_vec()
                    )
                });
                match self.core.register(self.now, *registration) {
                    Ok(id) => {
                        (connection.accepted, host.believed_connected) = (true, true);
                        // A leader binds an order to the connection that it has when it proposes the entry.
                        let is_for_others =
                            |effect: &Effect| !matches!(effect, Effect::Order { node, .. } if *node == id);
                        self.proposals.iter_mut().for_each(|proposal| proposal.effects.retain(is_for_others));
                    }
                    Err(_) => host.connection = None,
                }
            }
            Some(Upward::Report(report)) => {
                trace(|| {
                    format!(
                        "{} reports {} {:?}",
                        host.node.def.name,
                        report.attempt,
                        (report.started, &report.ended, report.released)
                    )
                });
                self.core.report(self.now, host.node.id, *report);
            }
            None => {}
        }
    }

    fn deliver_downward(&mut self, host: usize) {
        let host = &mut self.hosts[host];
        if let Some(order) =
            host.connection.as_mut().and_then(|connection| Self::arrival(self.rng, &mut connection.downward))
        {
            trace(|| format!("{} hears {:.90}", host.node.def.name, format!("{order:?}")));
            host.obey(order, self.now);
        }
    }

    fn notice_a_cut(&mut self, host: usize) {
        let host = &mut self.hosts[host];
        if host.believed_connected && host.connection.as_ref().is_none_or(|connection| !connection.accepted) {
            host.believed_connected = false;
            self.core.disconnected(self.now, host.node.id);
        }
    }

    fn propose(&mut self) {
        let (batch, effects) = self.core.cut();
        self.proposals.push_back(Proposal { batch, effects, replies: std::mem::take(&mut self.replies) });
    }

    fn commit(&mut self) {
        let Some(Proposal { batch, effects, replies }) = self.proposals.pop_front() else { return };
        self.apply(batch);
        for (request, reply) in replies {
            assert_eq!(
                *self.acknowledged.entry(request).or_insert(reply.clone()),
                reply,
                "one request got two replies"
            );
        }
        for effect in effects {
            if let Effect::Order { node, order } = effect
                && let Some(connection) =
                    self.hosts[node.index()].connection.as_mut().filter(|connection| connection.accepted)
            {
                connection.downward.push_back(order);
            }
        }
    }

    fn apply(&mut self, batch: Batch) {
        let jobs = batch
            .events
            .iter()
            .filter_map(|event| if let Event::Put(Record::Job(job)) = event { Some(job.clone()) } else { None });
        let jobs = jobs.collect_vec();
        self.store.apply(batch);
        if !jobs.is_empty() {
            jobs.iter().for_each(|job| self.record(job));
            Snapshot::of(&self.store, self.now).assert_nothing_is_held_twice();
        }
    }

    fn record(&mut self, job: &Job) {
        if job.end.as_ref().is_some_and(|end| end.outcome == Outcome::Completed) {
            assert!(self.hosts.iter().any(|host| host.completed.contains(&job.attempt())), "{job:?} never completed");
        }
        let Some(old) = self.jobs.insert(job.id, job.clone()) else { return };
        assert!(old.attempts <= job.attempts);
        if self.requeued.contains(&job.submission_id()) {
            return;
        }
        assert!(job.spec.requeue == Some(true) || job.restarts == 0, "job {} ran again", job.id);
        if let Some(end) = old.end.as_ref().filter(|end| !end.requeue) {
            let new = job.end.as_ref().map(|end| (end.at, end.outcome));
            assert_eq!((new, job.attempts), (Some((end.at, end.outcome)), old.attempts), "job {} ended twice", job.id);
            assert!(!old.is_finished() || old.run == job.run, "job {} changed after its end", job.id);
        }
    }

    /// Some of what was proposed reaches the log, though nobody hears of it, and the rest is gone.
    fn change_leader(&mut self) {
        trace(|| "a new leader".into());
        let kept = self.rng.usize(..=self.proposals.len());
        std::mem::take(&mut self.proposals).into_iter().take(kept).for_each(|proposal| self.apply(proposal.batch));
        self.replies.clear();
        self.core = Core::new(self.store.records().collect(), self.now);
        self.hosts.iter_mut().for_each(|host| (host.connection, host.believed_connected) = (None, false));
    }

    fn pass_time(&mut self, length: Span) {
        self.now = self.now + length;
        self.hosts.iter_mut().for_each(|host| host.run(self.now));
    }

    /// With the faults over, every job ends and every spool empties.
    fn heal(&mut self) {
        for _ in 0..400 {
            self.send(on_nodes(
                self.hosts.iter().map(|host| host.node.def.name.clone()).collect(),
                NodeTransition::Idle,
            ));
            self.send(on_jobs(Vec::new(), JobAction::Release));
            for host in (0..4).flat_map(|_| 0..generate::NODES as usize) {
                self.notice_a_cut(host);
                if self.hosts[host].connection.is_none() {
                    self.hosts[host].connect(self.now);
                }
                while self.hosts[host]
                    .connection
                    .as_ref()
                    .is_some_and(|link| link.upward.len() + link.downward.len() > 0)
                {
                    self.deliver_downward(host);
                    self.deliver_upward(host);
                }
                self.core.schedule(self.now);
                self.propose();
                while !self.proposals.is_empty() {
                    self.commit();
                }
            }
            if self.jobs.values().all(Job::is_finished) && self.hosts.iter().all(|host| host.spool.is_empty()) {
                return;
            }
            self.pass_time(Span::seconds(200));
        }
        panic!("these never end: {:?}", self.jobs.values().filter(|job| !job.is_finished()).collect_vec());
    }
}

fn on_jobs(jobs: Vec<JobRef>, action: JobAction) -> Command {
    Command::Jobs(Box::new(JobFilter { jobs, ..JobFilter::default() }), action)
}

fn on_nodes(names: Vec<String>, state: NodeTransition) -> Command {
    Command::UpdateNodes {
        names,
        update: NodeUpdate { state: Some(state), reason: Some("test".into()), ..NodeUpdate::default() },
    }
}
