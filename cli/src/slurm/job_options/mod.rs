//! The options that `sbatch`, `salloc` and `srun` share, and the submission that they describe.

mod gpus;
mod table;

use std::collections::BTreeMap;
use std::env;
use std::path::{Component, Path, PathBuf};

use berth_model::{Forecast, Submission};

use super::console::{Failure, Outcome};
use super::options::{CommandLine, Spec, specs};
use super::{Program, clock};
use gpus::GpuOptions;
pub use table::{VARIABLES, memory_per_cpu, one_gres, time_min};

#[derive(Default)]
pub struct JobOptions {
    /// As far as single options decide it. [`JobOptions::submission`] completes it.
    pub draft: Submission,
    pub gpus: GpuOptions,
    pub chdir: Option<String>,
    pub clusters: Option<String>,
    pub quiet: bool,
    /// Options that reach the job, and the `srun` calls in it, as `SLURM_*` variables.
    pub variables: BTreeMap<&'static str, String>,
    /// What each option that can ask for whole cores last said.
    whole_cores: BTreeMap<&'static str, bool>,
}

impl JobOptions {
    /// A command's own options, and then the shared ones.
    pub fn specs_after(mut own: Vec<Spec>) -> Vec<Spec> {
        own.extend(specs(table::OPTIONS));
        own
    }

    /// Takes the shared options of one source. A later source overrides an earlier one.
    pub fn take(&mut self, line: &CommandLine) -> Outcome {
        if ["mem", "mem-per-cpu", "mem-per-gpu"].into_iter().filter(|long| line.has(long)).count() > 1 {
            return Err(Failure::error("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."));
        }
        line.apply(table::OPTIONS, self)
    }

    /// All but the script, its arguments and the environment.
    pub fn submission(&self, program: &Program, default_name: &str) -> Outcome<Submission> {
        let mut submission = self.draft.clone();
        let spec = &mut submission.spec;
        if spec.name.is_empty() {
            spec.name = default_name.into();
        }
        let shape = &mut spec.shape;
        self.gpus.apply_to(shape)?;
        if let (Some((least, _)), Some(tasks)) = (shape.nodes, shape.tasks)
            && tasks < least
        {
            program.warn([format!("can't run {tasks} processes on {least} nodes, setting nnodes to {tasks}")]);
            shape.nodes = Some((tasks, tasks));
        }
        let here = env::current_dir()
            .map_err(|error| Failure::error(format_args!("cannot find the current directory: {error}")))?;
        spec.work_dir = absolute(&here, self.chdir.as_deref().unwrap_or(".").as_ref())?;
        spec.submit_host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        submission.payload.submit_dir = here.to_string_lossy().into_owned();
        let umask = nix::sys::stat::umask(nix::sys::stat::Mode::empty());
        nix::sys::stat::umask(umask);
        submission.payload.umask = umask.bits();
        Ok(submission)
    }
}

fn absolute(base: &Path, path: &Path) -> Outcome<String> {
    let joined: PathBuf = base.join(path).components().filter(|part| *part != Component::CurDir).collect();
    joined.into_os_string().into_string().map_err(|path| {
        Failure::error(format_args!("the directory {} is not named in UTF-8; use --chdir", path.display()))
    })
}

/// What `--test-only` says.
pub fn report_forecast(program: &Program, forecast: &Forecast) {
    program.warn(&forecast.warnings);
    let Forecast { job, cpus, nodes, partition, .. } = forecast;
    let Some(start) = forecast.start.map(clock::show) else {
        return program.say(format_args!("Job {job} would wait, with no planned start, in partition {partition}"));
    };
    program.say(format_args!(
        "Job {job} to start at {start} using {cpus} processors on nodes {nodes} in partition {partition}"
    ));
}

/// The sentence of the help text that lists the variables.
pub fn describe_variables(prefix: &str, own: &[(&str, &str)]) -> String {
    super::manual::describe_variables(prefix, &[VARIABLES, own].concat())
}
