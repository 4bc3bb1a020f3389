//! Clients that submit, cancel, reserve and query through the agents' sockets, and write down what they are told.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, Scope};
use std::time::Duration;

use berth_model::text::hostlist;
use berth_model::{
    AccessEdit, AccessKind, Answer, Command, GpuGroup, GpusPer, JobAction, JobFilter, JobId, JobRow, JobSpec, License,
    Memory, Op, Payload, Query, Reason, Refusal, RefusalCode, Reply, ReservationEdit, Shape, Span, Start, Submission,
    Time, TimeSpec, Window,
};
use berth_protocol::{Client, ClusterStatus, now};
use fastrand::Rng;

use crate::cluster::{Cluster, LOGINS, NODES, VIEWER};
use crate::history::{
    self, Calendar, Fate, Fault, History, Listing, MIN_JOB_AGE, Period, Run, SeenJob, SeenReservation, Size, Write,
};
use crate::replicas::resume;

/// Long enough to retry through an election, and short enough that some writes are left in doubt.
const PATIENCE: Duration = Duration::from_secs(4);
const MOST_UNFINISHED: usize = 30;

pub struct Workload {
    logins: [PathBuf; 2],
    viewer: PathBuf,
    trace: PathBuf,
    last_number: AtomicU64,
    acknowledged: AtomicU64,
    history: Mutex<History>,
    statuses: Mutex<VecDeque<ClusterStatus>>,
}

/// One user's connection, and what they have made.
struct Writer<'a> {
    workload: &'a Workload,
    client: Client,
    rng: Rng,
    jobs: Vec<(u64, JobId)>,
    reservations: VecDeque<u64>,
}

impl Workload {
    pub fn new(cluster: &Cluster) -> Workload {
        Workload {
            logins: LOGINS.map(|host| cluster.socket(host)),
            viewer: cluster.socket(VIEWER),
            trace: cluster.path("trace"),
            last_number: AtomicU64::new(0),
            acknowledged: AtomicU64::new(0),
            history: Mutex::default(),
            statuses: Mutex::default(),
        }
    }

    pub fn spawn_clients<'a>(&'a self, scope: &'a Scope<'a, '_>, seed: u64, stop: &'a AtomicBool) {
        let mut seeds = Rng::with_seed(!seed);
        let connect = |socket: &PathBuf| Client::new(socket).with_timeout(PATIENCE);
        let repeat = |mut rng: Rng, longest_pause: u64, mut step: Box<dyn FnMut(&mut Rng) + Send + 'a>| {
            scope.spawn(move || {
                while !stop.load(Ordering::Relaxed) {
                    step(&mut rng);
                    thread::sleep(Duration::from_millis(rng.u64(..longest_pause)));
                }
            });
        };
        for socket in self.logins.iter().chain(&self.logins) {
            let (client, rng) = (connect(socket), seeds.fork());
            let mut writer = Writer { workload: self, client, rng, jobs: Vec::new(), reservations: VecDeque::new() };
            repeat(seeds.fork(), 200, Box::new(move |_| writer.step()));
        }
        for (socket, longest_pause) in [(&self.viewer, 100), (&self.logins[0], 400)] {
            let mut client = connect(socket);
            repeat(seeds.fork(), longest_pause, Box::new(move |rng| self.read(&mut client, rng)));
        }
        let mut client = connect(&self.logins[1]);
        repeat(seeds.fork(), 400, Box::new(move |_| self.administer(&mut client)));
    }

    /// The latest three answers about the controllers, the newest first.
    pub fn statuses(&self) -> MutexGuard<'_, VecDeque<ClusterStatus>> {
        self.statuses.lock().unwrap()
    }

    /// How many writes have been acknowledged so far.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged.load(Ordering::Relaxed)
    }

    /// Adds a last look at everything.
    pub fn finish(self, client: &mut Client, faults: Vec<Fault>) -> History {
        self.list_jobs(client, Some(Time::EPOCH)).expect("the last listing");
        self.list_reservations(client).expect("the last calendar");
        let runs = fs::read_to_string(&self.trace).unwrap_or_default().lines().map(parse_run).collect();
        History { faults, runs, ..self.history.into_inner().unwrap() }
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    fn administer(&self, client: &mut Client) {
        if let Ok(status) = client.status() {
            let mut statuses = self.statuses();
            statuses.push_front(status);
            statuses.truncate(3);
        }
        if let Ok(Answer::Cluster { nodes, .. }) = client.query(Query::Cluster) {
            for row in nodes.iter().filter(|row| row.node.drain.is_some()) {
                client.command(resume(&row.node.def.name)).ok();
            }
        }
    }

    /// A read that fails promises nothing.
    fn read(&self, client: &mut Client, rng: &mut Rng) {
        let _ = match rng.u8(..3) {
            0 => self.list_jobs(client, None),
            1 => self.list_jobs(client, Some(now() - MIN_JOB_AGE)),
            _ => self.list_reservations(client),
        };
    }

    /// As `sacct` does since a time, or else as `squeue` does.
    fn list_jobs(&self, client: &mut Client, since: Option<Time>) -> Result<(), Refusal> {
        let (filter, with_steps) = (Box::default(), false);
        let query = match since {
            Some(since) => Query::History { filter, window: Window::new(since, Time::NEVER), with_steps },
            None => Query::Jobs { filter, with_steps },
        };
        let (period, answer) = timed(|| client.query(query));
        let Answer::Jobs(rows) = answer? else { unreachable!() };
        // A leader that goes by another member's clock may be ahead by the time that a message takes.
        let complete_since = since.unwrap_or(period.ended - MIN_JOB_AGE + Span::seconds(1));
        self.history().listings.push(Listing { period, complete_since, jobs: rows.iter().map(see_job).collect() });
        Ok(())
    }

    fn list_reservations(&self, client: &mut Client) -> Result<(), Refusal> {
        let (period, answer) = timed(|| client.query(Query::Reservations { occurrences_in: None }));
        let Answer::Reservations(rows) = answer? else { unreachable!() };
        let reservations = rows.iter().map(|row| SeenReservation {
            number: row.reservation.name[1..].parse().unwrap(),
            nodes: row.reservation.nodes().map(|node| node.0).collect(),
            window: row.window,
        });
        self.history().calendars.push(Calendar { period, reservations: reservations.collect() });
        Ok(())
    }
}

