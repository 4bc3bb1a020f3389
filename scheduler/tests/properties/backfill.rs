//! The plan, against a table of every node's CPUs in every minute.

use std::cmp::Reverse;
use std::collections::HashMap;

use berth_model::text::hostlist;
use berth_model::*;
use fastrand::Rng;

use crate::seeds::{for_seeds, one_in, pick, trace};
use crate::site::{Site, job, user};
use crate::snapshot::Snapshot;

/// The CPUs in use by node and minute, from now on. Past its end a node is free.
struct Table {
    cpus: Vec<i32>,
    used: Vec<Vec<i32>>,
}

/// A job's CPUs on each of its nodes, its number of nodes and its minutes.
#[derive(Clone, Copy)]
struct Size {
    cpus: Option<i32>,
    nodes: usize,
    minutes: usize,
}

struct Machine<'a> {
    rng: &'a mut Rng,
    site: Site,
    /// The numbers of nodes that jobs ask for.
    widths: &'static [u32],
    /// The planned starts at the last look, first in line first.
    planned: Vec<(JobId, Time)>,
    running: Vec<JobId>,
}

#[test]
fn each_job_has_the_earliest_start_that_those_ahead_leave_it() {
    for_seeds(25, |rng| {
        let mut machine = Machine::new(rng, 3);
        for _ in 0..80 {
            match machine.rng.u32(..10) {
                0..3 => {
                    let nice = machine.rng.i32(0..100);
                    machine.submit(nice);
                }
                3..6 => machine.backfill(1),
                6 => machine.cancel(),
                _ => machine.advance(),
            }
            machine.check(true);
        }
    });
}

/// Such a queue takes several slices to plan, and inputs arrive between them.
#[test]
fn a_long_queue_is_served_as_well_from_the_standing_plan() {
    for_seeds(1, |rng| {
        let mut machine = Machine::new(rng, 6);
        (0..600).for_each(|number| machine.submit(number % 7));
        machine.check(false);
        let mut drafts_met = 0;
        for _ in 0..6 {
            let first = machine.planned[0];
            machine.cancel();
            machine.site.cluster.core.schedule(machine.site.cluster.now());
            drafts_met += u32::from(machine.site.cluster.core.next_deadline() == Some(machine.site.now()));
            for _ in 0..3 {
                machine.submit(100);
                machine.site.cluster.core.schedule(machine.site.cluster.now());
            }
            machine.check(false);
            machine.backfill(5);
            machine.advance();
            machine.check(false);
            assert!(
                machine.planned.iter().all(|&(job, at)| job != first.0 || at <= first.1),
                "the first job was delayed"
            );
        }
        assert!(drafts_met > 0, "the queue is too short for a draft to outlast a pass");
    });
}

/// From a few hundred nodes on, a search looks only at those that remembered bounds have not ruled out.
#[test]
fn a_large_machine_is_planned_as_exactly() {
    for_seeds(2, |rng| {
        let mut machine = Machine { widths: &[1, 1, 2, 9, 30, 70, 130], ..Machine::new(rng, 135) };
        (0..110).for_each(|number| machine.submit(number % 7));
        machine.check(false);
        for _ in 0..4 {
            machine.cancel();
            machine.site.cluster.core.schedule(machine.site.cluster.now());
            machine.check(false);
            machine.backfill(5);
            machine.advance();
            machine.check(false);
        }
        assert!(machine.planned.len() > 20, "too few jobs wait for bounds to be worked out");
    });
}

impl Size {
    fn of(job: &Job) -> Size {
        let shape = &job.spec.shape;
        Size {
            cpus: shape.cpus_per_task.filter(|_| !shape.exclusive).map(|cpus| cpus as i32),
            nodes: shape.nodes.unwrap().0 as usize,
            minutes: minutes(job.spec.time_limit.unwrap()),
        }
    }
}

fn minutes(span: Span) -> usize {
    assert_eq!(span, span.floor_to_minute(), "everything happens on the minute");
    span.as_seconds().max(0) as usize / 60
}

impl Table {
    fn book(&mut self, node: usize, cpus: Option<i32>, from: usize, to: usize) {
        let used = &mut self.used[node];
        used.resize(used.len().max(to), 0);
        for minute in &mut used[from..to] {
            *minute += cpus.unwrap_or(self.cpus[node]);
            assert!(*minute <= self.cpus[node], "n{} is overbooked", node + 1);
        }
    }

    fn earliest(&self, size: Size) -> usize {
        let mut free_for = vec![0; self.cpus.len()];
        let mut end = 0;
        loop {
            let (mut node, mut ready) = (0, 0);
            while node < free_for.len() {
                let used = if end < self.used[node].len() { self.used[node][end] } else { 0 };
                let fits = used + size.cpus.unwrap_or(self.cpus[node]) <= self.cpus[node];
                free_for[node] = if fits { free_for[node] + 1 } else { 0 };
                ready += usize::from(free_for[node] >= size.minutes);
                node += 1;
            }
            end += 1;
            if ready >= size.nodes {
                return end - size.minutes;
            }
        }
    }
}

