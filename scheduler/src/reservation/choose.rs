//! Choosing a reservation's nodes, and its part of each.

use std::array;
use std::cmp::Reverse;

use berth_model::{
    Claim, Demand, MAX_GPU_KINDS, NodeChoice, NodeDef, NodeId, NodeSet, Reservation, ReservationFlags, Resources, Span,
};
use itertools::Itertools;

use super::conflict::{Blocker, Survey, runs_in};
use crate::State;
use crate::placement::gpu_kind_matches;
use crate::timeline::{Lane, tokens};

pub struct Choice {
    /// All that could be had, in node order.
    pub claims: Vec<Claim>,
    pub shortage: Option<Shortage>,
}

pub struct Shortage {
    /// What stood in the way, by node; `None` is a licence.
    pub blocked: Vec<(Option<NodeId>, Blocker)>,
    /// Nodes that would have been fit for it, were they in service.
    pub out_of_service: Vec<NodeId>,
    /// No start sooner than this much later can succeed. Unlimited if no start can.
    pub delay: Span,
}

/// CPUs, in cores if that is how they were asked for, and GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Units {
    cpus: u32,
    gpus: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Preference {
    KeptWithJobs,
    Kept,
    Free,
    Shared,
    /// It would be replaced, if there were a spare.
    KeptForWant,
    /// Out of service, or replaced before and still in use.
    LastResort,
}

struct Offer {
    node: NodeId,
    preference: Preference,
    least: Units,
    most: Units,
    free: Resources,
}

/// A demand, reduced to numbers.
struct Wish<'a> {
    demand: &'a Demand,
    pool: Vec<NodeId>,
    /// `None` takes as many nodes as the totals need.
    count: Option<usize>,
    total: Units,
    schedule_memory: bool,
    whole_cores: bool,
}

/// Whether Berth picks the nodes, as opposed to taking all that the demand names.
pub fn is_picked(demand: &Demand) -> bool {
    let by_totals = demand.cores.len() == 1 || demand.total != Default::default();
    demand.node_count.is_some() || (by_totals && !matches!(demand.nodes, Some(NodeChoice::Named(_))))
}

pub fn has_nodes(demand: &Demand) -> bool {
    demand.nodes.is_some() || is_picked(demand)
}

pub fn replaces_nodes(reservation: &Reservation) -> bool {
    is_picked(&reservation.demand) && !reservation.has(ReservationFlags::STATIC_ALLOC | ReservationFlags::MAINT)
}

/// The nodes that a demand can draw on, in the order of preference.
pub fn pool(state: &State, demand: &Demand) -> Vec<NodeId> {
    let inventory = state.inventory();
    let mut allowed =
        demand.partition.as_ref().map_or_else(|| inventory.present.clone(), |name| inventory.partition(name));
    demand.features.iter().for_each(|features| allowed.keep(&inventory.meeting(features)));
    match &demand.nodes {
        Some(NodeChoice::Named(names)) => {
            let named = names.iter().filter_map(|name| Some(state.node_named(name)?.id));
            named.filter(|&node| demand.node_count.is_none() || allowed.contains(node)).collect()
        }
        None if !is_picked(demand) => Vec::new(),
        _ => inventory.by_weight.iter().copied().filter(|&node| allowed.contains(node)).collect(),
    }
}

