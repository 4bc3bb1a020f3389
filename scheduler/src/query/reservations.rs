//! Rows of reservations, and of what their occurrences were used for.

use std::sync::Arc;

use berth_model::{
    Answer, Archive, Happening, PrivateData, Refusal, Reservation, ReservationRow, Subject, Time, Totals, UsageRow,
    Window,
};

use super::View;
use crate::timeline::Schedule;
use crate::{State, access, reservation};

/// A year of an hourly series.
const MAX_OCCURRENCES_SHOWN: usize = 9000;

pub fn reservation_row(
    state: &State,
    reservation: &Arc<Reservation>,
    now: Time,
    occurrences_in: Option<Window>,
) -> ReservationRow {
    let (inventory, occurrence) = (state.inventory(), state.occurrences.get(&reservation.id));
    let schedule = Schedule::of(reservation, &state.zone);
    let window = schedule.next(now).unwrap_or(Window::new(now, now));
    let amounts =
        || reservation.claims.iter().map(|claim| (claim.node, claim.part.unwrap_or(inventory.capacity(claim.node))));
    let occurrences = occurrences_in
        .iter()
        .flat_map(|range| schedule.after(range.start.max(now)).take_while(|window| window.start < range.end));
    ReservationRow {
        reservation: reservation.clone(),
        window,
        active: window.contains(now) && !schedule.is_floating(),
        nodes: state.host_list(reservation.nodes()),
        totals: Totals::of(amounts().map(|(_, amount)| amount)),
        cores: amounts()
            .map(|(node, amount)| (amount.cpus as u64).div_ceil(inventory.def(node).threads_per_core.max(1).into()))
            .sum(),
        idle_since: occurrence.and_then(|occurrence| occurrence.idle_since),
        purge_time: occurrence.and_then(|occurrence| reservation::purge_time(reservation, occurrence)),
        time_zone: state.config().time_zone.clone(),
        occurrences: occurrences.take(MAX_OCCURRENCES_SHOWN).collect(),
    }
}

impl View {
    pub(super) fn reservations(&self, occurrences_in: Option<Window>) -> Answer {
        let visible = self
            .state
            .reservations
            .values()
            .filter(|reservation| access::may_see_reservation(&self.state, &self.caller, reservation));
        Answer::Reservations(
            visible.map(|reservation| reservation_row(&self.state, reservation, self.now, occurrences_in)).collect(),
        )
    }

    pub(super) fn reservation_usage(
        &self,
        name: Option<&str>,
        range: Window,
        archive: &dyn Archive,
    ) -> Result<Answer, Refusal> {
        let state = &self.state;
        let notes = match name {
            Some(name) => archive.notes(&Subject::Reservation(name.into()))?,
            None => archive.reservation_notes(range.start)?,
        };
        let mut rows = Vec::new();
        for note in notes.iter().filter(|note| note.sequence <= state.counters.last_note) {
            if let (Subject::Reservation(name), Happening::OccurrenceEnded { window, why, meter, .. }) =
                (&note.subject, &note.happening)
            {
                rows.push((name, Window::new(window.start, note.at), Some(why.clone()), *meter));
            }
        }
        for occurrence in state.occurrences.values() {
            let window = Window::new(occurrence.window.start, self.now + berth_model::Span::TICK);
            rows.push((
                &state.reservations[&occurrence.reservation].name,
                window,
                None,
                occurrence.meter.advanced_to(self.now),
            ));
        }
        let private = access::is_private(state, &self.caller, PrivateData::RESERVATIONS | PrivateData::USAGE);
        let visible = |name: &str| {
            !private
                || state
                    .reservation_named(name)
                    .is_some_and(|reservation| access::reservation_admits_user(state, reservation, &self.caller))
        };
        rows.retain(|(other, window, ..)| {
            name.is_none_or(|name| name == *other)
                && window.start < range.end
                && range.start <= window.end
                && visible(other)
        });
        rows.sort_by_key(|(name, window, ..)| (*name, *window));
        let rows = rows.into_iter().map(|(name, window, ending, meter)| UsageRow {
            reservation: name.clone(),
            window,
            ending,
            reserved_node_hours: meter.reserved_hours,
            used_node_hours: meter.used_hours,
        });
        Ok(Answer::ReservationUsage(rows.collect()))
    }
}
