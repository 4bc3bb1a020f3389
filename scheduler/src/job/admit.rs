//! The checks that a job passes at submission, and again after an update.

use std::cell::Cell;
use std::sync::Arc;

use berth_model::text::time::duration;
use berth_model::{
    Identity, Job, JobSpec, MAX_TEXT_BYTES, Memory, NodeSet, Partition, PartitionState, Reason, Refusal, RefusalCode,
    ReservationFlags, Span, Time,
};
use itertools::Itertools;

use crate::ledger::Ledger;
use crate::placement::{self, Scene, Sizing};
use crate::timeline::{Bookings, Entry};
use crate::{State, access, policy};

/// Fills in the defaults and checks the job. Returns what its owner should be told.
pub fn admit(ledger: &Ledger, caller: &Identity, job: &mut Job) -> Result<Vec<String>, Refusal> {
    let state = &ledger.state;
    fill_defaults(state, job)?;
    check_names(state, job)?;
    if job.spec.nice < 0 && !access::is_operator(state, caller) {
        return Err(RefusalCode::InvalidNice.because("only operators may give a negative --nice"));
    }
    let mut warnings = check_partitions(state, job)?;
    warnings.extend(policy::limits::admit(state, job)?);
    check_times(ledger, job)?;
    warnings.extend(check_reservations(ledger, job)?);
    check_shape(ledger, job)?;
    Ok(warnings)
}

/// For a finished job that is to run again. A reservation that has gone holds it instead.
pub fn readmit(state: &State, job: &mut Job) -> Result<(), Refusal> {
    check_room_in_queue(state)?;
    fill_defaults(state, job)?;
    check_partitions(state, job).map(drop)
}

pub fn check_room_in_queue(state: &State) -> Result<(), Refusal> {
    let jobs = state.unfinished_jobs;
    if jobs >= state.config().max_job_count as usize {
        return Err(RefusalCode::LimitReached.because(format!(
            "the cluster has {jobs} unfinished jobs, and MaxJobCount allows no more; an array counts as one"
        )));
    }
    Ok(())
}

fn fill_defaults(state: &State, job: &mut Job) -> Result<(), Refusal> {
    let (config, spec) = (state.config(), Arc::make_mut(&mut job.spec));
    if spec.partitions.is_empty() {
        // A reservation that was made in a partition brings its jobs there.
        let reserved =
            spec.reservations.first().and_then(|name| state.reservation_named(name)?.demand.partition.clone());
        let default = reserved.or_else(|| Some(config.default_partition()?.name.clone()));
        spec.partitions
            .push(default.ok_or_else(|| RefusalCode::NoDefaultPartition.because("name a partition with -p"))?);
    }
    if let Some(unknown) = spec.partitions.iter().find(|name| config.partition(name).is_none()) {
        return Err(RefusalCode::InvalidPartition.because(format!("invalid partition specified: {unknown}")));
    }
    let shape = &mut spec.shape;
    // Where the job's partitions disagree, the defaults are left to the one that it is placed in.
    let partitions = spec.partitions.iter().filter_map(|name| config.partition(name));
    if let Ok(defaults) =
        partitions.map(|partition| placement::with_defaults(config, partition, shape)).all_equal_value()
    {
        (shape.memory, shape.cpus_per_gpu) = defaults;
    }
    shape.required_nodes = shape.required_nodes.drain(..).unique().collect();
    policy::settle_account(state, job)
}

fn check_names(state: &State, job: &Job) -> Result<(), Refusal> {
    let shape = &job.spec.shape;
    if let Some(name) =
        shape.required_nodes.iter().chain(&shape.excluded_nodes).find(|name| state.node_named(name).is_none())
    {
        return Err(RefusalCode::InvalidNode.because(format!("there is no node {name:?}")));
    }
    if let Some(feature) =
        shape.constraint.as_ref().and_then(|constraint| state.inventory().unknown_feature(constraint))
    {
        return Err(RefusalCode::InvalidFeature.because(format!("no node has the feature {feature:?}")));
    }
    if let Some((_, wanted)) = &shape.gpus {
        let mut groups = state.present_nodes().flat_map(|node| &node.def.gpus);
        if !groups.any(|group| placement::gpu_kind_matches(&wanted.kind, group)) {
            let kind = wanted.kind.as_ref().map(|kind| format!(" of type {kind:?}")).unwrap_or_default();
            return Err(RefusalCode::InvalidGres.because(format!("no node has GPUs{kind}")));
        }
    }
    crate::reservation::check_licenses(state, &shape.licenses)
}

/// A job passes if one of its partitions takes it, and keeps only those that do.
fn check_partitions(state: &State, job: &mut Job) -> Result<Vec<String>, Refusal> {
    let partitions = job.spec.partitions.iter().unique().filter_map(|name| state.config().partition(name));
    let (open, mut refusals): (Vec<&Partition>, Vec<Refusal>) =
        partitions.map(|partition| check_partition(state, job, partition).map(|()| partition)).partition_result();
    if open.is_empty() {
        return Err(refusals.swap_remove(0));
    }
    let exceeded: Option<Vec<Refusal>> = open.iter().map(|partition| exceeded_limit(state, job, partition)).collect();
    Arc::make_mut(&mut job.spec).partitions = open.iter().map(|partition| partition.name.clone()).collect();
    match exceeded.and_then(|refusals| refusals.into_iter().next()) {
        Some(refusal) if state.config().enforce_partition_limits => Err(refusal),
        Some(refusal) => Ok(vec![format!("{}; it waits until that changes", refusal.detail)]),
        None => Ok(Vec::new()),
    }
}