pub fn choose(survey: &Survey) -> Choice {
    let (state, reservation) = (&survey.ledger.state, survey.reservation);
    let (wish, picked) = (Wish::of(state, &reservation.demand), is_picked(&reservation.demand));
    let no_nodes = NodeSet::default();
    let kept = survey.old.map_or(&no_nodes, |old| &old.nodes);
    let (mut offers, mut blocked, mut out_of_service) = (Vec::new(), Vec::new(), Vec::new());
    let (mut good_nodes, mut good_units) = (0, Units::default());

    let (old_nodes, new_nodes) =
        (wish.pool.iter().filter(|node| kept.contains(**node)), wish.pool.iter().filter(|node| !kept.contains(**node)));
    for &node in old_nodes.chain(new_nodes) {
        if !kept.contains(node) && picked && wish.is_met(good_nodes, good_units) {
            break;
        }
        let (def, capacity) = (state.inventory().def(node), state.inventory().capacity(node));
        let least = wish.least(def);
        let enough = |free: &Resources| wish.is_enough(def, capacity, least, free);
        if !enough(&capacity) {
            continue;
        }
        let working = state.in_service.contains(node) || state.node(node).outage().is_none();
        if picked && !working && !kept.contains(node) && !reservation.has(ReservationFlags::MAINT) {
            out_of_service.push(node);
            continue;
        }
        let room = survey.room(Lane::node(state.config(), node), capacity, enough);
        blocked.extend(
            room.blocker
                .filter(|_| wish.count.is_none() || wish.total != Units::default() || !enough(&room.free))
                .map(|blocker| (Some(node), blocker)),
        );
        if enough(&room.free) {
            let preference = preference(survey, node, kept.contains(node), working, room.shared);
            let offer = Offer { node, preference, least, most: wish.units(def, &room.free), free: room.free };
            if preference <= Preference::Free {
                (good_nodes, good_units) = (good_nodes + 1, good_units.plus(offer.most));
            }
            offers.push(offer);
        }
    }

    offers.sort_by_key(|offer| (offer.preference, offer.most.gpus == 0));
    let available = offers.len();
    let (mut claims, mut met) = wish.deal(state, &offers);
    if !met && wish.count.is_some_and(|count| count < available) {
        offers.sort_by_key(|offer| Reverse(offer.most));
        (claims, met) = wish.deal(state, &offers);
    }
    claims.sort_unstable_by_key(|claim| claim.node);
    let mut delay = None;
    if met {
        blocked.clear();
    } else {
        let missing = wish.count.map_or(1, |count| count.saturating_sub(available).max(1));
        delay = Some(
            blocked
                .iter()
                .map(|(_, blocker)| blocker.delay)
                .k_smallest(missing)
                .nth(missing - 1)
                .unwrap_or(Span::UNLIMITED),
        );
    }
    for license in &reservation.licenses {
        let Some((lane, capacity)) = Lane::license(state.config(), &license.name) else { continue };
        let enough = |free: &Resources| free.covers(&tokens(license.count));
        let room = survey.room(lane, capacity, enough);
        if let Some(blocker) = room.blocker.filter(|_| !enough(&room.free)) {
            blocked.push((None, blocker));
            delay = delay.max(Some(blocker.delay));
        }
    }
    Choice { claims, shortage: delay.map(|delay| Shortage { blocked, out_of_service, delay }) }
}

/// Whether the demand could be met on an empty machine with every node in service.
pub fn is_possible(state: &State, demand: &Demand) -> bool {
    let wish = Wish::of(state, demand);
    let offers = wish.pool.iter().filter_map(|&node| {
        let (def, free) = (state.inventory().def(node), state.inventory().capacity(node));
        let least = wish.least(def);
        wish.is_enough(def, free, least, &free).then(|| Offer {
            node,
            preference: Preference::Free,
            least,
            most: wish.units(def, &free),
            free,
        })
    });
    wish.deal(state, &offers.sorted_by_key(|offer| Reverse(offer.most)).collect_vec()).1
}

fn preference(survey: &Survey, node: NodeId, kept: bool, working: bool, shared: bool) -> Preference {
    let (state, reservation) = (&survey.ledger.state, survey.reservation);
    let has_own_job = || state.jobs_on(node).any(|job| runs_in(job, reservation.id));
    let spent = || reservation.has(ReservationFlags::REPLACE) && has_own_job();
    match (kept, working) {
        (true, false) if replaces_nodes(reservation) => Preference::KeptForWant,
        (true, _) if spent() => Preference::KeptForWant,
        (true, _) if has_own_job() => Preference::KeptWithJobs,
        (true, _) => Preference::Kept,
        (false, _) if !working || spent() => Preference::LastResort,
        (false, _) if shared => Preference::Shared,
        (false, _) => Preference::Free,
    }
}

