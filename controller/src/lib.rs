//! Berth's replicated controller.
//!
//! A call comes in through [`listener`] and [`agents`], is decided by the [`leader`] actor, is recorded through
//! [`replica`] and [`peer`], and only then gets its reply. [`tenure`] starts and ends that actor as Raft's leadership
//! moves. Raft and the actor each have a thread of their own, apart from the agents' connections, so neither a pass nor
//! a rush of agents can cause an election.

mod agents;
mod chronicle;
mod clocks;
mod conf;
mod daemon;
mod disk;
mod http;
mod join;
mod leader;
mod listener;
mod members;
mod metrics;
mod options;
mod peer;
mod programs;
mod replica;
mod restore;
mod submit_hook;
mod tenure;

use clap::Parser;

use crate::options::{Invocation, Subcommand};

/// Records are made on one thread and dropped on another, which glibc's allocator serves under a lock.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub fn main() -> ! {
    let outcome = match Invocation::parse() {
        Invocation { subcommand: Some(Subcommand::Restore(options)), .. } => restore::run(options),
        Invocation { daemon, .. } => daemon::run(daemon.expect("clap requires these without a subcommand")),
    };
    let failed = outcome.inspect_err(|error| eprintln!("berth-controller: error: {error:#}")).is_err();
    // SAFETY: it only ends the process. An ordinary exit would destroy RocksDB's static locks under its running
    // threads, which then abort. Nothing is left in a buffer: all output ends with a newline.
    unsafe { nix::libc::_exit(failed.into()) }
}
