//! `sacctmgr dump` and `load`. A line of the file is `Kind - 'name':Key=value:Key='value'`.

use std::fs;

use berth_model::text::accounting::{amount, parse_setting};
use berth_model::text::pairs::Pair;
use berth_model::text::{TextError, TextResult, saved_lines};
use berth_model::{Accounting, AccountingEdit, AdminLevel, Association, Entity, LimitSet, Op, ROOT, Setting};
use itertools::Itertools;

use super::list::{flag_names, preempt_mode};
use super::{PROGRAM, Session};
use crate::slurm::console::{Failure, Outcome, print_line};

/// Leaving these out gives nobody more than the file does.
const SKIPPED: [&str; 3] = ["Coordinator", "DefaultWCKey", "WCKeys"];

impl Session {
    pub(super) fn dump(&self, words: &[Pair]) -> Outcome {
        let name = &self.known.cluster_name;
        let mut path = format!("./{name}.cfg");
        for word in words {
            match &word.value {
                Some(file) if word.is("file") => path.clone_from(file),
                Some(cluster) if word.is("cluster") && cluster.eq_ignore_ascii_case(name) => {}
                None if word.is(name) => {}
                _ => return Err(TextError::expected(&word.to_string(), &format!("{name} or file=PATH")).into()),
            }
        }
        fs::write(&path, write(&self.known)).map_err(|error| Failure::error(format_args!("{path}: {error}")))?;
        if self.settings.quiet { Ok(()) } else { print_line(format_args!(" Wrote {path}")) }
    }

    pub(super) fn load(&mut self, words: &[Pair]) -> Outcome {
        let path = match words {
            [word] if word.is("file") => word.assigned()?,
            [Pair { key, value: None, .. }] => key,
            _ => return Err(Failure::error("load takes one file, and only adds and changes: `sacctmgr load PATH`")),
        };
        let bytes = fs::read(path).map_err(|error| Failure::error(format_args!("{path}: {error}")))?;
        let (mut edits, mut parent) = (Vec::new(), ROOT.to_owned());
        for (number, line) in saved_lines(&String::from_utf8_lossy(&bytes)) {
            let edit = read_line(line, &mut parent);
            edits.extend(edit.map_err(|error| Failure::error(format_args!("{path}, line {number}: {error}")))?);
        }
        let count = edits.len();
        self.commit(edits)?;
        if self.settings.quiet { Ok(()) } else { print_line(format_args!(" Loaded {count} entries")) }
    }
}

/// Splits at colons and stops at `#`, but not inside quotes. A quote ends only where a field does, and not after a
/// backslash.
fn fields(line: &str) -> TextResult<Vec<String>> {
    let (mut fields, mut field, mut quote) = (Vec::new(), String::new(), None);
    let mut rest = line.chars();
    while let Some(c) = rest.next() {
        let ends_field = || rest.as_str().trim_start().chars().next().is_none_or(|next| ":#".contains(next));
        match (c, quote) {
            ('\'' | '"', None) => quote = Some(c),
            ('\\', Some(open)) if rest.as_str().starts_with([open, '\\']) => field.extend(rest.next()),
            (_, Some(open)) if c == open && ends_field() => quote = None,
            (':', None) => fields.push(std::mem::take(&mut field)),
            ('#', None) => break,
            _ => field.push(c),
        }
    }
    if let Some(open) = quote {
        return Err(TextError(format!("a value lacks its closing {open}")));
    }
    Ok(fields.iter().chain([&field]).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect())
}

fn read_line(line: &str, parent: &mut String) -> TextResult<Option<AccountingEdit>> {
    let fields = fields(line)?;
    let [head, fields @ ..] = &fields[..] else { return Ok(None) };
    let unknown = || TextError::expected(head, "one of Cluster, QOS, Parent, Account and User, then ` - ` and a name");
    let (kind, name) = head.split_once('-').map(|(kind, name)| (kind.trim(), name.trim())).ok_or_else(unknown)?;
    let (entity, mut settings) = match kind.to_lowercase().as_str() {
        "parent" => {
            *parent = name.to_lowercase();
            return Ok(None);
        }
        "cluster" => (Entity::Account(ROOT.into()), Vec::new()),
        "qos" => (Entity::Qos(name.to_lowercase()), Vec::new()),
        "account" => (Entity::Account(name.to_lowercase()), vec![Setting::Parent(parent.clone())]),
        "user" => (Entity::Member { account: parent.clone(), user: name.into() }, Vec::new()),
        _ => return Err(unknown()),
    };
    for pair in fields.iter().map(|field| Pair::from_word(field)) {
        match SKIPPED.iter().find(|key| pair.is(key)) {
            Some(key) => PROGRAM.warn([format!("{key} of {entity} is not supported, and is left out")]),
            None => settings.extend(parse_setting(&pair)?),
        }
    }
    Ok(Some(AccountingEdit::Put(entity, settings)))
}

