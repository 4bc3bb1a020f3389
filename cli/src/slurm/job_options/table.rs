//! The table of the shared options.

use berth_model::text::resources::{
    parse_count, parse_gpus, parse_gres, parse_licenses, parse_megabytes, parse_node_range,
};
use berth_model::text::{TextError, TextResult, comma_list, hostlist, parse_number, parse_yes_no, time};
use berth_model::{GpuGroup, JobSpec, MailEvents, Memory, Shape, Span};
use itertools::Itertools;

use super::JobOptions;
use crate::slurm::clock::parse_time;
use crate::slurm::host_file;
use crate::slurm::options::{Opt, no_effect, opt, set, unsupported};

/// What follows `SBATCH_` or the like in a variable's name, and the option that it stands for.
pub const VARIABLES: &[(&str, &str)] = &[
    ("ACCOUNT", "account"),
    ("CLUSTERS", "clusters"),
    ("CONSTRAINT", "constraint"),
    ("CPUS_PER_GPU", "cpus-per-gpu"),
    ("DISTRIBUTION", "distribution"),
    ("EXCLUSIVE", "exclusive"),
    ("GPUS", "gpus"),
    ("GPUS_PER_NODE", "gpus-per-node"),
    ("GPUS_PER_TASK", "gpus-per-task"),
    ("GRES", "gres"),
    ("HINT", "hint"),
    ("JOB_NAME", "job-name"),
    ("MEM_PER_CPU", "mem-per-cpu"),
    ("MEM_PER_GPU", "mem-per-gpu"),
    ("MEM_PER_NODE", "mem"),
    ("NO_KILL", "no-kill"),
    ("PARTITION", "partition"),
    ("QOS", "qos"),
    ("RESERVATION", "reservation"),
    ("SIGNAL", "signal"),
    ("THREADS_PER_CORE", "threads-per-core"),
    ("TIMELIMIT", "time"),
    ("WCKEY", "wckey"),
];

const NO_TOPOLOGY: &str = "placement does not follow the network's topology; use --constraint or --nodelist";
const NO_GEOMETRY: &str = "nodes are not chosen by their sockets and cores; use --mincpus or --constraint";
const NO_FREQUENCY: &str = "clock rates and power are left to the node";
const NO_BUFFERS: &str = "there are no burst buffers";
const NO_IMPERSONATION: &str = "a job runs as the user who submits it; use runuser or sudo";

