//! `sbatch`: submits a batch script.

mod script;

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::path::{self, Path, PathBuf};
use std::{env, io};

use berth_model::text::TextError;
use berth_model::{Command, JobId, Milestone, Outcome as JobOutcome, Reply, Submission};
use berth_protocol::Client;

use super::console::{Failure, Outcome, print_line};
use super::export::{self, Export};
use super::job_options::{self, JobOptions};
use super::options::{CommandLine, Opt, opt, set, specs, unsupported};
use super::{Program, cluster};

pub const PROGRAM: Program = Program {
    name: "sbatch",
    summary: "Submit a batch script",
    operands: "[SCRIPT [ARGUMENT]...]",
    notes: || {
        format!(
            "Without SCRIPT, the script is read from stdin. Lines that start with #SBATCH, before its first command, hold\n\
             options too. The command line overrides the environment, which overrides the script.\n\n\
             In file names, %j is the job's id, %A and %a an array's id and task, %x the job's name, %u the user and %N\n\
             the first node.\n\n{}",
            job_options::describe_variables("SBATCH_", VARIABLES)
        )
    },
    examples: &[
        ("Run a script on two nodes for up to an hour", "sbatch -N 2 -t 1:00:00 job.sh"),
        ("Run a hundred tasks, eight at a time", "sbatch --array=0-99%8 --wrap 'process $SLURM_ARRAY_TASK_ID'"),
        ("Run one job after another has succeeded", "sbatch -d afterok:$(sbatch --parsable first.sh) second.sh"),
        ("Use what is left of a reservation", "sbatch --reservation=course -t 4:00:00 --time-min=20 job.sh"),
    ],
    options: || JobOptions::specs_after(specs(OPTIONS)),
    options_first: true,
    usage_status: 255,
    main,
};

#[derive(Default)]
struct Sbatch {
    job: JobOptions,
    wrap: Option<String>,
    export: Export,
    login_environment: bool,
    ignore_foreign: bool,
    parsable: bool,
    test_only: bool,
    wait: bool,
}

const OPTIONS: &[Opt<Sbatch>] = &[
    opt("--wrap=COMMAND", "Run this shell command instead of a script", |it, text| {
        set(&mut it.wrap, Some(text.into()))
    }),
    opt("-a --array=TASKS[%N]", "Submit an array, such as 0-99%8 or 1,3,5", |it, text| {
        set(&mut it.job.draft.array, Some(text.parse()?))
    }),
    opt("-o --output=FILE", "Write stdout here, not to slurm-%j.out", |it, text| {
        set(&mut it.job.draft.spec.stdout, file(text))
    }),
    opt("-e --error=FILE", "Write stderr here, not with stdout", |it, text| {
        set(&mut it.job.draft.spec.stderr, file(text))
    }),
    opt("-i --input=FILE", "Read stdin from here", |it, text| set(&mut it.job.draft.spec.stdin, file(text))),
    opt("--open-mode=append|truncate", "How to open the output files", |it, text| {
        let append = berth_model::text::pairs::lookup(text, &[("append", true), ("truncate", false)], "mode")?;
        set(&mut it.job.draft.spec.append, Some(append))
    }),
    opt("--export=ALL|NONE|LIST", "Variables to pass: NAME or NAME=VALUE, with or without ALL", |it, text| {
        it.job.variables.insert("SLURM_EXPORT_ENV", text.into());
        set(&mut it.export, text.parse()?)
    }),
    opt("--get-user-env[=MODE]", "Start from the login environment on the node", |it, text| {
        let is_known = text.trim_start_matches(|c: char| c.is_ascii_digit()).chars().all(|mode| "LSls".contains(mode));
        is_known.then_some(()).ok_or_else(|| TextError::expected(text, "of the form [SECONDS][L|S]"))?;
        set(&mut it.login_environment, true)
    }),
    opt("--requeue", "Let the job be requeued", |it, _| set(&mut it.job.draft.spec.requeue, Some(true))),
    opt("--no-requeue", "Never requeue the job", |it, _| set(&mut it.job.draft.spec.requeue, Some(false))),
    opt("--parsable", "Print the job's id alone", |it, _| set(&mut it.parsable, true)),
    opt("--test-only", "Say when the job would start, and submit nothing", |it, _| set(&mut it.test_only, true)),
    opt("-W --wait", "Wait for the job's end, and exit with its status", |it, _| set(&mut it.wait, true)),
    opt("--ignore-pbs", "Pass over #PBS and #BSUB lines", |it, _| set(&mut it.ignore_foreign, true)),
    unsupported("--export-file=FILE", "use --export"),
    unsupported("--batch=FEATURES", "use --constraint"),
];

