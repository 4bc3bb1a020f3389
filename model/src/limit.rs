//! Limits on associations and qualities of service.

use std::collections::BTreeMap;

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

    /// Slurm's reason code for a job that this limit holds.
    pub fn reason(self, of_qos: bool) -> String {
        let owner = if of_qos { "QOS" } else { "Assoc" };
        let what = match (self.measure, self.scope) {
            (Measure::RunningJobs, _) => "Jobs",
            (Measure::SubmittedJobs, Scope::User | Scope::Account) => "SubmitJob",
            (Measure::SubmittedJobs, _) => "SubmitJobs",
            (Measure::WallMinutes, _) => "WallDuration",
            (Measure::Cpus, _) => "Cpu",
            (Measure::Megabytes, _) if of_qos && self.scope != Scope::Group => "Memory",
            (Measure::Megabytes, _) => "Mem",
            (Measure::Nodes, _) => "Node",
            (Measure::Gpus, _) => "GRES",
        };
        // Slurm is not regular about this ending.
        let bare = match self.measure {
            Measure::Gpus => true,
            Measure::Megabytes => self.scope != Scope::Group,
            _ => false,
        };
        let end = if bare { "" } else { "Limit" };
        match self.scope {
            Scope::Job => format!("{owner}Max{what}PerJob{end}"),
            Scope::User if of_qos => format!("QOSMax{what}PerUser{end}"),
            Scope::User => format!("AssocMax{what}Limit"),
            Scope::Account => format!("Max{what}PerAccount{end}"),
            Scope::Group => format!("{owner}Grp{what}{end}"),
        }
    }
}
