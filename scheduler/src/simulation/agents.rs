//! Modelled agents: each attempt goes through prolog, script and epilog in the times that it was given.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use berth_model::{
    AgentInfo, AttemptId, Exit, Finish, JobId, Limits, Node, NodeId, NodeSet, Order, Outcome, Registration, Report,
    Span, SpoolId, Time,
};
use rustc_hash::FxHashMap;

use crate::alarms::Alarms;

const SIGTERM: u8 = 15;

/// What a job does once it runs.
#[derive(Clone, Copy, Debug)]
pub struct Script {
    pub runs_for: Span,
    pub exit_code: u8,
}

#[derive(Default)]
pub struct Agents {
    /// By the id that the submission got. A job that is not here runs until it is stopped.
    pub scripts: FxHashMap<JobId, Script>,
    pub prolog_time: Span,
    pub epilog_time: Span,
    /// The nodes whose epilog fails.
    pub failing_epilogs: NodeSet,
    attempts: BTreeMap<(NodeId, AttemptId), Attempt>,
    alarms: Alarms<(NodeId, AttemptId)>,
    unreported: BTreeSet<(NodeId, AttemptId)>,
    cut_off: NodeSet,
}

struct Attempt {
    report: Report,
    /// `None` on the nodes that do not run it.
    script: Option<Script>,
    time_limit: Span,
    cutoff: Time,
}

impl Agents {
    pub fn next_event(&self) -> Time {
        self.alarms.next()
    }

    pub fn is_reachable(&self, node: NodeId) -> bool {
        !self.cut_off.contains(node)
    }

    pub fn connect(&mut self, node: &Node, now: Time) -> Registration {
        self.cut_off.remove(node.id);
        self.advance(now);
        let spool = (node.id, AttemptId { job: JobId(0), number: 0 })
            ..=(node.id, AttemptId { job: JobId(u64::MAX), number: 0 });
        let info = AgentInfo::simulated(SpoolId(uuid::Uuid::from_u128(node.id.0.into())), node.def.name.clone());
        let reports = self.attempts.range(spool).map(|(_, attempt)| Report { sent: now, ..attempt.report.clone() });
        Registration { detected: node.def.clone(), info, reports: reports.collect() }
    }

    /// The node's jobs go on, but it neither hears nor reports.
    pub fn disconnect(&mut self, node: NodeId) {
        self.cut_off.insert(node);
    }

    pub fn obey(&mut self, node: NodeId, order: Order, now: Time) {
        if self.cut_off.contains(node) {
            return;
        }
        let idle = |attempt| Attempt {
            report: Report::new(attempt, now),
            script: None,
            time_limit: Span::UNLIMITED,
            cutoff: Time::NEVER,
        };
        let key = match order {
            Order::Launch(launch) => {
                let endless = Script { runs_for: Span::UNLIMITED, exit_code: 0 };
                let script = (launch.position == 0)
                    .then(|| self.scripts.get(&launch.job.submission_id()).copied().unwrap_or(endless));
                let key = (node, launch.attempt);
                self.attempts
                    .entry(key)
                    .or_insert_with(|| Attempt { script, ..idle(launch.attempt) })
                    .limit(launch.limits, now);
                key
            }
            Order::Limit { attempt, limits } => {
                self.attempts.get_mut(&(node, attempt)).into_iter().for_each(|attempt| attempt.limit(limits, now));
                (node, attempt)
            }
            Order::Terminate { attempt, .. } => {
                let attempt_here = self.attempts.entry((node, attempt)).or_insert_with(|| idle(attempt));
                let killed =
                    Finish::Ran { outcome: Outcome::Failed, exit: Exit { code: 0, signal: SIGTERM }, detail: None };
                attempt_here.report.ended.get_or_insert((now, killed));
                self.unreported.insert((node, attempt));
                (node, attempt)
            }
            Order::Forget(attempt) => {
                self.attempts.remove(&(node, attempt));
                return;
            }
            Order::Signal { .. } => return,
        };
        self.step(key, now);
    }

    /// What the connected agents have to tell by now.
    pub fn reports(&mut self, now: Time) -> Vec<(NodeId, Report)> {
        self.advance(now);
        let keys = mem::take(&mut self.unreported).into_iter().filter(|(node, _)| !self.cut_off.contains(*node));
        keys.filter_map(|key| Some((key.0, Report { sent: now, ..self.attempts.get(&key)?.report.clone() }))).collect()
    }

    fn advance(&mut self, now: Time) {
        while let Some(key) = self.alarms.pop_due(now) {
            self.step(key, now);
        }
    }

    /// Takes an attempt through every stage whose time has come.
    fn step(&mut self, key: (NodeId, AttemptId), now: Time) {
        let Some(Attempt { report, script, time_limit, cutoff }) = self.attempts.get_mut(&key) else { return };
        let next = loop {
            let at = match (report.started, &report.ended) {
                _ if report.released.is_some() => break Time::NEVER,
                (_, Some((ended, _))) if report.epilog_started.is_none() && self.epilog_time > Span::ZERO => *ended,
                (_, Some((ended, _))) => *ended + self.epilog_time,
                (None, None) => report.launched + self.prolog_time,
                (Some(started), None) => script.map_or(Time::NEVER, |script| {
                    (started + script.runs_for.min(*time_limit)).min(*cutoff).max(started)
                }),
            };
            if now < at {
                break at;
            }
            self.unreported.insert(key);
            match (report.started, &report.ended, *script) {
                (_, Some(_), _) if report.epilog_started.is_none() && self.epilog_time > Span::ZERO => {
                    report.epilog_started = Some(at)
                }
                (_, Some(_), _) => {
                    report.released = Some(at);
                    report.node_fault = self.failing_epilogs.contains(key.0).then(|| "Epilog failed".into());
                }
                (Some(started), None, Some(script)) => {
                    let (outcome, exit) = match script.exit_code {
                        _ if at < started + script.runs_for => (Outcome::Timeout, Exit { code: 0, signal: SIGTERM }),
                        code => {
                            (if code == 0 { Outcome::Completed } else { Outcome::Failed }, Exit { code, signal: 0 })
                        }
                    };
                    report.ended = Some((at, Finish::Ran { outcome, exit, detail: None }));
                }
                _ => report.started = Some(at),
            }
        };
        self.alarms.set(key, next);
    }
}

impl Attempt {
    fn limit(&mut self, limits: Limits, now: Time) {
        (self.time_limit, self.cutoff) = (limits.time_limit, now + limits.cutoff_in);
    }
}
