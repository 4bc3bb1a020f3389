//! Berth's own commands.

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use berth_model::text::printable;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use crate::{backup, calendar, check, import, init, local, members, simulate, slurm, status, usage, web, why};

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
    /// Explain a job, a reservation or a node
    Why(why::WhyArgs),
    /// Draw reservations and jobs against nodes and time
    Calendar(calendar::CalendarArgs),
    /// Show how much of each reservation was used, or what accounts and users have used
    Usage(usage::UsageArgs),
    /// Serve a read-only page about the cluster on this host's loopback address
    Web(web::WebArgs),
    /// Make the certificates and a first slurm.conf for a cluster of several hosts
    Init(init::InitArgs),
    /// Say which keys of a slurm.conf are used, not needed and unsupported
    Check(check::CheckArgs),
    /// Create the reservations that Slurm's `scontrol -o show reservation` lists
    Import(import::ImportArgs),
    /// Run the scheduler over a workload trace, on a virtual clock
    Simulate(simulate::SimulateArgs),
    /// Print completions of berth and the Slurm commands for a shell
    #[command(after_help = "Example:\n  source <(berth completions bash)")]
    Completions { shell: Shell },
    /// Write the manual pages of berth and the Slurm commands to a directory
    #[command(after_help = "Example:\n  berth manual ~/.local/share/man/man1")]
    Manual { dir: PathBuf },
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
        Berth::Why(args) => why::run(args),
        Berth::Calendar(args) => calendar::run(args),
        Berth::Usage(args) => usage::run(args),
        Berth::Web(args) => web::run(args),
        Berth::Import(args) => import::run(args),
        Berth::Simulate(args) => simulate::run(args),
        Berth::Completions { shell } => completions(shell),
        Berth::Manual { dir } => manual(&dir),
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

fn completions(shell: Shell) -> anyhow::Result<()> {
    // The generator panics when a write fails.
    let mut script = Vec::new();
    for mut command in [Berth::command()].into_iter().chain(slurm::manual::outlines()) {
        let name = command.get_name().to_owned();
        clap_complete::generate(shell, &mut command, name, &mut script);
    }
    Ok(io::stdout().write_all(&script)?)
}

fn manual(dir: &Path) -> anyhow::Result<()> {
    let write = |(name, page)| fs::write(dir.join(format!("{name}.1")), page);
    fs::create_dir_all(dir)
        .and_then(|()| clap_mangen::generate_to(Berth::command(), dir))
        .and_then(|()| slurm::manual::pages().try_for_each(write))
        .with_context(|| format!("cannot write the manual pages to {}", dir.display()))
}
