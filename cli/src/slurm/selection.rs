//! Which jobs `squeue`, `sacct` and `scancel` are asked about.

use berth_model::text::{TextError, TextResult, bracketed_list, comma_list, digits, hostlist};
use berth_model::{Job, JobFilter, JobRef, JobState};
use strum::IntoEnumIterator;

use super::job_facts::{BATCH_STEP, StepRow};
use super::options::{Opt, opt, set};
use super::users;

/// States that Slurm has and no job here is ever in. Filters may name them.
const FOREIGN_STATES: &str = "SUSPENDED S BOOT_FAIL BF RESIZING RS RESV_DEL_HOLD RD REQUEUED RQ REQUEUE_FED RF \
                              REQUEUE_HOLD RH REVOKED RV SIGNALING SI SPECIAL_EXIT SE STAGE_OUT SO STOPPED ST";
/// `12.extern` is a step that Slurm may add to a job. Here it never runs.
const EXTERN_STEP: u32 = BATCH_STEP - 1;

#[derive(Default)]
pub struct Selection {
    /// Without the states.
    pub filter: JobFilter,
    /// `None` if none was named. An empty list matches nothing.
    pub states: Option<Vec<JobState>>,
    /// Each id that was named, with its step if it had one.
    pub named: Vec<(JobRef, Option<u32>)>,
    names_steps: bool,
}

/// The filters that `squeue` and `scancel` spell alike. As in Slurm, of one that is given twice the last counts.
pub const OPTIONS: &[Opt<Selection>] = &[
    opt("--me", "Only your own jobs", |it, _| set(&mut it.filter.uids, vec![nix::unistd::getuid().as_raw()])),
    opt("-p --partition --partitions=LIST", "Only these partitions", |it, text| {
        replace(&mut it.filter.partitions, text)
    }),
    opt("-A --account --accounts=LIST", "Only these accounts", |it, text| {
        replace(&mut it.filter.accounts, &text.to_lowercase())
    }),
    opt("-q --qos=LIST", "Only these qualities of service", |it, text| {
        replace(&mut it.filter.qos, &text.to_lowercase())
    }),
    opt("-R --reservation=LIST", "Only these reservations", |it, text| replace(&mut it.filter.reservations, text)),
    opt("-w --nodelist --nodes=HOSTS", "Only jobs on these nodes", |it, text| {
        it.filter.nodes.clear();
        it.add_nodes(text)
    }),
];

pub fn extend(list: &mut Vec<String>, text: &str) -> TextResult<()> {
    list.extend(at_least_one(comma_list(text), "a name")?.into_iter().map(String::from));
    Ok(())
}

pub fn replace(list: &mut Vec<String>, text: &str) -> TextResult<()> {
    list.clear();
    extend(list, text)
}

/// An empty list would match every job, and usually comes from a script's variable that is not set.
pub fn at_least_one<'a>(entries: impl Iterator<Item = &'a str>, what: &str) -> TextResult<Vec<&'a str>> {
    Some(Vec::from_iter(entries)).filter(|entries| !entries.is_empty()).ok_or_else(|| TextError::expected("", what))
}

impl Selection {
    /// `12`, `12_3`, `12_[4-9]`, `12.0` or `12.batch`, with commas between them.
    pub fn add_jobs(&mut self, list: &str) -> TextResult<()> {
        for entry in at_least_one(bracketed_list(list), "a job id")? {
            let (job, step) = entry.split_once('.').map_or((entry, None), |(job, step)| (job, Some(step)));
            let step = step.map(|step| match step {
                "batch" => Ok(BATCH_STEP),
                "extern" => Ok(EXTERN_STEP),
                _ => digits(step).ok_or_else(|| TextError::expected(entry, "a step such as 12.0 or 12.batch")),
            });
            let job: JobRef = job.parse()?;
            self.names_steps |= step.is_some();
            self.filter.jobs.push(job.clone());
            self.named.push((job, step.transpose()?));
        }
        Ok(())
    }

    pub fn add_users(&mut self, list: &str) -> TextResult<()> {
        for user in at_least_one(comma_list(list), "a user")? {
            self.filter.uids.push(users::uid(user).ok_or_else(|| TextError::expected(user, "a user of this host"))?);
        }
        Ok(())
    }

    pub fn add_states(&mut self, list: &str) -> TextResult<()> {
        let states = self.states.get_or_insert_default();
        for name in at_least_one(comma_list(list), "a job state")? {
            if name.eq_ignore_ascii_case("all") {
                states.extend(JobState::iter());
            } else if !FOREIGN_STATES.split(' ').any(|foreign| foreign.eq_ignore_ascii_case(name)) {
                states.push(name.parse()?);
            }
        }
        Ok(())
    }

    pub fn set_users(&mut self, list: &str) -> TextResult<()> {
        self.filter.uids.clear();
        self.add_users(list)
    }

    pub fn set_states(&mut self, list: &str) -> TextResult<()> {
        self.states = None;
        self.add_states(list)
    }

    pub fn add_nodes(&mut self, list: &str) -> TextResult<()> {
        at_least_one(bracketed_list(list), "a host list")?;
        self.filter.nodes.extend(hostlist::expand(list)?);
        Ok(())
    }

    /// Whether the step is running and was asked for.
    pub fn runs(&self, it: &StepRow) -> bool {
        it.ended().is_none() && self.wants(&it.row.job, Some(it.step.number))
    }

    /// Whether this step of the job was asked for, or with `None` the job as a whole. The job has passed the filter.
    pub fn wants(&self, job: &Job, step: Option<u32>) -> bool {
        let covers = |(named, named_step): &(JobRef, Option<u32>)| {
            (named_step.is_none() || *named_step == step) && job.matches(named)
        };
        !self.names_steps || self.named.iter().any(covers)
    }
}
