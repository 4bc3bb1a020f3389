//! `berth why job`.

use std::sync::Arc;

use berth_model::text::time::duration;
use berth_model::{
    Archive, Condition, End, Explanation, Hold, Job, JobRef, JobState, NodeId, Outcome, Reason, Refusal, Run,
    SharePhase, Span, Subject, Time,
};
use itertools::Itertools;

use super::diagnosis::name_occurrences;
use super::{Diagnosis, list, name_job, remarks};
use crate::placement::{Obstacle, Placement, describe_misfit, requested_limit, uncut_limit};
use crate::planner::Rank;
use crate::policy::limits;
use crate::timeline::Schedule;
use crate::{View, access};

struct Writer<'a> {
    view: &'a View,
    job: &'a Job,
    out: Explanation,
}

pub fn explain(view: &View, archive: &dyn Archive, reference: &JobRef) -> Result<Explanation, Refusal> {
    let records = view.records_of(reference, archive)?;
    let interest = |job: &&Arc<Job>| {
        (!job.is_pending(), job.is_finished(), job.end.as_ref().is_some_and(|end| end.outcome == Outcome::Completed))
    };
    let job = records.iter().min_by_key(interest).expect("there is at least one record");
    let row = view.row(job.clone());
    let out = Explanation {
        subject: format!("job {}", job.reference()),
        state: row.state.to_string(),
        reason: Some(row.reason.to_string()),
        expected_start: row.planned.map(|planned| planned.at),
        trace_id: job.trace.map(|trace| trace.trace_id_hex()),
        history: history(view, job, archive)?,
        ..Explanation::default()
    };
    let mut writer = Writer { view, job, out };
    if records.len() > 1 {
        let counts = records.iter().map(|job| (view.state.state_of(job), job.task_count())).into_grouping_map().sum();
        writer.say(format!(
            "The array's tasks are {}.",
            counts.into_iter().sorted().map(|(state, count)| format!("{count} {state}")).join(", ")
        ));
    }
    match (job.run.as_deref(), job.end.as_deref()) {
        (None, None) => writer.pending(row.reason),
        (Some(run), None) => writer.running(run, row.state),
        (_, Some(end)) => writer.ended(end),
    }
    Ok(writer.out)
}

fn history(view: &View, job: &Job, archive: &dyn Archive) -> Result<Vec<(Time, String)>, Refusal> {
    let mut events = vec![(job.submitted, format!("submitted by {} from {}", job.owner.user, job.spec.submit_host))];
    events.extend(remarks(&archive.notes(&Subject::Job(job.id))?));
    if let Some(run) = &job.run {
        let inside = run.reservation.as_ref().map(|(_, name)| format!(", in reservation {name:?}")).unwrap_or_default();
        events.push((
            run.placed,
            format!("placed on {}{inside}", view.state.host_list(run.shares.iter().map(|share| share.node))),
        ));
        let times =
            [(run.prolog_started, "prolog started"), (run.started, "started"), (run.epilog_started, "epilog started")];
        events.extend(times.into_iter().filter_map(|(at, words)| Some((at?, words.into()))));
    }
    events.extend(job.end.iter().map(|end| (end.at, format!("ended as {}", end.outcome.state()))));
    events.extend(job.run.as_ref().and_then(|run| run.released).map(|at| (at, "its nodes came free".into())));
    events.sort_by_key(|(at, _)| *at);
    Ok(events)
}

