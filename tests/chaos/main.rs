//! The promises of docs/guarantees.md, held against real processes that suffer faults.

mod checker;
mod clocks;
mod cluster;
mod dials;
mod endurance;
mod faults;
mod history;
mod network;
mod power_loss;
mod replicas;
mod sandbox;
mod workload;

use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, thread};

use itertools::Itertools;

use crate::cluster::{Cluster, Layout, Options};
use crate::faults::Nemesis;
use crate::workload::Workload;

/// A number from the environment.
fn setting(name: &str, default: u64) -> u64 {
    let given = env::var(name).ok().filter(|text| !text.is_empty());
    given.map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

/// Raises its flag however the scope ends, so that a panic does not wait for threads that never stop.
struct RaiseOnDrop<'a>(&'a AtomicBool);

impl Drop for RaiseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The seed fixes what is drawn. It cannot fix how processes interleave, so a failure keeps its history and logs.
#[test]
fn promises_hold_through_faults() {
    let Some(layout) = sandbox::enter("promises_hold_through_faults") else { return };
    if layout == Layout::Loopback {
        sandbox::say("chaos: no network is cut and no disk is filled, because only root can make namespaces");
    }
    let (seed, count) = (setting("CHAOS_SEED", 1), setting("CHAOS_FAULTS", 19));
    let mut cluster = Cluster::start(Options { layout, ..Options::default() });
    let workload = Workload::new(&cluster);
    let stop = AtomicBool::new(false);
    let faults = thread::scope(|scope| {
        let _stop = RaiseOnDrop(&stop);
        workload.spawn_clients(scope, seed, &stop);
        Nemesis::new(&mut cluster, &workload, seed).strike(count)
    });

    fs::write(cluster.path("faults.json"), serde_json::to_vec(&faults).unwrap()).unwrap();
    let settled =
        replicas::wait_for_recovery(&mut cluster).inspect_err(|violation| sandbox::say(&violation.to_string()));
    let history = workload.finish(&mut cluster.client("login1"), faults);
    fs::write(cluster.path("history.json"), serde_json::to_vec(&history).unwrap()).unwrap();
    sandbox::say(&format!("chaos: seed {seed}: {}", history.summary()));

    let mut violations = checker::check(&history);
    violations.extend(settled.and_then(|()| replicas::compare(&mut cluster)).err());
    violations.extend(cluster.crashes());
    let kinds = violations.iter().counts_by(|violation| violation.breach);
    let examples = violations.iter().into_group_map_by(|violation| violation.breach);
    let examples = examples.values().flat_map(|alike| alike.iter().take(3)).join("\n");
    assert!(violations.is_empty(), "seed {seed} gave {kinds:?}, such as:\n{examples}");
    assert!(!history.runs.is_empty() && !history.listings.is_empty(), "the cluster did no work");
}
