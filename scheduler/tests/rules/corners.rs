//! Meetings of rules that are too rare for random tests to find every time.

use berth_model::*;
use berth_scheduler::{Core, Effect};

use crate::site::{Sbatch, Site, assert_says, job, span, user};

const NOW: &str = "Users=ada StartTime=now Duration=60";

#[test]
fn replace_does_not_swap_one_busy_node_for_another() {
    let mut site = Site::with_nodes(2);
    site.reserve(&format!("Res=r {NOW} NodeCnt=1 Flags=REPLACE"));
    site.submit(job("ada").inside("r").time("30").runs("10:00"));
    site.submit(job("ada").inside("r").time("30"));
    assert_eq!(site.nodes_of("r"), "n2");
    site.wait("10:05");
    assert_eq!(site.nodes_of("r"), "n1");
}

#[test]
fn gpus_that_a_job_holds_beyond_its_reservation_cannot_be_reserved() {
    let mut site = Site::new("NodeName=n1 CPUs=4 Gres=gpu:1;PartitionName=p Nodes=ALL Default=YES");
    site.reserve(&format!("Res=cores {NOW} Nodes=n1 CoreCnt=2"));
    let gpu = Some((GpusPer::Node, GpuGroup { kind: None, count: 1 }));
    site.submit(job("ada").inside("cores").time("30").shape(|shape| shape.gpus = gpu));
    let refusal = site.try_reserve(&format!("{NOW} Nodes=n1 TRES=gres/gpu=1")).unwrap_err();
    assert_says(refusal.detail, &["job 1 has n1"]);
}

#[test]
fn a_longer_window_does_not_take_its_jobs_into_reserved_licences() {
    let mut site = Site::with_settings(1, "Licenses=matlab:1");
    site.reserve(&format!("Res=r {NOW} Nodes=n1"));
    site.reserve("StartTime=13:30 Duration=60 Licenses=matlab:1 Users=bob");
    let matlab = vec![License { name: "matlab".into(), count: 1 }];
    let id = site.submit(job("ada").inside("r").shape(|shape| shape.licenses = matlab.into()));
    site.update("r", "Duration=180").unwrap();
    assert_eq!(site.run_of(id).expected_end(), site.time("13:29:30"));
}

#[test]
fn a_longer_window_must_leave_a_later_neighbour_room_beside_running_jobs() {
    let mut site = Site::with_nodes(1);
    site.reserve(&format!("Res=r {NOW} Nodes=n1 CoreCnt=2"));
    site.reserve("StartTime=14:00 Duration=60 Nodes=n1 CoreCnt=2 Users=ada");
    site.submit(job("bob").cpus(2).time("300"));
    assert_eq!(site.update("r", "Duration=180").unwrap_err().code, RefusalCode::NodesBusy);
}

#[test]
fn a_shorter_window_starts_the_idle_clock_when_its_waiting_jobs_no_longer_fit() {
    let mut site = Site::with_nodes(1);
    site.reserve(&format!("Res=r {NOW} Nodes=n1 Flags=PURGE_COMP"));
    site.submit(job("ada").inside("r").time("40").held());
    site.update("r", "Duration=30").unwrap();
    assert_eq!(site.reservation("r").purge_time, Some(site.time("12:05")));
}

#[test]
fn a_job_that_only_its_later_reservation_can_hold_waits_for_that() {
    let mut site = Site::with_nodes(2);
    site.reserve(&format!("Res=small {NOW} Nodes=n1 CoreCnt=1"));
    site.reserve("Res=large StartTime=14:00 Duration=60 Nodes=n2 Users=ada");
    let id = site.submit(job("ada").inside("small,large").cpus(4).time("5"));
    assert_eq!(site.status(id), "PD Reservation");
}

#[test]
fn a_begin_time_may_pass_between_an_election_and_the_first_pass() {
    let mut site = Site::with_nodes(1);
    let mut later = job("ada");
    later.submission.begin = Some(TimeSpec::FromNow(span("0:01")));
    let (id, node) = (site.submit(later), site.node("n1"));
    site.cluster.core = Core::new(site.cluster.store.records().collect(), site.now());
    site.cluster.jump_to(site.now() + span("0:02"));
    site.cluster.connect(node);
    assert_eq!(site.row(id).state, JobState::Running);
}

