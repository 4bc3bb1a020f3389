//! Any user can write to an agent's socket, so the core must stand whatever decodes, and not only what commands send.

use berth_model::text::{accounting::parse_setting, pairs::parse_line};
use berth_model::*;
use fastrand::Rng;

use crate::generate;
use crate::seeds::{for_seeds, one_in, pick, trace};
use crate::site::{Site, user};

#[test]
fn no_damaged_command_or_query_panics_the_core() {
    for_seeds(40, |rng| {
        let mut site = generate::site(rng);
        for _ in 0..150 {
            let caller = user(pick(rng, &["root", "root", "ada", "bob"]));
            let mut command = command(rng, &site);
            // Sound commands build up the state that damaged ones act on.
            if !one_in(rng, 3) {
                command = damaged(rng, &codec::encode(&command), |bytes| codec::decode(bytes).ok());
            }
            let sound = codec::encode(&query(rng, &site));
            let query: Query = damaged(rng, &sound, |bytes| codec::decode(bytes).ok());
            trace(|| format!("{}: {command:?}\n{query:?}", caller.user));
            let _ = site.run_as(&caller, command);
            let _ = site.cluster.query(&caller, query);
            match rng.u32(..40) {
                0 => site.cluster.change_leader(),
                1..=4 => site.wait("3"),
                _ => {}
            }
        }
    });
}

/// Tries until the bytes have changed and still decode.
fn damaged<T>(rng: &mut Rng, sound: &[u8], decode: fn(&[u8]) -> Option<T>) -> T {
    let tries = std::iter::repeat_with(|| damage(rng, sound.to_vec())).take(10_000);
    tries.filter(|bytes| bytes != sound).find_map(|bytes| decode(&bytes)).expect("some damage decodes")
}

/// Replaces a number or two by extreme ones, or fills in an absent field. Most other damage would not decode.
fn damage(rng: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    const EXTREMES: [u64; 10] = [0, 1, 2, 250, 0xffff, 0x7fff_ffff, 0xffff_fffe, 0xffff_ffff, u64::MAX - 1, u64::MAX];
    for _ in 0..pick(rng, &[1, 1, 2]) {
        let at = rng.usize(..bytes.len());
        let width = match bytes[at] {
            251 => 3,
            252 => 5,
            253 => 9,
            _ => 1,
        };
        let number = if one_in(rng, 5) { rng.u64(..) >> rng.u32(..64) } else { pick(rng, &EXTREMES) };
        let new = if bytes[at] == 0 && rng.bool() { codec::encode(&Some(number)) } else { codec::encode(&number) };
        bytes.splice(at..bytes.len().min(at + width), new);
    }
    bytes
}

fn reference(rng: &mut Rng) -> JobRef {
    format!("{}{}", rng.u32(1..20), pick(rng, &["", "", "", "_2", "_[1-3]"])).parse().unwrap()
}

fn filter(rng: &mut Rng) -> Box<JobFilter> {
    let nodes = one_in(rng, 8).then(|| generate::node(rng)).into_iter().collect();
    Box::new(JobFilter { jobs: (0..rng.u32(..3)).map(|_| reference(rng)).collect(), nodes, ..JobFilter::default() })
}

fn name(rng: &mut Rng) -> String {
    format!("r{}", rng.u32(..3))
}

fn submission(rng: &mut Rng) -> Box<Submission> {
    let reservations = if one_in(rng, 3) { vec![name(rng)] } else { Vec::new() };
    let mut job = generate::submission(rng, &reservations).submission;
    match rng.u32(..10) {
        0 => job.dependency = format!("after:{}+5", rng.u32(1..9)).parse().unwrap(),
        1 => job.deadline = Some(TimeSpec::FromNow(Span::hours(9))),
        2 => job.spec.shape.constraint = Some(Box::new("big|(big&big)".parse().unwrap())),
        3 => job.array = Some("0-8:2%2".parse().unwrap()),
        4 => job.spec.shape.memory = Some(pick(rng, &[Memory::PerCpu(100), Memory::PerGpu(100)])),
        5 => {
            let before_end = Span::minutes(1);
            job.spec.warning =
                Some(WarningSignal { signal: 10, before_end, batch_only: true, yields_to_reservation: true });
        }
        6 => (job.spec.shape.tasks_per_node, job.spec.shape.cpus_per_gpu) = (Some(2), one_in(rng, 2).then_some(1)),
        _ => {}
    }
    Box::new(job)
}

