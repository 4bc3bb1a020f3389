//! `berth why`: plain sentences, from the facts that the passes themselves work with.

mod diagnosis;
mod job;
mod node;
mod reservation;

pub use diagnosis::{Diagnosis, diagnose, reservation_warning};
pub use job::explain as job;
pub use node::explain as node;
pub use reservation::explain as reservation;

pub use reservation::occurrence_trace;

use berth_model::{Happening, Identity, Job, Note, Time};
use itertools::Itertools;

use crate::{State, access};

const MOST_NAMED: usize = 8;

/// "a, b, c and 12 more".
pub fn list(mut items: impl Iterator<Item = String>) -> String {
    let named = items.by_ref().take(MOST_NAMED).join(", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// "job 12 of ada", as far as the caller may know.
pub fn name_job(state: &State, caller: &Identity, job: &Job) -> String {
    match access::may_see_job(state, caller, job) {
        true => format!("job {} of {}", job.reference(), job.owner.user),
        false => "a job of another user".into(),
    }
}

fn name_reservation(state: &State, caller: &Identity, reservation: &berth_model::Reservation) -> String {
    let kind =
        if reservation.has(berth_model::ReservationFlags::MAINT) { "maintenance reservation" } else { "reservation" };
    if access::may_see_reservation(state, caller, reservation) {
        format!("{kind} {:?}", reservation.name)
    } else {
        format!("a {kind}")
    }
}

fn remarks(notes: &[std::sync::Arc<Note>]) -> impl Iterator<Item = (Time, String)> {
    notes.iter().filter_map(|note| {
        if let Happening::Changed(words) = &note.happening { Some((note.at, words.clone())) } else { None }
    })
}
