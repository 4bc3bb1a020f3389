//! `sacctmgr add`, `modify` and `delete`.

use std::io;

use berth_model::{AccountingEdit, Command, Entity, ROOT, Reply, Setting};
use itertools::Itertools;

use super::clause::{Clause, Kind, passes};
use super::{PROGRAM, Session};
use crate::slurm::console::{Failure, Outcome, print_line};

impl Session {
    pub(super) fn add(&mut self, clause: &Clause) -> Outcome {
        self.check_cluster(clause)?;
        let default = clause.settings.iter().filter_map(|setting| match setting {
            Setting::DefaultAccount(name) if clause.accounts.is_empty() => Some(name),
            _ => None,
        });
        let wanted = match clause.kind {
            Kind::Account => clause.accounts.iter().cloned().map(Entity::Account).collect_vec(),
            Kind::Qos => clause.qos.iter().cloned().map(Entity::Qos).collect(),
            Kind::User => {
                let pairs = clause.users.iter().cartesian_product(clause.accounts.iter().chain(default));
                pairs.map(|(user, account)| Entity::Member { account: account.clone(), user: user.clone() }).collect()
            }
            // Set-up scripts begin with this, and the cluster is there already.
            Kind::Cluster if clause.settings.is_empty() => return Ok(()),
            Kind::Cluster => return self.modify(clause),
            Kind::Association => return Err(Failure::error("add a user with Account=NAME to make an association")),
        };
        if wanted.is_empty() {
            return Err(Failure::error("give a name, and for a user Account=NAME too"));
        }
        let existing = self.selected(clause);
        let new = wanted.into_iter().unique().filter(|entity| !existing.contains(entity));
        self.change(["Adding", "new added"], new.collect(), false, |it| {
            AccountingEdit::Put(it, clause.settings.clone())
        })
    }

    pub(super) fn modify(&mut self, clause: &Clause) -> Outcome {
        if clause.settings.is_empty() {
            return Err(Failure::error("say what to change: `set SETTING=VALUE`"));
        }
        let entities = self.named(clause)?;
        self.change(["Modifying", "modified"], entities, true, |it| AccountingEdit::Put(it, clause.settings.clone()))
    }

    pub(super) fn delete(&mut self, clause: &Clause) -> Outcome {
        let named = self.named(clause)?;
        let members = self.known.associations.iter().map(|row| &row.own).filter(|it| it.user.is_some());
        let going_too = members.filter(|it| named.contains(&Entity::Account(it.account.clone()))).map(|it| it.entity());
        let entities = going_too.chain(named.iter().cloned()).unique().collect();
        self.change(["Deleting", "deleted"], entities, true, AccountingEdit::Delete)
    }

    pub(super) fn commit(&mut self, edits: Vec<AccountingEdit>) -> Outcome {
        let reply = self.client.command(Command::Accounting(edits));
        if let Reply::Done { warnings } = reply.map_err(|refusal| Failure::refused("nothing was changed", refusal))? {
            PROGRAM.warn(warnings);
        }
        Ok(())
    }

    fn check_cluster(&self, clause: &Clause) -> Outcome {
        let name = &self.known.cluster_name;
        let other = || Failure::error(format_args!("this is cluster {name:?}, and it keeps no other's accounts"));
        passes(&clause.clusters, Some(name)).then_some(()).ok_or_else(other)
    }

    fn named(&self, clause: &Clause) -> Outcome<Vec<Entity>> {
        self.check_cluster(clause)?;
        if clause.names_nothing() && clause.kind != Kind::Cluster {
            return Err(Failure::error("say which: give names, or a condition such as Account=NAME"));
        }
        // A slip, such as a missing "=", makes names of words, and the others would then go unnarrowed.
        let (entities, known) = (self.selected(clause), || self.known.associations.iter().map(|row| &row.own));
        let user = clause.users.iter().find(|name| known().all(|it| it.user.as_ref() != Some(name)));
        let account = clause.accounts.iter().find(|name| known().all(|it| it.account != **name));
        let qos = clause.qos.iter().find(|name| self.known.qos.iter().all(|qos| qos.name != **name));
        match user.or(account).or(qos).filter(|_| !entities.is_empty()) {
            Some(name) => Err(Failure::error(format_args!("{name:?} is unknown, so nothing was changed"))),
            None => Ok(entities),
        }
    }

    fn selected(&self, clause: &Clause) -> Vec<Entity> {
        let associations = self.known.associations.iter().map(|row| &row.own).filter(|it| clause.selects(it));
        let qos = self.known.qos.iter().map(|qos| &qos.name).filter(|name| clause.qos.contains(name));
        match clause.kind {
            Kind::Cluster => vec![Entity::Account(ROOT.into())],
            Kind::Qos => qos.cloned().map(Entity::Qos).collect(),
            Kind::Association => associations.map(|it| it.entity()).collect(),
            kind => associations.filter(|it| it.user.is_some() == (kind == Kind::User)).map(|it| it.entity()).collect(),
        }
    }

    fn change(
        &mut self,
        [doing, done]: [&str; 2],
        entities: Vec<Entity>,
        asks: bool,
        edit: impl Fn(Entity) -> AccountingEdit,
    ) -> Outcome {
        if entities.is_empty() {
            return Err(Failure::plain(format_args!(" Nothing {done}")));
        }
        let tell = || entities.iter().try_for_each(|entity| print_line(format_args!(" {doing} {entity}")));
        let asks = asks && !self.settings.immediate;
        if asks {
            tell()?;
            print_line("Go ahead? (y/N)")?;
            if !io::stdin().lines().next().is_some_and(|line| line.is_ok_and(|line| line.starts_with(['y', 'Y']))) {
                return Err(Failure::plain(format_args!(" Nothing {done}")));
            }
        }
        self.commit(entities.iter().cloned().map(edit).collect())?;
        if asks || self.settings.quiet { Ok(()) } else { tell() }
    }
}
