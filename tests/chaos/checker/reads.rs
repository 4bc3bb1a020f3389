//! A job only moves forward, so a listing is stale if it is behind anything that was known when it began.

use std::collections::{BTreeSet, HashMap};

use berth_model::{JobState, Time};
use itertools::Itertools;

use super::{Breach, Violation};
use crate::history::{Fate, History, SeenJob};

/// What is known of a job at the least.
#[derive(Clone, Copy, Debug, Default)]
struct Floor {
    progress: Progress,
    cancelled: bool,
}

/// The attempt, and how far that has got.
type Progress = (u32, u8);

fn progress(job: &SeenJob) -> Progress {
    let stage = match job.state {
        JobState::Configuring | JobState::Running => 0,
        JobState::Completing => 1,
        JobState::Pending => 2,
        _ => 3,
    };
    (job.attempts, stage)
}

pub fn check(history: &History, found: &mut Vec<Violation>) {
    let last: HashMap<u64, &SeenJob> =
        history.listings.last().unwrap().jobs.iter().map(|job| (job.number, job)).collect();
    let mut news = news(history).sorted_by_key(|(at, ..)| *at).peekable();
    let mut floors = HashMap::<u64, Floor>::new();
    // The known jobs, by when they finished.
    let mut known = BTreeSet::new();
    for listing in history.listings.iter().sorted_by_key(|listing| listing.period.began) {
        while let Some((_, number, learnt)) = news.next_if(|(at, ..)| *at < listing.period.began) {
            let floor = floors.entry(number).or_default();
            *floor =
                Floor { progress: floor.progress.max(learnt.progress), cancelled: floor.cancelled || learnt.cancelled };
            known.extend(last.get(&number).map(|job| (job.finished.unwrap_or(Time::NEVER), number)));
        }
        let mut flag = |breach: Breach, what: String| found.push(breach.by(format!("{what}, in {:?}", listing.period)));
        let listed: BTreeSet<u64> = listing.jobs.iter().map(|job| job.number).collect();
        for (_, number) in known.range((listing.complete_since, 0)..).filter(|(_, number)| !listed.contains(number)) {
            flag(Breach::Stale, format!("job {number} is missing"));
        }
        for job in &listing.jobs {
            let floor = floors.get(&job.number).copied().unwrap_or_default();
            if progress(job) < floor.progress || (floor.cancelled && job.state < JobState::Completing) {
                flag(Breach::Stale, format!("{job:?} is behind {floor:?}"));
            }
            match last.get(&job.number) {
                Some(last) if job.finished.is_some() && job.id == last.id && job != *last => {
                    flag(Breach::WrongEnd, format!("{job:?} became {last:?}"));
                }
                Some(_) => {}
                None => flag(Breach::Phantom, format!("{job:?} was shown, and is gone")),
            }
            if job.state == JobState::Pending && !job.has_reason {
                flag(Breach::Unexplained, format!("{job:?} waits for no reason"));
            }
        }
    }
}

/// When some client learnt what of which job.
fn news(history: &History) -> impl Iterator<Item = (Time, u64, Floor)> {
    let submitted = history.submissions.iter().map(|(number, job)| (*number, &job.write, false));
    let cancelled = history.cancellations.iter().map(|(number, write)| (*number, write, true));
    let acknowledged = submitted.chain(cancelled).filter(|(_, write, _)| write.fate == Fate::Done);
    let acknowledged = acknowledged
        .map(|(number, write, cancelled)| (write.period.ended, number, Floor { progress: (0, 0), cancelled }));
    acknowledged.chain(history.listings.iter().flat_map(|listing| {
        let floor = |job| Floor { progress: progress(job), cancelled: false };
        listing.jobs.iter().map(move |job| (listing.period.ended, job.number, floor(job)))
    }))
}
