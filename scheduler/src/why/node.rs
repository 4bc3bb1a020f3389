//! `berth why node`.

use berth_model::{Archive, Explanation, PrivateData, Refusal, RefusalCode, Subject};
use itertools::Itertools;

use super::{list, name_job, name_reservation, remarks};
use crate::timeline::Schedule;
use crate::{View, access};

pub fn explain(view: &View, archive: &dyn Archive, name: &str) -> Result<Explanation, Refusal> {
    let (state, caller) = (&view.state, &view.caller);
    let node = state.node_named(name).filter(|_| !access::is_private(state, caller, PrivateData::NODES));
    let node = node.ok_or_else(|| RefusalCode::InvalidNode.because(format!("there is no node {name:?}")))?;
    let row = view.node_rows([node.id].into_iter()).remove(0);
    let mut out = Explanation {
        subject: format!("node {name}"),
        history: match access::is_private(state, caller, PrivateData::EVENTS) {
            true => Vec::new(),
            false => remarks(&archive.notes(&Subject::Node(name.into()))?).collect(),
        },
        ..Explanation::default()
    };

    for (outage, word) in [(&node.down, "down"), (&node.drain, "drained")] {
        out.sentences.extend(outage.iter().map(|outage| {
            format!("{name} has been {word} since {}, by {}: {}. `scontrol update NodeName={name} State=RESUME` returns it to service.", state.show(outage.since), outage.by_user, outage.reason)
        }));
    }
    if !row.responding {
        out.sentences.push(format!(
            "The agent of {name} {}, so it takes no jobs.",
            if node.agent.is_some() { "is not connected" } else { "has never connected" }
        ));
    }
    let (completing, running): (Vec<_>, Vec<_>) = state.jobs_on(node.id).partition(|job| job.end.is_some());
    out.blocking_jobs = state
        .jobs_on(node.id)
        .filter(|job| access::may_see_job(state, caller, job))
        .map(|job| job.reference())
        .collect();
    out.sentences.push(match running.is_empty() {
        true => format!("No job is running on {name}."),
        false => format!(
            "{} of the {} CPUs of {name} are taken. It runs {}.",
            row.allocated.cpus,
            node.def.cpus,
            list(running.iter().map(|job| name_job(&view.state, &view.caller, job)).unique())
        ),
    });
    if !completing.is_empty() {
        out.sentences.push(format!(
            "Still completing there: {}.",
            list(completing.iter().map(|job| name_job(&view.state, &view.caller, job)).unique())
        ));
    }

    let occurrences = state.reservations.values().filter_map(|reservation| {
        let claim = reservation.claim_on(node.id)?;
        Some((Schedule::of(reservation, &state.zone).next(view.now)?, reservation, claim))
    });
    let occurrences = occurrences.sorted_by_key(|(window, ..)| *window).collect_vec();
    let active = occurrences.iter().take_while(|(window, ..)| window.start <= view.now).count();
    for (window, reservation, claim) in occurrences.into_iter().take(active + 1) {
        let part = claim.part.map_or("It is".into(), |part| {
            format!("{} of its CPUs and {} of its GPUs are", part.cpus, part.gpu_count())
        });
        let only = if view.now < window.start { "; other jobs must end before then" } else { "" };
        out.sentences.push(format!(
            "{part} held by {} from {} to {}{only}.",
            name_reservation(state, caller, reservation),
            state.show(window.start),
            state.show(window.end)
        ));
        out.blocking_reservations
            .extend(access::may_see_reservation(state, caller, reservation).then(|| reservation.name.clone()));
    }

    let planned = view.verdicts.iter().filter_map(|(id, verdict)| {
        Some((verdict.placement.as_ref().filter(|placement| placement.nodes().contains(&node.id))?.start(), *id))
    });
    if let Some((at, job)) = planned.min().and_then(|(at, id)| Some((at, state.job(id)?))) {
        out.sentences.push(format!(
            "The next planned start there is {} at {}; a job that would delay it cannot start.",
            name_job(&view.state, &view.caller, job),
            state.show(at)
        ));
    }
    let states = [
        (node.down.is_some(), "DOWN"),
        (node.drain.is_some(), "DRAIN"),
        (!row.responding, "NOT_RESPONDING"),
        (row.maintenance, "MAINTENANCE"),
        (row.reserved, "RESERVED"),
        (row.running, "ALLOCATED"),
        (row.completing, "COMPLETING"),
    ];
    out.state = states.into_iter().find(|(applies, _)| *applies).map_or("IDLE", |(_, word)| word).into();
    Ok(out)
}
