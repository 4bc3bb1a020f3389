//! Offering what has just come free to a long queue, against the standing plan.

use std::array;
use std::mem;

use berth_model::{JobId, Resources, Span, Time};

use super::Planner;
use crate::ledger::Ledger;
use crate::timeline::{Calendar, Lane, Probe, Standing, Stay};

/// Holes are measured for stays of up to a minute, two, four and so on.
const LENGTHS: usize = 16;
/// What is not found within these bounds is left to the next deep replan.
const MAX_JOBS_SCANNED: usize = 30_000;
const MAX_FAILED_TRIES: usize = 12;

impl Planner {
    pub(super) fn fill_holes(&mut self, ledger: &mut Ledger) {
        for reservation in mem::take(&mut self.freed_reservations) {
            let Some(name) = ledger.state.reservations.get(&reservation).map(|reservation| reservation.name.clone())
            else {
                continue;
            };
            let waiting = ledger.state.jobs_naming(&name).filter_map(|job| self.queue.rank(job.id));
            let mut waiting: Vec<_> = waiting.take(MAX_JOBS_SCANNED).collect();
            waiting.sort_unstable();
            let mut failures = 0;
            for rank in waiting {
                failures += usize::from(!self.move_up(ledger, rank.job));
                if failures == MAX_FAILED_TRIES {
                    break;
                }
            }
        }

        let (mut cursor, mut failures, mut scanned, mut holes) = (None, 0, 0, self.holes(ledger));
        while failures < MAX_FAILED_TRIES && holes[0].cpus > 0 {
            let mut unscanned = self.queue.after(cursor).take(MAX_JOBS_SCANNED - scanned).inspect(|_| scanned += 1);
            let fitting = unscanned.find(|(_, job)| job.may_fit(&holes[length_class(job.shortest_minutes)]));
            let Some((rank, _)) = fitting else { return };
            cursor = Some(rank);
            drop(unscanned);
            if self.move_up(ledger, rank.job) {
                holes = self.holes(ledger);
            } else {
                failures += 1;
            }
        }
    }

    /// Starts a job, or tasks of an array, now if there is room. Otherwise its planned start stands.
    fn move_up(&mut self, ledger: &mut Ledger, id: JobId) -> bool {
        let (verdict, mut started) = (self.standing.drop_job(id), false);
        while let Some(job) = self.queue.rank(id).and(ledger.state.job(id)) {
            let placed = self.scene(ledger, &self.standing.bookings).place(job, (ledger.now, ledger.now));
            if !placed.ok().flatten().is_some_and(|placement| self.start_unless_drafted_over(ledger, id, placement)) {
                break;
            }
            started = true;
        }
        if let Some(verdict) = verdict.filter(|_| !started) {
            self.standing.put_job(id, verdict);
        }
        started
    }

    /// The most that any freed node has to spare now, for each length of stay.
    fn holes(&self, ledger: &Ledger) -> [Resources; LENGTHS] {
        let (state, unreserved) = (&ledger.state, Calendar::default());
        array::from_fn(|class| {
            let stay =
                Stay { length: if class == 0 { Span::TICK } else { Span::minutes(1 << class) }, cutoff: Time::NEVER };
            let probe = Probe {
                bookings: &self.standing.bookings,
                calendar: &unreserved,
                standing: &Standing::Outsider,
                stay,
                guard: Span::ZERO,
            };
            let rooms = self
                .freed_nodes
                .iter()
                .map(|node| probe.room(Lane::node(state.config(), node), state.inventory().capacity(node), ledger.now));
            rooms.fold(Resources::NONE, Resources::max)
        })
    }
}

fn length_class(minutes: u32) -> usize {
    (minutes.max(1).ilog2() as usize).min(LENGTHS - 1)
}
