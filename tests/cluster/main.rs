//! Tests of whole clusters: real daemons on loopback, driven through the commands.
//!
//! They run side by side on busy machines, so they wait for conditions and never assert speed.

mod controllers;
mod harness;

mod access;
mod backup;
mod bad_input;
mod batch_jobs;
mod certificates;
mod commands;
mod containment;
mod controller_faults;
mod differential;
mod durability;
mod field_reports;
mod five_cases;
mod hooks;
mod local_cluster;
mod local_socket;
mod membership;
mod mpi;
mod observability;
mod reports;
mod selection;
mod sharing;
mod steps;
