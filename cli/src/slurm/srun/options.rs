//! The options of `srun` that `sbatch` does not have, or has with another meaning.

use std::time::Duration;

use berth_model::JobId;
use berth_model::text::{TextError, TextResult, comma_list, digits, pairs, parse_number, parse_yes_no};

use super::allocation::parse_patience;
use crate::slurm::console::Outcome;
use crate::slurm::export::Export;
use crate::slurm::job_options::JobOptions;
use crate::slurm::options::{CommandLine, Opt, no_effect, opt, set, unsupported};

#[derive(Default)]
pub struct Srun {
    pub job: JobOptions,
    pub job_id: Option<JobId>,
    /// Standard input, output and error.
    pub streams: [Redirect; 3],
    pub export: Export,
    pub label: bool,
    pub unbuffered: bool,
    pub terminal: bool,
    pub kill_on_bad_exit: bool,
    pub wait: Option<Duration>,
    pub overlap: bool,
    pub overcommit: bool,
    pub relative: u32,
    pub bind: bool,
    pub mpi: Mpi,
    pub preserve_environment: bool,
    pub forward_interrupt: bool,
    pub task_prolog: Option<String>,
    pub task_epilog: Option<String>,
    pub immediate: Option<Duration>,
    pub test_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Redirect {
    /// To or from `srun`'s own; for standard error, wherever standard output goes if that is a file.
    #[default]
    Unset,
    All,
    None,
    /// With the text, which names a file if there is no such task.
    Rank(u32, String),
    /// A file for the whole step, which `srun` opens.
    Shared(String),
    /// A file for each task or node, which is opened there.
    OnNode(String),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mpi {
    #[default]
    Pmi,
    None,
    List,
}

pub const OPTIONS: &[Opt<Srun>] = &[
    opt("--jobid=ID", "Run as a step of this job", |it, text| set(&mut it.job_id, Some(JobId(parse_number(text)?)))),
    opt("-i --input=FILE|TASK|none", "Read stdin from here, or give it to this task alone", |it, text| {
        set(&mut it.streams[0], redirect(text))
    }),
    opt("-o --output=FILE|TASK|none", "Write stdout here; %t makes a file for each task", |it, text| {
        set(&mut it.streams[1], redirect(text))
    }),
    opt("-e --error=FILE|TASK|none", "Write stderr here", |it, text| set(&mut it.streams[2], redirect(text))),
    opt("--open-mode=append|truncate", "How to open the output files", |it, text| {
        set(&mut it.job.draft.spec.append, Some(pairs::lookup(text, &[("append", true), ("truncate", false)], "mode")?))
    }),
    opt("-l --label", "Put the task's number before each line", |it, _| set(&mut it.label, true)),
    opt("-u --unbuffered", "Pass output on at once, not in whole lines", |it, _| set(&mut it.unbuffered, true)),
    opt("--pty", "Give task 0 a terminal; the other tasks' output is dropped", |it, _| set(&mut it.terminal, true)),
    opt("--export=ALL|NONE|LIST", "Variables to pass: NAME or NAME=VALUE, with or without ALL", |it, text| {
        set(&mut it.export, text.parse()?)
    }),
    opt("-E --preserve-env", "Keep SLURM_NNODES and SLURM_NTASKS as the job has them", |it, _| {
        set(&mut it.preserve_environment, true)
    }),
    opt("-K --kill-on-bad-exit[=0|1]", "End all tasks when one fails", |it, text| {
        set(&mut it.kill_on_bad_exit, text.is_empty() || parse_yes_no(text)?)
    }),
    opt("-W --wait=SECONDS", "End all tasks this long after the first has exited", |it, text| {
        set(&mut it.wait, Some(Duration::from_secs(parse_number::<u32>(text)?.into())).filter(|wait| !wait.is_zero()))
    }),
    opt("--overlap", "Share CPUs and GPUs with other steps, and do not wait for them", |it, _| {
        set(&mut it.overlap, true)
    }),
    opt("--external-launcher", "Start another launcher's daemons; implies --overlap", |it, _| {
        set(&mut it.overlap, true)
    }),
    opt("--exact", "Accepted; a step takes only its tasks' CPUs from other steps", no_effect),
    opt("-O --overcommit", "Allow more tasks than CPUs", |it, _| set(&mut it.overcommit, true)),
    opt("-r --relative=N", "Pass over the job's first N nodes", |it, text| set(&mut it.relative, parse_number(text)?)),
    opt("--cpu-bind --cpu_bind=none|cores|threads", "Pin each task to its own CPUs, or to all of the job's", bind),
    opt("--mpi=pmi2|none|list", "Serve MPICH's process management interface, as by default, or not", |it, text| {
        set(&mut it.mpi, mpi(text)?)
    }),
    opt("--task-prolog=PROGRAM", "Run this before each task", |it, text| set(&mut it.task_prolog, Some(text.into()))),
    opt("--task-epilog=PROGRAM", "Run this after each task", |it, text| set(&mut it.task_epilog, Some(text.into()))),
    opt("-X --disable-status --quit-on-interrupt", "Pass on the first Ctrl-C, not the second", |it, _| {
        set(&mut it.forward_interrupt, true)
    }),
    opt("-I --immediate[=SECONDS]", "Give up rather than wait for resources", |it, text| {
        set(&mut it.immediate, parse_patience(text)?)
    }),
    opt("--test-only", "Say when the job would start, and submit nothing", |it, _| set(&mut it.test_only, true)),
    unsupported("--multi-prog", "run a script that chooses by SLURM_PROCID"),
    unsupported("--bcast[=PATH]", "keep the program on a shared file system"),
    unsupported("--prolog=PROGRAM", "run it before srun, or use --task-prolog"),
    unsupported("--epilog=PROGRAM", "run it after srun, or use --task-epilog"),
    unsupported("--het-group=LIST", "there are no heterogeneous jobs"),
    unsupported("--resv-ports[=N]", "no ports are reserved"),
    unsupported("--x11[=NODES]", "use ssh -X to the node"),
];

/// What follows `SLURM_` in a variable's name, and the option that it stands for, inside a job too.
pub const VARIABLES: &[(&str, &str)] = &[
    ("CPU_BIND", "cpu-bind"),
    ("DISTRIBUTION", "distribution"),
    ("EXPORT_ENV", "export"),
    ("KILL_BAD_EXIT", "kill-on-bad-exit"),
    ("LABELIO", "label"),
    ("MPI_TYPE", "mpi"),
    ("OPEN_MODE", "open-mode"),
    ("OVERCOMMIT", "overcommit"),
    ("OVERLAP", "overlap"),
    ("UNBUFFEREDIO", "unbuffered"),
];

/// Likewise after `SRUN_`.
pub const OWN_VARIABLES: &[(&str, &str)] = &[("CPUS_PER_TASK", "cpus-per-task"), ("EXPORT_ENV", "export")];

impl Srun {
    pub fn take(&mut self, line: &CommandLine) -> Outcome {
        line.apply(OPTIONS, self)?;
        self.job.take(line)
    }
}

fn redirect(text: &str) -> Redirect {
    let mut letters = text.replace("%%", "");
    letters.retain(|letter| !letter.is_ascii_digit());
    match digits(text) {
        Some(rank) => Redirect::Rank(rank, text.into()),
        None if text.eq_ignore_ascii_case("none") || text == "/dev/null" => Redirect::None,
        None if text.eq_ignore_ascii_case("all") || text.is_empty() => Redirect::All,
        None if ["%t", "%n", "%N"].iter().any(|letter| letters.contains(letter)) => Redirect::OnNode(text.into()),
        None => Redirect::Shared(text.into()),
    }
}

fn bind(it: &mut Srun, text: &str) -> TextResult<()> {
    comma_list(text).try_for_each(|word| match word.to_ascii_lowercase().as_str() {
        "q" | "quiet" | "v" | "verbose" => Ok(()),
        "no" | "none" => set(&mut it.bind, false),
        "core" | "cores" | "thread" | "threads" | "rank" => set(&mut it.bind, true),
        _ => Err(TextError::expected(word, "supported; use none, cores or threads")),
    })
}

fn mpi(text: &str) -> TextResult<Mpi> {
    match text {
        "pmi" | "pmi1" | "pmi2" => Ok(Mpi::Pmi),
        "none" => Ok(Mpi::None),
        "list" => Ok(Mpi::List),
        _ => Err(TextError::expected(text, "supported; use pmi2 for MPICH, and start Open MPI programs with mpirun")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_command_lines_are_survived() {
        let good = "--jobid=7 -o out%2t -i 0 -K1 -W 5 -I3 --cpu-bind=v,cores --mpi=pmi2 --open-mode=append -r1 app";
        crate::fuzz::assert_survives(good, |text| {
            let line = super::super::PROGRAM.parse(text.split(' ').map(Into::into).collect());
            line.and_then(|line| Srun::default().take(&line)).is_ok()
        });
    }
}
