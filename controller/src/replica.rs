//! This process as a member of the Raft group, and all that its tasks share.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::Context;
use berth_raft_store::{Command, LogStore, Member, MemberId, Raft, StateMachine, Store, TypeConfig, Vote};
use futures_util::StreamExt;
use openraft::{
    Config, Instant, LinearizerOption, RaftMetrics, SnapshotPolicy, async_runtime::watch::WatchReceiver,
    raft::WriteOption, type_config::alias::CommittedLeaderIdOf,
};
use tokio::sync::{Mutex, watch};

use crate::{
    agents::Quotas,
    conf::ConfFile,
    disk::{self, Disk},
    members,
    metrics::Metrics,
    peer::Network,
    tenure::Tenure,
};

const HEARTBEAT_MILLIS: u64 = 75;
/// Also the leader's lease. A follower campaigns when the lease and then an election timeout have passed in silence.
const ELECTION_MAX_MILLIS: u64 = 500;
const ELECTION_MIN_MILLIS: u64 = 250;

/// A leader who has not heard from a majority for this long stops serving, so that its agents look elsewhere.
pub const QUORUM_SILENCE: Duration = Duration::from_millis(1500);
/// Time for one member to win before the next tries, so that they do not split the vote.
const CAMPAIGN_STAGGER: Duration = Duration::from_millis(150);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(2);

/// One leadership. A write that names it is refused under any other.
pub type Fence = CommittedLeaderIdOf<TypeConfig>;

pub struct Replica {
    pub member: Member,
    pub raft: Raft,
    pub store: Store,
    pub network: Network,
    pub conf: ConfFile,
    pub disk: Disk,
    pub metrics: Metrics,
    pub quotas: Quotas,
    /// Present while this member leads and serves.
    pub tenure: watch::Sender<Option<Tenure>>,
    /// The leader actor has stopped answering.
    pub stalled: AtomicBool,
    /// Raft takes one change of membership at a time.
    pub changing_members: Mutex<()>,
    /// A leader has counted this process among the members. It is locked while a petition to join is under way.
    pub recorded: Mutex<bool>,
    /// A leader's connections close together, and one campaign is enough.
    campaigning: Mutex<()>,
}

impl Replica {
    pub async fn start(
        member: Member,
        network: Network,
        conf: ConfFile,
        disk: Disk,
        log: LogStore,
        machine: StateMachine,
        snapshot_interval: u64,
    ) -> anyhow::Result<Replica> {
        let config = Config {
            heartbeat_interval: HEARTBEAT_MILLIS,
            election_timeout_min: ELECTION_MIN_MILLIS,
            election_timeout_max: ELECTION_MAX_MILLIS,
            enable_pre_vote: Some(true),
            // A leader whose messages get out, but who hears nothing, must let the others elect.
            quorum_loss_probe_interval: Some(4 * ELECTION_MAX_MILLIS),
            backoff: Some("20ms 40ms ...300ms".into()),
            // The network bounds each chunk's time instead, since a snapshot may have any size.
            install_snapshot_timeout: 24 * 3_600_000,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(snapshot_interval),
            max_in_snapshot_log_to_keep: snapshot_interval / 2,
            ..Config::default()
        };
        let (store, surplus) = (machine.store().clone(), log.surplus());
        let raft = Raft::new(store.id(), Arc::new(config.validate()?), network.clone(), log, machine).await?;
        tokio::spawn(disk::compact_by_bytes(raft.clone(), surplus));
        Ok(Replica {
            member,
            raft,
            store,
            network,
            conf,
            disk,
            metrics: Metrics::default(),
            quotas: Quotas::default(),
            tenure: watch::Sender::new(None),
            stalled: AtomicBool::new(false),
            changing_members: Mutex::new(()),
            recorded: Mutex::new(false),
            campaigning: Mutex::new(()),
        })
    }

    pub fn id(&self) -> MemberId {
        self.store.id()
    }

    /// A copy, because a borrow that is held across an await can deadlock Raft.
    pub fn raft_metrics(&self) -> RaftMetrics<TypeConfig> {
        self.raft.metrics().borrow_watched().clone()
    }

    pub fn tenure(&self) -> Option<Tenure> {
        self.tenure.borrow().clone()
    }

