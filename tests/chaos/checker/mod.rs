//! Judges a history. It shares no logic with the scheduler, and knows only what clients and scripts saw.

mod bookings;
mod jobs;
mod reads;
mod reservations;
mod tests;

use std::fmt;

use crate::history::History;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Breach {
    /// An acknowledged write is not there in the end.
    Lost,
    /// A write took effect twice.
    Repeated,
    /// Something is there that nobody asked for, or that was refused.
    Phantom,
    /// A read lacks what was acknowledged or seen before it began.
    Stale,
    DoubleBooked,
    StartedTwice,
    /// A job's recorded end changed, or is not what its script did.
    WrongEnd,
    /// A job was given up although its node lost nothing.
    Interrupted,
    Unexplained,
    WildClock,
    NoRecovery,
    Divergence,
    Crash,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub breach: Breach,
    evidence: String,
}

impl Breach {
    pub fn by(self, evidence: impl Into<String>) -> Violation {
        Violation { breach: self, evidence: evidence.into() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.breach, self.evidence)
    }
}

pub fn check(history: &History) -> Vec<Violation> {
    let mut found = Vec::new();
    jobs::check(history, &mut found);
    reads::check(history, &mut found);
    reservations::check(history, &mut found);
    bookings::check(history, &mut found);
    found
}
