//! Fields, flags and settings of reservations, and the situations that people have met elsewhere.

use berth_model::{
    Answer, Command, GpuGroup, GpusPer, JobState, License, NodeTransition, Query, RefusalCode, Reply, Time, Window,
};
use berth_scheduler::Effect;

use crate::site::{Sbatch, Site, assert_says, config, job, span, user};

const NOW: &str = "Users=ada StartTime=now Duration=60";

#[test]
fn maintenance_holds_up_only_the_jobs_that_would_run_into_it() {
    let mut site = Site::with_nodes(2);
    site.reserve("Res=m StartTime=now+5days Duration=60 Nodes=ALL Users=root Flags=MAINT");
    let jobs =
        [job("bob").time("UNLIMITED"), job("bob").time("10-0"), job("bob").time("60")].map(|job| site.submit(job));
    let held_up = "PD ReqNodeNotAvail, Reserved for maintenance";
    assert_eq!(jobs.map(|job| site.status(job)), [held_up, held_up, "R n1"]);
    let why = site.why(Query::WhyJob(jobs[0].into()));
    assert_says(why.sentences.join(" "), &["maintenance reservation \"m\"", "2027-03-06T13:00:00", "4-23:59:00"]);
}

#[test]
fn maintenance_wins_over_a_reservation_on_the_same_node() {
    let mut site = Site::with_nodes(2);
    site.reserve(&format!("Res=r {NOW} Nodes=n1"));
    site.reserve("Res=m StartTime=now Duration=20 Nodes=n1 Users=root Flags=MAINT");
    let [inside, admin] = [job("ada").inside("r"), job("root").inside("m")].map(|job| site.submit(job.time("5")));
    assert_eq!([inside, admin].map(|job| site.status(job)), ["PD ReqNodeNotAvail, Reserved for maintenance", "R n1"]);
    site.update("r", "Duration=90 Comment=longer").unwrap();
    site.wait("20");
    assert_eq!(site.status(inside), "R n1");
}

#[test]
fn a_new_series_may_meet_a_one_off_maintenance_only_after_its_first_occurrence() {
    let mut site = Site::with_nodes(1);
    site.reserve("StartTime=2027-03-05 Duration=1-0 Nodes=ALL Users=root Flags=MAINT");
    assert!(site.try_reserve("StartTime=2027-03-05T08:00 Duration=60 Nodes=n1 Users=ada Flags=DAILY").is_err());
    assert!(site.try_reserve("StartTime=2027-03-05T08:00 Duration=60 Nodes=n1 Users=ada").is_err());
    site.reserve("StartTime=2027-03-04T08:00 Duration=60 Nodes=n1 Users=ada Flags=DAILY");
}

#[test]
fn back_to_back_windows_do_not_shorten_each_other() {
    let mut site = Site::with_nodes(1);
    site.reserve(&format!("Res=a {NOW} Nodes=n1"));
    site.reserve("Res=b StartTime=13:00 Duration=60 Nodes=n1 Users=bob");
    let jobs = [job("ada").inside("a"), job("bob").inside("b")].map(|job| site.submit(job.whole_nodes(1).time("60")));
    site.wait("60");
    assert_eq!(jobs.map(|job| site.status(job)), ["TO", "R n1"]);
}

#[test]
fn hourly_cores_are_free_between_occurrences_and_do_not_accumulate() {
    let mut site = Site::with_nodes(1);
    site.reserve("Res=r StartTime=now Duration=10 CoreCnt=2 Users=ada Flags=HOURLY");
    for _ in 0..3 {
        let [half, whole] = [2, 4].map(|cpus| site.submit(job("bob").cpus(cpus).time("5")));
        assert_eq!((site.status(half).as_str(), site.row(whole).state), ("R n1", JobState::Pending));
        site.wait("10");
        assert_eq!(site.status(whole), "R n1");
        site.wait("50");
    }
    assert_eq!(site.reservation("r").cores, 2);
}

#[test]
fn jobs_stay_within_the_reserved_part_of_a_node() {
    let mut site = Site::with_nodes(1);
    site.reserve(&format!("Res=r {NOW} Nodes=n1 CoreCnt=2"));
    assert_says(site.try_submit(job("ada").inside("r").cpus(3)).unwrap_err().detail, &["at most 2"]);
    let jobs = [job("ada").inside("r").cpus(2), job("ada").inside("r"), job("bob").cpus(2), job("bob")];
    let jobs = jobs.map(|job| site.submit(job.time("10")));
    assert_eq!(jobs.map(|job| site.row(job).state == JobState::Running), [true, false, true, false]);
}

