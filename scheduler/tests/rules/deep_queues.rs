//! What keeps a deep queue cheap.

use std::sync::Arc;

use berth_model::*;

use crate::site::{Site, job, user};

#[test]
fn a_users_alike_jobs_share_their_owner_and_spec() {
    let mut site = Site::with_nodes(1);
    let ids = [job("ada"), job("bob"), job("ada"), job("ada").cpus(2)].map(|job| site.submit(job.held()));
    let stored = site.cluster.store.records().map(|record| codec::decode(&codec::encode(&record)).unwrap());
    for state in [site.cluster.core.state().clone(), stored.collect()] {
        let [first, _, alike, wider] = ids.map(|id| state.job(id).unwrap());
        assert!(Arc::ptr_eq(&first.spec, &alike.spec) && Arc::ptr_eq(&first.owner, &wider.owner));
        assert_eq!(wider.spec.shape.cpus_per_task, Some(2));
    }
}

#[test]
fn cancelling_a_deep_queue_in_portions_starts_none_of_it() {
    let mut site = Site::with_nodes(1);
    let running = site.submit(job("ada").cpus(4).runs("1:00:00"));
    let spec = JobSpec::clone(&site.row(running).job.spec);
    let submit = Command::Submit(Box::new(Submission { spec, ..Submission::default() }));
    (0..5100).for_each(|_| drop(site.cluster.execute(&user("ada"), submit.clone()).unwrap()));
    let others = site.submit(job("bob").held());

    let (mut filter, mut requests) = (JobFilter::default(), 0);
    while requests == 0 || filter.unplaced_below.is_some() {
        let reply = site.run_as(&user("ada"), Command::Jobs(Box::new(filter.clone()), JobAction::Cancel));
        let Ok(Reply::Jobs { failures, rest_below }) = reply else { panic!("{reply:?}") };
        assert_eq!(failures, []);
        (filter.unplaced_below, requests) = (rest_below, requests + 1);
    }
    assert_eq!(requests, 2);
    site.wait("1");
    let jobs = || site.cluster.core.state().all_jobs();
    assert!(jobs().filter(|job| !job.is_finished()).map(|job| job.id).eq([others]));
    assert!(jobs().filter(|job| job.attempts > 0).map(|job| job.id).eq([running]));
}

#[test]
fn the_outlook_has_the_planned_jobs_and_the_first_of_the_rest_and_counts_what_is_left() {
    let mut site = Site::with_settings(1, "SchedulerParameters=bf_max_job_test=1");
    let wide = || job("ada").cpus(4).time("60").runs("30:00");
    let (running, planned) = (site.submit(wide()), site.submit(wide()));
    site.submit(wide().array("1-10").held());
    let next = site.submit(wide());
    site.submit(wide());
    for (unplanned, ids, left_out) in [(1, &[running, planned, next][..], (2, 11)), (0, &[running, planned], (3, 12))] {
        let Answer::Outlook(outlook) = site.ask(Query::Outlook { unplanned }) else { panic!() };
        assert_eq!(outlook.rows.iter().map(|row| row.job.id).collect::<Vec<_>>(), ids);
        assert_eq!((outlook.jobs_left_out, outlook.tasks_left_out), left_out);
    }
}

#[test]
fn a_listing_in_parts_is_the_whole_listing() {
    let mut site = Site::with_nodes(1);
    let ids: Vec<_> = (0..5).map(|_| site.submit(job("ada"))).collect();
    let query = Query::Jobs { filter: Box::default(), with_steps: false };
    let mut view = site.cluster.core.view(site.cluster.now(), user("ada"), query);
    let parts = [(); 3].map(|()| {
        let Ok(Answer::Jobs(rows)) = view.next_part(&site.cluster.store, 2) else { panic!() };
        (rows.iter().map(|row| row.job.id).collect::<Vec<_>>(), !view.has_more())
    });
    assert_eq!(parts, [(ids[..2].to_vec(), false), (ids[2..4].to_vec(), false), (ids[4..].to_vec(), true)]);
}
