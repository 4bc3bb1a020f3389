//! Fair Tree: all users of a less served account rank above all users of its better served siblings.

use std::collections::HashMap;

use berth_model::{Association, ROOT, ShareStanding, Time};
use itertools::Itertools;

use super::{Accounts, usage};
use crate::State;

/// An account, and a user unless it is the account itself.
type Place<'a> = (&'a str, Option<&'a str>);

pub struct FairTree<'a> {
    pub standings: HashMap<Place<'a>, ShareStanding>,
    /// Each account's competitors with their shares. An account with `Fairshare=parent` hands its own to its parent.
    children: HashMap<&'a str, Vec<(Place<'a>, Option<u32>)>>,
}

pub fn part(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).min(1.0) } else { 0.0 }
}

impl<'a> FairTree<'a> {
    pub fn of(state: &'a State, now: Time) -> FairTree<'a> {
        let (accounts, usage) = (&state.accounts, usage::at(state, now));
        let mut tree = FairTree { standings: HashMap::new(), children: HashMap::new() };
        let known = accounts.tree.values().chain(accounts.all_members());
        let known = known.map(|it| ((it.account.as_str(), it.user.as_deref()), it.shares));
        let strangers = usage.keys().filter(|(account, user)| accounts.get(account, Some(user)).is_none());
        for (place, shares) in known.chain(strangers.map(|&(account, user)| ((account, Some(user)), Some(1)))) {
            tree.standings.insert(place, ShareStanding::default());
            let mut above = accounts.lineage(place.0).skip(usize::from(place.1.is_none()));
            let competes =
                |name: &&str| *name == ROOT || accounts.tree.get(*name).is_some_and(|it| it.shares.is_some());
            if let Some(parent) = above.find(competes).filter(|_| place.1.is_some() || shares.is_some()) {
                tree.children.entry(parent).or_default().push((place, shares));
            }
        }
        for (&(account, user), amount) in &usage {
            for place in accounts.lineage(account).map(|name| (name, None)).chain([(account, Some(user))]) {
                tree.standings.entry(place).or_default().raw_usage += amount;
            }
        }
        tree.compare_siblings();
        let users = tree.standings.keys().filter(|(_, user)| user.is_some()).count();
        tree.rank(&[ROOT], &mut Ranking { users, unranked: users, rank: users, tied: false });
        tree
    }

    /// With `Fairshare=parent`, it has the shares of the nearest account above that has its own.
    pub fn standing(&self, accounts: &Accounts, association: &Association) -> ShareStanding {
        let of = |it: &Association| self.standings[&(&*it.account, it.user.as_deref())];
        let above = accounts.chain(association).find(|it| it.shares.is_some()).filter(|it| *it != association).map(of);
        let own = of(association);
        above.map_or(own, |above| ShareStanding {
            shares: above.shares,
            usage: part(own.raw_usage, above.raw_usage),
            ..own
        })
    }

    fn compare_siblings(&mut self) {
        let total = self.standings[&(ROOT, None)].raw_usage;
        self.standings.values_mut().for_each(|standing| standing.cluster_usage = part(standing.raw_usage, total));
        for (&parent, children) in &self.children {
            let all_shares = children.iter().filter_map(|(_, shares)| *shares).map(f64::from).sum();
            let all_usage = self.standings[&(parent, None)].raw_usage;
            for (place, shares) in children {
                let standing = self.standings.entry(*place).or_default();
                standing.shares = part(shares.unwrap_or(0).into(), all_shares);
                standing.usage = part(standing.raw_usage, all_usage);
                standing.level = match shares {
                    None => f64::INFINITY,
                    Some(0) => 0.0,
                    Some(_) => standing.shares / standing.usage,
                };
            }
        }
    }

    /// Accounts that tie are ranked as one. A user who ties with an account gets the rank of its best user.
    fn rank(&mut self, parents: &[&'a str], ranking: &mut Ranking) {
        let children = parents.iter().filter_map(|parent| self.children.get(parent)).flatten();
        let mut children = children.map(|(place, _)| (self.standings[place].level, *place)).collect_vec();
        children.sort_by(|left, right| right.0.total_cmp(&left.0));
        for equals in children.chunk_by(|left, right| left.0 == right.0) {
            let (users, accounts): (Vec<Place>, Vec<Place>) =
                equals.iter().map(|(_, place)| *place).partition(|(_, user)| user.is_some());
            let before = ranking.unranked;
            for place in users {
                self.standings.entry(place).or_default().factor = Some(ranking.next());
            }
            if !accounts.is_empty() {
                self.rank(&accounts.iter().map(|(account, _)| *account).collect_vec(), ranking);
            }
            ranking.tied &= ranking.unranked == before;
        }
    }
}

struct Ranking {
    users: usize,
    unranked: usize,
    rank: usize,
    /// The next user ties with the last.
    tied: bool,
}

impl Ranking {
    fn next(&mut self) -> f64 {
        if !self.tied {
            self.rank = self.unranked;
        }
        (self.unranked, self.tied) = (self.unranked - 1, true);
        self.rank as f64 / self.users as f64
    }
}