pub const OPTIONS: &[Opt<JobOptions>] = &[
    opt("-J --job-name=NAME", "Name the job", |job, text| set(&mut job.spec().name, text.into())),
    opt("-p --partition=LIST", "Run in one of these partitions", |job, text| {
        set(&mut job.spec().partitions, names(text))
    }),
    opt("-A --account=NAME", "Charge this account", |job, text| set(&mut job.spec().account, given(text))),
    opt("-q --qos=NAME", "Ask for this quality of service", |job, text| set(&mut job.spec().qos, given(text))),
    opt("-t --time=TIME", "Time limit: MINUTES, [HH:]MM:SS or DAYS-HH[:MM[:SS]]", |job, text| {
        set(&mut job.spec().time_limit, Some(time::parse_limit(text)?))
    }),
    opt("--time-min=TIME", "Accept a limit as short as this, to start sooner", |job, text| {
        set(&mut job.spec().time_min, time_min(text)?)
    }),
    opt("-N --nodes=MIN[-MAX]", "Number of nodes", |job, text| {
        set(&mut job.shape().nodes, Some(parse_node_range(text)?))
    }),
    opt("-n --ntasks=N", "Number of tasks", |job, text| set(&mut job.shape().tasks, positive(text)?)),
    opt("--ntasks-per-node --tasks-per-node=N", "Tasks on each node; beside --ntasks, the most", |job, text| {
        set(&mut job.shape().tasks_per_node, positive(text)?)
    }),
    opt("--ntasks-per-socket=N", "The most tasks on each socket", |job, text| {
        set(&mut job.pass("SLURM_NTASKS_PER_SOCKET", text).shape().tasks_per_socket, positive(text)?)
    }),
    opt("--ntasks-per-core=N", "1 gives each CPU a whole core; more shares cores", |job, text| {
        job.pass("SLURM_NTASKS_PER_CORE", text).ask_whole_cores("ntasks-per-core", positive(text)? == Some(1))
    }),
    opt("--threads-per-core=N", "1 gives each CPU a whole core; more shares cores", |job, text| {
        job.pass("SLURM_THREADS_PER_CORE", text).ask_whole_cores("threads-per-core", positive(text)? == Some(1))
    }),
    opt("--hint=HINT", "nomultithread or compute_bound for whole cores; multithread", |job, text| {
        let whole = match text.to_ascii_lowercase().as_str() {
            "nomultithread" | "compute_bound" => true,
            "multithread" => false,
            _ => return Err(TextError::expected(text, "supported; use nomultithread, compute_bound or multithread")),
        };
        job.ask_whole_cores("hint", whole)
    }),
    opt("-c --cpus-per-task=N", "CPUs for each task", |job, text| set(&mut job.shape().cpus_per_task, positive(text)?)),
    opt("--mincpus=N", "The fewest CPUs on each node", |job, text| {
        set(&mut job.shape().min_cpus_per_node, positive(text)?)
    }),
    opt("--mem=SIZE", "Memory on each node, in MB or with K, M, G or T; 0 is all", |job, text| {
        set(&mut job.shape().memory, Some(Memory::PerNode(parse_megabytes(text)?)))
    }),
    opt("--mem-per-cpu=SIZE", "Memory for each CPU", |job, text| {
        set(&mut job.shape().memory, Some(memory_per_cpu(text)?))
    }),
    opt("--mem-per-gpu=SIZE", "Memory for each GPU", |job, text| {
        set(&mut job.shape().memory, Some(Memory::PerGpu(parse_megabytes(text)?)))
    }),
    opt("--tmp=SIZE", "The least temporary disk on each node", |job, text| {
        set(&mut job.shape().tmp_disk_mb, Some(parse_megabytes(text)?))
    }),
    opt("--gres=gpu[:TYPE][:N]", "GPUs on each node", |job, text| set(&mut job.gpus.per_node, one_gres(text)?)),
    opt("-G --gpus=[TYPE:]N", "GPUs for the whole job", |job, text| {
        set(&mut job.pass("SLURM_GPUS", text).gpus.per_job, Some(parse_gpus(text)?))
    }),
    opt("--gpus-per-node=[TYPE:]N", "GPUs on each node", |job, text| {
        set(&mut job.pass("SLURM_GPUS_PER_NODE", text).gpus.per_node, Some(parse_gpus(text)?))
    }),
    opt("--gpus-per-task=[TYPE:]N", "GPUs for each task", |job, text| {
        set(&mut job.pass("SLURM_GPUS_PER_TASK", text).gpus.per_task, Some(parse_gpus(text)?))
    }),
    opt("--cpus-per-gpu=N", "CPUs for each GPU", |job, text| set(&mut job.shape().cpus_per_gpu, positive(text)?)),
    opt("--ntasks-per-gpu=N", "Tasks for each GPU", |job, text| {
        set(&mut job.pass("SLURM_NTASKS_PER_GPU", text).gpus.tasks_per_gpu, positive(text)?)
    }),
    opt("--exclusive[=exclusive]", "Take whole nodes", |job, text| match text {
        "" | "exclusive" => set(&mut job.shape().exclusive, true),
        _ => Err(TextError::expected(text, "supported; plain --exclusive takes whole nodes")),
    }),
    opt("-s --oversubscribe", "Undo --exclusive. No CPU is ever shared", |job, _| {
        set(&mut job.shape().exclusive, false)
    }),
    opt("-C --constraint=FEATURES", "Node features, such as a&b or a|b", |job, text| {
        set(&mut job.shape().constraint, given(text).map(|text| text.parse().map(Box::new)).transpose()?)
    }),
    opt("-w --nodelist=HOSTS", "Include these nodes; a value with a / names a file of them", |job, text| {
        set(&mut job.shape().required_nodes, hosts(text)?.into())
    }),
    opt("-F --nodefile=FILE", "Include the nodes listed in this file", |job, path| {
        set(&mut job.shape().required_nodes, hosts_in_file(path)?.into())
    }),
    opt("-x --exclude=HOSTS", "Avoid these nodes", |job, text| {
        set(&mut job.shape().excluded_nodes, hosts(text)?.into())
    }),
    opt("-L --licenses=NAME[:N],...", "Licences", |job, text| {
        set(&mut job.shape().licenses, parse_licenses(text)?.into())
    }),
    opt("-m --distribution=METHOD", "How srun lays tasks over nodes: block or cyclic", |job, text| {
        match text.split([':', ',']).next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "block" | "cyclic" | "*" => _ = job.pass("SLURM_DISTRIBUTION", text),
            _ => return Err(TextError::expected(text, "supported; use block or cyclic")),
        }
        Ok(())
    }),
    opt("--reservation=LIST", "Run in one of these reservations", |job, text| {
        set(&mut job.spec().reservations, names(text))
    }),
    opt("--any-reservation", "Run in any reservation that admits the job, or outside", |job, _| {
        set(&mut job.spec().any_reservation, true)
    }),
    opt("-d --dependency=LIST", "Wait for jobs, such as afterok:12:13 or singleton", |job, text| {
        set(&mut job.draft.dependency, text.parse()?)
    }),
    opt("--kill-on-invalid-dep=yes|no", "Cancel the job once its dependency cannot be met", |job, text| {
        set(&mut job.spec().kill_on_invalid_dependency, Some(parse_yes_no(text)?))
    }),
    opt("-b --begin=TIME", "Start no sooner, such as 16:00 or now+1hour", |job, text| {
        set(&mut job.draft.begin, Some(parse_time(text)?))
    }),
    opt("--deadline=TIME", "Give up once the job cannot end by then", |job, text| {
        set(&mut job.draft.deadline, Some(parse_time(text)?))
    }),
    opt("-H --hold", "Submit the job held, until scontrol release", |job, _| set(&mut job.draft.hold, true)),
    opt("--nice[=N]", "Lower the priority by N, or by 100", |job, text| {
        let nice = if text.is_empty() { Ok(100) } else { text.parse() };
        set(&mut job.spec().nice, nice.map_err(|_| TextError::expected(text, "a whole number"))?)
    }),
    opt("--priority=N|TOP", "Set the priority (operators only)", |job, text| {
        let priority = if text.eq_ignore_ascii_case("TOP") { u32::MAX - 2 } else { parse_number(text)? };
        set(&mut job.spec().priority, Some(priority))
    }),
    opt("--signal=[B:]SIGNAL[@SECONDS]", "Warn the steps, or with B: the script, before the end", |job, text| {
        set(&mut job.spec().warning, Some(text.parse()?))
    }),
    opt("-k --no-kill[=off]", "Carry on when a node other than the first fails", |job, text| {
        set(&mut job.spec().no_kill, text.is_empty() || parse_yes_no(text)?)
    }),
    opt("-D --chdir=DIRECTORY", "Run in this directory", |job, text| set(&mut job.chdir, given(text))),
    opt("--mail-type=LIST", "Send mail at BEGIN, END, FAIL, REQUEUE, TIME_LIMIT or ALL", |job, text| {
        let events: MailEvents = text.parse()?;
        let earlier = if events.is_empty() { events } else { job.spec().mail_events };
        set(&mut job.spec().mail_events, earlier | events)
    }),
    opt("--mail-user=ADDRESS", "Send mail here", |job, text| set(&mut job.spec().mail_user, given(text))),
    opt("--comment=TEXT", "Attach a comment", |job, text| set(&mut job.spec().comment, given(text))),
    opt("--wckey=KEY", "Attach a workload key", |job, text| set(&mut job.spec().wckey, given(text))),
    opt("-M --clusters --cluster=NAME", "This cluster's name, or all", |job, text| set(&mut job.clusters, given(text))),
    opt("-Q --quiet", "Print errors only", |job, _| set(&mut job.quiet, true)),
    opt("-v --verbose", "Accepted; use berth why for details", no_effect),
    opt("--wait-all-nodes=0|1", "Accepted; allocated nodes are always up", |_, text| parse_yes_no(text).map(drop)),
    opt("--acctg-freq=SECONDS", "Accepted; usage is exact, not sampled", no_effect),
    opt("--gpu-bind=none", "Accepted; GPUs are not matched to CPUs", |_, text| only("none", text)),
    opt("--gres-flags=disable-binding", "Accepted, for the same reason", |_, text| only("disable-binding", text)),
    opt("--mem-bind=none", "Accepted; memory is not bound to NUMA nodes", |_, text| only("none", text)),
    unsupported("--contiguous", NO_TOPOLOGY),
    unsupported("--switches=N", NO_TOPOLOGY),
    unsupported("--network=TYPE", NO_TOPOLOGY),
    unsupported("-B --extra-node-info=S:C:T", NO_GEOMETRY),
    unsupported("--sockets-per-node=N", NO_GEOMETRY),
    unsupported("--cores-per-socket=N", NO_GEOMETRY),
    unsupported("--gpus-per-socket=N", "use --gpus-per-node"),
    unsupported("-S --core-spec=N", "no cores are set aside for the system"),
    unsupported("--thread-spec=N", "no threads are set aside for the system"),
    unsupported("-O --overcommit", "a job gets a CPU for each task; ask for fewer tasks"),
    unsupported("--spread-job", "use --nodes and --ntasks-per-node"),
    unsupported("--use-min-nodes", "give --nodes one number"),
    unsupported("--prefer=FEATURES", "use --constraint"),
    unsupported("--cpu-freq=RATE", NO_FREQUENCY),
    unsupported("--gpu-freq=RATE", NO_FREQUENCY),
    unsupported("--power=FLAGS", NO_FREQUENCY),
    unsupported("--bb=SPEC", NO_BUFFERS),
    unsupported("--bbf=FILE", NO_BUFFERS),
    unsupported("--uid=USER", NO_IMPERSONATION),
    unsupported("--gid=GROUP", NO_IMPERSONATION),
    unsupported("--reboot", "nodes are not rebooted for jobs"),
    unsupported("--delay-boot=MINUTES", "nodes are not rebooted for jobs"),
    unsupported("--container=BUNDLE", "start the container from the job's script"),
    unsupported("--mcs-label=LABEL", "there are no MCS labels; use --exclusive"),
    unsupported("--cluster-constraint=FEATURES", "there are no federations"),
    unsupported("--profile=TYPE", "there are no profiling plug-ins"),
    unsupported("--propagate[=LIMITS]", "resource limits come from the node's agent; call ulimit in the script"),
];

