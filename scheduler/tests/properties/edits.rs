//! An update, and a replacement of nodes, come to what a fresh creation would.

use berth_model::{Command, NodeTransition, RefusalCode, ReservationRow, Span};
use fastrand::Rng;

use crate::generate;
use crate::seeds::{for_seeds, one_in, pick, trace};
use crate::site::{Site, user};

/// Every field of a demand, cleared.
const NO_DEMAND: &str = "Nodes= NodeCnt=0 CoreCnt= TRES= TRESPerNode= Licenses= Features= PartitionName=";

/// Other reservations, and jobs. None is MAINT, which a reservation that came first may overlap and a new one may not,
/// and none moves to nodes that come free.
fn busy_site(rng: &mut Rng) -> Site {
    let mut site = generate::site(rng);
    for _ in 0..rng.u32(..5) {
        let flag = pick(rng, &["", "", "HOURLY", "DAILY", "OVERLAP"]);
        let words = format!(
            "{} {} {} Users=eve Flags=STATIC_ALLOC,{flag}",
            generate::start(rng),
            generate::duration(rng),
            generate::demand(rng)
        );
        let outcome = site.try_reserve(&words);
        trace(|| format!("{words} -> {outcome:?}"));
    }
    for _ in 0..rng.u32(..4) {
        let mut job = generate::submission(rng, &[]);
        job.submission.spec.any_reservation = false;
        let outcome = site.try_submit(job);
        trace(|| format!("{outcome:?}"));
    }
    site
}

#[test]
fn an_update_equals_a_fresh_create() {
    for_seeds(300, |rng| {
        let mut updated = busy_site(&mut rng.clone());
        let mut fresh = busy_site(rng);
        let fields = |rng: &mut Rng| {
            let start = format!("StartTime=now+{}minutes", pick(rng, &[5, 30, 60, 90, 1440]));
            let flag =
                pick(rng, &["MAGNETIC", "HOURLY", "DAILY", "WEEKLY", "OVERLAP", "PURGE_COMP", "STATIC_ALLOC", "FLEX"]);
            [start, generate::duration(rng), generate::users(rng), generate::demand(rng), format!("Flags={flag}")]
        };
        let (old, mut new) = (fields(rng), fields(rng));
        if updated.try_reserve(&format!("Res=r {}", old.join(" "))).is_err() {
            return;
        }
        let undo = ["", "", "Users=", NO_DEMAND, &old[4].replace("Flags=", "Flags-=")].map(String::from);
        let mut changes = String::new();
        for ((old, new), undo) in old.iter().zip(&mut new).zip(undo) {
            if rng.bool() { changes += &format!("{undo} {new} ") } else { new.clone_from(old) }
        }
        let (update, create) = (updated.update("r", &changes), fresh.try_reserve(&format!("Res=r {}", new.join(" "))));
        trace(|| format!("{old:?}\n{changes} -> {update:?}\n{new:?} -> {create:?}"));
        assert_eq!(update.is_ok(), create.is_ok(), "{update:?}, but {create:?}");
        if update.is_ok() {
            assert_same(&updated.reservation("r"), &fresh.reservation("r"));
        }
    });
}

/// Where Berth picks the nodes, an update keeps those that it has, so only the amounts need agree.
fn assert_same(updated: &ReservationRow, fresh: &ReservationRow) {
    let (one, other) = (&updated.reservation, &fresh.reservation);
    assert_eq!((updated.window, one.flags, one.purge_after), (fresh.window, other.flags, other.purge_after));
    assert_eq!((&one.access, &one.licenses, &one.when), (&other.access, &other.licenses, &other.when));
    let demand = &other.demand;
    match (&demand.nodes, demand.node_count) {
        (_, Some(count)) => assert_eq!(updated.totals.nodes, count),
        (Some(_), None) => assert_eq!(one.claims, other.claims),
        (None, None) => {}
    }
    assert!(demand.cores.is_empty() || updated.cores == fresh.cores);
    assert!(demand.total.gpus.is_none() || updated.totals.gpus == fresh.totals.gpus);
}

#[test]
fn a_replacement_would_pass_the_check_for_creation() {
    for_seeds(200, |rng| {
        let mut site = busy_site(rng);
        let (flag, minutes) = (pick(rng, &["", "HOURLY", "DAILY", "MAGNETIC"]), pick(rng, &[20, 45, 60]));
        let part = if one_in(rng, 3) { "TRESPerNode=cpu=2" } else { "" };
        let common =
            format!("StartTime={} Duration={minutes} Users=eve Flags={flag} {part}", pick(rng, &["12:17", "13:07"]));
        let by_count = format!("{common} NodeCnt={}", rng.u32(1..=3));
        if site.try_reserve(&format!("Res=r {by_count}")).is_err() {
            return;
        }
        for _ in 0..rng.u32(1..6) {
            let state = pick(rng, &[NodeTransition::Drain, NodeTransition::Down, NodeTransition::Idle]);
            site.set_node(&generate::node(rng), state).unwrap();
            site.cluster.run_until(site.now() + Span::seconds(47));
        }
        let row = site.reservation("r");
        trace(|| format!("{by_count} -> {row:?}"));
        // The queue must not get at the nodes in between.
        site.cluster.execute(&user("root"), Command::DeleteReservation("r".into())).unwrap();
        match &row.reservation.degraded {
            None => drop(site.reserve(&format!("{common} Nodes={}", row.nodes))),
            Some(cause) => assert_ne!(site.try_reserve(&by_count).expect_err(cause).code, RefusalCode::InvalidArgument),
        }
    });
}