impl Writer<'_> {
    fn step(&mut self) {
        let unfinished = |listing: &Listing| listing.jobs.iter().filter(|job| job.finished.is_none()).count();
        let queue_is_full = self.workload.history().listings.last().map_or(0, unfinished) > MOST_UNFINISHED;
        match self.rng.u8(..10) {
            0..5 if !queue_is_full => self.submit(),
            5 => self.cancel(),
            _ if self.reservations.len() < self.rng.usize(1..5) => self.reserve(),
            _ => self.unreserve(),
        }
    }

    fn next_number(&self) -> u64 {
        self.workload.last_number.fetch_add(1, Ordering::Relaxed)
    }

    fn write(&mut self, command: Command) -> (Write, Option<Reply>) {
        let (period, result) = timed(|| self.client.command(command));
        let fate = match &result {
            Ok(Reply::Jobs { failures, .. }) if !failures.is_empty() => Fate::Refused(failures[0].1.to_string()),
            Ok(_) => Fate::Done,
            Err(refusal) if refusal.code == RefusalCode::TimedOut => Fate::Unknown,
            Err(refusal) => Fate::Refused(refusal.to_string()),
        };
        self.workload.acknowledged.fetch_add((fate == Fate::Done).into(), Ordering::Relaxed);
        (Write { period, fate }, result.ok())
    }

    fn submit(&mut self) {
        let (number, rng) = (self.next_number(), &mut self.rng);
        let mut sometimes = |count| if rng.u8(..5) == 0 { count } else { 0 };
        let (gpus, licenses, more_nodes, exit_code) = (sometimes(1), sometimes(2), sometimes(1), sometimes(7) as u8);
        let per_node = Size { cpus: rng.u32(1..=2), memory_mb: rng.u32(300..1500), gpus };
        let millis = if rng.u8(..8) == 0 { rng.u32(..4000) } else { rng.u32(..400) };
        // The script's file is named after the job's id and attempt.
        let note = format!("{number} ${{0##*.}} $SLURM_JOB_NODELIST >>'{}'", self.workload.trace.display());
        let mut job = job(&format!("echo start {note}; sleep {millis}e-3; echo end {note}; exit {exit_code}"));
        job.spec.name = number.to_string();
        job.spec.shape = Shape {
            nodes: Some((1 + more_nodes, 1 + more_nodes)),
            cpus_per_task: Some(per_node.cpus),
            memory: Some(Memory::PerNode(per_node.memory_mb.into())),
            gpus: (gpus > 0).then_some((GpusPer::Node, GpuGroup { kind: None, count: gpus })),
            licenses: (licenses > 0).then(|| License { name: "seat".into(), count: licenses }).into_iter().collect(),
            ..Shape::default()
        };
        // Bulk makes RocksDB start new files, which is when it notices a full disk.
        let mut bulk = vec![0; if rng.u8(..10) == 0 { 100_000 } else { 1 }];
        rng.fill(&mut bulk);
        job.payload.script = [&job.payload.script[..], &bulk].concat().into();

        let (write, reply) = self.write(Command::Submit(job));
        let id = reply.map(|reply| if let Reply::Submitted { job, .. } = reply { job } else { unreachable!() });
        self.jobs.extend(id.map(|id| (number, id)));
        let submission = history::Submission { write, id: id.map(|id| id.0), per_node, licenses, exit_code };
        self.workload.history().submissions.insert(number, submission);
    }

    fn cancel(&mut self) {
        let Some(&(number, id)) = self.jobs.iter().nth_back(self.rng.usize(..8)) else { return };
        let filter = JobFilter { jobs: vec![id.into()], ..JobFilter::default() };
        let (write, _) = self.write(Command::Jobs(Box::new(filter), JobAction::Cancel));
        self.workload.history().cancellations.push((number, write));
    }

    /// The windows crowd each other, and lie where a clock that is stepped forward would expire them.
    fn reserve(&mut self) {
        let number = self.next_number();
        let edit = ReservationEdit {
            name: Some(format!("r{number}")),
            start: Some(Start::At(TimeSpec::FromNow(Span::hours(self.rng.i64(20..26))))),
            duration: Some((Op::Set, Span::minutes(90))),
            node_count: Some(self.rng.u32(1..NODES.len() as u32)),
            access: vec![AccessEdit { list: AccessKind::Users, op: Op::Set, deny: false, names: vec!["root".into()] }],
            ..ReservationEdit::default()
        };
        let (write, _) = self.write(Command::CreateReservation { edit: Box::new(edit), test_only: false });
        if !matches!(write.fate, Fate::Refused(_)) {
            self.reservations.push_back(number);
        }
        self.workload.history().creations.insert(number, write);
    }

    fn unreserve(&mut self) {
        let Some(number) = self.reservations.pop_front() else { return };
        let (write, _) = self.write(Command::DeleteReservation(format!("r{number}")));
        let is_gone = RefusalCode::InvalidReservation.to_string();
        if write.fate != Fate::Done && !matches!(&write.fate, Fate::Refused(cause) if cause.starts_with(&is_gone)) {
            self.reservations.push_back(number);
        }
        self.workload.history().deletions.push((number, write));
    }
}