const VARIABLES: &[(&str, &str)] = &[
    ("ARRAY_INX", "array"),
    ("ERROR", "error"),
    ("EXPORT", "export"),
    ("GET_USER_ENV", "get-user-env"),
    ("IGNORE_PBS", "ignore-pbs"),
    ("INPUT", "input"),
    ("NO_REQUEUE", "no-requeue"),
    ("OPEN_MODE", "open-mode"),
    ("OUTPUT", "output"),
    ("REQUEUE", "requeue"),
    ("WAIT", "wait"),
];

/// These stand for options that are refused, wholly or for most values, and so must not pass unnoticed.
const REFUSED_VARIABLES: &[(&str, &str)] = &[
    ("BATCH", "batch"),
    ("BURST_BUFFER", "bb"),
    ("CONTAINER", "container"),
    ("CORE_SPEC", "core-spec"),
    ("DELAY_BOOT", "delay-boot"),
    ("GPUS_PER_SOCKET", "gpus-per-socket"),
    ("GPU_BIND", "gpu-bind"),
    ("GPU_FREQ", "gpu-freq"),
    ("GRES_FLAGS", "gres-flags"),
    ("MEM_BIND", "mem-bind"),
    ("NETWORK", "network"),
    ("OVERCOMMIT", "overcommit"),
    ("POWER", "power"),
    ("PROFILE", "profile"),
    ("REQ_SWITCH", "switches"),
    ("SPREAD_JOB", "spread-job"),
    ("THREAD_SPEC", "thread-spec"),
    ("USE_MIN_NODES", "use-min-nodes"),
];

fn file(name: &str) -> Option<String> {
    (!name.is_empty()).then(|| if name.eq_ignore_ascii_case("none") { "/dev/null" } else { name }.into())
}

impl Sbatch {
    fn take(&mut self, line: &CommandLine) -> Outcome {
        line.apply(OPTIONS, self)?;
        self.job.take(line)
    }

    /// Says whether the script had any directive.
    fn take_directives(&mut self, script: &[u8]) -> Outcome<bool> {
        let directives = script::directives(script)?;
        let any = !directives.is_empty();
        let mut all = PROGRAM.parse(Vec::new())?;
        for (number, words) in directives {
            let locate = |failure: Failure| failure.and_error(format_args!("see line {number} of the batch script"));
            let line = PROGRAM.parse(words).map_err(locate)?;
            if let Some(stray) = line.operands.first().map(|word| word.to_string_lossy()) {
                return Err(Failure::error(format_args!("Invalid directive found in batch script: {stray}"))
                    .and_error(format_args!("line {number}: {}", script::stray_word(&stray)))
                    .with_status(PROGRAM.usage_status));
            }
            if line.has("wrap") {
                return Err(locate(Failure::error("--wrap works on the command line alone")));
            }
            Sbatch::default().take(&line).map_err(locate)?;
            all.append(line);
        }
        self.take(&all).map(|()| any)
    }
}

