//! openraft's log and state machine on RocksDB.
//!
//! A data directory holds:
//!
//! | Path | What |
//! |---|---|
//! | `label` | The format version, this member's Raft id, and which `state-*` is in use |
//! | `log/` | The Raft log and the vote. The only thing that a commit syncs |
//! | `log-synced` | How far the log is known to have been synced |
//! | `seal` | What the state machine was at the last orderly stop |
//! | `state-*/` | The state machine: live records, payloads and history. Others are snapshots in transit |
//!
//! The state machine has no write-ahead log of its own. After a crash it is back at its last flush, and the Raft log
//! brings it forward. Taking a snapshot flushes it, and openraft purges only what a snapshot covers.

mod checkpoint;
mod directory;
mod error;
mod history;
mod keys;
mod log;
mod machine;
mod restore;
mod state;
mod store;
mod syncer;
mod tuning;
mod types;

pub use checkpoint::{Checkpoint, CheckpointReader, CheckpointWriter};
pub use directory::FORMAT_VERSION;
pub use error::StoreError;
pub use log::{LogReader, LogStore};
pub use machine::StateMachine;
pub use restore::{Restored, restore, salvage};
pub use state::events;
pub use store::{LogKept, StateHash, Store};
pub use types::*;