fn check_partition(state: &State, job: &Job, partition: &Partition) -> Result<(), Refusal> {
    let name = &partition.name;
    let is_there = state.job(job.id).is_some_and(|old| old.is_pending() && old.spec.partitions.contains(name));
    if matches!(partition.state, PartitionState::Drain | PartitionState::Inactive) && !is_there {
        return Err(RefusalCode::PartitionClosed.because(format!("partition {name:?} is in state {}", partition.state)));
    }
    access::check_partition_access(state, partition, job)?;
    if let Some(qos) = partition.qos.as_ref().filter(|qos| !state.accounts.qos.contains_key(*qos)) {
        return Err(RefusalCode::InvalidQos.because(format!(
            "partition {name:?} has QOS={qos}, which does not exist; an administrator can run `sacctmgr add qos {qos}`"
        )));
    }
    if partition.requires_reservation && job.spec.reservations.is_empty() && !job.spec.any_reservation {
        return Err(RefusalCode::InvalidReservation
            .because(format!("partition {name:?} has ReqResv=YES; name one with --reservation")));
    }
    let (sizing, all_of_a_node) = (Sizing::of(state, job), job.spec.shape.memory == Some(Memory::PerNode(0)));
    let rule = match placement::memory_ceiling(state.config(), partition) {
        Some(Memory::PerNode(most)) if all_of_a_node || sizing.least_memory_on_fullest_node() > most => {
            format!("{most} MB for each node; ask for less memory, or for more nodes")
        }
        Some(Memory::PerCpu(most)) if all_of_a_node && !job.spec.shape.exclusive => {
            format!("{most} MB for each CPU; --mem=0 needs --exclusive")
        }
        _ => return Ok(()),
    };
    Err(RefusalCode::MemoryLimit.because(format!("partition {name:?} allows {rule}")))
}

fn exceeded_limit(state: &State, job: &Job, partition: &Partition) -> Option<Refusal> {
    let name = &partition.name;
    Some(match placement::partition_limit_exceeded(job, &Sizing::of(state, job), partition)? {
        Reason::PartitionTimeLimit => RefusalCode::InvalidTimeLimit.because(format!(
            "the job asks for more time than the {} that partition {name:?} allows",
            duration(partition.max_time)
        )),
        _ => {
            let most = partition.max_nodes.map_or("any number of".into(), |most| most.to_string());
            RefusalCode::InvalidNodeCount
                .because(format!("partition {name:?} takes jobs of {} to {most} nodes", partition.min_nodes.max(1)))
        }
    })
}

fn check_times(ledger: &Ledger, job: &Job) -> Result<(), Refusal> {
    let JobSpec { time_min, time_limit, .. } = *job.spec;
    if let (Some(least), Some(limit)) = (time_min, time_limit)
        && least > limit
    {
        return Err(RefusalCode::InvalidTimeLimit.because(format!(
            "--time-min={} is longer than --time={}",
            duration(least),
            duration(limit)
        )));
    }
    let least = placement::least_time(job);
    match job.deadline.filter(|&deadline| deadline < ledger.now.max(job.begin) + least) {
        Some(deadline) => Err(RefusalCode::InvalidTimeLimit.because(format!(
            "the job needs {}, and cannot have that before its deadline, {}",
            duration(least),
            ledger.state.show(deadline)
        ))),
        None => Ok(()),
    }
}

fn check_reservations(ledger: &Ledger, job: &Job) -> Result<Vec<String>, Refusal> {
    let (state, mut outcomes) = (&ledger.state, Vec::new());
    for name in &job.spec.reservations {
        let entry = state.reservation_named(name).and_then(|reservation| ledger.calendar.entry(reservation.id));
        let entry = entry
            .ok_or_else(|| RefusalCode::InvalidReservation.because(format!("there is no reservation {name:?}")))?;
        if entry.schedule.is_floating() {
            return Err(RefusalCode::InvalidReservation
                .because(format!("reservation {name:?} has TIME_FLOAT, so it never starts")));
        }
        let partitions = || job.spec.partitions.iter().filter_map(|name| state.config().partition(name));
        let Some(partition) =
            partitions().find(|partition| access::reservation_admits(state, &entry.reservation, job, &partition.name))
        else {
            let list =
                access::list_barring(state, &entry.reservation, job, &job.spec.partitions[0]).unwrap_or_default();
            return Err(RefusalCode::ReservationAccess.because(format!(
                "the {list} list of reservation {name:?} does not admit this job of {}",
                job.owner.user
            )));
        };
        outcomes.push(check_window(ledger, job, partition, entry));
    }
    let (warnings, mut refusals): (Vec<_>, Vec<_>) = outcomes.into_iter().partition_result();
    if warnings.is_empty() && !refusals.is_empty() { Err(refusals.swap_remove(0)) } else { Ok(warnings.concat()) }
}

