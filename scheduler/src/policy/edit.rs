//! `sacctmgr add`, `modify`, `delete` and `load`. A refusal changes nothing.

use std::collections::HashSet;
use std::sync::Arc;

use berth_model::{
    AccountingEdit, AdminLevel, Association, Enforce, Entity, Identity, Key, Limit, LimitSet, Measure, NORMAL_QOS, Op,
    Qos, ROOT, Record, Refusal, RefusalCode, Scope, Setting, User,
};
use itertools::Itertools;

use super::qos_name;
use crate::ledger::Ledger;
use crate::{State, access};

const MAX_NAME_BYTES: usize = 128;
const MAX_TEXT_BYTES: usize = 4096;
const MAX_DEPTH: usize = 64;

fn invalid<T>(detail: String) -> Result<T, Refusal> {
    Err(RefusalCode::InvalidArgument.because(detail))
}

/// Returns what the operator should be told.
pub fn edit(ledger: &mut Ledger, caller: &Identity, edits: &[AccountingEdit]) -> Result<Vec<String>, Refusal> {
    access::require_operator(&ledger.state, caller, "change accounts")?;
    let mut trial = ledger.scratch();
    edits.iter().try_for_each(|edit| apply(&mut trial, edit))?;
    check_authority(&ledger.state, &trial.state, caller)?;
    check_references(&trial.state)?;
    if edits.iter().any(|edit| matches!(edit, AccountingEdit::Delete(_))) {
        check_jobs(&ledger.state, &trial.state)?;
    }
    edits.iter().try_for_each(|edit| apply(ledger, edit))?;

    let sets_limit = |edit: &AccountingEdit| match edit {
        AccountingEdit::Put(_, settings) => settings.iter().any(|it| matches!(it, Setting::Limit(_, Some(_)))),
        AccountingEdit::Delete(_) => false,
    };
    let idle = !ledger.state.config().policy.enforce.contains(Enforce::LIMITS) && edits.iter().any(sets_limit);
    Ok(idle.then(|| "limits bind only with AccountingStorageEnforce=limits in slurm.conf".into()).into_iter().collect())
}

fn apply(ledger: &mut Ledger, edit: &AccountingEdit) -> Result<(), Refusal> {
    match edit {
        AccountingEdit::Put(Entity::Account(name), settings) => put_association(ledger, name, None, settings),
        AccountingEdit::Put(Entity::Member { account, user }, settings) => {
            put_association(ledger, account, Some(user), settings)
        }
        AccountingEdit::Put(Entity::Qos(name), settings) => put_qos(ledger, name, settings),
        AccountingEdit::Delete(entity) => delete(ledger, entity),
    }
}

/// Names end up in lists, in environment variables and in the file that `sacctmgr dump` writes.
fn check_name(name: &str) -> Result<(), Refusal> {
    let allowed = |c: char| c.is_alphanumeric() || "-_.+@$".contains(c);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(allowed) && !name.starts_with(['-', '+']) {
        return Ok(());
    }
    invalid(format!("{name:.MAX_NAME_BYTES$?} is not a name; use up to {MAX_NAME_BYTES} letters, digits and -_."))
}

fn checked_text(text: &str) -> Result<String, Refusal> {
    if text.len() > MAX_TEXT_BYTES || text.contains(char::is_control) {
        return invalid(format!("a description or organization is one line of up to {MAX_TEXT_BYTES} bytes"));
    }
    Ok(text.into())
}

fn put_association(
    ledger: &mut Ledger,
    account: &str,
    user: Option<&str>,
    settings: &[Setting],
) -> Result<(), Refusal> {
    check_name(user.unwrap_or(account))?;
    let accounts = &ledger.state.accounts;
    let mut new =
        accounts.get(account, user).map_or_else(|| Association::new(account, user), |old| Association::clone(old));
    let mut person = user.map(|name| {
        let first = || User { name: name.into(), default_account: account.into(), level: AdminLevel::None };
        accounts.users.get(name).map_or_else(first, |old| User::clone(old))
    });
    let mut forgotten = Vec::new();
    for setting in settings {
        match (setting, &mut person) {
            (Setting::Parent(parent), None) => new.parent = Some(parent.clone()),
            (Setting::Description(text), None) => new.description = checked_text(text)?,
            (Setting::Organization(text), None) => new.organization = checked_text(text)?,
            (Setting::DefaultAccount(name), Some(person)) => person.default_account.clone_from(name),
            (Setting::AdminLevel(level), Some(person)) => person.level = *level,
            (Setting::Shares(shares), _) => new.shares = *shares,
            (Setting::Qos(changes), _) => change_list(&mut new.qos, changes),
            (Setting::DefaultQos(name), _) => new.default_qos.clone_from(name),
            (Setting::Limit(limit, most), _) if suits_association(*limit) => set_limit(&mut new.limits, *limit, *most),
            (Setting::ForgetUsage, _) => forgotten = usage_below(&ledger.state, account, user),
            _ => return misplaced(setting, &new.entity()),
        }
    }
    if let Some(above) = user.map(|_| account).or(new.parent.as_deref()) {
        if !accounts.tree.contains_key(above) {
            return invalid(format!("there is no account {above:?}; add it first"));
        } else if user.is_none() && accounts.lineage(above).contains(account) {
            return invalid(format!("account {account:?} cannot be below {above:?}, which is itself or below it"));
        } else if user.is_none() && accounts.lineage(above).count() >= MAX_DEPTH {
            return invalid(format!("the tree of accounts may be at most {MAX_DEPTH} deep"));
        }
    }
    forgotten.into_iter().for_each(|key| ledger.remove(key));
    person.into_iter().for_each(|person| ledger.put(Record::User(Arc::new(person))));
    ledger.put(Record::Association(Arc::new(new)));
    Ok(())
}

