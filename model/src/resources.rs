//! Amounts of what a node offers.

use std::array;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};

/// The most kinds of GPU on one node.
pub const MAX_GPU_KINDS: usize = 4;
/// The most GPUs on one node.
pub const MAX_GPUS_PER_NODE: u32 = 64;

/// An amount of one node's resources. It is signed, so that "free" can fall below zero on an overbooked node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub cpus: i32,
    pub memory_mb: i32,
    /// Counts for each of the node's [`GpuGroup`]s, in order.
    pub gpus: [i16; MAX_GPU_KINDS],
}

/// `gpu[:KIND]:COUNT`, on a node or in a request. A request without a kind takes any.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GpuGroup {
    pub kind: Option<String>,
    pub count: u32,
}

/// `NAME:COUNT`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct License {
    pub name: String,
    pub count: u32,
}

/// Totals over a job or a reservation, as `TRES=` shows them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub nodes: u32,
    pub cpus: u64,
    pub memory_mb: u64,
    pub gpus: u32,
}

impl Resources {
    pub const NONE: Resources = Resources { cpus: 0, memory_mb: 0, gpus: [0; MAX_GPU_KINDS] };

    pub fn gpu_count(&self) -> u32 {
        self.gpus.iter().map(|&count| count.max(0) as u32).sum()
    }

    pub fn covers(&self, need: &Resources) -> bool {
        self.max(*need) == *self
    }

    #[inline]
    pub fn min(self, other: Resources) -> Resources {
        self.zip(other, i32::min)
    }

    #[inline]
    pub fn max(self, other: Resources) -> Resources {
        self.zip(other, i32::max)
    }

    #[inline]
    fn zip(self, other: Resources, combine: impl Fn(i32, i32) -> i32) -> Resources {
        Resources {
            cpus: combine(self.cpus, other.cpus),
            memory_mb: combine(self.memory_mb, other.memory_mb),
            gpus: array::from_fn(|kind| combine(self.gpus[kind].into(), other.gpus[kind].into()) as i16),
        }
    }
}

impl Totals {
    pub fn of(shares: impl IntoIterator<Item = Resources>) -> Totals {
        shares.into_iter().fold(Totals::default(), |sum, share| Totals {
            nodes: sum.nodes + 1,
            cpus: sum.cpus + share.cpus as u64,
            memory_mb: sum.memory_mb + share.memory_mb as u64,
            gpus: sum.gpus + share.gpu_count(),
        })
    }
}

impl Add for Resources {
    type Output = Resources;
    #[inline]
    fn add(self, other: Resources) -> Resources {
        self.zip(other, i32::wrapping_add)
    }
}

impl Sub for Resources {
    type Output = Resources;
    #[inline]
    fn sub(self, other: Resources) -> Resources {
        self.zip(other, i32::wrapping_sub)
    }
}

impl AddAssign for Resources {
    fn add_assign(&mut self, other: Resources) {
        *self = *self + other;
    }
}

impl SubAssign for Resources {
    fn sub_assign(&mut self, other: Resources) {
        *self = *self - other;
    }
}
