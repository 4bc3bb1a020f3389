//! Shapes, backfill, arrays, dependencies and the failures of nodes.

use berth_model::{
    Command, GpuGroup, GpusPer, JobAction, JobId, JobUpdate, Memory, NodeTransition, Op, Query, RefusalCode, Request,
    RequestId, Shape, TimeSpec,
};

use crate::site::{Site, assert_says, job, span, user};

/// Each node with its tasks, CPUs and GPUs.
fn layout(site: &mut Site, shape: Shape) -> String {
    let id = site.submit(job("ada").shape(|own| *own = shape));
    let run = site.run_of(id);
    site.act("ada", id, JobAction::Cancel).unwrap();
    let shares = run.shares.iter().map(|share| {
        let name = &site.cluster.core.state().node(share.node).def.name;
        format!("{name}:{}/{}/{}", share.tasks, share.resources.cpus, share.resources.gpu_count())
    });
    shares.collect::<Vec<_>>().join(" ")
}

fn mixed_site() -> Site {
    Site::new(
        "SelectTypeParameters=CR_CPU_Memory;PartitionName=p Nodes=ALL Default=YES;NodeName=n[1-3] CPUs=4 RealMemory=4000 Features=cheap;\
         NodeName=g[1-2] CPUs=8 RealMemory=16000 Gres=gpu:a100:4 Features=fast,ib Weight=10",
    )
}

#[test]
fn shapes_get_the_nodes_and_tasks_that_slurm_gives() {
    let mut site = mixed_site();
    let (nodes, none) = (|count| Some((count, count)), Shape::default);
    let gpus = |per, count| Some((per, GpuGroup { kind: None, count }));
    for (shape, expected) in [
        (none(), "n1:1/1/0"),
        (Shape { nodes: nodes(2), tasks: Some(4), ..none() }, "n1:3/3/0 n2:1/1/0"),
        (Shape { nodes: nodes(2), tasks: Some(3), cpus_per_task: Some(2), ..none() }, "n1:2/4/0 n2:1/2/0"),
        (Shape { tasks: Some(10), ..none() }, "n1:4/4/0 n2:4/4/0 n3:2/2/0"),
        (Shape { nodes: nodes(1), tasks: Some(6), ..none() }, "g1:6/6/0"),
        (Shape { tasks: Some(5), tasks_per_node: Some(2), ..none() }, "n1:2/2/0 n2:2/2/0 n3:1/1/0"),
        (Shape { nodes: Some((2, 4)), ..none() }, "g1:1/1/0 n1:1/1/0 n2:1/1/0 n3:1/1/0"),
        (Shape { exclusive: true, ..none() }, "n1:1/4/0"),
        (Shape { memory: Some(Memory::PerNode(5000)), ..none() }, "g1:1/1/0"),
        (Shape { tasks: Some(3), memory: Some(Memory::PerCpu(2000)), ..none() }, "n1:2/2/0 n2:1/1/0"),
        (Shape { gpus: gpus(GpusPer::Job, 6), ..none() }, "g1:1/1/4 g2:1/1/2"),
        (Shape { gpus: gpus(GpusPer::Task, 2), tasks: Some(3), ..none() }, "g1:2/2/4 g2:1/1/2"),
        (Shape { gpus: gpus(GpusPer::Node, 2), cpus_per_gpu: Some(3), ..none() }, "g1:1/6/2"),
        (Shape { constraint: Some(Box::new("fast&ib".parse().unwrap())), ..none() }, "g1:1/1/0"),
        (
            Shape {
                nodes: nodes(2),
                required_nodes: ["n3".into()].into(),
                excluded_nodes: ["n1".into()].into(),
                ..none()
            },
            "n2:1/1/0 n3:1/1/0",
        ),
    ] {
        assert_eq!(layout(&mut site, shape.clone()), expected, "{shape:?}");
    }
}

