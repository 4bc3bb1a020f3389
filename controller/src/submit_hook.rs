//! `JobSubmitProgram`: the site's say on each submission and update. It runs in the call's own task, and the leader
//! actor sends it every request that has not been here.

use std::{sync::Arc, time::Duration};

use berth_model::{
    Command, Constraint, GpusPer, Identity, JobAction, JobSpec, JobUpdate, Memory, Op, Refusal, RefusalCode, Reply,
    Request, Span, text::comma_list,
};
use berth_scheduler::State;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore};

use crate::{leader::Handle, programs};

const RUNNING_AT_ONCE: usize = 32;
const MAX_JOBS_IN_UPDATE: usize = 100;

static SLOTS: Semaphore = Semaphore::const_new(RUNNING_AT_ONCE);
/// Two updates that each pass must not add up to a job that would not.
static UPDATING: Mutex<()> = Mutex::const_new(());

/// A request that the leader has sent back.
pub struct Detour {
    request: Request,
    program: String,
    timeout: Duration,
}

/// What the program may print.
#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Amendment {
    name: Option<String>,
    partition: Option<String>,
    account: Option<String>,
    qos: Option<String>,
    reservation: Option<String>,
    constraint: Option<String>,
    comment: Option<String>,
    time_limit: Option<u32>,
    nice: Option<i32>,
    message: Option<String>,
}

impl Detour {
    pub fn is_needed(state: &State, request: &Request) -> bool {
        let asks = matches!(
            request.command,
            Command::Submit(_) | Command::TestSubmit(_) | Command::Jobs(_, JobAction::Update(_))
        );
        asks && state.config().policy.submit_program.is_some() && !state.has_answered(request.id)
    }

    pub fn new(state: &State, request: Request) -> Box<Detour> {
        let policy = &state.config().policy;
        let program = policy.submit_program.clone().unwrap_or_default();
        Box::new(Detour { request, program, timeout: policy.submit_timeout.duration() })
    }

    /// Asks the program, and hands the leader what it lets through.
    pub async fn take(self, leader: &Handle, bytes: usize) -> Option<Result<Reply, Refusal>> {
        let mut request = self.request.clone();
        let mut _turn = None;
        let vetted = match &mut request.command {
            Command::Submit(submission) | Command::TestSubmit(submission) => {
                let case = json!({
                    "action": if matches!(self.request.command, Command::Submit(_)) { "submit" } else { "test" },
                    "job": describe(&submission.spec),
                    "array_tasks": submission.array.as_ref().map(|array| array.tasks.len()),
                    "script": String::from_utf8_lossy(&submission.payload.script),
                });
                self.ask(case).await.and_then(|amendment| amendment.apply_to_spec(&mut submission.spec))
            }
            Command::Jobs(filter, JobAction::Update(changes)) => {
                _turn = Some(UPDATING.lock().await);
                let state = leader.inspect(|core| core.state().clone()).await?;
                let jobs = state.preview_update(&request.caller, filter, changes, MAX_JOBS_IN_UPDATE + 1);
                self.ask_about_all(jobs).await.and_then(|amendment| amendment.apply_to_update(changes))
            }
            _ => Ok(None),
        };
        let message = match vetted {
            Ok(message) => message,
            Err(refusal) => return Some(Err(refusal)),
        };
        let mut reply = leader.execute_vetted(request, bytes).await?;
        match &mut reply {
            Ok(Reply::Submitted { warnings, .. }) => warnings.extend(message),
            Ok(Reply::WouldStart(forecast)) => forecast.warnings.extend(message),
            _ => {}
        }
        Some(reply)
    }

    async fn ask_about_all(&self, jobs: Vec<[Arc<JobSpec>; 2]>) -> Result<Amendment, Refusal> {
        let apart = |cause| RefusalCode::InvalidArgument.because(format!("{cause}; update fewer jobs at a time"));
        if jobs.len() > MAX_JOBS_IN_UPDATE {
            return Err(apart(format!("the site's rules are checked for up to {MAX_JOBS_IN_UPDATE} jobs at once")));
        }
        let mut agreed = None;
        for [before, after] in jobs {
            let own =
                self.ask(json!({"action": "update", "job": describe(&after), "before": describe(&before)})).await?;
            if *agreed.get_or_insert_with(|| own.clone()) != own {
                return Err(apart("the site's rules amend these jobs in different ways".into()));
            }
        }
        Ok(agreed.unwrap_or_default())
    }

