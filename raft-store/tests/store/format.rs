//! The stored format, byte for byte.
//!
//! A failure here means that data directories and backups would be misread. If the format has been released, raise
//! `FORMAT_VERSION` and keep the old fixture. Either way, `REGENERATE=1 cargo test -p berth-raft-store format` writes
//! the current version's fixture.

use std::{env, fs, path::Path, sync::Arc};

use berth_model::{text::conf, *};
use berth_raft_store::{Command, Entry, FORMAT_VERSION, MemberId, Vote};
use uuid::Uuid;

use crate::{replica::Replica, samples::*};

const CONF: &str = "ClusterName=fixture
TimeZone=UTC
Licenses=matlab:2
NodeName=n1 CPUs=4 RealMemory=1000 Features=fast
PartitionName=batch Nodes=n1 Default=YES MaxTime=60
";

fn records() -> Vec<Record> {
    let config = conf::load(Path::new("slurm.conf"), &|_| Ok(CONF.into())).unwrap().config;
    let agent = AgentInfo {
        spool: SpoolId(Uuid::from_u128(3)),
        hostname: "n1.example.org".into(),
        address: "n1:6818".into(),
        version: "0.1.0".into(),
        architecture: "x86_64".into(),
        os: "Linux".into(),
        booted: at(1),
        started: at(2),
    };
    let drain =
        Outage { reason: "disk".into(), by_user: "ada".into(), by_uid: 10, since: at(3), not_responding: false };
    let (def, agent, drain) = (config.nodes[0].clone(), Some(agent), Some(drain));
    let series = Recurrence {
        repeat: Repeat::Daily,
        anchor: WallTime(at(3600)),
        length: Span::hours(2),
        until: None,
        skipped: vec![WallTime(at(90_000))],
    };
    let reservation = Reservation {
        id: ReservationId(4),
        name: "course".into(),
        when: When::Series(series),
        flags: ReservationFlags::MAGNETIC,
        purge_after: Some(Span::minutes(5)),
        demand: Demand { node_count: Some(1), ..Demand::default() },
        claims: vec![Claim { node: NodeId(0), part: None }],
        licenses: config.licenses.clone(),
        access: Access::default(),
        max_start_delay: None,
        comment: Some("Thursdays".into()),
        degraded: None,
        over_before: at(4),
        created: at(5),
        trace: None,
    };
    let occurrence = Occurrence {
        reservation: reservation.id,
        window: Window::new(at(3600), at(10_800)),
        idle_since: Some(at(3700)),
        meter: Meter { reserved_hours: 0.5, ..Meter::default() },
        hook_time: Span::seconds(6),
        hook_time_at: at(3650),
    };
    let reply = Reply::Submitted { job: JobId(7), warnings: Vec::new() };
    let counters =
        Counters { clock: at(9), last_job: JobId(7), last_reservation: 4, last_note: 2, ..Counters::default() };
    vec![
        Record::Counters(counters),
        Record::Config(config.into()),
        Record::Node(Node { id: NodeId(0), def, dynamic: false, removed: false, agent, drain, down: None }.into()),
        Record::Job(task_of(6, 1, completed(7, 10, 5000)).into()),
        Record::Reservation(reservation.into()),
        Record::Occurrence(occurrence.into()),
        Record::Receipt(Receipt { request: RequestId(Uuid::from_u128(8)), uid: 10, at: at(9), reply }.into()),
        Record::Association(Association::new("physics", Some("ada")).into()),
        Record::User(
            User { name: "ada".into(), default_account: "physics".into(), level: AdminLevel::Operator }.into(),
        ),
        Record::Qos(Qos::new("high").into()),
        Record::Consumption(
            Consumption { account: "physics".into(), user: "ada".into(), amount: 1.5, at: at(9) }.into(),
        ),
    ]
}

