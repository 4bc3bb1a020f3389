//! `scontrol update job`, and `hold`, `release` and `requeue`.

use berth_model::text::pairs::{self, Pair};
use berth_model::text::resources::{parse_count, parse_licenses, parse_megabytes, parse_node_range};
use berth_model::text::{
    TextError, TextResult, bracketed_list, comma_list, hostlist, parse_number, parse_yes_no, time,
};
use berth_model::{GpusPer, JobAction, JobFilter, JobUpdate, Memory, Op, Refusal, RefusalCode};

use super::{Scontrol, unknown_key};
use crate::slurm::clock::parse_time;
use crate::slurm::cluster;
use crate::slurm::console::{Failure, Outcome};
use crate::slurm::job_options::{memory_per_cpu, one_gres, time_min};
use crate::slurm::options::set;
use crate::slurm::selection::{Selection, at_least_one};

type Setter = fn(&mut JobUpdate, &str) -> TextResult<()>;

/// All but `JobId`, `UserId` and `TimeLimit`. An empty value clears a field.
const SETTERS: &[(&[&str], Setter)] = &[
    (&["JobName", "Name"], |it, text| set(&mut it.name, Some(text.into()))),
    (&["Comment"], |it, text| set(&mut it.comment, Some(given(text).map(String::from)))),
    (&["TimeMin"], |it, text| set(&mut it.time_min, Some(given(text).map_or(Ok(None), time_min)?))),
    (&["Partition"], |it, text| set(&mut it.partitions, Some(comma_list(text).map(String::from).collect()))),
    (&["Account"], |it, text| set(&mut it.account, Some(text.into()))),
    (&["QOS"], |it, text| set(&mut it.qos, Some(text.into()))),
    (&["ReservationName"], |it, text| set(&mut it.reservations, Some(comma_list(text).map(String::from).collect()))),
    (&["Dependency"], |it, text| set(&mut it.dependency, Some(text.parse()?))),
    (&["StartTime", "EligibleTime"], |it, text| set(&mut it.begin, Some(parse_time(text)?))),
    (&["Deadline"], |it, text| set(&mut it.deadline, Some(parse_time(text)?))),
    (&["Nice"], |it, text| {
        set(&mut it.nice, Some(text.parse().map_err(|_| TextError::expected(text, "a whole number"))?))
    }),
    (&["Priority"], |it, text| set(&mut it.priority, Some(parse_number(text)?))),
    (&["Requeue"], |it, text| set(&mut it.requeue, Some(parse_yes_no(text)?))),
    (&["ArrayTaskThrottle"], |it, text| {
        set(&mut it.throttle, Some(Some(parse_number(text)?).filter(|&most| most > 0)))
    }),
    (&["NumNodes"], |it, text| set(&mut it.nodes, Some(parse_node_range(text)?))),
    (&["NumTasks"], |it, text| set(&mut it.tasks, Some(parse_count(text)?))),
    (&["CPUsPerTask"], |it, text| set(&mut it.cpus_per_task, Some(parse_count(text)?))),
    (&["MinMemoryNode"], |it, text| set(&mut it.memory, Some(Memory::PerNode(parse_megabytes(text)?)))),
    (&["MinMemoryCPU"], |it, text| set(&mut it.memory, Some(memory_per_cpu(text)?))),
    (&["Gres", "TresPerNode"], |it, text| set(&mut it.gpus, Some(one_gres(text)?.map(|gpus| (GpusPer::Node, gpus))))),
    (&["Features"], |it, text| set(&mut it.constraint, Some(given(text).map(str::parse).transpose()?))),
    (&["ReqNodeList", "NodeList"], |it, text| set(&mut it.required_nodes, Some(hostlist::expand(text)?))),
    (&["ExcNodeList"], |it, text| set(&mut it.excluded_nodes, Some(hostlist::expand(text)?))),
    (&["Licenses"], |it, text| set(&mut it.licenses, Some(parse_licenses(text)?))),
    (&["MailType"], |it, text| set(&mut it.mail_events, Some(text.parse()?))),
    (&["MailUser"], |it, text| set(&mut it.mail_user, Some(text.into()))),
];

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Id,
    User,
    TimeLimit,
    /// A place in [`SETTERS`].
    Other(usize),
}

