//! The plain value forms of a configuration file.

use std::str::FromStr;

use crate::text::{comma_list, hostlist, parse_number, parse_yes_no, time};
use crate::{Memory, Span};

/// Stores a value if it could be read.
pub(super) fn store<T>(field: &mut T, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = value)
}

pub(super) fn number<T: FromStr>(text: &str) -> Result<T, String> {
    parse_number(text).map_err(|error| error.0)
}

pub(super) fn positive(text: &str) -> Result<u32, String> {
    number(text).and_then(|count| if count == 0 { Err("it must be at least 1".into()) } else { Ok(count) })
}

fn is_unlimited(text: &str) -> bool {
    text == "-1" || text.eq_ignore_ascii_case("unlimited") || text.eq_ignore_ascii_case("infinite")
}

pub(super) fn limit(text: &str) -> Result<Option<u32>, String> {
    if is_unlimited(text) { Ok(None) } else { number(text).map(Some) }
}

pub(super) fn yes_or_no(text: &str) -> Result<bool, String> {
    parse_yes_no(text).map_err(|error| error.0)
}

pub(super) fn seconds(text: &str) -> Result<Span, String> {
    Ok(limit(text).map_err(|why| why + "; give seconds")?.map_or(Span::UNLIMITED, |count| Span::seconds(count.into())))
}

/// Minutes, `[days-]hours:minutes:seconds` and so on. Zero is unlimited.
pub(super) fn duration(text: &str) -> Result<Span, String> {
    time::parse_limit(text).map_err(|error| error.0)
}

/// Zero means "none", as in Slurm.
fn memory(text: &str, per: fn(u64) -> Memory) -> Result<Option<Memory>, String> {
    let megabytes = limit(text).map_err(|why| why + "; give megabytes")?;
    Ok(megabytes.filter(|&megabytes| megabytes > 0).map(|megabytes| per(megabytes.into())))
}

/// The keys for one amount of memory exclude each other, so a zero must not undo its sibling.
pub(super) fn store_memory(field: &mut Option<Memory>, text: &str, per: fn(u64) -> Memory) -> Result<(), String> {
    let same_kind = |old: &Memory| std::mem::discriminant(old) == std::mem::discriminant(&per(0));
    *field = memory(text, per)?.or(field.filter(|old| !same_kind(old)));
    Ok(())
}

pub(super) fn optional(text: &str) -> Option<String> {
    (!text.is_empty() && text != "(null)").then(|| text.into())
}

pub(super) fn absolute_path(text: &str) -> Result<Option<String>, String> {
    match optional(text) {
        Some(path) if !path.starts_with('/') => Err(format!("{path:?} is not an absolute path")),
        path => Ok(path),
    }
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    comma_list(text).filter(|word| *word != "(null)")
}

pub(super) fn has_word(text: &str, wanted: &str) -> bool {
    words(text).any(|word| word.eq_ignore_ascii_case(wanted))
}

pub(super) fn hosts(text: &str) -> Result<Vec<String>, String> {
    hostlist::expand(text).map_err(|error| error.0)
}

/// The name of a node or a partition. Such names end up in lists, paths and environment variables.
pub(super) fn name(text: &str) -> Result<&str, String> {
    let allowed = |c: char| c.is_alphanumeric() || "-_.+@".contains(c);
    match text.chars().next() {
        Some(first) if first != '.' && first != '-' && text.chars().all(allowed) => Ok(text),
        _ => Err(format!("{text:?} is not a name; use letters, digits and -_.")),
    }
}
