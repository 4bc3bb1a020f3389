//! A cluster on the virtual clock, driven in the words of an admin.

use std::sync::Arc;

use berth_model::text::{conf, hostlist, reservation, time};
use berth_model::*;
use berth_scheduler::simulation::{Script, VirtualCluster};
use jiff::tz::TimeZone;

pub struct Site {
    pub cluster: VirtualCluster,
    pub zone: TimeZone,
}

/// A submission in the making.
#[derive(Clone)]
pub struct Sbatch {
    pub user: Identity,
    pub submission: Submission,
    pub script: Script,
}

pub fn user(name: &str) -> Identity {
    let uid = if name == "root" { 0 } else { 1000 + name.bytes().map(u32::from).sum::<u32>() };
    Identity { uid, gid: uid, user: name.into(), group: name.into(), groups: vec![name.into()] }
}

pub fn span(text: &str) -> Span {
    time::parse_duration(text).unwrap()
}

/// A one-CPU job that runs until it is stopped.
pub fn job(owner: &str) -> Sbatch {
    Sbatch {
        user: user(owner),
        submission: Submission::default(),
        script: Script { runs_for: Span::UNLIMITED, exit_code: 0 },
    }
}

pub fn config(text: &str) -> ClusterConfig {
    let read = |path: &std::path::Path| match path.ends_with("slurm.conf") {
        true => Ok(text.replace(';', "\n").into_bytes()),
        false => Err(std::io::ErrorKind::NotFound.into()),
    };
    conf::load("slurm.conf".as_ref(), &read).unwrap().config
}

impl Sbatch {
    pub fn spec(mut self, change: impl FnOnce(&mut JobSpec)) -> Sbatch {
        change(&mut self.submission.spec);
        self
    }

    pub fn shape(self, change: impl FnOnce(&mut Shape)) -> Sbatch {
        self.spec(|spec| change(&mut spec.shape))
    }

    pub fn time(self, limit: &str) -> Sbatch {
        self.spec(|spec| spec.time_limit = Some(time::parse_limit(limit).unwrap()))
    }

    pub fn time_min(self, limit: &str) -> Sbatch {
        self.spec(|spec| spec.time_min = Some(span(limit)))
    }

    pub fn runs(mut self, length: &str) -> Sbatch {
        self.script.runs_for = span(length);
        self
    }

    pub fn fails(mut self) -> Sbatch {
        self.script.exit_code = 1;
        self
    }

    pub fn inside(self, reservations: &str) -> Sbatch {
        self.spec(|spec| spec.reservations = reservations.split(',').map(Into::into).collect())
    }

    pub fn on(self, nodes: &str) -> Sbatch {
        self.shape(|shape| shape.required_nodes = hostlist::expand(nodes).unwrap().into())
    }

    pub fn cpus(self, count: u32) -> Sbatch {
        self.shape(|shape| shape.cpus_per_task = Some(count))
    }

    pub fn whole_nodes(self, count: u32) -> Sbatch {
        self.shape(|shape| (shape.nodes, shape.exclusive) = (Some((count, count)), true))
    }

    pub fn array(mut self, tasks: &str) -> Sbatch {
        self.submission.array = Some(tasks.parse().unwrap());
        self
    }

    pub fn after(mut self, dependency: impl AsRef<str>) -> Sbatch {
        self.submission.dependency = dependency.as_ref().parse().unwrap();
        self
    }

    pub fn held(mut self) -> Sbatch {
        self.submission.hold = true;
        self
    }
}

impl Site {
    /// Nodes of four CPUs and 4000 MB.
    pub fn with_nodes(count: u32) -> Site {
        Site::with_settings(count, "")
    }

    /// `settings` are `slurm.conf` lines, with semicolons between them.
    pub fn with_settings(nodes: u32, settings: &str) -> Site {
        Site::new(&format!(
            "NodeName=n[1-{nodes}] CPUs=4 RealMemory=4000;PartitionName=batch Nodes=ALL Default=YES;{settings}"
        ))
    }

    /// It starts on Monday 2027-03-01 at noon.
    pub fn new(slurm_conf: &str) -> Site {
        let config = config(slurm_conf);
        let zone = TimeZone::get(&config.time_zone).unwrap();
        let start = time::parse_spec("2027-03-01T12:00", Time::EPOCH, &zone).unwrap().resolve(Time::EPOCH);
        Site { cluster: VirtualCluster::new(config, start).unwrap(), zone }
    }

    pub fn now(&self) -> Time {
        self.cluster.now()
    }

    pub fn time(&self, text: &str) -> Time {
        time::parse_spec(text, self.now(), &self.zone).unwrap().resolve(self.now())
    }

    pub fn show(&self, at: Time) -> String {
        time::iso(at, &self.zone).to_string()
    }

    pub fn wait(&mut self, length: &str) {
        self.cluster.run_until(self.now() + span(length));
    }

