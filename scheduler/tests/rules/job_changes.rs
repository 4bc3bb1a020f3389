//! Admission, and what updates and requeues may and may not do.

use berth_model::*;

use crate::site::{Sbatch, Site, assert_says, job, span};

const REQUEUE: JobAction = JobAction::Requeue { hold: false };

fn update(changes: JobUpdate) -> JobAction {
    JobAction::Update(Box::new(changes))
}

fn in_partitions(job: Sbatch, names: &str) -> Sbatch {
    job.spec(|spec| spec.partitions = names.split(',').map(Into::into).collect())
}

fn drain_partition(site: &mut Site, name: &str) {
    let old = site.cluster.core.state().config().partition(name).unwrap().clone();
    let partition = Partition { state: PartitionState::Drain, ..old.clone() }.into();
    let command = Command::PutPartition { partition, as_read: Some(old.into()) };
    site.run(command.clone()).unwrap();
    assert_says(site.run(command).unwrap_err().detail, &["changed meanwhile"]);
}

#[test]
fn a_memory_ceiling_holds_on_every_node() {
    let tasks = |nodes, tasks, memory| {
        job("ada").shape(|shape| (shape.nodes, shape.tasks, shape.memory) = (nodes, Some(tasks), Some(memory)))
    };
    for (ceiling, job, expected) in [
        ("MaxMemPerNode=4000", tasks(None, 8, Memory::PerCpu(1000)), &[(4, 4000), (4, 4000)][..]),
        ("MaxMemPerNode=2000", tasks(None, 3, Memory::PerCpu(800)), &[(2, 1600), (1, 800)]),
        ("MaxMemPerCPU=1000", tasks(None, 1, Memory::PerNode(2000)), &[(2, 2000)]),
        ("MaxMemPerCPU=1000", tasks(Some((2, 2)), 2, Memory::PerNode(4000)), &[(4, 4000), (4, 4000)]),
    ] {
        let mut site = Site::with_settings(2, &format!("SelectTypeParameters=CR_CPU_Memory;{ceiling}"));
        let id = site.submit(job);
        let got: Vec<_> = site.run_of(id).shares.iter().map(|it| (it.resources.cpus, it.resources.memory_mb)).collect();
        assert_eq!(got, expected, "{ceiling}");
    }
    let mut site = Site::with_settings(2, "MaxMemPerNode=2000");
    for job in [tasks(Some((2, 2)), 5, Memory::PerCpu(800)), tasks(None, 1, Memory::PerNode(2001))] {
        assert_says(site.try_submit(job).unwrap_err().detail, &["2000"]);
    }
}

#[test]
fn a_deadline_without_a_limit_gives_the_job_what_time_there_is() {
    let mut site = Site::with_settings(1, "PartitionName=long Nodes=ALL MaxTime=1-0");
    let mut hurried = in_partitions(job("ada"), "long");
    hurried.submission.deadline = Some(TimeSpec::FromNow(span("60")));
    let id = site.submit(hurried);
    assert_eq!(site.run_of(id).time_limit, span("60"));
}

#[test]
fn a_job_that_no_nodes_can_hold_is_refused_although_it_is_also_too_long() {
    let mut site = Site::with_settings(2, "PartitionName=short Nodes=ALL MaxTime=10");
    let refusal = site.try_submit(in_partitions(job("ada"), "short").whole_nodes(50).time("60")).unwrap_err();
    assert_says(refusal.detail, &["needs 50 nodes"]);
}

#[test]
fn a_priority_of_zero_holds_a_job_and_another_releases_it() {
    let mut site = Site::with_nodes(1);
    let [first, second] = [(); 2].map(|()| site.submit(job("ada").whole_nodes(1)));
    let priority = |priority| update(JobUpdate { priority: Some(priority), ..Default::default() });
    site.act("root", second, priority(0)).unwrap();
    site.act("ada", first, JobAction::Cancel).unwrap();
    site.wait("1");
    assert_eq!(site.status(second), "PD JobHeldAdmin");
    site.act("root", second, priority(5)).unwrap();
    assert_eq!(site.status(second), "R n1");
}

#[test]
fn a_draining_partition_keeps_the_jobs_that_wait_in_it_and_takes_no_finished_one_back() {
    let mut site = Site::with_settings(1, "PartitionName=old Nodes=ALL");
    let finished = site.submit(in_partitions(job("ada"), "old").runs("1"));
    let waiting = site.submit(in_partitions(job("ada"), "old,batch").held());
    site.wait("2");
    drain_partition(&mut site, "old");
    let shorter = JobUpdate { time_limit: Some((Op::Set, span("5"))), ..Default::default() };
    site.act("ada", waiting, update(shorter)).unwrap();
    assert_eq!(site.row(waiting).job.shown_partition(), "old,batch");
    assert_eq!(site.act("ada", finished, REQUEUE).unwrap_err().code, RefusalCode::PartitionClosed);
}

#[test]
fn an_update_that_only_some_tasks_take_says_so() {
    let mut site = Site::with_nodes(1);
    let array = site.submit(job("ada").array("1-8").time("5"));
    let longer = JobUpdate { time_limit: Some((Op::Set, span("60"))), ..Default::default() };
    assert_says(
        site.act("ada", array, update(longer)).unwrap_err().detail,
        &["running job", "other tasks were updated"],
    );
    assert_eq!(site.row(format!("{array}_8")).time_limit, span("60"));
}

#[test]
fn only_failures_of_nodes_use_up_a_jobs_requeues() {
    let mut site = Site::with_settings(3, "MaxBatchRequeue=1");
    let id = site.submit(job("ada"));
    for _ in 0..3 {
        site.act("ada", id, REQUEUE).unwrap();
        site.wait("1");
    }
    for (node, status) in [("n1", "R n2"), ("n2", "PD JobHoldMaxRequeue")] {
        site.set_node(node, NodeTransition::Down).unwrap();
        site.wait("1");
        assert_eq!(site.status(id), status);
    }
}

#[test]
fn an_arrays_one_mail_tells_of_a_task_that_failed_long_before_the_end() {
    let mut site = Site::with_settings(1, "MailProg=/bin/mail");
    let array = site.submit(job("ada").array("0-2%1").runs("30").spec(|spec| spec.mail_events = MailEvents::FAIL));
    let shorter = JobUpdate { time_limit: Some((Op::Set, span("1"))), ..Default::default() };
    site.act("ada", format!("{array}_0"), update(shorter)).unwrap();
    site.wait("120");
    let mails = site.cluster.side_effects.iter().filter_map(|effect| match effect {
        berth_scheduler::Effect::Mail { subject, .. } => Some(subject.as_str()),
        _ => None,
    });
    let [mail] = mails.collect::<Vec<_>>()[..] else { panic!("not one mail") };
    assert_says(mail, &["Failed, Mixed"]);
}

#[test]
fn a_job_without_gpus_finds_the_nodes_without_them_behind_many_that_have_some() {
    let nodes = "NodeName=g[1-100] CPUs=4 Gres=gpu:1;NodeName=n1 CPUs=4";
    let mut site = Site::new(&format!("{nodes};PartitionName=p Nodes=ALL Default=YES"));
    let id = site.submit(job("ada"));
    assert_eq!(site.status(id), "R n1");
}
