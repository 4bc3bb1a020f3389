//! A job's account and QOS: their defaults, and whether its owner may use them.

use std::sync::Arc;

use berth_model::{Enforce, Job, NORMAL_QOS, Refusal, RefusalCode};
use itertools::Itertools;

use super::qos_name;
use crate::State;

pub fn settle_account(state: &State, job: &mut Job) -> Result<(), Refusal> {
    let (accounts, enforce, owner) = (&state.accounts, state.config().policy.enforce, job.owner.clone());
    let (user, spec) = (&owner.user, Arc::make_mut(&mut job.spec));
    for name in [&mut spec.account, &mut spec.qos] {
        *name = name.take().filter(|name| !name.is_empty()).map(|name| name.to_lowercase());
    }
    if spec.account.is_none() && (accounts.are_in_use() || !enforce.is_empty()) {
        spec.account = accounts.users.get(user).map(|user| user.default_account.clone());
    }
    match accounts.of_job(job) {
        Some(association) if job.spec.qos.is_none() => {
            let only = accounts.qos_list(association).into_iter().exactly_one().ok();
            let default = accounts.default_qos(association).or(only).unwrap_or(NORMAL_QOS);
            Arc::make_mut(&mut job.spec).qos = Some(default.into());
        }
        None if enforce.contains(Enforce::ASSOCIATIONS) => {
            let own = accounts.memberships(user).map(|association| &association.account).join(", ");
            return Err(RefusalCode::InvalidAccount.because(match &job.spec.account {
                Some(account) if !own.is_empty() => format!("{user} is not a member of {account:?}; use one of {own}"),
                _ => format!("{user} has no account; an operator can run `sacctmgr add user {user} Account=NAME`"),
            }));
        }
        _ => {}
    }
    let qos = qos_name(job);
    if !accounts.qos.contains_key(qos) {
        Err(RefusalCode::InvalidQos.because(format!("there is no QOS {qos:?}; `sacctmgr list qos` shows them")))
    } else if enforce.contains(Enforce::QOS) && !accounts.grants_qos(job) {
        let own = accounts.of_job(job).into_iter().flat_map(|association| accounts.qos_list(association)).join(", ");
        Err(RefusalCode::InvalidQos.because(format!("{user} may not use QOS {qos:?} in this account, only: {own}")))
    } else {
        Ok(())
    }
}