impl Writer<'_> {
    fn say(&mut self, sentence: String) {
        self.out.sentences.push(sentence);
    }

    fn show(&self, time: Time) -> String {
        self.view.state.show(time)
    }

    fn pending(&mut self, reason: Reason) {
        let (job, id) = (self.job, self.job.reference());
        let release = format!("`scontrol release {id}`");
        let sentence = match (&job.hold, reason) {
            (Some(Hold::User), _) => format!("Job {id} is held; {release} lets it run."),
            (Some(Hold::Admin), _) => format!("Job {id} is held by an operator, who can let it run with {release}."),
            (Some(Hold::Restored), _) => format!(
                "Job {id} came back from a backup and may have run since; an operator can let it run with {release}."
            ),
            (Some(Hold::TooManyRequeues), _) => {
                format!("Job {id} is held after {} requeues; {release} lets it try again.", job.restarts)
            }
            (Some(Hold::ReservationDeleted(name)), _) => format!(
                "Job {id} is held because its reservation {name:?} ended before it could start; {release} lets it run as an ordinary job."
            ),
            (None, Reason::Dependency | Reason::DependencyNeverSatisfied) => return self.dependency(reason),
            (None, Reason::BeginTime) => format!(
                "Job {id} may not begin before {}; `scontrol update job {id} StartTime=now` lifts that.",
                self.show(job.begin)
            ),
            (None, Reason::JobArrayTaskLimit) => {
                let running = self.view.state.running_tasks(job.submission_id());
                format!(
                    "Job {id} waits because its array runs {running} tasks, which is its limit; `scontrol update job {} ArrayTaskThrottle=N` raises that.",
                    job.submission_id()
                )
            }
            (None, Reason::Limit(_)) => {
                let cause = limits::explain(&self.view.state, job, reason).unwrap_or_else(|| reason.to_string());
                format!("Job {id} is held by a limit: {cause}.")
            }
            (None, _) => {
                return self
                    .view
                    .diagnosis
                    .iter()
                    .filter(|diagnosis| diagnosis.job == job.id)
                    .for_each(|diagnosis| self.queued(diagnosis, reason));
            }
        };
        self.say(sentence);
    }

    fn dependency(&mut self, reason: Reason) {
        let (state, job, id) = (&self.view.state, self.job, self.job.reference());
        for condition in &job.dependency.conditions {
            match condition {
                Condition::Job { failed: false, .. } | Condition::Singleton if reason != Reason::Dependency => {}
                Condition::Job { job, .. } => self.out.blocking_jobs.push(job.clone()),
                Condition::Singleton => self.out.blocking_jobs.extend(
                    state.namesakes(job).filter(|other| other.id != job.id).take(1).map(|other| other.reference()),
                ),
            }
        }
        let jobs = list(self.out.blocking_jobs.iter().map(|job| format!("job {job}")));
        let fate =
            if reason == Reason::Dependency { "waits for" } else { "can never start, because of how these ended:" };
        self.say(format!("Job {id} {fate} {jobs} (its dependency is {}).", job.dependency));
        self.say(format!("`scontrol update job {id} Dependency=` lets it run regardless."));
    }

    fn queued(&mut self, diagnosis: &Diagnosis, reason: Reason) {
        let (view, job, id) = (self.view, self.job, self.job.reference());
        let planned = view.verdicts.get(&job.id).and_then(|verdict| verdict.placement.as_deref());
        let placement = planned.or(diagnosis.placement.as_ref());
        let reservations = name_occurrences(&view.state, &view.caller, &diagnosis.reservations);
        let visible = diagnosis
            .reservations
            .iter()
            .map(|(id, _)| &view.state.reservations[id])
            .filter(|other| access::may_see_reservation(&view.state, &view.caller, other));
        self.out.blocking_reservations = visible.map(|other| other.name.clone()).unique().collect();
        let limit = match requested_limit(&view.state, job) {
            Span::UNLIMITED => "no time limit".into(),
            limit => format!("a time limit of {}", duration(limit)),
        };

        let cause = match &diagnosis.obstacle {
            _ if placement.is_some_and(|placement| placement.waits_until.is_some()) => {
                "waits, as CompleteWait allows, for completing jobs to leave a magnetic reservation".into()
            }
            Obstacle::Reserved { .. } => format!("has {limit}, and would run into {reservations}"),
            Obstacle::Busy => self.busy(placement, reason),
            Obstacle::Licenses => {
                let holders = job
                    .spec
                    .shape
                    .licenses
                    .iter()
                    .flat_map(|license| view.state.license_holders(&license.name))
                    .map(|(holder, _)| &**holder);
                let holders = self.blame(holders.unique_by(|holder| holder.id).collect());
                format!(
                    "waits for the licences {}{}",
                    job.spec.shape.licenses.iter().join(","),
                    if holders.is_empty() { String::new() } else { format!(", which are used by {holders}") }
                )
            }
            Obstacle::NotOpen => self.not_open(),
            Obstacle::NodesOut => self.nodes_out(),
            Obstacle::Impossible => {
                format!("cannot run on the cluster as it is now: {}", describe_misfit(&view.state, job))
            }
            Obstacle::Rule(reason) => self.rule(*reason, &limit),
        };
        self.say(format!("Job {id} {cause}."));
        if !reservations.is_empty() && !matches!(diagnosis.obstacle, Obstacle::Reserved { .. }) {
            self.say(format!("With {limit}, it cannot use what is free now, because of {reservations}."));
        }
        self.out.expected_start = placement.map(|placement| placement.start().max(view.now));
        self.say(match placement {
            Some(placement) => format!(
                "It is expected to start at {} on {}.",
                self.show(placement.start().max(view.now)),
                view.state.host_list(placement.nodes())
            ),
            None => "No start can be planned for it as things stand.".into(),
        });
        self.out.limit_to_start_now = diagnosis.limit_to_start_now;
        if let Some(limit) = diagnosis.limit_to_start_now.map(duration) {
            self.say(format!(
                "With a time limit of {limit} or less it would start now: `scontrol update job {id} TimeLimit={limit}`."
            ));
        } else if placement.is_some() {
            self.say("A shorter time limit would not start it now.".into());
        }
    }

    fn blame(&mut self, jobs: Vec<&Job>) -> String {
        let visible = jobs.iter().filter(|job| access::may_see_job(&self.view.state, &self.view.caller, job));
        self.out.blocking_jobs.extend(visible.map(|job| job.reference()));
        list(jobs.into_iter().map(|job| name_job(&self.view.state, &self.view.caller, job)).unique())
    }

    fn busy(&mut self, placement: Option<&Placement>, reason: Reason) -> String {
        let (view, state) = (self.view, &self.view.state);
        let Some(placement) = placement else { return "waits for nodes that other jobs have".into() };
        self.out.blocking_nodes = placement.nodes().map(|node| state.node(node).def.name.clone()).collect();
        let running = placement.nodes().flat_map(|node| state.jobs_on(node)).map(|job| &**job).unique_by(|job| job.id);
        let running = self.blame(running.collect());
        let (nodes, rank): (berth_model::NodeSet, _) = (placement.nodes().collect(), Rank::of(state, self.job));
        let ahead = view.verdicts.iter().filter(|(_, verdict)| {
            verdict.placement.as_ref().is_some_and(|other| {
                other.start() < placement.start() && other.nodes().any(|node| nodes.contains(node))
            })
        });
        let ahead = ahead
            .filter_map(|(id, _)| state.job(*id))
            .map(|job| (Rank::of(state, job), &**job))
            .filter(|(other, _)| *other < rank);
        let ahead = self.blame(ahead.sorted_unstable_by_key(|(rank, _)| *rank).map(|(_, job)| job).collect());
        let silent = state.host_list(placement.nodes().filter(|&node| !view.connected.contains(node)));
        let causes = [
            (running, "its nodes are used by"),
            (ahead, "ahead of it in the queue and planned there first:"),
            (silent, "no agent is connected on"),
        ];
        let causes = causes
            .iter()
            .filter(|(what, _)| !what.is_empty())
            .map(|(what, words)| format!("{words} {what}"))
            .join("; ");
        let waits = if reason == Reason::Priority { "waits for its turn" } else { "waits for resources" };
        if causes.is_empty() { waits.into() } else { format!("{waits}: {causes}") }
    }

    fn not_open(&mut self) -> String {
        let (state, now) = (&self.view.state, self.view.now);
        self.out.blocking_reservations.clone_from(&self.job.spec.reservations);
        let mut reservations =
            self.job.spec.reservations.iter().filter_map(|name| state.reservation_named(name)).filter_map(
                |reservation| {
                    let window = Schedule::of(reservation, &state.zone).next(now)?;
                    Some(match window.contains(now) {
                        true => format!(
                            "a later occurrence of reservation {:?}, as only {} is left of this one",
                            reservation.name,
                            duration(window.end - now)
                        ),
                        false => {
                            format!("reservation {:?}, which starts at {}", reservation.name, self.show(window.start))
                        }
                    })
                },
            );
        Some(reservations.join(", or "))
            .filter(|text| !text.is_empty())
            .map_or("waits for a reservation that admits it".into(), |text| format!("waits for {text}"))
    }

    fn nodes_out(&mut self) -> String {
        let (state, spec) = (&self.view.state, &self.job.spec);
        let wanted = |node: &NodeId| spec.partitions.iter().any(|name| state.inventory().in_partition(name, *node));
        let out: Vec<NodeId> =
            state.inventory().present.iter().filter(|node| !state.in_service.contains(*node)).filter(wanted).collect();
        self.out.blocking_nodes = out.iter().map(|&node| state.node(node).def.name.clone()).collect();
        let causes = out.iter().map(|&node| state.node(node)).map(|node| {
            format!(
                "{} ({})",
                node.def.name,
                node.outage().map_or("its agent has never connected", |outage| &outage.reason)
            )
        });
        format!("needs nodes that are out of service: {}", list(causes))
    }

    fn rule(&mut self, reason: Reason, limit: &str) -> String {
        let (spec, id) = (&self.job.spec, self.job.reference());
        let (partition, reservation) = (spec.partitions.join(","), spec.reservations.join(","));
        self.out.blocking_reservations.clone_from(&spec.reservations);
        match reason {
            Reason::PartitionDown | Reason::PartitionInactive => {
                format!("waits for partition {partition} to be up again")
            }
            Reason::PartitionTimeLimit => {
                format!("has {limit}, which is more than the MaxTime of partition {partition}")
            }
            Reason::PartitionNodeLimit => {
                format!("asks for a number of nodes outside the MinNodes and MaxNodes of partition {partition}")
            }
            Reason::ReservationTimeLimit => format!(
                "has {limit}, and no longer fits in what is left of reservation {reservation:?}; `scontrol update job {id} Reservation=` makes it an ordinary job"
            ),
            Reason::Reservation if reservation.is_empty() => {
                format!("is in partition {partition}, which has ReqResv=YES, and no reservation admits it")
            }
            Reason::Reservation => format!("is no longer admitted by reservation {reservation:?}"),
            other => format!("waits with the reason {other}"),
        }
    }

    fn running(&mut self, run: &Run, shown: JobState) {
        let (state, id) = (&self.view.state, self.job.reference());
        let nodes = state.host_list(self.job.shown_nodes());
        let inside = run.reservation.as_ref().map(|(_, name)| format!(", in reservation {name:?}")).unwrap_or_default();
        if shown == JobState::Configuring {
            let own_epilogs = run
                .shares
                .iter()
                .flat_map(|share| state.jobs_on(share.node))
                .filter(|other| other.end.is_some() && other.owner.uid == self.job.owner.uid);
            let earlier = self.blame(own_epilogs.map(|other| &**other).unique_by(|other| other.id).collect());
            let waits_for = if earlier.is_empty() {
                "the prolog".into()
            } else {
                format!("the epilog of {earlier} (EpilogBlocks), and then for the prolog")
            };
            return self.say(format!("Job {id} is placed on {nodes}{inside}, and its launch waits for {waits_for}."));
        }
        self.say(format!("Job {id} has been running on {nodes} since {}{inside}.", self.show(run.start())));
        if let Some(preemption) = run.preemption {
            let fate = if preemption.requeue { "requeued" } else { "cancelled" };
            self.say(format!("It is being preempted, and will be {fate} at {}.", self.show(preemption.at)));
        } else if run.expected_end() != Time::NEVER {
            self.say(format!("Its time runs out at {}.", self.show(run.expected_end())));
        }
        self.cut(run);
    }

    fn cut(&mut self, run: &Run) {
        if run.time_limit < uncut_limit(&self.view.state, self.job, run) {
            let cause = match &run.reservation {
                Some((_, name)) if run.placed + run.time_limit >= run.cutoff => {
                    format!("to the end of reservation {name:?}")
                }
                _ => "as --time-min or --deadline allows, so that it could start sooner".into(),
            };
            self.say(format!("Its time limit was cut to {}, {cause}.", duration(run.time_limit)));
        }
    }

    fn ended(&mut self, end: &End) {
        let (state, job, id) = (&self.view.state, self.job, self.job.reference());
        let how = match end.outcome {
            Outcome::Completed => "completed".into(),
            Outcome::Failed if end.exit.signal != 0 => format!("was killed by signal {}", end.exit.signal),
            Outcome::Failed => format!("failed with exit code {}", end.exit.code),
            Outcome::LaunchFailed => "could not be started".into(),
            Outcome::Cancelled { .. } | Outcome::DependencyFailed if !end.requeue => "was cancelled".into(),
            Outcome::Cancelled { .. } | Outcome::DependencyFailed | Outcome::NodeFailed => "was stopped".into(),
            Outcome::Timeout => "reached its time limit".into(),
            Outcome::OutOfMemory => "ran out of memory".into(),
            Outcome::Deadline => "was removed".into(),
            Outcome::Preempted => "was preempted".into(),
        };
        self.say(format!(
            "Job {id} {how} at {}{}.",
            self.show(end.at),
            end.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
        ));
        job.run.iter().filter(|_| end.outcome == Outcome::Timeout).for_each(|run| self.cut(run));
        if let Some(run) = job.live_run() {
            self.out.blocking_nodes = job.shown_nodes().map(|node| state.node(node).def.name.clone()).collect();
            let waits_for = if run.held_shares().any(|share| share.phase == SharePhase::Epilog) {
                "its epilog"
            } else {
                "its processes to end"
            };
            let then = if end.requeue { ", and then returns to the queue" } else { "" };
            self.say(format!(
                "It still holds its part of {}, where it waits for {waits_for}{then}.",
                state.host_list(job.shown_nodes())
            ));
        }
    }
}