fn gpus(job: Sbatch, kind: Option<&str>, count: u32) -> Sbatch {
    job.shape(|shape| shape.gpus = Some((GpusPer::Node, GpuGroup { kind: kind.map(Into::into), count }))).time("10")
}

#[test]
fn gpus_and_licences_are_reserved_like_cores() {
    let mut site = Site::new(
        "NodeName=g1 CPUs=8 Gres=gpu:a100:2,gpu:t4:2;PartitionName=p Nodes=ALL Default=YES;Licenses=matlab:4",
    );
    site.reserve(&format!("Res=r {NOW} TRES=gres/gpu:a100=2 Licenses=matlab:3"));
    assert_eq!(
        site.try_reserve(&format!("{NOW} Licenses=matlab:2")).unwrap_err().code,
        RefusalCode::ReservationOverlap
    );
    assert_eq!(site.try_reserve(&format!("{NOW} TRES=gres/gpu=3")).unwrap_err().code, RefusalCode::ReservationOverlap);
    let matlab = |job: Sbatch, count| {
        job.shape(|shape| shape.licenses = vec![License { name: "matlab".into(), count }].into()).time("10")
    };
    let jobs = [
        gpus(job("bob"), Some("a100"), 1),
        gpus(job("bob"), None, 2),
        gpus(job("ada").inside("r"), None, 2),
        matlab(job("bob"), 2),
        matlab(job("ada").inside("r"), 3),
    ];
    let jobs = jobs.map(|job| site.submit(job));
    let reserved = "PD ReqNodeNotAvail, May be reserved for other job";
    assert_eq!(jobs.map(|job| site.status(job)), [reserved, "R g1", "R g1", "PD Licenses", "R g1"]);
    assert_eq!([jobs[1], jobs[2]].map(|job| site.run_of(job).shares[0].gpu_mask), [0b1100, 0b0011]);
}

#[test]
fn reserved_gpus_come_with_cpus_that_no_outsider_can_take() {
    let conf = "NodeName=c1 CPUs=8;NodeName=g[1-2] CPUs=8 Gres=gpu:2;PartitionName=p Nodes=ALL Default=YES";
    for (tres, expected) in [
        ("gres/gpu=2", &[2][..]),
        ("cpu=4,gres/gpu=1", &[4]),
        ("cpu=8,gres/gpu=4", &[4, 4]),
        ("cpu=10,gres/gpu=1", &[2, 8]),
    ] {
        let mut site = Site::new(conf);
        site.reserve(&format!("Res=r {NOW} TRES={tres}"));
        let claims = site.reservation("r").reservation.claims.clone();
        let mut cpus: Vec<i32> = claims.iter().map(|claim| claim.part.unwrap().cpus).collect();
        cpus.sort();
        assert_eq!(cpus, expected, "{tres}");
        site.submit(job("bob").time("100").array("1-24"));
        let inside = site.submit(gpus(job("ada").inside("r"), None, 1));
        assert_eq!(site.status(inside), "R g1", "{tres}");
    }
}

#[test]
fn a_reservation_of_gpus_alone_does_not_cap_its_jobs_cpus() {
    let mut site = Site::new("NodeName=g1 CPUs=8 Gres=gpu:2;PartitionName=p Nodes=ALL Default=YES");
    site.reserve(&format!("Res=r {NOW} TRES=gres/gpu=1"));
    let inside = site.submit(gpus(job("ada").inside("r").cpus(6), None, 1));
    assert_eq!(site.status(inside), "R g1");
}

#[test]
fn a_failed_node_is_replaced_or_else_the_reservation_is_degraded_until_it_can_mend() {
    let mut site = Site::with_nodes(3);
    site.reserve("Res=r StartTime=now+5minutes Duration=600 NodeCnt=2 Users=ada");
    site.set_node("n1", NodeTransition::Down).unwrap();
    assert_eq!(site.nodes_of("r"), "n[2-3]");
    site.set_node("n2", NodeTransition::Drain).unwrap();
    assert_says(site.reservation("r").reservation.degraded.clone().unwrap(), &["n2", "bad disk", "no spare"]);
    site.set_node("n1", NodeTransition::Resume).unwrap();
    let row = site.reservation("r");
    assert_eq!((row.nodes.as_str(), &row.reservation.degraded), ("n[1,3]", &None));
}