/// No job is started only to be killed by its reservation's end.
fn check_window(ledger: &Ledger, job: &Job, partition: &Partition, entry: &Entry) -> Result<Vec<String>, Refusal> {
    let (state, now, name) = (&ledger.state, ledger.now, &entry.reservation.name);
    if entry.reservation.has(ReservationFlags::FLEX) {
        return Ok(Vec::new());
    }
    let from = now.max(job.begin);
    let Some(next) = entry.schedule.next(from) else {
        return Err(RefusalCode::InvalidTime.because(format!("reservation {name:?} is over before the job may begin")));
    };
    let needed = duration(placement::time_needed_inside(job, partition, entry, next));
    let left = match next.start <= from {
        true => format!("ends at {}, in {}", state.show(next.end), duration(next.end - from)),
        false => format!("lasts {}", duration(next.length())),
    };
    let Some(window) = placement::usable_occurrences(state, &ledger.calendar, job, partition, entry, now).next() else {
        let way_out = match job.spec.time_limit {
            _ if job.spec.time_min.is_some() => "shorten --time-min",
            Some(_) => "shorten --time or add --time-min",
            None => "give a --time or --time-min that fits",
        };
        return Err(RefusalCode::InvalidTimeLimit.because(format!(
            "reservation {name:?} {left}, and the job asks for {needed}; {way_out}, or use --any-reservation instead to run past its end"
        )));
    };
    let mut warnings = Vec::new();
    if window != next {
        warnings.push(format!(
            "reservation {name:?} {left}, and the job needs {needed}; it waits for the occurrence at {}",
            state.show(window.start)
        ));
    }
    let cutoff = placement::reservation_cutoff(state, &ledger.calendar, entry, window);
    if cutoff < from.max(window.start) + placement::requested_limit(state, job) {
        warnings.push(format!(
            "the time limit may be cut: reservation {name:?} ends at {}, and the job ends with it",
            state.show(cutoff)
        ));
    }
    Ok(warnings)
}

/// A request that no nodes can ever meet is refused.
fn check_shape(ledger: &Ledger, job: &Job) -> Result<(), Refusal> {
    let (state, shape) = (&ledger.state, &job.spec.shape);
    let sizing = Sizing::of(state, job);
    if [shape.tasks, shape.tasks_per_node, shape.cpus_per_task].contains(&Some(0)) || !sizing.is_consistent() {
        return Err(RefusalCode::InvalidNodeCount.because("the numbers of nodes, named nodes, tasks and GPUs do not go together: each node needs a task, and one of the job's GPUs if it asks for them with --gpus"));
    }
    let (bookings, unready, work) = (Bookings::default(), NodeSet::default(), Cell::new(0));
    let scene = Scene {
        state,
        calendar: &ledger.calendar,
        bookings: &bookings,
        outsiders: &bookings,
        usable: &state.in_service,
        unready: &unready,
        now: ledger.now,
        picky: false,
        work: &work,
    };
    // Nodes that have yet to register may be just what it needs.
    let more_may_come = state.inventory().present.len() < state.config().max_node_count as usize;
    let misfit = match scene.could_ever_run(job) {
        _ if more_may_come => None,
        Some(false) => Some(placement::describe_misfit(state, job)),
        // Its partition's limit or state may change, but that would not help.
        None if job.spec.reservations.is_empty() => placement::plain_misfit(state, job),
        _ => None,
    };
    misfit.map_or(Ok(()), |misfit| Err(RefusalCode::NoSuchConfiguration.because(misfit)))
}

pub fn check_sizes(spec: &JobSpec, begin: Time, now: Time) -> Result<(), Refusal> {
    const MAX_LIST_LENGTH: usize = 256;
    let optional = [
        &spec.account,
        &spec.qos,
        &spec.mail_user,
        &spec.comment,
        &spec.wckey,
        &spec.command,
        &spec.stdin,
        &spec.stdout,
        &spec.stderr,
    ];
    let lists = spec.partitions.iter().chain(&spec.reservations);
    let mut texts = optional.into_iter().flatten().chain([&spec.name, &spec.work_dir, &spec.submit_host]).chain(lists);
    let detail = if texts.any(|text| text.len() > MAX_TEXT_BYTES) {
        format!("a name, comment or path is longer than the limit of {MAX_TEXT_BYTES} bytes")
    } else if [spec.partitions.len(), spec.reservations.len(), spec.shape.licenses.len()]
        .iter()
        .any(|&length| length > MAX_LIST_LENGTH)
    {
        format!("a job may name at most {MAX_LIST_LENGTH} partitions, reservations or licences")
    } else if begin > now + Span::days(36_500) {
        "the begin time is more than a hundred years away".into()
    } else {
        return Ok(());
    };
    Err(RefusalCode::InvalidArgument.because(detail))
}
