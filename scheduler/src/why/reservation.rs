//! `berth why reservation`: how it stands, and the story of its occurrences.

use std::collections::HashMap;
use std::sync::Arc;

use berth_model::text::time::duration;
use berth_model::{
    Archive, Ending, Explanation, Happening, JobId, Note, PrivateData, Refusal, RefusalCode, Reservation, Subject,
    Time, TraceContext, When, Window,
};

use super::{list, name_job};
use crate::query::reservation_row;
use crate::{View, access};

/// The sentences tell of this many occurrences. The history has more.
const OCCURRENCES_TOLD: usize = 5;
const MAX_HISTORY_LINES: usize = 2000;

/// One occurrence, as its notes tell it.
struct Chapter {
    window: Window,
    /// Each job with when it came and left.
    keepers: Vec<(String, Time, Option<Time>)>,
    present: HashMap<JobId, usize>,
    ending: Option<(Time, Ending)>,
}

pub fn explain(view: &View, archive: &dyn Archive, name: &str) -> Result<Explanation, Refusal> {
    let (state, reservation) = (&view.state, view.state.reservation_named(name));
    let mut notes = archive.notes(&Subject::Reservation(name.into()))?;
    notes.retain(|note| note.sequence <= state.counters.last_note);
    if access::is_private(state, &view.caller, PrivateData::RESERVATIONS) {
        keep_only_own(view, reservation.map(|reservation| &**reservation), &mut notes);
    }
    let reservation = reservation.filter(|reservation| access::may_see_reservation(state, &view.caller, reservation));
    if notes.is_empty() && reservation.is_none() {
        return Err(RefusalCode::InvalidReservation
            .because(format!("there is no reservation {name:?}, and none in the history")));
    }

    let mut out =
        Explanation { subject: format!("reservation {name}"), state: "GONE".into(), ..Explanation::default() };
    let chapters = read(view, &notes, &mut out.history);
    out.history.drain(..out.history.len().saturating_sub(MAX_HISTORY_LINES));
    match (reservation, notes.last()) {
        (Some(reservation), _) => present(view, reservation, &mut out),
        (None, last) => out.sentences.extend(last.map(|note| match &note.happening {
            Happening::ReservationGone { why } => {
                format!("Reservation {name:?} is gone since {}: {}.", state.show(note.at), ending(view, why))
            }
            _ => format!("Reservation {name:?} is gone."),
        })),
    }
    out.sentences.extend(chapters.iter().rev().take(OCCURRENCES_TOLD).filter_map(|chapter| tell(view, chapter)));
    let mut since_creation =
        notes.iter().rev().take_while(|note| !matches!(note.happening, Happening::ReservationCreated { .. }));
    let latest = since_creation.find(|note| matches!(note.happening, Happening::OccurrenceStarted { .. }));
    out.trace_id = latest.map(|started| occurrence_trace(started).trace_id_hex()).or(out.trace_id);
    Ok(out)
}

/// The trace of the occurrence that began with this note.
pub fn occurrence_trace(started: &Note) -> TraceContext {
    let trace_id = (u128::from(started.at.0 as u64) << 64 | u128::from(started.sequence)).to_be_bytes();
    TraceContext { trace_id, span_id: [0; 8], sampled: true }
}

/// Names are reused, so only the notes of the latest reservation are kept, if the caller could use that one.
fn keep_only_own(view: &View, current: Option<&Reservation>, notes: &mut Vec<Arc<Note>>) {
    let created = notes.iter().rposition(|note| matches!(note.happening, Happening::ReservationCreated { .. }));
    notes.drain(..created.unwrap_or(0));
    let was_listed = || matches!(notes.first().map(|note| &note.happening), Some(Happening::ReservationCreated { visible_to: Some(users), .. }) if users.contains(&view.caller.user));
    if !current
        .map_or_else(was_listed, |reservation| access::reservation_admits_user(&view.state, reservation, &view.caller))
    {
        notes.clear();
    }
}