fn usage_below(state: &State, top: &str, member: Option<&str>) -> Vec<Key> {
    let below = state.accounts.consumption.keys().filter(|(account, user)| match member {
        Some(member) => account == top && user == member,
        None => state.accounts.lineage(account).contains(top),
    });
    below.map(|(account, user)| Key::Consumption(account.clone(), user.clone())).collect()
}

fn suits_association(limit: Limit) -> bool {
    match limit.scope {
        Scope::Job | Scope::Group => true,
        Scope::User => matches!(limit.measure, Measure::RunningJobs | Measure::SubmittedJobs),
        Scope::Account => false,
    }
}

fn set_limit(limits: &mut LimitSet, limit: Limit, most: Option<u64>) {
    limits.remove(&limit);
    limits.extend(most.map(|most| (limit, most)));
}

/// An empty change clears the list.
fn change_list(list: &mut Vec<(Op, String)>, changes: &[(Op, String)]) {
    if changes.is_empty() || changes.iter().any(|(op, _)| *op == Op::Set) {
        list.clear();
    }
    for (op, name) in changes {
        let is_whole = list.iter().any(|(op, _)| *op == Op::Set);
        list.retain(|(old, other)| other != name || (*old, *op) == (Op::Set, Op::Remove));
        list.push((if is_whole && *op == Op::Add { Op::Set } else { *op }, name.clone()));
    }
    // The last name of a whole list stays, struck out, so that the list does not fall back to the inherited one.
    let struck = list.iter().filter(|(op, _)| *op == Op::Remove).map(|(_, name)| name.clone()).collect_vec();
    if list.iter().any(|(op, name)| *op == Op::Set && !struck.contains(name)) {
        list.retain(|(_, name)| !struck.contains(name));
    }
}

fn put_qos(ledger: &mut Ledger, name: &str, settings: &[Setting]) -> Result<(), Refusal> {
    check_name(name)?;
    let mut qos = ledger.state.accounts.qos.get(name).map_or_else(|| Qos::new(name), |old| Qos::clone(old));
    for setting in settings {
        match setting {
            Setting::Description(text) => qos.description = checked_text(text)?,
            Setting::Priority(priority) => qos.priority = *priority,
            Setting::Flags(Op::Set, flags) => qos.flags = *flags,
            Setting::Flags(op, flags) => qos.flags.set(*flags, *op == Op::Add),
            Setting::UsageFactor(factor) if (0.0..=1e6).contains(factor) => qos.usage_factor = *factor,
            Setting::UsageFactor(_) => return invalid("UsageFactor is a number from 0 to a million".into()),
            Setting::Preempts(changes) => {
                let mut list = qos.preempts.drain(..).map(|name| (Op::Add, name)).collect();
                change_list(&mut list, changes);
                qos.preempts = list.into_iter().filter(|(op, _)| *op != Op::Remove).map(|(_, name)| name).collect();
            }
            Setting::PreemptMode(mode) => qos.preempt_mode = *mode,
            Setting::GraceTime(grace) => qos.grace_time = *grace,
            Setting::Limit(limit, most) => set_limit(&mut qos.limits, *limit, *most),
            _ => return misplaced(setting, &Entity::Qos(name.into())),
        }
    }
    ledger.put(Record::Qos(Arc::new(qos)));
    Ok(())
}

fn misplaced(setting: &Setting, entity: &Entity) -> Result<(), Refusal> {
    let name = match setting {
        Setting::Limit(limit, _) => limit.name(true),
        other => <&str>::from(other).into(),
    };
    invalid(format!("{name} cannot be set on {entity}"))
}

