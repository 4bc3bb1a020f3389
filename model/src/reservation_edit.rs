//! The arguments of `scontrol create reservation` and `scontrol update reservation`.

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::{Constraint, License, NodeChoice, Portion, Repeat, ReservationFlags, Span, TimeSpec};

/// What is `None` or empty was not given. An inner `None` or an empty list clears the field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReservationEdit {
    pub name: Option<String>,
    pub start: Option<Start>,
    pub end: Option<TimeSpec>,
    /// `UNLIMITED` is already 365 days.
    pub duration: Option<(Op, Span)>,
    pub until: Option<Option<Until>>,
    pub skip: Vec<Skip>,
    /// In the order given. `Flags=` adds, as `Flags+=` does.
    pub flags: Vec<(Op, Flag)>,
    pub nodes: Option<(Op, NodeChoice)>,
    /// `NodeCnt=`, or `node=` in `TRES=`.
    pub node_count: Option<u32>,
    pub cores: Option<Vec<u32>>,
    pub total: Option<Portion>,
    pub per_node: Option<Portion>,
    /// `Licenses=`, or `license/NAME=` in `TRES=`.
    pub licenses: Option<Vec<License>>,
    pub features: Option<Option<Constraint>>,
    pub partition: Option<Option<String>>,
    pub access: Vec<AccessEdit>,
    pub max_start_delay: Option<Option<Span>>,
    pub comment: Option<Option<String>>,
    /// `Force=yes` or `scontrol --force`: apply an update even though it cuts running jobs short.
    pub force: bool,
}

/// `=`, `+=` or `-=`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    Set,
    Add,
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Start {
    At(TimeSpec),
    Earliest,
}

/// Dates are in the cluster's time zone.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Until {
    /// Occurrences may still start on this day.
    Day(Date),
    /// No occurrence starts at or after this.
    Time(TimeSpec),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Skip {
    /// A bare `Skip`: the occurrence under way, or else the next.
    Next,
    /// The one occurrence that starts on this day.
    Day(Date),
    /// The occurrence that this time falls in.
    Time(TimeSpec),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Flag {
    Plain(ReservationFlags),
    Repeat(Repeat),
    TimeFloat,
    /// Five minutes when no time is given.
    PurgeComp(Option<Span>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccessEdit {
    pub list: AccessKind,
    pub op: Op,
    /// The names were written with a leading `-`.
    pub deny: bool,
    pub names: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum AccessKind {
    Users,
    Groups,
    Accounts,
    #[strum(serialize = "QOS")]
    Qos,
    AllowedPartitions,
}

impl ReservationEdit {
    /// Whether it could change what the reservation holds, or when.
    pub fn bears_on_claims(&self) -> bool {
        let rest = ReservationEdit {
            name: None,
            skip: Vec::new(),
            access: Vec::new(),
            max_start_delay: None,
            comment: None,
            force: false,
            ..self.clone()
        };
        rest != ReservationEdit::default()
    }
}

impl Op {
    pub fn apply(self, old: Span, operand: Span) -> Span {
        match self {
            Op::Set => operand,
            Op::Add => old + operand,
            Op::Remove => old - operand,
        }
    }
}
