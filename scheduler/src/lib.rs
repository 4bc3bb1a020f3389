//! Berth's pure core: cluster state, admission, the timeline and the passes.
//!
//! [`Core`] is the way in. Nothing here does I/O or reads a clock, so a year of cluster life runs in a unit test.

pub mod simulation;

mod access;
mod alarms;
mod bisect;
mod configure;
mod core;
mod effect;
mod gauges;
mod inventory;
mod job;
mod ledger;
mod node;
mod placement;
mod planner;
mod policy;
mod purge;
mod query;
mod reservation;
mod state;
mod timeline;
mod why;

pub use crate::core::Core;
pub use effect::Effect;
pub use gauges::Gauges;
pub use query::View;
pub use state::State;
pub use why::occurrence_trace;
