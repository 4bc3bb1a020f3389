//! Short ways to make records and entries.

use std::{collections::BTreeMap, sync::Arc};

use berth_model::*;
use berth_raft_store::{Command, Entry, LogId, Member, MemberId, Vote};
use openraft::{EntryPayload, Membership, vote::RaftLeaderId};

pub fn at(seconds: i64) -> Time {
    Time::from_unix(seconds)
}

pub fn pending(id: u64, uid: u32) -> Job {
    Job {
        id: JobId(id),
        owner: Arc::new(Identity { uid, ..Identity::root() }),
        spec: Arc::new(JobSpec { name: format!("job-{id}"), ..JobSpec::default() }),
        array: None,
        submitted: at(0),
        begin: at(0),
        deadline: None,
        dependency: Dependency::default(),
        hold: None,
        attempts: 0,
        restarts: 0,
        node_failures: 0,
        run: None,
        end: None,
        keeps_alive: Default::default(),
        trace: None,
    }
}

pub fn finished(id: u64, uid: u32, seconds: i64) -> Job {
    let end = End { at: at(seconds), outcome: Outcome::Completed, exit: Exit::default(), detail: None, requeue: false };
    Job { attempts: 1, end: Some(Box::new(end)), ..pending(id, uid) }
}

/// A job that ran, with as much text as real ones have.
pub fn completed(id: u64, uid: u32, seconds: i64) -> Job {
    let noise = fastrand::Rng::with_seed(id).u32(..);
    let time = |before: i64| Time(at(seconds - before).0 + i64::from(noise) % 997 * (before + 1));
    let spec = JobSpec {
        name: format!("align-{noise:x}"),
        partitions: vec!["batch".into()],
        time_limit: Some(Span::hours(4)),
        command: Some(format!("/home/user{uid}/pipeline/align.sh")),
        work_dir: format!("/scratch/user{uid}/run-{}", noise % 9973),
        submit_host: "login1".into(),
        ..JobSpec::default()
    };
    let share = Share {
        node: NodeId(noise % 1000),
        spool: SpoolId(uuid::Uuid::from_u128(u128::from(noise % 1000).wrapping_mul(u128::MAX / 1009))),
        resources: Resources { cpus: 4, memory_mb: 16_000, ..Resources::NONE },
        tasks: 1,
        gpu_mask: 0,
        phase: SharePhase::Released,
    };
    let run = Run {
        partition: "batch".into(),
        reservation: None,
        shares: vec![share],
        time_limit: Span::hours(4),
        cutoff: Time::NEVER,
        placed: time(603),
        launched: Some(time(602)),
        prolog_started: Some(time(601)),
        started: Some(time(600)),
        epilog_started: Some(time(1)),
        released: Some(time(0)),
        usage: Usage { user_cpu: Span(noise.into()), system_cpu: Span::seconds(3), peak_memory_kb: 900_000 },
        earlier_hook_time: Span::ZERO,
        mailed_percent: 0,
        preemption: None,
    };
    let trace_id = fastrand::Rng::with_seed(id).u128(..).to_be_bytes();
    let trace = Some(TraceContext { trace_id, span_id: id.to_be_bytes(), sampled: true });
    Job { spec: spec.into(), run: Some(run.into()), submitted: time(900), trace, ..finished(id, uid, seconds - 1) }
}

pub fn task_of(array: u64, index: u32, job: Job) -> Job {
    let extent = ArrayExtent { min: 0, max: 9, step: 1, count: 10 };
    let part =
        ArrayPart { array_id: JobId(array), tasks: TaskSet::single(index), throttle: None, extent, failure: None };
    Job { array: Some(Box::new(part)), ..job }
}

pub fn step(job: u64, attempt: u32, number: u32) -> Arc<Step> {
    Arc::new(Step {
        attempt: AttemptId { job: JobId(job), number: attempt },
        number,
        name: "hostname".into(),
        nodes: "n1".into(),
        tasks: 1,
        totals: Totals::default(),
        started: at(1),
        end: None,
    })
}

pub fn note(sequence: u64, seconds: i64, subject: Subject) -> Arc<Note> {
    Arc::new(Note { sequence, at: at(seconds), subject, happening: Happening::Changed("held by ada".into()) })
}

pub fn put(job: Job) -> Event {
    Event::Put(Record::Job(Arc::new(job)))
}

pub fn batch(events: impl IntoIterator<Item = Event>) -> Command {
    Command::Batch(Arc::new(Batch { events: events.into_iter().collect() }))
}

pub fn member(name: &str) -> Member {
    Member { name: name.into(), address: format!("{name}:6817") }
}

pub fn log_id(index: u64) -> LogId {
    LogId::new(Vote::new(1, MemberId(1)).leader_id.to_committed(), index)
}

pub fn entry(index: u64, command: Command) -> Entry {
    Entry { log_id: log_id(index), payload: EntryPayload::Normal(command) }
}

pub fn first_entry() -> Entry {
    let membership = Membership::from(BTreeMap::from([(MemberId(1), member("ctl1"))]));
    Entry { log_id: log_id(0), payload: EntryPayload::Membership(membership) }
}