fn action(rng: &mut Rng) -> JobAction {
    let mut update = Box::<JobUpdate>::default();
    match rng.u32(..10) {
        0 => return JobAction::Cancel,
        1 => return pick(rng, &[JobAction::Hold { as_user: false }, JobAction::Release]),
        2 => return JobAction::Requeue { hold: false },
        3 | 4 => update.time_limit = Some((pick(rng, &[Op::Set, Op::Add, Op::Remove]), Span::minutes(20))),
        5 => (update.begin, update.nice) = (Some(TimeSpec::FromNow(Span::minutes(5))), Some(3)),
        6 => (update.nodes, update.tasks) = (Some((1, 2)), Some(2)),
        7 => (update.cpus_per_task, update.memory) = (Some(2), Some(Memory::PerCpu(100))),
        _ => (update.throttle, update.priority) = (Some(Some(2)), Some(7)),
    }
    JobAction::Update(update)
}

fn command(rng: &mut Rng, site: &Site) -> Command {
    let test_only = one_in(rng, 5);
    let edit = |rng: &mut Rng, words: String| site.edit(&format!("ReservationName={} {words}", name(rng)));
    match rng.u32(..16) {
        0..=4 => Command::Submit(submission(rng)),
        5 => Command::TestSubmit(submission(rng)),
        6..=8 => Command::Jobs(filter(rng), action(rng)),
        9 | 10 => {
            let words = generate::reservation(rng);
            Command::CreateReservation { edit: edit(rng, words), test_only }
        }
        11 | 12 => {
            let words = generate::update(rng);
            Command::UpdateReservation { edit: edit(rng, words), test_only }
        }
        13 => Command::DeleteReservation(name(rng)),
        14 => {
            let state = Some(pick(rng, &[NodeTransition::Down, NodeTransition::Idle, NodeTransition::Idle]));
            let update = NodeUpdate { state, reason: Some("test".into()), features: None, weight: Some(2) };
            Command::UpdateNodes { names: vec![generate::node(rng)], update }
        }
        _ if rng.bool() => {
            let partition = Box::new(pick(rng, &site.cluster.core.state().config().partitions));
            Command::PutPartition { as_read: Some(partition.clone()), partition }
        }
        _ => {
            let member = Entity::Member { account: "root".into(), user: "ada".into() };
            let (entity, words) = pick(
                rng,
                &[
                    (member, "Fairshare=5 MaxJobs=9"),
                    (Entity::Qos("normal".into()), "Priority=3 UsageFactor=2 GraceTime=9"),
                ],
            );
            let settings = parse_line(words).unwrap().iter().flat_map(|pair| parse_setting(pair).unwrap()).collect();
            Command::Accounting(vec![AccountingEdit::Put(entity, settings)])
        }
    }
}

fn query(rng: &mut Rng, site: &Site) -> Query {
    let window = Window::new(site.now() - Span::hours(1), site.now() + Span::days(1));
    match rng.u32(..12) {
        0 => Query::Jobs { filter: filter(rng), with_steps: true },
        1 => Query::JobLines(filter(rng)),
        2 => Query::History { filter: filter(rng), window, with_steps: true },
        3 => Query::Await { job: reference(rng).id, until: Milestone::Finished },
        4 => Query::Reservations { occurrences_in: Some(window) },
        5 | 6 => Query::WhyJob(reference(rng)),
        7 => Query::WhyReservation(name(rng)),
        8 => Query::ReservationUsage { name: None, window },
        9 => Query::Priorities(filter(rng)),
        10 => Query::Charges(window),
        _ => pick(
            rng,
            &[Query::Cluster, Query::Accounting, Query::Outlook { unplanned: 3 }, Query::WhyNode("n1".into())],
        ),
    }
}
