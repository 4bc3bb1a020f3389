//! Checks this host's clock against the other members'. Logged time never runs backwards, so one wild reading in the log
//! would expire every reservation for good.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use berth_model::{Span, Time};
use berth_raft_store::MemberId;

const TOLERANCE: Span = Span::seconds(10);
const READING_LIFETIME: Duration = Duration::from_secs(5);

/// The other members' clocks, as of their latest answers. A monotonic clock carries them forward, so a step of our own
/// shows at once.
#[derive(Default)]
pub struct Clocks(Mutex<HashMap<MemberId, (Time, Instant)>>);

/// A member whose clock is to be believed before ours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BetterClock {
    pub member: MemberId,
    pub reads: Time,
}

impl Clocks {
    pub fn record(&self, member: MemberId, reads: Time) {
        self.0.lock().expect("a panic ends the process").insert(member, (reads, Instant::now()));
    }

    pub fn is_far_off(&self, member: MemberId, own: Time) -> bool {
        let readings = self.0.lock().expect("a panic ends the process");
        readings.get(&member).is_some_and(|&(reads, at)| far_apart(reads + at.elapsed().into(), own))
    }

    pub fn overrule(&self, own: Time, logged: Time) -> Option<BetterClock> {
        let mut readings = self.0.lock().expect("a panic ends the process");
        readings.retain(|_, (_, at)| at.elapsed() < READING_LIFETIME);
        let others = readings.iter().map(|(&member, &(reads, at))| (reads + at.elapsed().into(), Some(member)));
        overrule(own, logged, others.collect())
    }
}

/// The median decides. Of two middle clocks the earlier wins, as its harm can be undone, unless the log shows that it
/// is behind.
fn overrule(own: Time, logged: Time, mut clocks: Vec<(Time, Option<MemberId>)>) -> Option<BetterClock> {
    clocks.push((own, None));
    clocks.sort_unstable();
    let (earlier, later) = (clocks[(clocks.len() - 1) / 2], clocks[clocks.len() / 2]);
    let (reads, member) = if earlier.0 + TOLERANCE < logged && later.0 + TOLERANCE >= logged { later } else { earlier };
    member.filter(|_| far_apart(reads, own)).map(|member| BetterClock { member, reads })
}

fn far_apart(one: Time, other: Time) -> bool {
    one.max(other) - one.min(other) > TOLERANCE
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In seconds, with the log at 1,000.
    fn believed(own: i64, others: &[i64]) -> i64 {
        let others = others.iter().map(|&reads| (Time::from_unix(reads), Some(MemberId(1)))).collect();
        overrule(Time::from_unix(own), Time::from_unix(1000), others).map_or(own, |better| better.reads.unix())
    }

    #[test]
    fn a_wild_leader_is_overruled_in_either_direction() {
        assert_eq!(believed(9000, &[1001, 1002]), 1002);
        assert_eq!(believed(5, &[1001, 1002]), 1001);
    }

    #[test]
    fn a_wild_follower_or_small_skew_changes_nothing() {
        assert_eq!(believed(1001, &[1003, 9000]), 1001);
        assert_eq!(believed(1001, &[1003, 5]), 1001);
        assert_eq!(believed(1009, &[1000, 1000]), 1009);
        assert_eq!(believed(9000, &[]), 9000);
    }

    #[test]
    fn of_two_clocks_the_earlier_wins_unless_it_is_behind_the_log() {
        assert_eq!(believed(9000, &[1001]), 1001);
        assert_eq!(believed(1001, &[9000]), 1001);
        assert_eq!(believed(1001, &[5]), 1001);
        assert_eq!(believed(5, &[1001]), 1001);
    }
}