#[test]
fn a_request_that_no_node_can_meet_is_refused_with_the_reason() {
    let mut site = mixed_site();
    for (job, cause) in [
        (job("ada").cpus(9), "at most 8"),
        (job("ada").whole_nodes(6), "needs 6 nodes, and partition p has 5"),
        (job("ada").shape(|shape| shape.memory = Some(Memory::PerNode(1 << 20))), "at most 16000 MB"),
        (job("ada").shape(|shape| shape.tasks = Some(u32::MAX)), "CPUs"),
        (job("ada").shape(|shape| shape.gpus = Some((GpusPer::Node, GpuGroup { kind: None, count: 5 }))), "at most 4"),
        (
            job("ada").shape(|shape| shape.constraint = Some(Box::new("cheap&fast".parse().unwrap()))),
            "those features has 0",
        ),
    ] {
        assert_says(site.try_submit(job).unwrap_err().detail, &[cause]);
    }
}

#[test]
fn backfill_fills_the_gap_before_a_wide_job_and_does_not_delay_it() {
    let mut site = Site::with_nodes(2);
    site.submit(job("ada").whole_nodes(1).time("60"));
    let wide = site.submit(job("bob").whole_nodes(2).time("60"));
    let [long, endless, short] = [job("eve").time("61"), job("eve"), job("eve").time("60")].map(|job| site.submit(job));
    assert_eq!(
        [wide, long, endless, short].map(|job| site.status(job)),
        ["PD Resources", "PD Priority", "PD Priority", "R n2"]
    );
    assert_says(
        site.why(Query::WhyJob(long.into())).sentences.join(" "),
        &["job 2 of bob", "14:00:00", "01:00:00 or less"],
    );
    site.wait("60");
    assert_eq!(site.status(wide), "R n[1-2]");
}

#[test]
fn a_job_starts_at_once_however_deep_in_the_queue_it_is() {
    let mut site = Site::with_settings(2, "SchedulerParameters=bf_max_job_test=100");
    site.submit(job("ada").on("n1").whole_nodes(1).time("600"));
    site.submit(job("ada").on("n2").whole_nodes(1).time("600").runs("10"));
    (0..1000).for_each(|minutes| drop(site.try_submit(job("bob").on("n1").time(&(minutes + 1).to_string()))));
    let deep = site.submit(job("eve").time("5"));
    site.wait("10");
    assert_eq!(site.status(deep), "R n2");
}

#[test]
fn time_min_and_deadlines_shorten_a_job_to_start_it() {
    let mut site = Site::with_nodes(1);
    site.reserve("StartTime=13:00 Duration=60 Nodes=n1 Users=root");
    let shortened = site.submit(job("ada").time("120").time_min("30"));
    assert_eq!(site.row(shortened).time_limit, span("59"));
    let mut hurried = job("ada").whole_nodes(1).time("30");
    hurried.submission.deadline = Some(TimeSpec::FromNow(span("45")));
    let hurried = site.submit(hurried);
    site.wait("15:01");
    assert_eq!(site.status(hurried), "DL");
}

#[test]
fn an_array_is_one_record_and_its_last_task_keeps_the_id() {
    let mut site = Site::with_nodes(1);
    let array = site.submit(job("ada").array("0-999999%2").runs("1"));
    site.act("ada", "1_[4-999999]", JobAction::Cancel).unwrap();
    assert_eq!(
        ["1_0", "1_1", "1_2", "1_7"].map(|task| site.status(task)),
        ["R n1", "R n1", "PD JobArrayTaskLimit", "CA"]
    );
    assert_eq!(site.rows(array).len(), 4);
    site.wait("2");
    assert_eq!(["1_0", "1_1", "1_2", "1_3"].map(|task| site.row(task).job.id.0), [2, 3, 5, 1]);
    assert_eq!(site.status("1_3"), "CD");
}

