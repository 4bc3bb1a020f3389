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
        run: None,
        end: None,
        keeps_alive: Vec::new(),
        trace: None,
    }
}

pub fn finished(id: u64, uid: u32, seconds: i64) -> Job {
    let end = End { at: at(seconds), outcome: Outcome::Completed, exit: Exit::default(), detail: None, requeue: false };
    Job { attempts: 1, end: Some(Box::new(end)), ..pending(id, uid) }
}

pub fn task_of(array: u64, index: u32, job: Job) -> Job {
    let extent = ArrayExtent { min: 0, max: 9, step: 1, count: 10 };
    let part = ArrayPart { array_id: JobId(array), tasks: TaskSet::single(index), throttle: None, extent };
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
