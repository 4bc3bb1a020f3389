//! The keys that apply to the whole cluster, and that Berth uses.

use itertools::Itertools;
use jiff::tz::TimeZone;

use super::absent::TUNING;
use super::finding::Verdict;
use super::key::{Applied, Key, is_switched_off, unsupported};
use super::policy;
use super::value::{
    absolute_path, duration, has_word, name, number, optional, positive, seconds, store, store_memory, words, yes_or_no,
};
use crate::text::resources::parse_licenses;
use crate::text::time::parse_minutes;
use crate::{ClusterConfig, JobId, Memory, Partition, PreemptBy, PrivateData, Span};

pub(super) struct Settings {
    pub config: ClusterConfig,
    /// What partitions start from.
    pub partition: Partition,
}

pub(super) const KEYS: &[Key<Settings>] = &[
    Key::used("ClusterName", |s: &mut Settings, v| store(&mut s.config.cluster_name, name(v).map(str::to_lowercase)))
        .shown(|c| c.cluster_name.clone()),
    Key::used("TimeZone", |s: &mut Settings, v| store(&mut s.config.time_zone, time_zone(v)))
        .shown(|c| c.time_zone.clone()),
    Key::used("SlurmUser", |s: &mut Settings, v| store(&mut s.config.admin_user, Ok(optional(v))))
        .shown(|c| c.admin_user.as_deref().unwrap_or("root").into()),
    Key::used("MaxNodeCount", |s: &mut Settings, v| store(&mut s.config.max_node_count, number(v)))
        .shown(|c| (c.max_node_count as usize).max(c.nodes.len()).to_string()),
    Key::used("Licenses", |s: &mut Settings, v| {
        store(
            &mut s.config.licenses,
            optional(v).map_or(Ok(Vec::new()), |v| parse_licenses(&v).map_err(|error| error.0)),
        )
    })
    .shown(|c| listed(&c.licenses)),
    Key::used("PrivateData", |s: &mut Settings, v| store(&mut s.config.private_data, private_data(v))).shown(|c| {
        let names = c.private_data.iter_names().map(|(name, _)| name.to_lowercase()).join(",");
        if names.is_empty() { "none".into() } else { names }
    }),
    // Resources
    Key::judged("SelectType", select_type)
        .shown(|c| if c.whole_nodes { "select/linear" } else { "select/cons_tres" }.into()),
    Key::judged("SelectTypeParameters", select_parameters).shown(|c| {
        let (unit, memory) =
            (if c.whole_cores { "CORE" } else { "CPU" }, if c.agent.schedule_memory { "_MEMORY" } else { "" });
        format!("CR_{unit}{memory}")
    }),
    Key::judged("GresTypes", |_: &mut Settings, v| match words(v).find(|kind| !kind.eq_ignore_ascii_case("gpu")) {
        Some(other) => Ok(unsupported(&format!("jobs that ask for {other:?} are refused; only GPUs are scheduled"))),
        None => Ok(Verdict::Used),
    })
    .shown(|c| listed(c.nodes.iter().any(|node| !node.gpus.is_empty()).then_some("gpu"))),
    Key::used("DefMemPerCPU", |s: &mut Settings, v| store_memory(&mut s.config.default_memory, v, Memory::PerCpu))
        .shown(|c| megabytes(c.default_memory, Memory::PerCpu)),
    Key::used("DefMemPerNode", |s: &mut Settings, v| store_memory(&mut s.config.default_memory, v, Memory::PerNode))
        .shown(|c| megabytes(c.default_memory, Memory::PerNode)),
    Key::used("DefMemPerGPU", |s: &mut Settings, v| store_memory(&mut s.config.default_memory, v, Memory::PerGpu))
        .shown(|c| megabytes(c.default_memory, Memory::PerGpu)),
    Key::used("MaxMemPerCPU", |s: &mut Settings, v| store_memory(&mut s.config.max_memory, v, Memory::PerCpu))
        .shown(|c| megabytes(c.max_memory, Memory::PerCpu)),
    Key::used("MaxMemPerNode", |s: &mut Settings, v| store_memory(&mut s.config.max_memory, v, Memory::PerNode))
        .shown(|c| megabytes(c.max_memory, Memory::PerNode)),
    Key::used("DefCpuPerGPU", |s, v| store(&mut s.partition.default_cpus_per_gpu, positive(v).map(Some))),
    Key::used("DisableRootJobs", |s, v| store(&mut s.partition.disable_root_jobs, yes_or_no(v))),
    Key::used("EnforcePartLimits", |s: &mut Settings, v| {
        let enforce = if has_word(v, "ALL") || has_word(v, "ANY") { Ok(true) } else { yes_or_no(v) };
        store(&mut s.config.enforce_partition_limits, enforce)
    })
    .shown(|c| if c.enforce_partition_limits { "ALL" } else { "NO" }.into()),
    // Jobs
    Key::used("FirstJobId", |s: &mut Settings, v| {
        store(&mut s.config.first_job_id, positive(v).map(|id| JobId(id.into())))
    })
    .shown(|c| c.first_job_id.to_string()),
    Key::used("MaxArraySize", |s: &mut Settings, v| store(&mut s.config.max_array_size, number(v)))
        .shown(|c| c.max_array_size.to_string()),
    Key::used("MaxJobCount", |s: &mut Settings, v| store(&mut s.config.max_job_count, positive(v)))
        .shown(|c| c.max_job_count.to_string()),
    Key::used("MinJobAge", |s: &mut Settings, v| store(&mut s.config.min_job_age, seconds(v).map(zero_is_never)))
        .shown(|c| timeout(c.min_job_age)),
    Key::used("HistoryRetention", |s: &mut Settings, v| store(&mut s.config.history_retention, duration(v)))
        .shown(|c| in_minutes(c.history_retention)),
    Key::used("JobRequeue", |s: &mut Settings, v| store(&mut s.config.job_requeue, yes_or_no(v)))
        .shown(|c| u8::from(c.job_requeue).to_string()),
    Key::used("MaxBatchRequeue", |s: &mut Settings, v| store(&mut s.config.max_requeues, number(v)))
        .shown(|c| c.max_requeues.to_string()),
    Key::judged("DependencyParameters", |s: &mut Settings, v| {
        one_flag(&mut s.config.kill_invalid_dependents, "kill_invalid_depend", v)
    })
    .shown(|c| listed(c.kill_invalid_dependents.then_some("kill_invalid_depend"))),
    Key::judged("SchedulerType", |_: &mut Settings, v| match v.to_ascii_lowercase().as_str() {
        "sched/backfill" => Ok(Verdict::Used),
        _ => Ok(unsupported("Berth always backfills")),
    })
    .shown(|_| "sched/backfill".into()),
    Key::judged("SchedulerParameters", scheduler_parameters).shown(|c| format!("bf_max_job_test={}", c.plan_depth)),
    Key::used("CompleteWait", |s: &mut Settings, v| store(&mut s.config.complete_wait, seconds(v)))
        .shown(|c| in_seconds(c.complete_wait)),
    Key::used("MailProg", |s: &mut Settings, v| store(&mut s.config.mail_program, absolute_path(v)))
        .shown(|c| listed(&c.mail_program)),
    Key::judged("MpiDefault", |s: &mut Settings, v| {
        if !is_switched_off(v) && !v.eq_ignore_ascii_case("pmi2") {
            return Ok(unsupported("srun serves MPICH's PMI; start Open MPI programs with mpirun"));
        }
        s.config.agent.default_mpi = (!is_switched_off(v)).then(|| v.to_lowercase());
        Ok(Verdict::Used)
    })
    .shown(|c| c.agent.default_mpi.as_deref().unwrap_or("none").into()),
    // Reservations
    Key::used("ResvGuard", |s: &mut Settings, v| store(&mut s.config.reservation_guard, seconds(v).map(Some)))
        .shown(|c| in_seconds(c.guard())),
    Key::used("ResvOverRun", |s: &mut Settings, v| {
        store(&mut s.config.reservation_overrun, parse_minutes(v).map_err(|error| error.0))
    })
    .shown(|c| in_minutes(c.reservation_overrun)),
    Key::used("ResvProlog", |s: &mut Settings, v| store(&mut s.config.reservation_prolog, absolute_path(v)))
        .shown(|c| listed(&c.reservation_prolog)),
    Key::used("ResvEpilog", |s: &mut Settings, v| store(&mut s.config.reservation_epilog, absolute_path(v)))
        .shown(|c| listed(&c.reservation_epilog)),
    // Compute hosts
    Key::used("Prolog", |s: &mut Settings, v| add_hook(&mut s.config.agent.prolog, v))
        .shown(|c| listed(&c.agent.prolog)),
    Key::used("Epilog", |s: &mut Settings, v| add_hook(&mut s.config.agent.epilog, v))
        .shown(|c| listed(&c.agent.epilog)),
    Key::used("TaskProlog", |s: &mut Settings, v| store(&mut s.config.agent.task_prolog, absolute_path(v)))
        .shown(|c| listed(&c.agent.task_prolog)),
    Key::used("TaskEpilog", |s: &mut Settings, v| store(&mut s.config.agent.task_epilog, absolute_path(v)))
        .shown(|c| listed(&c.agent.task_epilog)),
    Key::used("PrologEpilogTimeout", |s: &mut Settings, v| {
        store(&mut s.config.agent.hook_timeout, seconds(v).map(zero_is_never))
    })
    .shown(|c| timeout(c.agent.hook_timeout)),
    Key::used("EpilogBlocks", |s: &mut Settings, v| {
        store(&mut s.config.agent.epilog_blocks, v.parse().map_err(|_| format!("{v:?} is none of job, user and node")))
    })
    .shown(|c| c.agent.epilog_blocks.to_string()),
    Key::used("KillWait", |s: &mut Settings, v| store(&mut s.config.agent.kill_wait, seconds(v)))
        .shown(|c| in_seconds(c.agent.kill_wait)),
    Key::used("UnkillableStepTimeout", |s: &mut Settings, v| store(&mut s.config.agent.unkillable_timeout, seconds(v)))
        .shown(|c| in_seconds(c.agent.unkillable_timeout)),
    Key::used("HealthCheckProgram", |s: &mut Settings, v| {
        store(&mut s.config.agent.health_check_program, absolute_path(v))
    })
    .shown(|c| listed(&c.agent.health_check_program)),
    Key::used("HealthCheckInterval", |s: &mut Settings, v| {
        store(&mut s.config.agent.health_check_interval, seconds(v))
    })
    .shown(|c| in_seconds(c.agent.health_check_interval)),
    Key::judged("HealthCheckNodeState", |_, v| match words(v).all(|word| has_word("ANY,CYCLE", word)) {
        true => Ok(Verdict::Used),
        false => Ok(unsupported("the check runs in every node state")),
    }),
    Key::used("SlurmdTimeout", |s: &mut Settings, v| store(&mut s.config.agent_timeout, seconds(v).map(zero_is_never)))
        .shown(|c| timeout(c.agent_timeout)),
    Key::used("ReturnToService", |s: &mut Settings, v| {
        let level = number(v).ok().filter(|&level| level <= 2);
        store(&mut s.config.return_to_service, level.ok_or_else(|| format!("{v:?} is none of 0, 1 and 2")))
    })
    .shown(|c| c.return_to_service.to_string()),
    Key::judged("SlurmdParameters", |s: &mut Settings, v| {
        one_flag(&mut s.config.agent.pretend_resources, "config_overrides", v)
    })
    .shown(|c| listed(c.agent.pretend_resources.then_some("config_overrides"))),
    Key::judged("FastSchedule", |s, v| {
        s.config.agent.pretend_resources |= v == "2";
        Ok(if v == "2" { Verdict::Used } else { Verdict::NotNeeded("retired from Slurm") })
    }),
    // Sharing policy
    Key::judged("AccountingStorageEnforce", |s: &mut Settings, v| policy::enforce(&mut s.config.policy, v))
        .shown(|c| policy::show_enforce(&c.policy)),
    Key::used("PriorityType", |s: &mut Settings, v| store(&mut s.config.policy.multifactor, policy::priority_type(v)))
        .shown(|c| if c.policy.multifactor { "priority/multifactor" } else { "priority/basic" }.into()),
    Key::used("PriorityWeightAge", |s: &mut Settings, v| store(&mut s.config.policy.weights.age, number(v)))
        .shown(|c| c.policy.weights.age.to_string()),
    Key::used("PriorityWeightFairshare", |s: &mut Settings, v| {
        store(&mut s.config.policy.weights.fair_share, number(v))
    })
    .shown(|c| c.policy.weights.fair_share.to_string()),
    Key::used("PriorityWeightJobSize", |s: &mut Settings, v| store(&mut s.config.policy.weights.size, number(v)))
        .shown(|c| c.policy.weights.size.to_string()),
    Key::used("PriorityWeightPartition", |s: &mut Settings, v| {
        store(&mut s.config.policy.weights.partition, number(v))
    })
    .shown(|c| c.policy.weights.partition.to_string()),
    Key::used("PriorityWeightQOS", |s: &mut Settings, v| store(&mut s.config.policy.weights.qos, number(v)))
        .shown(|c| c.policy.weights.qos.to_string()),
    Key::used("PriorityWeightShort", |s: &mut Settings, v| store(&mut s.config.policy.weights.short, number(v)))
        .shown(|c| c.policy.weights.short.to_string()),
    Key::used("PriorityCalcPeriod", |s: &mut Settings, v| store(&mut s.config.policy.refresh_period, duration(v)))
        .shown(|c| in_minutes(c.policy.refresh_period)),
    Key::used("PriorityDecayHalfLife", |s: &mut Settings, v| store(&mut s.config.policy.half_life, duration(v)))
        .shown(|c| in_minutes(c.policy.half_life)),
    Key::used("PriorityMaxAge", |s: &mut Settings, v| store(&mut s.config.policy.max_age, duration(v)))
        .shown(|c| in_minutes(c.policy.max_age)),
    Key::used("PriorityLeadAge", |s: &mut Settings, v| store(&mut s.config.policy.lead_age, duration(v)))
        .shown(|c| in_minutes(c.policy.lead_age)),
    Key::used("PriorityFavorSmall", |s: &mut Settings, v| store(&mut s.config.policy.favor_small, yes_or_no(v)))
        .shown(|c| if c.policy.favor_small { "Yes" } else { "No" }.into()),
    Key::judged("PriorityFlags", |_, v| policy::priority_flags(v)),
    Key::unsupported("PriorityWeightAssoc PriorityWeightTRES", "priorities have no such term"),
    Key::unsupported("PriorityUsageResetPeriod", "usage only decays, unless sacctmgr sets RawUsage=0"),
    Key::not_needed("FairShareDampeningFactor", "Fair Tree does not use it"),
    Key::used("PreemptType", |s: &mut Settings, v| store(&mut s.config.policy.preempt_by, policy::preempt_type(v)))
        .shown(|c| match c.policy.preempt_by {
            None => "preempt/none".into(),
            Some(PreemptBy::Qos) => "preempt/qos".into(),
            Some(PreemptBy::PartitionTier) => "preempt/partition_prio".into(),
        }),
    Key::judged("PreemptMode", |s: &mut Settings, v| policy::preempt_mode(&mut s.config.policy.preempt_mode, v))
        .shown(|c| c.policy.preempt_mode.to_string()),
    Key::restricting("PreemptExemptTime", "a job can be preempted as soon as it starts"),
    Key::unsupported("PreemptParameters", "the jobs of lowest priority are preempted first"),
    Key::used("JobSubmitProgram", |s: &mut Settings, v| store(&mut s.config.policy.submit_program, absolute_path(v)))
        .shown(|c| listed(&c.policy.submit_program)),
    Key::used("JobSubmitTimeout", |s: &mut Settings, v| {
        store(&mut s.config.policy.submit_timeout, positive(v).map(|count| Span::seconds(count.into())))
    })
    .shown(|c| in_seconds(c.policy.submit_timeout)),
    Key::restricting("JobSubmitPlugins", "only JobSubmitProgram filters submissions"),
];