#[test]
fn return_to_service_2_undoes_any_down_when_the_agent_restarts_but_not_at_an_election() {
    let mut site = Site::with_settings(1, "ReturnToService=2");
    let (id, now) = (site.node("n1"), site.now());
    site.set_node("n1", NodeTransition::Down).unwrap();
    site.cluster.change_leader();
    assert!(!site.cluster.core.state().node(id).in_service());
    let mut registration = site.cluster.agents.connect(site.cluster.core.state().node(id), now);
    registration.info.started = now - Span::seconds(1);
    site.cluster.core.register(now, registration).unwrap();
    assert!(site.cluster.core.state().node(id).in_service());
}

#[test]
fn purge_comp_set_on_a_long_idle_reservation_does_not_take_back_its_hours() {
    let mut site = Site::with_nodes(1);
    site.reserve(&format!("Res=r {NOW} NodeCnt=1"));
    site.wait("30:00");
    site.update("r", "Flags=PURGE_COMP").unwrap();
    assert_eq!(site.reservations(), []);
    assert_eq!(hours(&mut site), (0.5, 0.0));
}

#[test]
fn a_job_that_returns_to_the_queue_no_longer_counts_as_using_its_reservation() {
    let mut site = Site::with_nodes(1);
    site.reserve(&format!("Res=r {NOW} NodeCnt=1"));
    let id = site.submit(job("ada").inside("r").cpus(4).time("20").runs("20:00"));
    site.wait("15:00");
    site.act("ada", id, JobAction::Requeue { hold: true }).unwrap();
    site.wait("15:00");
    assert_eq!(hours(&mut site), (0.5, 0.25));
}

#[test]
fn a_job_that_outlasts_an_occurrence_keeps_the_next_alive_although_none_of_its_nodes_is_reserved() {
    let mut site = Site::with_settings(1, "Licenses=matlab:2");
    site.reserve("Res=r Users=ada StartTime=now Duration=30 Licenses=matlab:1 Flags=HOURLY");
    let id = site.submit(job("ada").spec(|spec| spec.any_reservation = true).runs("2:00:00"));
    assert_eq!(site.run_of(id).reservation.unwrap().1, "r");
    site.wait("1:10:00");
    let row = site.reservation("r");
    assert_eq!((row.active, row.idle_since), (true, None));
}

#[test]
fn a_launch_that_was_given_up_does_not_reach_an_agent_that_registers_before_it_has_left() {
    let (mut site, Sbatch { user, submission, .. }) = (Site::with_nodes(1), job("ada"));
    let (node, now, cluster) = (site.node("n1"), site.now(), &mut site.cluster);
    cluster.execute(&user, Command::Submit(Box::new(submission))).unwrap();
    cluster.core.schedule(now);
    assert_eq!(cluster.core.state().job(JobId(1)).unwrap().attempts, 1);
    let update = NodeUpdate { state: Some(NodeTransition::Down), reason: Some("test".into()), ..NodeUpdate::default() };
    cluster.execute(&Identity::root(), Command::UpdateNodes { names: vec!["n1".into()], update }).unwrap();
    cluster.connect(node);
    let (_, effects) = cluster.core.cut();
    assert!(!effects.iter().any(|effect| matches!(effect, Effect::Order { order: Order::Launch(_), .. })));
}

#[test]
fn a_waiting_job_that_loses_its_overrun_to_a_new_neighbour_stops_keeping_its_reservation_alive() {
    let mut site = Site::with_settings(1, "ResvOverRun=10;ResvGuard=0");
    site.reserve("Res=r Users=ada StartTime=now Duration=30 NodeCnt=1");
    site.submit(job("ada").inside("r").time("20").held());
    site.wait("15:00");
    assert_eq!(site.reservation("r").idle_since, None);
    site.reserve("Users=bob StartTime=now+15minutes Duration=30 NodeCnt=1");
    assert_eq!(site.reservation("r").idle_since, Some(site.now()));
}

/// Reserved and used, in the only occurrence.
fn hours(site: &mut Site) -> (f64, f64) {
    let query = Query::ReservationUsage { name: None, window: Window::new(Time::EPOCH, Time::NEVER) };
    let Answer::ReservationUsage(rows) = site.ask(query) else { panic!() };
    (rows[0].reserved_node_hours, rows[0].used_node_hours)
}