impl Machine<'_> {
    /// `each` nodes of four CPUs and as many of eight, with some reservations for others.
    fn new(rng: &mut Rng, each: u32) -> Machine<'_> {
        let mut site = Site::new(&format!(
            "NodeName=n[1-{each}] CPUs=4;NodeName=n[{}-{}] CPUs=8;PartitionName=p Nodes=ALL Default=YES;ResvGuard=0",
            each + 1,
            2 * each
        ));
        for node in 1..=rng.u32(..4) {
            let (start, length, part) = (rng.u32(..90), rng.u32(5..60), pick(rng, &["", "CoreCnt=2"]));
            site.reserve(&format!(
                "Nodes=n{} {part} StartTime=now+{start}minutes Duration={length} Users=eve",
                2 * node
            ));
        }
        Machine { rng, site, widths: &[1, 1, 1, 2, 2, 3], planned: Vec::new(), running: Vec::new() }
    }

    /// The passes do not run.
    fn submit(&mut self, nice: i32) {
        let (rng, mut job) = (&mut *self.rng, job("ada"));
        let (limit, nodes) = (rng.i64(1..40), pick(rng, self.widths));
        job.script.runs_for = Span::minutes(if rng.bool() { limit } else { rng.i64(1..=limit) });
        let spec = &mut job.submission.spec;
        (spec.time_limit, spec.nice) = (Some(Span::minutes(limit)), nice);
        (spec.shape.nodes, spec.shape.exclusive) = (Some((nodes, nodes)), one_in(rng, 4));
        spec.shape.cpus_per_task = Some(if spec.shape.exclusive { 1 } else { pick(rng, &[1, 2, 3, 4, 6]) });
        let reply = self.site.cluster.execute(&job.user, Command::Submit(Box::new(job.submission)));
        let Ok(Reply::Submitted { job: id, .. }) = reply else { panic!("{reply:?}") };
        trace(|| format!("job {id} has nice {nice} and {nodes} nodes for {limit} minutes"));
        self.site.cluster.agents.scripts.insert(id, job.script);
    }

    /// Jobs that join the end of the line delay nobody.
    fn backfill(&mut self, count: u32) {
        let before: HashMap<JobId, Time> = self.planned.iter().copied().collect();
        (0..count).for_each(|_| self.submit(100));
        for row in self.pending() {
            let planned = row.planned.unwrap().at;
            assert!(before.get(&row.job.id).is_none_or(|&at| planned <= at), "job {} was delayed", row.job.id);
        }
    }

    fn cancel(&mut self) {
        let waiting = self.planned.iter().take(5).map(|(job, _)| *job);
        let jobs: Vec<JobId> = self.running.iter().copied().chain(waiting).collect();
        if let Some(id) = self.rng.choice(jobs) {
            trace(|| format!("job {id} is cancelled"));
            let filter = Box::new(JobFilter { jobs: vec![id.into()], ..JobFilter::default() });
            self.site.cluster.execute(&user("ada"), Command::Jobs(filter, JobAction::Cancel)).unwrap();
        }
    }

    /// To the next minute in which something happens.
    fn advance(&mut self) {
        let next = self.site.cluster.next_event().min(self.site.now() + Span::minutes(30));
        let ahead = (next - self.site.now() + Span::seconds(59)).floor_to_minute();
        self.site.cluster.run_until(self.site.now() + ahead);
        trace(|| self.site.show(self.site.now()));
    }

    fn pending(&mut self) -> Vec<JobRow> {
        let filter = Box::new(JobFilter { states: vec![JobState::Pending], ..JobFilter::default() });
        let Answer::Jobs(mut rows) = self.site.ask(Query::Jobs { filter, with_steps: false }) else { panic!() };
        rows.sort_by_key(|row| (Reverse(row.priority), row.job.id));
        rows
    }

    /// With `afresh`, a job that has just started must not have cost any job ahead of it a minute.
    fn check(&mut self, afresh: bool) {
        let pending = self.pending();
        let state = Snapshot::of(&self.site.cluster.store, self.site.now());
        let cpus: Vec<i32> = state.nodes.iter().map(|node| node.def.cpus as i32).collect();
        let mut table = Table { used: vec![Vec::new(); cpus.len()], cpus };
        for reservation in state.reservations.values() {
            let (When::Once(window), claim) = (&reservation.when, reservation.claims[0]) else { panic!() };
            let (from, to) = (minutes(window.start - state.now), minutes(window.end - state.now));
            table.book(claim.node.index(), claim.part.map(|part| part.cpus), from, to);
        }
        let book_run = |table: &mut Table, (job, run): (&Job, &Run)| {
            let end = minutes(run.expected_end() - state.now);
            run.shares.iter().for_each(|share| table.book(share.node.index(), Size::of(job).cpus, 0, end));
        };
        let (mut new, old): (Vec<_>, Vec<_>) =
            state.runs().partition(|(job, _)| afresh && !self.running.contains(&job.id));
        old.into_iter().for_each(|run| book_run(&mut table, run));
        for row in &pending {
            let (job, size) = (&row.job, Size::of(&row.job));
            let ahead = new.extract_if(.., |(other, _)| (other.spec.nice, other.id) < (job.spec.nice, job.id));
            ahead.for_each(|run| book_run(&mut table, run));
            let planned = row.planned.as_ref().unwrap_or_else(|| panic!("job {} has no planned start", job.id));
            let start = minutes(planned.at - state.now);
            assert_eq!(start, table.earliest(size), "job {} is planned on {}", job.id, planned.nodes);
            assert!(start > 0, "job {} could start", job.id);
            for name in hostlist::expand(&planned.nodes).unwrap() {
                table.book(self.site.node(&name).index(), size.cpus, start, start + size.minutes);
            }
        }
        new.into_iter().for_each(|run| book_run(&mut table, run));
        self.planned = pending.iter().map(|row| (row.job.id, row.planned.as_ref().unwrap().at)).collect();
        self.running = state.runs().map(|(job, _)| job.id).collect();
    }
}