fn time_zone(text: &str) -> Result<String, String> {
    match TimeZone::get(text).as_ref().map(TimeZone::iana_name) {
        Ok(Some(name)) => Ok(name.into()),
        _ => Err(format!("{text:?} is not a time zone; use a name such as Europe/Stockholm")),
    }
}

fn private_data(text: &str) -> Result<PrivateData, String> {
    let flag = |word: &str| {
        let upper = word.to_uppercase();
        let flag = PrivateData::from_name(&upper).or_else(|| PrivateData::from_name(&format!("{upper}S")));
        flag.or((upper == "ALL").then(PrivateData::all)).ok_or_else(|| {
            let known = PrivateData::all().iter_names().map(|(name, _)| name.to_lowercase()).join(", ");
            format!("{word:?} is none of {known}")
        })
    };
    words(text).filter(|word| !has_word("cloud,none", word)).map(flag).collect()
}

fn select_type(settings: &mut Settings, text: &str) -> Applied {
    settings.config.whole_nodes = match text.to_ascii_lowercase().trim_start_matches("select/") {
        "linear" => true,
        "cons_tres" | "cons_res" | "cray_aries" | "cray" => false,
        _ => return Err(format!("{text:?} is none of select/cons_tres, select/cons_res and select/linear")),
    };
    Ok(Verdict::Used)
}