#[test]
fn why_blames_only_the_parent_that_failed() {
    let mut site = Site::with_nodes(1);
    let [running, failed] = [job("ada"), job("ada").runs("1").fails()].map(|job| site.submit(job));
    let child = site.submit(job("ada").after(format!("afterok:{running}:{failed}")));
    site.wait("2");
    assert_eq!(site.why(Query::WhyJob(child.into())).blocking_jobs, [failed.into()]);
}

#[test]
fn a_search_for_the_earliest_start_that_fails_says_so() {
    let mut site = Site::with_nodes(1);
    site.reserve(&format!("{NOW} Nodes=n1 Flags=HOURLY"));
    let refusal = site.try_reserve("Users=ada StartTime=earliest Duration=10 Nodes=n1").unwrap_err();
    assert_says(refusal.detail, &["no later window that fits was found"]);
}

#[test]
fn a_dynamic_node_keeps_an_admins_features_until_its_agent_restarts() {
    let mut site = Site::with_settings(1, "MaxNodeCount=2");
    let (known, now) = (site.node("n1"), site.now());
    let mut registration = site.cluster.agents.connect(site.cluster.core.state().node(known), now);
    registration.detected.name = "extra".into();
    let id = site.cluster.core.register(now, registration.clone()).unwrap();
    let update = NodeUpdate { features: Some(vec!["fast".into()]), ..NodeUpdate::default() };
    site.cluster.execute(&Identity::root(), Command::UpdateNodes { names: vec!["extra".into()], update }).unwrap();
    for (started, features) in [(registration.info.started, 1), (now + Span::seconds(1), 0)] {
        registration.info.started = started;
        site.cluster.core.register(now, registration.clone()).unwrap();
        assert_eq!(site.cluster.core.state().node(id).def.features.len(), features);
    }
}

#[test]
fn private_data_holds_for_a_nodes_history_and_for_the_configuration() {
    let mut site = Site::with_settings(1, "PrivateData=events,partitions");
    site.set_node("n1", NodeTransition::Down).unwrap();
    for (caller, is_told) in [("root", true), ("ada", false)] {
        let Ok(Answer::Why(why)) = site.cluster.query(&user(caller), Query::WhyNode("n1".into())) else { panic!() };
        assert_eq!(!why.history.is_empty(), is_told);
    }
    let Ok(Answer::Config(settings)) = site.cluster.query(&user("ada"), Query::Config) else { panic!() };
    assert!(settings.contains(&("MaxNodeCount".into(), "1".into())));
    assert!(settings.iter().all(|(_, value)| value != "batch" && value != "n1"));
}

#[test]
fn maintenance_does_not_win_another_reservations_licences() {
    let mut site = Site::with_settings(1, "Licenses=matlab:2");
    site.reserve(&format!("Res=other {NOW} Licenses=matlab:1"));
    site.reserve(&format!("Res=m {NOW} Licenses=matlab:1 Flags=MAINT"));
    let both = vec![License { name: "matlab".into(), count: 2 }].into();
    let greedy = site.submit(job("ada").inside("m").time("10").shape(|shape| shape.licenses = both));
    assert_eq!(site.row(greedy).state, JobState::Pending);
}

#[test]
fn a_floating_reservation_takes_a_spare_once_it_has_moved_past_what_held_it() {
    let mut site = Site::with_nodes(2);
    site.reserve("Res=fixed Users=ada StartTime=now+1day Duration=10 Nodes=n2");
    site.reserve("Res=r Users=ada StartTime=now+1day Duration=10 NodeCnt=1 Flags=TIME_FLOAT");
    site.set_node("n1", NodeTransition::Down).unwrap();
    assert_eq!(site.nodes_of("r"), "n1");
    site.wait("12");
    assert_eq!(site.nodes_of("r"), "n2");
}

#[test]
fn the_end_of_its_reservation_leaves_a_restored_job_to_the_operators() {
    let mut site = Site::with_nodes(1);
    site.reserve(&format!("Res=r {NOW} Nodes=n1"));
    let id = site.submit(job("ada").inside("r").time("10").held());
    let restored = site.cluster.store.records().map(|record| match record {
        Record::Job(job) => Record::Job(Job { hold: Some(Hold::Restored), ..Job::clone(&job) }.into()),
        other => other,
    });
    let later = site.time("14:00");
    let mut core = Core::new(restored.collect(), later);
    core.schedule(later);
    let job = core.state().job(id).unwrap();
    assert_eq!((&job.hold, job.spec.reservations.len()), (&Some(Hold::Restored), 0));
}
