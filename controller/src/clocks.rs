//! Checks this host's clock against the other members'. Logged time never runs backwards, so one wild reading in the log
//! would expire every reservation for good.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use berth_model::{Span, Time};
use berth_raft_store::MemberId;

pub const TOLERANCE: Span = Span::seconds(10);
const READING_LIFETIME: Duration = Duration::from_secs(5);

/// The other members' clocks, as of their latest answers. A monotonic clock carries them forward, so a step of our own
/// shows at once.
#[derive(Default)]
pub struct Clocks {
    readings: Mutex<HashMap<MemberId, (Time, Instant)>>,
    /// Their last answers may still be on the way. An id is never used again.
    removed: Mutex<BTreeSet<MemberId>>,
}

/// A member whose clock is to be believed before ours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BetterClock {
    pub member: MemberId,
    pub reads: Time,
}

impl Clocks {
    pub fn record(&self, member: MemberId, reads: Time) {
        self.record_at(member, reads, Instant::now());
    }

    /// Only a newer answer outdates a reading. Silence does not, or a leader who wakes from a long pause would have
    /// nothing to check its clock against.
    fn record_at(&self, member: MemberId, reads: Time, now: Instant) {
        let mut readings = self.readings();
        if !self.removed.lock().expect("a panic ends the process").contains(&member) {
            readings.retain(|_, (_, at)| now - *at < READING_LIFETIME);
            readings.insert(member, (reads, now));
        }
    }

    pub fn forget(&self, members: &BTreeSet<MemberId>) {
        self.removed.lock().expect("a panic ends the process").extend(members);
        self.readings().retain(|member, _| !members.contains(member));
    }

    pub fn is_far_off(&self, member: MemberId, own: Time) -> bool {
        self.readings().get(&member).is_some_and(|&(reads, at)| far_apart(reads + at.elapsed().into(), own))
    }

    pub fn overrule(&self, own: Time, logged: Time) -> Option<BetterClock> {
        self.overrule_at(own, logged, Instant::now())
    }

    fn overrule_at(&self, own: Time, logged: Time, now: Instant) -> Option<BetterClock> {
        let readings = self.readings();
        let others = readings.iter().map(|(&member, &(reads, at))| (reads + (now - at).into(), Some(member)));
        overrule(own, logged, others.collect())
    }

    fn readings(&self) -> MutexGuard<'_, HashMap<MemberId, (Time, Instant)>> {
        self.readings.lock().expect("a panic ends the process")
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
    fn a_leader_who_wakes_from_a_long_pause_with_a_wild_clock_is_overruled() {
        let (clocks, paused, logged) = (Clocks::default(), Instant::now(), Time::from_unix(1000));
        let woken = paused + Duration::from_secs(60);
        let believed = || clocks.overrule_at(Time::from_unix(9000), logged, woken).map(|better| better.reads.unix());
        clocks.record_at(MemberId(1), logged, paused);
        clocks.record_at(MemberId(2), logged, paused);
        assert_eq!(believed(), Some(1060));

        clocks.record_at(MemberId(1), Time::from_unix(1061), woken);
        assert_eq!(believed(), Some(1061), "the silent member has no say once another answers");
        clocks.forget(&BTreeSet::from([MemberId(1)]));
        clocks.record_at(MemberId(1), Time::from_unix(1061), woken);
        assert_eq!(believed(), None, "a member who is left alone follows its own clock");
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
