//! Nothing is booked twice: not in any answer, and not among the scripts that really ran side by side.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::hash::Hash;

use itertools::Itertools;

use super::jobs::may_be_lost;
use super::{Breach, Violation};
use crate::history::{History, LICENSES, NODE_SIZE, Run, Size};

pub fn check(history: &History, found: &mut Vec<Violation>) {
    let mut flag = |what: String| found.push(Breach::DoubleBooked.by(what));
    for listing in &history.listings {
        let holders = listing.jobs.iter().filter(|job| !job.holds.is_empty()).collect_vec();
        let nodes = holders.iter().map(|job| (job.number, job.holds.iter().map(|(node, _)| *node).collect()));
        let holds = holders.iter().flat_map(|job| &job.holds);
        let gpu_is_shared = holds.tuple_combinations().any(|(one, other)| one.0 == other.0 && one.1 & other.1 != 0);
        if let Some(excess) = excess(history, nodes).or(gpu_is_shared.then(|| "one GPU twice".into())) {
            flag(format!("{excess}: {holders:?}"));
        }
    }
    for calendar in &history.calendars {
        for (one, other) in calendar.reservations.iter().tuple_combinations() {
            let at_once = one.window.start < other.window.end && other.window.start < one.window.end;
            if at_once && one.nodes.iter().any(|node| other.nodes.contains(node)) {
                flag(format!("{one:?} and {other:?}"));
            }
        }
    }

    // A script that was killed leaves no word of when, and one on a lost node may overlap its successor.
    let records: HashMap<_, _> = history.listings.last().unwrap().jobs.iter().map(|job| (job.number, job)).collect();
    let stands = |run: &&Run| {
        records.get(&run.number).is_some_and(|job| job.attempts == run.attempt && !may_be_lost(history, job, run))
    };
    let ended: HashSet<u64> =
        history.runs.iter().filter(|run| !run.is_start).filter(stands).map(|run| run.number).collect();
    let mut running = BTreeMap::new();
    for run in history.runs.iter().filter(|run| ended.contains(&run.number)).filter(stands) {
        if run.is_start {
            running.insert(run.number, run.nodes.clone());
        } else {
            running.remove(&run.number);
        }
        if let Some(excess) = excess(history, running.clone()) {
            flag(format!("{excess}: the scripts of {running:?} ran at once"));
        }
    }
}

/// What these jobs, on these nodes, have asked for beyond what there is.
fn excess<N: Eq + Hash + Debug>(history: &History, jobs: impl IntoIterator<Item = (u64, Vec<N>)>) -> Option<String> {
    let (mut used, mut licenses) = (HashMap::<N, Size>::new(), 0);
    for (number, nodes) in jobs {
        let asked = &history.submissions[&number];
        licenses += asked.licenses;
        for node in nodes {
            let used = used.entry(node).or_default();
            used.cpus += asked.per_node.cpus;
            used.memory_mb += asked.per_node.memory_mb;
            used.gpus += asked.per_node.gpus;
        }
    }
    let too_much =
        |used: &Size| used.cpus > NODE_SIZE.cpus || used.memory_mb > NODE_SIZE.memory_mb || used.gpus > NODE_SIZE.gpus;
    let on_a_node =
        used.iter().find(|(_, used)| too_much(used)).map(|(node, used)| format!("{used:?} on node {node:?}"));
    on_a_node.or((licenses > LICENSES).then(|| format!("{licenses} licences")))
}
