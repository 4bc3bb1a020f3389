//! Tests of whole clusters: real daemons on loopback, driven through the commands.
//!
//! They run side by side on busy machines, so they wait for conditions and never assert speed.

mod harness;

mod access;
mod bad_input;
mod batch_jobs;
mod commands;
mod containment;
mod differential;
mod durability;
mod field_reports;
mod five_cases;
mod hooks;
mod local_cluster;
mod mpi;
mod reports;
mod steps;
