//! The berth command, which also answers to Slurm's command names.

mod backup;
mod calendar;
mod charges;
mod chart;
mod check;
mod cluster;
mod command;
#[cfg(test)]
mod fuzz;
mod import;
mod init;
mod json;
mod local;
mod members;
mod simulate;
mod slurm;
mod status;
mod usage;
mod web;
mod why;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

/// Runs the Slurm command that the program's name or its first argument names, and otherwise a command of Berth's own.
///
/// Scripts call the Slurm commands in loops, so nothing is set up before them.
pub fn main() -> ExitCode {
    let args: Vec<OsString> = env::args_os().collect();
    let as_slurm = |position: usize| {
        let name = Path::new(args.get(position)?).file_name()?.to_str()?;
        slurm::run(name, args[position + 1..].to_vec())
    };
    as_slurm(0).or_else(|| as_slurm(1)).unwrap_or_else(|| command::run(args))
}