fn given(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

impl Scontrol {
    pub(super) fn update_job(&mut self, pairs: &[Pair]) -> Outcome {
        let mut keys = vec![
            ("JobId", Key::Id),
            ("Job", Key::Id),
            ("TimeLimit", Key::TimeLimit),
            ("Time", Key::TimeLimit),
            ("UserId", Key::User),
        ];
        keys.extend(
            SETTERS
                .iter()
                .enumerate()
                .flat_map(|(at, (names, _))| names.iter().map(move |&name| (name, Key::Other(at)))),
        );
        let mut filter = JobFilter::default();
        let (mut update, mut users) = (JobUpdate::default(), Selection::default());
        for pair in pairs {
            let applied =
                match pairs::lookup(&pair.key, &keys, "key of a job").map_err(|cause| unknown_key(pair, cause))? {
                    Key::Id => add_jobs(&mut filter, pair.assigned()?),
                    Key::User => users.set_users(pair.assigned()?),
                    Key::TimeLimit => set_time_limit(&mut update, pair.op, pair.operand()?),
                    Key::Other(at) => SETTERS[at].1(&mut update, pair.assigned()?),
                };
            applied.map_err(|cause| pair.blame(cause))?;
        }
        if filter.jobs.is_empty() {
            filter.names.extend(update.name.take());
            filter.uids = users.filter.uids;
        } else if !users.filter.uids.is_empty() {
            return Err(Failure::error("a job's owner cannot change; UserId only narrows JobName"));
        }
        if update == JobUpdate::default() {
            return Err(Failure::plain("No changes specified"));
        }
        self.act(filter, JobAction::Update(Box::new(update)))
    }

    /// The jobs are ids, `JobId=ID` or `JobName=NAME`.
    pub(super) fn act_on_jobs(&mut self, pairs: &[Pair], action: JobAction) -> Outcome {
        let mut filter = JobFilter::default();
        for pair in pairs {
            match &pair.value {
                Some(name) if pair.is("JobName") || pair.is("Name") => filter.names.push(name.clone()),
                Some(ids) if pair.is("JobId") || pair.is("Job") => add_jobs(&mut filter, ids)?,
                _ => add_jobs(&mut filter, &pair.to_string()).map_err(|cause| {
                    Failure::plain(format_args!("Invalid job id specified for job {pair}")).and_error(cause)
                })?,
            }
        }
        // In one filter, ids and names would narrow each other.
        let by_name = JobFilter { names: std::mem::take(&mut filter.names), ..JobFilter::default() };
        if filter.jobs.is_empty() || by_name.names.is_empty() {
            return self.act(JobFilter { names: by_name.names, ..filter }, action);
        }
        let failures = [filter, by_name].into_iter().filter_map(|filter| self.act(filter, action.clone()).err());
        Err(failures.fold(Failure::exit(0), Failure::and))
    }

    fn act(&mut self, filter: JobFilter, action: JobAction) -> Outcome {
        if filter.jobs.is_empty() && filter.names.is_empty() {
            return Err(Failure::error("name the jobs, by id or as JobName=NAME"));
        }
        if !filter.names.is_empty() {
            let found = cluster::jobs(&mut self.client, filter.clone(), false).map_err(super::update_failure)?;
            if let Some(name) = filter.names.iter().find(|name| found.iter().all(|row| row.job.spec.name != **name)) {
                return Err(Failure::plain(format_args!("No jobs with name '{name}'")));
            }
        }
        let is_new_hold = matches!(action, JobAction::Hold { .. });
        let is_hold = is_new_hold || action == JobAction::Release;
        let failures = cluster::act(&mut self.client, filter, action).map_err(super::update_failure)?;
        Err(failures.into_iter().fold(Failure::exit(0), |earlier, (job, Refusal { code, detail })| {
            // Slurm has words of its own for holding the job of another user.
            let code =
                if is_new_hold && code == RefusalCode::PermissionDenied { RefusalCode::InvalidUser } else { code };
            let failure = Failure::plain(format_args!("{code} for job {job}"));
            let failure =
                if is_hold { failure.and_plain(format_args!("slurm_suspend error: {code}")) } else { failure };
            earlier.and(failure.and_error(detail))
        }))
    }
}

fn add_jobs(filter: &mut JobFilter, list: &str) -> TextResult<()> {
    at_least_one(bracketed_list(list), "a job id")?
        .into_iter()
        .try_for_each(|job| job.parse().map(|job| filter.jobs.push(job)))
}

/// `TimeLimit=+10` means `TimeLimit+=10`.
fn set_time_limit(update: &mut JobUpdate, op: Op, text: &str) -> TextResult<()> {
    let (op, text) = match text.split_at_checked(1) {
        Some(("+", rest)) => (Op::Add, rest),
        Some(("-", rest)) => (Op::Remove, rest),
        _ => (op, text),
    };
    let span = if op == Op::Set { time::parse_limit(text)? } else { time::parse_minutes(text)? };
    set(&mut update.time_limit, Some((op, span)))
}