fn select_parameters(settings: &mut Settings, text: &str) -> Applied {
    const HONOURED: &str = "CR_CPU,CR_CPU_Memory,CR_Core,CR_Core_Memory,CR_Memory,NONE";
    const OTHERS: &str = "CR_Socket,CR_Socket_Memory,CR_Board,CR_Board_Memory,CR_ONE_TASK_PER_CORE,CR_LLN,LLN,\
        CR_Pack_Nodes,PACK_NODES,CR_CORE_DEFAULT_DIST_BLOCK,OTHER_CONS_RES,OTHER_CONS_TRES,NHC_NO,NHC_NO_STEPS,\
        NHC_ABSOLUTELY_NO,LL_SHARED_GRES,MULTIPLE_SHARING_GRES_PJ,ENFORCE_BINDING_GRES,ONE_TASK_PER_SHARING_GRES";
    if let Some(word) = words(text).find(|word| !has_word(HONOURED, word) && !has_word(OTHERS, word)) {
        return Err(format!("{word:?} is unknown; CR_Core_Memory schedules CPUs and memory, and CR_Core only CPUs"));
    }
    settings.config.agent.schedule_memory = text.to_ascii_lowercase().contains("_memory");
    settings.config.whole_cores =
        words(text).any(|word| has_word("CR_Core,CR_Core_Memory,CR_Socket,CR_Socket_Memory", word));
    Ok(match words(text).find(|word| has_word(OTHERS, word)) {
        Some(word) => unsupported(&format!("{word} has no effect on which cores a job gets")),
        None => Verdict::Used,
    })
}

