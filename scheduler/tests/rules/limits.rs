//! Limits on associations and qualities of service.

use berth_model::*;

use crate::site::{Site, assert_says, job};

fn limited_site(nodes: u32, more: &str) -> Site {
    let mut site = Site::with_settings(nodes, &format!("AccountingStorageEnforce=limits;{more}"));
    site.define(
        "account top; account lab Parent=top; user ada@lab; user bob@lab; user cy@top; account out; user dee@out",
    );
    site
}

#[test]
fn each_limit_holds_a_job_with_slurms_reason_until_another_ends() {
    for (edit, reason) in [
        ("account top MaxJobs=1", "AssocMaxJobsLimit"),
        ("account top GrpJobs=1", "AssocGrpJobsLimit"),
        ("user ada@lab GrpTRES=cpu=3", "AssocGrpCpuLimit"),
        ("account lab GrpTRES=node=1", "AssocGrpNodeLimit"),
        ("qos normal MaxJobsPU=1", "QOSMaxJobsPerUserLimit"),
        ("qos normal MaxTRESPU=cpu=2", "QOSMaxCpuPerUserLimit"),
        ("qos normal MaxJobsPA=1", "MaxJobsPerAccount"),
        ("qos normal GrpTRES=cpu=2", "QOSGrpCpuLimit"),
    ] {
        let mut site = limited_site(2, "");
        site.define(edit);
        let [_, second, third] = [(); 3].map(|()| site.submit(job("ada").cpus(2).runs("10")));
        assert_eq!(site.status(second), format!("PD {reason}"));
        assert_says(
            site.why(Query::WhyJob(second.into())).sentences.concat(),
            &["held by a limit", "running jobs have"],
        );
        site.wait("11");
        assert_eq!([site.status(second), site.status(third)], ["R n1".into(), format!("PD {reason}")]);
    }
}

#[test]
fn a_held_job_keeps_no_node_idle_and_starts_when_the_limit_is_raised() {
    let mut site = limited_site(3, "");
    site.define("user ada@lab MaxJobs=1");
    site.submit(job("dee").whole_nodes(1).time("60"));
    let wide = site.submit(job("ada").whole_nodes(3).time("60"));
    assert!(site.row(wide).planned.is_some());
    site.submit(job("ada").whole_nodes(1).time("30"));
    assert_eq!((site.status(wide), site.row(wide).planned), ("PD AssocMaxJobsLimit".into(), None));
    let long = site.submit(job("bob").whole_nodes(1).time("600"));
    assert_eq!(site.status(long), "R n3");
    site.define("user ada@lab MaxJobs=-1");
    assert_eq!(site.status(wide), "PD Resources");
}

#[test]
fn what_a_job_really_gets_is_what_counts() {
    let mut site = limited_site(4, "");
    site.define("user ada@lab MaxTRES=cpu=3; user bob@lab MaxTRES=node=2");
    let whole = site.submit(job("ada").whole_nodes(1));
    assert_eq!(site.status(whole), "PD AssocMaxCpuPerJobLimit");
    let flexible = site.submit(job("bob").shape(|shape| shape.nodes = Some((1, 4))));
    assert_eq!(site.status(flexible), "R n[1-2]");
}

#[test]
fn max_wall_is_the_default_limit_and_a_longer_job_waits_or_is_refused() {
    let mut site = limited_site(1, "");
    site.define("account top MaxWall=1:00:00");
    let plain = site.submit(job("ada"));
    assert_eq!(site.row(plain).time_limit, Span::hours(1));
    let (long, warning) = site.try_submit(job("ada").time("61")).unwrap();
    assert_says(warning, &["MaxWallDurationPerJob", "01:00:00", "01:01:00"]);
    assert_eq!(site.status(long), "PD AssocMaxWallDurationPerJobLimit");
    site.define("qos normal Flags=DenyOnLimit");
    assert_eq!(site.try_submit(job("ada").time("61")).unwrap_err().code, RefusalCode::AccountingPolicy);
    site.define("qos normal MaxWall=2:00:00");
    assert_eq!(site.status(long), "R n1");
}

#[test]
fn submitted_jobs_count_array_tasks_and_jobs_that_are_moved_in() {
    let mut site = limited_site(1, "");
    site.define("user ada@lab MaxSubmitJobs=3; user ada@out");
    assert_says(site.try_submit(job("ada").array("1-4")).unwrap_err().detail, &["AssocMaxSubmitJobLimit"]);
    let full = site.submit(job("ada").array("1-3").held());
    let other = site.submit(job("ada").account("out").held());
    let into_lab = || JobAction::Update(Box::new(JobUpdate { account: Some("lab".into()), ..JobUpdate::default() }));
    assert_eq!(site.act("ada", other, into_lab()).unwrap_err().code, RefusalCode::AccountingPolicy);
    site.act("ada", full, into_lab()).unwrap();
    site.act("ada", format!("{full}_2"), JobAction::Cancel).unwrap();
    site.act("ada", other, into_lab()).unwrap();
}

#[test]
fn a_partitions_qos_binds_all_its_jobs_unless_theirs_overrides_it() {
    let mut site = limited_site(1, "PartitionName=debug Nodes=ALL Default=YES QOS=part");
    assert_says(site.try_submit(job("ada")).unwrap_err().detail, &["sacctmgr add qos part"]);
    site.define("qos part MaxJobsPU=1; qos big MaxJobsPU=2");
    let [_, second] = [(); 2].map(|()| site.submit(job("ada").qos("big")));
    assert_eq!(site.status(second), "PD QOSMaxJobsPerUserLimit");
    site.define("qos big Flags=OverPartQOS");
    assert_eq!(site.status(second), "R n1");
}