#[test]
fn a_spare_that_a_job_gives_back_early_mends_the_reservation() {
    let mut site = Site::with_nodes(2);
    site.reserve(&format!("Res=r {NOW} NodeCnt=1"));
    site.submit(job("bob").time("600").runs("10"));
    site.set_node("n1", NodeTransition::Down).unwrap();
    site.wait("10:05");
    assert_eq!(site.nodes_of("r"), "n2");
}

#[test]
fn static_nodes_stay_and_replace_keeps_idle_ones_in_stock() {
    let mut site = Site::with_nodes(4);
    site.reserve(&format!("Res=fixed {NOW} NodeCnt=1 Flags=STATIC_ALLOC"));
    site.reserve(&format!("Res=stock {NOW} NodeCnt=1 Flags=REPLACE"));
    site.set_node("n1", NodeTransition::Down).unwrap();
    let first = site.submit(job("ada").inside("stock").time("10"));
    assert_eq!(
        (site.nodes_of("fixed").as_str(), site.status(first).as_str(), site.nodes_of("stock").as_str()),
        ("n1", "R n2", "n3")
    );
}

#[test]
fn running_jobs_make_nodes_busy_unless_ignored_or_over_in_time() {
    let mut site = Site::with_nodes(1);
    site.submit(job("bob").time("30"));
    let refusal = site.try_reserve(&format!("{NOW} Nodes=n1")).unwrap_err();
    assert_eq!(refusal.code, RefusalCode::NodesBusy);
    assert_says(
        refusal.detail,
        &["job 1 has n1 until 2027-03-01T12:30:00", "first window that fits is 2027-03-01T12:30:01"],
    );
    site.reserve("StartTime=12:30 Duration=10 Nodes=n1 Users=ada");
    site.reserve("StartTime=now Duration=10 Nodes=n1 Users=ada Flags=IGNORE_JOBS");
    let earliest = site.reserve("StartTime=earliest Duration=60 NodeCnt=1 Users=ada");
    assert_eq!(site.reservation(&earliest).window.start, site.time("12:40"));
}

#[test]
fn a_floating_reservation_lets_only_short_jobs_in_and_never_starts() {
    let mut site = Site::with_nodes(1);
    site.reserve("Res=float StartTime=now+60minutes Duration=10 Nodes=n1 Users=root Flags=TIME_FLOAT");
    site.wait("5:00:00");
    let [long, short] = ["61", "59"].map(|limit| site.submit(job("bob").time(limit)));
    assert_eq!((site.row(long).planned, site.status(short).as_str()), (None, "R n1"));
    assert_eq!(site.reservation("float").window.start, site.time("now+60minutes"));
}

#[test]
fn until_and_skip_shape_a_series_and_its_last_occurrence_ends_it() {
    let mut site = Site::with_nodes(1);
    site.reserve("Res=r StartTime=13:00 Duration=60 Nodes=n1 Users=ada Flags=DAILY Until=2027-03-04 Skip=2027-03-03");
    site.reserve("StartTime=2027-03-03T13:00 Duration=60 Nodes=n1 Users=bob");
    site.update("r", "Skip").unwrap();
    let Answer::Reservations(rows) =
        site.ask(Query::Reservations { occurrences_in: Some(Window::new(Time::EPOCH, Time::NEVER)) })
    else {
        panic!()
    };
    let starts: Vec<String> = rows[0].occurrences.iter().map(|window| site.show(window.start)).collect();
    assert_eq!(starts, ["2027-03-02T13:00:00", "2027-03-04T13:00:00"]);
    site.wait_until("2027-03-04T14:00");
    assert!(site.reservations().is_empty());
}

#[test]
fn a_series_keeps_its_wall_clock_times_through_daylight_saving() {
    let mut site = Site::with_settings(1, "TimeZone=Europe/Stockholm");
    site.reserve("Res=r StartTime=2027-03-27T02:30 Duration=60 Nodes=n1 Users=ada Flags=DAILY");
    site.wait_until("2027-03-27T12:00");
    let window = site.reservation("r").window;
    assert_eq!((site.show(window.start).as_str(), window.length()), ("2027-03-28T03:00:00", span("30")));
    site.wait_until("2027-03-28T12:00");
    let start = site.reservation("r").window.start;
    assert_eq!(site.show(start), "2027-03-29T02:30:00");
    let elsewhere = config("NodeName=n1 CPUs=4;PartitionName=batch Nodes=ALL;TimeZone=UTC");
    assert_says(site.run(Command::Configure(Box::new(elsewhere))).unwrap_err().detail, &["TimeZone", "\"r\""]);
}

