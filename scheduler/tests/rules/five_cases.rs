//! The five reports that Berth exists to settle, with the reports' own durations.

use berth_model::{Command, JobAction, JobState, Query, RefusalCode, Span};

use crate::site::{Site, assert_says, job, span};

#[test]
fn case_1_an_idle_reservation_is_purged_on_time_and_says_who_kept_it_alive() {
    let mut site = Site::with_nodes(2);
    site.reserve(
        "Res=morning StartTime=13:00 Duration=45:00 Nodes=ALL Users=ada,bob,eve Flags=MAINT,DAILY,PURGE_COMP=00:05:00",
    );
    site.wait_until("13:02");
    assert_eq!(site.reservation("morning").purge_time, Some(site.time("13:05")));
    for (owner, length) in [("ada", "10:00"), ("bob", "23:00"), ("eve", "1:00")] {
        site.submit(job(owner).inside("morning").time("25").runs(length));
    }
    site.wait_until("13:20");
    assert_eq!(site.reservation("morning").idle_since, None);
    assert_says(site.why(Query::WhyReservation("morning".into())).sentences.join(" "), &["not purged", "job 2 of bob"]);

    site.wait_until("13:27");
    site.cluster.change_leader();
    site.wait_until("13:29:59");
    assert!(site.reservation("morning").active);
    site.wait_until("13:30");
    let next = site.reservation("morning");
    assert_eq!((next.active, site.show(next.window.start).as_str()), (false, "2027-03-02T13:00:00"));
    let story = site.why(Query::WhyReservation("morning".into())).sentences.join(" ");
    let bob = "job 2 of bob from 2027-03-01T13:02:00 to 2027-03-01T13:25:00";
    assert_says(
        story,
        &["ended at 2027-03-01T13:30:00", "idle since 2027-03-01T13:25:00", "job 1 of ada", bob, "job 3 of eve"],
    );
}

#[test]
fn case_1_a_new_start_time_anchors_the_series_today_and_restarts_the_clock() {
    let mut site = Site::with_nodes(1);
    site.reserve("Res=r StartTime=now Duration=45 Nodes=n1 Users=ada Flags=DAILY,PURGE_COMP");
    assert_eq!(site.update("r", "StartTime=14:00").unwrap_err().code, RefusalCode::ReservationStarted);
    site.wait("10:00");
    site.update("r", "StartTime=14:00").unwrap();
    site.wait_until("14:01");
    let row = site.reservation("r");
    assert_eq!((row.window.length(), row.purge_time), (span("45"), Some(site.time("14:05"))));
}

#[test]
fn case_1_a_pending_job_keeps_it_alive_only_while_it_could_start() {
    let mut site = Site::with_nodes(1);
    site.reserve("Res=r StartTime=now Duration=60 Nodes=n1 Users=ada Flags=PURGE_COMP=5");
    site.submit(job("ada").inside("r").time("40").held());
    site.wait_until("12:25:59");
    assert_eq!(site.reservation("r").idle_since.map(|since| site.show(since)).unwrap(), "2027-03-01T12:21:00");
    site.wait("0:01");
    assert!(site.reservations().is_empty());
}

#[test]
fn case_2_a_daily_reservation_and_a_one_off_on_a_later_day_get_different_nodes() {
    let daily = "StartTime=now Duration=2:00:00 NodeCnt=1 Flags=DAILY Users=ada";
    for day in ["2027-03-02", "2027-03-09", "2031-08-17"] {
        let one_off = format!("StartTime={day}T12:10 Duration=2:00:00 NodeCnt=1 Users=bob");
        for order in [[daily, &one_off], [&one_off, daily]] {
            let mut site = Site::with_nodes(2);
            let [first, second] = order.map(|words| site.reserve(words));
            assert_ne!(site.nodes_of(&first), site.nodes_of(&second));
        }
    }
}

