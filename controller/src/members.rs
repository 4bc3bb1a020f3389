//! The leader's view of the members, and its changes to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::ensure;
use berth_model::{Refusal, RefusalCode};
use berth_protocol::{ControllerRole, ControllerStatus};
use berth_raft_store::{Member, MemberId, TypeConfig};
use futures_util::future::join_all;
use itertools::Itertools;
use openraft::{ChangeMembers, Instant, RaftMetrics};

use crate::{peer::PeerRequest, replica::Replica, tenure::Tenure};

type View = RaftMetrics<TypeConfig>;

const RESPONDING_WITHIN: Duration = Duration::from_secs(1);
/// How long a member must have been silent before anything is decided on the ground that it is gone.
const GONE_AFTER: Duration = Duration::from_secs(2);
/// A member that lacks no more entries than this is caught up.
pub const CAUGHT_UP_ENTRIES: u64 = 200;

pub fn list(view: &View) -> Vec<ControllerStatus> {
    let describe = |(&id, member): (&MemberId, &Member)| ControllerStatus {
        name: member.name.clone(),
        role: match id {
            id if id == view.id => ControllerRole::Leader,
            id if has_settled_vote(view, id) => ControllerRole::Follower,
            _ => ControllerRole::Learner,
        },
        address: member.address.clone(),
        raft_id: id.to_string(),
        responding: responds(view, id),
        lag: lag(view, id).or(view.last_log_index).unwrap_or_default(),
    };
    view.membership_config.nodes().map(describe).sorted_by(|one, other| one.name.cmp(&other.name)).collect()
}

/// The other voter that is furthest along. `None` on a member that does not lead.
pub fn successor(view: &View) -> Option<MemberId> {
    let others = voters(view).into_iter().filter(|&id| id != view.id && responds(view, id));
    others.min_by_key(|&id| lag(view, id).unwrap_or(u64::MAX))
}

/// Takes a member one step towards a vote, and says whether it has one. It starts as a learner, and once it has caught
/// up it replaces any member of the same name, which is its former self on a disk that was lost.
pub async fn admit(
    replica: &Replica,
    tenure: &Tenure,
    id: MemberId,
    member: Member,
    recorded: bool,
) -> anyhow::Result<bool> {
    let _one_change = replica.changing_members.lock().await;
    let view = replica.raft_metrics();
    ensure!(
        !recorded || view.membership_config.get_node(&id).is_some(),
        "{} has been removed; stop it, or restart it to join again",
        member.name
    );
    let namesakes: BTreeSet<MemberId> = named(&view, &member.name).filter(|&other| other != id).collect();
    ensure!(
        !namesakes.iter().any(|&other| responds(&view, other)),
        "another running controller is named {}; give each its own --name",
        member.name
    );
    ensure!(
        namesakes.iter().all(|&other| silence(&view, other).unwrap_or(tenure.began.elapsed()) >= GONE_AFTER),
        "it is too soon to tell whether the earlier {} is gone",
        member.name
    );

    if view.membership_config.get_node(&id) != Some(&member) {
        tracing::info!(name = member.name, raft_id = %id, address = member.address, "recording a member");
        replica.raft.change_membership(ChangeMembers::SetNodes(BTreeMap::from([(id, member.clone())])), true).await?;
    }
    let mut voters = voters(&view);
    if voters.contains(&id) && namesakes.is_empty() && view.membership_config.get_joint_config().len() == 1 {
        return Ok(true);
    }
    if !responds(&view, id) || lag(&view, id).is_none_or(|lag| lag > CAUGHT_UP_ENTRIES) {
        return Ok(false);
    }
    tracing::info!(name = member.name, raft_id = %id, "giving a member its vote");
    voters.insert(id);
    change(replica, &voters - &namesakes, namesakes).await?;
    Ok(true)
}

/// `Ok(false)` means that the next leader must do it.
pub async fn remove(replica: &Replica, name: &str) -> Result<bool, Refusal> {
    // Before the lock, which a petition that is under way needs in order to end.
    dismiss(replica, name).await;
    let _one_change = replica.changing_members.lock().await;
    let leaving = find(&replica.raft_metrics(), name)?;
    let staying = patiently(replica, |view| majority_without(view, name, &leaving)).await?;
    if leaving.contains(&replica.id()) {
        replica.step_aside().await;
        return Ok(false);
    }
    tracing::info!(name, "removing a member");
    change(replica, staying, leaving).await.map_err(|error| {
        RefusalCode::TimedOut.because(format!("the removal was interrupted ({error}); check `berth members`"))
    })?;
    Ok(true)
}