/// A batch job that runs these commands.
pub fn job(commands: &str) -> Box<Submission> {
    let spec = JobSpec {
        name: "chaos".into(),
        time_limit: Some(Span::minutes(10)),
        work_dir: "/".into(),
        stdout: Some("/dev/null".into()),
        ..JobSpec::default()
    };
    let (script, environment) = (format!("#!/bin/sh\n{commands}\n").into(), vec!["PATH=/usr/bin:/bin".into()]);
    Box::new(Submission { spec, payload: Payload { script, environment, ..Payload::default() }, ..Default::default() })
}

fn timed<T>(call: impl FnOnce() -> T) -> (Period, T) {
    let began = now();
    let result = call();
    (Period { began, ended: now() }, result)
}

fn see_job(JobRow { job, state, reason, .. }: &JobRow) -> SeenJob {
    let shares = job.live_run().into_iter().flat_map(|run| run.held_shares());
    SeenJob {
        number: job.spec.name.parse().unwrap(),
        id: job.id.0,
        state: *state,
        has_reason: *reason != Reason::None,
        attempts: job.attempts,
        submitted: job.submitted,
        finished: job.finished_at(),
        exit_code: job.end.as_ref().map_or(0, |end| end.exit.code),
        holds: shares.map(|share| (share.node.0, share.gpu_mask)).collect(),
    }
}

fn parse_run(line: &str) -> Run {
    let [edge, number, attempt, nodes] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line:?}") };
    let (number, attempt) = (number.parse().unwrap(), attempt.parse().unwrap());
    Run { is_start: edge == "start", number, attempt, nodes: hostlist::expand(nodes).unwrap() }
}