#[test]
fn case_2_a_collision_on_named_nodes_is_refused_with_its_first_time() {
    let mut site = Site::with_nodes(2);
    site.reserve("Res=later StartTime=2027-04-09T13:30 Duration=60 Nodes=n1 Users=bob");
    let refusal = site.try_reserve("StartTime=13:00 Duration=60 Nodes=n[1-2] Flags=WEEKDAY Users=ada").unwrap_err();
    assert_eq!(refusal.code, RefusalCode::ReservationOverlap);
    assert_says(refusal.detail, &["\"later\" has n1 at 2027-04-09T13:30:00", "first window that fits"]);
    assert_eq!(site.reservations().len(), 1);
}

#[test]
fn case_2_an_outsider_is_planned_against_every_occurrence_and_told_so() {
    let mut site = Site::with_nodes(1);
    site.reserve("Res=daily StartTime=14:00 Duration=2:00:00 Nodes=n1 Flags=DAILY Users=ada");
    let (too_long, warning) = site.try_submit(job("bob").time("23:00:00")).unwrap();
    assert_says(warning, &["\"daily\"", "no start can be planned", "--time=01:59:00"]);
    let (overnight, warning) = site.try_submit(job("bob").time("2:00:00")).unwrap();
    assert_says(warning, &["expected to start at 2027-03-01T16:00:00"]);
    site.wait("3-00:00:00");
    assert_eq!(site.status(too_long), "PD ReqNodeNotAvail, May be reserved for other job");
    let started = site.run_of(overnight).placed;
    assert_eq!(site.show(started), "2027-03-01T16:00:00");
}

#[test]
fn case_3_a_reservations_jobs_do_not_wait_behind_an_outsider() {
    let mut site = Site::with_nodes(3);
    site.reserve("Res=r StartTime=12:20 Duration=120 Nodes=n1 Users=ada");
    site.submit(job("bob").on("n2").whole_nodes(1).time("8:00:00"));
    let blocked = site.submit(job("bob").whole_nodes(2).time("60"));
    let [first, second] = [(); 2].map(|()| site.submit(job("ada").inside("r").whole_nodes(1).time("30").runs("10")));
    assert_eq!((site.status(blocked).as_str(), site.status(first).as_str()), ("PD Resources", "PD Reservation"));
    let why = site.why(Query::WhyJob(blocked.into()));
    assert_eq!((why.blocking_reservations, why.limit_to_start_now), (vec!["r".into()], Some(span("19"))));
    assert_eq!(why.expected_start, Some(site.time("14:20")));

    let starts = [site.time("12:20"), site.time("12:30")];
    site.wait_until("13:00");
    assert_eq!([site.run_of(first).placed, site.run_of(second).placed], starts);
}

#[test]
fn case_3_an_expired_one_off_goes_away_and_leaves_ordinary_jobs() {
    for (flags, afterwards) in [("", "PD ReservationDeleted"), ("Flags=NO_HOLD_JOBS_AFTER_END", "R n1")] {
        let mut site = Site::with_nodes(1);
        site.reserve(&format!("Res=r StartTime=now Duration=60 Nodes=n1 Users=ada {flags}"));
        site.submit(job("ada").inside("r").whole_nodes(1).time("60"));
        let left_over = site.submit(job("ada").inside("r").time("30"));
        assert_says(
            site.run(Command::DeleteReservation("r".into())).unwrap_err().detail,
            &["job 1 of ada", "job 2 of ada"],
        );
        site.wait("45");
        assert_eq!(site.status(left_over), "PD ReservationTimeLimit");
        site.wait("15");
        assert!(site.reservations().is_empty());
        assert_eq!(site.status(left_over), afterwards);
        site.act("ada", left_over, JobAction::Release).unwrap();
        assert_eq!(site.status(left_over), "R n1");
    }
}

fn site_with_a_magnet(settings: &str) -> Site {
    let mut site = Site::new(&format!(
        "NodeName=n[1-3] CPUs=16;PartitionName=batch Nodes=ALL Default=YES;Epilog=/bin/true;{settings}"
    ));
    site.cluster.agents.epilog_time = span("0:20");
    site.reserve("Res=magnet StartTime=now Duration=60 Nodes=n3 Users=ada Flags=MAGNETIC");
    site
}

