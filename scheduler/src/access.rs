//! Who may do and see what.

use berth_model::{
    AccessList, AdminLevel, Identity, Job, NORMAL_QOS, Partition, PrivateData, Refusal, RefusalCode, Reservation,
};

use crate::State;
use crate::policy::qos_name;

fn level(state: &State, caller: &Identity) -> AdminLevel {
    // Root is known by its number, and not by what some host calls it.
    state
        .accounts
        .users
        .get(&caller.user)
        .filter(|user| user.name != berth_model::ROOT)
        .map_or(AdminLevel::None, |user| user.level)
}

pub fn is_admin(state: &State, caller: &Identity) -> bool {
    state.config().is_superuser(caller) || level(state, caller) == AdminLevel::Administrator
}

pub fn is_operator(state: &State, caller: &Identity) -> bool {
    is_admin(state, caller) || level(state, caller) == AdminLevel::Operator
}

pub fn require_admin(state: &State, caller: &Identity, deed: &str) -> Result<(), Refusal> {
    require(is_admin(state, caller), caller, "administrators", deed)
}

pub fn require_operator(state: &State, caller: &Identity, deed: &str) -> Result<(), Refusal> {
    require(is_operator(state, caller), caller, "operators", deed)
}

fn require(allowed: bool, caller: &Identity, who: &str, deed: &str) -> Result<(), Refusal> {
    let refusal = || RefusalCode::InvalidUser.because(format!("only {who} may {deed}, and {} is not one", caller.user));
    allowed.then_some(()).ok_or_else(refusal)
}

/// Whether `PrivateData` keeps this kind of thing from the caller, unless it is their own.
pub fn is_private(state: &State, caller: &Identity, kind: PrivateData) -> bool {
    state.config().private_data.intersects(kind) && !is_operator(state, caller)
}

pub fn may_see_job(state: &State, caller: &Identity, job: &Job) -> bool {
    job.owner.uid == caller.uid || !is_private(state, caller, PrivateData::JOBS)
}

pub fn may_see_reservation(state: &State, caller: &Identity, reservation: &Reservation) -> bool {
    !is_private(state, caller, PrivateData::RESERVATIONS) || reservation_admits_user(state, reservation, caller)
}

fn groups(user: &Identity) -> impl Iterator<Item = &str> {
    user.groups.iter().chain([&user.group]).map(String::as_str)
}

/// The accounts that a user is a member of, and those above them.
pub fn accounts_of<'a>(state: &'a State, user: &Identity) -> impl Iterator<Item = &'a str> + use<'a> {
    state.accounts.memberships(&user.user).flat_map(|association| state.accounts.lineage(&association.account))
}

/// Naming an account proves nothing: only its members pass a list that allows it, or an account above it.
fn account_passes(state: &State, list: &AccessList, job: &Job) -> bool {
    let named = job.spec.account.iter().flat_map(|account| state.accounts.lineage(account));
    match list {
        AccessList::Unset => true,
        _ if state.accounts.of_job(job).is_some() => list.admits(named),
        AccessList::Allow(_) => false,
        AccessList::Deny(_) => list.admits(named.chain(accounts_of(state, &job.owner))),
    }
}

/// Nor does naming a QOS, where `AccountingStorageEnforce` lets anyone do that.
fn qos_passes(state: &State, list: &AccessList, job: &Job) -> bool {
    *list == AccessList::Unset || (list.admits([qos_name(job)]) && state.accounts.grants_qos(job))
}

/// The list that keeps a job out of a reservation, when it runs in `partition`.
pub fn list_barring(state: &State, reservation: &Reservation, job: &Job, partition: &str) -> Option<&'static str> {
    let access = &reservation.access;
    if !access.users.admits([job.owner.user.as_str()]) {
        Some("Users")
    } else if !access.groups.admits(groups(&job.owner)) {
        Some("Groups")
    } else if !account_passes(state, &access.accounts, job) {
        Some("Accounts")
    } else if !qos_passes(state, &access.qos, job) {
        Some("QOS")
    } else if !access.partitions.admits([partition]) {
        Some("AllowedPartitions")
    } else {
        None
    }
}

pub fn reservation_admits(state: &State, reservation: &Reservation, job: &Job, partition: &str) -> bool {
    list_barring(state, reservation, job, partition).is_none()
}

/// Whether some job of the user's could use the reservation.
pub fn reservation_admits_user(state: &State, reservation: &Reservation, user: &Identity) -> bool {
    let access = &reservation.access;
    access.users.admits([user.user.as_str()]) && access.groups.admits(groups(user)) && {
        let (accounts, mut memberships) = (&state.accounts, state.accounts.memberships(&user.user).peekable());
        let as_nobody = memberships.peek().is_none() && access.accounts.admits([]) && access.qos.admits([NORMAL_QOS]);
        as_nobody
            || memberships.any(|it| {
                access.accounts.admits(accounts.lineage(&it.account))
                    && (access.qos == AccessList::Unset
                        || accounts.qos_list(it).into_iter().any(|qos| access.qos.admits([qos])))
            })
    }
}

pub fn partition_admits_user(state: &State, partition: &Partition, user: &Identity) -> bool {
    is_admin(state, user) || (!partition.root_only && partition.groups.admits(groups(user)))
}

pub fn check_partition_access(state: &State, partition: &Partition, job: &Job) -> Result<(), Refusal> {
    let (name, user) = (&partition.name, &job.owner.user);
    if partition.disable_root_jobs && job.owner.uid == 0 {
        Err(RefusalCode::PermissionDenied.because(format!("partition {name:?} has DisableRootJobs=YES")))
    } else if !partition_admits_user(state, partition, &job.owner) {
        let (code, rule) = match partition.root_only {
            true => (RefusalCode::PermissionDenied, "RootOnly"),
            false => (RefusalCode::GroupNotPermitted, "AllowGroups"),
        };
        Err(code.because(format!("the {rule} setting of partition {name:?} keeps {user} out")))
    } else if !account_passes(state, &partition.accounts, job) {
        Err(RefusalCode::InvalidAccount.because(format!("partition {name:?} is not open to this job's account")))
    } else if !qos_passes(state, &partition.qos_access, job) {
        Err(RefusalCode::InvalidQos.because(format!("partition {name:?} is not open to this job's QOS")))
    } else {
        Ok(())
    }
}
