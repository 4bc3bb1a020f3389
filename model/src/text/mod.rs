//! The text forms of the vocabulary, as Slurm's users type and read them.

pub mod accounting;
pub mod conf;
pub mod constraint;
pub mod file_pattern;
pub mod hostlist;
pub mod job;
pub mod pairs;
pub mod reservation;
pub mod resources;
pub mod signal;
#[cfg(test)]
mod tests;
pub mod time;

use std::borrow::Cow;
use std::str::FromStr;

/// Names the text, what is wrong with it, and what would be right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TextError(pub String);

pub type TextResult<T> = Result<T, TextError>;

impl TextError {
    /// `"1h" is not a time; write ...`
    pub fn expected(text: &str, what: &str) -> TextError {
        const SHOWN: usize = 80;
        let cut = text.floor_char_boundary(SHOWN);
        let ellipsis = if cut < text.len() { "..." } else { "" };
        TextError(format!("\"{}{ellipsis}\" is not {what}", printable(&text[..cut])))
    }
}

/// Digits alone: no sign, no blanks.
pub fn digits<T: FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

pub fn parse_number<T: FromStr>(text: &str) -> TextResult<T> {
    digits(text).ok_or_else(|| TextError::expected(text, "a whole number in the allowed range"))
}

pub fn parse_yes_no(text: &str) -> TextResult<bool> {
    match text.to_ascii_lowercase().as_str() {
        "yes" | "y" | "true" | "on" | "1" => Ok(true),
        "no" | "n" | "false" | "off" | "0" => Ok(false),
        _ => Err(TextError::expected(text, "YES or NO")),
    }
}

/// The entries of a comma list, trimmed, without empty ones.
pub fn comma_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

/// The entries of a list of hosts or jobs. Commas and white space separate them, but not inside brackets.
pub fn bracketed_list(text: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let separates = move |c: char| {
        inside = c == '[' || (inside && c != ']');
        !inside && (c == ',' || c.is_whitespace())
    };
    text.split(separates).filter(|entry| !entry.is_empty())
}

/// Users' text, safe for a terminal and for one line of a table: control characters and those that reorder text
/// become `\n`, `\u{1b}` and the like.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) || !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    Cow::Owned(safe)
}

fn strip_prefix_any_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// The numbered lines of a file, whichever line ends it has, and without byte-order marks.
pub fn saved_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.split("\r\n").flat_map(|part| part.split(['\n', '\r']));
    (1..).zip(lines.map(|line| line.trim_start_matches('\u{feff}')))
}
