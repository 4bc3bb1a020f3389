//! What the clients asked and were told, what the scripts did, and what was done to the cluster.
//!
//! Jobs and reservations go by numbers that the clients gave them, not by any that the cluster made.

use std::collections::BTreeMap;

use berth_model::{JobState, Span, Time, Window};
use itertools::Itertools;
use serde::Serialize;

pub const NODE_SIZE: Size = Size { cpus: 4, memory_mb: 4000, gpus: 2 };
pub const LICENSES: u32 = 3;
pub const MIN_JOB_AGE: Span = Span::seconds(4);

/// By the machine's clock, which no fault touches.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Period {
    pub began: Time,
    pub ended: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Size {
    pub cpus: u32,
    pub memory_mb: u32,
    pub gpus: u32,
}

#[derive(Default, Serialize)]
pub struct History {
    pub faults: Vec<Fault>,
    pub submissions: BTreeMap<u64, Submission>,
    pub cancellations: Vec<(u64, Write)>,
    pub creations: BTreeMap<u64, Write>,
    pub deletions: Vec<(u64, Write)>,
    /// The last is of all jobs that there ever were, after the faults.
    pub listings: Vec<Listing>,
    pub calendars: Vec<Calendar>,
    /// In the order in which the scripts appended them to one file.
    pub runs: Vec<Run>,
}

#[derive(Serialize)]
pub struct Fault {
    pub kind: &'static str,
    pub hosts: Vec<&'static str>,
    pub period: Period,
    /// The hosts are nodes, and their jobs may be lost.
    pub loses_jobs: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Write {
    pub period: Period,
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Fate {
    Done,
    /// The cluster said that it had no effect, for this cause.
    Refused(String),
    /// It may take effect at any later time, or never.
    Unknown,
}

#[derive(Serialize)]
pub struct Submission {
    pub write: Write,
    pub id: Option<u64>,
    pub per_node: Size,
    pub licenses: u32,
    pub exit_code: u8,
}

#[derive(Serialize)]
pub struct Listing {
    pub period: Period,
    /// Jobs that finished before this may be left out.
    pub complete_since: Time,
    pub jobs: Vec<SeenJob>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SeenJob {
    pub number: u64,
    pub id: u64,
    pub state: JobState,
    pub has_reason: bool,
    pub attempts: u32,
    pub submitted: Time,
    pub finished: Option<Time>,
    pub exit_code: u8,
    /// Each node that it holds part of, with a bit for each GPU.
    pub holds: Vec<(u32, u64)>,
}

#[derive(Serialize)]
pub struct Calendar {
    pub period: Period,
    pub reservations: Vec<SeenReservation>,
}

#[derive(Debug, Serialize)]
pub struct SeenReservation {
    pub number: u64,
    pub nodes: Vec<u32>,
    pub window: Window,
}

/// A script's first or last act.
#[derive(Clone, Debug, Serialize)]
pub struct Run {
    pub is_start: bool,
    pub number: u64,
    pub attempt: u32,
    pub nodes: Vec<String>,
}

impl History {
    pub fn summary(&self) -> String {
        let kinds = self.faults.iter().counts_by(|fault| fault.kind).into_iter().sorted();
        let kinds = kinds.map(|(kind, count)| format!("{kind} {count}")).join(", ");
        let others = self.cancellations.iter().chain(&self.deletions).map(|(_, write)| write);
        let writes = self.submissions.values().map(|job| &job.write).chain(self.creations.values()).chain(others);
        let writes = writes.collect_vec();
        let count = |fate| writes.iter().filter(|write| write.fate == fate).count();
        format!(
            "{} faults ({kinds}); {} writes, of which {} were acknowledged and {} timed out; {} reads; {} scripts started",
            self.faults.len(),
            writes.len(),
            count(Fate::Done),
            count(Fate::Unknown),
            self.listings.len() + self.calendars.len(),
            self.runs.iter().filter(|run| run.is_start).count(),
        )
    }
}
