//! What `/metrics` shows. Gauges are read at each scrape.

use std::time::Duration;

use berth_model::{Ending, JobState};
use berth_scheduler::Gauges;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tokio::time::timeout;

use crate::{chronicle::Passes, members, replica::Replica};

/// If the leader actor takes longer, a scrape goes without its gauges.
const ACTOR_TIMEOUT: Duration = Duration::from_secs(2);

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    pub leader_changes: Counter,
    pub connections_refused: Counter,
    pub commit_duration: Histogram,
    pub epilog_duration: Histogram,
    pass_duration: Family<Labels<1>, Histogram>,
    requests: Family<Labels<2>, Counter>,
    jobs_finished: Family<Labels<1>, Counter>,
    reservations_ended: Family<Labels<1>, Counter>,
}

impl Default for Metrics {
    fn default() -> Metrics {
        let from_100_microseconds = || Histogram::new(exponential_buckets(1e-4, 2.0, 18));
        Metrics {
            leader_changes: Counter::default(),
            connections_refused: Counter::default(),
            commit_duration: from_100_microseconds(),
            epilog_duration: Histogram::new(exponential_buckets(0.01, 2.0, 18)),
            pass_duration: Family::new_with_constructor(from_100_microseconds),
            requests: Family::default(),
            jobs_finished: Family::default(),
            reservations_ended: Family::default(),
        }
    }
}

impl Metrics {
    pub fn observe_passes(&self, passes: &Passes) {
        for (pass, took) in [("purge", passes.purge), ("schedule", passes.schedule)] {
            self.pass_duration.get_or_create(&[("pass", pass)]).observe(took.as_secs_f64());
        }
    }

    pub fn count_request(&self, kind: &'static str, outcome: &'static str) {
        self.requests.get_or_create(&[("kind", kind), ("outcome", outcome)]).inc();
    }

    pub fn count_finished(&self, state: JobState, jobs: u64) {
        self.jobs_finished.get_or_create(&[("state", state.into())]).inc_by(jobs);
    }

    pub fn count_ended(&self, why: &Ending) {
        self.reservations_ended.get_or_create(&[("why", ending_label(why))]).inc();
    }

    fn register(&self, Page(page): &mut Page) {
        page.register("raft_leader_changes", "Elections that this member has seen", self.leader_changes.clone());
        page.register("connections_refused", "Failed handshakes and bad messages", self.connections_refused.clone());
        page.register("raft_commit_duration_seconds", "From a batch to its commit", self.commit_duration.clone());
        page.register("epilog_duration_seconds", "From a job's epilog to its release", self.epilog_duration.clone());
        page.register("pass_duration_seconds", "Purge and scheduling passes", self.pass_duration.clone());
        page.register("requests", "Calls that this member served as leader", self.requests.clone());
        page.register("jobs_finished", "Jobs that finished under this member", self.jobs_finished.clone());
        page.register("reservations_ended", "Occurrences that ended", self.reservations_ended.clone());
    }
}

pub fn ending_label(why: &Ending) -> &'static str {
    match why {
        Ending::Expired => "expired",
        Ending::Purged { .. } => "purged",
        Ending::Skipped { .. } => "skipped",
        Ending::Deleted { .. } => "deleted",
    }
}

struct Page(Registry);

impl Page {
    fn gauge(&mut self, name: &str, help: &str, value: u64) {
        let gauge: Gauge = Gauge::default();
        gauge.set(value as i64);
        self.0.register(name, help, gauge);
    }

    fn gauges<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (&'a str, u64)>,
    ) {
        let family = Family::<[(&str, String); 1], Gauge>::default();
        for (key, value) in values {
            family.get_or_create(&[(label, key.into())]).set(value as i64);
        }
        self.0.register(name, help, family);
    }
}