fn delete(ledger: &mut Ledger, entity: &Entity) -> Result<(), Refusal> {
    let accounts = ledger.state.accounts.clone();
    match entity {
        Entity::Account(account) if account != ROOT => {
            for member in accounts.all_members().filter(|member| member.account == *account) {
                delete(ledger, &member.entity())?;
            }
            ledger.remove(Key::Association(account.clone(), None));
        }
        Entity::Member { account, user } if account != ROOT || user != ROOT => {
            ledger.remove(Key::Association(account.clone(), Some(user.clone())));
            ledger.remove(Key::Consumption(account.clone(), user.clone()));
            if ledger.state.accounts.memberships(user).next().is_none() {
                ledger.remove(Key::User(user.clone()));
            }
        }
        Entity::Qos(name) if name != NORMAL_QOS => {
            for old in accounts.tree.values().chain(accounts.all_members()) {
                let mut new = Association::clone(old);
                let is_whole = |association: &Association| association.qos.iter().any(|(op, _)| *op == Op::Set);
                if new.qos.extract_if(.., |(_, listed)| listed == name).count() > 0 {
                    if is_whole(old) && !is_whole(&new) {
                        return invalid(format!(
                            "{} has no other QOS, and would inherit those above it; set its QOS first",
                            old.entity()
                        ));
                    }
                    ledger.put(Record::Association(Arc::new(new)));
                }
            }
            for preemptor in accounts.qos.values().filter(|other| other.preempts.contains(name)) {
                put_qos(ledger, &preemptor.name, &[Setting::Preempts(vec![(Op::Remove, name.clone())])])?;
            }
            ledger.remove(Key::Qos(name.clone()));
        }
        _ => return invalid(format!("{entity} is part of every cluster, and cannot be deleted")),
    }
    Ok(())
}

/// An operator must not be able to make an administrator, or to unmake one.
fn check_authority(old: &State, new: &State, caller: &Identity) -> Result<(), Refusal> {
    let levels = |state: &State| {
        let raised = state.accounts.users.values().filter(|user| user.level != AdminLevel::None);
        raised.map(|user| (user.name.clone(), user.level)).collect_vec()
    };
    if levels(old) != levels(new) || old.accounts.qos != new.accounts.qos {
        access::require_admin(old, caller, "change a QOS or an AdminLevel")?;
    }
    Ok(())
}

/// Judged after all the edits, so that a file may name a thing before it defines it.
fn check_references(state: &State) -> Result<(), Refusal> {
    let accounts = &state.accounts;
    for User { name, default_account, .. } in accounts.users.values().map(|user| &**user) {
        if accounts.get(default_account, Some(name)).is_none() {
            return invalid(format!(
                "{name} would not be a member of their default account {default_account:?}; set another DefaultAccount first"
            ));
        }
    }
    let unknown = |name: &&String| !accounts.qos.contains_key(*name);
    for association in accounts.tree.values().chain(accounts.all_members()) {
        if let Some(name) = association.qos.iter().map(|(_, name)| name).chain(&association.default_qos).find(unknown) {
            return invalid(format!("{} would name QOS {name:?}, and there would be none", association.entity()));
        } else if let Some(parent) = association.parent.as_ref().filter(|name| !accounts.tree.contains_key(*name)) {
            return invalid(format!(
                "account {parent:?} has the sub-account {:?}; delete or move that first",
                association.account
            ));
        }
    }
    for qos in accounts.qos.values() {
        if let Some(name) = qos.preempts.iter().find(unknown) {
            return invalid(format!("QOS {:?} cannot preempt {name:?}: there is no such QOS", qos.name));
        }
    }
    for qos in accounts.qos.values() {
        let (mut seen, mut ahead) = (HashSet::new(), qos.preempts.iter().collect_vec());
        while let Some(name) = ahead.pop() {
            if *name == qos.name {
                return invalid(format!("QOS {name:?} would preempt itself, directly or through others"));
            } else if seen.insert(name) {
                ahead.extend(&accounts.qos[name].preempts);
            }
        }
    }
    Ok(())
}

fn check_jobs(old: &State, new: &State) -> Result<(), Refusal> {
    let is_gone = |qos: &str| old.accounts.qos.contains_key(qos) && !new.accounts.qos.contains_key(qos);
    if let Some(partition) = old.config().partitions.iter().find(|it| it.qos.as_deref().is_some_and(is_gone)) {
        return invalid(format!("partition {:?} has that QOS; change slurm.conf first", partition.name));
    }
    for job in old.jobs.values().filter(|job| !job.is_finished()) {
        let lost = match old.accounts.of_job(job) {
            Some(association) if new.accounts.of_job(job).is_none() => association.entity(),
            _ if is_gone(qos_name(job)) => Entity::Qos(qos_name(job).into()),
            _ => continue,
        };
        return invalid(format!("job {} belongs to {lost}; let it end, move it or cancel it first", job.reference()));
    }
    Ok(())
}