fn present(view: &View, reservation: &Arc<Reservation>, out: &mut Explanation) {
    let (state, name) = (&view.state, &reservation.name);
    let row = reservation_row(state, reservation, view.now, None);
    let (start, end) = (state.show(row.window.start), state.show(row.window.end));
    let holds =
        if row.nodes.is_empty() { list(reservation.licenses.iter().map(ToString::to_string)) } else { row.nodes };
    out.state = if row.active { "ACTIVE" } else { "INACTIVE" }.into();
    out.expected_start = (!row.active).then_some(row.window.start);
    out.trace_id = reservation.trace.map(|trace| trace.trace_id_hex());
    out.sentences.push(match &reservation.when {
        When::Floating { lead, .. } => format!(
            "Reservation {name:?} floats {} ahead of the clock on {holds}, so only jobs shorter than that start there.",
            duration(*lead)
        ),
        _ if row.active => {
            format!("Reservation {name:?} has held {holds} since {start}, and its window ends at {end}.")
        }
        When::Series(series) => format!(
            "Reservation {name:?} is between occurrences. It repeats {}, and next holds {holds} from {start} to {end}.",
            series.repeat
        ),
        When::Once(_) => format!("Reservation {name:?} will hold {holds} from {start} to {end}."),
    });
    out.sentences.extend(reservation.degraded.iter().map(|cause| format!("It is degraded: {cause}.")));

    let keepers = || state.keepers(reservation.id);
    out.blocking_jobs =
        keepers().filter(|job| access::may_see_job(state, &view.caller, job)).map(|job| job.reference()).collect();
    let names =
        || list(keepers().map(|job| format!("{} ({})", name_job(&view.state, &view.caller, job), state.state_of(job))));
    out.sentences.extend(match (row.idle_since, row.purge_time, reservation.purge_after) {
        _ if !row.active => None,
        (Some(since), Some(at), _) => Some(format!(
            "It has been idle since {}, and is purged at {} unless a job comes.",
            state.show(since),
            state.show(at)
        )),
        (Some(since), None, _) => Some(format!("It has been idle since {}.", state.show(since))),
        (None, _, Some(after)) => Some(format!(
            "It is not purged because it is kept alive by {}; it ends {} after the last one leaves.",
            names(),
            duration(after)
        )),
        (None, _, None) => Some(format!("It is in use by {}.", names())),
    });
}

/// Turns the notes into lines of history, and sorts them into occurrences.
fn read(view: &View, notes: &[Arc<Note>], history: &mut Vec<(Time, String)>) -> Vec<Chapter> {
    let (state, mut chapters) = (&view.state, Vec::<Chapter>::new());
    let private_jobs = access::is_private(state, &view.caller, PrivateData::JOBS);
    for note in notes {
        let words = match (&note.happening, chapters.last_mut()) {
            (Happening::Changed(words), _) => words.clone(),
            (Happening::ReservationCreated { by, .. }, _) => format!("created by {by}"),
            (Happening::OccurrenceStarted { window, nodes, .. }, _) => {
                chapters.push(Chapter { window: *window, keepers: Vec::new(), present: HashMap::new(), ending: None });
                format!("an occurrence started on {nodes}, to last until {}", state.show(window.end))
            }
            (Happening::JobJoined { job, shown_as, user, running }, Some(chapter)) => {
                let name = if private_jobs && *user != view.caller.user {
                    "a job of another user".into()
                } else {
                    format!("job {shown_as} of {user}")
                };
                chapter.present.insert(*job, chapter.keepers.len());
                chapter.keepers.push((name.clone(), note.at, None));
                format!("{name} began to keep it alive{}", if *running { "" } else { ", pending" })
            }
            (Happening::JobLeft { job }, Some(chapter)) => {
                let Some(keeper) = chapter.present.remove(job).map(|position| &mut chapter.keepers[position]) else {
                    continue;
                };
                keeper.2 = Some(note.at);
                format!("{} left", keeper.0)
            }
            (Happening::JobJoined { .. } | Happening::JobLeft { .. }, None) => continue,
            (Happening::WentIdle { purge_at }, _) => format!(
                "it went idle{}",
                purge_at.map(|at| format!(", to be purged at {}", state.show(at))).unwrap_or_default()
            ),
            (Happening::OccurrenceEnded { why, .. }, chapter) => {
                chapter.into_iter().for_each(|chapter| chapter.ending = Some((note.at, why.clone())));
                format!("the occurrence ended: {}", ending(view, why))
            }
            (Happening::ReservationGone { .. }, _) => "the reservation was removed".into(),
        };
        history.push((note.at, words));
    }
    chapters
}

fn tell(view: &View, chapter: &Chapter) -> Option<String> {
    let state = &view.state;
    let stays = chapter.keepers.iter().map(|(name, came, left)| {
        format!("{name} from {} to {}", state.show(*came), left.map_or("now".into(), |left| state.show(left)))
    });
    let kept = if chapter.keepers.is_empty() {
        "No job used it".into()
    } else {
        format!("It was kept alive by {}", list(stays))
    };
    let started = state.show(chapter.window.start);
    match &chapter.ending {
        Some((at, why)) => Some(format!(
            "The occurrence that started at {started} ended at {}: {}. {kept}.",
            state.show(*at),
            ending(view, why)
        )),
        None if chapter.keepers.is_empty() => None,
        None => Some(format!("{kept}.")),
    }
}

fn ending(view: &View, why: &Ending) -> String {
    match why {
        Ending::Expired => "its time was up".into(),
        Ending::Purged { idle_since } => {
            format!("it was purged (PURGE_COMP), having been idle since {}", view.state.show(*idle_since))
        }
        Ending::Skipped { by } => format!("{by} skipped it"),
        Ending::Deleted { by } => format!("{by} deleted it"),
    }
}
