//! `berth simulate`.

mod swf;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use berth_model::text::{conf, pairs, printable, reservation};
use berth_model::{ClusterConfig, NodeDef, Partition, ReservationEdit, Time};
use berth_scheduler::simulation::{Figures, Replay};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::tz::TimeZone;
use serde_json::json;

use swf::Trace;

const MAX_DEFAULT_NODES: u32 = 200_000;

#[derive(clap::Args)]
#[command(after_help = "It needs no cluster. Relative times in the reservations count from the trace's start, and \
    user 7 of the trace is named u7.\n\n\
    Example:\n  echo 'scontrol create reservation StartTime=now+1day Duration=8:00:00 NodeCnt=10 Users=root Flags=WEEKLY' >weekly.txt\n  \
    berth simulate jobs.swf --reservations weekly.txt")]
pub struct SimulateArgs {
    /// A trace in the Standard Workload Format
    trace: PathBuf,
    /// The machine and its policy [default: the trace's MaxProcs in one-CPU nodes, first come, first served]
    #[arg(long, value_name = "SLURM_CONF")]
    conf: Option<PathBuf>,
    /// A file of `scontrol create reservation` lines. The trace is run with and without them
    #[arg(long, value_name = "FILE")]
    reservations: Option<PathBuf>,
    #[arg(long)]
    json: bool,
}

pub fn run(args: SimulateArgs) -> anyhow::Result<()> {
    let trace = read_with(&args.trace, swf::read)?;
    let config = match &args.conf {
        Some(path) => conf::load(path, &|path| fs::read(path))?.config,
        None => default_machine(&trace)?,
    };
    let zone = TimeZone::get(&config.time_zone)?;
    let mut replay = Replay::new(config.clone(), trace.start)?;
    if let Some(path) = &args.reservations {
        read_with(path, |text| reserve(&mut replay, text, trace.start, &zone))?;
    }

    let runs = 1 + u64::from(args.reservations.is_some());
    let progress = ProgressBar::new(runs * trace.jobs.len() as u64)
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} jobs, {eta} left")?);
    let finish = |mut replay: Replay| {
        progress.wrap_iter(trace.jobs.iter()).for_each(|job| replay.submit(job));
        replay.finish()
    };
    let figures = finish(replay);
    let without = args.reservations.as_ref().map(|_| Replay::new(config, trace.start)).transpose()?.map(finish);
    progress.finish_and_clear();

    warn_of_missing_jobs(&trace, &figures);
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{:#}", as_json(&figures, without.as_ref()))?
    } else {
        print(&mut out, &figures, without.as_ref())?
    }
    Ok(())
}

fn read_with<T>(path: &Path, parse: impl FnOnce(&str) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let text = fs::read(path).map_err(anyhow::Error::from);
    text.and_then(|bytes| parse(&String::from_utf8_lossy(&bytes))).with_context(|| path.display().to_string())
}

fn default_machine(trace: &Trace) -> anyhow::Result<ClusterConfig> {
    let processors =
        trace.processors.context("the trace has no `; MaxProcs: N` header; describe the machine with --conf")?;
    ensure!(
        processors <= MAX_DEFAULT_NODES,
        "MaxProcs is above {MAX_DEFAULT_NODES}; describe the machine's nodes with --conf"
    );
    let time_zone = trace.time_zone.clone().unwrap_or_else(|| "UTC".into());
    ensure!(
        TimeZone::get(&time_zone).is_ok(),
        "TimeZoneString {time_zone:?} is no zone; write one such as Europe/Stockholm, or remove it"
    );
    Ok(ClusterConfig {
        nodes: (1..=processors).map(|number| NodeDef::new(format!("n{number}"), 1, 1)).collect(),
        partitions: vec![Partition { default: true, ..Partition::new("batch") }],
        time_zone,
        ..ClusterConfig::default()
    })
}

fn reserve(replay: &mut Replay, text: &str, now: Time, zone: &TimeZone) -> anyhow::Result<()> {
    let lines = conf::logical_lines(text);
    ensure!(!lines.is_empty(), "it has no `scontrol create reservation` line");
    for (number, line) in lines {
        let created = edit(&line, now, zone).and_then(|edit| Ok(edit.map(|edit| replay.reserve(edit)).transpose()?));
        created.with_context(|| format!("line {number}"))?;
    }
    Ok(())
}

/// The words `scontrol`, `create` and `reservation` may be left out.
fn edit(line: &str, now: Time, zone: &TimeZone) -> anyhow::Result<Option<ReservationEdit>> {
    let words = pairs::parse_line(line)?;
    let fields = ["scontrol", "create"].into_iter().fold(&words[..], |words, word| match words {
        [first, rest @ ..] if first.is(word) => rest,
        _ => words,
    });
    match fields {
        [] => Ok(None),
        [verb, ..] if verb.is("update") || verb.is("delete") => {
            bail!("only `scontrol create reservation` can be simulated")
        }
        _ => Ok(Some(reservation::parse_pairs(fields, now, zone)?)),
    }
}

fn warn_of_missing_jobs(trace: &Trace, figures: &Figures) {
    let refusal = format!(
        "that were refused; the first because {}",
        printable(figures.first_refusal.as_deref().unwrap_or_default())
    );
    let causes = [
        (trace.incomplete, "whose run time or size the trace does not give"),
        (figures.refused, &refusal),
        (figures.never_started, "that could never start"),
    ];
    for (count, cause) in causes.into_iter().filter(|(count, _)| *count > 0) {
        eprintln!("berth: warning: the figures leave out {count} jobs {cause}");
    }
}

/// Each figure with its name and the number of decimals that mean something.
fn measures(figures: &Figures) -> [(&'static str, f64, usize); 5] {
    [
        ("jobs", figures.jobs as f64, 0),
        ("mean_wait_s", figures.mean_wait_s, 1),
        ("max_wait_s", figures.max_wait_s, 0),
        ("mean_bounded_slowdown", figures.mean_bounded_slowdown, 2),
        ("utilization", figures.utilization, 4),
    ]
}

fn as_json(figures: &Figures, without: Option<&Figures>) -> serde_json::Value {
    let mut object = serde_json::Value::from_iter(measures(figures).map(|(name, value, _)| (name, value)));
    object["jobs"] = json!(figures.jobs);
    object["jobs_refused"] = json!(figures.refused);
    object["jobs_never_started"] = json!(figures.never_started);
    if let Some(without) = without {
        object["without_reservations"] = as_json(without, None);
        let costs = figures.reservations.iter();
        object["reservations"] = costs.map(|cost| json!({"name": cost.name, "reserved_node_hours": cost.reserved_node_hours, "idle_node_hours": cost.idle_node_hours})).collect();
    }
    object
}

fn print(out: &mut impl Write, figures: &Figures, without: Option<&Figures>) -> io::Result<()> {
    for (position, (name, value, decimals)) in measures(figures).into_iter().enumerate() {
        let other =
            without.map(|without| format!("  ({:.decimals$} without the reservations)", measures(without)[position].1));
        writeln!(out, "{name:<22} {value:.decimals$}{}", other.unwrap_or_default())?;
    }
    figures.reservations.iter().try_for_each(|cost| {
        writeln!(
            out,
            "reservation {}: {:.1} node-hours reserved, {:.1} of them idle",
            printable(&cost.name),
            cost.reserved_node_hours,
            cost.idle_node_hours
        )
    })
}
