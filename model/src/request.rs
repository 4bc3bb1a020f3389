//! Requests that change the cluster, and their replies.

use serde::{Deserialize, Serialize};

use crate::{
    AccountingEdit, ClusterConfig, Constraint, Dependency, Exit, GpuGroup, GpusPer, Identity, JobFilter, JobId, JobRef,
    JobSpec, License, MailEvents, Memory, Partition, Refusal, RequestId, ReservationEdit, ReservationRow, SignalTarget,
    Span, Submission, Time, TimeSpec, TraceContext,
};

/// A write, as the leader gets it from an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub id: RequestId,
    pub caller: Identity,
    pub trace: Option<TraceContext>,
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Submit(Box<Submission>),
    /// `sbatch --test-only`. It changes nothing.
    TestSubmit(Box<Submission>),
    /// Acts on each job that the filter selects. Without ids in the filter, other users' jobs are passed over unless
    /// the caller is an operator.
    Jobs(Box<JobFilter>, JobAction),
    UpdateNodes {
        names: Vec<String>,
        update: NodeUpdate,
    },
    /// Removes nodes that registered by themselves.
    DeleteNodes(Vec<String>),
    CreateReservation {
        edit: Box<ReservationEdit>,
        test_only: bool,
    },
    UpdateReservation {
        edit: Box<ReservationEdit>,
        test_only: bool,
    },
    DeleteReservation(String),
    /// Replaces the cluster definition, or changes nothing.
    Configure(Box<ClusterConfig>),
    /// Creates or replaces one partition, until the next `Configure`.
    /// Refused unless the partition is still `as_read`, so that two changes at once do not undo each other.
    PutPartition {
        partition: Box<Partition>,
        as_read: Option<Box<Partition>>,
    },
    DeletePartition(String),
    /// Makes all the edits, or none.
    Accounting(Vec<AccountingEdit>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobAction {
    Cancel,
    Signal {
        signal: i32,
        target: SignalTarget,
    },
    /// An operator's hold binds the owner too, unless `as_user` is set.
    Hold {
        as_user: bool,
    },
    Release,
    Requeue {
        hold: bool,
    },
    Update(Box<JobUpdate>),
    /// An interactive client is done with its allocation.
    Finish(Exit),
}

/// `scontrol update job`. An inner `None` or an empty list clears the field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobUpdate {
    pub name: Option<String>,
    pub comment: Option<Option<String>>,
    pub time_limit: Option<(crate::Op, Span)>,
    pub time_min: Option<Option<Span>>,
    pub partitions: Option<Vec<String>>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub reservations: Option<Vec<String>>,
    pub dependency: Option<Dependency>,
    pub begin: Option<TimeSpec>,
    pub deadline: Option<TimeSpec>,
    pub nice: Option<i32>,
    pub priority: Option<u32>,
    pub requeue: Option<bool>,
    pub throttle: Option<Option<u32>>,
    pub nodes: Option<(u32, u32)>,
    pub tasks: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub memory: Option<Memory>,
    pub gpus: Option<Option<(GpusPer, GpuGroup)>>,
    pub constraint: Option<Option<Constraint>>,
    pub required_nodes: Option<Vec<String>>,
    pub excluded_nodes: Option<Vec<String>>,
    pub licenses: Option<Vec<License>>,
    pub mail_events: Option<MailEvents>,
    pub mail_user: Option<String>,
}

impl JobUpdate {
    /// Makes those of the changes that are to the specification. A relative time limit must have been resolved.
    pub fn apply_to(&self, spec: &mut JobSpec) {
        fn assign<T: Clone>(field: &mut T, value: &Option<T>) {
            value.iter().for_each(|value| field.clone_from(value));
        }
        fn assign_some<T: Clone>(field: &mut Option<T>, value: &Option<T>) {
            *field = value.clone().or(field.take());
        }
        assign(&mut spec.name, &self.name);
        assign(&mut spec.comment, &self.comment);
        assign(&mut spec.nice, &self.nice);
        assign(&mut spec.mail_events, &self.mail_events);
        // Zero holds the job instead.
        assign_some(&mut spec.priority, &self.priority.filter(|&priority| priority > 0));
        assign_some(&mut spec.requeue, &self.requeue);
        assign_some(&mut spec.mail_user, &self.mail_user);
        assign_some(&mut spec.time_limit, &self.time_limit.map(|(_, limit)| limit));
        assign(&mut spec.time_min, &self.time_min);
        assign(&mut spec.partitions, &self.partitions);
        assign_some(&mut spec.account, &self.account);
        assign_some(&mut spec.qos, &self.qos);
        assign(&mut spec.reservations, &self.reservations);
        let shape = &mut spec.shape;
        assign_some(&mut shape.nodes, &self.nodes);
        assign_some(&mut shape.tasks, &self.tasks);
        assign_some(&mut shape.cpus_per_task, &self.cpus_per_task);
        assign_some(&mut shape.memory, &self.memory);
        assign(&mut shape.gpus, &self.gpus);
        assign(&mut shape.constraint, &self.constraint.clone().map(|constraint| constraint.map(Box::new)));
        assign(&mut shape.required_nodes, &self.required_nodes.as_deref().map(Into::into));
        assign(&mut shape.excluded_nodes, &self.excluded_nodes.as_deref().map(Into::into));
        assign(&mut shape.licenses, &self.licenses.as_deref().map(Into::into));
    }

    /// Whether it changes what only a pending job can.
    pub fn bears_on_placement(&self) -> bool {
        let labels = JobUpdate {
            name: self.name.clone(),
            comment: self.comment.clone(),
            mail_user: self.mail_user.clone(),
            nice: self.nice,
            mail_events: self.mail_events,
            priority: self.priority,
            requeue: self.requeue,
            throttle: self.throttle,
            time_limit: self.time_limit,
            ..JobUpdate::default()
        };
        *self != labels
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeUpdate {
    pub state: Option<NodeTransition>,
    pub reason: Option<String>,
    /// These two last until the next `Configure`.
    pub features: Option<Vec<String>>,
    pub weight: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum NodeTransition {
    Drain,
    Undrain,
    Down,
    Resume,
    /// Like `Resume`, but also accepted for a node that is in service.
    Idle,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// `warnings` go to stderr, here and below.
    Done {
        warnings: Vec<String>,
    },
    Submitted {
        job: JobId,
        warnings: Vec<String>,
    },
    WouldStart(Box<Forecast>),
    /// The jobs that a [`Command::Jobs`] could not act on. The others were acted on.
    Jobs {
        failures: Vec<(JobRef, Refusal)>,
        /// There were too many for one request. For the rest, repeat it with this as [`JobFilter::unplaced_below`].
        rest_below: Option<JobId>,
    },
    Reserved {
        name: String,
        warnings: Vec<String>,
    },
    WouldReserve(Box<ReservationForecast>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    /// The id that the job would get.
    pub job: JobId,
    /// `None` if no start can be planned.
    pub start: Option<Time>,
    pub cpus: u64,
    pub nodes: String,
    pub partition: String,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReservationForecast {
    pub reservation: ReservationRow,
    /// Reservations that it would share resources with, as its flags or theirs allow, one sentence each.
    pub overlaps: Vec<String>,
    pub delayed: Vec<DelayedJob>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DelayedJob {
    pub job: JobRef,
    pub user: String,
    pub planned: Time,
    /// `None` if it could no longer be planned.
    pub would_start: Option<Time>,
}
