//! The order of the queue.

use berth_model::*;

use crate::site::{Site, job};

fn weighted(weights: &str) -> Site {
    Site::with_settings(1, &format!("PriorityType=priority/multifactor;{weights}"))
}

#[test]
fn each_term_can_put_a_later_job_first() {
    let plain = || job("ada").cpus(3).time("60");
    for (weights, later) in [
        ("PriorityWeightQOS=100", plain().qos("high")),
        ("PriorityWeightJobSize=100", plain().cpus(4)),
        ("PriorityWeightJobSize=100;PriorityFavorSmall=YES", plain().cpus(2)),
        ("PriorityWeightShort=1000", plain().time("5")),
        ("PriorityWeightFairshare=100", job("bob").cpus(3).time("60")),
        (
            "PriorityWeightPartition=100;PartitionName=fast Nodes=ALL PriorityJobFactor=9",
            plain().spec(|spec| spec.partitions = vec!["fast".into()]),
        ),
    ] {
        let mut site = weighted(weights);
        site.define("qos high Priority=10");
        site.submit(job("ada").cpus(4).runs("20"));
        let (first, later) = (site.submit(plain()), site.submit(later));
        site.wait("21");
        assert_eq!([site.status(first), site.status(later)], ["PD Resources", "R n1"], "{weights}");
    }
}

#[test]
fn age_raises_a_priority_without_a_log_entry_and_an_old_job_leads() {
    let mut site =
        weighted("PriorityWeightAge=1000;PriorityMaxAge=10:00:00;PriorityWeightQOS=9000;PriorityLeadAge=6:00:00");
    site.define("qos high Priority=1");
    site.submit(job("ada").cpus(4).runs("7:00:00"));
    let old = site.submit(job("ada").cpus(4));
    site.wait("2:15:00");
    site.cluster.jump_to(site.now() + Span::minutes(15));
    site.cluster.core.schedule(site.now());
    assert_eq!(site.cluster.core.cut().0, Batch::default());
    assert_eq!(site.row(old).priority, 250);
    let favoured = site.submit(job("bob").cpus(4).qos("high"));
    assert_eq!([site.status(old), site.status(favoured)], ["PD Priority", "PD Resources"]);
    site.wait("5:00:00");
    assert_eq!(site.status(old), "R n1");
}

#[test]
fn a_million_tasks_do_not_delay_another_users_first_job() {
    let mut site = weighted("PriorityWeightFairshare=1000");
    site.submit(job("ada").array("1-1000000").time("20").runs("10"));
    site.wait("25");
    let first = site.submit(job("bob").time("20"));
    site.wait("6");
    assert_eq!(site.status(first), "R n1");
}

#[test]
fn usage_halves_in_a_half_life_and_survives_a_leader_change() {
    let mut site = weighted("PriorityDecayHalfLife=1-0");
    site.define("account lab; user ada@lab; qos dear UsageFactor=2");
    site.submit(job("ada").cpus(4).qos("dear").runs("1"));
    let usage = |site: &mut Site| site.association("lab", None).standing.unwrap().raw_usage.round();
    site.wait("0:30");
    assert_eq!(usage(&mut site), 240.0);
    site.wait("1-0");
    site.cluster.change_leader();
    assert_eq!(usage(&mut site), 240.0);
    site.define("account lab RawUsage=0");
    assert_eq!(usage(&mut site), 0.0);
}

#[test]
fn usage_converges_on_the_shares() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [big, small, ada, bob] = [(); 4].map(|()| f64::from(random.u32(1..6)));
        let mut site = weighted("PriorityWeightFairshare=10000;PriorityDecayHalfLife=2-0");
        site.define(&format!(
            "account a Shares={big}; account b Shares={small}; user ada@a Shares={ada}; user bob@a Shares={bob}; user cy@b"
        ));
        for owner in ["ada", "bob", "cy"] {
            site.submit(job(owner).array("1-9999").cpus(2).time("60").runs(&random.u32(20..50).to_string()));
        }
        site.wait("2-0");
        site.cluster.change_leader();
        site.wait("3-0");
        let of_a = big / (big + small);
        for (account, user, share) in [("a", "ada", of_a * ada / (ada + bob)), ("b", "cy", 1.0 - of_a)] {
            let used = site.association(account, Some(user)).standing.unwrap().cluster_usage;
            assert!((used - share).abs() < 0.02, "seed {seed}: {user} has {used} for a share of {share}");
        }
    }
}

/// The expected figures are from `sshare -a -l` of Slurm 22.05.8, for the same tree and jobs.
#[test]
fn fair_tree_gives_slurms_figures() {
    let mut site = Site::with_nodes(3);
    site.define(
        "account a Shares=40; account b Shares=60; account c Shares=10; account sub Parent=a Shares=parent;\
         user ada@a Shares=3; user bob@a; user cy@sub Shares=2; user dee@b; user eve@b Shares=parent; user fay@c; user gus@c",
    );
    for (owner, cpus) in [("ada", 2), ("bob", 1), ("cy", 1), ("dee", 3), ("eve", 1)] {
        site.submit(job(owner).cpus(cpus).runs("0:05"));
    }
    site.wait("1");
    let lines = site.accounting("root").associations.into_iter().skip(1).map(|row| {
        let ShareStanding { shares, usage, factor, .. } = row.standing.unwrap();
        let factor = factor.map(|factor| format!(" {factor:.6}")).unwrap_or_default();
        format!("{} {shares:.6} {usage:.6}{factor}", row.own.user.unwrap_or(row.own.account))
    });
    let expected = [
        "root 0.009009 0.000000 1.000000",
        "a 0.360360 0.500000",
        "ada 0.500000 0.500000 0.250000",
        "bob 0.166667 0.250000 0.125000",
        "sub 0.360360 0.250000",
        "cy 0.333333 0.250000 0.375000",
        "b 0.540541 0.500000",
        "dee 1.000000 0.750000 0.500000",
        "eve 0.540541 0.250000 0.625000",
        "c 0.090090 0.000000",
        "fay 0.500000 0.000000 1.000000",
        "gus 0.500000 0.000000 1.000000",
    ];
    assert_eq!(lines.collect::<Vec<_>>(), expected);
}

#[test]
fn a_simulation_starts_a_job_that_outranks_the_one_it_started_last() {
    let mut site = weighted("PriorityWeightJobSize=100");
    site.cluster.core.plan_exhaustively();
    for cpus in [1, 2] {
        let id = site.submit(job("ada").cpus(cpus).time("60").runs("30:00"));
        assert_eq!(site.status(id), "R n1");
    }
}
