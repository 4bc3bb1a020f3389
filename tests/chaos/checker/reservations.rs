//! A reservation is absent, then present, then absent for good. Every reply and calendar must fit one such course.

use std::collections::HashMap;

use berth_model::Time;
use itertools::Itertools;

use super::{Breach, Violation};
use crate::history::{Fate, History, Period, Write};

pub fn check(history: &History, found: &mut Vec<Violation>) {
    let calendars = history.calendars.iter().sorted_by_key(|calendar| calendar.period.began).collect_vec();
    let mut sightings = HashMap::<u64, Vec<Period>>::new();
    for calendar in &calendars {
        calendar.reservations.iter().for_each(|seen| sightings.entry(seen.number).or_default().push(calendar.period));
    }
    let deletions = history.deletions.iter().map(|(number, write)| (*number, write)).into_group_map();
    for (number, creation) in &history.creations {
        let sightings = sightings.get(number).map_or(&[][..], Vec::as_slice);
        let deletions = deletions.get(number).map_or(&[][..], Vec::as_slice);
        let mut flag = |breach: Breach, what: String| {
            found.push(breach.by(format!("reservation {number} {what}: {creation:?}, {deletions:?}")));
        };
        let done = |write: &&Write| write.fate == Fate::Done;
        let deleted = deletions.iter().copied().filter(done).map(|write| write.period.ended).collect_vec();
        if matches!(creation.fate, Fate::Refused(_)) && !sightings.is_empty() {
            flag(Breach::Phantom, "was refused".into());
        }
        if deleted.len() > 1 {
            flag(Breach::Repeated, "was deleted twice".into());
        }

        let evidence = sightings.iter().copied().chain(Some(creation).filter(done).map(|write| write.period));
        let Some(present_from) = evidence.map(|period| period.ended).min() else { continue };
        let may_delete = deletions.iter().filter(|write| !matches!(write.fate, Fate::Refused(_)));
        let present_until = may_delete.map(|write| write.period.began).min().unwrap_or(Time::NEVER);
        let later = &calendars[calendars.partition_point(|calendar| calendar.period.began <= present_from)..];
        let first_miss = later.iter().find(|calendar| calendar.reservations.iter().all(|seen| seen.number != *number));
        let first_miss = first_miss.map(|calendar| calendar.period);
        let absent_from = deleted.into_iter().chain(first_miss.map(|period| period.ended)).min();
        if let Some(sighting) = sightings.iter().find(|sighting| absent_from.is_some_and(|at| at < sighting.began)) {
            flag(Breach::Stale, format!("was shown in {sighting:?}, though gone by {absent_from:?}"));
        } else if let Some(miss) = first_miss.filter(|miss| miss.ended < present_until) {
            let breach = if present_until == Time::NEVER { Breach::Lost } else { Breach::Stale };
            flag(breach, format!("was missing in {miss:?}"));
        }
    }
}
