//! Keeps callers who write one request after another in the same round.
//!
//! Left alone they fall into two groups that take turns, so each request waits out two commits and costs twice the
//! syncs. A lone caller never waits, and neither does a round without writes.

use std::time::{Duration, Instant};

/// Counted from the last commit. A caller who is away for longer is not worth waiting for.
const LONGEST_WAIT: Duration = Duration::from_millis(1);

pub struct Gathering {
    expected: usize,
    until: Instant,
}

impl Gathering {
    /// `callers` are those whom the commit has answered, and those who have come while it was under way.
    pub fn after_commit(callers: usize, now: Instant) -> Gathering {
        Gathering { expected: callers, until: now + LONGEST_WAIT }
    }

    /// How much longer a round with this many writes stays open for more.
    pub fn wait(&self, writes: usize, now: Instant) -> Option<Duration> {
        ((1..self.expected).contains(&writes) && now < self.until).then(|| self.until - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_waits_briefly_and_only_for_callers_who_were_just_there() {
        let now = Instant::now();
        let four = Gathering::after_commit(4, now);
        assert_eq!([0, 1, 3, 4, 5].map(|writes| four.wait(writes, now).is_some()), [false, true, true, false, false]);
        assert_eq!(four.wait(1, now + LONGEST_WAIT), None);
        assert_eq!(Gathering::after_commit(1, now).wait(1, now), None);
    }
}
