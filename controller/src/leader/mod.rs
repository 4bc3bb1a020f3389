//! The leader actor: decide, record, act.
//!
//! Inputs are decided as they come, against a working state that includes all that is not committed yet. What they
//! give gathers in a [`Round`]. One round at a time is recorded, as one log entry, and nothing of it leaves before that.

mod awaited;
mod gathering;
mod handle;
mod refusals;
mod round;
mod sessions;

pub use handle::{Handle, Seat};
pub use sessions::Outgoing;

use std::{
    collections::VecDeque,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, ActorFutureExt, Addr, ArbiterHandle, AsyncContext, Context, SpawnHandle, fut};
use berth_model::{Batch, Identity, Lineage, Query, Refusal, Reply, Request, Time};
use berth_protocol::telemetry;
use berth_raft_store::Command;
use berth_scheduler::{Core, Effect, View};
use tokio::{
    runtime,
    sync::{oneshot, watch},
};

use self::{awaited::Awaited, gathering::Gathering, refusals::Refusals, round::Round, sessions::Sessions};
use crate::{
    chronicle::{Chronicle, Committed, Passes},
    clocks::TOLERANCE,
    programs::Programs,
    replica::{Fence, Replica},
    submit_hook::Detour,
};

/// Requests beyond this wait for the next round, so that an entry stays small enough to replicate promptly.
const ROUND_BYTES: usize = 8 << 20;
/// Rounds gather for this long, so that the chronicle's thread is not woken for each.
const CHRONICLE_DELAY: Duration = Duration::from_millis(20);
const HAND_OVER_INTERVAL: Duration = Duration::from_secs(3);
const STANDSTILL_INTERVAL: Duration = Duration::from_secs(60);

pub struct Leader {
    core: Core,
    replica: Arc<Replica>,
    raft_runtime: runtime::Handle,
    fence: Fence,
    chronicle: Addr<Chronicle>,
    untold: Vec<Committed>,
    programs: Programs,
    sessions: Sessions,
    awaited: Awaited,
    refusals: Refusals,
    round: Round,
    gathering: Gathering,
    gathering_alarm: Option<SpawnHandle>,
    backlog: VecDeque<Write>,
    reads: Vec<Read>,
    /// Something was decided since the last passes.
    passes_due: bool,
    /// A round is being recorded, or is about to be closed.
    busy: bool,
    alarm: Option<(Time, SpawnHandle)>,
    last_hand_over: Option<Instant>,
    /// When it last logged that time stands still.
    last_standstill: Option<Instant>,
    /// Dropped with the actor.
    alive: watch::Sender<()>,
}

struct Write {
    /// Present until `JobSubmitProgram` has seen the request.
    detour: Option<oneshot::Sender<Box<Detour>>>,
    request: Request,
    bytes: usize,
    reply: oneshot::Sender<Result<Reply, Refusal>>,
}

struct Read {
    caller: Identity,
    query: Query,
    reply: oneshot::Sender<Sight>,
}

/// A query's snapshot, all of which is committed.
pub struct Sight {
    pub view: View,
    /// For [`Query::Await`]: closes when the job changes.
    pub changed: Option<watch::Receiver<()>>,
}

impl Actor for Leader {
    type Context = Context<Leader>;

    fn started(&mut self, context: &mut Context<Leader>) {
        self.wake(context);
    }

    fn stopped(&mut self, _: &mut Context<Leader>) {
        self.tell_chronicle();
    }
}

impl Leader {
    pub fn new(
        mut core: Core,
        replica: Arc<Replica>,
        fence: Fence,
        lineage: Lineage,
        chronicle: Addr<Chronicle>,
        programs: Programs,
    ) -> Leader {
        if telemetry::exports_spans() {
            core.watch_reasons();
        }
        Leader {
            core,
            replica,
            raft_runtime: runtime::Handle::current(),
            fence,
            chronicle,
            untold: Vec::new(),
            programs,
            sessions: Sessions::new(lineage, *fence),
            awaited: Awaited::default(),
            refusals: Refusals::default(),
            round: Round::default(),
            gathering: Gathering::after_commit(0, Instant::now()),
            gathering_alarm: None,
            backlog: VecDeque::new(),
            reads: Vec::new(),
            passes_due: true,
            busy: false,
            alarm: None,
            last_hand_over: None,
            last_standstill: None,
            alive: watch::Sender::new(()),
        }
    }

    pub fn start_on(self, thread: &ArbiterHandle) -> Handle {
        let alive = self.alive.subscribe();
        Handle::new(Leader::start_in_arbiter(thread, |_| self), alive)
    }

    /// This host's clock, unless the majority's is far from it. Then theirs is used until one of them has taken over.
    fn now(&mut self) -> Time {
        let (own, logged) = (berth_protocol::now(), self.core.state().clock());
        let Some(better) = self.replica.network.clocks.overrule(own, logged) else {
            if logged > own + TOLERANCE && self.last_standstill.is_none_or(|last| last.elapsed() > STANDSTILL_INTERVAL)
            {
                self.last_standstill = Some(Instant::now());
                tracing::error!(
                    logged = %logged.timestamp(),
                    "the log is ahead of this host's clock, so the cluster's time stands still until the clock gets there"
                );
            }
            return own.max(logged);
        };
        if self.last_hand_over.is_none_or(|last| last.elapsed() > HAND_OVER_INTERVAL) {
            self.last_hand_over = Some(Instant::now());
            tracing::warn!(majority = %better.reads.timestamp(), "this host's clock is far from the majority's");
            let replica = self.replica.clone();
            self.raft_runtime.spawn(async move { replica.hand_over(better.member).await });
        }
        better.reads.max(logged)
    }