#[test]
fn case_4_a_completing_job_does_not_push_work_off_a_magnet() {
    let mut site = site_with_a_magnet("");
    let short = site.submit(job("ada").time("5").runs("0:05"));
    site.wait("0:07");
    assert_eq!(site.status(short), "CG n3");
    let attracted = site.submit(job("ada").time("5").cpus(14));
    let named = site.submit(job("ada").time("5").inside("magnet"));
    let needs_the_last_cpu = site.submit(job("ada").time("5").inside("magnet"));
    assert_eq!([attracted, named, needs_the_last_cpu].map(|job| site.status(job)), ["R n3", "R n3", "PD Resources"]);
    site.wait("0:18");
    assert_eq!(site.status(needs_the_last_cpu), "R n3");
}

#[test]
fn case_4_under_slurms_rule_a_completing_job_blocks_its_node() {
    let mut site = site_with_a_magnet("EpilogBlocks=node");
    site.submit(job("ada").time("5").runs("0:05"));
    site.wait("0:07");
    let [attracted, named] = [job("ada"), job("ada").inside("magnet")].map(|job| site.submit(job.time("5")));
    assert_eq!([attracted, named].map(|job| site.status(job)), ["R n1", "PD Resources"]);
    site.wait("0:18");
    assert_eq!(site.status(named), "R n3");
}

#[test]
fn case_4_complete_wait_holds_back_only_the_job_that_would_fit_the_magnet() {
    for (seconds, ends_up) in [(32, "R n3"), (10, "R n1")] {
        let mut site = site_with_a_magnet(&format!("CompleteWait={seconds}"));
        site.submit(job("ada").time("5").cpus(16).runs("0:05"));
        site.wait("0:07");
        let waiting = site.submit(job("ada").time("5").cpus(16));
        let outsider = site.submit(job("bob").time("5").on("n2"));
        site.wait("0:09");
        assert_eq!((site.row(waiting).state, site.status(outsider).as_str()), (JobState::Pending, "R n2"));
        site.wait("0:09");
        assert_eq!(site.status(waiting), ends_up);
    }
}

#[test]
fn case_4_a_failed_epilog_drains_its_node() {
    let mut site = site_with_a_magnet("");
    let n3 = site.node("n3");
    site.cluster.agents.failing_epilogs.insert(n3);
    let first = site.submit(job("ada").time("5").runs("0:05"));
    site.wait("1:00");
    assert_eq!(site.status(first), "CD");
    assert_says(site.why(Query::WhyNode("n3".into())).sentences.join(" "), &["drained", "Epilog failed"]);
}

fn site_24_minutes_before_the_end(flags: &str) -> Site {
    let mut site = Site::with_nodes(2);
    site.reserve(&format!("Res=course StartTime=now Duration=6:00:00 Nodes=n1 Users=ada {flags}"));
    site.wait_until("17:36");
    site
}

#[test]
fn case_5_a_job_that_cannot_finish_is_refused_at_submission() {
    let mut site = site_24_minutes_before_the_end("");
    let refusal = site.try_submit(job("ada").inside("course").time("10:00:00")).unwrap_err();
    assert_eq!(refusal.code, RefusalCode::InvalidTimeLimit);
    assert_says(refusal.detail, &["ends at 2027-03-01T18:00:00, in 00:24:00", "10:00:00", "--time-min"]);
    assert!(site.try_submit(job("ada").inside("course")).is_err(), "it needs half the window");
    assert!(site.try_submit(job("ada").inside("course").time("25")).is_err());
    site.wait("0:59");
    assert!(site.try_submit(job("ada").inside("course").time("24")).is_ok(), "under a minute is forgiven");
}

#[test]
fn case_5_a_cut_is_announced_and_shown() {
    for (flags, job) in [("", job("ada").inside("course").time_min("20")), ("Flags=TRIM", job("ada").inside("course"))]
    {
        let mut site = site_24_minutes_before_the_end(flags);
        let (id, warning) = site.try_submit(job.time("10:00:00")).unwrap();
        assert_says(warning, &["may be cut", "18:00:00"]);
        assert_eq!(site.row(id).time_limit, span("24"));
        site.wait("24");
        assert_eq!(site.status(id), "TO");
    }
}

