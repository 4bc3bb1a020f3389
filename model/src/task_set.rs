//! The indexes of an array's tasks.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// Sorted runs, so that a pending array of a million tasks is a few bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

    pub fn pop_first(&mut self) -> Option<u32> {
        let run = self.0.first_mut()?;
        let index = run.first;
        if run.first == run.last {
            self.0.remove(0);
        } else {
            run.first += run.step;
        }
        Some(index)
    }

    /// Splits into the indexes that `other` has too, and the rest.
    pub fn partition(&self, other: &TaskSet) -> (TaskSet, TaskSet) {
        let (shared, rest): (Vec<u32>, Vec<u32>) = self.iter().partition(|&index| other.contains(index));
        (shared.into_iter().collect(), rest.into_iter().collect())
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
