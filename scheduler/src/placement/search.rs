//! The earliest time at which enough nodes have room together, and the choice among them.
//!
//! Each node waits in a heap under the next time at which it could offer more. An offer that was made for an earlier
//! start is an upper bound, and is checked again only when the bounds add up to the job.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use berth_model::{Job, NodeId, NodeSet, Resources, Span, Time};
use itertools::Itertools;

use super::frontier::Frontier;
use super::sizing::{Load, Need};
use super::{OVERDUE_GRACE, Scene, Sizing, license_lanes};
use crate::timeline::{Lane, Probe, Standing};

/// Once the job fits at its first possible start, this many more nodes are looked at for a better choice.
const LOOKAHEAD: usize = 64;
const MODELS_REMEMBERED: usize = 7;

pub struct Found {
    pub start: Time,
    pub shares: Vec<(NodeId, Resources, u32)>,
}

struct Candidate {
    node: NodeId,
    least: Need,
    /// Zero while the node has no room.
    offer: Load,
    room: Resources,
    /// The start that `offer` and `room` are exact for.
    offered_at: Time,
    /// Its place in the heap. Other entries for it there are stale.
    wakes_at: Time,
}

struct Search<'a> {
    scene: &'a Scene<'a>,
    sizing: &'a Sizing<'a>,
    probe: &'a Probe<'a>,
    nodes: &'a NodeSet,
    required: NodeSet,
    latest: Time,
    frontier: Frontier<'a>,
    /// The least that the job needs on the models of node that were seen last.
    sized: [Option<(NodeId, Option<Need>)>; MODELS_REMEMBERED],
    candidates: Vec<Candidate>,
    heap: BinaryHeap<Reverse<(Time, u32)>>,
    /// The candidates with an offer.
    ready: Vec<u32>,
    /// Those of them that are not in the heap yet for a better offer.
    unscheduled: Vec<u32>,
    tasks: Tally,
    gpus: Tally,
    required_ready: usize,
}

/// How many nodes offer each amount.
struct Tally(Vec<u32>);

impl Tally {
    fn new(total: u32, most: u32) -> Tally {
        Tally(if total == 0 { Vec::new() } else { vec![0; most as usize + 1] })
    }

    fn replace(&mut self, old: u32, new: u32) {
        if !self.0.is_empty() {
            self.0[old as usize] = self.0[old as usize].saturating_sub(1);
            self.0[new as usize] += 1;
        }
    }

    /// The sum of the largest offers.
    fn best(&self, mut nodes: u32) -> u64 {
        let taken = self.0.iter().enumerate().rev().map(|(amount, &count)| {
            let taken = count.min(nodes);
            nodes -= taken;
            amount as u64 * u64::from(taken)
        });
        taken.sum()
    }
}

/// What to look for, and between which starts.
pub struct Quest<'a> {
    pub job: &'a Job,
    pub sizing: &'a Sizing<'a>,
    pub nodes: &'a NodeSet,
    pub probe: Probe<'a>,
    pub starts: (Time, Time),
}

pub fn run(scene: &Scene, quest: Quest) -> Option<Found> {
    let Quest { job, sizing, nodes, probe, starts: (from, latest) } = quest;
    let licenses: Vec<_> = license_lanes(scene.state, job).collect::<Option<_>>()?;
    let licensed_from = |mut time: Time| loop {
        let mut earliest = time;
        for (lane, capacity, amount) in &licenses {
            earliest = probe.earliest(*lane, *capacity, earliest, latest, |room| room.cpus >= amount.cpus)?;
        }
        if earliest == time {
            return Some(time);
        }
        time = earliest;
    };
    let named = sizing.required.as_deref()?;
    let required: NodeSet = named.iter().copied().collect();
    if !required.is_subset(nodes) || !sizing.is_consistent() {
        return None;
    }
    let mut time = licensed_from(from)?;
    let (mut bounds, class) =
        (probe.bookings.bounds.borrow_mut(), sizing.class(scene.state.inventory(), probe.stay.length));
    let ordinary = matches!(probe.standing, Standing::Outsider) && probe.stay.cutoff == Time::NEVER;
    let frontier = if named.len() as u32 == sizing.max_nodes {
        Frontier::All([].iter())
    } else if let Some(openings) = ordinary.then(|| bounds.openings(scene.state, probe.calendar, class)).flatten() {
        Frontier::bounded(scene, openings, class, &probe, (time, latest))
    } else {
        Frontier::All(scene.state.inventory().by_weight.iter())
    };
    let mut search = Search {
        scene,
        sizing,
        probe: &probe,
        nodes,
        required,
        latest,
        frontier,
        sized: Default::default(),
        candidates: Vec::with_capacity(2 * LOOKAHEAD),
        heap: BinaryHeap::with_capacity(2 * LOOKAHEAD),
        ready: Vec::with_capacity(2 * LOOKAHEAD),
        unscheduled: Vec::new(),
        tasks: Tally::new(sizing.total.tasks, sizing.most.tasks),
        gpus: Tally::new(sizing.total.gpus, sizing.most.gpus),
        required_ready: 0,
    };
    named.iter().for_each(|&node| search.examine(node, time));
    loop {
        if let Some(shares) = search.gather(time) {
            return Some(Found { start: time, shares });
        }
        time = licensed_from(search.next_improvement(time)?)?;
        search.wake(time);
    }
}

