//! Slurm's commands.

mod clock;

mod console;
mod export;
mod host_file;
mod job_facts;
mod job_options;
mod json;
mod listing;
pub(crate) mod manual;
mod node_state;
mod options;
mod sacct;
mod sacctmgr;
mod salloc;
mod sbatch;
mod scancel;
mod scontrol;
mod selection;
mod sheet;
mod sinfo;
mod sprio;
mod squeue;
mod srun;
mod sshare;
mod table;
#[cfg(test)]
mod tests;
mod users;

use std::ffi::OsString;
use std::process::ExitCode;

use crate::cluster;
use console::{Failure, Outcome};
use options::Spec;

/// One command. Its help, manual page and completions are all made from this.
struct Program {
    name: &'static str,
    summary: &'static str,
    /// What follows `[OPTION]...` on the command line.
    operands: &'static str,
    /// Paragraphs that follow the options. Indented lines are kept as they are.
    notes: fn() -> String,
    /// What it does, and the command line.
    examples: &'static [(&'static str, &'static str)],
    /// Where two have the same name, the first counts.
    options: fn() -> Vec<Spec>,
    /// Options end at the first operand, as those of a command that runs another must.
    options_first: bool,
    /// The exit status after a bad option.
    usage_status: u8,
    main: fn(Vec<OsString>) -> Outcome,
}

const PROGRAMS: &[&Program] = &[
    &sacct::PROGRAM,
    &sacctmgr::PROGRAM,
    &salloc::PROGRAM,
    &sbatch::PROGRAM,
    &scancel::PROGRAM,
    &scontrol::PROGRAM,
    &sinfo::PROGRAM,
    &sprio::PROGRAM,
    &squeue::PROGRAM,
    &srun::PROGRAM,
    &sshare::PROGRAM,
];

/// The names that `berth` answers to.
pub const COMMANDS: [&str; PROGRAMS.len()] = {
    let mut names = [""; PROGRAMS.len()];
    let mut index = 0;
    while index < names.len() {
        names[index] = PROGRAMS[index].name;
        index += 1;
    }
    names
};

/// Runs the command with this name, if there is one. `args` follow the name.
pub fn run(name: &str, args: Vec<OsString>) -> Option<ExitCode> {
    let program = PROGRAMS.iter().find(|program| program.name == name)?;
    Some((program.main)(args).map_or_else(|failure: Failure| failure.report(program), |()| ExitCode::SUCCESS))
}
