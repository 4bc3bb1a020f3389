//! Keeping the planner's bookings and queue in step with the state.

use std::mem;

use berth_model::{Job, JobId, Key, Span, Time, Window};

use super::Planner;
use super::plan::Plan;
use crate::job::gate;
use crate::ledger::Ledger;
use crate::placement::{OVERDUE_GRACE, license_lanes};
use crate::timeline::{Booking, Bookings, Lane, Stay};

/// A script starts a moment after its placement. So small a shift of its end is not worth a new plan.
const SLACK: Span = Span::seconds(1);

impl Planner {
    pub(super) fn rebuild(&mut self, ledger: &mut Ledger) {
        let (exhaustive, announced, unready) = (self.exhaustive, self.announced.take(), mem::take(&mut self.unready));
        *self = Planner { exhaustive, announced, unready, changed: true, ..Planner::default() };
        ledger.unplanned.clear();
        self.renew_standings(ledger);
        for id in ledger.state.jobs.clone().keys() {
            self.sync_job(ledger, *id, None);
        }
        self.wake_parked_jobs(ledger, None);
        self.arrivals.clear();
    }

    /// `in_use` is a plan that is being worked on, and so is not one of the planner's own just now.
    pub(super) fn sync(&mut self, ledger: &mut Ledger, mut in_use: Option<&mut Plan>) {
        // A new definition renumbers the lanes.
        if ledger.unplanned.contains(&Key::Config) {
            return self.rebuild(ledger);
        }
        while let Some(job) = self.expiries.pop_due(ledger.now) {
            ledger.unplanned.insert(Key::Job(job));
        }
        for key in mem::take(&mut ledger.unplanned) {
            match key {
                Key::Job(job) => self.sync_job(ledger, job, in_use.as_deref_mut()),
                Key::Node(node) => {
                    self.changed = true;
                    self.freed_nodes.insert(node);
                }
                Key::Reservation(reservation) => {
                    self.changed = true;
                    self.freed_reservations.push(reservation);
                }
                Key::Association(..) | Key::Qos(_) => self.sharing.accounts_changed = true,
                Key::Counters
                | Key::Config
                | Key::Occurrence(_)
                | Key::Receipt(_)
                | Key::User(_)
                | Key::Consumption(..) => {}
            }
        }
        self.wake_parked_jobs(ledger, in_use);
    }

    /// After a start. The plan that made it has taken it into account, so it calls for no new one.
    pub(super) fn sync_start(&mut self, ledger: &mut Ledger, job: JobId, mut in_use: Option<&mut Plan>) {
        let changed = self.changed;
        self.sync(ledger, in_use.as_deref_mut());
        self.each_plan(in_use, |plan| drop(plan.drop_job(job)));
        // Unless it has brought others of its owner's up against a limit.
        self.changed = changed || crate::policy::limits::are_enforced(&ledger.state);
    }

    pub(super) fn sync_job(&mut self, ledger: &mut Ledger, id: JobId, mut in_use: Option<&mut Plan>) {
        let job = ledger.state.job(id).cloned();
        let booking = job.as_ref().and_then(|job| self.booking_of(ledger, job));
        if booking.as_ref() != self.booked.get(&id) {
            self.rebook(ledger, id, booking, in_use.as_deref_mut());
        }

        let pending = job.filter(|job| job.is_pending());
        let waits_for = pending.as_ref().and_then(|job| gate(&ledger.state, job, ledger.now));
        let moved = match (&pending, waits_for) {
            (Some(job), None) => self.queue.put(&ledger.state, job).is_some_and(|rank| {
                self.arrivals.push(rank);
                self.changed |= self.queue.last() != Some(rank);
                true
            }),
            _ => self.queue.remove(id),
        };
        self.sharing.parking.update(id, pending.as_deref(), waits_for);
        // With the same request, it may still have lost its last chance in an occurrence.
        self.changed |= pending.as_ref().is_some_and(|job| !job.spec.reservations.is_empty()) && !moved;
        if moved {
            let mut had_verdict = false;
            self.each_plan(in_use, |plan| had_verdict |= plan.drop_job(id).is_some());
            self.changed |= had_verdict;
        }
        // The purge pass may first see the job when its begin time has passed, and would then wake nobody.
        if let Some(job) = pending.as_ref().filter(|job| ledger.now < job.begin) {
            self.expiries.set(id, job.begin);
        }
        if let Some(reason) = waits_for {
            self.announce(ledger, id, reason);
        } else if let Some(announced) = self.announced.as_mut().filter(|_| pending.is_none()) {
            announced.remove(&id);
        }
    }

