//! When each thing next needs attention. All of it is derived from the state, so a new leader has the same alarms.

use std::collections::BTreeSet;
use std::hash::Hash;

use berth_model::Time;
use rustc_hash::FxHashMap;

pub struct Alarms<K> {
    by_time: BTreeSet<(Time, K)>,
    by_key: FxHashMap<K, Time>,
}

impl<K> Default for Alarms<K> {
    fn default() -> Alarms<K> {
        Alarms { by_time: BTreeSet::new(), by_key: FxHashMap::default() }
    }
}

impl<K: Ord + Hash + Clone> Alarms<K> {
    /// [`Time::NEVER`] clears the alarm.
    pub fn set(&mut self, key: K, at: Time) {
        if let Some(old) = self.by_key.remove(&key) {
            self.by_time.remove(&(old, key.clone()));
        }
        if at != Time::NEVER {
            self.by_key.insert(key.clone(), at);
            self.by_time.insert((at, key));
        }
    }

    pub fn get(&self, key: &K) -> Time {
        self.by_key.get(key).copied().unwrap_or(Time::NEVER)
    }

    pub fn next(&self) -> Time {
        self.by_time.first().map_or(Time::NEVER, |(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<K> {
        let key = self.by_time.first().filter(|(at, _)| *at <= now)?.1.clone();
        self.set(key.clone(), Time::NEVER);
        Some(key)
    }
}
