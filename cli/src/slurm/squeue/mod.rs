//! `squeue`: lists the jobs in the queue.

mod fields;

use std::ffi::OsString;
use std::rc::Rc;

use berth_model::text::TextResult;
use berth_model::{Answer, JobFilter, JobState, Query, Refusal};
use berth_protocol::Client;
use itertools::Itertools;
use strum::IntoEnumIterator;

use self::fields::Entry;
use super::console::{Failure, Outcome, Output};
use super::job_facts::{self, StepRow};
use super::listing::{self, Listing};
use super::options::{Opt, no_effect, opt, set, specs};
use super::selection::{self, Selection, replace};
use super::sheet::Sheet;
use super::table::{Order, SortKey, Table};
use super::{Program, cluster, json};

pub const PROGRAM: Program = Program {
    name: "squeue",
    summary: "List the jobs in the queue",
    operands: "",
    notes: || {
        format!(
            "SQUEUE_FORMAT, SQUEUE_SORT, SQUEUE_STATES and the like stand for options, and SLURM_TIME_FORMAT is a strftime\n\
             format or \"relative\".\n\nThe fields of jobs:\n{}\n\nThe fields of steps:\n{}",
            fields::JOBS.describe(),
            fields::STEPS.describe()
        )
    },
    examples: &[
        ("Show your own jobs", "squeue --me"),
        ("Show when pending jobs are planned to start", "squeue --start"),
        ("Print one job's state, also shortly after its end", "squeue -h -t all -j 12 -o %T"),
    ],
    options: || [specs(OPTIONS), specs(selection::OPTIONS), specs(listing::OPTIONS)].concat(),
    options_first: false,
    usage_status: 1,
    main,
};

#[derive(Default)]
struct Squeue {
    listing: Listing,
    selection: Selection,
    each_task: bool,
    start: bool,
    steps: bool,
    only_state: bool,
}

const OPTIONS: &[Opt<Squeue>] = &[
    opt("-j --jobs=IDS", "Only these jobs, such as 12,13_4", Squeue::add_jobs).complaining("Invalid job id: {}"),
    opt("-u --user --users=USERS", "Only these users' jobs", |it: &mut Squeue, text| it.selection.set_users(text))
        .complaining("Invalid user: {}"),
    opt("-t --states=STATES", "Only these states, or all", |it: &mut Squeue, text| it.selection.set_states(text))
        .complaining("Invalid job state specified: {}"),
    opt("-n --name=NAMES", "Only jobs with these names", |it, text| replace(&mut it.selection.filter.names, text)),
    opt("-L --licenses=LIST", "Only jobs with these licences", |it, text| {
        replace(&mut it.selection.filter.licenses, text)
    }),
    opt("-r --array", "Show each task of an array on its own line", |it, _| set(&mut it.each_task, true)),
    opt("--start", "Show the planned starts of pending jobs", |it, _| set(&mut it.start, true)),
    opt("-s --steps[=IDS]", "Show running steps", |it, text| {
        it.steps = true;
        if text.is_empty() { Ok(()) } else { it.add_jobs(text) }
    }),
    opt("--only-job-state", "Show ids and states alone", |it, _| set(&mut it.only_state, true)),
    opt("-a --all", "Accepted; jobs in hidden partitions are always shown", no_effect),
];

const VARIABLES: &[(&str, &str)] = &[
    ("ACCOUNT", "account"),
    ("ARRAY", "array"),
    ("LICENSES", "licenses"),
    ("NAMES", "name"),
    ("QOS", "qos"),
    ("STATES", "states"),
    ("USERS", "user"),
];

fn main(args: Vec<OsString>) -> Outcome {
    let line = PROGRAM.parse(args)?;
    // A variable that an option overrides is not even read, so a stale one does no harm.
    let unset = |&(_, long): &(&str, &str)| !line.has(long) && (long != "user" || !line.has("me"));
    let variables = listing::VARIABLES.iter().chain(VARIABLES).copied().filter(unset).collect_vec();
    let mut squeue = Squeue::default();
    for source in [&PROGRAM.parse_environment("SQUEUE_", &variables)?, &line] {
        source.apply(OPTIONS, &mut squeue)?;
        source.apply(selection::OPTIONS, &mut squeue.selection)?;
        source.apply(listing::OPTIONS, &mut squeue.listing)?;
    }
    for operand in line.operands.iter().map(|operand| operand.to_string_lossy()) {
        if !squeue.steps && !line.has("jobs") {
            return Err(Failure::error(format_args!("Unrecognized option: {operand}")).and_error("name jobs with -j"));
        }
        squeue.add_jobs(&operand)?;
    }
    let (format, order) = squeue.default_layout();
    let order = squeue.listing.sort.as_deref().unwrap_or(order);
    let fetch_rows = |client: &mut Client| squeue.fetch(client, true, Vec::push);
    if squeue.steps {
        squeue.listing.run(refused, fetch_rows, |out, rows| squeue.print_steps(out, rows))
    } else if squeue.listing.json {
        let print = |out: &mut Output, rows| {
            let entries = fields::JOBS.sort(rows, order)?;
            let rows = entries.iter().flat_map(|entry| job_facts::tasks_if(squeue.each_task, entry.row()));
            json::write_list(out, "jobs", rows.map(|row| json::job(&row)))
        };
        squeue.listing.run(refused, fetch_rows, print)
    } else if squeue.each_task {
        // One row may stand for a million tasks, so their lines are made as they are printed.
        squeue.listing.run(refused, fetch_rows, |out, entries| {
            let entries = fields::JOBS.sort(entries, order)?;
            let mut table = squeue.start_table(out, format)?;
            let mut tasks = entries.iter().flat_map(|entry| job_facts::tasks_if(true, entry.row()));
            tasks.try_for_each(|task| table.write_row(out, &task.into()))
        })
    } else {
        squeue.list_jobs(format, &fields::JOBS.order(order)?)
    }
}