    /// The time for a decision, after which the passes must run.
    fn begin_decision(&mut self) -> Time {
        self.passes_due = true;
        self.now()
    }

    fn decide_writes(&mut self) {
        while self.round.bytes < ROUND_BYTES
            && let Some(Write { request, bytes, reply, detour }) = self.backlog.pop_front()
        {
            if let Some(detour) = detour.filter(|_| Detour::is_needed(self.core.state(), &request)) {
                detour.send(Detour::new(self.core.state(), request)).ok();
                continue;
            }
            let now = self.begin_decision();
            self.round.bytes += bytes;
            let outcome = self.refusals.uphold(&request, || self.core.execute(now, &request, &self.replica.store));
            self.round.replies.push((reply, outcome));
        }
    }

    /// Closes the round once the mailbox is empty, unless one is being recorded.
    fn wake(&mut self, context: &mut Context<Leader>) {
        if !mem::replace(&mut self.busy, true) {
            context.spawn(fut::ready(()).map(|(), leader: &mut Leader, context| leader.close_round(context)));
        }
    }

    fn close_round(&mut self, context: &mut Context<Leader>) {
        self.decide_writes();
        if self.is_gathering(context) {
            self.busy = false;
            return;
        }
        let now = self.now();
        let due = mem::take(&mut self.passes_due) || self.core.next_deadline().is_some_and(|deadline| deadline <= now);
        let passes = due.then(|| self.run_passes(now));
        let (batch, effects) = self.core.cut();

        self.awaited.notify(&batch);
        for Read { caller, query, reply } in self.reads.drain(..) {
            let changed = if let Query::Await { job, .. } = &query { Some(self.awaited.watch(*job)) } else { None };
            self.round.sights.push((reply, Sight { view: self.core.view(now, caller, query), changed }));
        }
        self.sessions.welcome(self.core.state(), &batch, &mut self.round);
        let mut waits = Vec::new();
        for effect in effects {
            match effect {
                Effect::Order { node, order } => self.sessions.order(node, order, &mut self.round),
                Effect::Waiting { job, at, reason } => waits.push((job, at, reason)),
                Effect::ReservationHook { program, reservation } => self.round.hooks.push((program, reservation)),
                Effect::Mail { program, to, subject } => self.round.mail.push((program, to, subject)),
            }
        }

        let round = mem::take(&mut self.round);
        let committed = Committed { batch: Arc::new(batch), waits, passes };
        if committed.batch.events.is_empty() && round.is_empty() {
            self.chronicle_round(committed, context);
            self.busy = false;
            return self.set_alarm(now, context);
        }
        let recording = fut::wrap_future(self.record(committed.batch.clone()));
        context.spawn(recording.map(|outcome, leader: &mut Leader, context| match outcome {
            Ok(()) => {
                let callers = round.replies.len() + leader.round.replies.len();
                leader.gathering = Gathering::after_commit(callers, Instant::now());
                round.act(&leader.programs, leader.core.state().config().agent.hook_timeout.duration());
                leader.chronicle_round(committed, context);
                leader.busy = false;
                leader.wake(context);
            }
            Err(error) => {
                tracing::warn!("cannot record a decision: {error}");
                context.stop();
            }
        }));
    }

    /// If so, the next input or an alarm tries again.
    fn is_gathering(&mut self, context: &mut Context<Leader>) -> bool {
        let wait = self.gathering.wait(self.round.replies.len(), Instant::now());
        match (wait, self.gathering_alarm) {
            (Some(wait), None) => {
                self.gathering_alarm = Some(context.run_later(wait, |leader, context| {
                    leader.gathering_alarm = None;
                    leader.wake(context);
                }));
            }
            (None, Some(alarm)) => {
                context.cancel_future(alarm);
                self.gathering_alarm = None;
            }
            _ => {}
        }
        wait.is_some()
    }

    fn run_passes(&mut self, now: Time) -> Passes {
        let began = Instant::now();
        self.core.purge(now);
        let purge = began.elapsed();
        self.core.schedule(now);
        let passes = Passes { began: now, purge, schedule: began.elapsed() - purge };
        self.replica.metrics.observe_passes(&passes);
        passes
    }

    /// A round that changed nothing still needs a majority's word that what it saw is the latest.
    fn record(&self, batch: Arc<Batch>) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let (replica, fence) = (self.replica.clone(), self.fence);
        async move {
            if batch.events.is_empty() {
                return replica.confirm(fence).await;
            }
            let began = Instant::now();
            replica.write(fence, Command::Batch(batch)).await?;
            replica.metrics.commit_duration.observe(began.elapsed().as_secs_f64());
            Ok(())
        }
    }

    fn chronicle_round(&mut self, committed: Committed, context: &mut Context<Leader>) {
        if !committed.is_worth_telling() {
            return;
        }
        if self.untold.is_empty() {
            context.run_later(CHRONICLE_DELAY, |leader, _| leader.tell_chronicle());
        }
        self.untold.push(committed);
    }

    fn tell_chronicle(&mut self) {
        self.untold.drain(..).for_each(|committed| self.chronicle.do_send(committed));
    }

    fn set_alarm(&mut self, now: Time, context: &mut Context<Leader>) {
        let deadline = self.core.next_deadline();
        if let Some((_, alarm)) = self.alarm.take_if(|(set_for, _)| Some(*set_for) != deadline) {
            context.cancel_future(alarm);
        }
        if let (Some(deadline), None) = (deadline, self.alarm) {
            let alarm = context.run_later((deadline - now).duration(), |leader, context| {
                leader.alarm = None;
                leader.wake(context);
            });
            self.alarm = Some((deadline, alarm));
        }
    }
}