    /// Where another member leads, as far as this one knows.
    pub fn leader_elsewhere(&self) -> Option<Member> {
        let metrics = self.raft_metrics();
        let leader = metrics.current_leader.filter(|leader| *leader != self.id())?;
        metrics.membership_config.get_node(&leader).map(|member| self.network.located(member))
    }

    /// How long ago a majority last answered this member as its leader.
    pub fn quorum_silence(&self) -> Option<Duration> {
        let leader = self.raft.as_leader().ok()?;
        // The only voter is its own majority, and sends itself no heartbeats.
        if self.raft.metrics().borrow_watched().membership_config.voter_ids().eq([self.id()]) {
            return Some(Duration::ZERO);
        }
        Some(leader.last_quorum_acked()?.elapsed())
    }

    /// Whether this member serves as the leader, or has lately heard from one.
    pub fn has_leader(&self) -> bool {
        let heard = self.raft_metrics().last_leader_contact.is_some_and(|at| at.elapsed() < QUORUM_SILENCE);
        self.tenure.borrow().is_some() || (heard && self.leader_elsewhere().is_some())
    }

    /// Whether this member leads, or has not missed a leader's heartbeats.
    pub fn hears_leader_now(&self) -> bool {
        let heard = self.raft_metrics().last_leader_contact;
        self.raft.is_leader() || heard.is_some_and(|at| at.elapsed() < Duration::from_millis(2 * HEARTBEAT_MILLIS))
    }

    pub fn leads_a_majority(&self) -> bool {
        self.quorum_silence().is_some_and(|silence| silence < QUORUM_SILENCE)
    }

    /// Returns once the command is committed and applied. After an error, its fate is unknown.
    pub async fn write(&self, fence: Fence, command: Command) -> anyhow::Result<()> {
        // Raft refuses writes while its lease has lapsed, and a refusal costs the whole working state.
        if self.quorum_silence().is_none_or(|silence| silence.as_millis() > ELECTION_MIN_MILLIS.into()) {
            self.confirm(fence).await?;
        }
        let mut results = self.raft.client_write_many([command], WriteOption::expect_leader(fence)).await?;
        results.next().await.context("Raft dropped the write")??.context("this member no longer leads a majority")?;
        Ok(())
    }

    /// The read barrier: a majority has answered since this call, so no other leader has committed anything.
    pub async fn confirm(&self, fence: Fence) -> anyhow::Result<()> {
        let fresh = LinearizerOption::new(Some(Duration::ZERO), true).with_wait_timeout(QUORUM_SILENCE);
        let read = self.raft.ensure_linearizable(fresh).await.context("no majority confirms this leader")?;
        anyhow::ensure!(*read.committed_leader_id() == fence, "the leadership has changed");
        Ok(())
    }

    /// A closed connection is a strong sign that its leader is dead, so the election timeout is skipped. The lease is
    /// not, and if the leader has been heard again by then, Raft does nothing.
    pub async fn campaign_after_losing(&self, leader: Vote) {
        let Ok(_one_campaign) = self.campaigning.try_lock() else { return };
        let voters = self.raft_metrics().membership_config;
        let ahead = voters.voter_ids().filter(|&id| id != leader.leader_id.voted_for && id < self.id()).count();
        tokio::time::sleep(Duration::from_millis(ELECTION_MAX_MILLIS) + CAMPAIGN_STAGGER * ahead as u32).await;
        if self.raft_metrics().vote == leader && self.raft.runtime_config().is_elect_enabled() {
            self.raft.trigger().elect(true).await.ok();
        }
    }

    /// Passes the leadership, if it has it, to the voter that is furthest along.
    pub async fn step_aside(&self) {
        if let Some(successor) = members::successor(&self.raft_metrics()) {
            self.hand_over(successor).await;
        }
    }

    pub async fn hand_over(&self, successor: MemberId) {
        let name = self.raft_metrics().membership_config.get_node(&successor).map(|member| member.name.clone());
        tracing::info!(to = name, "handing over the leadership");
        let handed_over = async {
            self.raft.trigger().transfer_leader(successor).await?;
            let led_by_other = |now: &RaftMetrics<_>| now.current_leader.is_some_and(|leader| leader != self.id());
            self.raft.wait(Some(HAND_OVER_TIMEOUT)).metrics(led_by_other, "another leader").await?;
            anyhow::Ok(())
        };
        if handed_over.await.is_err() {
            tracing::warn!(to = name, "the leadership was not taken up");
        }
    }
}