fn scheduler_parameters(settings: &mut Settings, text: &str) -> Applied {
    const NOT_TUNING: &str = "max_array_tasks,max_script_size,max_submit_line_size,nohold_on_prolog_fail,\
                              requeue_on_resume_failure,assoc_limit_stop,default_gbytes,no_env_cache,enable_user_top";
    let (mut verdict, mut lacking) = (Verdict::NotNeeded(TUNING), None);
    for word in words(&text.to_ascii_lowercase()) {
        match word.split_once('=').unwrap_or((word, "")) {
            ("bf_max_job_test" | "max_job_bf", depth) => settings.config.plan_depth = positive(depth)?,
            ("kill_invalid_depend", _) => settings.config.kill_invalid_dependents = true,
            (name, _) => {
                lacking = lacking
                    .or_else(|| has_word(NOT_TUNING, name).then(|| unsupported(&format!("{name} has no effect"))));
                continue;
            }
        }
        verdict = Verdict::Used;
    }
    Ok(lacking.unwrap_or(verdict))
}

/// A list of parameters of which Berth has one. An older key may have set the same flag.
fn one_flag(flag: &mut bool, name: &str, text: &str) -> Applied {
    *flag |= has_word(text, name);
    let other = words(text).find(|word| !word.eq_ignore_ascii_case(name));
    Ok(other.map_or(Verdict::Used, |word| unsupported(&format!("{word} has no effect"))))
}

