//! Expressions over node features: `a&b`, `a|b`, `(a|b)&c`.

use std::fmt::{self, Display};
use std::str::FromStr;

use itertools::Itertools;

use super::{TextError, TextResult};
use crate::Constraint;

const MAX_BYTES: usize = Constraint::MAX_BYTES;
const MAX_DEPTH: usize = Constraint::MAX_DEPTH;

/// As in Slurm, `&` and `|` have one rank and apply from left to right, and a comma means `&`.
impl FromStr for Constraint {
    type Err = TextError;

    fn from_str(text: &str) -> TextResult<Constraint> {
        if text.contains(['[', ']', '*']) {
            return Err(TextError::expected(
                text,
                "supported: brackets and counts are not; use a&b, a|b and parentheses",
            ));
        }
        let mut rest = text;
        let constraint = (text.len() <= MAX_BYTES).then(|| expression(&mut rest, MAX_DEPTH)).flatten();
        constraint.filter(|whole| rest.is_empty() && whole.depth() <= MAX_DEPTH).ok_or_else(|| {
            let form = format!("a constraint such as a&(b|c), of up to {MAX_BYTES} bytes and {MAX_DEPTH} levels");
            TextError::expected(text, &form)
        })
    }
}

fn expression(rest: &mut &str, mut depth: usize) -> Option<Constraint> {
    let mut left = operand(rest, depth)?;
    while let Some(after) = rest.strip_prefix(['&', ',', '|']) {
        let any = rest.starts_with('|');
        *rest = after;
        let right = operand(rest, depth)?;
        match (&mut left, any) {
            (Constraint::Any(parts), true) | (Constraint::All(parts), false) => parts.push(right),
            _ => {
                depth = depth.checked_sub(1)?;
                left = if any { Constraint::Any(vec![left, right]) } else { Constraint::All(vec![left, right]) };
            }
        }
    }
    Some(left)
}

fn operand(rest: &mut &str, depth: usize) -> Option<Constraint> {
    if let Some(inner) = rest.trim_start().strip_prefix('(') {
        *rest = inner;
        let grouped = expression(rest, depth.checked_sub(1)?)?;
        *rest = rest.strip_prefix(')')?.trim_start();
        return Some(grouped);
    }
    let (name, after) = rest.split_at(rest.find(['&', ',', '|', '(', ')']).unwrap_or(rest.len()));
    *rest = after;
    let name = name.trim();
    (!name.is_empty() && !name.contains(char::is_whitespace)).then(|| Constraint::Feature(name.into()))
}

impl Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (parts, operator) = match self {
            Constraint::Feature(name) => return f.write_str(name),
            Constraint::All(parts) => (parts, "&"),
            Constraint::Any(parts) => (parts, "|"),
        };
        let joined = parts.iter().format_with(operator, |part, write| match part {
            Constraint::Feature(name) => write(name),
            _ => write(&format_args!("({part})")),
        });
        write!(f, "{joined}")
    }
}