#[test]
fn force_start_lets_a_series_begin_under_way() {
    let mut site = Site::with_nodes(1);
    let words = "Res=r StartTime=2027-03-01T08:00 Duration=8:00:00 Nodes=n1 Users=ada Flags=DAILY";
    assert_says(site.try_reserve(words).unwrap_err().detail, &["in the past", "FORCE_START"]);
    site.reserve(&format!("{words},FORCE_START,PURGE_COMP"));
    assert_eq!(site.reservation("r").purge_time, Some(site.time("12:05")));
}

#[test]
fn a_job_must_pass_every_access_list() {
    let mut site = Site::with_settings(4, "PartitionName=debug Nodes=ALL");
    site.reserve("Res=deny StartTime=now Duration=60 Nodes=n1 Users=-bob");
    site.reserve("Res=both StartTime=now Duration=60 Nodes=n2 Users=ada,bob Groups=bob");
    site.reserve("Res=account StartTime=now Duration=60 Nodes=n3 Accounts=physics");
    site.reserve("Res=debug StartTime=now Duration=60 Nodes=n4 Users=ada AllowedPartitions=debug");
    let mut admitted = |job: Sbatch| site.try_submit(job.time("5")).map(drop).map_err(|refusal| refusal.code);
    let denied = Err(RefusalCode::ReservationAccess);
    assert_eq!([admitted(job("ada").inside("deny")), admitted(job("bob").inside("deny"))], [Ok(()), denied]);
    assert_eq!([admitted(job("bob").inside("both")), admitted(job("ada").inside("both"))], [Ok(()), denied]);
    assert!(admitted(job("ada").inside("account").spec(|spec| spec.account = Some("physics".into()))).is_err());
    assert_eq!(admitted(job("ada").inside("debug")), denied);
    assert_eq!(admitted(job("ada").inside("debug").spec(|spec| spec.partitions = vec!["debug".into()])), Ok(()));
    assert_eq!(admitted(job("ada").inside("nope")), Err(RefusalCode::InvalidReservation));
}

