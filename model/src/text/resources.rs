//! Memory, node counts, GPUs and licences.

use std::fmt::{self, Display};

use super::{TextError, TextResult, comma_list, digits, strip_prefix_any_case};
use crate::{GpuGroup, License, Totals};

/// An exabyte, so that sums and products of sizes cannot overflow.
const MAX_MEGABYTES: u64 = 1 << 40;

/// A whole number of megabytes, or of K, M, G or T with an optional B. Kilobytes round up.
pub fn parse_megabytes(text: &str) -> TextResult<u64> {
    let (count, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let size = digits::<u64>(count).and_then(|count| match unit.to_ascii_lowercase().as_str() {
        "k" | "kb" => Some(count.div_ceil(1024)),
        "" | "m" | "mb" => Some(count),
        "g" | "gb" => count.checked_mul(1 << 10),
        "t" | "tb" => count.checked_mul(1 << 20),
        _ => None,
    });
    size.filter(|&size| size <= MAX_MEGABYTES)
        .ok_or_else(|| TextError::expected(text, "a size; write a whole number with K, M, G or T, such as 1500M or 4G"))
}

/// In the largest unit that loses nothing: `1500M`, `4G`. Zero is `0`.
pub fn megabytes(size: u64) -> impl Display {
    fmt::from_fn(move |f| match size.trailing_zeros() {
        _ if size == 0 => f.write_str("0"),
        20.. => write!(f, "{}T", size >> 20),
        10.. => write!(f, "{}G", size >> 10),
        _ => write!(f, "{size}M"),
    })
}

/// A count, where `k` multiplies by 1024.
pub fn parse_count(text: &str) -> TextResult<u32> {
    let count = match text.strip_suffix(['k', 'K']) {
        Some(thousands) => digits::<u32>(thousands).and_then(|count| count.checked_mul(1024)),
        None => digits(text),
    };
    count.ok_or_else(|| TextError::expected(text, "a count"))
}

/// `N` or `MIN-MAX`.
pub fn parse_node_range(text: &str) -> TextResult<(u32, u32)> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    match (parse_count(least), parse_count(most)) {
        (Ok(least), Ok(most)) if 0 < least && least <= most => Ok((least, most)),
        _ => Err(TextError::expected(text, "a number of nodes; write N or MIN-MAX, from 1 up")),
    }
}

/// A comma list of `[gres/]gpu[:KIND][:COUNT]`, or `none`. GPUs are the only generic resource.
pub fn parse_gres(text: &str) -> TextResult<Vec<GpuGroup>> {
    let parse_entry = |entry: &str| {
        let bare = ["gres/", "gres:"].iter().find_map(|prefix| strip_prefix_any_case(entry, prefix)).unwrap_or(entry);
        let group = match strip_prefix_any_case(bare, "gpu") {
            Some("") => Some(GpuGroup { kind: None, count: 1 }),
            Some(rest) => rest.strip_prefix(':').and_then(|rest| parse_gpus(rest).ok()),
            None => None,
        };
        group.ok_or_else(|| TextError::expected(entry, "gpu[:TYPE][:COUNT], and GPUs are the only generic resource"))
    };
    comma_list(text).filter(|entry| !entry.eq_ignore_ascii_case("none")).map(parse_entry).collect()
}

/// `[KIND:]COUNT`, as `--gpus` takes it, or a bare `KIND`.
pub fn parse_gpus(text: &str) -> TextResult<GpuGroup> {
    let (kind, count) = match text.split_once(':') {
        Some((kind, count)) => (Some(kind), count),
        None if text.bytes().all(|byte| byte.is_ascii_digit()) => (None, text),
        None => (Some(text), "1"),
    };
    match digits(count) {
        Some(count) if kind.is_none_or(is_name) => Ok(GpuGroup { kind: kind.map(String::from), count }),
        _ => Err(TextError::expected(text, "a number of GPUs; write [TYPE:]COUNT")),
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(char::is_alphanumeric) && text.chars().all(|c| c.is_alphanumeric() || "_-.@+".contains(c))
}

/// A comma list of `NAME[:COUNT]`. Repeated names add up.
pub fn parse_licenses(text: &str) -> TextResult<Vec<License>> {
    const MAX_LICENSES: usize = 1000;
    let mut licenses: Vec<License> = Vec::new();
    for entry in text.split([',', ';']).map(str::trim).filter(|entry| !entry.is_empty()) {
        let (name, count) = entry.split_once([':', '*', '=']).unwrap_or((entry, "1"));
        let Some(count) = digits::<u32>(count).filter(|_| is_name(name)) else {
            return Err(TextError::expected(entry, "a licence; write NAME[:COUNT]"));
        };
        match licenses.iter_mut().find(|license| license.name == name) {
            Some(license) => license.count = license.count.saturating_add(count),
            None => licenses.push(License { name: name.into(), count }),
        }
        if licenses.len() > MAX_LICENSES {
            return Err(TextError::expected(text, &format!("within the limit of {MAX_LICENSES} licences")));
        }
    }
    Ok(licenses)
}

/// `gpu[:KIND]:COUNT`.
impl Display for GpuGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Some(kind) => write!(f, "gpu:{kind}:{}", self.count),
            None => write!(f, "gpu:{}", self.count),
        }
    }
}

impl Display for License {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.count)
    }
}

/// `cpu=4,mem=2G,node=1,billing=4,gres/gpu=1`, without the memory and GPUs that it does not have.
impl Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cpu={}", self.cpus)?;
        if self.memory_mb > 0 {
            write!(f, ",mem={}", megabytes(self.memory_mb))?;
        }
        write!(f, ",node={},billing={}", self.nodes, self.cpus)?;
        if self.gpus > 0 {
            write!(f, ",gres/gpu={}", self.gpus)?;
        }
        Ok(())
    }
}
