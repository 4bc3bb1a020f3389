//! Limits on associations and qualities of service.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub type LimitSet = BTreeMap<Limit, u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Limit {
    pub scope: Scope,
    pub measure: Measure,
}

/// Whose jobs count together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Scope {
    Job,
    /// Each user's in the QOS, or each member's in the account.
    User,
    /// Each account's in the QOS.
    Account,
    /// All in the QOS, or all in and below the association.
    Group,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Measure {
    RunningJobs,
    SubmittedJobs,
    WallMinutes,
    Cpus,
    Megabytes,
    Nodes,
    Gpus,
}

/// The measures that a `TRES` limit may name.
pub const TRES: [(&str, Measure); 4] =
    [("cpu", Measure::Cpus), ("gres/gpu", Measure::Gpus), ("mem", Measure::Megabytes), ("node", Measure::Nodes)];

impl Limit {
    /// As `sacctmgr` spells it.
    pub fn name(self, of_qos: bool) -> String {
        let what = match self.measure {
            Measure::RunningJobs => "Jobs",
            Measure::SubmittedJobs => "SubmitJobs",
            Measure::WallMinutes => "WallDuration",
            _ => "TRES",
        };
        match self.scope {
            Scope::Job => format!("Max{what}PerJob"),
            Scope::User if of_qos => format!("Max{what}PerUser"),
            Scope::User => format!("Max{what}"),
            Scope::Account => format!("Max{what}PerAccount"),
            Scope::Group => format!("Grp{what}"),
        }
    }
}

/// It is shown as Slurm's reason code for a job that the limit holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LimitReason {
    pub limit: Limit,
    pub of_qos: bool,
}

impl fmt::Display for LimitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LimitReason { limit: Limit { scope, measure }, of_qos } = *self;
        let owner = if of_qos { "QOS" } else { "Assoc" };
        let what = match (measure, scope) {
            (Measure::RunningJobs, _) => "Jobs",
            (Measure::SubmittedJobs, Scope::User) => "SubmitJob",
            (Measure::SubmittedJobs, _) => "SubmitJobs",
            (Measure::WallMinutes, _) => "WallDuration",
            (Measure::Cpus, _) => "Cpu",
            (Measure::Megabytes, _) if of_qos && scope != Scope::Group => "Memory",
            (Measure::Megabytes, _) => "Mem",
            (Measure::Nodes, _) => "Node",
            (Measure::Gpus, _) => "GRES",
        };
        // Slurm is not regular about this ending.
        let bare = match measure {
            Measure::Gpus => true,
            Measure::Megabytes => scope != Scope::Group,
            _ => false,
        };
        let end = if bare { "" } else { "Limit" };
        match scope {
            Scope::Job => write!(f, "{owner}Max{what}PerJob{end}"),
            Scope::User if of_qos => write!(f, "QOSMax{what}PerUser{end}"),
            Scope::User => write!(f, "AssocMax{what}Limit"),
            Scope::Account => write!(f, "Max{what}PerAccount"),
            Scope::Group => write!(f, "{owner}Grp{what}{end}"),
        }
    }
}
