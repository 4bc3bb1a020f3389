//! Tables of keys. One row says how a key is read, how it is shown, and what `berth check` says of it.

use super::finding::{Finding, Place, Verdict};
use crate::ClusterConfig;
use crate::text::pairs;

/// An error says what is wrong with the value.
pub(super) type Applied = Result<Verdict, String>;

pub(super) struct Key<T> {
    /// Separated by blanks. For a key that is used, the first is its name and the others are old aliases.
    names: &'static str,
    rule: Rule<T>,
    pub show: Option<fn(&ClusterConfig) -> String>,
}

enum Rule<T> {
    Plain(fn(&mut T, &str) -> Result<(), String>),
    Judged(fn(&mut T, &str) -> Applied),
    NotNeeded(&'static str),
    Unsupported { instead: &'static str, restricts: bool },
}

// Deriving these would ask the same of `T`.
impl<T> Copy for Key<T> {}
impl<T> Clone for Key<T> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for Rule<T> {}
impl<T> Clone for Rule<T> {
    fn clone(&self) -> Self {
        *self
    }
}

/// Values with which a key of a missing feature asks for nothing. So does a plug-in named `none`.
const SWITCHED_OFF: [&str; 9] = ["", "0", "-1", "no", "off", "none", "n/a", "unlimited", "infinite"];

impl<T> Key<T> {
    pub const fn used(names: &'static str, set: fn(&mut T, &str) -> Result<(), String>) -> Key<T> {
        Key { names, rule: Rule::Plain(set), show: None }
    }

    /// A key of which only some values are supported.
    pub const fn judged(names: &'static str, set: fn(&mut T, &str) -> Applied) -> Key<T> {
        Key { names, rule: Rule::Judged(set), show: None }
    }

    pub const fn not_needed(names: &'static str, why: &'static str) -> Key<T> {
        Key { names, rule: Rule::NotNeeded(why), show: None }
    }

    pub const fn unsupported(names: &'static str, instead: &'static str) -> Key<T> {
        Key { names, rule: Rule::Unsupported { instead, restricts: false }, show: None }
    }

    /// An unsupported key without which users would get more access or resources than the file intends.
    pub const fn restricting(names: &'static str, instead: &'static str) -> Key<T> {
        Key { names, rule: Rule::Unsupported { instead, restricts: true }, show: None }
    }

    pub const fn shown(self, show: fn(&ClusterConfig) -> String) -> Key<T> {
        Key { show: Some(show), ..self }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.names.split_ascii_whitespace()
    }

    fn judge(&self, target: &mut T, value: &str) -> Verdict {
        match self.rule {
            Rule::Plain(set) => set(target, value).map_or_else(Verdict::Refused, |()| Verdict::Used),
            Rule::Judged(set) => set(target, value).unwrap_or_else(Verdict::Refused),
            Rule::NotNeeded(why) => Verdict::NotNeeded(why),
            Rule::Unsupported { .. } if is_switched_off(value) => Verdict::NotNeeded("it is switched off"),
            Rule::Unsupported { instead, restricts: false } => unsupported(instead),
            Rule::Unsupported { instead, restricts: true } => restricting(instead),
        }
    }

    fn may_be_left_out(&self) -> bool {
        matches!(self.rule, Rule::NotNeeded(_) | Rule::Unsupported { restricts: false, .. })
    }
}

pub(super) fn unsupported(instead: &str) -> Verdict {
    Verdict::Unsupported(format!("not supported: {instead}"))
}

pub(super) fn restricting(instead: &str) -> Verdict {
    Verdict::Refused(format!("not supported, and it restricts access or resources; remove it to accept that {instead}"))
}

pub(super) fn is_switched_off(value: &str) -> bool {
    let plugin = value.rsplit('/').next().unwrap_or(value);
    SWITCHED_OFF.iter().any(|off| plugin.eq_ignore_ascii_case(off))
}

pub(super) fn is_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["pass", "secret", "token"].iter().any(|word| key.contains(word))
}

/// Returns the key as the table spells it, and what became of it.
pub(super) fn apply<'a, T>(table: &[Key<T>], target: &mut T, key: &'a str, value: &str) -> (&'a str, Verdict) {
    let spellings = || table.iter().flat_map(|row| row.names().map(move |name| (name, row)));
    if let Some((name, row)) = spellings().find(|(name, _)| name.eq_ignore_ascii_case(key)) {
        return (name, row.judge(target, value));
    }
    let nearest = pairs::closest(key, spellings().map(|(name, _)| name));
    let nearest = spellings().find(|(name, _)| Some(*name) == nearest);
    let verdict = match nearest {
        None => Verdict::Unknown("unknown key".into()),
        Some((name, row)) => {
            let hint = format!("unknown key; did you mean {name}?");
            if row.may_be_left_out() { Verdict::Unknown(hint) } else { Verdict::Refused(hint) }
        }
    };
    (key, verdict)
}

pub(super) fn apply_all<T>(
    table: &[Key<T>],
    target: &mut T,
    place: &Place,
    pairs: &[(String, String)],
    findings: &mut Vec<Finding>,
) {
    for (key, value) in pairs {
        let (name, verdict) = apply(table, target, key, value);
        findings.push(place.finds(name, verdict));
    }
}

pub(super) fn knows<T>(table: &[Key<T>], key: &str) -> bool {
    table.iter().flat_map(Key::names).any(|name| name.eq_ignore_ascii_case(key))
}
