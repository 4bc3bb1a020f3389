//! Dependencies, where they meet arrays, requeues and updates.

use berth_model::*;

use crate::site::{Sbatch, Site, assert_says, job};

fn named(job: Sbatch) -> Sbatch {
    job.spec(|spec| spec.name = "same".into())
}

fn update(changes: JobUpdate) -> JobAction {
    JobAction::Update(Box::new(changes))
}

#[test]
fn each_named_task_counts_for_itself_also_after_the_array_has_retired() {
    let mut site = Site::with_nodes(1);
    let array = site.submit(job("ada").array("1-4").runs("1"));
    site.act("ada", format!("{array}_3"), JobAction::Cancel).unwrap();
    site.wait("60");
    for (tasks, status) in [([1, 2], "R n1"), ([2, 3], "PD DependencyNeverSatisfied")] {
        let child = site.submit(job("ada").after(format!("afterok:{array}_{}:{array}_{}", tasks[0], tasks[1])));
        assert_eq!(site.status(child), status);
    }
    let refusal = site.try_submit(job("ada").after(format!("afterok:{array}_1:{array}_5"))).unwrap_err();
    assert_says(refusal.detail, &[&format!("no job {array}_5")]);
}

#[test]
fn aftercorr_on_a_finished_array_makes_a_record_for_each_outcome_and_not_for_each_task() {
    let mut site = Site::with_nodes(25);
    let first = site.submit(job("ada").array("1-100").runs("1"));
    site.act("ada", format!("{first}_[7-8]"), JobAction::Cancel).unwrap();
    let other = site.submit(job("ada").held());
    site.wait("2");
    let second = site.submit(job("ada").array("1-100").after(format!("aftercorr:{first},afterok:{other}")));
    let rows = site.rows(second).into_iter().map(|row| (row.job.task_count(), row.reason));
    let mut records: Vec<_> = rows.collect();
    records.sort_by_key(|(tasks, _)| *tasks);
    assert_eq!(records, [(2, Reason::DependencyNeverSatisfied), (98, Reason::Dependency)]);
}

#[test]
fn a_job_that_was_cancelled_and_requeued_hears_what_it_missed() {
    let mut site = Site::with_nodes(1);
    let parent = site.submit(job("ada").runs("1"));
    let child = site.submit(job("ada").after(format!("afterok:{parent}")));
    site.act("ada", child, JobAction::Cancel).unwrap();
    site.wait("2");
    site.act("ada", child, JobAction::Requeue { hold: false }).unwrap();
    assert_eq!(site.status(child), "R n1");
}

#[test]
fn the_delay_of_after_goes_with_its_condition() {
    let mut site = Site::with_nodes(2);
    let parent = site.submit(job("ada").runs("5"));
    let [either, cleared, patient] = [format!("?afterok:{parent}"), String::new(), String::new()]
        .map(|other| site.submit(job("ada").after(format!("after:{parent}+60{other}"))));
    site.wait("6");
    site.act("ada", cleared, update(JobUpdate { dependency: Some(Dependency::default()), ..Default::default() }))
        .unwrap();
    assert_eq!([either, cleared, patient].map(|id| site.status(id)), ["R n1", "R n1", "PD Dependency"]);
    site.cluster.change_leader();
    site.wait("54");
    assert_eq!(site.run_of(patient).placed, site.time("13:00"));
    let refusal = site.try_submit(job("ada").after(format!("after:{parent}+4294967295"))).unwrap_err();
    assert_says(refusal.detail, &["hundred years"]);
}

#[test]
fn a_singleton_starts_when_its_namesake_is_renamed() {
    let mut site = Site::with_nodes(1);
    let [running, waiting] = [job("ada"), job("ada").after("singleton")].map(|job| site.submit(named(job)));
    site.act("ada", running, update(JobUpdate { name: Some("other".into()), ..Default::default() })).unwrap();
    assert_eq!(site.status(waiting), "R n1");
}

#[test]
fn a_singleton_waits_for_every_task_of_an_earlier_array() {
    let mut site = Site::with_nodes(1);
    let array = site.submit(named(job("ada").array("0-1").runs("1").held()));
    let later = site.submit(named(job("ada").after("singleton")));
    site.act("ada", format!("{array}_0"), update(JobUpdate { nice: Some(1), ..Default::default() })).unwrap();
    site.act("ada", format!("{array}_1"), JobAction::Release).unwrap();
    site.wait("2");
    assert_eq!(site.status(later), "PD Dependency");
    site.act("ada", format!("{array}_0"), JobAction::Release).unwrap();
    site.wait("2");
    assert_eq!(site.status(later), "R n1");
}

#[test]
fn all_tasks_of_a_singleton_array_start_although_one_was_split_off() {
    let mut site = Site::with_nodes(1);
    site.submit(named(job("ada").runs("1")));
    let array = site.submit(named(job("ada").array("0-2").after("singleton")));
    site.act("ada", format!("{array}_1"), update(JobUpdate { nice: Some(1), ..Default::default() })).unwrap();
    site.wait("2");
    assert_eq!([0, 1, 2].map(|task| site.status(format!("{array}_{task}"))), ["R n1"; 3]);
}

#[test]
fn a_singleton_starts_when_a_later_namesake_returns_to_the_queue() {
    let mut site = Site::with_nodes(1);
    let [_, waiting, later] =
        [job("ada").runs("1"), job("ada").after("singleton"), job("ada")].map(|job| site.submit(named(job)));
    site.wait("2");
    site.act("ada", later, JobAction::Requeue { hold: true }).unwrap();
    site.wait("1");
    assert_eq!(site.status(waiting), "R n1");
}
