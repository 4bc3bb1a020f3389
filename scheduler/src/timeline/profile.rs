//! Usage of one lane over time.

use berth_model::{Resources, Time, Window};
use ecow::EcoVec;

/// Searches mostly begin among a lane's first steps, and going through those beats halving.
const NEAR_STEPS: usize = 8;

/// A step function that is zero before its first step and from its last one on. Clones share their steps until one changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    steps: EcoVec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Step {
    at: Time,
    used: Resources,
}

impl Profile {
    pub const EMPTY: Profile = Profile { steps: EcoVec::new() };

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Adding the negative amount over the same window undoes it exactly.
    pub fn add(&mut self, window: Window, amount: Resources) {
        if window.start >= window.end {
            return;
        }
        let first = self.split(window.start);
        let last = self.split(window.end);
        self.steps.make_mut()[first..last].iter_mut().for_each(|step| step.used += amount);
        for index in [last, first] {
            if self.steps[index].used == self.used_before(index) {
                self.steps.remove(index);
            }
        }
    }

    /// The usage from `time` on, as amounts and the times until which they hold. The last holds for ever.
    #[inline]
    pub fn from(&self, time: Time) -> impl Iterator<Item = (Resources, Time)> + '_ {
        (self.position_after(time)..=self.steps.len())
            .map(|index| (self.used_before(index), self.steps.get(index).map_or(Time::NEVER, |step| step.at)))
    }

    /// The usage at `time`, and when it next changes.
    pub fn at(&self, time: Time) -> (Resources, Time) {
        self.from(time).next().expect("the last stretch is always there")
    }

    /// When the usage last changed, up to and including `time`.
    pub fn last_change(&self, time: Time) -> Time {
        self.position_after(time).checked_sub(1).map_or(Time::EPOCH, |index| self.steps[index].at)
    }

    #[inline]
    fn position_after(&self, time: Time) -> usize {
        let near = self.steps.iter().take(NEAR_STEPS).position(|step| time < step.at);
        near.unwrap_or_else(|| match self.steps.get(NEAR_STEPS..) {
            Some(far) => NEAR_STEPS + far.partition_point(|step| step.at <= time),
            None => self.steps.len(),
        })
    }

    #[inline]
    fn used_before(&self, index: usize) -> Resources {
        index.checked_sub(1).map_or(Resources::NONE, |previous| self.steps[previous].used)
    }

    fn split(&mut self, at: Time) -> usize {
        let index = self.position_after(at);
        if index > 0 && self.steps[index - 1].at == at {
            return index - 1;
        }
        self.steps.insert(index, Step { at, used: self.used_before(index) });
        index
    }
}
