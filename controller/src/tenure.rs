//! A tenure is one working state, with the leader actor that decides on it.
//!
//! It begins after a barrier entry, from what the store then holds. It ends with the leadership, with any failed write,
//! or when the majority goes silent; all that was decided and not committed ends with it, and so do the agents'
//! connections.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use actix::ArbiterHandle;
use anyhow::{Context, anyhow};
use berth_model::Lineage;
use berth_protocol::now;
use berth_raft_store::{Command, TypeConfig};
use berth_scheduler::{Core, State};
use openraft::{ServerState, async_runtime::watch::WatchReceiver, metrics::RaftServerMetrics, vote::RaftLeaderId};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};
use tracing::{Instrument, field::Empty};
use uuid::Uuid;

use crate::{
    chronicle::Chronicle,
    leader::{self, Leader},
    programs::Programs,
    replica::{Fence, QUORUM_SILENCE, Replica},
};

pub const RETRY_PAUSE: Duration = Duration::from_millis(50);
const PULSE_INTERVAL: Duration = Duration::from_secs(1);
/// Far longer than any pass or request takes.
const STALL_LIMIT: Duration = Duration::from_secs(10);
const STOP_LIMIT: Duration = Duration::from_secs(30);
const HAND_OVER_TRIES: u32 = 10;

#[derive(Clone)]
pub struct Tenure {
    pub leader: leader::Handle,
    pub fence: Fence,
    pub lineage: Lineage,
    pub began: Instant,
}

pub struct Threads {
    pub leader: ArbiterHandle,
    pub chronicle: ArbiterHandle,
}

/// Returns only if this member can no longer lead.
pub async fn run(replica: Arc<Replica>, threads: Threads, programs: Programs) -> anyhow::Result<()> {
    let mut server = replica.raft.server_metrics();
    loop {
        let Ok(leading) = server.wait_until(|server| fence_of(server).is_some()).await else {
            let cause = replica.raft_metrics().running_state.err();
            return Err(cause.map_or(anyhow!("it ended"), anyhow::Error::from).context("Raft has stopped"));
        };
        let fence = fence_of(&leading).expect("it was waited for");
        let deposed = async {
            replica.raft.server_metrics().wait_until(|server| fence_of(server) != Some(fence)).await.ok();
        };
        tokio::pin!(deposed);

        let takeover = tracing::info_span!("takeover", term = *fence);
        let tenure = tokio::select! {
            tenure = begin(&replica, fence, &threads, &programs).instrument(takeover) => tenure?,
            () = &mut deposed => continue,
        };
        let cause = tokio::select! {
            Err(error) = open(&replica, &tenure) => return Err(error),
            cause = watch_over(&replica, &tenure) => cause,
            () = deposed => "the leadership has moved",
            () = majority_goes_silent(&replica) => "a majority of the controllers is not answering",
        };
        replica.tenure.send_replace(None);
        tracing::info!(term = *fence, "no longer serving: {cause}");
        if replica.stalled.load(Ordering::Relaxed) {
            replica.step_aside().await;
        }
        // The next barrier must come after the last write that this actor can make.
        outwait(tenure.leader.stop(), STOP_LIMIT, || replica.step_aside()).await?;
        replica.stalled.store(false, Ordering::Relaxed);
    }
}

/// Raft goes on meanwhile and may leave or put this member in the lead, where it serves nobody. So it keeps stepping
/// aside, and in the end gives up, as only the process's end stops a thread that is stuck.
async fn outwait<F: Future>(stop: impl Future, limit: Duration, step_aside: impl Fn() -> F) -> anyhow::Result<()> {
    tokio::pin!(stop);
    for _ in 0..HAND_OVER_TRIES {
        if timeout(limit / HAND_OVER_TRIES, &mut stop).await.is_ok() {
            return Ok(());
        }
        step_aside().await;
    }
    Err(anyhow!("scheduling has stalled and did not stop within {limit:?}; start this controller again"))
}

fn fence_of(server: &RaftServerMetrics<TypeConfig>) -> Option<Fence> {
    (server.state == ServerState::Leader && server.vote.committed).then(|| server.vote.leader_id.to_committed())
}