impl Search<'_> {
    /// Looks at the new nodes that might have room at `time`, and stops early once there is a good choice.
    fn gather(&mut self, time: Time) -> Option<Vec<(NodeId, Resources, u32)>> {
        let wanted =
            if self.sizing.prefers_more_nodes { self.sizing.max_nodes } else { self.sizing.min_nodes } as usize;
        let mut surplus = 0;
        while let Some(node) = self.frontier.pop(self.nodes, time) {
            if !self.required.contains(node) {
                self.examine(node, time);
            }
            surplus += usize::from(self.ready.len() >= wanted && self.adds_up());
            if surplus == if self.scene.picky { LOOKAHEAD } else { 1 } {
                match self.settle(time) {
                    Some(shares) => return Some(shares),
                    None => surplus = 0,
                }
            }
        }
        self.settle(time)
    }

    /// Makes a node a candidate, if it will have room at some time.
    #[inline]
    fn examine(&mut self, node: NodeId, time: Time) {
        let (inventory, sizing) = (self.scene.state.inventory(), self.sizing);
        self.scene.spend(1);
        let model = inventory.model(node);
        let sized = &mut self.sized[model.index() % MODELS_REMEMBERED];
        if sized.is_none_or(|(known, _)| known != model) {
            *sized = Some((model, sizing.need(inventory.def(node), sizing.least)));
        }
        let Some((_, Some(least))) = *sized else { return };
        let Some(wakes_at) = self.earliest(node, &least, time) else { return };
        let (index, offer, room) = (self.candidates.len() as u32, Load::default(), Resources::NONE);
        self.candidates.push(Candidate { node, least, offer, room, offered_at: Time::EPOCH, wakes_at });
        if wakes_at == time {
            self.evaluate(index, time);
        } else {
            self.heap.push(Reverse((wakes_at, index)));
        }
        // Where one node is all that the job needs, the best start so far bounds the look at the others.
        if sizing.max_nodes == 1 && !sizing.needs_licenses() {
            self.latest = wakes_at;
        }
    }

    #[inline]
    fn earliest(&self, node: NodeId, need: &Need, from: Time) -> Option<Time> {
        let scene = self.scene;
        let from = if scene.unready.contains(node) { from.max(scene.now + OVERDUE_GRACE) } else { from };
        let (lane, capacity) = (Lane::node(scene.state.config(), node), scene.state.inventory().capacity(node));
        (from <= self.latest).then(|| self.probe.earliest(lane, capacity, from, self.latest, |room| need.fits(room)))?
    }

    /// Makes a candidate's offer exact for `time`.
    fn evaluate(&mut self, index: u32, time: Time) {
        let (state, sizing) = (self.scene.state, self.sizing);
        let Candidate { node, least, offer: old, .. } = self.candidates[index as usize];
        let room = self.probe.room(Lane::node(state.config(), node), state.inventory().capacity(node), time);
        let offer = match least.fits(&room) {
            true if sizing.least == sizing.most => sizing.least,
            true => sizing.offer(state.inventory().def(node), &room),
            false => Load::default(),
        };
        self.tasks.replace(old.tasks, offer.tasks);
        self.gpus.replace(old.gpus, offer.gpus);
        if self.required.contains(node) {
            self.required_ready = self.required_ready + usize::from(offer.tasks > 0) - usize::from(old.tasks > 0);
        }
        self.candidates[index as usize] =
            Candidate { node, least, offer, room, offered_at: time, wakes_at: Time::NEVER };
        if old.tasks == 0 && offer.tasks > 0 {
            self.ready.push(index);
        }
        if offer != sizing.most {
            self.unscheduled.push(index);
        }
        self.scene.spend(1);
    }

    /// The next time after `time` at which some node could offer more than it does.
    fn next_improvement(&mut self, time: Time) -> Option<Time> {
        if time >= self.latest {
            return None;
        }
        for index in std::mem::take(&mut self.unscheduled) {
            let Candidate { node, offer, .. } = self.candidates[index as usize];
            let Sizing { least, most, .. } = *self.sizing;
            let better = match offer.tasks {
                0 => [Some(least), None],
                _ => [
                    (offer.tasks < most.tasks).then_some(Load { tasks: offer.tasks + 1, ..least }),
                    (offer.gpus < most.gpus).then_some(Load { gpus: offer.gpus + 1, ..least }),
                ],
            };
            let def = self.scene.state.inventory().def(node);
            let needs = better.into_iter().flatten().filter_map(|load| self.sizing.need(def, load));
            if let Some(at) = needs.filter_map(|need| self.earliest(node, &need, time + Span::TICK)).min() {
                self.candidates[index as usize].wakes_at = at;
                self.heap.push(Reverse((at, index)));
            }
        }
        let next = self.heap.peek().map_or(Time::NEVER, |Reverse((at, _))| *at).min(self.frontier.next_time());
        Some(next).filter(|&next| next <= self.latest && next != Time::NEVER)
    }

    fn wake(&mut self, time: Time) {
        let mut woken = false;
        while let Some(&Reverse((at, index))) = self.heap.peek().filter(|Reverse((at, _))| *at <= time) {
            self.heap.pop();
            if self.candidates[index as usize].wakes_at == at {
                self.evaluate(index, time);
                woken = true;
            }
        }
        if woken && self.sizing.least != self.sizing.most {
            self.drop_unready();
        }
    }

    fn drop_unready(&mut self) {
        self.ready.retain(|&index| self.candidates[index as usize].offer.tasks > 0);
    }

    fn adds_up(&self) -> bool {
        let Sizing { min_nodes, max_nodes, total, .. } = *self.sizing;
        self.ready.len() >= min_nodes as usize
            && self.required_ready == self.sizing.required.as_ref().map_or(0, Vec::len)
            && self.tasks.best(max_nodes) >= total.tasks.into()
            && self.gpus.best(max_nodes) >= total.gpus.into()
    }

    fn settle(&mut self, time: Time) -> Option<Vec<(NodeId, Resources, u32)>> {
        if !self.adds_up() {
            return None;
        }
        for position in 0..self.ready.len() {
            let index = self.ready[position];
            if self.candidates[index as usize].offered_at != time {
                self.evaluate(index, time);
            }
        }
        self.drop_unready();
        self.adds_up().then(|| self.choose(time))?
    }

    /// Picks among nodes whose offers are exact: light nodes, as few as will do, and the tightest holes, which leaves
    /// the long ones to other jobs.
    fn choose(&self, time: Time) -> Option<Vec<(NodeId, Resources, u32)>> {
        let (state, sizing) = (self.scene.state, self.sizing);
        let ready = || self.ready.iter().map(|&index| &self.candidates[index as usize]);
        let optional = |candidate: &Candidate| !self.required.contains(candidate.node);
        let preferred = || {
            ready().sorted_by_cached_key(|candidate| {
                let hole = self.probe.hole(Lane::node(state.config(), candidate.node), time);
                let tightness = (Reverse(hole.start.max(self.scene.now)), candidate.room.cpus, hole.end);
                let spare_gpus = state.inventory().capacity(candidate.node).gpu_count();
                let weight = state.inventory().def(candidate.node).weight;
                (optional(candidate), weight, Reverse(candidate.offer), spare_gpus, tightness, candidate.node)
            })
        };
        let by_tasks = || ready().sorted_by_key(|candidate| (optional(candidate), Reverse(candidate.offer)));
        let by_gpus = || {
            ready().sorted_by_key(|candidate| {
                (optional(candidate), Reverse((candidate.offer.gpus, candidate.offer.tasks)))
            })
        };
        let mut chosen = match self.ready.len() == sizing.min_nodes as usize {
            true => self.take(ready()),
            false => self.take(preferred()).or_else(|| self.take(by_tasks())).or_else(|| self.take(by_gpus())),
        }?;
        chosen.sort_unstable_by_key(|candidate| candidate.node);

        // As Slurm's block distribution does, fill each node in turn, and leave the least for those after it.
        let (mut left, count) = (sizing.total, chosen.len() as u32);
        let shares = chosen.into_iter().zip((0..count).rev()).map(|(candidate, later)| {
            let deal = |left: &mut u32, least: u32, offer: u32| {
                let part = left.saturating_sub(later.saturating_mul(least)).clamp(least, offer);
                *left = left.saturating_sub(part);
                part
            };
            let tasks = deal(&mut left.tasks, sizing.least.tasks, candidate.offer.tasks);
            let load = Load { tasks, gpus: deal(&mut left.gpus, sizing.least.gpus, candidate.offer.gpus) };
            let need = if load == sizing.least {
                candidate.least
            } else {
                sizing.need(state.inventory().def(candidate.node), load)?
            };
            Some((candidate.node, need.take(&candidate.room), tasks))
        });
        shares.collect()
    }

    /// The first nodes of an order, if they are enough for the job.
    fn take<'c>(&self, order: impl Iterator<Item = &'c Candidate>) -> Option<Vec<&'c Candidate>> {
        let sizing = self.sizing;
        let (mut chosen, mut left) = (Vec::with_capacity(sizing.min_nodes as usize), sizing.total);
        for candidate in order.take(sizing.max_nodes as usize) {
            if left == Load::default() && chosen.len() >= sizing.min_nodes as usize && !sizing.prefers_more_nodes {
                break;
            }
            left = Load {
                tasks: left.tasks.saturating_sub(candidate.offer.tasks),
                gpus: left.gpus.saturating_sub(candidate.offer.gpus),
            };
            chosen.push(candidate);
        }
        (left == Load::default() && chosen.len() >= sizing.min_nodes as usize).then_some(chosen)
    }
}
