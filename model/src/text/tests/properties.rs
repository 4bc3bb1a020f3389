//! What is printed parses back, and no text makes a parser panic.

use itertools::Itertools;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{NOW, array_task, stockholm};
use crate::text::{accounting, file_pattern, hostlist, pairs, printable, reservation, resources, signal, time};
use crate::*;

fn constraints() -> impl Strategy<Value = Constraint> {
    "[a-c]".prop_map(Constraint::Feature).prop_recursive(4, 24, 3, |part| {
        prop_oneof![vec(part.clone(), 2..4).prop_map(Constraint::All), vec(part, 2..4).prop_map(Constraint::Any)]
    })
}

fn references() -> impl Strategy<Value = JobRef> {
    (1u64..99_999, proptest::option::of(0u32..9))
        .prop_map(|(id, task)| JobRef { id: JobId(id), tasks: task.map(TaskSet::single) })
}

fn conditions() -> impl Strategy<Value = Condition> {
    let delayed = (0i64..3).prop_map(|minutes| After::Start(Span::minutes(minutes)));
    let kinds = prop_oneof![delayed, Just(After::Any), Just(After::Ok), Just(After::NotOk), Just(After::Corresponding)];
    prop_oneof![
        Just(Condition::Singleton),
        (kinds, references()).prop_map(|(kind, job)| Condition::Job { kind, job, failed: false, due: None })
    ]
}

/// Pieces of the grammars, which reach further into a parser than random characters do.
fn near_misses() -> impl Strategy<Value = String> {
    let piece =
        "[-+=:,.%@_/?&|()\\[\\]'\" T]|[0-9]{1,2}|0|2027|4294967295|99999999999999999999|now|gpu|after|pm|k|é|\\PC";
    vec(piece, 0..10).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn host_lists_parse_back(names in vec("(n|r1c|x-|)0{0,2}[019]{1,2}|login", 0..30)) {
        prop_assert_eq!(hostlist::expand(&hostlist::compress(&names)).unwrap(), names);
    }

    #[test]
    fn natural_order_is_total(mut names in vec("[an0129-]{0,4}", 0..30)) {
        names.sort_by(|a, b| hostlist::natural_order(a, b));
        for (a, b) in names.iter().tuple_combinations() {
            prop_assert_eq!(hostlist::natural_order(a, b).is_lt(), a != b);
        }
    }

    #[test]
    fn durations_parse_back(seconds in prop_oneof![0i64..4000, 0i64..40_000_000]) {
        let span = Span::seconds(seconds);
        prop_assert_eq!(time::parse_duration(&time::duration(span).to_string()), Ok(span));
        prop_assert_eq!(time::parse_duration(&time::short_duration(span).to_string()), Ok(span));
    }

    /// In the hour that occurs twice the instant may differ, but never the reading.
    #[test]
    fn times_parse_back(seconds in 0i64..4_000_000_000) {
        let zone = stockholm();
        let shown = time::iso(Time::from_unix(seconds), &zone).to_string();
        prop_assert_eq!(time::iso(time::parse_spec(&shown, NOW, &zone).unwrap().resolve(NOW), &zone).to_string(), shown);
    }

    #[test]
    fn sizes_parse_back(count in 0u64..5000, shift in 0u32..24) {
        prop_assert_eq!(resources::parse_megabytes(&resources::megabytes(count << shift).to_string()), Ok(count << shift));
    }

    #[test]
    fn gpus_and_licences_parse_back(kind in proptest::option::of("[a-z0-9][a-z0-9_.]{0,5}"), count in 0u32..99) {
        let license = License { name: kind.clone().unwrap_or("x".into()), count };
        prop_assert_eq!(resources::parse_licenses(&license.to_string()), Ok(vec![license]));
        let gpus = GpuGroup { kind, count };
        prop_assert_eq!(resources::parse_gres(&gpus.to_string()), Ok(vec![gpus]));
    }

    #[test]
    fn job_references_parse_back(id in 1u64..u64::MAX, indexes in vec(0u32..40, 1..20)) {
        let reference = JobRef { id: JobId(id), tasks: Some(indexes.into_iter().collect()) };
        prop_assert_eq!(reference.to_string().parse(), Ok(reference));
    }

    #[test]
    fn dependencies_parse_back(conditions in vec(conditions(), 0..5), any: bool) {
        let dependency = Dependency { any: any && conditions.len() > 1, conditions: conditions.into() };
        prop_assert_eq!(dependency.to_string().parse(), Ok(dependency));
    }

    #[test]
    fn constraints_keep_their_meaning(constraint in constraints()) {
        let again: Constraint = constraint.to_string().parse().unwrap();
        for features in ["a", "b", "c"].map(String::from).into_iter().powerset() {
            prop_assert_eq!(again.is_met_by(&features), constraint.is_met_by(&features));
        }
    }

    #[test]
    fn file_names_keep_their_literal_text(pattern in "(%[0-9]{0,25}[AaJjNnstux%é]?|[a/.é]){0,8}", name in "[%jx/é]{0,6}") {
        let mut job = array_task();
        std::sync::Arc::make_mut(&mut job.spec).name = name.clone();
        let expand = |pattern: &str| file_pattern::expand(pattern, &job, file_pattern::Place::default());
        prop_assert_eq!(expand(&pattern.replace('%', "%%")), pattern.as_str());
        prop_assert_eq!(expand(&format!("%x-{pattern}")), format!("{name}-{}", expand(&pattern)));
        prop_assert!(expand(&pattern).len() <= 10 * pattern.len());
    }

    #[test]
    fn mail_types_parse_back(bits: u16) {
        let events = MailEvents::from_bits_truncate(bits);
        prop_assert_eq!(events.to_string().to_lowercase().parse(), Ok(events));
    }

    #[test]
    fn any_text_is_read_or_refused_in_printable_words(text in prop_oneof![near_misses(), ".{0,20}"]) {
        let zone = stockholm();
        let mut errors = vec![
            hostlist::expand(&text).err(),
            time::parse_limit(&text).err(),
            time::parse_spec(&text, NOW, &zone).err(),
            time::parse_past_spec(&text, NOW, &zone).err(),
            pairs::parse_line(&text).err(),
            resources::parse_megabytes(&text).err(),
            resources::parse_node_range(&text).err(),
            resources::parse_gres(&text).err(),
            resources::parse_licenses(&text).err(),
            signal::parse(&text).err(),
            text.parse::<WarningSignal>().err(),
            text.parse::<ArraySpec>().err(),
            text.parse::<JobRef>().err(),
            text.parse::<Dependency>().err(),
            text.parse::<Constraint>().err(),
            text.parse::<MailEvents>().err(),
            text.parse::<JobState>().err(),
        ];
        for key in ["", "Flags=", "TRES=", "Users=", "Skip=", "Until=", "CoreCnt="] {
            errors.push(reservation::parse_line(&format!("{key}{text}"), NOW, &zone).err().map(|bad| bad.cause));
        }
        for key in ["Fairshare", "GraceTime", "UsageFactor", "MaxWall", "GrpTRES", "QOS+", "Flags"] {
            errors.push(accounting::parse_setting(&pairs::Pair::from_word(&format!("{key}={text}"))).err());
        }
        for error in errors.into_iter().flatten() {
            prop_assert_eq!(printable(&error.0), error.0.as_str());
        }
    }
}
