//! Why a request was turned down.

use serde::{Deserialize, Serialize};

/// Commands print `code` where Slurm would, because tools match on it, and `detail` on a line of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{code}: {detail}")]
pub struct Refusal {
    pub code: RefusalCode,
    /// The thing, the cause and the way out.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum RefusalCode {
    #[strum(serialize = "Unable to contact slurm controller (connect failure)")]
    Unavailable,
    /// A write whose fate is unknown.
    #[strum(serialize = "Socket timed out on send/recv operation")]
    TimedOut,
    #[strum(serialize = "Resource temporarily unavailable")]
    LimitReached,
    #[strum(serialize = "Unspecified error")]
    Internal,
    #[strum(serialize = "Invalid argument")]
    InvalidArgument,
    #[strum(serialize = "Requested operation not supported on this system")]
    Unsupported,
    #[strum(serialize = "Access/permission denied")]
    PermissionDenied,
    /// Slurm's words for "only operators may".
    #[strum(serialize = "Invalid user id")]
    InvalidUser,
    #[strum(serialize = "Invalid job id specified")]
    InvalidJob,
    #[strum(serialize = "Job/step already completing or completed")]
    AlreadyDone,
    #[strum(serialize = "Job is no longer pending execution")]
    NotPending,
    #[strum(serialize = "Job is pending execution")]
    StillPending,
    #[strum(serialize = "Requested operation is presently disabled")]
    Disabled,
    #[strum(serialize = "Invalid partition name specified")]
    InvalidPartition,
    #[strum(serialize = "No partition specified or system default partition")]
    NoDefaultPartition,
    #[strum(serialize = "Required partition not available (inactive or drain)")]
    PartitionClosed,
    #[strum(serialize = "Partition is in use")]
    PartitionBusy,
    #[strum(serialize = "User's group not permitted to use this partition")]
    GroupNotPermitted,
    #[strum(serialize = "Invalid account or account/partition combination specified")]
    InvalidAccount,
    #[strum(serialize = "Invalid qos specification")]
    InvalidQos,
    #[strum(serialize = "Invalid node name specified")]
    InvalidNode,
    #[strum(serialize = "Invalid node state specified")]
    InvalidNodeState,
    #[strum(serialize = "Node count specification invalid")]
    InvalidNodeCount,
    #[strum(serialize = "Requested node configuration is not available")]
    NoSuchConfiguration,
    #[strum(serialize = "Memory required by task is not available")]
    MemoryLimit,
    #[strum(serialize = "Invalid feature specification")]
    InvalidFeature,
    #[strum(serialize = "Invalid generic resource (gres) specification")]
    InvalidGres,
    #[strum(serialize = "Invalid license specification")]
    InvalidLicense,
    #[strum(serialize = "Invalid job array specification")]
    InvalidArray,
    #[strum(serialize = "Job dependency problem")]
    InvalidDependency,
    #[strum(serialize = "Invalid --nice value")]
    InvalidNice,
    #[strum(serialize = "Requested time limit is invalid (missing or exceeds some limit)")]
    InvalidTimeLimit,
    #[strum(serialize = "Invalid time specified")]
    InvalidTime,
    #[strum(serialize = "Requested nodes are busy")]
    NodesBusy,
    #[strum(serialize = "Requested reservation is invalid")]
    InvalidReservation,
    #[strum(serialize = "Access denied to requested reservation")]
    ReservationAccess,
    #[strum(serialize = "Duplicate reservation name")]
    DuplicateReservation,
    #[strum(serialize = "Requested reservation overlaps with another reservation")]
    ReservationOverlap,
    #[strum(serialize = "Requested reservation is in use")]
    ReservationBusy,
    #[strum(serialize = "Reservation already started")]
    ReservationStarted,
    #[strum(serialize = "Invalid configuration")]
    InvalidConfig,
    #[strum(serialize = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)")]
    AccountingPolicy,
}

impl RefusalCode {
    pub fn because(self, detail: impl Into<String>) -> Refusal {
        Refusal { code: self, detail: detail.into() }
    }
}

impl From<crate::ArchiveError> for Refusal {
    fn from(error: crate::ArchiveError) -> Refusal {
        RefusalCode::Internal.because(error.to_string())
    }
}
