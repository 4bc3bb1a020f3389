//! The trace of one occurrence of a reservation, built from its notes when it ends.

use berth_model::{Archive, Ending, Happening, Note, Time, Window};
use berth_protocol::{
    telemetry::{KeyValue, RecordedSpan},
    trace,
};
use itertools::Itertools;

use super::{Chronicle, describe, job};
use crate::metrics::ending_label;

/// Collectors refuse spans of any size.
const MAX_LINKS_AND_EVENTS: usize = 128;

impl Chronicle {
    pub(super) fn export_occurrence(&self, name: &str, ending: &Note) {
        let Happening::OccurrenceEnded { reservation, window, why, meter, trace: creation, .. } = &ending.happening
        else {
            return;
        };
        let notes = match self.replica.store.notes(&ending.subject) {
            Ok(notes) => notes,
            Err(error) => return tracing::warn!(reservation = name, "cannot trace an occurrence: {error}"),
        };
        let earlier = &notes[..notes.partition_point(|note| note.sequence < ending.sequence)];
        let is_boundary = |note: &Note| {
            matches!(note.happening, Happening::OccurrenceStarted { .. } | Happening::OccurrenceEnded { .. })
        };
        let Some(first) = earlier.iter().rposition(|note| is_boundary(note)) else { return };
        let Happening::OccurrenceStarted { nodes, .. } = &earlier[first].happening else { return };
        let notes = &earlier[first..];

        let parent = berth_scheduler::occurrence_trace(&notes[0]);
        let tags = vec![KeyValue::new("reservation", name.to_owned())];
        let root = trace::derive(&parent, "occurrence", [reservation.0, 0]);
        let child = |kind, window: Window| RecordedSpan {
            attributes: tags.clone(),
            ..RecordedSpan::new(kind, trace::derive(&root, kind, [window.start.0 as u64, 0]), &root, window)
        };
        idle_periods(notes.iter().map(|note| (note.at, &note.happening)), ending.at)
            .into_iter()
            .for_each(|idle| child("idle", idle).export());
        if matches!(why, Ending::Purged { .. }) {
            child("purge", Window::new(ending.at, ending.at)).export();
        }

        let joined = notes.iter().filter_map(|note| match note.happening {
            Happening::JobJoined { job, .. } => Some(job),
            _ => None,
        });
        let jobs = joined.unique().take(MAX_LINKS_AND_EVENTS);
        let mut span = RecordedSpan::new("occurrence", root, &parent, Window::new(window.start, ending.at));
        span.links = jobs.filter_map(|id| job::context(&*self.job(id)?)).chain(*creation).collect();
        span.events =
            notes.iter().take(MAX_LINKS_AND_EVENTS).map(|note| (note.at, describe(&note.happening))).collect();
        span.attributes = tags;
        span.attributes.extend([
            KeyValue::new("nodes", nodes.clone()),
            KeyValue::new("ending", ending_label(why)),
            KeyValue::new("reserved_node_hours", meter.reserved_hours),
            KeyValue::new("used_node_hours", meter.used_hours),
        ]);
        span.export();
    }
}

/// Each run of the idle clock: until a job stopped it, or until `end`.
fn idle_periods<'a>(happenings: impl Iterator<Item = (Time, &'a Happening)>, end: Time) -> Vec<Window> {
    let (mut periods, mut since) = (Vec::new(), None);
    for (at, happening) in happenings {
        match happening {
            Happening::WentIdle { .. } => since = since.or(Some(at)),
            Happening::JobJoined { .. } => periods.extend(since.take().map(|since| Window::new(since, at))),
            _ => {}
        }
    }
    periods.extend(since.map(|since| Window::new(since, end)));
    periods
}
