//! The planner on a large machine: `cargo bench -p berth-scheduler [-- NODES PENDING_JOBS [shared]]`.
//!
//! With `shared`, the users are in 500 accounts, with limits, and fair share orders the queue.
//!
//! Times are the CPU time of the one thread that a leader decides on. Raft and the network are not part of them.

use std::env;
use std::time::Duration;

use berth_model::text::reservation;
use berth_model::*;
use berth_scheduler::simulation::VirtualCluster;
use fastrand::Rng;
use jiff::tz::TimeZone;
use nix::time::ClockId;

const CPUS: u32 = 128;
const USERS: u32 = 5000;
const ACCOUNTS: u32 = 500;
const EVENTS: usize = 2000;

struct Bench {
    cluster: VirtualCluster,
    random: Rng,
}

fn main() {
    let mut numbers = env::args().filter_map(|argument| argument.parse::<u32>().ok());
    let (nodes, pending) = (numbers.next().unwrap_or(10_000), numbers.next().unwrap_or(100_000));
    let shared = env::args().any(|argument| argument == "shared");
    let config = ClusterConfig { policy: if shared { sharing() } else { PolicyConfig::default() }, ..machine(nodes) };
    let mut bench = Bench {
        cluster: VirtualCluster::new(config, Time::from_unix(1_800_000_000)).unwrap(),
        random: Rng::with_seed(7),
    };
    if shared {
        bench.open_accounts(nodes);
    }
    (0..nodes / 10).for_each(|index| bench.reserve(index, nodes));
    let filling = timed(|| bench.fill(pending as usize));
    let gauges = bench.cluster.core.gauges();
    println!(
        "{nodes} nodes, {} reservations, {} running and {} pending jobs, filled in {filling:.1?}",
        gauges.reservations, gauges.jobs_running, gauges.jobs_pending
    );

    bench.fresh_plan();
    let submissions = (0..EVENTS).map(|_| bench.event(Bench::submit)).collect();
    summarize("a submission to its decision", submissions);
    let running = bench.jobs(JobState::Running);
    let completions = running
        .iter()
        .step_by((running.len() / EVENTS).max(1))
        .map(|row| bench.event(|bench| bench.end(row.job.id)))
        .collect();
    summarize("a completion to its decision", completions);
}

fn machine(nodes: u32) -> ClusterConfig {
    let node = |number| {
        let gpus = (number % 10 == 0).then(|| GpuGroup { kind: Some("a100".into()), count: 8 });
        NodeDef { gpus: gpus.into_iter().collect(), ..NodeDef::new(format!("n{number}"), CPUS, 512_000) }
    };
    ClusterConfig {
        nodes: (1..=nodes).map(node).collect(),
        partitions: vec![Partition { default: true, ..Partition::new("batch") }],
        agent: AgentConfig { schedule_memory: true, ..AgentConfig::default() },
        ..ClusterConfig::default()
    }
}

fn sharing() -> PolicyConfig {
    let weights = Factors { age: 1000, fair_share: 10_000, size: 1000, ..Factors::default() };
    PolicyConfig { enforce: Enforce::all(), multifactor: true, weights, ..PolicyConfig::default() }
}

fn timed(work: impl FnOnce()) -> Duration {
    let clock = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let before = clock();
    work();
    clock() - before
}

fn summarize(what: &str, mut times: Vec<Duration>) {
    times.sort_unstable();
    let at = |percent| times[(times.len() - 1) * percent / 100];
    println!("{what}: median {:.2?}, p99 {:.2?}, worst {:.2?}", at(50), at(99), at(100));
}

impl Bench {
    /// One account in ten has a limit that its jobs reach.
    fn open_accounts(&mut self, nodes: u32) {
        let account = |number| format!("a{}", number % ACCOUNTS);
        let accounts = (0..ACCOUNTS).map(|number| {
            let cpus = u64::from(nodes * CPUS / ACCOUNTS) * if number.is_multiple_of(10) { 1 } else { 20 } / 2;
            let limit = Setting::Limit(Limit { scope: Scope::Group, measure: Measure::Cpus }, Some(cpus));
            AccountingEdit::Put(Entity::Account(account(number)), vec![limit])
        });
        let member = |uid| Entity::Member { account: account(uid), user: format!("u{uid}") };
        let members = (1000..1000 + USERS).map(|uid| AccountingEdit::Put(member(uid), Vec::new()));
        self.cluster.execute(&Identity::root(), Command::Accounting(accounts.chain(members).collect())).unwrap();
    }

