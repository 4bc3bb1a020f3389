//! What holds which nodes when. `berth calendar` draws it in text, and `berth web` on a page.

use std::collections::HashMap;
use std::ops::Range;

use berth_model::text::hostlist;
use berth_model::{JobRow, JobState, NodeRow, Outlook, Refusal, ReservationRow, Time, Window};
use berth_protocol::{Client, now};

use crate::cluster;

/// Of running jobs, of pending jobs and of reservations, in the tables beside a chart.
pub const TABLE_ROWS: u16 = 200;

pub struct Chart {
    pub now: Time,
    pub window: Window,
    /// In the order of their names. Bars refer to them by position.
    pub nodes: Vec<NodeRow>,
    pub reservations: Vec<ReservationRow>,
    pub jobs: Outlook,
}

pub struct Bar<'a> {
    pub holder: Holder<'a>,
    /// Those that reach into the chart's window.
    pub windows: Vec<Window>,
    pub rows: Vec<Range<usize>>,
}

#[derive(Clone, Copy)]
pub enum Holder<'a> {
    Reservation(&'a ReservationRow),
    Running(&'a JobRow),
    Planned(&'a JobRow),
}

impl Chart {
    pub fn fetch(client: &mut Client, window: Window) -> Result<Chart, Refusal> {
        let mut nodes = cluster::nodes(client)?;
        nodes.sort_by(|left, right| hostlist::natural_order(&left.node.def.name, &right.node.def.name));
        let mut reservations = cluster::reservations(client, Some(window))?;
        reservations.sort_by_key(|row| row.window);
        Ok(Chart { now: now(), window, nodes, reservations, jobs: cluster::outlook(client, TABLE_ROWS)? })
    }

    /// Reservations come first, by their start.
    pub fn bars(&self) -> Vec<Bar<'_>> {
        let positions: HashMap<&str, usize> =
            self.nodes.iter().map(|row| row.node.def.name.as_str()).zip(0..).collect();
        let reserved =
            self.reservations.iter().map(|row| (Holder::Reservation(row), row.occurrences.clone(), &row.nodes));
        let jobs = self.jobs.rows.iter().filter_map(|row| match (row.job.live_run(), &row.planned) {
            (Some(run), _) => {
                let start = run.start();
                let end = if row.state == JobState::Completing { self.now } else { run.expected_end() };
                Some((Holder::Running(row), vec![Window::new(start, end.max(self.now))], &row.nodes))
            }
            (None, Some(plan)) => {
                Some((Holder::Planned(row), vec![Window::new(plan.at, plan.at + row.time_limit)], &plan.nodes))
            }
            (None, None) => None,
        });
        let bar = |(holder, mut windows, nodes): (_, Vec<Window>, &String)| {
            windows.retain(|window| window.overlaps(self.window));
            let names = hostlist::expand(nodes).ok().filter(|_| !windows.is_empty())?;
            Some(Bar { holder, windows, rows: runs(names.iter().filter_map(|name| positions.get(&**name).copied())) })
        };
        reserved.chain(jobs).filter_map(bar).collect()
    }
}

/// Joins neighbours, so that a bar over thousands of nodes stays small.
fn runs(positions: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let mut positions: Vec<usize> = positions.collect();
    positions.sort_unstable();
    positions.chunk_by(|left, right| left + 1 == *right).map(|run| run[0]..run[0] + run.len()).collect()
}
