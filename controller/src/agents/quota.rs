//! Bounds the calls in flight, so that one user's flood costs neither the others' turn nor the leader's memory.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use berth_model::{Identity, Refusal, RefusalCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// What a call counts for, beside its own size.
const CALL_BYTES: usize = 8 << 10;
const USER_BYTES: usize = 256 << 20;
const TOTAL_BYTES: usize = 1 << 30;
/// What a user may have in flight however much the others have.
const ASSURED_BYTES: usize = 1 << 20;
/// An answer can be as large as the queue, and takes a thread to work out.
const ANSWERS_PER_USER: usize = 4;

#[derive(Default)]
pub struct Quotas(Mutex<Usage>);

#[derive(Default)]
struct Usage {
    total: usize,
    users: HashMap<u32, (usize, Arc<Semaphore>)>,
}

/// One call's share, until it is dropped.
pub struct Allowance<'a> {
    quotas: &'a Quotas,
    uid: u32,
    cost: usize,
    answers: Arc<Semaphore>,
}

impl Quotas {
    pub fn admit(&self, caller: &Identity, bytes: usize) -> Result<Allowance<'_>, Refusal> {
        let (uid, cost) = (caller.uid, bytes + CALL_BYTES);
        let mut usage = self.0.lock().expect("a panic ends the process");
        let own = cost + usage.users.get(&uid).map_or(0, |(held, _)| *held);
        if own > USER_BYTES || (own > ASSURED_BYTES && usage.total + cost > TOTAL_BYTES) {
            let cause = format!("{} has too many requests in flight; let some finish, and try again", caller.user);
            return Err(RefusalCode::LimitReached.because(cause));
        }
        usage.total += cost;
        let (held, answers) = usage.users.entry(uid).or_insert_with(|| (0, Semaphore::new(ANSWERS_PER_USER).into()));
        *held = own;
        Ok(Allowance { quotas: self, uid, cost, answers: answers.clone() })
    }
}

impl Allowance<'_> {
    /// Waits behind the same user's other answers, and nobody else's.
    pub async fn turn_to_answer(&self) -> OwnedSemaphorePermit {
        self.answers.clone().acquire_owned().await.expect("it is never closed")
    }
}

impl Drop for Allowance<'_> {
    fn drop(&mut self) {
        let mut usage = self.quotas.0.lock().expect("a panic ends the process");
        usage.total -= self.cost;
        let (held, _) = usage.users.get_mut(&self.uid).expect("this allowance counts there");
        *held -= self.cost;
        if *held == 0 {
            usage.users.remove(&self.uid);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn user(uid: u32) -> Identity {
        Identity { uid, ..Identity::root() }
    }

    fn flood(quotas: &Quotas, uid: u32) -> Vec<Allowance<'_>> {
        std::iter::from_fn(|| quotas.admit(&user(uid), 0).ok()).collect()
    }

    #[test]
    fn a_flood_is_refused_until_it_has_drained() {
        let quotas = Quotas::default();
        let calls = flood(&quotas, 1);
        assert_eq!(calls.len(), 32_768);
        assert_eq!(quotas.admit(&user(1), 0).err().map(|refusal| refusal.code), Some(RefusalCode::LimitReached));
        drop(calls);
        assert!(quotas.0.lock().unwrap().users.is_empty());
        assert!(quotas.admit(&user(1), 0).is_ok());
    }

    #[test]
    fn a_quiet_user_gets_in_while_floods_fill_the_total() {
        let quotas = Quotas::default();
        let floods: Vec<_> = (1..=5).map(|uid| flood(&quotas, uid)).collect();
        assert_eq!(floods[4].len(), ASSURED_BYTES / CALL_BYTES);
        assert!(quotas.admit(&user(6), 100_000).is_ok());
    }

    #[test]
    fn unread_answers_hold_up_only_their_own_user() {
        let quotas = Quotas::default();
        let (greedy, other) = (quotas.admit(&user(1), 0).unwrap(), quotas.admit(&user(2), 0).unwrap());
        let unread: Vec<_> = std::iter::from_fn(|| greedy.turn_to_answer().now_or_never()).collect();
        assert_eq!(unread.len(), ANSWERS_PER_USER);
        assert!(other.turn_to_answer().now_or_never().is_some());
    }
}
