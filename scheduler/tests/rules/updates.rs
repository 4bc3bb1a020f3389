//! What an update of a reservation keeps, and what it says of the rest.

use berth_model::*;

use crate::site::{Site, assert_says, job, span, user};

const NOW: &str = "Users=ada StartTime=now Duration=120";

fn warnings(site: &mut Site, words: &str) -> String {
    let Ok(Reply::Reserved { warnings, .. }) = site.update("r", words) else { panic!("{words} was refused") };
    warnings.concat()
}

#[test]
fn adding_and_removing_nodes_keeps_the_partition_and_says_that_a_count_is_gone() {
    let mut site = Site::with_settings(4, "PartitionName=upper Nodes=n[2-4]");
    site.reserve(&format!("Res=r {NOW} NodeCnt=1 PartitionName=upper"));
    assert_says(site.update("r", "Nodes-=n2").unwrap_err().detail, &["would leave no nodes"]);
    assert_says(site.update("r", "Nodes+=n1").unwrap_err().detail, &["n1 is not in its partition \"upper\""]);
    assert_says(warnings(&mut site, "Nodes+=n3"), &["now fixed"]);
    assert_eq!(site.reservation("r").reservation.demand.partition.as_deref(), Some("upper"));
    assert_eq!((warnings(&mut site, "Nodes-=n2"), site.nodes_of("r")), (String::new(), "n3".into()));
}

#[test]
fn a_count_keeps_the_nodes_that_it_was_to_pick_from() {
    let mut site = Site::with_nodes(5);
    site.reserve(&format!("Res=r {NOW} Nodes=n[3-5] NodeCnt=1"));
    for (words, nodes) in [("NodeCnt=2", "n[3-4]"), ("NodeCnt=", "n[3-5]"), ("NodeCnt=4", "n[1,3-5]")] {
        site.update("r", words).unwrap();
        assert_eq!(site.nodes_of("r"), nodes, "{words}");
    }
}

#[test]
fn a_skipped_day_or_week_stays_skipped_when_the_series_changes() {
    for (rule, skip, change, start) in [
        ("DAILY", "2027-03-03", "Flags-=DAILY Flags+=WEEKDAY", "2027-03-04T09:00:00"),
        ("WEEKLY", "2027-03-09", "StartTime=2027-03-06T10:00", "2027-03-20T10:00:00"),
    ] {
        let mut site = Site::with_nodes(1);
        site.reserve(&format!("Res=r Users=ada Nodes=n1 StartTime=2027-03-02T09:00 Duration=30 Flags={rule}"));
        site.update("r", &format!("Skip={skip}")).unwrap();
        assert_eq!(warnings(&mut site, change), "");
        site.update("r", "Skip").unwrap();
        let next = site.reservation("r").window.start;
        assert_eq!(site.show(next), start);
    }
}

#[test]
fn skips_that_cannot_be_kept_are_named_and_far_ones_refused() {
    let mut site = Site::with_nodes(1);
    site.reserve("Res=r Users=ada Nodes=n1 StartTime=2027-03-02T09:00 Duration=30 Flags=DAILY Skip=2027-03-05");
    assert_says(site.update("r", "Skip=2029-03-05").unwrap_err().detail, &["two years"]);
    assert_says(warnings(&mut site, "Flags-=DAILY Flags+=HOURLY"), &["no longer skipped"]);
}

#[test]
fn an_earlier_end_also_cuts_a_job_that_has_a_deadline() {
    let mut site = Site::with_nodes(1);
    site.reserve(&format!("Res=r {NOW} Nodes=n1"));
    let mut hurried = job("ada").inside("r").time("50");
    hurried.submission.deadline = Some(TimeSpec::FromNow(span("60")));
    let id = site.submit(hurried);
    assert_says(site.update("r", "Duration=5").unwrap_err().detail, &["job 1 of ada", "Force=yes"]);
    site.update("r", "Duration=5 Force=yes").unwrap();
    assert_eq!(site.run_of(id).expected_end(), site.time("12:05"));
}

#[test]
fn a_job_gets_time_back_up_to_the_default_of_the_partition_that_it_runs_in() {
    let partitions = "PartitionName=short Nodes=n1 DefaultTime=10;PartitionName=long Nodes=n2 DefaultTime=90";
    let mut site = Site::with_settings(2, partitions);
    site.reserve("Res=r Users=ada StartTime=now Duration=60 Nodes=n2");
    let id = site.submit(job("ada").inside("r").spec(|spec| spec.partitions = vec!["short".into(), "long".into()]));
    site.update("r", "Duration=120").unwrap();
    assert_eq!(site.run_of(id).time_limit, span("90"));
}

#[test]
fn a_refusal_keeps_private_jobs_private() {
    let mut site = Site::with_settings(1, "PrivateData=jobs");
    site.reserve("Res=r Users=ada,bob StartTime=now Duration=60 Nodes=n1 Flags=DAILY,USER_DELETE");
    site.submit(job("bob").inside("r").time("30"));
    let skip = Command::UpdateReservation { edit: site.edit("Res=r Skip"), test_only: false };
    for command in [skip, Command::DeleteReservation("r".into())] {
        let detail = site.run_as(&user("ada"), command).unwrap_err().detail;
        assert_says(&detail, &["a job of another user"]);
        assert!(!detail.contains("bob") && !detail.contains("Force"), "{detail}");
    }
}

#[test]
fn a_qos_that_was_deleted_stands_in_the_way_of_no_update() {
    let mut site = Site::with_nodes(1);
    site.define("qos gone");
    site.reserve(&format!("Res=r {NOW} Nodes=n1 QOS=Gone,normal"));
    site.define("delete qos gone");
    site.update("r", "Duration=30").unwrap();
    site.update("r", "QOS-=gone").unwrap();
    assert_eq!(site.update("r", "QOS+=gone").unwrap_err().code, RefusalCode::InvalidQos);
}
