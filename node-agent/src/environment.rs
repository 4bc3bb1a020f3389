//! The variables that scripts, tasks and hooks start with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;

use berth_model::{Exit, Memory, Time};
use berth_protocol::{local, trace};
use itertools::Itertools;

use crate::assignment::{Assignment, Site};
use crate::process::ATTEMPT_VARIABLE;

/// Variables that describe a step. A job or step that is started from inside another must not inherit them.
const STEP_PREFIXES: [&str; 3] = ["SLURM_STEP", "SLURM_ARRAY_", "SLURM_LAUNCH_NODE"];
/// Likewise. Others that begin alike are the user's settings.
const PMI_VARIABLES: [&str; 7] = ["PMI_FD", "PMI_PORT", "PMI_ID", "PMI_JOBID", "PMI_RANK", "PMI_SIZE", "PMI_SPAWNED"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// From `NAME=value` entries.
    pub fn parse(entries: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Environment {
        let mut environment = Environment::default();
        entries.into_iter().for_each(|entry| environment.assign(entry.as_ref()));
        environment
    }

    /// All that the health check gets, and what other hooks start from.
    pub fn of_site(site: &Site) -> Environment {
        let mut environment = Environment::default();
        environment.put("PATH", &site.host.search_path);
        environment.describe_site(site);
        environment
    }

    /// For a prolog, or with the script's exit for an epilog. Nothing in it comes from the user's environment.
    pub fn of_hook(assignment: &Assignment, exit: Option<Exit>) -> Environment {
        let job = &assignment.launch.job;
        let mut environment = Environment::of_site(&assignment.site);
        environment.describe_allocation(assignment);
        environment.set("SLURM_UID", job.owner.uid);
        environment.set("SLURM_JOB_WORK_DIR", &job.spec.work_dir);
        environment.set("SLURM_JOB_RESTART_COUNT", job.restarts);
        environment.offer("SLURM_JOB_COMMENT", job.spec.comment.as_ref());
        environment.offer("SLURM_JOB_NTASKS", job.spec.shape.tasks);
        environment.name_gpus(&assignment.site, number_list(assignment.gpus()));
        if assignment.payload.is_some() {
            let names = ["SLURM_JOB_STDIN", "SLURM_JOB_STDOUT", "SLURM_JOB_STDERR"];
            names.iter().zip(assignment.batch_paths()).for_each(|(name, path)| environment.set(name, path));
        }
        environment.set("SLURM_SCRIPT_CONTEXT", if exit.is_some() { "epilog_slurmd" } else { "prolog_slurmd" });
        if let Some(Exit { code, signal }) = exit {
            environment.set("SLURM_JOB_EXIT_CODE", u32::from(code) << 8 | u32::from(signal));
            environment.set("SLURM_JOB_EXIT_CODE2", format!("{code}:{signal}"));
        }
        environment
    }

    fn describe_site(&mut self, site: &Site) {
        self.set("SLURMD_NODENAME", &site.host.node_name);
        self.set("SLURM_CLUSTER_NAME", &site.cluster_name);
        self.put(local::SOCKET_VARIABLE, &site.host.socket);
    }

    fn describe_allocation(&mut self, assignment: &Assignment) {
        let (launch, job) = (&assignment.launch, &assignment.launch.job);
        self.set_both("SLURM_JOB_ID", "SLURM_JOBID", job.id);
        self.set_both("SLURM_JOB_NODELIST", "SLURM_NODELIST", &launch.node_list);
        self.set("SLURM_JOB_NUM_NODES", launch.node_count);
        self.set("SLURM_JOB_CPUS_PER_NODE", &launch.cpus_per_node);
        self.set("SLURM_JOB_PARTITION", &launch.partition);
        self.set("SLURM_JOB_NAME", &job.spec.name);
        self.set("SLURM_JOB_USER", &job.owner.user);
        self.set("SLURM_JOB_UID", job.owner.uid);
        self.set("SLURM_JOB_GID", job.owner.gid);
        self.offer("SLURM_JOB_ACCOUNT", job.spec.account.as_ref());
        self.offer("SLURM_JOB_QOS", job.spec.qos.as_ref());
        self.offer("SLURM_JOB_RESERVATION", launch.reservation.as_ref());
        self.offer("SLURM_JOB_GPUS", number_list(assignment.gpus()));
        self.offer("TRACEPARENT", job.trace.map(|job| trace::traceparent(&trace::run_span(&job, launch.attempt))));
        if let Some(array) = &job.array {
            self.set("SLURM_ARRAY_JOB_ID", array.array_id);
            self.set("SLURM_ARRAY_TASK_ID", &array.tasks);
            self.set("SLURM_ARRAY_TASK_MIN", array.extent.min);
            self.set("SLURM_ARRAY_TASK_MAX", array.extent.max);
            self.set("SLURM_ARRAY_TASK_STEP", array.extent.step);
            self.set("SLURM_ARRAY_TASK_COUNT", array.extent.count);
        }
    }

    /// What every process of the job gets, on top of what the user exported.
    pub fn describe_job(&mut self, assignment: &Assignment) {
        self.0.retain(|name, _| !STEP_PREFIXES.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes())));
        PMI_VARIABLES.iter().for_each(|name| self.unset(name));
        let (launch, job) = (&assignment.launch, &assignment.launch.job);
        let shape = &job.spec.shape;
        self.describe_site(&assignment.site);
        self.describe_allocation(assignment);
        self.set(ATTEMPT_VARIABLE, assignment.site.host.unique_name(launch.attempt));
        // Counted from the launch, so after a prolog the job has a little longer.
        let end = assignment.launched + launch.limits.time_limit.min(launch.limits.cutoff_in);
        self.set("SLURM_JOB_START_TIME", assignment.launched.unix());
        self.offer("SLURM_JOB_END_TIME", (end != Time::NEVER).then(|| end.unix()));
        self.set("SLURM_SUBMIT_HOST", &job.spec.submit_host);
        self.set("SLURM_NNODES", launch.node_count);
        self.set("SLURM_TASKS_PER_NODE", &launch.tasks_per_node);
        self.set("SLURM_CPUS_ON_NODE", launch.share.resources.cpus);
        self.set("SLURM_TOPOLOGY_ADDR", &assignment.site.host.node_name);
        self.set("SLURM_TOPOLOGY_ADDR_PATTERN", "node");
        self.offer("SLURM_RESTART_COUNT", Some(job.restarts).filter(|&count| count > 0));
        self.offer("SLURM_GPUS_ON_NODE", Some(assignment.gpus().count()).filter(|&count| count > 0));
        self.0.entry("TMPDIR".into()).or_insert_with(|| "/tmp".into());

        // Tools change their behaviour when these are set, so they are set only if the job asked.
        let tasks = shape.tasks.or(shape.tasks_per_node.map(|count| count * launch.node_count));
        self.offer("SLURM_NTASKS", tasks);
        self.offer("SLURM_NPROCS", tasks);
        self.offer("SLURM_NTASKS_PER_NODE", shape.tasks_per_node);
        self.offer("SLURM_CPUS_PER_TASK", shape.cpus_per_task);
        self.offer("SLURM_CPUS_PER_GPU", shape.cpus_per_gpu);
        let (per_node, per_cpu, per_gpu) = match shape.memory {
            Some(Memory::PerNode(megabytes)) => (Some(megabytes), None, None),
            Some(Memory::PerCpu(megabytes)) => (None, Some(megabytes), None),
            Some(Memory::PerGpu(megabytes)) => (None, None, Some(megabytes)),
            None => (None, None, None),
        };
        self.offer("SLURM_MEM_PER_NODE", per_node);
        self.offer("SLURM_MEM_PER_CPU", per_cpu);
        self.offer("SLURM_MEM_PER_GPU", per_gpu);
    }

    /// For the command that `salloc` runs, on whatever host.
    pub fn of_allocation(assignment: &Assignment) -> Environment {
        let mut environment = Environment::default();
        environment.describe_job(assignment);
        let of_node = |name: &[u8]| name.ends_with(b"_ON_NODE") || name.starts_with(b"SLURM_TOPOLOGY");
        environment.0.retain(|name, _| name.as_bytes().starts_with(b"SLURM_") && !of_node(name.as_bytes()));
        environment
    }

    /// Shows a process these of the job's GPUs on the node, counted from 0. Where the node's other GPUs are denied,
    /// the drivers number the job's own in the same way.
    pub fn show_gpus(&mut self, assignment: &Assignment, others_denied: bool, wanted: impl Fn(u32) -> bool) {
        let chosen = (0..).zip(assignment.gpus()).filter(|(index, _)| wanted(*index));
        let list = number_list(chosen.map(|(index, number)| if others_denied { index } else { number }));
        // Without the variables, a process would see all of the job's.
        let list = list.or(assignment.gpus().next().map(|_| String::new()));
        self.name_gpus(&assignment.site, list);
    }

    fn name_gpus(&mut self, site: &Site, list: Option<String>) {
        site.gpu_variables.iter_names().for_each(|(name, _)| self.offer(name, list.as_ref()));
    }

    pub fn assign(&mut self, entry: &[u8]) {
        if let Some(split) = entry.iter().position(|&byte| byte == b'=').filter(|&split| split > 0) {
            self.put(OsStr::from_bytes(&entry[..split]), OsStr::from_bytes(&entry[split + 1..]));
        }
    }

    pub fn put(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    /// No variable can hold a NUL, and one in a job's comment must not fail a hook and drain the node.
    pub fn set(&mut self, name: &str, value: impl Display) {
        self.put(name, value.to_string().replace('\0', ""));
    }

    pub fn set_both(&mut self, name: &str, older_name: &str, value: impl Display) {
        self.set(name, &value);
        self.set(older_name, &value);
    }

    /// Sets the variable, or removes an inherited one.
    pub fn offer(&mut self, name: &str, value: Option<impl Display>) {
        match value {
            Some(value) => self.set(name, value),
            None => self.unset(name),
        }
    }

    pub fn unset(&mut self, name: impl AsRef<OsStr>) {
        self.0.remove(name.as_ref());
    }

    /// Adds the variables that this environment lacks.
    pub fn underlay(&mut self, mut base: Environment) {
        base.0.append(&mut self.0);
        *self = base;
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter()
    }
}

fn number_list(mut numbers: impl Iterator<Item = u32>) -> Option<String> {
    Some(numbers.join(",")).filter(|list| !list.is_empty())
}
