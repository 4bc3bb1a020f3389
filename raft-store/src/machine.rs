//! The state machine as openraft drives it.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use berth_model::Event;
use futures_util::{Stream, TryStreamExt};
use openraft::{
    OptionalSend, RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine},
};

use crate::{
    Checkpoint, LogId, Snapshot, SnapshotMeta, Store, StoreError, StoredMembership, TypeConfig, error::Result,
    history::Retention, state::events, store::blocking,
};

/// An entry of up to this many events is applied in less time than a change of threads is worth.
const INLINE_EVENTS: usize = 512;
/// Large scripts fill the write buffers, and the wait for a free one must not hold up Raft's heartbeats.
const INLINE_PAYLOAD_BYTES: usize = 256 << 10;

/// No snapshot is kept: it would pin files that compaction has replaced. Building one makes the state durable, which
/// lets the log be purged, and a follower who needs one gets a checkpoint of the present.
#[derive(Clone)]
pub struct StateMachine {
    store: Store,
    retention: Retention,
    has_snapshot: Arc<AtomicBool>,
}

impl StateMachine {
    pub(crate) fn new(store: Store) -> Result<StateMachine> {
        let retention = store.state().read().retention()?;
        Ok(StateMachine { store, retention, has_snapshot: Arc::default() })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    async fn snapshot(&self) -> io::Result<Snapshot> {
        let store = self.store.clone();
        blocking(move || {
            let snapshot = store.checkpoint()?;
            Ok(Snapshot { meta: snapshot.meta()?, snapshot })
        })
        .await
    }
}

fn is_large(events: &[Event]) -> bool {
    let payloads = events.iter().filter_map(|event| match event {
        Event::PutPayload(_, payload) => Some(payload.script.len() + payload.environment_bytes()),
        _ => None,
    });
    events.len() > INLINE_EVENTS || payloads.sum::<usize>() > INLINE_PAYLOAD_BYTES
}

impl RaftStateMachine<TypeConfig> for StateMachine {
    type SnapshotData = Checkpoint;
    type SnapshotBuilder = StateMachine;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let meta = self.store.state().read().meta()?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<TypeConfig>>> + Unpin + OptionalSend,
    {
        let state = self.store.state();
        while let Some((entry, responder)) = entries.try_next().await? {
            if is_large(events(&entry)) || self.retention.sweeps(events(&entry)) {
                let (state, mut retention) = (state.clone(), self.retention.clone());
                self.retention = blocking(move || state.apply(&entry, &mut retention).map(|()| retention)).await?;
            } else {
                state.apply(&entry, &mut self.retention)?;
            }
            if let Some(responder) = responder {
                responder.send(());
            }
            // A follower who catches up gets thousands of entries in one call.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<StateMachine> {
        (force || !self.store.is_log_kept()).then(|| self.clone())
    }

    async fn get_snapshot_builder(&mut self) -> StateMachine {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, snapshot: Checkpoint) -> io::Result<()> {
        let (store, meta) = (self.store.clone(), meta.clone());
        self.retention = blocking(move || {
            let state = snapshot.open()?;
            if state.read().meta()? != meta {
                return Err(StoreError::BadStream("it is not the one that was announced"));
            }
            store.replace_state(state)?;
            store.state().read().retention()
        })
        .await?;
        self.has_snapshot.store(true, Ordering::Relaxed);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        if self.has_snapshot.load(Ordering::Relaxed) { self.snapshot().await.map(Some) } else { Ok(None) }
    }
}

impl RaftSnapshotBuilder<TypeConfig> for StateMachine {
    type SnapshotData = Checkpoint;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.snapshot().await?;
        self.has_snapshot.store(true, Ordering::Relaxed);
        Ok(snapshot)
    }
}
