//! The replicated history of what happened to jobs, reservations and nodes.
//!
//! A job's submission, start and end are in its record, and are not repeated here.

use serde::{Deserialize, Serialize};

use crate::{JobId, JobRef, Meter, Payer, ReservationId, Time, TraceContext, Window};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    /// Rises through all notes of the cluster.
    pub sequence: u64,
    pub at: Time,
    pub subject: Subject,
    pub happening: Happening,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Subject {
    Job(JobId),
    Reservation(String),
    Node(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Happening {
    /// A change that needs no more than words: "held by ada", "drained by root: bad disk".
    Changed(String),
    /// `visible_to` is `None` where a deny list, a group or an account decides who may use it.
    ReservationCreated {
        by: String,
        visible_to: Option<Vec<String>>,
    },
    OccurrenceStarted {
        reservation: ReservationId,
        window: Window,
        nodes: String,
    },
    /// A job began to keep the occurrence alive.
    JobJoined {
        job: JobId,
        shown_as: JobRef,
        user: String,
        running: bool,
    },
    JobLeft {
        job: JobId,
    },
    /// The idle clock started. Without PURGE_COMP there is no purge time.
    WentIdle {
        purge_at: Option<Time>,
    },
    OccurrenceEnded {
        reservation: ReservationId,
        window: Window,
        why: Ending,
        meter: Meter,
        payers: Vec<Payer>,
        trace: Option<TraceContext>,
    },
    ReservationGone {
        why: Ending,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Expired,
    Purged { idle_since: Time },
    Skipped { by: String },
    Deleted { by: String },
}
