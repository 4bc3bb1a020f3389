//! A node's record.

use serde::{Deserialize, Serialize};

use crate::{NodeDef, NodeId, SpoolId, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub def: NodeDef,
    /// It registered by itself, and is not in the configuration.
    pub dynamic: bool,
    /// It left the cluster. The record stays, so that old jobs can name it.
    pub removed: bool,
    /// `None` until an agent has first registered.
    pub agent: Option<AgentInfo>,
    /// It takes no new jobs, and those that run there finish.
    pub drain: Option<Outage>,
    /// It takes no jobs, and those that ran there were ended.
    pub down: Option<Outage>,
}

/// What an agent says of itself when it connects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentInfo {
    pub spool: SpoolId,
    pub hostname: String,
    /// Where other agents reach it for job steps, as `host:port`.
    pub address: String,
    pub version: String,
    pub architecture: String,
    pub os: String,
    pub booted: Time,
    pub started: Time,
}

impl AgentInfo {
    /// For an agent that has no host.
    pub fn simulated(spool: SpoolId, hostname: String) -> AgentInfo {
        let (address, version, architecture, os) = Default::default();
        AgentInfo { spool, hostname, address, version, architecture, os, booted: Time::EPOCH, started: Time::EPOCH }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub reason: String,
    pub by_user: String,
    pub by_uid: u32,
    pub since: Time,
    /// The agent went silent, so `ReturnToService` applies when it is back.
    pub not_responding: bool,
}

impl Node {
    /// Whether jobs may be planned on it.
    pub fn in_service(&self) -> bool {
        !self.removed && self.agent.is_some() && self.outage().is_none()
    }

    pub fn outage(&self) -> Option<&Outage> {
        self.drain.as_ref().or(self.down.as_ref())
    }
}
