//! Requests about the controllers themselves.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// All but `Status` end with a `Reply::Done`, and are for root and `SlurmUser`. Administrators may also `Reconfigure`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Admin {
    Status,
    RemoveMember(String),
    /// Answered by the named member, once it leads.
    MoveLeadership(String),
    /// The leader reads its `--conf` file again and applies it.
    Reconfigure,
    Backup,
}

/// The controllers, as a leader that has just confirmed its majority sees them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub cluster_name: String,
    pub cluster_id: Uuid,
    pub epoch: u64,
    pub term: u64,
    /// By name.
    pub controllers: Vec<ControllerStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControllerStatus {
    pub name: String,
    pub role: ControllerRole,
    pub address: String,
    /// Minted with its data directory.
    pub raft_id: String,
    /// It has answered the leader lately.
    pub responding: bool,
    /// How many log entries it lacks.
    pub lag: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ControllerRole {
    Leader,
    Follower,
    /// It is catching up, and has no vote yet.
    Learner,
}
