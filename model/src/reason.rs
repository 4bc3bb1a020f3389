//! Slurm's reason codes, which tools parse.

use serde::{Deserialize, Serialize};

use crate::LimitReason;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
pub enum Reason {
    None,
    Priority,
    Resources,
    Licenses,
    Dependency,
    DependencyNeverSatisfied,
    BeginTime,
    JobHeldUser,
    JobHeldAdmin,
    JobHoldMaxRequeue,
    JobHeldRestore,
    JobArrayTaskLimit,
    Reservation,
    ReservationDeleted,
    /// The job no longer fits any occurrence of its reservation.
    ReservationTimeLimit,
    #[strum(serialize = "ReqNodeNotAvail, Reserved for maintenance")]
    Maintenance,
    #[strum(serialize = "ReqNodeNotAvail, May be reserved for other job")]
    ReservedForOthers,
    #[strum(serialize = "ReqNodeNotAvail")]
    NodesUnavailable,
    BadConstraints,
    PartitionDown,
    PartitionInactive,
    PartitionConfig,
    PartitionTimeLimit,
    PartitionNodeLimit,
    Prolog,
    NonZeroExitCode,
    JobLaunchFailure,
    TimeLimit,
    NodeDown,
    OutOfMemory,
    DeadLine,
    #[strum(transparent)]
    Limit(LimitReason),
}
