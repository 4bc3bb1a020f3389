//! Berth's own commands.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::process::ExitCode;

use berth_model::text::printable;
use clap::Parser;

use crate::{backup, check, init, local, members, slurm, status};

/// A replicated batch scheduler for HPC clusters that speaks Slurm's commands
#[derive(Parser)]
#[command(name = "berth", version, after_help = examples())]
pub enum Berth {
    /// Start a cluster on this machine, or those of its daemons that are not running
    Up(local::UpArgs),
    /// Print the shell settings that point the Slurm commands at the local cluster
    Env(local::DirArgs),
    /// Stop the local cluster's jobs and daemons, and keep its state
    Down(local::DirArgs),
    /// Show the controllers and the state of the nodes
    Status(status::StatusArgs),
    /// List and remove controllers, and move the leadership
    Members(members::MembersArgs),
    /// Write a copy of the cluster's whole state to a file
    Backup(backup::BackupArgs),
    /// Fill a controller's empty data directory from a backup
    Restore(backup::RestoreArgs),
    /// Make the certificates and a first slurm.conf for a cluster of several hosts
    Init(init::InitArgs),
    /// Say which keys of a slurm.conf are used, not needed and unsupported
    Check(check::CheckArgs),
}

fn examples() -> String {
    format!(
        "Slurm's commands run as `berth COMMAND`, or through a link with their name:\n  {}\n\n\
         Examples:\n  berth up && eval \"$(berth env)\"\n  sbatch --wrap 'sleep 60'\n  berth why job 1\n  berth down",
        slurm::COMMANDS.join(" ")
    )
}

pub fn run(args: Vec<OsString>) -> ExitCode {
    let outcome = match Berth::parse_from(args) {
        Berth::Up(args) => local::up(args),
        Berth::Env(args) => local::env(args),
        Berth::Down(args) => local::down(args),
        Berth::Status(args) => status::run(args),
        Berth::Members(args) => members::run(args),
        Berth::Backup(args) => backup::backup(args),
        Berth::Restore(args) => backup::restore(args),
        Berth::Init(args) => init::run(args),
        Berth::Check(args) => check::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) => ExitCode::SUCCESS,
        Err(error) => {
            format!("{error:#}").lines().for_each(|line| eprintln!("berth: error: {}", printable(line)));
            ExitCode::FAILURE
        }
    }
}