#[test]
fn every_kind_of_dependency_is_settled() {
    let mut site = Site::with_nodes(4);
    site.submit(job("ada").runs("10"));
    site.submit(job("ada").runs("20").fails());
    let kinds = [
        "afterok:1",
        "afterok:2",
        "afternotok:1",
        "afternotok:2",
        "afterany:1:2",
        "afterok:2?afterany:1",
        "after:1+15",
    ];
    let jobs = kinds.map(|kind| site.submit(job("ada").after(kind)));
    let (waits, never, runs) = ("PD Dependency", "PD DependencyNeverSatisfied", "R");
    let mut expect = |length, expected: [&str; 7]| {
        site.wait(length);
        for ((job, kind), expected) in jobs.into_iter().zip(kinds).zip(expected) {
            let status = site.status(job);
            assert!(status == expected || (expected == runs && status.starts_with("R ")), "{kind}: {status}");
        }
    };
    expect("10", [runs, waits, never, waits, waits, runs, waits]);
    expect("10", [runs, never, never, runs, runs, runs, runs]);

    site.wait("60");
    let late = ["afterok:1", "afterok:2"].map(|kind| site.submit(job("ada").after(kind)));
    assert_eq!(late.map(|job| site.status(job)[..2].to_owned()), ["R ", "PD"], "the history remembers");
    assert_eq!(site.try_submit(job("ada").after("afterok:999")).unwrap_err().code, RefusalCode::InvalidDependency);
}

#[test]
fn singletons_run_one_at_a_time_and_tasks_follow_their_counterparts() {
    let mut site = Site::with_nodes(1);
    let jobs = [(); 3].map(|()| site.submit(job("ada").after("singleton").runs("10")));
    site.wait("10");
    assert_eq!(jobs.map(|job| site.status(job)), ["CD", "R n1", "PD Dependency"]);

    let first = site.submit(job("bob").array("1-3%1").runs("10"));
    let second = site.submit(job("bob").array("1-3").after(format!("aftercorr:{first}")).runs("60"));
    site.act("bob", format!("{first}_3"), JobAction::Cancel).unwrap();
    site.wait("10");
    assert_eq!(
        [1, 2, 3].map(|task| site.status(format!("{second}_{task}"))),
        ["R n1", "PD Dependency", "PD DependencyNeverSatisfied"]
    );
}

#[test]
fn a_job_cannot_be_made_to_wait_for_itself() {
    let mut site = Site::with_nodes(1);
    let first = site.submit(job("ada").held());
    site.submit(job("ada").after("afterok:1"));
    let circular = JobUpdate { dependency: Some("afterok:2".parse().unwrap()), ..JobUpdate::default() };
    assert_says(
        site.act("ada", first, JobAction::Update(Box::new(circular))).unwrap_err().detail,
        &["wait for itself"],
    );
}

#[test]
fn users_act_on_their_own_jobs_only_and_cannot_undo_an_operators_hold() {
    let mut site = Site::with_nodes(1);
    let running = site.submit(job("ada").time("10"));
    let pending = site.submit(job("ada").whole_nodes(1));
    let longer =
        JobAction::Update(Box::new(JobUpdate { time_limit: Some((Op::Add, span("10"))), ..JobUpdate::default() }));
    site.act("root", pending, JobAction::Hold { as_user: false }).unwrap();
    for (caller, id, action) in
        [("bob", running, JobAction::Cancel), ("ada", running, longer.clone()), ("ada", pending, JobAction::Release)]
    {
        assert_eq!(site.act(caller, id, action).unwrap_err().code, RefusalCode::PermissionDenied);
    }
    site.reserve("Res=r StartTime=12:25 Duration=10 Nodes=n1 Users=bob");
    site.act("root", running, longer.clone()).unwrap();
    assert_says(site.act("root", running, longer).unwrap_err().detail, &["reservation \"r\""]);
}

