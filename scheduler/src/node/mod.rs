//! Nodes and their agents.

mod links;
mod outage;

pub use links::Links;
pub use outage::{delete, drain_for_fault, outage, update};