fn write(known: &Accounting) -> String {
    let mut out = String::new();
    for qos in &known.qos {
        let own = [
            ("Description", qos.description.clone()),
            ("Priority", qos.priority.to_string()),
            ("Flags", flag_names(qos)),
            ("UsageFactor", qos.usage_factor.to_string()),
            ("Preempt", qos.preempts.join(",")),
            ("PreemptMode", preempt_mode(qos)),
            ("GraceTime", qos.grace_time.as_seconds().to_string()),
        ];
        out += &format!("QOS - '{}'{}{}\n", qos.name, pairs(own), limits(&qos.limits, true));
    }
    let mut parent = None;
    for association in known.associations.iter().map(|row| &row.own) {
        let above = association.user.as_ref().map(|_| &association.account).or(association.parent.as_ref());
        if let Some(above) = above.filter(|_| above != parent) {
            out += &format!("Parent - '{above}'\n");
        }
        parent = above;
        out += &format!("{}{}{}\n", head(known, association), terms(association), limits(&association.limits, false));
    }
    out
}

fn head(known: &Accounting, association: &Association) -> String {
    match &association.user {
        Some(name) => {
            let user = known.users.binary_search_by_key(&name, |user| &user.name).ok().map(|at| &known.users[at]);
            let default = user.map(|user| ("DefaultAccount", user.default_account.clone()));
            let level =
                user.filter(|user| user.level != AdminLevel::None).map(|it| ("AdminLevel", it.level.to_string()));
            format!("User - '{name}'{}", pairs(default.into_iter().chain(level)))
        }
        None if association.parent.is_none() => format!("Cluster - '{}'", known.cluster_name),
        None => {
            let labels =
                [("Description", association.description.clone()), ("Organization", association.organization.clone())];
            format!("Account - '{}'{}", association.account, pairs(labels))
        }
    }
}

fn terms(association: &Association) -> String {
    let signed = association.qos.iter().map(|(op, name)| match op {
        Op::Set => name.clone(),
        Op::Add => format!("+{name}"),
        Op::Remove => format!("-{name}"),
    });
    pairs([
        ("Fairshare", association.shares.map_or("parent".into(), |shares| shares.to_string())),
        ("QOS", signed.collect_vec().join(",")),
        ("DefaultQOS", association.default_qos.clone().unwrap_or_default()),
    ])
}

fn limits(limits: &LimitSet, of_qos: bool) -> String {
    let by_name = limits.iter().chunk_by(|(limit, _)| limit.name(of_qos));
    pairs(by_name.into_iter().map(|(name, same)| (name, same.map(|(it, most)| amount(it.measure, *most)).join(","))))
}

fn pairs(pairs: impl IntoIterator<Item = (impl std::fmt::Display, String)>) -> String {
    let set = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    set.map(|(key, value)| format!(":{key}='{}'", value.replace('\\', r"\\").replace('\'', r"\'"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_stays_text() {
        for text in ["Ada's: lab", r#"a':b":Fairshare=9 # c"#, r"ends in \"] {
            let line = format!("Account - 'a'{}", pairs([("Description", text.to_owned())]));
            let settings = vec![Setting::Parent(ROOT.into()), Setting::Description(text.into())];
            assert_eq!(
                read_line(&line, &mut ROOT.into()),
                Ok(Some(AccountingEdit::Put(Entity::Account("a".into()), settings)))
            );
        }
    }

    #[test]
    fn damaged_dumps_are_read_or_refused() {
        let line =
            "Account - 'a':Description='b: c':Fairshare=7:GrpTRES=cpu=4,mem=2G:MaxWallDurationPerJob=60:QOS='+x' # d";
        crate::fuzz::assert_survives(line, |line| read_line(line, &mut ROOT.into()).is_ok());
    }
}
