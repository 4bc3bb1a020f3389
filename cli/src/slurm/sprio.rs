//! `sprio`: shows what pending jobs' priorities are made of.

use std::ffi::OsString;

use berth_model::{Answer, JobId, PriorityRow, Query};

use super::console::{Failure, Outcome, Output};
use super::options::{Opt, no_effect, opt, set, specs};
use super::selection::{Selection, extend};
use super::table::{BLANK, Fields, Value, field, number, or_null, shown, text};
use super::{Program, cluster};

pub const PROGRAM: Program = Program {
    name: "sprio",
    summary: "Show what pending jobs' priorities are made of",
    operands: "",
    notes: || format!("It needs PriorityType=priority/multifactor.\n\nThe fields:\n{}", FIELDS.describe()),
    examples: &[("Show the queue by priority", "sprio -l -S -Y"), ("Show the weights", "sprio -w")],
    options: || specs(OPTIONS),
    options_first: false,
    usage_status: 1,
    main,
};

#[derive(Default)]
struct Sprio {
    selection: Selection,
    no_header: bool,
    long: bool,
    normalized: bool,
    weights: bool,
    format: Option<String>,
    sort: Option<String>,
    clusters: Option<String>,
}

const OPTIONS: &[Opt<Sprio>] = &[
    opt("-j --jobs=IDS", "Only these jobs", |it, text| it.selection.add_jobs(text)),
    opt("-u --users --user=USERS", "Only these users' jobs", |it, text| it.selection.add_users(text)),
    opt("-p --partition=LIST", "Only these partitions", |it, text| extend(&mut it.selection.filter.partitions, text)),
    opt("-h --noheader", "Leave out the header", |it, _| set(&mut it.no_header, true)),
    opt("-l --long", "Show more columns", |it, _| set(&mut it.long, true)),
    opt("-n --norm", "Show the factors from 0 to 1, without their weights", |it, _| set(&mut it.normalized, true)),
    opt("-w --weights", "Show the weights", |it, _| set(&mut it.weights, true)),
    opt("-o --format=FORMAT", "Columns as %[.][WIDTH]LETTER amid text", |it, text| {
        set(&mut it.format, Some(text.into()))
    }),
    opt("-S --sort=FIELDS", "Sort by these letters; - reverses one", |it, text| set(&mut it.sort, Some(text.into()))),
    opt("-M --clusters=NAME", "This cluster's name, or all", |it, text| set(&mut it.clusters, Some(text.into()))),
    opt("-v --verbose", "Accepted; use berth why for details", no_effect),
];

/// The letters of the terms, in their order.
const TERMS: &str = "AFJPQW";

/// Without a job, it is the line of the weights.
struct Line {
    row: Option<PriorityRow>,
    weights: [u32; 6],
}

const FIELDS: Fields<Line> = Fields {
    complaint: |name| format!("Invalid job format specification: {name}"),
    all: &[
        field("%i JobID", "JOBID", |it| it.row.as_ref().map_or(text("Weights"), |row| number(row.job.id.0))),
        field("%r Partition", "PARTITION", |it| it.of_job(|row| or_null(&row.job.spec.partitions))),
        field("%u User", "USER", |it| it.of_job(|row| text(&row.job.owner.user))),
        field("%o Account", "ACCOUNT", |it| it.of_job(|row| or_null(&row.job.spec.account))),
        field("%n QOSName", "QOSNAME", |it| it.of_job(|row| or_null(&row.job.spec.qos))),
        field("%Y Priority", "PRIORITY", |it| it.of_job(|row| number(row.priority))),
        field("%y NormPriority", "PRIORITY", |it| {
            it.of_job(|row| shown(format_args!("{:.8}", f64::from(row.priority) / f64::from(u32::MAX))))
        }),
        field("%N Nice", "NICE", |it| it.of_job(|row| number(row.job.spec.nice))),
        field("%S Site", "SITE", |it| number(u8::from(it.row.is_none()))),
        field("%A Age", "AGE", |it| it.points(0)),
        field("%F FairShare", "FAIRSHARE", |it| it.points(1)),
        field("%J JobSize", "JOBSIZE", |it| it.points(2)),
        field("%P PartitionPoints", "PARTITION", |it| it.points(3)),
        field("%Q QOS", "QOS", |it| it.points(4)),
        field("%W Short", "SHORT", |it| it.points(5)),
        field("%a NormAge", "AGE", |it| it.factor(0)),
        field("%f NormFairShare", "FAIRSHARE", |it| it.factor(1)),
        field("%j NormJobSize", "JOBSIZE", |it| it.factor(2)),
        field("%p NormPartition", "PARTITION", |it| it.factor(3)),
        field("%q NormQOS", "QOS", |it| it.factor(4)),
        field("%w NormShort", "SHORT", |it| it.factor(5)),
    ],
};

impl Line {
    fn of_job<'a>(&'a self, get: impl Fn(&'a PriorityRow) -> Value<'a>) -> Value<'a> {
        self.row.as_ref().map_or(BLANK, get)
    }

    fn points(&self, term: usize) -> Value<'static> {
        number((self.row.as_ref().map_or(1.0, |row| row.factors.terms()[term]) * f64::from(self.weights[term])) as i64)
    }

    fn factor(&self, term: usize) -> Value<'_> {
        self.of_job(|row| shown(format_args!("{:.7}", row.factors.terms()[term])))
    }
}

impl Sprio {
    fn default_format(&self, weights: [u32; 6]) -> String {
        let terms = TERMS.chars().zip(weights).filter(|(_, weight)| self.long || *weight > 0).map(|(letter, _)| letter);
        let terms =
            terms.map(|letter| if self.normalized && !self.weights { letter.to_ascii_lowercase() } else { letter });
        let terms: String = terms.map(|letter| format!(" %.10{letter}")).collect();
        let (owner, nice) = if self.long { (" %.8u %.8o", " %.11N") } else { ("", "") };
        format!("%.15i %9r{owner} %.10{}{terms}{nice}", if self.normalized { "y" } else { "Y %.10S" })
    }
}

fn main(args: Vec<OsString>) -> Outcome {
    let (line, mut it) = (PROGRAM.parse(args)?, Sprio::default());
    line.refuse_operands("Unrecognized option")?;
    line.apply(OPTIONS, &mut it)?;
    let (mut client, refused) =
        (cluster::connect()?, |refusal| Failure::refused("cannot read the priorities", refusal));
    cluster::check_name(&mut client, it.clusters.as_deref()).map_err(refused)?;
    if it.weights {
        // No job has this id, and the weights need none.
        it.selection.filter.jobs = vec![JobId(0).into()];
    }
    let answer = client.query(Query::Priorities(Box::new(it.selection.filter.clone()))).map_err(refused)?;
    let Answer::Priorities { weights, rows } = answer else { return Err(refused(berth_protocol::unexpected())) };
    let weights = weights.terms();
    let rows = if it.weights { vec![None] } else { rows.into_iter().map(Some).collect() };
    let lines = rows.into_iter().map(|row| Line { row, weights }).collect();
    let lines = FIELDS.sort(lines, it.sort.as_deref().unwrap_or("i"))?;
    let mut table = FIELDS.by_letters(&it.format.clone().unwrap_or_else(|| it.default_format(weights)))?;
    Output::with(|out| {
        if !it.no_header {
            table.write_header(out)?;
        }
        lines.iter().try_for_each(|line| table.write_row(out, line))
    })
}