pub async fn render(replica: &Replica) -> String {
    let mut page = Page(Registry::with_prefix("berth"));
    replica.metrics.register(&mut page);
    let (view, tenure) = (replica.raft_metrics(), replica.tenure());
    page.gauge("raft_is_leader", "Whether this member leads and serves", tenure.is_some().into());
    page.gauge("raft_has_leader", "Whether it leads or hears a leader", replica.has_leader().into());
    page.gauge("raft_term", "The latest term that it knows", view.current_term);
    page.gauge("raft_last_log_index", "Its last log entry", view.last_log_index.unwrap_or_default());
    page.gauge("raft_applied_index", "Its last applied entry", view.last_applied.map_or(0, |id| id.index));
    page.gauge("raft_purged_index", "Its last entry that compaction removed", view.purged.map_or(0, |id| id.index));
    page.gauge("raft_voters", "Members with a vote", view.membership_config.voter_ids().count() as u64);
    let expiry = replica.network.tls.expiry().unix() as u64;
    page.gauge("certificate_expiry_timestamp_seconds", "When its certificate or its authority expires", expiry);
    if let Some(free) = replica.disk.free() {
        page.gauge("disk_free_bytes", "Free space on its data directory's disk", free);
    }
    page.gauge("disk_floor_bytes", "With less free space than this, it refuses new jobs", replica.disk.floor);

    if let Some(tenure) = tenure {
        let members = members::list(&view);
        let lags = members.iter().map(|member| (member.name.as_str(), member.lag));
        page.gauges("raft_member_lag_entries", "Log entries that a member lacks", "member", lags);
        let responding = members.iter().map(|member| (member.name.as_str(), member.responding.into()));
        page.gauges("raft_member_responding", "Whether a member answers the leader", "member", responding);
        if let Ok(Some((gauges, agents))) = timeout(ACTOR_TIMEOUT, tenure.leader.gauges()).await {
            page.gauge("agents_connected", "Compute and login agents", agents as u64);
            add_cluster(&mut page, &gauges);
        }
    }
    let mut body = String::new();
    text::encode(&mut body, &page.0).expect("a string takes any write");
    in_prometheus_format(&body)
}

/// The library writes OpenMetrics, which leaves `_total` out of a counter's description. promtool and other readers of
/// Prometheus's own format would find the counters undescribed.
fn in_prometheus_format(open_metrics: &str) -> String {
    let counters = open_metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters.fold(open_metrics.into(), |page, name| page.replace(&format!(" {name} "), &format!(" {name}_total ")))
}

fn add_cluster(page: &mut Page, gauges: &Gauges) {
    let jobs =
        [("pending", gauges.jobs_pending), ("running", gauges.jobs_running), ("completing", gauges.jobs_completing)];
    let nodes = [
        ("in_service", gauges.nodes_in_service),
        ("drained", gauges.nodes_drained),
        ("down", gauges.nodes_down),
        ("not_responding", gauges.nodes_silent),
    ];
    let reservations = [
        ("active", gauges.reservations_active.saturating_sub(gauges.reservations_idle)),
        ("idle", gauges.reservations_idle),
        ("future", gauges.reservations.saturating_sub(gauges.reservations_active)),
    ];
    let wide = |(state, count): (&'static str, usize)| (state, count as u64);
    page.gauges("jobs", "Unfinished jobs; a pending array is one", "state", jobs.map(wide));
    page.gauge("jobs_queued", "Pending jobs that wait for nothing but resources", gauges.jobs_queued as u64);
    page.gauges("nodes", "Nodes; one may be in several states", "state", nodes.map(wide));
    page.gauges("reservations", "Reservations; an idle one is under way without jobs", "state", reservations.map(wide));
    page.gauge("reservations_degraded", "Reservations that have lost nodes", gauges.reservations_degraded as u64);
    page.gauge("epilogs_running", "Jobs that have ended and still hold a node", gauges.jobs_completing as u64);
    let longest = gauges.completing_since.map_or(0, |since| (berth_protocol::now() - since).duration().as_secs());
    page.gauge("epilog_longest_running_seconds", "How long ago the oldest of them ended", longest);
}