    async fn ask(&self, mut case: Value) -> Result<Amendment, Refusal> {
        let Identity { uid, user, group, groups, .. } = &self.request.caller;
        case["user"] = json!({"uid": uid, "name": user, "group": group, "groups": groups});
        let _slot = SLOTS.acquire().await;
        let output = programs::converse(&self.program, case.to_string().as_bytes(), self.timeout).await;
        let output = output.map_err(|error| broken(format!("{error:#}")))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        match output.status.code() {
            Some(0) if output.stdout.trim_ascii().is_empty() => Ok(Amendment::default()),
            Some(0) => {
                serde_json::from_slice(&output.stdout).map_err(|error| broken(format!("in its output, {error}")))
            }
            Some(_) if !complaint.trim().is_empty() => Err(RefusalCode::PermissionDenied.because(complaint.trim())),
            Some(_) => {
                Err(RefusalCode::PermissionDenied.because("the site's rules refuse this job, and do not say why"))
            }
            None => Err(broken(format!("it ended with {}", output.status))),
        }
    }
}

/// Nothing gets past a program that does not work.
fn broken(cause: String) -> Refusal {
    tracing::warn!("JobSubmitProgram failed: {cause}");
    RefusalCode::Internal.because(format!("the site's JobSubmitProgram failed: {cause}; tell an administrator"))
}

fn describe(spec: &JobSpec) -> Value {
    let shape = &spec.shape;
    let list = |names: &[String]| (!names.is_empty()).then(|| names.join(","));
    // -1 is an explicit "no limit".
    let minutes = |span: Span| if span == Span::UNLIMITED { -1 } else { span.as_seconds() / 60 };
    let memory = shape.memory.map(|memory| match memory {
        Memory::PerNode(size) => json!({"megabytes": size, "per": "node"}),
        Memory::PerCpu(size) => json!({"megabytes": size, "per": "cpu"}),
        Memory::PerGpu(size) => json!({"megabytes": size, "per": "gpu"}),
    });
    let gpus = shape.gpus.as_ref().map(|(per, group)| {
        let per = match per {
            GpusPer::Job => "job",
            GpusPer::Node => "node",
            GpusPer::Task => "task",
        };
        json!({"count": group.count, "type": group.kind, "per": per})
    });
    json!({
        "name": spec.name,
        "partition": list(&spec.partitions),
        "account": spec.account,
        "qos": spec.qos,
        "reservation": list(&spec.reservations),
        "constraint": shape.constraint.as_ref().map(ToString::to_string),
        "comment": spec.comment,
        "time_limit": spec.time_limit.map(minutes),
        "time_min": spec.time_min.map(minutes),
        "nice": spec.nice,
        "interactive": spec.interactive,
        "work_dir": spec.work_dir,
        "min_nodes": shape.nodes.map(|(least, _)| least),
        "max_nodes": shape.nodes.map(|(_, most)| most),
        "nodelist": list(&shape.required_nodes),
        "tasks": shape.tasks,
        "tasks_per_node": shape.tasks_per_node,
        "cpus_per_task": shape.cpus_per_task,
        "cpus_per_gpu": shape.cpus_per_gpu,
        "min_cpus_per_node": shape.min_cpus_per_node,
        "exclusive": shape.exclusive,
        "memory": memory,
        "gpus": gpus,
        "licenses": Value::from_iter(shape.licenses.iter().map(|license| (license.name.clone(), license.count))),
    })
}

/// Both ways of applying it return the message.
impl Amendment {
    fn apply_to_spec(self, spec: &mut JobSpec) -> Result<Option<String>, Refusal> {
        let mut changes = JobUpdate::default();
        let message = self.apply_to_update(&mut changes)?;
        changes.apply_to(spec);
        Ok(message)
    }

    fn apply_to_update(self, changes: &mut JobUpdate) -> Result<Option<String>, Refusal> {
        fn put<T>(slot: &mut Option<T>, value: Option<T>) {
            *slot = value.or(slot.take());
        }
        let names = |text: String| comma_list(&text).map(String::from).collect();
        let parse = |text: String| (!text.is_empty()).then(|| text.parse::<Constraint>()).transpose();
        let limit = |minutes: u32| if minutes == 0 { Span::UNLIMITED } else { Span::minutes(minutes.into()) };
        put(&mut changes.constraint, self.constraint.map(parse).transpose().map_err(|error| broken(error.0))?);
        put(&mut changes.name, self.name);
        put(&mut changes.partitions, self.partition.map(names));
        put(&mut changes.account, self.account);
        put(&mut changes.qos, self.qos);
        put(&mut changes.reservations, self.reservation.map(names));
        put(&mut changes.comment, self.comment.map(Some));
        put(&mut changes.time_limit, self.time_limit.map(|minutes| (Op::Set, limit(minutes))));
        put(&mut changes.nice, self.nice);
        Ok(self.message)
    }
}
