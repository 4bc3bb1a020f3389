//! What Raft replicates, and between whom.

use std::{fmt, sync::Arc};

use berth_model::{Batch, Lineage};
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Checkpoint, StateMachine};

openraft::declare_raft_types!(
    /// A term has one leader at most, so that agents can order leaders by epoch and term.
    pub TypeConfig:
        D = Command,
        R = (),
        NodeId = MemberId,
        Node = Member,
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, MemberId>,
);

pub type Raft = openraft::Raft<TypeConfig, StateMachine>;
pub type Entry = alias::EntryOf<TypeConfig>;
pub type LogId = alias::LogIdOf<TypeConfig>;
pub type Vote = alias::VoteOf<TypeConfig>;
pub type StoredMembership = alias::StoredMembershipOf<TypeConfig>;
pub type SnapshotMeta = alias::SnapshotMetaOf<TypeConfig>;
pub type Snapshot = alias::SnapshotOf<TypeConfig, Checkpoint>;

/// Minted at random with a data directory, so that a member who lost its disk cannot pass for its former self.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub u64);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// `HOST:PORT`.
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Changes nothing. Once it is applied, so is everything before it.
    Barrier,
    /// Names a new cluster. Only the first one counts.
    Found(Lineage),
    Batch(Arc<Batch>),
}

impl MemberId {
    pub(crate) fn mint() -> MemberId {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        MemberId(high ^ low)
    }
}

impl From<u64> for MemberId {
    fn from(id: u64) -> MemberId {
        MemberId(id)
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl std::str::FromStr for MemberId {
    type Err = std::num::ParseIntError;
    fn from_str(text: &str) -> Result<MemberId, Self::Err> {
        u64::from_str_radix(text, 16).map(MemberId)
    }
}

/// openraft logs entries in this form, so it shows no script or environment.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Command::Barrier => write!(f, "barrier"),
            Command::Found(lineage) => write!(f, "found cluster {}", lineage.cluster),
            Command::Batch(batch) => write!(f, "{} events", batch.events.len()),
        }
    }
}
