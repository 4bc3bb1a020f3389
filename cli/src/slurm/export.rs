//! `--export`: which of the caller's environment variables a job or step gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::str::FromStr;

use berth_model::text::{TextError, TextResult};

pub type Environment = BTreeMap<OsString, OsString>;

#[derive(Clone, Debug, PartialEq)]
pub struct Export {
    all: bool,
    /// `NIL` is `NONE` without the login environment.
    nil: bool,
    /// Names, each with a value or taking the caller's.
    listed: Vec<(String, Option<String>)>,
}

impl Default for Export {
    fn default() -> Export {
        Export { all: true, nil: false, listed: Vec::new() }
    }
}

/// `ALL`, `NONE`, `NIL`, or a list of `NAME` and `NAME=VALUE` that may include `ALL`. Quotes protect commas.
impl FromStr for Export {
    type Err = TextError;

    fn from_str(text: &str) -> TextResult<Export> {
        let mut export = Export { all: false, nil: false, listed: Vec::new() };
        let (mut quote, mut previous) = (None, ',');
        let entries = text.split(|c: char| {
            match quote {
                None if matches!((previous, c), (',' | '=', '"' | '\'')) => quote = Some(c),
                Some(open) if open == c => quote = None,
                _ => {}
            }
            previous = c;
            quote.is_none() && c == ','
        });
        for entry in entries.map(str::trim_start).filter(|entry| !entry.is_empty()) {
            let entry = unquote(entry);
            match entry.split_once('=') {
                Some(("", _)) => return Err(TextError::expected(entry, "NAME or NAME=VALUE")),
                Some((name, value)) => export.listed.push((name.into(), Some(unquote(value).into()))),
                None if entry.eq_ignore_ascii_case("ALL") => export.all = true,
                None if entry.eq_ignore_ascii_case("NIL") => export.nil = true,
                None if entry.eq_ignore_ascii_case("NONE") => {}
                None => export.listed.push((entry.trim().into(), None)),
            }
        }
        if quote.is_some() { Err(TextError::expected(text, "a list whose quotes are closed")) } else { Ok(export) }
    }
}

fn unquote(text: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

impl Export {
    /// Whether a batch job starts from its owner's login environment, because it lacks the caller's.
    pub fn needs_login_environment(&self) -> bool {
        !self.all && !self.nil
    }

    /// `SLURM_*` always passes.
    pub fn select(&self, callers: impl IntoIterator<Item = (OsString, OsString)>) -> Environment {
        let passes = |name: &OsStr| {
            self.all
                || name.as_bytes().starts_with(b"SLURM_")
                || self.listed.iter().any(|(listed, _)| name == &**listed)
        };
        let assigned = self.listed.iter().filter_map(|(name, value)| Some((name.into(), value.as_ref()?.into())));
        callers.into_iter().filter(|(name, _)| passes(name)).chain(assigned).collect()
    }
}

/// As `NAME=value` entries.
pub fn entries<B: From<Vec<u8>>>(environment: Environment) -> Vec<B> {
    let join = |(mut name, value): (OsString, OsString)| {
        name.extend([OsStr::new("="), &value]);
        name.into_vec().into()
    };
    environment.into_iter().map(join).collect()
}