    /// What a job holds, and until when it is expected to. That is always later than now.
    fn booking_of(&self, ledger: &Ledger, job: &Job) -> Option<Booking> {
        let (run, config, now) = (job.live_run()?, ledger.state.config(), ledger.now);
        let expected =
            Stay { length: run.time_limit, cutoff: run.preemption.map_or(run.cutoff, |it| it.at.min(run.cutoff)) }
                .booked_end(run.start());
        let booked = self.booked.get(&job.id).map(|booking| booking.window.end).filter(|&end| now < end);
        let end = if job.end.is_some() || (expected <= now + SLACK && booked.is_none() && run.placed < now) {
            let grace =
                if job.end.is_none() && run.expected_end() == Time::NEVER { Span::days(365) } else { OVERDUE_GRACE };
            booked.unwrap_or(Time::NEVER).min(now + grace)
        } else {
            booked.filter(|&end| expected <= now || (end <= expected && expected - end <= SLACK)).unwrap_or(expected)
        };
        let nodes = run.held_shares().map(|share| (Lane::node(config, share.node), share.resources));
        let licenses = license_lanes(&ledger.state, job).flatten().map(|(lane, _, amount)| (lane, amount));
        let within = run.reservation.as_ref().map(|(id, _)| *id);
        Some(Booking { window: Window::new(Time::EPOCH, end), within, amounts: nodes.chain(licenses).collect() })
    }

    fn rebook(&mut self, ledger: &Ledger, id: JobId, new: Option<Booking>, in_use: Option<&mut Plan>) {
        let old = self.booked.remove(&id);
        let change = |bookings: &mut Bookings| {
            old.iter().for_each(|old| bookings.remove(old));
            new.iter().for_each(|new| bookings.add(new));
        };
        change(&mut self.running);
        if old.iter().chain(&new).all(|booking| booking.within.is_none()) {
            change(&mut self.outsiders);
        }
        self.each_plan(in_use, |plan| change(&mut plan.bookings));
        let cpus = |booking: &Option<Booking>| -> u64 {
            let on_nodes = booking
                .iter()
                .flat_map(|booking| &booking.amounts)
                .filter(|(lane, _)| lane.as_node(ledger.state.config()).is_some());
            on_nodes.map(|(_, amount)| amount.cpus as u64).sum()
        };
        self.busy_cpus = self.busy_cpus + cpus(&new) - cpus(&old);
        if let Some(old) = old {
            self.changed = true;
            let nodes = old.amounts.iter().filter_map(|(lane, _)| lane.as_node(ledger.state.config()));
            nodes.for_each(|node| self.freed_nodes.insert(node));
            self.freed_reservations.extend(old.within.filter(|within| !self.freed_reservations.contains(within)));
        }
        self.expiries.set(id, new.as_ref().map_or(Time::NEVER, |booking| booking.window.end));
        self.booked.extend(new.map(|booking| (id, booking)));
    }

    fn each_plan(&mut self, in_use: Option<&mut Plan>, visit: impl FnMut(&mut Plan)) {
        [&mut self.standing].into_iter().chain(&mut self.draft).chain(&mut self.begun).chain(in_use).for_each(visit);
    }
}
