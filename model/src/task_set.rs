//! The indexes of an array's tasks.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// Sorted runs, so that a pending array of a million tasks is a few bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<Run>")]
pub struct TaskSet(Vec<Run>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Run {
    first: u32,
    last: u32,
    step: u32,
}

impl TaskSet {
    /// Empty when `last` is before `first`.
    pub fn range(first: u32, last: u32, step: u32) -> TaskSet {
        let step = step.max(1);
        let run = last.checked_sub(first).map(|width| Run { first, last: last - width % step, step });
        TaskSet(run.into_iter().collect())
    }

    pub fn single(index: u32) -> TaskSet {
        TaskSet::range(index, index, 1)
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|run| u64::from((run.last - run.first) / run.step) + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.0.first().map(|run| run.first)
    }

    /// The index, if there is just one.
    pub fn only(&self) -> Option<u32> {
        self.first().filter(|_| self.first() == self.last())
    }

    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|run| run.last)
    }

    /// The distance between neighbours, or 1 where it varies.
    pub fn step(&self) -> u32 {
        match self.0[..] {
            [run] if run.first < run.last => run.step,
            _ => 1,
        }
    }

    pub fn contains(&self, index: u32) -> bool {
        let run = self.0.get(self.0.partition_point(|run| run.last < index));
        run.is_some_and(|run| run.first <= index && (index - run.first).is_multiple_of(run.step))
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().flat_map(|run| (run.first..=run.last).step_by(run.step as usize))
    }

    pub fn remove(&mut self, index: u32) {
        if self.contains(index) {
            let position = self.0.partition_point(|run| run.last < index);
            let run = self.0[position];
            let before = (run.first < index).then(|| Run { last: index - run.step, ..run });
            let after = (index < run.last).then(|| Run { first: index + run.step, ..run });
            self.0.splice(position..=position, before.into_iter().chain(after));
        }
    }

    /// The indexes that both have. It takes as long as going through the smaller.
    pub fn shared_with<'a>(&'a self, other: &'a TaskSet) -> impl Iterator<Item = u32> + 'a {
        let (few, many) = if self.len() < other.len() { (self, other) } else { (other, self) };
        few.iter().filter(|&index| many.contains(index))
    }

    /// Splits into the indexes that `other` has too, and the rest.
    pub fn partition(&self, other: &TaskSet) -> (TaskSet, TaskSet) {
        let (shared, rest): (Vec<u32>, Vec<u32>) = self.iter().partition(|&index| other.contains(index));
        (shared.into_iter().collect(), rest.into_iter().collect())
    }
}

/// Any user can send a task set, and the arithmetic above relies on its form.
impl TryFrom<Vec<Run>> for TaskSet {
    type Error = &'static str;

    fn try_from(runs: Vec<Run>) -> Result<TaskSet, Self::Error> {
        let whole =
            |run: &Run| run.step > 0 && run.first <= run.last && (run.last - run.first).is_multiple_of(run.step);
        let sorted = runs.iter().tuple_windows().all(|(left, right)| left.last < right.first);
        if sorted && runs.iter().all(whole) { Ok(TaskSet(runs)) } else { Err("malformed array task indexes") }
    }
}

impl FromIterator<u32> for TaskSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indexes: I) -> TaskSet {
        let indexes: Vec<u32> = indexes.into_iter().sorted_unstable().dedup().collect();
        if let [first, second, _, ..] = indexes[..]
            && indexes.iter().tuple_windows().all(|(left, right)| right - left == second - first)
        {
            return TaskSet::range(first, indexes[indexes.len() - 1], second - first);
        }
        let runs = indexes.chunk_by(|left, right| right - left == 1);
        TaskSet(runs.map(|run| Run { first: run[0], last: run[run.len() - 1], step: 1 }).collect())
    }
}

impl fmt::Display for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.iter().format_with(",", |Run { first, last, step }, write| match step {
            _ if first == last => write(first),
            1 => write(&format_args!("{first}-{last}")),
            _ => write(&format_args!("{first}-{last}:{step}")),
        });
        runs.fmt(f)
    }
}
