//! The leader's own work for one reservation at a site with 10,000 nodes and 10,000 reservations, a tenth of them
//! recurring. It runs the scheduler in this process, because no one machine can hold that many agents.

use anyhow::{Result, ensure};
use berth_model::text::reservation;
use berth_model::{ClusterConfig, Command, Identity, NodeDef, Partition, RefusalCode, Time};
use berth_scheduler::simulation::VirtualCluster;
use jiff::tz::TimeZone;

use crate::report::Samples;
use crate::report::Target::Below;
use crate::scenarios::{Scale, milliseconds, samples};

pub const NAME: &str = "large-site";
const NOW: Time = Time::from_unix(1_800_000_000);

pub fn run(scale: Scale) -> Result<Samples> {
    let size = scale.of(10_000);
    let config = ClusterConfig {
        nodes: (1..=size).map(|number| NodeDef::new(format!("n{number}"), 64, 256_000)).collect(),
        partitions: vec![Partition { default: true, ..Partition::new("batch") }],
        time_zone: "Europe/Stockholm".into(),
        ..ClusterConfig::default()
    };
    let mut cluster = VirtualCluster::new(config, NOW)?;
    // The time covers the decision and both passes.
    let mut create = |line: String, expected: Option<RefusalCode>| {
        let edit = Box::new(reservation::parse_line(&format!("{line} Users=root"), NOW, &TimeZone::UTC)?);
        milliseconds(|| {
            let outcome = cluster.execute(&Identity::root(), Command::CreateReservation { edit, test_only: false });
            cluster.settle();
            ensure!(outcome.as_ref().err().map(|refusal| refusal.code) == expected, "{line}: {outcome:?}");
            Ok(())
        })
    };

    let mut random = fastrand::Rng::with_seed(1);
    let by_count = |number: usize| {
        let repeat = random.choice(["DAILY", "WEEKDAY", "WEEKLY"]).filter(|_| number.is_multiple_of(10));
        let start = random.u32(1..if repeat.is_some() { 24 } else { 2000 });
        let (minutes, count, flags) = (random.u32(30..480), random.u32(1..=8), repeat.unwrap_or(""));
        format!("Name=r{number} StartTime=now+{start}hours Duration={minutes} NodeCnt={count} Flags={flags}")
    };
    let mut created: Vec<f64> = (0..size + 200).map(by_count).map(|line| create(line, None)).collect::<Result<_>>()?;
    let mut refuse = |nodes: &str| {
        let whole_day = |day| {
            create(format!("StartTime=now+{day}days Duration=1-0 {nodes}"), Some(RefusalCode::ReservationOverlap))
        };
        (1..20).map(whole_day).collect::<Result<_>>()
    };
    let by_name = refuse(&format!("Nodes=n[1-{}]", size / 100))?;
    let by_count = refuse(&format!("NodeCnt={}", size - 5))?;
    Ok(vec![
        samples("10,000 nodes and reservations: a create", "ms", Below(5.0), created.split_off(size)),
        samples("The same: a refusal of 100 nodes by name", "ms", Below(5.0), by_name),
        samples("The same: a refusal of nearly all by count", "ms", Below(5.0), by_count),
    ])
}