#[test]
fn case_5_a_job_that_fits_only_a_later_occurrence_waits_for_it() {
    let mut site = site_24_minutes_before_the_end("Flags=DAILY");
    let (id, warning) = site.try_submit(job("ada").inside("course").time("5:00:00")).unwrap();
    assert_says(warning, &["waits for the occurrence at 2027-03-02T12:00:00"]);
    site.wait_until("2027-03-02T12:00");
    assert_eq!(site.status(id), "R n1");
}

#[test]
fn case_5_a_magnet_cuts_nobody() {
    let mut site = site_24_minutes_before_the_end("Flags=MAGNETIC");
    let jobs = [job("ada").time("24"), job("ada").time("10:00:00"), job("ada")].map(|job| site.submit(job));
    assert_eq!(jobs.map(|job| site.status(job)), ["R n1", "R n2", "R n1"]);
    site.wait("9:00:00");
    assert_eq!(jobs.map(|job| site.status(job)), ["TO", "R n2", "R n1"]);
}

#[test]
fn case_5_any_reservation_and_flex_run_across_the_edges() {
    let mut site = site_24_minutes_before_the_end("");
    site.reserve("Res=next StartTime=18:00 Duration=60 Nodes=n1 Users=ada Flags=FLEX");
    let anywhere = |job: crate::site::Sbatch| job.spec(|spec| spec.any_reservation = true).on("n1").time("10:00:00");
    let [ada, bob] = [job("ada"), job("bob")].map(|job| site.submit(anywhere(job)));
    let early = site.submit(job("ada").inside("next").time("10:00:00"));
    site.wait("30");
    assert_eq!([ada, early].map(|job| site.status(job)), ["R n1", "R n2"]);
    assert_eq!(site.row(bob).state, JobState::Pending);
    assert_eq!(site.row(ada).time_limit, span("10:00:00"));
}

#[test]
fn case_5_time_lost_to_prologs_and_epilogs_is_forgiven() {
    let mut site = Site::with_settings(1, "Prolog=/bin/true;Epilog=/bin/true");
    (site.cluster.agents.prolog_time, site.cluster.agents.epilog_time) = (span("2"), span("3"));
    site.reserve("Res=r StartTime=now Duration=60 Nodes=n1 Users=ada");
    let jobs = [(); 3].map(|()| site.submit(job("ada").inside("r").whole_nodes(1).time("20")));
    let end = site.time("13:00");
    site.wait("59");
    assert_eq!(jobs.map(|job| site.status(job)), ["TO", "TO", "R n1"]);
    assert_eq!(site.run_of(jobs[2]).expected_end(), end);
}

#[test]
fn case_5_overrun_lengthens_the_window_but_not_into_the_next_reservation() {
    let mut site = Site::with_settings(2, "ResvOverRun=30;ResvGuard=0");
    site.reserve("Res=a StartTime=now Duration=60 Nodes=n1 Users=ada");
    site.reserve("Res=b StartTime=now Duration=60 Nodes=n2 Users=ada");
    site.reserve("StartTime=13:10 Duration=60 Nodes=n2 Users=bob");
    let limits = ["a", "b"].map(|name| {
        let id = site.submit(job("ada").inside(name).time("10:00:00").time_min("5"));
        site.row(id).time_limit
    });
    assert_eq!(limits, [Span::minutes(90), Span::minutes(70)]);
}

#[test]
fn case_5_an_update_cuts_running_jobs_only_by_force() {
    let mut site = Site::with_nodes(1);
    site.reserve("Res=r StartTime=now Duration=60 Nodes=n1 Users=ada");
    let id = site.submit(job("ada").inside("r").time("50"));
    assert_says(site.update("r", "Duration=30").unwrap_err().detail, &["job 1 of ada", "Force=yes"]);
    site.update("r", "Duration=30 Force=yes").unwrap();
    assert_eq!(site.row(id).time_limit, span("30"));
    site.update("r", "Duration=40").unwrap();
    site.wait("39");
    assert_eq!(site.status(id), "R n1");
    site.wait("1");
    assert_eq!(site.status(id), "TO");
}