impl Units {
    fn plus(self, other: Units) -> Units {
        Units { cpus: self.cpus.saturating_add(other.cpus), gpus: self.gpus.saturating_add(other.gpus) }
    }

    fn covers(self, other: Units) -> bool {
        self.cpus >= other.cpus && self.gpus >= other.gpus
    }
}

impl<'a> Wish<'a> {
    fn of(state: &State, demand: &'a Demand) -> Wish<'a> {
        let pool = pool(state, demand);
        let named = match &demand.nodes {
            Some(NodeChoice::Named(names)) => names.len(),
            _ => pool.len(),
        };
        let count = demand.node_count.map(|count| count as usize).or((!is_picked(demand)).then_some(named));
        let cores = demand.cores.iter().exactly_one().ok().copied();
        let total = Units {
            cpus: cores.or(demand.total.cpus).unwrap_or(0),
            gpus: demand.total.gpus.as_ref().map_or(0, |gpus| gpus.count),
        };
        let (schedule_memory, whole_cores) = (state.config().agent.schedule_memory, state.config().whole_cores);
        Wish { demand, pool, count, total, schedule_memory, whole_cores }
    }

    fn is_whole(&self) -> bool {
        self.total == Units::default() && self.demand.cores.is_empty() && self.demand.per_node == Default::default()
    }

    fn is_met(&self, nodes: usize, units: Units) -> bool {
        match self.count {
            // Which of several nodes make up the totals best is only known once all have been seen.
            Some(count) => {
                nodes >= count && (self.total == Units::default() || (nodes == count && units.covers(self.total)))
            }
            None => units.covers(self.total),
        }
    }

    /// What a node must give in any case.
    fn least(&self, def: &NodeDef) -> Units {
        let demand = self.demand;
        let own_cores = match &demand.nodes {
            Some(NodeChoice::Named(names)) if demand.cores.len() > 1 => {
                names.iter().position(|name| *name == def.name).map(|position| demand.cores[position])
            }
            _ => None,
        };
        let of_total = |total: u32| if self.count == Some(1) { total } else { total.min(1) };
        let needs_gpus = self.count.is_some() || self.total.cpus == 0;
        let gpus = demand.per_node.gpus.as_ref().map(|gpus| gpus.count);
        Units {
            cpus: own_cores.or(demand.per_node.cpus).unwrap_or(of_total(self.total.cpus).max(1)),
            gpus: gpus.unwrap_or(if needs_gpus { of_total(self.total.gpus) } else { 0 }),
        }
    }

    fn is_enough(&self, def: &NodeDef, capacity: Resources, least: Units, free: &Resources) -> bool {
        if self.is_whole() { *free == capacity } else { self.units(def, free).covers(least) }
    }

    fn cpus_per_unit(&self, def: &NodeDef) -> u32 {
        match self.demand.cores[..] {
            [] if self.demand.counts_cpus() => 1,
            [] => self.grain(def),
            _ => def.threads_per_core.max(1),
        }
    }

    /// Jobs take CPUs in multiples of this, so less would be of no use to them.
    fn grain(&self, def: &NodeDef) -> u32 {
        if self.whole_cores { def.threads_per_core.max(1) } else { 1 }
    }

    fn gpu_slots(&self, def: &NodeDef, free: &Resources) -> [i16; MAX_GPU_KINDS] {
        let wanted = self.demand.total.gpus.as_ref().or(self.demand.per_node.gpus.as_ref());
        let will_do = |slot: usize| {
            wanted.zip(def.gpus.get(slot)).is_some_and(|(wanted, group)| gpu_kind_matches(&wanted.kind, group))
        };
        array::from_fn(|slot| if will_do(slot) { free.gpus[slot].max(0) } else { 0 })
    }

    /// Reserved CPUs come with their share of the node's memory, or outsiders could make them useless.
    fn memory_for(&self, def: &NodeDef, cpus: u32) -> i32 {
        if self.schedule_memory { (u64::from(def.memory_mb) * u64::from(cpus) / u64::from(def.cpus)) as i32 } else { 0 }
    }

    fn units(&self, def: &NodeDef, free: &Resources) -> Units {
        if self.is_whole() {
            return Units::default();
        }
        let cpus = (1..=free.cpus.max(0) as u32)
            .rev()
            .find(|&cpus| cpus.is_multiple_of(self.grain(def)) && self.memory_for(def, cpus) <= free.memory_mb.max(0))
            .unwrap_or(0);
        Units { cpus: cpus / self.cpus_per_unit(def), gpus: self.gpu_slots(def, free).iter().sum::<i16>() as u32 }
    }

    /// The CPUs that a node gives before the rest of the total is shared out. They go where the GPUs are.
    fn first_cpus(&self, offer: &Offer, gpus: u32) -> u32 {
        if !self.demand.counts_cpus() {
            gpus.min(offer.most.cpus)
        } else if self.count.is_some() || self.total.cpus == 0 {
            offer.least.cpus
        } else if self.total.gpus > 0 && gpus > 0 {
            let in_proportion = u64::from(self.total.cpus) * u64::from(gpus) / u64::from(self.total.gpus);
            (in_proportion as u32).clamp(1, offer.most.cpus)
        } else {
            0
        }
    }

    /// Takes the first offers and shares the totals out: evenly over a given number of nodes, or else filling each in
    /// turn. Returns whether that meets the demand.
    fn deal(&self, state: &State, offers: &[Offer]) -> (Vec<Claim>, bool) {
        let offers = &offers[..self.count.unwrap_or(usize::MAX).min(offers.len())];
        let share_out = |total: u32, mut shares: Vec<u32>, part: fn(Units) -> u32| {
            let mut left = total.saturating_sub(shares.iter().sum());
            while left > 0 && shares.iter().zip(offers).any(|(share, offer)| *share < part(offer.most)) {
                for (share, offer) in shares.iter_mut().zip(offers) {
                    let more =
                        (part(offer.most) - *share).min(left).min(if self.count.is_some() { 1 } else { u32::MAX });
                    (*share, left) = (*share + more, left - more);
                }
            }
            (shares, left == 0)
        };
        let each_gives_gpus = self.count.is_some() || self.total.gpus == 0;
        let gpus = offers.iter().map(|offer| if each_gives_gpus { offer.least.gpus } else { 0 }).collect();
        let (gpus, gpus_met) = share_out(self.total.gpus, gpus, |units| units.gpus);
        let cpus = offers.iter().zip(&gpus).map(|(offer, &gpus)| self.first_cpus(offer, gpus)).collect();
        let (cpus, cpus_met) = share_out(self.total.cpus, cpus, |units| units.cpus);
        let parts = offers.iter().zip(cpus.into_iter().zip(gpus));
        let claims = parts.filter(|(_, (cpus, gpus))| {
            self.count.is_some() || (*cpus > 0 && self.total.cpus > 0) || (*gpus > 0 && self.total.gpus > 0)
        });
        let claims = claims.map(|(offer, (cpus, gpus))| {
            let def = state.inventory().def(offer.node);
            let (cpus, mut wanted) = ((cpus * self.cpus_per_unit(def)).next_multiple_of(self.grain(def)), gpus as i16);
            let gpus = self.gpu_slots(def, &offer.free).map(|free| {
                let taken = free.min(wanted);
                wanted -= taken;
                taken
            });
            let part = Resources { cpus: cpus as i32, memory_mb: self.memory_for(def, cpus), gpus };
            Claim { node: offer.node, part: Some(part).filter(|_| !self.is_whole()) }
        });
        (claims.collect(), cpus_met && gpus_met && self.count.is_none_or(|count| offers.len() == count))
    }
}
