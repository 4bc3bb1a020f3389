//! Tests of whole clusters: real daemons on loopback, driven through the commands.
//!
//! They run side by side on busy machines, so they wait for conditions and never assert speed.

mod harness;

mod access;
mod bad_input;
mod durability;
mod field_reports;
mod five_cases;
mod local_cluster;
mod reports;
