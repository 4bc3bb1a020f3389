//! The `Key=Value` words of `scontrol`, `sacctmgr` and `slurm.conf`.

use std::fmt;

use itertools::Itertools;

use super::{TextError, TextResult, printable, strip_prefix_any_case};
use crate::Op;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    /// As it was written.
    pub key: String,
    pub op: Op,
    /// Without its quotes. `None` for a word that has no `=`.
    pub value: Option<String>,
}

impl Pair {
    /// One command-line argument, which a shell has already split and unquoted.
    pub fn from_word(word: &str) -> Pair {
        match word.split_once('=') {
            None => Pair { key: word.into(), op: Op::Set, value: None },
            Some((key, value)) => {
                let (key, op) = split_op(key);
                let unquoted = value.strip_prefix('"').and_then(|value| value.strip_suffix('"'));
                Pair { key: key.into(), op, value: Some(unquoted.unwrap_or(value).into()) }
            }
        }
    }

    pub fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }

    /// The value, under any operator.
    pub fn operand(&self) -> TextResult<&str> {
        self.value.as_deref().ok_or_else(|| TextError::expected(&self.key, "of the form Key=Value"))
    }

    /// The value of a key that takes a plain `=` only.
    pub fn assigned(&self) -> TextResult<&str> {
        match self.op {
            Op::Set => self.operand(),
            _ => Err(TextError(format!("{} takes =, and not += or -=", printable(&self.key)))),
        }
    }

    /// Puts the key in front of an error about the value.
    pub fn blame(&self, error: TextError) -> TextError {
        TextError(format!("{}: {error}", printable(&self.key)))
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operator = match self.op {
            Op::Set => "=",
            Op::Add => "+=",
            Op::Remove => "-=",
        };
        f.write_str(&self.key)?;
        self.value.as_ref().map_or(Ok(()), |value| write!(f, "{operator}{value}"))
    }
}

fn split_op(key: &str) -> (&str, Op) {
    let signed = [('+', Op::Add), ('-', Op::Remove)].into_iter().find_map(|(c, op)| Some((key.strip_suffix(c)?, op)));
    signed.unwrap_or((key, Op::Set))
}

/// The pairs of one line, from which comments have been removed.
///
/// A value that starts with a single or double quote runs to the matching one. Blanks may surround `=`, but in
/// `A= B=1` the value of A is empty.
pub fn parse_line(line: &str) -> TextResult<Vec<Pair>> {
    let mut pairs = Vec::new();
    let mut rest = line.trim_start();
    while !rest.is_empty() {
        let (word, after_key) = rest.split_at(rest.find(|c: char| c == '=' || c.is_whitespace()).unwrap_or(rest.len()));
        let ahead = after_key.trim_start();
        let operators = [("=", split_op(word)), ("+=", (word, Op::Add)), ("-=", (word, Op::Remove))];
        let Some((after_op, (key, op))) =
            operators.into_iter().find_map(|(sign, meaning)| Some((ahead.strip_prefix(sign)?, meaning)))
        else {
            pairs.push(Pair { key: word.into(), op: Op::Set, value: None });
            rest = ahead;
            continue;
        };
        if key.is_empty() {
            return Err(TextError::expected(rest, "of the form Key=Value"));
        }
        let (value, after_value) = take_value(key, after_op.trim_start())?;
        let is_next_pair = after_key.starts_with('=')
            && after_op.starts_with(char::is_whitespace)
            && !after_op.trim_start().starts_with(['"', '\''])
            && (value.contains('=') || after_value.trim_start().starts_with('='));
        let (value, after_value) = if is_next_pair { ("", after_op) } else { (value, after_value) };
        pairs.push(Pair { key: key.into(), op, value: Some(value.into()) });
        rest = after_value.trim_start();
    }
    Ok(pairs)
}

fn take_value<'a>(key: &str, text: &'a str) -> TextResult<(&'a str, &'a str)> {
    match text.chars().next() {
        Some(quote @ ('"' | '\'')) => text[1..]
            .split_once(quote)
            .ok_or_else(|| TextError(format!("the value of {} lacks its closing {quote}", printable(key)))),
        _ => Ok(text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()))),
    }
}

/// Finds a word in a table, in any case and shortened as far as it stays unambiguous. `what` names the table's
/// entries in an error, such as "reservation flag".
pub fn lookup<T: Clone + PartialEq>(word: &str, table: &[(&str, T)], what: &str) -> TextResult<T> {
    if let Some((_, meaning)) = table.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) {
        return Ok(meaning.clone());
    }
    let starts_with_word = |name: &str| !word.is_empty() && strip_prefix_any_case(name, word).is_some();
    let longer = table.iter().filter(|(name, _)| starts_with_word(name));
    let names = || table.iter().map(|(name, _)| *name);
    let advice = match longer.clone().map(|(_, meaning)| meaning).all_equal_value() {
        Ok(meaning) => return Ok(meaning.clone()),
        Err(Some(_)) => format!("it could be {}", longer.map(|(name, _)| name).join(" or ")),
        Err(None) => match closest(word, names()) {
            Some(name) => format!("did you mean {name}?"),
            None => format!("use one of {}", names().join(", ")),
        },
    };
    Err(TextError::expected(word, &format!("a known {what}; {advice}")))
}

/// The name that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_ascii_lowercase();
    let near = names.into_iter().filter(|name| name.len().abs_diff(word.len()) <= 3);
    let scored = near.map(|name| (strsim::osa_distance(&word, &name.to_ascii_lowercase()), name));
    scored.min().filter(|&(distance, _)| distance <= (word.len() / 4).clamp(1, 3)).map(|(_, name)| name)
}