    pub fn wait_until(&mut self, time: &str) {
        self.cluster.run_until(self.time(time));
    }

    pub fn run_as(&mut self, caller: &Identity, command: Command) -> Result<Reply, Refusal> {
        let reply = self.cluster.execute(caller, command);
        self.cluster.settle();
        reply
    }

    pub fn run(&mut self, command: Command) -> Result<Reply, Refusal> {
        self.run_as(&user("root"), command)
    }

    pub fn ask(&mut self, query: Query) -> Answer {
        self.cluster.query(&user("root"), query).unwrap()
    }

    pub fn edit(&self, words: &str) -> Box<ReservationEdit> {
        Box::new(reservation::parse_line(words, self.now(), &self.zone).unwrap())
    }

    pub fn try_reserve(&mut self, words: &str) -> Result<String, Refusal> {
        match self.run(Command::CreateReservation { edit: self.edit(words), test_only: false })? {
            Reply::Reserved { name, .. } => Ok(name),
            other => panic!("{other:?}"),
        }
    }

    pub fn reserve(&mut self, words: &str) -> String {
        self.try_reserve(words).unwrap()
    }

    pub fn update(&mut self, name: &str, words: &str) -> Result<Reply, Refusal> {
        self.run(Command::UpdateReservation {
            edit: self.edit(&format!("ReservationName={name} {words}")),
            test_only: false,
        })
    }

    pub fn reservations(&mut self) -> Vec<ReservationRow> {
        match self.ask(Query::Reservations { occurrences_in: None }) {
            Answer::Reservations(rows) => rows,
            other => panic!("{other:?}"),
        }
    }

    pub fn reservation(&mut self, name: &str) -> ReservationRow {
        self.reservations().into_iter().find(|row| row.reservation.name == name).expect("the reservation exists")
    }

    pub fn nodes_of(&mut self, reservation: &str) -> String {
        self.reservation(reservation).nodes
    }

    /// The id, and what the submission says on stderr.
    pub fn try_submit(&mut self, job: Sbatch) -> Result<(JobId, String), Refusal> {
        let Reply::Submitted { job: id, warnings } =
            self.cluster.execute(&job.user, Command::Submit(Box::new(job.submission)))?
        else {
            panic!("no job id")
        };
        self.cluster.agents.scripts.insert(id, job.script);
        self.cluster.settle();
        Ok((id, warnings.join("\n")))
    }

    pub fn submit(&mut self, job: Sbatch) -> JobId {
        self.try_submit(job).unwrap().0
    }

    pub fn act(&mut self, caller: &str, job: impl ToString, action: JobAction) -> Result<(), Refusal> {
        let filter = JobFilter { jobs: vec![job.to_string().parse().unwrap()], ..JobFilter::default() };
        match self.run_as(&user(caller), Command::Jobs(Box::new(filter), action))? {
            Reply::Jobs { failures, .. } => failures.into_iter().next().map_or(Ok(()), |(_, refusal)| Err(refusal)),
            other => panic!("{other:?}"),
        }
    }

    /// Live and past records.
    pub fn rows(&mut self, job: impl ToString) -> Vec<JobRow> {
        let filter = Box::new(JobFilter { jobs: vec![job.to_string().parse().unwrap()], ..JobFilter::default() });
        match self.ask(Query::History { filter, window: Window::new(Time::EPOCH, Time::NEVER), with_steps: false }) {
            Answer::Jobs(rows) => rows,
            other => panic!("{other:?}"),
        }
    }

    pub fn row(&mut self, job: impl ToString) -> JobRow {
        self.rows(job).pop().expect("the job exists")
    }

    /// As `squeue` puts it: `R n[1-2]`, `PD Resources`, `CD`.
    pub fn status(&mut self, job: impl ToString) -> String {
        let row = self.row(job);
        match row.state {
            JobState::Pending => format!("PD {}", row.reason),
            state if state.is_final() => state.abbreviation().into(),
            state => format!("{} {}", state.abbreviation(), row.nodes),
        }
    }

    pub fn run_of(&mut self, job: JobId) -> Run {
        *Arc::unwrap_or_clone(self.row(job).job).run.expect("the job was placed")
    }

    pub fn why(&mut self, query: Query) -> Explanation {
        match self.ask(query) {
            Answer::Why(explanation) => *explanation,
            other => panic!("{other:?}"),
        }
    }

    pub fn node(&self, name: &str) -> NodeId {
        self.cluster.core.state().node_named(name).unwrap().id
    }

    pub fn set_node(&mut self, name: &str, state: NodeTransition) -> Result<Reply, Refusal> {
        let update = NodeUpdate { state: Some(state), reason: Some("bad disk".into()), ..NodeUpdate::default() };
        self.run(Command::UpdateNodes { names: vec![name.into()], update })
    }
}

#[track_caller]
pub fn assert_says(text: impl AsRef<str>, phrases: &[&str]) {
    let text = text.as_ref();
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "{phrase:?} is not in: {text}"));
}
