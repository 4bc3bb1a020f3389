//! The tree of accounts with their members, and what is inherited along it.

use std::collections::BTreeSet;
use std::iter::successors;
use std::sync::Arc;

use berth_model::{AdminLevel, Association, Consumption, Job, LimitSet, NORMAL_QOS, Op, Qos, ROOT, Scope, User};
use imbl::OrdMap;
use itertools::Itertools;

#[derive(Clone)]
pub struct Accounts {
    pub tree: OrdMap<String, Arc<Association>>,
    /// By user, and then by account.
    members: OrdMap<String, OrdMap<String, Arc<Association>>>,
    pub users: OrdMap<String, Arc<User>>,
    pub qos: OrdMap<String, Arc<Qos>>,
    /// By account and user.
    pub consumption: OrdMap<(String, String), Arc<Consumption>>,
}

pub fn qos_name(job: &Job) -> &str {
    job.spec.qos.as_deref().unwrap_or(NORMAL_QOS)
}

/// What every cluster starts with. It reaches the log only once it is changed.
impl Default for Accounts {
    fn default() -> Accounts {
        let root = User { name: ROOT.into(), default_account: ROOT.into(), level: AdminLevel::Administrator };
        let mut accounts = Accounts {
            tree: OrdMap::new(),
            members: OrdMap::new(),
            users: OrdMap::unit(ROOT.into(), Arc::new(root)),
            qos: OrdMap::unit(NORMAL_QOS.into(), Arc::new(Qos::new(NORMAL_QOS))),
            consumption: OrdMap::new(),
        };
        [None, Some(ROOT)].into_iter().for_each(|user| accounts.put(Arc::new(Association::new(ROOT, user))));
        accounts
    }
}

impl Accounts {
    /// Whether the site has added any account or user.
    pub fn are_in_use(&self) -> bool {
        self.tree.len() > 1 || self.users.len() > 1
    }

    pub fn get(&self, account: &str, user: Option<&str>) -> Option<&Arc<Association>> {
        user.map_or(Some(&self.tree), |user| self.members.get(user))?.get(account)
    }

    pub fn put(&mut self, association: Arc<Association>) {
        let table = match &association.user {
            Some(user) => self.members.entry(user.clone()).or_default(),
            None => &mut self.tree,
        };
        table.insert(association.account.clone(), association);
    }

    pub fn remove(&mut self, account: &str, user: Option<&str>) {
        let Some(user) = user else { return drop(self.tree.remove(account)) };
        if self.members.get_mut(user).is_some_and(|table| table.remove(account).is_some() && table.is_empty()) {
            self.members.remove(user);
        }
    }

    pub fn memberships(&self, user: &str) -> impl Iterator<Item = &Arc<Association>> + use<'_> {
        self.members.get(user).into_iter().flat_map(OrdMap::values)
    }

    pub fn all_members(&self) -> impl Iterator<Item = &Arc<Association>> {
        self.members.values().flat_map(OrdMap::values)
    }

    /// The job's association, if its owner is a member of the account that it names.
    pub fn of_job(&self, job: &Job) -> Option<&Arc<Association>> {
        self.get(job.spec.account.as_ref()?, Some(&job.owner.user))
    }

    /// The name, and those of the accounts above it.
    pub fn lineage<'a>(&'a self, account: &'a str) -> impl Iterator<Item = &'a str> + Clone {
        successors(Some(account), |name| self.tree.get(*name)?.parent.as_deref())
    }

    /// The association, and the accounts above it.
    pub fn chain<'a>(&'a self, association: &'a Association) -> impl Iterator<Item = &'a Association> + Clone {
        let accounts = self.lineage(&association.account).filter_map(|name| self.tree.get(name));
        association.user.iter().map(move |_| association).chain(accounts.map(|account| &**account))
    }

    pub fn qos_list<'a>(&'a self, association: &'a Association) -> BTreeSet<&'a str> {
        let mut list = BTreeSet::from([NORMAL_QOS]);
        for level in self.chain(association).collect_vec().into_iter().rev() {
            if level.qos.iter().any(|(op, _)| *op == Op::Set) {
                list.clear();
            }
            for (op, name) in &level.qos {
                if *op == Op::Remove {
                    list.remove(name.as_str())
                } else {
                    list.insert(name)
                };
            }
        }
        list
    }

    pub fn default_qos<'a>(&'a self, association: &'a Association) -> Option<&'a str> {
        self.chain(association).find_map(|level| level.default_qos.as_deref())
    }

    /// Whether the job's association has its QOS. Without an association, a job has a right to the normal one alone.
    pub fn grants_qos(&self, job: &Job) -> bool {
        let name = qos_name(job);
        self.of_job(job).map_or(name == NORMAL_QOS, |association| self.qos_list(association).contains(name))
    }

    /// Its own limits, and the nearest above it of those that are not for a group.
    pub fn limits(&self, association: &Association) -> LimitSet {
        let mut limits = association.limits.clone();
        for (limit, most) in self.chain(association).flat_map(|level| &level.limits) {
            if limit.scope != Scope::Group {
                limits.entry(*limit).or_insert(*most);
            }
        }
        limits
    }
}