#[test]
fn only_operators_change_reservations_unless_user_delete_says_otherwise() {
    let mut site = Site::with_nodes(2);
    site.reserve(&format!("Res=plain {NOW} Nodes=n1"));
    site.reserve(&format!("Res=own {NOW} Nodes=n2 Flags=USER_DELETE,DAILY"));
    let update = |site: &Site, words| Command::UpdateReservation { edit: site.edit(words), test_only: false };
    let attempts = [
        ("ada", Command::CreateReservation { edit: site.edit(&format!("{NOW} NodeCnt=1")), test_only: false }, false),
        ("ada", Command::DeleteReservation("plain".into()), false),
        ("ada", update(&site, "Res=own Duration=600"), false),
        ("bob", update(&site, "Res=own Skip"), false),
        ("ada", update(&site, "Res=own Skip"), true),
        ("bob", Command::DeleteReservation("own".into()), false),
        ("ada", Command::DeleteReservation("own".into()), true),
    ];
    for (caller, command, allowed) in attempts {
        let outcome = site.run_as(&user(caller), command.clone()).map(drop).map_err(|refusal| refusal.code);
        assert_eq!(outcome, if allowed { Ok(()) } else { Err(RefusalCode::InvalidUser) }, "{caller}: {command:?}");
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let mut site = Site::with_nodes(4);
    for (words, cause) in [
        ("StartTime=14:00 EndTime=13:00 Nodes=n1 Users=ada", "end before it starts"),
        ("StartTime=now Duration=61 Nodes=n1 Users=ada Flags=HOURLY", "01:00:00 at most"),
        ("StartTime=now Duration=60 Nodes=n1", "who may use it"),
        (&format!("{NOW} Nodes=n1 Flags=DAILY,WEEKLY"), "DAILY and WEEKLY"),
        (&format!("{NOW} NodeCnt=1 Flags=REPLACE,STATIC_ALLOC"), "REPLACE and STATIC_ALLOC"),
        (&format!("{NOW} Nodes=n9"), "no node \"n9\""),
        (&format!("{NOW} NodeCnt=99"), "99 nodes, and partition \"batch\" has 4"),
        (&format!("{NOW} CoreCnt=17"), "16 CPUs"),
        (&format!("{NOW} NodeCnt=1 Features=fast"), "feature \"fast\""),
        (&format!("{NOW} Nodes=n1 Until=2027-04-01"), "recurring"),
        (NOW, "reserve nothing"),
    ] {
        assert_says(site.try_reserve(words).unwrap_err().detail, &[cause]);
    }
    assert!(site.reservations().is_empty());
}

#[test]
fn a_trial_shows_the_nodes_and_the_delayed_jobs_and_changes_nothing() {
    let mut site = Site::with_nodes(1);
    let jobs = [(); 2].map(|()| site.submit(job("bob").whole_nodes(1).time("60")));
    let edit = site.edit("StartTime=13:30 Duration=60 NodeCnt=1 Users=ada");
    let Ok(Reply::WouldReserve(forecast)) = site.run(Command::CreateReservation { edit, test_only: true }) else {
        panic!()
    };
    let [delayed] = &forecast.delayed[..] else { panic!("{forecast:?}") };
    assert_eq!((forecast.reservation.nodes.as_str(), delayed.job.id), ("n1", jobs[1]));
    assert_eq!((delayed.planned, delayed.would_start), (site.time("13:00"), Some(site.time("14:30"))));
    assert!(site.reservations().is_empty());
}

#[test]
fn usage_is_reserved_and_used_node_hours_for_each_occurrence() {
    let mut site = Site::with_nodes(2);
    site.reserve("Res=r StartTime=now Duration=2:00:00 Nodes=n1 Users=ada Flags=DAILY");
    site.submit(job("ada").inside("r").cpus(2).time("60"));
    site.wait("60");
    site.update("r", "Nodes=n[1-2]").unwrap();
    site.wait("23:30:00");
    let Answer::ReservationUsage(rows) =
        site.ask(Query::ReservationUsage { name: None, window: Window::new(Time::EPOCH, Time::NEVER) })
    else {
        panic!()
    };
    let hours: Vec<_> = rows.iter().map(|row| (row.reserved_node_hours, row.used_node_hours)).collect();
    assert_eq!(hours, [(3.0, 0.5), (1.0, 0.0)]);
}

#[test]
fn hooks_run_for_each_occurrence_but_not_for_those_missed_in_an_outage() {
    let mut site = Site::with_settings(1, "ResvProlog=/pro;ResvEpilog=/epi");
    site.reserve("Res=r StartTime=now Duration=10 Nodes=n1 Users=ada Flags=HOURLY");
    site.wait("30");
    site.cluster.jump_to(site.time("15:30"));
    site.cluster.change_leader();
    site.wait("35");
    let programs = site
        .cluster
        .side_effects
        .iter()
        .map(|effect| if let Effect::ReservationHook { program, .. } = effect { program.as_str() } else { "" });
    assert_eq!(programs.collect::<Vec<_>>(), ["/pro", "/epi", "/pro"]);
}

#[test]
fn a_new_configuration_never_drops_a_reservation_silently() {
    let mut site = Site::with_settings(3, "Licenses=matlab:4");
    site.reserve(&format!("Res=named {NOW} Nodes=n3 Licenses=matlab:3"));
    site.reserve("Res=all StartTime=now+1day Duration=60 Nodes=ALL Users=root");
    let configure = |site: &mut Site, nodes, licenses| {
        site.run(Command::Configure(Box::new(config(&format!(
            "NodeName={nodes} CPUs=4;PartitionName=batch Nodes=ALL;Licenses=matlab:{licenses}"
        )))))
    };
    assert_says(configure(&mut site, "n[1-3]", 2).unwrap_err().detail, &["\"named\"", "matlab"]);
    let Ok(Reply::Done { warnings }) = configure(&mut site, "n[1-2,4]", 4) else { panic!() };
    assert_says(warnings.join("\n"), &["\"named\" loses n3"]);
    assert!(site.reservation("named").reservation.degraded.is_some());
    assert_eq!(site.nodes_of("all"), "n[1-2,4]");
    configure(&mut site, "n[1-4]", 4).unwrap();
    let row = site.reservation("named");
    assert_eq!((row.nodes.as_str(), &row.reservation.degraded), ("n3", &None));
}
