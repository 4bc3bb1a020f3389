//! The figures of `berth simulate`.

use berth_model::text::reservation;
use berth_model::{Span, Time};
use berth_scheduler::simulation::{Figures, Replay, TraceJob};
use jiff::tz::TimeZone;

use crate::site::config;

const START: Time = Time::from_unix(1_800_000_000);

/// All jobs come at the start, with their CPUs, and the hours that they ask for and run.
fn replay(reservations: &[&str], jobs: &[(u32, i64)]) -> Figures {
    let mut replay =
        Replay::new(config("NodeName=n[1-2] CPUs=1;PartitionName=p Nodes=ALL Default=YES"), START).unwrap();
    for words in reservations {
        replay
            .reserve(reservation::parse_line(&format!("Users=root {words}"), START, &TimeZone::UTC).unwrap())
            .unwrap();
    }
    for &(cpus, hours) in jobs {
        let length = Span::hours(hours);
        replay.submit(&TraceJob { submitted: START, runs_for: length, cpus, time_limit: length, user: 1 });
    }
    replay.finish()
}

#[test]
fn waits_slowdown_and_utilization_follow_from_the_runs() {
    let figures = replay(&[], &[(2, 1), (1, 1), (3, 1)]);
    assert_eq!((figures.jobs, figures.refused, figures.mean_wait_s, figures.max_wait_s), (2, 1, 1800.0, 3600.0));
    assert_eq!((figures.mean_bounded_slowdown, figures.utilization), (1.5, 0.75));
}

#[test]
fn reservations_cost_only_as_far_as_the_trace_reaches() {
    let daily = "Res=daily StartTime=now+1hour Duration=60 Nodes=n2 Flags=DAILY";
    let late = "Res=late StartTime=now+900days Duration=60 Nodes=n1";
    let figures = replay(&[daily, late], &[(1, 30), (2, 48)]);
    let costs: Vec<_> = figures.reservations.iter().map(|cost| (cost.name.as_str(), cost.idle_node_hours)).collect();
    assert_eq!((figures.never_started, costs), (1, vec![("daily", 2.0), ("late", 0.0)]));
}
