//! Sharing the machine: accounts, limits, priority and preemption.

pub mod limits;
pub mod preemption;

mod accounts;
mod admit;
mod edit;
mod fair_tree;
mod parking;
mod priority;
mod tally;
mod usage;

pub use accounts::{Accounts, qos_name};
pub use admit::settle_account;
pub use edit::edit;
pub use fair_tree::FairTree;
pub use parking::Parking;
pub use preemption::Terms;
pub use priority::{Standings, factors, priority};
pub use tally::Tally;
pub use usage::{charge, payers};
