//! The values of the keys that share the machine out.

use itertools::Itertools;

use super::finding::Verdict;
use super::key::{Applied, is_switched_off, restricting, unsupported};
use super::value::{has_word, words};
use crate::{Enforce, PolicyConfig, PreemptBy, PreemptMode};

pub(super) fn enforce(policy: &mut PolicyConfig, text: &str) -> Applied {
    policy.enforce = Enforce::empty();
    for word in words(&text.to_ascii_lowercase()).filter(|word| !is_switched_off(word)) {
        policy.enforce |= Enforce::ASSOCIATIONS
            | match word {
                "associations" | "1" => Enforce::empty(),
                "limits" | "safe" | "2" => Enforce::LIMITS,
                "qos" => Enforce::QOS,
                "all" | "wckeys" => {
                    return Ok(restricting("workload keys are not checked; write associations,limits,qos"));
                }
                "nojobs" | "nosteps" => continue,
                _ => return Err(format!("{word:?} is none of associations, limits, qos and safe")),
            };
    }
    Ok(Verdict::Used)
}

pub(super) fn show_enforce(policy: &PolicyConfig) -> String {
    let names = policy.enforce.iter_names().map(|(name, _)| name.to_lowercase()).join(",");
    if names.is_empty() { "none".into() } else { names }
}

pub(super) fn priority_type(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().trim_start_matches("priority/") {
        "basic" => Ok(false),
        "multifactor" => Ok(true),
        _ => Err(format!("{text:?} is neither priority/basic nor priority/multifactor")),
    }
}

pub(super) fn priority_flags(text: &str) -> Applied {
    Ok(match words(text).find(|word| !has_word("FAIR_TREE,ACCRUE_ALWAYS", word)) {
        Some(word) => unsupported(&format!("{word} has no effect; fair share is by Fair Tree, in CPU time")),
        None => Verdict::Used,
    })
}

pub(super) fn preempt_type(text: &str) -> Result<Option<PreemptBy>, String> {
    match text.to_ascii_lowercase().trim_start_matches("preempt/") {
        "qos" => Ok(Some(PreemptBy::Qos)),
        "partition_prio" => Ok(Some(PreemptBy::PartitionTier)),
        _ if is_switched_off(text) => Ok(None),
        _ => Err(format!("{text:?} is none of preempt/none, preempt/qos and preempt/partition_prio")),
    }
}

/// A job that was meant to be suspended is left alone rather than killed.
pub(super) fn preempt_mode(mode: &mut PreemptMode, text: &str) -> Applied {
    *mode = words(text).find_map(|word| word.parse().ok()).unwrap_or(PreemptMode::Off);
    match words(text).find(|word| word.parse::<PreemptMode>().is_err()) {
        Some(word) if has_word("SUSPEND,GANG,WITHIN,PRIORITY", word) => {
            Ok(unsupported(&format!("{word} has no effect; jobs are preempted only by REQUEUE or CANCEL")))
        }
        Some(word) => Err(format!("{word:?} is none of OFF, CANCEL and REQUEUE")),
        None => Ok(Verdict::Used),
    }
}