/// Several lines name several hooks.
fn add_hook(hooks: &mut Vec<String>, text: &str) -> Result<(), String> {
    let hook = absolute_path(text)?.filter(|hook| !hooks.contains(hook));
    hooks.extend(hook);
    Ok(())
}

fn zero_is_never(span: Span) -> Span {
    if span == Span::ZERO { Span::UNLIMITED } else { span }
}

fn timeout(span: Span) -> String {
    in_seconds(if span == Span::UNLIMITED { Span::ZERO } else { span })
}

fn in_seconds(span: Span) -> String {
    if span == Span::UNLIMITED { "UNLIMITED".into() } else { format!("{} sec", span.as_seconds()) }
}

fn in_minutes(span: Span) -> String {
    if span == Span::UNLIMITED { "UNLIMITED".into() } else { format!("{} min", span.as_seconds() / 60) }
}

fn listed(items: impl IntoIterator<Item: std::fmt::Display>) -> String {
    let text = items.into_iter().join(",");
    if text.is_empty() { "(null)".into() } else { text }
}

fn megabytes(memory: Option<Memory>, per: fn(u64) -> Memory) -> String {
    match memory {
        Some(Memory::PerNode(size) | Memory::PerCpu(size) | Memory::PerGpu(size)) if memory == Some(per(size)) => {
            size.to_string()
        }
        _ => "UNLIMITED".into(),
    }
}
