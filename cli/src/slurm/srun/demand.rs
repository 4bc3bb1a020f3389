//! What a step asks of its job.

use std::env;

use berth_model::text::digits;
use berth_model::{GpusPer, JobId, JobSpec};
use berth_protocol::step::Demand;
use nix::unistd::{getpgrp, getpid};

use super::PROGRAM;
use super::options::Srun;
use crate::slurm::console::{Failure, Outcome};
use crate::slurm::options::CommandLine;

/// What these options decide was settled when the job started. Scripts often repeat them, so they draw only a warning.
const FOR_JOBS_ONLY: &str = "account any-reservation begin clusters comment deadline dependency hint hold \
    kill-on-invalid-dep licenses mail-type mail-user mincpus nice ntasks-per-core ntasks-per-socket partition priority \
    qos reservation signal threads-per-core time-min tmp wckey";
/// These would choose among the job's resources in a way that steps lack. Each comes with what to use instead.
const NOT_FOR_STEPS: [(&str, &str); 2] = [("constraint", "--nodelist"), ("cpus-per-gpu", "--cpus-per-task")];
const GPU_COUNTS: [&str; 4] = ["gres", "gpus", "gpus-per-node", "gpus-per-task"];

/// `enclosing` is the job that the environment describes.
pub fn of(srun: &Srun, spec: &JobSpec, line: &CommandLine, enclosing: Option<JobId>) -> Outcome<Demand> {
    let distribution = srun.job.variables.get("SLURM_DISTRIBUTION");
    let names_gpus = GPU_COUNTS.into_iter().any(|long| line.has(long));
    let of_job = |name| digits(&env::var(name).ok().filter(|_| enclosing.is_some() && srun.job_id == enclosing)?);
    let jobs_tasks_per_gpu = of_job("SLURM_NTASKS_PER_GPU").filter(|_| !names_gpus && spec.shape.tasks.is_none());
    let whole_job = Demand {
        name: spec.name.clone(),
        client: (getpid().as_raw(), getpgrp().as_raw()),
        cyclic: distribution.is_some_and(|method| method.to_ascii_lowercase().starts_with("cyclic")),
        // A shell is there to start other steps.
        overlap: srun.overlap || srun.terminal,
        overcommit: srun.overcommit,
        tasks_per_gpu: srun.job.gpus.tasks_per_gpu.or(jobs_tasks_per_gpu).filter(|_| !line.has("gpu-bind")),
        ..Demand::default()
    };
    let shape = &spec.shape;
    if srun.job_id.is_some() {
        if let Some((long, instead)) = NOT_FOR_STEPS.into_iter().find(|(long, _)| line.has(long)) {
            return Err(Failure::error(format_args!("--{long} is not supported for a step of a job; use {instead}")));
        }
        let idle = FOR_JOBS_ONLY.split(' ').filter(|long| line.has(long));
        PROGRAM.warn(idle.map(|long| format!("--{long} applies to a job, and does nothing for a step")));
    } else if srun.relative > 0 {
        return Err(Failure::error(
            "--relative counts the nodes of a job, and there is none; use --jobid or --nodelist",
        ));
    } else if !srun.overcommit {
        return Ok(whole_job);
    }
    let chooses_nodes = shape.nodes.is_some() || shape.tasks_per_node.is_some() || srun.relative > 0;
    let chooses_nodes = chooses_nodes || !shape.required_nodes.is_empty() || !shape.excluded_nodes.is_empty();
    let no_gpus = names_gpus.then_some((GpusPer::Node, 0));
    Ok(Demand {
        nodes: shape.nodes,
        tasks: shape.tasks.or(of_job("SLURM_NTASKS").filter(|_| !chooses_nodes)),
        tasks_per_node: shape.tasks_per_node,
        cpus_per_task: shape.cpus_per_task,
        gpus: shape.gpus.as_ref().map(|(per, group)| (*per, group.count)).or(no_gpus),
        gpu_kind: shape.gpus.as_ref().and_then(|(_, group)| group.kind.clone()),
        memory: shape.memory.filter(|_| srun.job_id.is_some()),
        required_nodes: shape.required_nodes.to_vec(),
        excluded_nodes: shape.excluded_nodes.to_vec(),
        skip_nodes: srun.relative,
        ..whole_job
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_that_is_named_here_exists() {
        let specs = PROGRAM.specs();
        for long in FOR_JOBS_ONLY.split(' ').chain(NOT_FOR_STEPS.map(|(long, _)| long)).chain(GPU_COUNTS) {
            assert!(specs.iter().any(|spec| spec.long() == long), "{long}");
        }
    }
}
