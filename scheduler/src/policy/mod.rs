//! Sharing the machine: accounts, limits, priority and preemption.

mod accounts;
mod admit;
mod edit;
mod fair_tree;
mod usage;

pub use accounts::{Accounts, qos_name};
pub use admit::settle_account;
pub use edit::edit;
pub use fair_tree::FairTree;
pub use usage::charge;
