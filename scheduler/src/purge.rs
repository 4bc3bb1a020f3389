//! The purge pass: it ends and advances reservations, settles their jobs, and retires what is no longer needed.
//!
//! Each record that has changed, or whose alarm has rung, is tended: what is due is done, and its next alarm is set.

use std::collections::VecDeque;

use berth_model::{Event, Key, Receipt, RequestId, Span, Time};
use itertools::Itertools;

use crate::alarms::Alarms;
use crate::ledger::Ledger;
use crate::timeline::Lane;
use crate::{job, reservation};

/// Longer than a command can be told to retry for, by more than leaders' clocks may differ.
const RECEIPT_LIFETIME: Span = Span::minutes(11);
/// The expiry of receipts is rounded up to this, so that many share one log entry.
const RETIREMENT_GRAIN: Span = Span::seconds(10);
/// A spare may come free whenever a job ends. Looking for one at every end would cost too much on a large machine.
const SPARE_DELAY: Span = Span::seconds(2);
const HISTORY_SWEEP_INTERVAL: Span = Span::hours(1);

pub struct Purger {
    alarms: Alarms<Key>,
    /// When each receipt goes. They all last equally long, so a line does for them, at a tenth of an alarm's memory.
    receipts: VecDeque<(Time, RequestId)>,
}

impl Purger {
    /// No timer is state: a new leader finds every deadline by looking at every record.
    pub fn new(ledger: &mut Ledger) -> Purger {
        let state = &ledger.state;
        let jobs = state.jobs.keys().copied().map(Key::Job);
        ledger.untended = [Key::Counters, Key::Config].into_iter().chain(jobs).collect();
        let receipts = state.receipts.values().map(|receipt| expiry(receipt)).sorted_unstable_by_key(|(at, _)| *at);
        Purger { alarms: Alarms::default(), receipts: receipts.collect() }
    }

    pub fn next_deadline(&self, ledger: &Ledger) -> Time {
        let receipt_expires = self.receipts.front().map_or(Time::NEVER, |(at, _)| *at);
        if ledger.untended.is_empty() { self.alarms.next().min(receipt_expires) } else { ledger.now }
    }

    pub fn pass(&mut self, ledger: &mut Ledger) {
        while let Some(key) = self.alarms.pop_due(ledger.now) {
            match key {
                // A begin time, or a window's edge, also changes what can start.
                Key::Job(_) | Key::Reservation(_) => ledger.wake(key),
                _ => drop(ledger.untended.insert(key)),
            }
        }
        while let Some((_, request)) = self.receipts.pop_front_if(|(at, _)| *at <= ledger.now) {
            ledger.remove(Key::Receipt(request));
        }
        let jobs_changed = ledger.untended.iter().any(|key| matches!(key, Key::Job(_)));
        // Jobs sort before reservations, so a reservation is judged when its jobs are settled.
        while let Some(key) = ledger.untended.pop_first() {
            if let Key::Receipt(request) = key {
                self.receipts.extend(ledger.state.receipts.get(&request).map(|receipt| expiry(receipt)));
            } else {
                let next = tend(ledger, &key);
                self.alarms.set(key, next);
            }
        }
        if jobs_changed {
            self.look_for_spares_soon(ledger);
        }
    }

    fn look_for_spares_soon(&mut self, ledger: &Ledger) {
        let wanting = ledger.calendar.wanting_nodes();
        for id in wanting.filter(|id| reservation::wants_a_spare(&ledger.state.reservations[id])) {
            let key = Key::Reservation(id);
            self.alarms.set(key.clone(), self.alarms.get(&key).min(ledger.now + SPARE_DELAY));
        }
    }
}

fn expiry(receipt: &Receipt) -> (Time, RequestId) {
    let grains = (receipt.at + RECEIPT_LIFETIME).0 / RETIREMENT_GRAIN.0 + 1;
    (Time(grains.saturating_mul(RETIREMENT_GRAIN.0)), receipt.request)
}

fn tend(ledger: &mut Ledger, key: &Key) -> Time {
    match *key {
        Key::Job(id) => return job::tend(ledger, id),
        Key::Reservation(id) => return reservation::tend(ledger, id),
        Key::Counters => return sweep_history(ledger),
        Key::Node(node) => {
            let holders = ledger
                .calendar
                .holds(Lane::node(ledger.state.config(), node))
                .iter()
                .map(|hold| hold.entry.reservation.id);
            ledger.untended.extend(holders.chain(ledger.calendar.wanting_nodes()).map(Key::Reservation));
        }
        Key::Config => ledger
            .untended
            .extend(ledger.state.reservations.keys().copied().map(Key::Reservation).chain([Key::Counters])),
        Key::Occurrence(_)
        | Key::Receipt(_)
        | Key::Association(..)
        | Key::User(_)
        | Key::Qos(_)
        | Key::Consumption(..) => {}
    }
    Time::NEVER
}

fn sweep_history(ledger: &mut Ledger) -> Time {
    let retention = ledger.state.config().history_retention;
    let interval = HISTORY_SWEEP_INTERVAL.min(Span(retention.0 / 10)).max(Span::seconds(1));
    let before = ledger.now - retention;
    if ledger.state.is_configured() && before >= ledger.state.counters.history_forgotten_before + interval {
        ledger.counters().history_forgotten_before = before;
        ledger.file(Event::ForgetHistoryBefore(before));
    }
    ledger.now + interval
}