async fn begin(replica: &Arc<Replica>, fence: Fence, threads: &Threads, programs: &Programs) -> anyhow::Result<Tenure> {
    let lineage = loop {
        let barrier = if replica.store.lineage()?.is_some() {
            Command::Barrier
        } else {
            Command::Found(Lineage::first(Uuid::new_v4()))
        };
        if replica.write(fence, barrier).await.is_ok() {
            break replica.store.lineage()?.context("the cluster has no id")?;
        }
        sleep(RETRY_PAUSE).await;
    };

    let (began, loading) = (Instant::now(), replica.clone());
    let (core, chronicle) = spawn_blocking(move || {
        let mut state = State::default();
        loading.store.for_each_record(|record| state.load(record))?;
        let chronicle = Chronicle::new(loading.clone(), &state);
        let now = loading.network.clocks.overrule(now(), state.clock()).map_or_else(now, |better| better.reads);
        anyhow::Ok((Core::new(state, now), chronicle))
    })
    .await??;
    tracing::info!(loaded_in = ?began.elapsed(), "leading");

    let chronicle = chronicle.start_on(&threads.chronicle);
    let leader = Leader::new(core, replica.clone(), fence, lineage, chronicle, programs.clone());
    Ok(Tenure { leader: leader.start_on(&threads.leader), fence, lineage, began })
}

/// Opens the tenure to agents.
async fn open(replica: &Replica, tenure: &Tenure) -> anyhow::Result<()> {
    if tenure.leader.inspect(|core| core.state().is_configured()).await == Some(false) {
        let outcome = tenure.leader.execute(replica.conf.at_start.clone().into_request(), 0).await;
        outcome.transpose().context("cannot apply --conf")?;
    }
    replica.tenure.send_replace(Some(tenure.clone()));
    Ok(())
}

/// Returns why the actor cannot go on.
async fn watch_over(replica: &Replica, tenure: &Tenure) -> &'static str {
    while timeout(PULSE_INTERVAL, tenure.leader.stopped()).await.is_err() {
        if timeout(STALL_LIMIT, tenure.leader.pulse()).await.is_err() {
            replica.stalled.store(true, Ordering::Relaxed);
            return "scheduling has stalled";
        }
    }
    "the working state was discarded"
}

async fn majority_goes_silent(replica: &Replica) {
    while let Some(left) = QUORUM_SILENCE.checked_sub(replica.quorum_silence().unwrap_or_default()) {
        sleep(left).await;
    }
}

/// Logs each change of leader. The span lasts from this member's vote until it knows the winner.
pub async fn report_elections(replica: Arc<Replica>) {
    let mut server = replica.raft.server_metrics();
    let mut last_vote = server.borrow_watched().vote;
    while server.wait_until(|server| server.vote != last_vote).await.is_ok() {
        let election = tracing::info_span!("election", term = Empty, leader = Empty);
        let leader_of = |server: &RaftServerMetrics<TypeConfig>| {
            Some(server.membership_config.get_node(&server.current_leader?)?.name.clone())
        };
        let Ok(now) = server.wait_until(|server| leader_of(server).is_some()).await else { return };
        election.record("term", now.vote.leader_id.term).record("leader", leader_of(&now));
        election.in_scope(|| tracing::info!("a leader is elected"));
        replica.metrics.leader_changes.inc();
        last_vote = now.vote;
    }
}

#[cfg(test)]
mod tests {
    use std::{
        cell::Cell,
        future::{pending, ready},
    };

    use super::*;

    #[tokio::test]
    async fn an_actor_that_never_stops_brings_repeated_hand_overs_and_then_an_error() {
        let hand_overs = Cell::new(0);
        let step_aside = || ready(hand_overs.replace(hand_overs.get() + 1));
        assert!(outwait(ready(()), Duration::ZERO, step_aside).await.is_ok());
        assert!(outwait(pending::<()>(), Duration::ZERO, step_aside).await.is_err());
        assert_eq!(hand_overs.get(), HAND_OVER_TRIES);
    }
}
