//! Host lists such as `n[01-04,07],login`, and counts such as `4(x2),3`.

use std::cmp::Ordering;
use std::fmt::Write;

use itertools::Itertools;

use super::{TextError, TextResult, bracketed_list, digits};

/// The most names in one list.
pub const MAX_HOSTS: usize = 250_000;
const MAX_NAME_BYTES: usize = 255;
/// Longer runs of digits are not numbers to count through.
const MAX_DIGITS: usize = 18;

/// Numbers from `first` to `last`, padded with zeros to `width`.
struct Range {
    first: u64,
    last: u64,
    width: usize,
}

/// The names in the order written. Commas and white space separate them, and a name may have several bracket groups.
pub fn expand(list: &str) -> TextResult<Vec<String>> {
    let mut names = Vec::new();
    for pattern in bracketed_list(list) {
        let expanded = expand_pattern(pattern, MAX_HOSTS - names.len())?;
        names.extend(expanded);
    }
    Ok(names)
}

fn expand_pattern(pattern: &str, room: usize) -> TextResult<Vec<String>> {
    let malformed = || TextError::expected(pattern, "a host list such as n[01-04,07],login");
    let too_many = || TextError::expected(pattern, &format!("within the limit of {MAX_HOSTS} names in a host list"));
    let mut groups = Vec::new();
    let mut tail = pattern;
    let (mut count, mut longest) = (1u64, 0);
    while let Some((literal, opened)) = tail.split_once('[') {
        let (inner, rest) = opened.split_once(']').filter(|_| !literal.contains(']')).ok_or_else(malformed)?;
        let ranges: Vec<Range> = inner.split(',').map(parse_range).collect::<Option<_>>().ok_or_else(malformed)?;
        count = count.saturating_mul(ranges.iter().fold(0, |sum, r| (r.last - r.first + 1).saturating_add(sum)));
        longest += literal.len() + ranges.iter().map(|range| range.width).max().unwrap_or(0);
        groups.push((literal, ranges));
        tail = rest;
    }
    if tail.contains(']') || longest + tail.len() > MAX_NAME_BYTES {
        return Err(malformed());
    }
    if count > room as u64 {
        return Err(too_many());
    }
    let mut names = vec![String::new()];
    for (literal, ranges) in &groups {
        let numbers = ranges.iter().flat_map(|range| (range.first..=range.last).map(|number| (number, range.width)));
        let product = names.iter().cartesian_product(numbers);
        names = product.map(|(stem, (number, width))| format!("{stem}{literal}{number:0width$}")).collect();
    }
    names.iter_mut().for_each(|name| name.push_str(tail));
    Ok(names)
}

fn parse_range(text: &str) -> Option<Range> {
    let (low, high) = text.trim().split_once('-').unwrap_or((text.trim(), text.trim()));
    let range = Range { first: digits(low)?, last: digits(high)?, width: low.len() };
    (range.first <= range.last && low.len().max(high.len()) <= MAX_DIGITS).then_some(range)
}

/// Keeps the order given. Each name gets at most one bracket group, at its end, which is the form that all tools read.
pub fn compress<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let mut list = String::new();
    let mut prefix = String::new();
    let mut ranges: Vec<Range> = Vec::new();
    for name in names {
        let name = name.as_ref();
        let (stem, suffix) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let number = digits::<u64>(suffix).filter(|_| suffix.len() <= MAX_DIGITS);
        if number.is_none() || stem != prefix {
            write_group(&mut list, &prefix, &mut ranges);
            stem.clone_into(&mut prefix);
        }
        match (number, ranges.last_mut()) {
            (None, _) => list.extend([name, ","]),
            (Some(number), Some(range))
                if number == range.last + 1 && suffix.len() == range.width.max(number.ilog10() as usize + 1) =>
            {
                range.last = number;
            }
            (Some(number), _) => ranges.push(Range { first: number, last: number, width: suffix.len() }),
        }
    }
    write_group(&mut list, &prefix, &mut ranges);
    list.pop();
    list
}

fn write_group(list: &mut String, prefix: &str, ranges: &mut Vec<Range>) {
    let numbers = ranges.iter().format_with(",", |&Range { first, last, width }, write| {
        write(&format_args!("{first:0width$}"))?;
        if first < last { write(&format_args!("-{last:0width$}")) } else { Ok(()) }
    });
    let _ = match &ranges[..] {
        [] => Ok(()),
        [only] if only.first == only.last => write!(list, "{prefix}{numbers},"),
        _ => write!(list, "{prefix}[{numbers}],"),
    };
    ranges.clear();
}

/// `n2` before `n10`. Only equal names compare equal.
pub fn natural_order(left: &str, right: &str) -> Ordering {
    fn pieces(name: &str) -> impl Iterator<Item = (usize, &[u8])> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|piece| {
            let significant = &piece[piece.iter().take_while(|&&byte| byte == b'0').count()..];
            if piece[0].is_ascii_digit() { (significant.len(), significant) } else { (usize::MAX, piece) }
        })
    }
    pieces(left).cmp(pieces(right)).then_with(|| left.cmp(right))
}

/// `4,4,3` as `4(x2),3`.
pub fn compress_counts(counts: impl IntoIterator<Item = u32>) -> String {
    let runs = counts.into_iter().dedup_with_count();
    runs.map(|(times, count)| if times == 1 { count.to_string() } else { format!("{count}(x{times})") }).join(",")
}
