//! Arrays, job references, dependencies, mail types and job states.

use std::fmt::{self, Display};
use std::str::FromStr;

use itertools::Itertools;
use strum::IntoEnumIterator;

use super::{TextError, TextResult, comma_list, digits};
use crate::{After, ArraySpec, Condition, Dependency, Exit, JobId, JobRef, JobState, MailEvents, Span, TaskSet};

/// The most indexes in a list of several ranges, which is expanded to be merged. One range may be any size.
const MAX_LISTED_TASKS: u64 = 4_000_001;

/// `0-9`, `1,3`, `1-9:2`, with or without brackets.
impl FromStr for TaskSet {
    type Err = TextError;

    fn from_str(text: &str) -> TextResult<TaskSet> {
        let parse_range = |range: &str| {
            let (bounds, step) = range.trim().split_once(':').unwrap_or((range.trim(), "1"));
            let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
            let (first, last, step) = (digits(first)?, digits(last)?, digits(step)?);
            (first <= last && step > 0).then(|| TaskSet::range(first, last, step))
        };
        let inner = text.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(text);
        let ranges: Option<Vec<TaskSet>> = inner.split(',').map(parse_range).collect();
        match ranges.as_deref() {
            None => Err(TextError::expected(text, "a list of task indexes such as 0-9, 1,3 or 1-9:2")),
            Some([only]) => Ok(only.clone()),
            Some(ranges) if ranges.iter().map(TaskSet::len).sum::<u64>() > MAX_LISTED_TASKS => {
                Err(TextError::expected(text, &format!("within the limit of {MAX_LISTED_TASKS} listed tasks")))
            }
            Some(ranges) => Ok(ranges.iter().flat_map(TaskSet::iter).collect()),
        }
    }
}

/// Tasks and an optional `%THROTTLE`, where 0 is none.
impl FromStr for ArraySpec {
    type Err = TextError;

    fn from_str(text: &str) -> TextResult<ArraySpec> {
        let inner = text.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(text);
        let (tasks, throttle) = inner.split_once('%').unwrap_or((inner, "0"));
        let throttle: u32 = digits(throttle).ok_or_else(|| TextError::expected(text, "an array such as 0-99%8"))?;
        Ok(ArraySpec { tasks: tasks.parse()?, throttle: (throttle > 0).then_some(throttle) })
    }
}

/// `12`, `12_3`, `12_*`, or `12_[4-9%2]` as `squeue` prints it.
impl FromStr for JobRef {
    type Err = TextError;

    fn from_str(text: &str) -> TextResult<JobRef> {
        let (id, tasks) = text.split_once('_').unwrap_or((text, "*"));
        let id = digits(id).ok_or_else(|| TextError::expected(text, "a job id such as 12, 12_3 or 12_[4-9]"))?;
        let tasks = (tasks != "*").then(|| tasks.parse::<ArraySpec>()).transpose()?;
        Ok(JobRef { id: JobId(id), tasks: tasks.map(|array| array.tasks) })
    }
}

const KINDS: [(&str, After); 5] = [
    ("after", After::Start(Span::ZERO)),
    ("afterany", After::Any),
    ("afterok", After::Ok),
    ("afternotok", After::NotOk),
    ("aftercorr", After::Corresponding),
];

/// `TYPE:ID[:ID]...` and `singleton`, joined by `,` (all) or `?` (any). A bare id means `afterany`, and an empty text
/// or `0` means no dependency.
impl FromStr for Dependency {
    type Err = TextError;

    fn from_str(text: &str) -> TextResult<Dependency> {
        let any = text.contains('?');
        if any && text.contains(',') {
            return Err(TextError::expected(text, "one kind of list; join with \",\" (all) or \"?\" (any), not both"));
        }
        let mut conditions = Vec::new();
        let mut kind = After::Any;
        for term in text.split([',', '?']).map(str::trim).filter(|term| !matches!(*term, "" | "0")) {
            let malformed = || {
                let form =
                    "a dependency; write singleton, or after, afterany, afterok, afternotok or aftercorr with :ID";
                TextError::expected(term, form)
            };
            let bare = term.trim_end_matches("(unfulfilled)").trim_end_matches("(failed)");
            if bare.eq_ignore_ascii_case("singleton") {
                conditions.push(Condition::Singleton);
                continue;
            }
            let mut jobs = bare;
            if !bare.starts_with(|c: char| c.is_ascii_digit()) {
                let (name, ids) = bare.split_once(':').ok_or_else(malformed)?;
                kind = KINDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).ok_or_else(malformed)?.1;
                jobs = ids;
            }
            for job in jobs.split(':') {
                conditions.push(parse_condition(kind, job).ok_or_else(malformed)?);
            }
        }
        Ok(Dependency { any, conditions: conditions.into() })
    }
}

fn parse_condition(kind: After, text: &str) -> Option<Condition> {
    let (kind, job) = match (kind, text.split_once('+')) {
        (After::Start(_), Some((job, delay))) => (After::Start(Span::minutes(digits::<u32>(delay)?.into())), job),
        _ => (kind, text),
    };
    Some(Condition::Job { kind, job: job.parse().ok()?, failed: false, due: None })
}

/// `afterok:12(unfulfilled),afterany:13(failed)`.
impl Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.conditions.iter().format(if self.any { "?" } else { "," }))
    }
}

impl Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Condition::Job { kind, job, failed, .. } = self else { return f.write_str("singleton(unfulfilled)") };
        let status = if *failed { "failed" } else { "unfulfilled" };
        match (KINDS.iter().find(|(_, known)| known == kind), kind) {
            (Some((name, _)), _) => write!(f, "{name}:{job}({status})"),
            (None, After::Start(delay)) => write!(f, "after:{job}+{}({status})", delay.as_seconds() / 60),
            (None, _) => Err(fmt::Error),
        }
    }
}

impl FromStr for MailEvents {
    type Err = TextError;

    fn from_str(text: &str) -> TextResult<MailEvents> {
        let parse_type = |name: &str| match name.to_ascii_uppercase().as_str() {
            // There are no burst buffers, so nothing is ever staged out.
            "NONE" | "STAGE_OUT" => Ok(MailEvents::empty()),
            "ALL" => Ok(Self::BEGIN | Self::END | Self::FAIL | Self::REQUEUE | Self::INVALID_DEPEND),
            upper => MailEvents::from_name(upper).ok_or_else(|| {
                TextError::expected(name, &format!("a mail type; use NONE, ALL or any of {}", MailEvents::all()))
            }),
        };
        comma_list(text).map(parse_type).collect()
    }
}

impl Display for MailEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("NONE");
        }
        write!(f, "{}", self.iter_names().map(|(name, _)| name).format(","))
    }
}

/// A state's name or abbreviation, in any case.
impl FromStr for JobState {
    type Err = TextError;

    fn from_str(text: &str) -> TextResult<JobState> {
        let is_named =
            |state: &JobState| [state.into(), state.abbreviation()].iter().any(|n: &&str| n.eq_ignore_ascii_case(text));
        JobState::iter()
            .find(is_named)
            .ok_or_else(|| TextError::expected(text, &format!("a job state; use {}", JobState::iter().join(", "))))
    }
}

impl Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.code, self.signal)
    }
}
