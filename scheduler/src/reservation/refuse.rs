//! Looking for a later start, and the words for a reservation that cannot have what it asks for.

use berth_model::{Claim, NodeChoice, Refusal, RefusalCode, Reservation, Span, Time, Totals};

use super::choose::{self, Shortage};
use super::conflict::{Holder, Survey};
use super::timing;
use crate::ledger::Ledger;

/// How many claims and jobs may be looked at: for `StartTime=earliest`, and for the hint in a refusal.
pub const SEARCH_BUDGET: u64 = 20_000_000;
const HINT_BUDGET: u64 = 40_000;
const WORK_PER_TRY: u64 = 50;

/// The reservation's claims, if it can have them as it stands.
pub fn claims(ledger: &Ledger, reservation: &Reservation) -> Result<Vec<Claim>, Shortage> {
    let choice = choose::choose(&Survey::new(ledger, reservation));
    choice.shortage.map_or(Ok(choice.claims), Err)
}

/// The reservation moved to the first later start at which it fits, with its claims.
pub fn postponed(ledger: &Ledger, reservation: &Reservation, mut delay: Span, mut budget: u64) -> Option<Reservation> {
    let mut moved = reservation.clone();
    loop {
        timing::postpone(&mut moved, delay, ledger)?;
        let survey = Survey::new(ledger, &moved);
        let choice = choose::choose(&survey);
        budget = budget.saturating_sub(survey.work.get() + WORK_PER_TRY);
        match choice.shortage {
            None => return Some(Reservation { claims: choice.claims, ..moved }),
            Some(_) if budget == 0 => return None,
            Some(shortage) => delay = shortage.delay,
        }
    }
}

/// `searched` is whether later starts have been tried already.
pub fn refusal(ledger: &Ledger, reservation: &Reservation, shortage: &Shortage, searched: bool) -> Refusal {
    let state = &ledger.state;
    let first = shortage
        .blocked
        .iter()
        .map(|(_, blocker)| blocker)
        .min_by_key(|blocker| (matches!(blocker.holder, Holder::Job(_)), blocker.at));
    let (Some(first), true) =
        (first, shortage.delay != Span::UNLIMITED || choose::is_possible(state, &reservation.demand))
    else {
        return RefusalCode::NoSuchConfiguration.because(too_few(ledger, reservation, shortage));
    };
    let same_holder = shortage.blocked.iter().filter(|(_, blocker)| blocker.holder == first.holder);
    let mut nodes: Vec<_> = same_holder.filter_map(|(node, _)| *node).collect();
    nodes.sort_unstable();
    let what = if nodes.is_empty() { "the licences".into() } else { state.host_list(nodes) };
    let (code, mut detail) = match first.holder {
        Holder::Reservation(id) => {
            let name = &state.reservations[&id].name;
            (RefusalCode::ReservationOverlap, format!("reservation {name:?} has {what} at {}", state.show(first.at)))
        }
        Holder::Job(id) => {
            let job = &state.jobs[&id];
            let until = match job.live_run().map(|run| run.expected_end()) {
                Some(end) if end != Time::NEVER => format!("until {}", state.show(end)),
                _ => "with no time limit".into(),
            };
            (
                RefusalCode::NodesBusy,
                format!("job {} has {what} {until} (Flags=IGNORE_JOBS would reserve regardless)", job.reference()),
            )
        }
    };
    if choose::is_picked(&reservation.demand) {
        detail += ", and too few others are free";
    }
    if !shortage.out_of_service.is_empty() {
        detail += &format!("; out of service: {}", state.host_list(shortage.out_of_service.iter().copied()));
    }
    if searched {
        detail += "; no later window that fits was found";
    } else if !state.occurrences.contains_key(&reservation.id) && shortage.delay != Span::UNLIMITED {
        detail += &match postponed(ledger, reservation, shortage.delay, HINT_BUDGET)
            .and_then(|later| timing::next_window(&later, ledger))
        {
            Some(window) => {
                format!("; the first window that fits is {} to {}", state.show(window.start), state.show(window.end))
            }
            None => "; StartTime=earliest searches further for a window that fits".into(),
        };
    }
    code.because(detail)
}

fn too_few(ledger: &Ledger, reservation: &Reservation, shortage: &Shortage) -> String {
    let (state, demand) = (&ledger.state, &reservation.demand);
    if !shortage.out_of_service.is_empty() && choose::is_possible(state, demand) {
        return format!(
            "too few nodes are in service: {} drained or down",
            state.host_list(shortage.out_of_service.iter().copied())
        );
    }
    let pool = choose::pool(state, demand);
    let place = match (&demand.nodes, &demand.partition) {
        (Some(NodeChoice::Named(_)), _) => "the list of nodes".into(),
        (_, Some(partition)) => format!("partition {partition:?}"),
        _ => "the cluster".into(),
    };
    let features = if demand.features.is_some() { " with those features" } else { "" };
    match demand.node_count.filter(|&count| count as usize > pool.len()) {
        Some(count) => format!("it asks for {count} nodes, and {place} has {}{features}", pool.len()),
        None => {
            let all = Totals::of(pool.iter().map(|&node| state.inventory().capacity(node)));
            format!(
                "the CPUs or GPUs that it asks for are more than its nodes can give: {place} has {} nodes{features}, with {} CPUs and {} GPUs in all",
                all.nodes, all.cpus, all.gpus
            )
        }
    }
}
