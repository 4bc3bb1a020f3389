//! The settings that share the machine out, and the figures that come of them.

use bitflags::bitflags;
use serde::{Deserialize, Serialize};

use crate::{PreemptMode, Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyConfig {
    /// `AccountingStorageEnforce`.
    pub enforce: Enforce,
    /// `PriorityType=priority/multifactor`.
    pub multifactor: bool,
    pub weights: Factors<u32>,
    /// `PriorityCalcPeriod`.
    pub refresh_period: Span,
    /// `PriorityDecayHalfLife`.
    pub half_life: Span,
    /// `PriorityMaxAge`.
    pub max_age: Span,
    pub favor_small: bool,
    /// `PriorityLeadAge`: a job that has been eligible for this long goes before all that have not.
    pub lead_age: Span,
    pub preempt_by: Option<PreemptBy>,
    pub preempt_mode: PreemptMode,
    /// `JobSubmitProgram`.
    pub submit_program: Option<String>,
    /// `JobSubmitTimeout`.
    pub submit_timeout: Span,
}

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Enforce: u8 {
        const ASSOCIATIONS = 1;
        const LIMITS = 1 << 1;
        const QOS = 1 << 2;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PreemptBy {
    Qos,
    PartitionTier,
}

/// The terms of a priority: their weights, or their values from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Factors<T> {
    pub age: T,
    pub fair_share: T,
    pub size: T,
    pub partition: T,
    pub qos: T,
    /// For little work: few CPUs for a short time.
    pub short: T,
}

/// Who was meant to use a reservation, and so pays for its idle time.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Payer {
    pub account: Option<String>,
    pub user: Option<String>,
}

/// What one user has used in one account within a period.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub payer: Payer,
    pub jobs: u64,
    pub cpu_hours: f64,
    pub gpu_hours: f64,
    pub node_hours: f64,
    pub idle_node_hours: f64,
}

impl<T> Factors<T> {
    pub fn terms(self) -> [T; 6] {
        [self.age, self.fair_share, self.size, self.partition, self.qos, self.short]
    }
}

impl Default for PolicyConfig {
    fn default() -> PolicyConfig {
        PolicyConfig {
            enforce: Enforce::empty(),
            multifactor: false,
            weights: Factors::default(),
            refresh_period: Span::minutes(5),
            half_life: Span::days(7),
            max_age: Span::days(7),
            favor_small: false,
            lead_age: Span::UNLIMITED,
            preempt_by: None,
            preempt_mode: PreemptMode::Off,
            submit_program: None,
            submit_timeout: Span::seconds(5),
        }
    }
}
