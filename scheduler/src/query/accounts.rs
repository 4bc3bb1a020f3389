//! The rows of `sacctmgr` and `sshare`.

use berth_model::{Accounting, Answer, Association, AssociationRow, PrivateData, Qos, User};
use itertools::Itertools;

use super::View;
use crate::access;
use crate::policy::FairTree;

impl View {
    pub(super) fn accounting(&self) -> Answer {
        let (accounts, me) = (&self.state.accounts, &self.caller.user);
        let private = |kind| access::is_private(&self.state, &self.caller, kind);
        let mine = access::accounts_of(&self.state, &self.caller).collect_vec();
        let is_mine = |it: &Association| it.user.as_ref().map_or(mine.contains(&&*it.account), |user| user == me);
        let hidden = |it: &Association| {
            (it.user.as_ref().is_some_and(|user| user != me) && private(PrivateData::USERS))
                || (!mine.contains(&&*it.account) && private(PrivateData::ACCOUNTS))
        };
        let tree = FairTree::of(&self.state, self.now);
        let visible = accounts.tree.values().chain(accounts.all_members()).filter(|it| !hidden(it));
        let in_order = visible.sorted_by_cached_key(|it| {
            (accounts.lineage(&it.account).collect_vec().into_iter().rev().collect_vec(), it.user.as_deref())
        });
        let rows = in_order.map(|it| AssociationRow {
            own: Association::clone(it),
            depth: accounts.chain(it).count() - 1,
            qos: accounts.qos_list(it).into_iter().map(Into::into).collect(),
            default_qos: accounts.default_qos(it).map(Into::into),
            limits: accounts.limits(it),
            standing: Some(tree.standing(accounts, it)).filter(|_| is_mine(it) || !private(PrivateData::USAGE)),
        });
        let users = accounts.users.values().filter(|user| {
            let default = accounts.get(&user.default_account, Some(&user.name));
            default.is_some_and(|association| !hidden(association))
        });
        Answer::Accounting(Box::new(Accounting {
            cluster_name: self.state.config().cluster_name.clone(),
            associations: rows.collect(),
            users: users.map(|user| User::clone(user)).collect(),
            qos: accounts.qos.values().map(|qos| Qos::clone(qos)).collect(),
        }))
    }
}
