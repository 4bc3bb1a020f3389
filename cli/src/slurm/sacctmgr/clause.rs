//! What follows a command: the kind of thing, which ones, and what to set.

use berth_model::text::accounting::parse_setting;
use berth_model::text::pairs::{Pair, lookup};
use berth_model::text::{TextError, TextResult, comma_list};
use berth_model::{Association, Setting};

use super::Verb;
use crate::slurm::selection::at_least_one;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Account,
    User,
    Association,
    Qos,
    Cluster,
}

const KINDS: &[(&str, Kind)] = &[
    ("accounts", Kind::Account),
    ("acct", Kind::Account),
    ("users", Kind::User),
    ("associations", Kind::Association),
    ("qos", Kind::Qos),
    ("clusters", Kind::Cluster),
];

#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Names,
    Of(Kind),
    Parent,
    Format,
}

const CONDITIONS: &[(&str, Condition)] = &[
    ("Names", Condition::Names),
    ("Accounts", Condition::Of(Kind::Account)),
    ("Acct", Condition::Of(Kind::Account)),
    ("Users", Condition::Of(Kind::User)),
    ("Clusters", Condition::Of(Kind::Cluster)),
    ("Parent", Condition::Parent),
    ("Format", Condition::Format),
];

/// Slurm's, which would otherwise be taken for names.
const FOREIGN_FLAGS: &str = "WithCoord WithDeleted WithSubAccounts WithRawQOS WOLimits WOPInfo WOPLimits OnlyDefaults";

/// A list that is empty selects all.
#[derive(Default)]
pub struct Clause {
    pub kind: Kind,
    pub accounts: Vec<String>,
    pub users: Vec<String>,
    pub qos: Vec<String>,
    pub clusters: Vec<String>,
    parents: Vec<String>,
    pub format: Option<String>,
    pub with_associations: bool,
    pub tree: bool,
    pub settings: Vec<Setting>,
}

impl Clause {
    pub fn parse(words: &[Pair], verb: Verb) -> TextResult<Clause> {
        let [kind, words @ ..] = words else {
            return Err(TextError("say what: account, user, association, qos or cluster".into()));
        };
        let (mut clause, mut setting) =
            (Clause { kind: lookup(&kind.key, KINDS, "kind")?, ..Clause::default() }, false);
        for word in words {
            match (&word.value, lookup(&word.key, CONDITIONS, "condition")) {
                (None, _) if word.is("where") || word.is("set") => setting = word.is("set"),
                (None, _) if word.is("withassoc") => clause.with_associations = true,
                (None, _) if word.is("tree") => clause.tree = true,
                (None, _) if FOREIGN_FLAGS.split(' ').any(|flag| word.is(flag)) => {
                    return Err(TextError::expected(&word.key, "supported; only withassoc and tree are"));
                }
                (None, _) if !setting => clause.select(clause.kind, &word.key)?,
                (Some(_), Ok(Condition::Parent) | Err(_)) if verb == Verb::Add => {
                    clause.settings.extend(parse_setting(word)?);
                }
                (_, condition) if !setting || (verb == Verb::Add && condition.is_ok()) => match condition? {
                    Condition::Names => clause.select(clause.kind, word.assigned()?)?,
                    Condition::Of(kind) => clause.select(kind, word.assigned()?)?,
                    Condition::Parent => clause.parents.extend(names(word.assigned()?)?.map(str::to_lowercase)),
                    Condition::Format => clause.format = Some(word.assigned()?.into()),
                },
                _ if matches!(verb, Verb::Add | Verb::Modify) => clause.settings.extend(parse_setting(word)?),
                _ => return Err(TextError("only add and modify take settings".into())),
            }
        }
        let of_associations = !(clause.accounts.is_empty() && clause.users.is_empty() && clause.parents.is_empty());
        match clause.kind {
            Kind::Qos | Kind::Cluster if of_associations => {
                Err(TextError("a QOS or a cluster is chosen by its name alone".into()))
            }
            Kind::Account if verb == Verb::Add && !clause.users.is_empty() => {
                Err(TextError("add the account first, and then `add user NAME Account=NAME`".into()))
            }
            _ => Ok(clause),
        }
    }

    fn select(&mut self, kind: Kind, list: &str) -> TextResult<()> {
        let lower = names(list)?.map(str::to_lowercase);
        match kind {
            Kind::User => self.users.extend(names(list)?.map(String::from)),
            Kind::Account => self.accounts.extend(lower),
            Kind::Qos => self.qos.extend(lower),
            Kind::Cluster => self.clusters.extend(lower),
            Kind::Association => {
                return Err(TextError::expected(list, "a condition such as User=NAME or Account=NAME"));
            }
        }
        Ok(())
    }

    pub fn names_nothing(&self) -> bool {
        match self.kind {
            Kind::Qos => self.qos.is_empty(),
            _ => self.accounts.is_empty() && self.users.is_empty() && self.parents.is_empty(),
        }
    }

    pub fn selects(&self, association: &Association) -> bool {
        passes(&self.accounts, Some(&association.account))
            && passes(&self.users, association.user.as_ref())
            && passes(&self.parents, association.parent.as_ref())
    }
}

/// An unset shell variable must not widen a deletion to everything.
fn names(list: &str) -> TextResult<impl Iterator<Item = &str>> {
    Ok(at_least_one(comma_list(list), "a name")?.into_iter())
}

pub fn passes(wanted: &[String], name: Option<&String>) -> bool {
    wanted.is_empty() || name.is_some_and(|name| wanted.contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(verb: Verb, line: &str) -> TextResult<Clause> {
        Clause::parse(&Vec::from_iter(line.split(' ').map(Pair::from_word)), verb)
    }

    #[test]
    fn a_condition_that_would_narrow_nothing_is_refused() {
        for (verb, line, cause) in [
            (Verb::Modify, "qos high where user=ada set MaxJobs=1", "by its name alone"),
            (Verb::Modify, "cluster where account=physics set MaxJobs=1", "by its name alone"),
            (Verb::Add, "account physics user=ada", "add the account first"),
            (Verb::Delete, "account physics parent=", "is not a name"),
            (Verb::List, "user withcoord", "not supported"),
        ] {
            assert!(parse(verb, line).err().is_some_and(|error| error.0.contains(cause)), "{line}");
        }
    }

    #[test]
    fn damaged_clauses_are_read_or_refused() {
        let line =
            "user ada,bob where account=a set MaxWall=1-2:03 GrpTRES=cpu=4,mem=2G QOS+=high GraceTime=60 Fairshare=7";
        crate::fuzz::assert_survives(line, |line| parse(Verb::Modify, line).is_ok());
    }
}
