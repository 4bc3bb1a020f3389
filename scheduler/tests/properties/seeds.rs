//! Running a property once for each seed.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;

/// Far longer than any seed takes on a busy machine. It only turns an endless loop into a failure with a seed.
const ENDLESS: Duration = Duration::from_secs(600);
const MOST_FAILURES_SHOWN: usize = 5;

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

pub fn for_seeds(count: u64, property: fn(&mut Rng)) {
    let all = 0..count * setting("BERTH_SEED_FACTOR").unwrap_or(1);
    let failed = setting("BERTH_SEED").map_or(all, |seed| seed..seed + 1).filter(|&seed| {
        let (done, outcome) = mpsc::channel();
        let run = move || {
            property(&mut Rng::with_seed(seed));
            done.send(())
        };
        thread::Builder::new().name(format!("BERTH_SEED={seed}")).spawn(run).unwrap();
        let outcome = outcome.recv_timeout(ENDLESS);
        assert_ne!(outcome, Err(RecvTimeoutError::Timeout), "it never ends; replay with BERTH_SEED={seed}");
        outcome.is_err()
    });
    let failed: Vec<u64> = failed.take(MOST_FAILURES_SHOWN).collect();
    assert!(failed.is_empty(), "replay with BERTH_SEED set to one of {failed:?}");
}

/// Shows a step of a replay.
pub fn trace(step: impl FnOnce() -> String) {
    if setting("BERTH_SEED").is_some() {
        println!("{}", step());
    }
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

pub fn one_in(rng: &mut Rng, chances: u32) -> bool {
    rng.u32(..chances) == 0
}