fn majority_without(view: &View, name: &str, leaving: &BTreeSet<MemberId>) -> Result<BTreeSet<MemberId>, Refusal> {
    let staying = &voters(view) - leaving;
    let responding = staying.iter().filter(|&&id| responds(view, id)).count();
    if responding * 2 <= staying.len() {
        return Err(RefusalCode::Disabled.because(format!(
            "without {name}, only {responding} of {} voters would be responding, which is no majority",
            staying.len()
        )));
    }
    Ok(staying)
}

/// A member that has just started may still be asking to join. One that cannot be told is most likely not running.
async fn dismiss(replica: &Replica, name: &str) {
    let members = replica.raft_metrics().membership_config;
    let mut asked = Vec::new();
    for (&id, member) in members.nodes().filter(|(_, member)| member.name == name) {
        asked.push(async move { replica.network.ask(member, &PeerRequest::Dismiss(id)).await });
    }
    join_all(asked).await;
}

/// The member of this name, if it could lead.
pub async fn candidate(replica: &Replica, name: &str) -> Result<MemberId, Refusal> {
    let named = find(&replica.raft_metrics(), name)?;
    let able = |view: &View| named.iter().copied().find(|&id| voters(view).contains(&id) && responds(view, id));
    let unable = || RefusalCode::Disabled.because(format!("{name} is not responding, or has no vote yet"));
    patiently(replica, |view| able(view).ok_or_else(unable)).await
}

/// Gives silent members time to answer before `check` refuses.
async fn patiently<T>(replica: &Replica, check: impl Fn(&View) -> Result<T, Refusal> + Sync) -> Result<T, Refusal> {
    let answers = replica.raft.wait(Some(GONE_AFTER));
    let view = answers.metrics(|view| check(view).is_ok(), "members answer").await;
    check(&view.unwrap_or_else(|_| replica.raft_metrics()))
}

async fn change(replica: &Replica, voters: BTreeSet<MemberId>, leaving: BTreeSet<MemberId>) -> anyhow::Result<()> {
    replica.raft.change_membership(ChangeMembers::ReplaceAllVoters(voters), false).await?;
    // That drops former voters, but not learners.
    replica.raft.change_membership(ChangeMembers::RemoveNodes(leaving.clone()), false).await?;
    replica.network.clocks.forget(&leaving);
    Ok(())
}

fn find(view: &View, name: &str) -> Result<BTreeSet<MemberId>, Refusal> {
    let found: BTreeSet<MemberId> = named(view, name).collect();
    if found.is_empty() {
        let names = list(view).into_iter().map(|member| member.name).join(", ");
        return Err(RefusalCode::InvalidArgument.because(format!("no member is named {name:?}; they are {names}")));
    }
    Ok(found)
}

fn named(view: &View, name: &str) -> impl Iterator<Item = MemberId> {
    view.membership_config.nodes().filter(move |(_, member)| member.name == name).map(|(&id, _)| id)
}

fn voters(view: &View) -> BTreeSet<MemberId> {
    view.membership_config.voter_ids().collect()
}

/// Until a change is complete, the cluster also needs a majority of the voters from before it.
fn has_settled_vote(view: &View, id: MemberId) -> bool {
    view.committed_membership_config.get_joint_config().iter().all(|voters| voters.contains(&id))
}

fn responds(view: &View, id: MemberId) -> bool {
    id == view.id || silence(view, id).is_some_and(|silence| silence < RESPONDING_WITHIN)
}

/// `None` if it has never answered this leader.
fn silence(view: &View, id: MemberId) -> Option<Duration> {
    Some((*view.heartbeat.as_ref()?.get(&id)?)?.elapsed())
}

fn lag(view: &View, id: MemberId) -> Option<u64> {
    let matched = (*view.replication.as_ref()?.get(&id)?)?;
    Some(view.last_log_index?.saturating_sub(matched.index))
}
