//! Accounts, their members, qualities of service, and what they have used.

use bitflags::bitflags;
use serde::{Deserialize, Serialize};

use crate::{Limit, LimitSet, Op, Span, Time};

/// The account at the top of the tree, and the user who is always a member of it.
pub const ROOT: &str = "root";
/// The QOS that always exists, and that a job has unless something says otherwise.
pub const NORMAL_QOS: &str = "normal";

/// An account (without a user), or one user's membership of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Association {
    pub account: String,
    pub user: Option<String>,
    /// Every account but the root has one.
    pub parent: Option<String>,
    pub description: String,
    pub organization: String,
    /// `None` is `Fairshare=parent`.
    pub shares: Option<u32>,
    /// Changes to the list that it inherits. Entries with [`Op::Set`] replace that list.
    pub qos: Vec<(Op, String)>,
    pub default_qos: Option<String>,
    pub limits: LimitSet,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub default_account: String,
    pub level: AdminLevel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
pub enum AdminLevel {
    None,
    Operator,
    Administrator,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Qos {
    pub name: String,
    pub description: String,
    pub priority: u32,
    pub flags: QosFlags,
    pub usage_factor: f64,
    /// Those whose jobs this one's may preempt.
    pub preempts: Vec<String>,
    /// What happens to its own jobs when they are preempted. `None` takes the cluster's.
    pub preempt_mode: Option<PreemptMode>,
    pub grace_time: Span,
    pub limits: LimitSet,
}

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct QosFlags: u8 {
        /// A job that exceeds a limit on its own is refused rather than queued.
        const DENY_ON_LIMIT = 1;
        /// Its limits come before those of the partition's QOS.
        const OVER_PARTITION_QOS = 1 << 1;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::Display)]
#[strum(ascii_case_insensitive, serialize_all = "UPPERCASE")]
pub enum PreemptMode {
    Off,
    Cancel,
    Requeue,
}

/// What one user's finished jobs have used in one account. Running jobs are added when it is read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Consumption {
    pub account: String,
    pub user: String,
    /// CPU-seconds, decayed up to `at`.
    pub amount: f64,
    pub at: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AccountingEdit {
    /// Creates the thing if it is not there, and applies the settings.
    Put(Entity, Vec<Setting>),
    Delete(Entity),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Entity {
    Account(String),
    /// A user comes into being with their first membership, and goes with their last.
    Member {
        account: String,
        user: String,
    },
    Qos(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
pub enum Setting {
    Parent(String),
    Description(String),
    Organization(String),
    Shares(Option<u32>),
    Qos(Vec<(Op, String)>),
    DefaultQos(Option<String>),
    Limit(Limit, Option<u64>),
    /// `RawUsage=0`.
    ForgetUsage,
    DefaultAccount(String),
    AdminLevel(AdminLevel),
    Priority(u32),
    Flags(Op, QosFlags),
    UsageFactor(f64),
    Preempts(Vec<(Op, String)>),
    PreemptMode(Option<PreemptMode>),
    GraceTime(Span),
}

/// All that `sacctmgr` and `sshare` show, as far as the caller may see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accounting {
    pub cluster_name: String,
    /// Each account is followed by its members, and then by its sub-accounts.
    pub associations: Vec<AssociationRow>,
    pub users: Vec<User>,
    pub qos: Vec<Qos>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AssociationRow {
    pub own: Association,
    /// How many accounts are above it.
    pub depth: usize,
    /// These three include what it inherits.
    pub qos: Vec<String>,
    pub default_qos: Option<String>,
    pub limits: LimitSet,
    /// `None` where `PrivateData=usage` hides it.
    pub standing: Option<ShareStanding>,
}

/// An association's place in the Fair Tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShareStanding {
    /// Its part of its and its siblings' shares.
    pub shares: f64,
    /// Decayed CPU-seconds.
    pub raw_usage: f64,
    /// Its part of the cluster's usage.
    pub cluster_usage: f64,
    /// Its part of its and its siblings' usage.
    pub usage: f64,
    /// `shares` over `usage`.
    pub level: f64,
    /// A user's rank over the number of users.
    pub factor: Option<f64>,
}

impl Association {
    pub fn new(account: &str, user: Option<&str>) -> Association {
        let label = || if user.is_none() { account.to_owned() } else { String::new() };
        Association {
            account: account.into(),
            user: user.map(Into::into),
            parent: (user.is_none() && account != ROOT).then(|| ROOT.into()),
            description: label(),
            organization: label(),
            shares: Some(1),
            qos: Vec::new(),
            default_qos: None,
            limits: LimitSet::new(),
        }
    }

    pub fn entity(&self) -> Entity {
        match &self.user {
            Some(user) => Entity::Member { account: self.account.clone(), user: user.clone() },
            None => Entity::Account(self.account.clone()),
        }
    }
}

impl Qos {
    pub fn new(name: &str) -> Qos {
        Qos {
            name: name.into(),
            description: name.into(),
            priority: 0,
            flags: QosFlags::empty(),
            usage_factor: 1.0,
            preempts: Vec::new(),
            preempt_mode: None,
            grace_time: Span::ZERO,
            limits: LimitSet::new(),
        }
    }
}

impl std::fmt::Display for Entity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Entity::Account(name) => write!(f, "account {name:?}"),
            Entity::Member { account, user } => write!(f, "user {user:?} in account {account:?}"),
            Entity::Qos(name) => write!(f, "QOS {name:?}"),
        }
    }
}
