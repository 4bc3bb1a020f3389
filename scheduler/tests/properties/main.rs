//! Seeded properties of the scheduler, judged by models that share no logic with it.
//!
//! A failure prints its seed. `BERTH_SEED=N` replays that seed and shows each step, and `BERTH_SEED_FACTOR=N` runs N
//! times as many seeds.

#[allow(dead_code, reason = "the examples use more of it")]
#[path = "../rules/site.rs"]
mod site;

mod backfill;
mod conflicts;
mod damage;
mod edits;
mod faults;
mod generate;
mod judge;
mod life;
mod seeds;
mod snapshot;
mod wall_clock;
