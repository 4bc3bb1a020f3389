//! Making room for jobs that may displace others.

use berth_model::*;

use crate::site::{Sbatch, Site, assert_says, job};

fn by_qos(nodes: u32, normal: &str) -> Site {
    let mut site = Site::with_settings(nodes, "PreemptType=preempt/qos;PreemptMode=REQUEUE");
    site.define(&format!("qos normal {normal}; qos high Preempt=normal; qos other"));
    site
}

#[test]
fn only_as_many_jobs_go_as_are_needed_and_they_run_again_later() {
    let mut site = by_qos(3, "");
    let [old, young] = [(); 2].map(|()| site.submit(job("ada").whole_nodes(1)));
    let urgent = site.submit(job("bob").whole_nodes(2).qos("high").runs("10"));
    assert_eq!([old, young, urgent].map(|id| site.status(id)), ["R n1", "PD Resources", "R n[2-3]"]);
    site.wait("11");
    assert_eq!((site.status(young), site.row(young).job.restarts), ("R n2".into(), 1));
}

#[test]
fn nobody_is_preempted_in_vain() {
    let mut site = by_qos(2, "");
    let low = site.submit(job("ada").whole_nodes(1));
    site.submit(job("ada").whole_nodes(1).qos("other"));
    site.submit(job("bob").whole_nodes(2).qos("high"));
    site.submit(job("bob").whole_nodes(1).qos("other"));
    site.wait("10");
    assert_eq!((site.status(low), site.row(low).job.restarts), ("R n1".into(), 0));
}

#[test]
fn grace_time_is_kept_through_a_leader_change_and_costs_no_second_victim() {
    let mut site = by_qos(2, "GraceTime=300 PreemptMode=cancel");
    let [spared, victim] = [(); 2].map(|()| site.submit(job("ada").whole_nodes(1)));
    let urgent = site.submit(job("bob").whole_nodes(1).qos("high"));
    assert_eq!(site.row(urgent).planned.unwrap().at, site.time("12:05"));
    assert_says(site.why(Query::WhyJob(victim.into())).sentences.concat(), &["will be cancelled at", "12:05:00"]);
    site.wait("2");
    site.cluster.change_leader();
    site.wait("2:59");
    assert_eq!(site.status(victim), "R n2");
    site.wait("0:01");
    assert_eq!([spared, victim, urgent].map(|id| site.status(id)), ["R n1", "PR", "R n2"]);
}

#[test]
fn a_higher_tier_preempts_unless_the_lower_partition_opts_out() {
    for (mode, expected) in [("", ["PR", "R n1"]), ("PreemptMode=OFF", ["R n1", "PD Resources"])] {
        let mut site = Site::with_settings(
            1,
            &format!(
                "PreemptType=preempt/partition_prio;PreemptMode=CANCEL;\
             PartitionName=low Nodes=ALL Default=YES {mode};PartitionName=top Nodes=ALL PriorityTier=5"
            ),
        );
        let low = site.submit(job("ada").cpus(4));
        let top = site.submit(job("bob").spec(|spec| spec.partitions = vec!["top".into()]));
        assert_eq!([low, top].map(|id| site.status(id)), expected);
    }
}

#[test]
fn a_guest_uses_reserved_nodes_until_their_owner_arrives() {
    let yielding = |minutes| -> Sbatch {
        let before_end = Span::minutes(minutes);
        let warning = WarningSignal { signal: 10, before_end, batch_only: false, yields_to_reservation: true };
        job("bob").cpus(4).time("600").spec(|spec| spec.warning = Some(warning))
    };
    let mut site = Site::with_nodes(1);
    site.reserve("ReservationName=r StartTime=13:00 Duration=120 Nodes=n1 Users=ada MaxStartDelay=5");
    let (slow, guest) = (site.submit(yielding(6)), site.submit(yielding(3)));
    assert!(
        site.status(slow).starts_with("PD") && site.status(guest).starts_with("PD"),
        "it must not delay the job ahead"
    );
    site.act("bob", slow, JobAction::Cancel).unwrap();
    site.wait_until("13:30");
    assert_eq!((site.status(guest), site.run_of(guest).reservation), ("R n1".into(), None));
    let owners = site.submit(job("ada").inside("r").time("30"));
    site.wait("3");
    assert_eq!((site.status(owners), site.row(guest).state), ("R n1".into(), JobState::Pending));
}

#[test]
fn a_qos_can_opt_out() {
    let mut site = by_qos(1, "PreemptMode=off");
    let jobs = [job("ada"), job("bob").qos("high")].map(|job| site.submit(job.whole_nodes(1)));
    assert_eq!(jobs.map(|id| site.status(id)), ["R n1", "PD Resources"]);
}
