//! `sacct`: lists past and present jobs and their steps.

mod fields;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::rc::Rc;

use berth_model::text::{TextError, TextResult, comma_list, time};
use berth_model::{Answer, Job, JobFilter, JobRow, JobState, Query, Span, Time, Window};
use berth_protocol::now;
use itertools::Itertools;

use super::clock::ZONE;
use super::console::{Failure, Outcome, Output};
use super::job_facts::{self, StepRow};
use super::options::{Opt, no_effect, opt, set, specs, unsupported};
use super::selection::{Selection, at_least_one, extend};
use super::sheet::Sheet;
use super::table::Table;
use super::{Program, cluster, json, users};
use fields::Line;

pub const PROGRAM: Program = Program {
    name: "sacct",
    summary: "List past and present jobs and their steps",
    operands: "",
    notes: || {
        format!(
            "By default it lists your own jobs since midnight; root sees everyone's. With --jobs it lists those, of any\n\
             age and owner. SACCT_FORMAT stands for --format.\n\nThe fields:\n{}",
            fields::LINES.describe()
        )
    },
    examples: &[
        ("Show how a job and its steps ended", "sacct -j 12 -o JobID,State,ExitCode,Elapsed,MaxRSS"),
        ("List the week's failed jobs for a script", "sacct -X -n -P -S now-7days -s failed,timeout -o JobID,JobName"),
        ("Show who used a reservation today", "sacct -a -X --reservation=course -o JobID,User,Start,End"),
    ],
    options: || specs(OPTIONS),
    options_first: false,
    usage_status: 1,
    main,
};

#[derive(Default)]
struct Sacct {
    selection: Selection,
    all_users: bool,
    groups: Vec<String>,
    wckeys: Vec<String>,
    start: Option<Time>,
    end: Option<Time>,
    allocations: bool,
    each_task: bool,
    format: Vec<String>,
    no_header: bool,
    /// Whether the delimiter ends each line too.
    parsable: Option<bool>,
    delimiter: Option<String>,
    unit: Option<char>,
    json: bool,
    list_fields: bool,
    clusters: Option<String>,
}

const DEFAULT_FORMAT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const LONG_FORMAT: &str =
    "JobID,JobIDRaw,JobName,Partition,MaxRSS,TotalCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES";

const OPTIONS: &[Opt<Sacct>] = &[
    opt("-j --jobs=IDS", "Only these jobs or steps, such as 12,13_4,14.0", |it: &mut Sacct, text| {
        it.selection.add_jobs(text)
    })
    .complaining("Bad job/step specified: {}"),
    opt("-a --allusers", "Show everyone's jobs", |it, _| set(&mut it.all_users, true)),
    opt("-u --user --uid --users=USERS", "Only these users' jobs", |it: &mut Sacct, text| it.selection.add_users(text))
        .complaining("Invalid user id: {}"),
    opt("-g --group --gid=GROUPS", "Only these groups' jobs", |it, text| {
        let name = |group| users::group_name(group).ok_or_else(|| TextError::expected(group, "a group of this host"));
        set(&mut it.groups, at_least_one(comma_list(text), "a group")?.into_iter().map(name).try_collect()?)
    }),
    opt("-S --starttime=TIME", "Only jobs that were in the system from then on", |it, text| {
        set(&mut it.start, past(text)?)
    }),
    opt("-E --endtime=TIME", "Only jobs that were in the system by then", |it, text| set(&mut it.end, past(text)?)),
    opt("-s --state=STATES", "Only these states; with -S, jobs that were in one then", |it, text| {
        it.selection.add_states(text)
    }),
    opt("--name=NAMES", "Only jobs with these names", |it, text| extend(&mut it.selection.filter.names, text)),
    opt("-r --partition=LIST", "Only these partitions", |it, text| extend(&mut it.selection.filter.partitions, text)),
    opt("-A --accounts=LIST", "Only these accounts", |it, text| {
        extend(&mut it.selection.filter.accounts, &text.to_lowercase())
    }),
    opt("-q --qos=LIST", "Only these qualities of service", |it, text| {
        extend(&mut it.selection.filter.qos, &text.to_lowercase())
    }),
    opt("--reservation=LIST", "Only these reservations", |it, text| {
        extend(&mut it.selection.filter.reservations, text)
    }),
    opt("-N --nodelist=HOSTS", "Only jobs that ran on these nodes", |it, text| it.selection.add_nodes(text)),
    opt("-W --wckeys=LIST", "Only these workload keys", |it, text| extend(&mut it.wckeys, text)),
    opt("-X --allocations", "Leave out the steps", |it, _| set(&mut it.allocations, true)),
    opt("--array", "Show each task of an array on its own line", |it, _| set(&mut it.each_task, true)),
    opt("-o --format --fields=FIELDS", "Columns as NAME[%[-]WIDTH],...", |it, text| extend(&mut it.format, text)),
    opt("-b --brief", "Show id, state and exit code", |it, _| extend(&mut it.format, "JobID,State,ExitCode")),
    opt("-l --long", "Show more columns", |it, _| extend(&mut it.format, LONG_FORMAT)),
    opt("-e --helpformat", "List the fields", |it, _| set(&mut it.list_fields, true)),
    opt("-n --noheader", "Leave out the header", |it, _| set(&mut it.no_header, true)),
    opt("-p --parsable", "End each column with |", |it, _| set(&mut it.parsable, Some(true))),
    opt("-P --parsable2", "Put | between the columns", |it, _| set(&mut it.parsable, Some(false))),
    opt("--delimiter=TEXT", "Use this instead of |", |it, text| set(&mut it.delimiter, Some(text.into()))),
    opt("--units=K|M|G|T", "Show sizes in this unit", |it, text| {
        let unit = text.to_ascii_uppercase().chars().next().filter(|&unit| "KMGT".contains(unit));
        set(&mut it.unit, Some(unit.ok_or_else(|| TextError::expected(text, "K, M, G or T"))?))
    }),
    opt("--noconvert", "Show sizes in kilobytes", |it, _| set(&mut it.unit, Some('K'))),
    opt("--json", "Print JSON", |it, _| set(&mut it.json, true)),
    opt("-M --clusters --cluster=NAME", "This cluster's name, or all", |it, text| {
        set(&mut it.clusters, Some(text.into()))
    }),
    opt("-L --allclusters --local", "Accepted; there is one cluster", no_effect),
    opt("-v --verbose", "Accepted; use berth why for details", no_effect),
    unsupported("-D --duplicates", "a requeued job has one record; berth why job tells of its earlier attempts"),
    unsupported("-T --truncate", "times are shown as they were; use berth usage for a window's totals"),
];

