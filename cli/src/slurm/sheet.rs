//! The lines of a long listing, waiting to be sorted. A line takes a twentieth of the memory of its job's row.

use std::cmp::Ordering;
use std::ops::Range;

use super::console::{Outcome, Output};

pub struct Sheet<K> {
    text: Vec<u8>,
    /// Neighbouring lines that sort alike.
    groups: Vec<(K, Range<usize>)>,
}

impl<K> Default for Sheet<K> {
    fn default() -> Sheet<K> {
        Sheet { text: Vec::new(), groups: Vec::new() }
    }
}

impl<K> Sheet<K> {
    pub fn last_key(&self) -> Option<&K> {
        self.groups.last().map(|(key, _)| key)
    }

    /// The lines that are added from now on sort by this key.
    pub fn begin_group(&mut self, key: K) {
        self.groups.push((key, self.text.len()..self.text.len()));
    }

    pub fn add(&mut self, line: &[u8]) {
        self.text.extend_from_slice(line);
        self.groups.last_mut().expect("a group has begun").1.end = self.text.len();
    }

    /// Equal groups keep their order.
    pub fn write_sorted(mut self, out: &mut Output, compare: impl Fn(&K, &K) -> Ordering) -> Outcome {
        self.groups.sort_by(|(left, _), (right, _)| compare(left, right));
        self.groups.into_iter().try_for_each(|(_, lines)| out.write_bytes(&self.text[lines]))
    }
}