fn refused(refusal: Refusal) -> Failure {
    Failure::refused_plain("slurm_load_jobs error", refusal)
}

impl Squeue {
    fn add_jobs(&mut self, list: &str) -> TextResult<()> {
        self.selection.add_jobs(list)
    }

    fn fetch<T: Default>(
        &self,
        client: &mut Client,
        with_rows: bool,
        mut add: impl FnMut(&mut T, Entry),
    ) -> Result<T, Refusal> {
        let states = match &self.selection.states {
            Some(states) => states.clone(),
            None if self.start => vec![JobState::Pending],
            None => JobState::iter().filter(|state| !state.is_final()).collect(),
        };
        let filter = Box::new(JobFilter { states: states.clone(), ..self.selection.filter.clone() });
        let mut found = false;
        let query = if with_rows { Query::Jobs { filter, with_steps: self.steps } } else { Query::JobLines(filter) };
        let rows = client.fold_parts(query, |entries, part| {
            let mut take = |entry: Entry| {
                if states.contains(&entry.line.state) {
                    found = true;
                    add(entries, entry);
                }
            };
            match part {
                Answer::Jobs(rows) => rows.into_iter().for_each(|row| take(row.into())),
                Answer::JobLines(lines) => lines.into_iter().for_each(|line| take(line.into())),
                _ => {}
            }
        })?;
        if let (false, [job]) = (found, &self.selection.filter.jobs[..])
            && cluster::jobs(client, JobFilter { jobs: vec![job.id.into()], ..JobFilter::default() }, false)?.is_empty()
        {
            return Err(cluster::unknown_job(job));
        }
        Ok(rows)
    }

    /// The format and the order of jobs.
    fn default_layout(&self) -> (&'static str, &'static str) {
        match self {
            Squeue { only_state: true, .. } => ("%.18i %.2t", "i"),
            Squeue { start: true, .. } => ("%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R", "S"),
            _ if self.listing.long => ("%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R", "P,t,-Q"),
            _ => ("%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R", "P,t,-Q"),
        }
    }

    fn start_table(&self, out: &mut Output, format: &str) -> Outcome<Table<Entry>> {
        let mut table = self.listing.table(&fields::JOBS, format)?;
        if !self.listing.no_header {
            table.write_header(out)?;
        }
        Ok(table)
    }

    /// Each row becomes a line as it arrives, while the leader works out the next.
    fn list_jobs(&self, format: &str, order: &Order<Entry>) -> Outcome {
        let mut table = self.listing.table(&fields::JOBS, format)?;
        let with_rows = table.fields().chain(order.fields()).any(fields::needs_row);
        let mut add = |sheet: &mut Sheet<SortKey>, entry: Entry| {
            if sheet.last_key().is_none_or(|key| !order.has_key(&entry, key)) {
                sheet.begin_group(order.key(&entry));
            }
            sheet.add(table.line(&entry));
        };
        let print = |out: &mut Output, sheet: Sheet<SortKey>| {
            self.start_table(out, format)?;
            sheet.write_sorted(out, |left, right| order.compare(left, right))
        };
        self.listing.run(refused, |client| self.fetch(client, with_rows, &mut add), print)
    }

    fn print_steps(&self, out: &mut Output, entries: Vec<Entry>) -> Outcome {
        let mut table = self.listing.table(&fields::STEPS, "%.15i %.8j %.9P %.8u %.9M %N")?;
        let rows = entries.iter().map(|entry| Rc::new(entry.row().clone())).collect_vec();
        let steps = rows.iter().flat_map(StepRow::all_of).filter(|it| self.selection.runs(it)).collect();
        let steps = fields::STEPS.sort(steps, self.listing.sort.as_deref().unwrap_or("P,i"))?;
        if self.listing.json {
            return json::write_list(out, "steps", steps.iter().map(json::step));
        }
        if !self.listing.no_header {
            table.write_header(out)?;
        }
        steps.iter().try_for_each(|step| table.write_row(out, step))
    }
}