#[test]
fn a_repeated_request_takes_effect_once_also_under_a_new_leader() {
    let mut site = Site::with_nodes(1);
    let command = Command::Submit(Box::new(job("ada").submission));
    let request = Request { id: RequestId(uuid::Uuid::max()), caller: user("ada"), trace: None, command };
    let mut replies = Vec::new();
    for _ in 0..2 {
        let cluster = &mut site.cluster;
        replies.push(cluster.core.execute(cluster.now(), &request, &cluster.store));
        site.wait("1");
        site.cluster.change_leader();
    }
    assert_eq!(replies[0], replies[1]);
    assert!(site.rows(JobId(2)).is_empty());
}

#[test]
fn a_silent_node_goes_down_and_takes_no_work_until_the_old_attempt_is_dead() {
    let mut site = Site::with_settings(3, "ReturnToService=2;Epilog=/bin/true");
    site.cluster.agents.epilog_time = span("1");
    let wide = site.submit(job("ada").whole_nodes(2));
    let n1 = site.node("n1");
    site.cluster.disconnect(n1);
    site.wait("4:59");
    assert_eq!(site.status(wide), "R n[1-2]");
    site.wait("1:01");
    assert_eq!((site.status(wide).as_str(), site.row(wide).job.restarts), ("R n[2-3]", 1));

    site.cluster.connect(n1);
    let next = site.submit(job("bob"));
    assert_eq!(site.status(next), "PD Resources");
    site.wait("1");
    assert_eq!([wide, next].map(|job| site.status(job)), ["R n[2-3]", "R n1"]);
}

#[test]
fn a_job_that_may_not_be_requeued_fails_with_its_node() {
    let mut site = Site::with_nodes(2);
    let id = site.submit(job("ada").spec(|spec| spec.requeue = Some(false)));
    site.set_node("n1", NodeTransition::Down).unwrap();
    assert_eq!(site.status(id), "NF");
    assert_says(site.why(Query::WhyJob(id.into())).sentences.join(" "), &["n1 went down: bad disk"]);
}

#[test]
fn a_job_that_ended_during_an_outage_keeps_its_true_end() {
    let mut site = Site::with_nodes(1);
    let id = site.submit(job("ada").runs("10").fails());
    let end = site.time("12:10");
    site.cluster.jump_to(site.time("14:00"));
    site.cluster.change_leader();
    let recorded = site.row(id).job.end.clone().unwrap();
    assert_eq!((recorded.at, recorded.exit.code), (end, 1));
}

#[test]
fn a_job_in_several_partitions_gets_the_default_memory_of_the_one_it_runs_in() {
    let mut site = Site::new(
        "SelectTypeParameters=CR_CPU_Memory;NodeName=n[1-2] CPUs=1 RealMemory=4000;\
         PartitionName=a Nodes=n1 DefMemPerCPU=100;PartitionName=b Nodes=n2 DefMemPerCPU=200",
    );
    let memory = [(); 2].map(|()| {
        let id = site.submit(job("ada").spec(|spec| spec.partitions = vec!["a".into(), "b".into()]));
        site.row(id).totals.memory_mb
    });
    assert_eq!(memory, [100, 200]);
}

#[test]
fn with_cr_core_no_two_jobs_share_a_core() {
    for (unit, cpus, third) in [("CPU", 1, "R n1"), ("Core", 2, "PD Resources")] {
        let node = "NodeName=n1 CPUs=6 ThreadsPerCore=2 RealMemory=6000;PartitionName=p Nodes=ALL Default=YES";
        let mut site = Site::new(&format!("SelectTypeParameters=CR_{unit}_Memory;{node}"));
        site.reserve("Res=r Users=ada StartTime=now Duration=60 TRES=cpu=1");
        let inside = site.submit(job("ada").inside("r").time("10"));
        let got = site.run_of(inside).totals();
        assert_eq!((got.cpus, got.memory_mb), (cpus, 1000 * cpus));
        let [.., last] = [(); 3].map(|()| site.submit(job("bob").time("10")));
        assert_eq!(site.status(last), third);
    }
}