fn past(text: &str) -> TextResult<Option<Time>> {
    Ok(Some(time::parse_past_spec(text, now(), &ZONE)?.resolve(now())))
}

fn main(args: Vec<OsString>) -> Outcome {
    let line = PROGRAM.parse(args)?;
    line.refuse_operands("Unknown arguments")?;
    let mut sacct = Sacct::default();
    line.apply(OPTIONS, &mut sacct)?;
    if sacct.list_fields {
        return Output::with(|out| writeln!(out, "{}", fields::LINES.describe()));
    }
    if sacct.format.is_empty() {
        PROGRAM.parse_environment("SACCT_", &[("FORMAT", "format")])?.apply(OPTIONS, &mut sacct)?;
    }
    let all = fields::LINES.all.iter().map(|field| field.name()).join(",");
    let mut names = sacct.format.iter().map(|name| if name.eq_ignore_ascii_case("all") { &all } else { name });
    let format = if sacct.format.is_empty() { DEFAULT_FORMAT.into() } else { names.join(",") };
    let delimiter = sacct.parsable.map(|trailing| (sacct.delimiter.as_deref().unwrap_or("|"), trailing));
    let mut table = fields::LINES.by_sized_names(&format, delimiter)?;
    table.unit = sacct.unit;
    let shows = |names: &[&str]| table.fields().any(|field| names.contains(&field.name()));

    let refused = |refusal| Failure::refused("cannot read the job history", refusal);
    let mut client = cluster::connect()?;
    let clusters = sacct.clusters.as_deref().or(shows(&["Cluster"]).then_some("all"));
    let cluster_name: Rc<str> = cluster::check_name(&mut client, clusters).map_err(refused)?.unwrap_or_default().into();
    let with_steps = !sacct.allocations || shows(&["DerivedExitCode", "TotalCPU", "UserCPU", "SystemCPU"]);
    sacct.choose_users();
    let window = sacct.window()?;
    let filter = Box::new(JobFilter { states: sacct.possible_states(), ..sacct.selection.filter.clone() });
    let query = Query::History { filter, window, with_steps };
    let place = |job: &Job| (job.submission_id(), job.array.as_ref().and_then(|array| array.tasks.first()));
    let shown = |rows: Vec<JobRow>| rows.into_iter().filter(|row| sacct.shows(&row.job, window));

    // One row may stand for a million tasks, so their lines are made as they are printed.
    if sacct.json || sacct.each_task {
        let rows = shown(cluster::job_rows(&mut client, query).map_err(refused)?).sorted_by_key(|row| place(&row.job));
        return Output::with(|out| {
            let tasks = rows.as_slice().iter().flat_map(|row| job_facts::tasks_if(sacct.each_task, row));
            if sacct.json {
                let record = |row: JobRow| json::accounted_job(fields::state_word(&row.job), &Rc::new(row));
                return json::write_list(out, "jobs", tasks.map(record));
            }
            sacct.write_header(out, &mut table)?;
            tasks.flat_map(|task| sacct.lines(task, &cluster_name)).try_for_each(|line| table.write_row(out, &line))
        });
    }

    let add = |sheet: &mut Sheet<_>, part| {
        let Answer::Jobs(rows) = part else { return };
        for row in shown(rows) {
            sheet.begin_group(place(&row.job));
            sacct.lines(row, &cluster_name).iter().for_each(|line| sheet.add(table.line(line)));
        }
    };
    let sheet = client.fold_parts(query, add).map_err(refused)?;
    Output::with(|out| sacct.write_header(out, &mut table).and_then(|()| sheet.write_sorted(out, Ord::cmp)))
}