impl JobOptions {
    fn spec(&mut self) -> &mut JobSpec {
        &mut self.draft.spec
    }

    fn shape(&mut self) -> &mut Shape {
        &mut self.draft.spec.shape
    }

    /// An option overrides its own earlier value, but not what another has asked for.
    fn ask_whole_cores(&mut self, option: &'static str, whole: bool) -> TextResult<()> {
        self.whole_cores.insert(option, whole);
        set(&mut self.draft.spec.shape.whole_cores, self.whole_cores.values().any(|&whole| whole))
    }

    fn pass(&mut self, variable: &'static str, value: &str) -> &mut JobOptions {
        self.variables.insert(variable, value.into());
        self
    }
}

fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

fn names(text: &str) -> Vec<String> {
    comma_list(text).map(String::from).collect()
}

fn positive(text: &str) -> TextResult<Option<u32>> {
    let count = parse_count(text).ok().filter(|&count| count > 0);
    count.map(Some).ok_or_else(|| TextError::expected(text, "a whole number from 1 up"))
}

fn only(supported: &str, text: &str) -> TextResult<()> {
    let refusal = || TextError::expected(text, &format!("supported; only {supported} is"));
    text.eq_ignore_ascii_case(supported).then_some(()).ok_or_else(refusal)
}

/// Zero is none.
pub fn time_min(text: &str) -> TextResult<Option<Span>> {
    Ok(Some(time::parse_minutes(text)?).filter(|&span| span > Span::ZERO))
}

/// Zero is all of the node's.
pub fn memory_per_cpu(text: &str) -> TextResult<Memory> {
    parse_megabytes(text).map(|size| if size == 0 { Memory::PerNode(0) } else { Memory::PerCpu(size) })
}

pub fn one_gres(text: &str) -> TextResult<Option<GpuGroup>> {
    parse_gres(text)?
        .into_iter()
        .at_most_one()
        .map_err(|_| TextError::expected(text, "supported; a job takes one type of GPU"))
}

fn hosts(text: &str) -> TextResult<Vec<String>> {
    if text.contains('/') { hosts_in_file(text) } else { hostlist::expand(text).map(distinct) }
}

fn hosts_in_file(path: &str) -> TextResult<Vec<String>> {
    host_file::read(path).map(distinct)
}

fn distinct(names: Vec<String>) -> Vec<String> {
    names.into_iter().unique().collect()
}
