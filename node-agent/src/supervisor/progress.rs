//! An attempt's report: written to the journal, then told to the agent.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use berth_model::{AttemptId, Report, Step, Time};
use berth_protocol::frame::FrameError;
use tokio::sync::watch;

use crate::assignment::{Gate, Status};
use crate::spool::{Entry, Journal};
use crate::wire;

/// A job that ends this soon after its start costs the leader one report instead of two.
const GATHER: Duration = Duration::from_millis(20);

pub struct Progress {
    journal: Journal,
    report: RefCell<Report>,
    steps: RefCell<BTreeMap<u32, Step>>,
    untold_steps: RefCell<BTreeSet<u32>>,
    waiting: Cell<Option<Gate>>,
    /// Whether the untold news is urgent.
    news: watch::Sender<bool>,
}

impl Progress {
    pub fn open(attempt: AttemptId, launched: Time) -> io::Result<Progress> {
        Ok(Progress {
            journal: Journal::open(attempt)?,
            report: RefCell::new(Report::new(attempt, launched)),
            steps: RefCell::default(),
            untold_steps: RefCell::default(),
            waiting: Cell::new(None),
            news: watch::Sender::new(false),
        })
    }

    pub fn report(&self) -> Report {
        self.report.borrow().clone()
    }

    /// A journal that cannot be written drains the node, but does not hold up a job that already runs.
    pub fn record(&self, change: impl FnOnce(&mut Report)) {
        self.record_unhurried(change);
        self.news.send_replace(true);
    }

    /// For news that nobody waits for. Says whether it was written.
    pub fn record_unhurried(&self, change: impl FnOnce(&mut Report)) -> bool {
        let mut report = self.report.borrow_mut();
        change(&mut report);
        let written = self.journal.append(&Entry::Progress(report.clone()));
        for step in report.steps.drain(..) {
            self.untold_steps.borrow_mut().insert(step.number);
            self.steps.borrow_mut().insert(step.number, step);
        }
        self.news.send_modify(|_| {});
        written.map_err(|error| report.node_fault.get_or_insert(format!("cannot write the spool: {error}"))).is_ok()
    }

    pub fn hurry(&self) {
        self.news.send_replace(true);
    }

    pub fn wait_at(&self, gate: Option<Gate>) {
        self.waiting.set(gate);
        if gate.is_some() {
            self.hurry();
        }
    }

    /// Keeps an agent informed, until it has been told of the release.
    pub async fn tell(&self, agent: &mut wire::Writer) -> Result<(), FrameError> {
        let mut news = self.news.subscribe();
        self.untold_steps.borrow_mut().extend(self.steps.borrow().keys());
        loop {
            let _ = tokio::time::timeout(GATHER, news.wait_for(|&urgent| urgent)).await;
            self.news.send_replace(false);
            news.mark_unchanged();
            let steps = self.untold_steps.take().iter().map(|number| self.steps.borrow()[number].clone()).collect();
            let status = Status { report: Report { steps, ..self.report() }, waiting: self.waiting.get() };
            agent.send(&status).await?;
            if status.report.released.is_some() {
                return Ok(());
            }
            let _ = news.changed().await;
        }
    }

    /// Returns when no agent is left to be told.
    pub async fn delivered(&self) {
        // The first agent's connection may not have been served yet.
        tokio::task::yield_now().await;
        self.news.closed().await;
    }
}