fn entries() -> Vec<Entry> {
    let payload = Payload { script: "true".into(), environment: vec!["A=b".into()], umask: 0o22, ..Payload::default() };
    let others = [
        Event::Remove(Key::Job(JobId(5))),
        Event::PutPayload(JobId(6), Arc::new(payload)),
        Event::RemovePayload(JobId(5)),
        Event::Note(note(2, 4000, Subject::Reservation("course".into()))),
        Event::Step(step(7, 1, 0)),
        Event::ForgetHistoryBefore(at(100)),
    ];
    let events = records().into_iter().map(Event::Put).chain(others);
    let founding = Command::Found(Lineage { cluster: Uuid::from_u128(1), epoch: 2 });
    let commands = [founding, Command::Barrier].into_iter().chain(events.map(|event| batch([event])));
    [first_entry()].into_iter().chain((1..).zip(commands).map(|(index, command)| entry(index, command))).collect()
}

/// The matches are exhaustive so that a new kind cannot be forgotten here: give it a sample above.
fn kind(entry: &Entry) -> &'static str {
    let openraft::EntryPayload::Normal(command) = &entry.payload else { return "membership" };
    match command {
        Command::Barrier => "barrier",
        Command::Found(_) => "found",
        Command::Batch(batch) => match &batch.events[0] {
            Event::Put(Record::Counters(_)) => "counters",
            Event::Put(Record::Config(_)) => "config",
            Event::Put(Record::Node(_)) => "node",
            Event::Put(Record::Job(_)) => "job",
            Event::Put(Record::Reservation(_)) => "reservation",
            Event::Put(Record::Occurrence(_)) => "occurrence",
            Event::Put(Record::Receipt(_)) => "receipt",
            Event::Put(Record::Association(_)) => "association",
            Event::Put(Record::User(_)) => "user",
            Event::Put(Record::Qos(_)) => "qos",
            Event::Put(Record::Consumption(_)) => "consumption",
            Event::Remove(_) => "remove",
            Event::PutPayload(..) => "put-payload",
            Event::RemovePayload(_) => "remove-payload",
            Event::Note(_) => "note",
            Event::Step(_) => "step",
            Event::ForgetHistoryBefore(_) => "forget",
        },
    }
}

fn line(name: &str, bytes: &[u8]) -> String {
    format!("{name} {}\n", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

#[tokio::test]
async fn the_stored_bytes_are_those_of_the_fixture() {
    let mut replica = Replica::empty().await;
    let mut lines = vec![line("vote", &codec::encode(&Vote::new_committed(3, MemberId(u64::MAX))))];
    for entry in entries() {
        let bytes = codec::encode(&entry);
        assert_eq!(codec::decode::<Entry>(&bytes).unwrap(), entry);
        lines.push(line(kind(&entry), &bytes));
        replica.commit_entry(entry).await;
    }
    // A receipt may hold any of these.
    let failures = vec![(JobId(7).into(), RefusalCode::InvalidJob.because("gone"))];
    let replies = [
        Reply::Done { warnings: vec!["late".into()] },
        Reply::Jobs { failures, rest_below: Some(JobId(9)) },
        Reply::Reserved { name: "course".into(), warnings: Vec::new() },
    ];
    lines.push(line("replies", &codec::encode(&replies)));
    // This covers every key and value that the entries leave in the state machine.
    lines.push(line("state-hash", &replica.store.hash().unwrap().hash.to_be_bytes()));

    let path = format!("{}/tests/store/format-{FORMAT_VERSION}.txt", env!("CARGO_MANIFEST_DIR"));
    if env::var_os("REGENERATE").is_some() {
        fs::write(&path, lines.concat()).unwrap();
    }
    let fixture = fs::read_to_string(path).unwrap();
    for (stored, fixed) in lines.iter().zip(fixture.split_inclusive('\n')) {
        assert_eq!(stored, fixed, "the stored format has changed; see the top of {}", file!());
    }
    assert_eq!(lines.len(), fixture.lines().count());
}