#[test]
fn an_account_takes_its_running_jobs_along_when_it_moves() {
    let mut site = limited_site(1, "");
    site.define("account top GrpJobs=1; account out GrpJobs=1");
    site.submit(job("ada"));
    let cys = site.submit(job("cy"));
    site.define("account lab Parent=out");
    let dees = site.submit(job("dee"));
    assert_eq!([site.status(cys), site.status(dees)], ["R n1", "PD AssocGrpJobsLimit"]);
}

#[test]
fn no_limit_is_ever_exceeded_and_no_job_is_forgotten_through_leader_changes() {
    const USERS: [&str; 4] = ["ada", "bob", "cy", "dee"];
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let priority = ["", "PriorityType=priority/multifactor;PriorityWeightFairshare=1000"][seed as usize % 2];
        let mut site = limited_site(4, &format!("PreemptType=preempt/qos;PreemptMode=REQUEUE;{priority}"));
        let (jobs_each, lab_cpus, top_jobs, high_cpus) =
            (random.usize(1..4), random.u64(4..9), random.usize(2..6), random.u64(4..9));
        site.define(&format!(
            "account root MaxJobs={jobs_each}; account lab GrpTRES=cpu={lab_cpus}; account top GrpJobs={top_jobs};\
             qos normal GraceTime=60; qos high Preempt=normal MaxTRESPU=cpu={high_cpus}"
        ));
        let all_jobs = |site: &mut Site| {
            let Answer::Jobs(rows) = site.ask(Query::Jobs { filter: Box::default(), with_steps: false }) else {
                panic!()
            };
            rows
        };
        for step in 0..120 {
            let owner = USERS[random.usize(..4)];
            let new =
                job(owner).time("30").runs(&random.u32(1..20).to_string()).qos(["normal", "high"][random.usize(..2)]);
            match random.u32(..12) {
                0 => site.cluster.change_leader(),
                1 => drop(site.act("root", random.u32(1..step + 2), JobAction::Cancel)),
                2 => drop(site.act("root", random.u32(1..step + 2), JobAction::Requeue { hold: false })),
                3 => drop(site.submit(new.array("1-4"))),
                4 => drop(site.submit(new.whole_nodes(1))),
                5..8 => drop(site.submit(new.cpus(random.u32(1..5)))),
                _ => site.cluster.run_until(site.cluster.next_event().min(site.now() + Span::minutes(5))),
            }
            let rows = all_jobs(&mut site);
            let held_by = |users: &[&str], qos: Option<&str>| {
                let theirs = rows.iter().map(|row| &row.job).filter(|job| users.contains(&&*job.owner.user));
                let theirs = theirs.filter(|job| qos.is_none() || job.spec.qos.as_deref() == qos);
                theirs.filter_map(|job| Some(job.live_run()?.totals().cpus)).collect::<Vec<u64>>()
            };
            let within = USERS.iter().all(|user| {
                held_by(&[user], None).len() <= jobs_each
                    && held_by(&[user], Some("high")).iter().sum::<u64>() <= high_cpus
            });
            let groups = held_by(&USERS[..2], None).iter().sum::<u64>() <= lab_cpus
                && held_by(&USERS[..3], None).len() <= top_jobs;
            assert!(within && groups, "seed {seed}, step {step}");
        }
        site.wait("3-0");
        assert_eq!(all_jobs(&mut site), [], "seed {seed}");
    }
}

#[test]
fn a_range_of_nodes_shrinks_to_fit_any_limit() {
    for limit in ["MaxTRES=cpu=8", "GrpTRES=cpu=11", "MaxTRES=mem=8000"] {
        let mut site = limited_site(4, "SelectTypeParameters=CR_CPU_Memory");
        site.define(&format!("user ada@lab {limit}"));
        let flexible =
            site.submit(job("ada").shape(|shape| (shape.nodes, shape.tasks_per_node) = (Some((1, 4)), Some(4))));
        assert_eq!(site.status(flexible), "R n[1-2]", "{limit}");
    }
}

#[test]
fn whole_nodes_that_exceed_a_limit_on_their_own_are_warned_of_or_refused() {
    let mut site = limited_site(1, "");
    site.define("user ada@lab MaxTRES=cpu=2");
    assert_says(site.try_submit(job("ada").whole_nodes(1)).unwrap().1, &["asks for cpu=4"]);
    site.define("qos normal Flags=DenyOnLimit");
    assert_eq!(site.try_submit(job("ada").whole_nodes(1)).unwrap_err().code, RefusalCode::AccountingPolicy);
}

#[test]
fn a_job_that_was_let_past_a_limit_and_then_changed_holds_up_no_other() {
    let mut site = limited_site(1, "");
    site.define("user ada@lab MaxJobs=1");
    site.reserve("Res=later Users=ada StartTime=now+1day Duration=60 Nodes=n1");
    site.submit(job("ada").time("10").runs("5"));
    site.submit(job("dee").time("30").runs("20"));
    let [moved, next] = [(); 2].map(|()| site.submit(job("ada").cpus(4).time("10")));
    site.wait("6");
    let update = JobUpdate { reservations: Some(vec!["later".into()]), ..JobUpdate::default() };
    site.act("ada", moved, JobAction::Update(Box::new(update))).unwrap();
    site.wait("15");
    assert_eq!(site.status(next), "R n1");
}

#[test]
fn the_cpus_that_memory_takes_along_count_at_admission() {
    let mut site = limited_site(1, "MaxMemPerCPU=1000");
    site.define("user ada@lab MaxTRES=cpu=2");
    let hungry = job("ada").shape(|shape| shape.memory = Some(Memory::PerNode(3000)));
    assert_says(site.try_submit(hungry).unwrap().1, &["asks for cpu=3"]);
}
