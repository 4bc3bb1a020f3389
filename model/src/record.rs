//! What the log holds: whole records, put or removed.
//!
//! The leader works out every record's new value, so applying an entry cannot refuse, consults nothing, and gives the
//! same result on every replica.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Association, ClusterConfig, Consumption, Job, JobId, Node, NodeId, Note, Occurrence, Payload, Qos, Reply,
    RequestId, Reservation, ReservationId, Step, Time, User,
};

/// One log entry. It takes effect whole or not at all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// Putting a finished job also files it in the history, where it stays when its record is removed.
    Put(Record),
    Remove(Key),
    PutPayload(JobId, Arc<Payload>),
    RemovePayload(JobId),
    /// Goes to the history alone.
    Note(Arc<Note>),
    /// Goes to the history alone, in place of an earlier report of the same step.
    Step(Arc<Step>),
    /// Drops from the history the jobs that finished before this, with their steps, and older notes.
    ForgetHistoryBefore(Time),
}

/// A piece of the live state. A new leader loads all of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Counters(Counters),
    Config(Arc<ClusterConfig>),
    Node(Arc<Node>),
    Job(Arc<Job>),
    Reservation(Arc<Reservation>),
    Occurrence(Arc<Occurrence>),
    Receipt(Arc<Receipt>),
    Association(Arc<Association>),
    User(Arc<User>),
    Qos(Arc<Qos>),
    Consumption(Arc<Consumption>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Key {
    Counters,
    Config,
    Node(NodeId),
    Job(JobId),
    Reservation(ReservationId),
    Occurrence(ReservationId),
    Receipt(RequestId),
    Association(String, Option<String>),
    User(String),
    Qos(String),
    Consumption(String, String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    /// The time of the latest decision. It never runs backwards.
    pub clock: Time,
    /// When the cluster definition was last replaced.
    pub configured: Time,
    pub last_job: JobId,
    pub last_reservation: u64,
    pub last_note: u64,
    pub history_forgotten_before: Time,
}

/// The answer that a write got, kept for longer than any client retries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub request: RequestId,
    pub uid: u32,
    pub at: Time,
    pub reply: Reply,
}

impl Record {
    pub fn key(&self) -> Key {
        match self {
            Record::Counters(_) => Key::Counters,
            Record::Config(_) => Key::Config,
            Record::Node(node) => Key::Node(node.id),
            Record::Job(job) => Key::Job(job.id),
            Record::Reservation(reservation) => Key::Reservation(reservation.id),
            Record::Occurrence(occurrence) => Key::Occurrence(occurrence.reservation),
            Record::Receipt(receipt) => Key::Receipt(receipt.request),
            Record::Association(association) => Key::Association(association.account.clone(), association.user.clone()),
            Record::User(user) => Key::User(user.name.clone()),
            Record::Qos(qos) => Key::Qos(qos.name.clone()),
            Record::Consumption(used) => Key::Consumption(used.account.clone(), used.user.clone()),
        }
    }
}