fn main(args: Vec<OsString>) -> Outcome {
    let line = PROGRAM.parse(args)?;
    // A bad value is reported before stdin is read, and --wrap decides where the script comes from.
    let mut first_look = Sbatch::default();
    first_look.take(&line)?;
    let path = line.operands.first().map(|name| locate_script(name.as_ref()));
    let path = path.as_deref();
    let (script, default_name) = load_script(first_look.wrap.as_deref(), path)?;

    let mut sbatch = Sbatch::default();
    let has_directives = first_look.wrap.is_none() && sbatch.take_directives(&script)?;
    sbatch.take(&PROGRAM.parse_environment("SLURM_", &[("CLUSTERS", "clusters"), ("HINT", "hint")])?)?;
    sbatch.take(
        &PROGRAM.parse_environment("SBATCH_", &[job_options::VARIABLES, VARIABLES, REFUSED_VARIABLES].concat())?,
    )?;
    sbatch.take(&line)?;
    if let Some(number) = script::foreign_directive(&script).filter(|_| !sbatch.ignore_foreign) {
        let complaint = format!("line {number} is a #PBS or #BSUB directive, and those are not read");
        if !has_directives {
            return Err(Failure::error(complaint).and_error("write it as #SBATCH, or pass --ignore-pbs"));
        }
        PROGRAM.warn([complaint]);
    }

    let mut submission = sbatch.job.submission(&PROGRAM, &default_name)?;
    submission.spec.command = path.and_then(|path| path::absolute(path).ok()).map(|path| path.to_string_lossy().into());
    let mut environment = sbatch.export.select(env::vars_os());
    environment.extend(sbatch.job.variables.iter().map(|(name, value)| (name.into(), value.into())));
    let payload = &mut submission.payload;
    payload.script = script.into();
    payload.arguments = line.operands.into_iter().skip(1).map(|argument| argument.into_vec().into()).collect();
    payload.environment = export::entries(environment);
    payload.login_environment = sbatch.login_environment || sbatch.export.needs_login_environment();
    submit(&sbatch, Box::new(submission))
}

/// As in Slurm, a bare name that is not in the working directory is looked for in `PATH`.
fn locate_script(name: &Path) -> PathBuf {
    let directories = env::var_os("PATH").filter(|_| !name.exists() && name.components().count() == 1);
    let mut candidates = directories.iter().flat_map(env::split_paths).map(|directory| directory.join(name));
    candidates.find(|candidate| candidate.is_file()).unwrap_or_else(|| name.into())
}

/// The script, and the name of a job that has no other.
fn load_script(wrap: Option<&str>, path: Option<&Path>) -> Outcome<(Vec<u8>, String)> {
    match (wrap, path) {
        (Some(_), Some(_)) => Err(Failure::error("Script arguments not permitted with --wrap option")),
        (Some(command), None) => {
            Ok((format!("#!/bin/sh\n# This script was created by sbatch --wrap.\n\n{command}\n").into(), "wrap".into()))
        }
        (None, None) => Ok((script::read(io::stdin())?, PROGRAM.name.into())),
        (None, Some(path)) => {
            let file = File::open(path).map_err(|error| {
                Failure::error(format_args!("Unable to open file {}", path.display())).and_error(error)
            })?;
            Ok((script::read(file)?, path.file_name().unwrap_or_default().to_string_lossy().into()))
        }
    }
}

fn submit(sbatch: &Sbatch, submission: Box<Submission>) -> Outcome {
    let refused = |refusal| match sbatch.test_only {
        true => Failure::refused_plain("allocation failure", refusal),
        false => Failure::refused("Batch job submission failed", refusal),
    };
    let mut client = cluster::connect()?;
    let cluster_name = cluster::check_name(&mut client, sbatch.job.clusters.as_deref()).map_err(refused)?;
    let command = if sbatch.test_only { Command::TestSubmit(submission) } else { Command::Submit(submission) };
    match client.command(command).map_err(refused)? {
        Reply::WouldStart(forecast) => job_options::report_forecast(&PROGRAM, &forecast),
        Reply::Submitted { job, warnings } => {
            if !sbatch.job.quiet {
                PROGRAM.warn(warnings);
            }
            match (sbatch.parsable, cluster_name) {
                (true, None) => print_line(job)?,
                (true, Some(name)) => print_line(format_args!("{job};{name}"))?,
                _ if sbatch.job.quiet => {}
                (false, None) => print_line(format_args!("Submitted batch job {job}"))?,
                (false, Some(name)) => print_line(format_args!("Submitted batch job {job} on cluster {name}"))?,
            }
            if sbatch.wait {
                return Err(Failure::exit(final_status(&mut client, job)?));
            }
        }
        _ => return Err(refused(berth_protocol::unexpected())),
    }
    Ok(())
}

/// The highest exit code of the job's tasks; 1 for one that did not end by itself.
fn final_status(client: &mut Client, job: JobId) -> Outcome<u8> {
    let rows = cluster::wait_for(client, job, Milestone::Finished)
        .map_err(|refusal| Failure::refused(&format!("cannot wait for job {job}"), refusal))?;
    let ends = rows.iter().filter_map(|row| row.job.end.as_deref());
    Ok(ends.map(|end| end.exit.code.max((end.outcome != JobOutcome::Completed).into())).max().unwrap_or(1))
}