    /// One in ten is daily. They lie within the next two weeks, on up to four nodes each.
    fn reserve(&mut self, index: u32, nodes: u32) {
        let (first, minutes) = (index * 10 % nodes + 1, self.random.u32(60..20_000));
        let flags = if index.is_multiple_of(10) { "Flags=DAILY" } else { "" };
        let words = format!(
            "StartTime=now+{minutes}minutes Duration={} Nodes=n[{first}-{}] Users=root {flags}",
            self.random.u32(30..480),
            first + self.random.u32(..4)
        );
        let edit = Box::new(reservation::parse_line(&words, self.cluster.now(), &TimeZone::UTC).unwrap());
        self.cluster.execute(&Identity::root(), Command::CreateReservation { edit, test_only: false }).unwrap();
    }

    /// Mostly small jobs, some whole nodes, a few wide ones, with limits from ten minutes to two days.
    fn submit(&mut self) {
        let random = &mut self.random;
        let whole = |count| Shape { nodes: Some((count, count)), exclusive: true, ..Shape::default() };
        let part = |random: &mut Rng, cpus| Shape {
            cpus_per_task: Some(cpus),
            memory: Some(Memory::PerCpu(random.u64(500..4500))),
            ..Shape::default()
        };
        let size = random.u32(1..=64);
        let shape = match random.u32(..1000) {
            0 => whole(size.max(8)),
            1..25 => whole(size % 4 + 1),
            25..45 => Shape { tasks: Some(size * 4), ..part(random, 1) },
            45..75 => Shape {
                gpus: Some((GpusPer::Node, GpuGroup { kind: None, count: size % 8 + 1 })),
                ..part(random, size % 16 + 1)
            },
            75..200 => part(random, size),
            _ => part(random, size % 16 + 1),
        };
        let time_limit = Some(Span::minutes((10.0 * 288f64.powf(random.f64())) as i64));
        let uid = 1000 + random.u32(..USERS);
        let owner = Identity { uid, gid: 100, user: format!("u{uid}"), group: "users".into(), groups: Vec::new() };
        let submission =
            Submission { spec: JobSpec { shape, time_limit, ..JobSpec::default() }, ..Submission::default() };
        self.cluster.execute(&owner, Command::Submit(Box::new(submission))).unwrap();
    }

    fn fill(&mut self, pending: usize) {
        while self.cluster.core.gauges().jobs_pending < pending {
            (0..1000).for_each(|_| self.submit());
            self.cluster.settle();
        }
    }

    fn end(&mut self, job: JobId) {
        let filter = JobFilter { jobs: vec![job.into()], ..JobFilter::default() };
        self.cluster.execute(&Identity::root(), Command::Jobs(Box::new(filter), JobAction::Cancel)).unwrap();
        while self.cluster.exchange() {}
    }

    /// An input and the pass after it, with any slice of a deep replan that the pass includes. Twenty come a second.
    fn event(&mut self, input: impl FnOnce(&mut Bench)) -> Duration {
        self.cluster.jump_to(self.cluster.now() + Span::millis(50));
        while self.cluster.exchange() {}
        timed(|| {
            input(self);
            self.cluster.core.schedule(self.cluster.now());
        })
    }

    fn fresh_plan(&mut self) {
        println!(
            "a new leader loads the state, hears from the agents and runs its first purge pass in {:.2?}",
            timed(|| {
                self.cluster.change_leader();
                self.cluster.core.purge(self.cluster.now());
            })
        );
        let (mut slices, mut planned_after) = (Vec::new(), None);
        while self.cluster.core.next_deadline() <= Some(self.cluster.now()) {
            slices.push(timed(|| self.cluster.core.schedule(self.cluster.now())));
            // Taking the gauges goes through all nodes, and would empty the processor's cache before every slice.
            if planned_after.is_none() && slices.len() % 32 == 0 && self.cluster.core.gauges().jobs_planned > 0 {
                planned_after = Some(slices.iter().sum::<Duration>());
            }
        }
        println!(
            "fresh starts for the first {} jobs in {:.2?}",
            self.cluster.core.gauges().jobs_planned,
            planned_after.unwrap_or_else(|| slices.iter().sum())
        );
        println!("the whole queue in {:.2?}", slices.iter().sum::<Duration>());
        summarize("a slice of it, during which requests wait", slices);
    }

    fn jobs(&mut self, state: JobState) -> Vec<JobRow> {
        let filter = Box::new(JobFilter { states: vec![state], ..JobFilter::default() });
        let Ok(Answer::Jobs(rows)) = self.cluster.query(&Identity::root(), Query::Jobs { filter, with_steps: false })
        else {
            panic!("no rows")
        };
        rows
    }
}
