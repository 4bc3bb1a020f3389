//! Replaying a workload trace, and the figures that come of it.

use berth_model::{
    Answer, ClusterConfig, Command, Identity, Job, JobSpec, Query, Refusal, Reply, ReservationEdit, Shape, Span,
    Submission, Time, Window,
};
use itertools::Itertools;

use super::{Script, VirtualCluster};

/// Shorter jobs count as this long in the bounded slowdown.
const SLOWDOWN_BOUND: Span = Span::seconds(10);
/// Once nothing has started or ended for this long after the last submission, the jobs that wait never will start.
const PATIENCE: Span = Span::days(800);

#[derive(Clone, Debug, PartialEq)]
pub struct TraceJob {
    pub submitted: Time,
    pub runs_for: Span,
    pub cpus: u32,
    pub time_limit: Span,
    pub user: u32,
}

pub struct Replay {
    cluster: VirtualCluster,
    submitted: usize,
    refused: Vec<Refusal>,
    cpus: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    /// The jobs that ran. The other figures are about these.
    pub jobs: usize,
    pub refused: usize,
    pub first_refusal: Option<String>,
    pub never_started: usize,
    pub mean_wait_s: f64,
    pub max_wait_s: f64,
    pub mean_bounded_slowdown: f64,
    /// The share of all CPU time that jobs used, from the first submission to the last end.
    pub utilization: f64,
    pub reservations: Vec<ReservationCost>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReservationCost {
    pub name: String,
    pub reserved_node_hours: f64,
    pub idle_node_hours: f64,
}

impl Replay {
    pub fn new(config: ClusterConfig, start: Time) -> Result<Replay, Refusal> {
        let cpus = config.nodes.iter().map(|node| u64::from(node.cpus)).sum();
        // The figures come from the history, so nothing needs to linger in the queue.
        let mut cluster = VirtualCluster::new(ClusterConfig { min_job_age: Span::ZERO, ..config }, start)?;
        cluster.core.plan_exhaustively();
        Ok(Replay { cluster, submitted: 0, refused: Vec::new(), cpus })
    }

    pub fn reserve(&mut self, edit: ReservationEdit) -> Result<(), Refusal> {
        self.cluster
            .execute(&Identity::root(), Command::CreateReservation { edit: Box::new(edit), test_only: false })
            .map(drop)
    }

    /// Runs up to the job's submission, and submits it. Jobs must come in order. User 7 of the trace is named `u7`.
    pub fn submit(&mut self, job: &TraceJob) {
        if self.cluster.now() < job.submitted {
            self.cluster.run_until(job.submitted - Span::TICK);
            self.cluster.jump_to(job.submitted);
        }
        let user = format!("u{}", job.user);
        let owner =
            Identity { uid: job.user.saturating_add(1000), gid: 100, user, group: "users".into(), groups: Vec::new() };
        let spec = JobSpec {
            shape: Shape { tasks: Some(job.cpus), ..Shape::default() },
            time_limit: Some(job.time_limit),
            ..JobSpec::default()
        };
        match self.cluster.execute(&owner, Command::Submit(Box::new(Submission { spec, ..Submission::default() }))) {
            Ok(Reply::Submitted { job: id, .. }) => {
                self.submitted += 1;
                self.cluster.agents.scripts.insert(id, Script { runs_for: job.runs_for, exit_code: 0 });
            }
            Ok(_) => unreachable!("a submission is answered with its id"),
            Err(refusal) => self.refused.push(refusal),
        }
    }

    /// Runs until the queue is empty.
    pub fn finish(mut self) -> Figures {
        let cluster = &mut self.cluster;
        let (mut finished, mut since) = (0, cluster.now());
        cluster.settle();
        while finished < self.submitted
            && (cluster.next_event() <= since + PATIENCE || cluster.agents.next_event() != Time::NEVER)
        {
            cluster.run_until(cluster.next_event());
            if finished < cluster.store.finished_jobs().len() {
                (finished, since) = (cluster.store.finished_jobs().len(), cluster.now());
            }
        }

        let runs: Vec<(&Job, Window)> = cluster
            .store
            .finished_jobs()
            .filter_map(|job| Some((&**job, Window::new(job.run.as_ref()?.started?, job.end.as_ref()?.at))))
            .collect();
        let seconds = |span: Span| span.as_hours() * 3600.0;
        let mean = |value: &dyn Fn(&Job, Window) -> f64| {
            runs.iter().map(|(job, run)| value(job, *run)).sum::<f64>() / runs.len().max(1) as f64
        };
        let waits = runs.iter().map(|(job, run)| run.start - job.submitted);
        let span = runs
            .iter()
            .map(|(_, run)| run.end)
            .max()
            .zip(runs.iter().map(|(job, _)| job.submitted).min())
            .map_or(Span::ZERO, |(end, start)| end - start);
        let cpu_seconds =
            mean(&|job, run| seconds(run.length()) * job.run.as_ref().map_or(0, |run| run.totals().cpus) as f64)
                * runs.len() as f64;
        let figures = Figures {
            jobs: runs.len(),
            refused: self.refused.len(),
            first_refusal: self.refused.first().map(|refusal| refusal.detail.clone()),
            never_started: self.submitted - runs.len(),
            mean_wait_s: mean(&|job, run| seconds(run.start - job.submitted)),
            max_wait_s: seconds(waits.max().unwrap_or_default()),
            mean_bounded_slowdown: mean(&|job, run| {
                (seconds(run.end - job.submitted) / seconds(run.length().max(SLOWDOWN_BOUND))).max(1.0)
            }),
            utilization: cpu_seconds / (seconds(span) * self.cpus as f64).max(1.0),
            reservations: Vec::new(),
        };
        let last_end = runs.iter().map(|(_, run)| run.end).max().unwrap_or(Time::EPOCH);
        Figures { reservations: reservation_costs(cluster, last_end), ..figures }
    }
}

/// Of the occurrences that began before the last job ended. The clock runs on while a job that never starts waits.
fn reservation_costs(cluster: &mut VirtualCluster, last_end: Time) -> Vec<ReservationCost> {
    let query = Query::ReservationUsage { name: None, window: Window::new(Time::EPOCH, Time::NEVER) };
    let Ok(Answer::ReservationUsage(rows)) = cluster.query(&Identity::root(), query) else {
        unreachable!("root may ask that")
    };
    let yet_to_begin = cluster.core.state().reservations.values().map(|reservation| &reservation.name);
    let costs = rows.iter().map(|row| &row.reservation).chain(yet_to_begin).sorted().dedup().map(|name| {
        let first = rows.partition_point(|row| row.reservation < *name);
        let own = rows[first..].iter().take_while(|row| row.reservation == *name && row.window.start < last_end);
        let (reserved, used) =
            own.fold((0.0, 0.0), |sum, row| (sum.0 + row.reserved_node_hours, sum.1 + row.used_node_hours));
        ReservationCost { name: name.clone(), reserved_node_hours: reserved, idle_node_hours: reserved - used }
    });
    costs.collect()
}