impl Sacct {
    fn write_header(&self, out: &mut Output, table: &mut Table<Line>) -> Outcome {
        if !self.no_header {
            table.write_header(out)?;
            if self.parsable.is_none() {
                table.write_rule(out)?;
            }
        }
        Ok(())
    }

    fn choose_users(&mut self) {
        let filter = &mut self.selection.filter;
        let caller = nix::unistd::getuid();
        if self.all_users {
            filter.uids.clear();
        } else if filter.uids.is_empty() && filter.jobs.is_empty() && !caller.is_root() {
            filter.uids.push(caller.as_raw());
            if io::stdout().is_terminal() && io::stderr().is_terminal() {
                PROGRAM.say("showing your own jobs; -a shows everyone's");
            }
        }
    }

    fn window(&self) -> Outcome<Window> {
        let start = match self.start {
            None if self.selection.filter.jobs.is_empty() => past("today")?,
            start => start,
        };
        // The end names a whole second, so that `-E now` includes a job that was just submitted.
        let end = self.end.map_or(Time::NEVER, |end| end + Span::seconds(1));
        match start.unwrap_or(Time::EPOCH) {
            start if start < end => Ok(Window::new(start, end)),
            _ => Err(Failure::error("Start time requested is after end time").and_error("give an earlier --starttime")),
        }
    }

    /// The states that the jobs asked for can be in now, so that the others are not fetched. An empty list is any.
    fn possible_states(&self) -> Vec<JobState> {
        match &self.selection.states {
            Some(states) if self.start.is_none() || states.iter().all(|state| state.is_final()) => {
                [&states[..], &[JobState::Configuring, JobState::Completing]].concat()
            }
            _ => Vec::new(),
        }
    }

    fn shows(&self, job: &Job, window: Window) -> bool {
        let (started, ended) = (job.started(), job.ended());
        let lasted = |from: Time, to: Option<Time>| Window::new(from, to.unwrap_or(Time::NEVER)).overlaps(window);
        let was_in = |&state: &JobState| match state {
            _ if self.start.is_none() => fields::state(job) == Some(state),
            JobState::Pending => lasted(job.submitted, started.or(ended)),
            JobState::Running => started.is_some_and(|started| lasted(started, ended)),
            _ => fields::state(job) == Some(state) && ended.is_some_and(|ended| window.contains(ended)),
        };
        self.selection.states.as_ref().is_none_or(|states| states.iter().any(was_in))
            && (self.groups.is_empty() || self.groups.contains(&job.owner.group))
            && (self.wckeys.is_empty() || job.spec.wckey.as_ref().is_some_and(|key| self.wckeys.contains(key)))
    }

    fn lines(&self, row: JobRow, cluster: &Rc<str>) -> Vec<Line> {
        let row = Rc::new(row);
        let steps = (!self.allocations).then(|| StepRow::all_of(&row)).into_iter().flatten();
        let parts = [None].into_iter().chain(steps.map(Some));
        let wanted = parts.filter(|step| self.selection.wants(&row.job, step.as_ref().map(|it| it.step.number)));
        wanted.map(|step| Line { row: row.clone(), step, cluster: cluster.clone() }).collect()
    }
}
