//! The writes that this tenure has lately refused.
//!
//! An earlier try of a request can arrive after a later one, over a connection that its agent has given up. A write that
//! took effect has a receipt to stop it, and one that was refused has this. No other tenure can get such a try, so it
//! need not be in the log.

use std::collections::{HashMap, VecDeque};

use berth_model::{Refusal, Reply, Request, RequestId};

const MAX_BYTES: usize = 8 << 20;
/// What a refusal counts for, beside its text.
const ENTRY_BYTES: usize = 128;

type Key = (u32, RequestId);

#[derive(Default)]
pub struct Refusals {
    by_request: HashMap<Key, Refusal>,
    oldest_first: VecDeque<Key>,
    bytes: usize,
}

impl Refusals {
    /// Calls `decide`, unless the request has been refused before.
    pub fn uphold(
        &mut self,
        request: &Request,
        decide: impl FnOnce() -> Result<Reply, Refusal>,
    ) -> Result<Reply, Refusal> {
        let key = (request.caller.uid, request.id);
        if let Some(refusal) = self.by_request.get(&key) {
            return Err(refusal.clone());
        }
        decide().inspect_err(|refusal| {
            self.bytes += ENTRY_BYTES + refusal.detail.len();
            self.by_request.insert(key, refusal.clone());
            self.oldest_first.push_back(key);
            while self.bytes > MAX_BYTES
                && let Some(oldest) = self.oldest_first.pop_front().and_then(|key| self.by_request.remove(&key))
            {
                self.bytes -= ENTRY_BYTES + oldest.detail.len();
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use berth_model::{Command, Identity, RefusalCode};
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_late_try_of_a_refused_write_is_refused_too_and_memory_is_bounded() {
        let request = |id| Request {
            id: RequestId(Uuid::from_u128(id)),
            caller: Identity::root(),
            trace: None,
            command: Command::DeleteReservation("r".into()),
        };
        let accept = || Ok(Reply::Done { warnings: Vec::new() });
        let refuse = || Err(RefusalCode::NodesBusy.because("x".repeat(MAX_BYTES / 2)));
        let mut refusals = Refusals::default();
        assert!(refusals.uphold(&request(1), refuse).is_err());
        assert!(refusals.uphold(&request(2), accept).is_ok());
        assert!(refusals.uphold(&request(1), accept).is_err());
        assert!(refusals.uphold(&request(3), refuse).is_err());
        assert!(refusals.uphold(&request(1), accept).is_ok());
    }
}
