//! `berth calendar`.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::ops::Range;

use anyhow::{Context, ensure};
use berth_model::text::{hostlist, printable, time};
use berth_model::{Span, Time, When, Window};
use berth_protocol::{Client, now};
use itertools::Itertools;
use jiff::tz::TimeZone;

use crate::chart::{Bar, Chart, Holder};

const COLUMNS: usize = 72;
const COLUMNS_PER_LABEL: usize = 12;
const LONGEST_NAMES: usize = 24;

#[derive(clap::Args)]
#[command(after_help = "Nodes with the same picture share a row.\n\n\
    Examples:\n  berth calendar\n  berth calendar --start tomorrow --end now+2weeks --nodes 'gpu[1-8]'")]
pub struct CalendarArgs {
    /// The left edge
    #[arg(short = 'S', long, value_name = "TIME", default_value = "now")]
    start: String,
    /// The right edge [default: a day after the start]
    #[arg(short = 'E', long, value_name = "TIME")]
    end: Option<String>,
    /// Only these nodes
    #[arg(short = 'w', long, value_name = "HOSTLIST")]
    nodes: Option<String>,
    /// Only the nodes of this partition
    #[arg(short, long, value_name = "NAME")]
    partition: Option<String>,
}

#[derive(Clone, Copy, Default)]
struct Cell<'a> {
    reservation: Option<(char, &'a [Window])>,
    /// A job is there during the reservation, and not merely just before or after it.
    used: bool,
    running: bool,
    planned: bool,
}

pub fn run(args: CalendarArgs) -> anyhow::Result<()> {
    let (now, zone) = (now(), TimeZone::system());
    let point = |text: &str| time::parse_spec(text, now, &zone).map(|spec| spec.resolve(now));
    let start = point(&args.start).context("--start")?;
    let end = args.end.as_deref().map_or(Ok(start + Span::days(1)), point).context("--end")?;
    ensure!(
        (Span::minutes(1)..=Span::days(800)).contains(&(end - start)),
        "--end must be a minute to 800 days after --start"
    );

    let mut chart = Chart::fetch(&mut Client::from_env()?, Window::new(start, end))?;
    if let Some(list) = &args.nodes {
        let wanted: HashSet<String> = hostlist::expand(list).context("--nodes")?.into_iter().collect();
        chart.nodes.retain(|row| wanted.contains(&row.node.def.name));
    }
    chart.nodes.retain(|row| args.partition.as_ref().is_none_or(|name| row.partitions.contains(name)));
    ensure!(!chart.nodes.is_empty(), "no node matches; `sinfo` lists the nodes and partitions");

    let mut out = BufWriter::new(io::stdout().lock());
    draw(&chart, &zone).iter().try_for_each(|line| writeln!(out, "{}", printable(line.trim_end())))?;
    Ok(out.flush()?)
}

fn draw(chart: &Chart, zone: &TimeZone) -> Vec<String> {
    let mut grid = vec![[Cell::default(); COLUMNS]; chart.nodes.len()];
    let mut letters = ('a'..='z').chain(std::iter::repeat('*'));
    let mut legend = Vec::new();
    let bars = chart.bars();
    for bar in &bars {
        if bar.rows.is_empty() && !matches!(bar.holder, Holder::Reservation(row) if row.nodes.is_empty()) {
            continue;
        }
        let letter = matches!(bar.holder, Holder::Reservation(_)).then(|| letters.next()).flatten();
        legend.extend(letter.and_then(|letter| describe(letter, bar, zone)));
        let touched = bar.windows.iter().flat_map(|&window| columns(window, chart.window)).dedup().collect_vec();
        for (row, &column) in bar.rows.iter().cloned().flatten().cartesian_product(&touched) {
            let cell = &mut grid[row][column];
            match letter {
                Some(letter) => cell.reservation = cell.reservation.or(Some((letter, &bar.windows[..]))),
                None => {
                    let reserved = cell.reservation.map_or(&[][..], |(_, windows)| windows);
                    cell.used |= reserved.iter().any(|window| window.overlaps(bar.windows[0]));
                    cell.running |= matches!(bar.holder, Holder::Running(_));
                    cell.planned |= matches!(bar.holder, Holder::Planned(_));
                }
            }
        }
    }

    let pictures = grid.iter().zip(&chart.nodes).enumerate().map(|(position, (cells, row))| {
        let picture: String = cells.iter().map(|cell| cell.symbol(row.node.in_service())).collect();
        (picture, (position, &row.node.def.name))
    });
    let groups = pictures.into_group_map().into_iter().sorted_by_key(|(_, nodes)| nodes[0].0);
    let rows =
        groups.map(|(picture, nodes)| (hostlist::compress(nodes.iter().map(|node| node.1)), picture)).collect_vec();
    let width = rows.iter().map(|(names, _)| names.chars().count()).max().unwrap_or(0).min(LONGEST_NAMES);

    let (start, step) = (chart.window.start, Span(chart.window.length().0 / COLUMNS as i64));
    let (from, to) = (time::iso(start, zone), time::iso(chart.window.end, zone));
    let mut lines = vec![format!("{from} to {to}; a column is {}", time::duration(step)), String::new()];
    for format in ["%a %m-%d", "|%H:%M"] {
        let label = |column: usize| start + Span(step.0 * column as i64);
        let label = |column| zone.to_datetime(label(column).timestamp()).strftime(format).to_string();
        let labels =
            (0..COLUMNS).step_by(COLUMNS_PER_LABEL).map(label).map(|text| format!("{text:COLUMNS_PER_LABEL$}"));
        lines.push(format!("{:width$} {}", "", labels.format("")));
    }
    for (names, picture) in rows {
        if names.chars().count() > width {
            lines.extend([names, format!("{:width$} {picture}", "")]);
        } else {
            lines.push(format!("{names:width$} {picture}"));
        }
    }
    lines.push(String::new());
    lines.push("# running  + planned  . free  ! out of service  a reserved  A reserved, with jobs".into());
    lines.extend(legend);
    lines
}

/// Every column that the window reaches into, so that nothing is too short to be seen.
fn columns(window: Window, whole: Window) -> Range<usize> {
    let column = |time: Time| ((time - whole.start).0 * COLUMNS as i64 / whole.length().0) as usize;
    column(window.start.max(whole.start))..column(window.end.min(whole.end) - Span::TICK) + 1
}

fn describe(letter: char, bar: &Bar, zone: &TimeZone) -> Option<String> {
    let Holder::Reservation(row) = bar.holder else { return None };
    let (name, first) = (&row.reservation.name, bar.windows.first()?);
    let repeat = match &row.reservation.when {
        When::Series(series) => format!(", {}", series.repeat),
        _ => String::new(),
    };
    let nodes = if row.nodes.is_empty() { "no nodes" } else { &row.nodes };
    Some(format!(
        "{letter} {name}: {nodes}, {} to {}{repeat}",
        time::iso(first.start, zone),
        time::iso(first.end, zone)
    ))
}

impl Cell<'_> {
    fn symbol(self, in_service: bool) -> char {
        match self.reservation {
            Some((letter, _)) if self.used => letter.to_ascii_uppercase(),
            Some((letter, _)) => letter,
            None if self.running => '#',
            None if self.planned => '+',
            None if in_service => '.',
            None => '!',
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_takes_the_columns_that_it_reaches_into() {
        let minutes = |start, end| Window::new(Time::EPOCH + Span::minutes(start), Time::EPOCH + Span::minutes(end));
        let day = minutes(0, 1440);
        assert_eq!(columns(minutes(20, 40), day), 1..2);
        assert_eq!(columns(minutes(19, 21), day), 0..2);
        assert_eq!(columns(Window::new(Time(-5), Time::NEVER), day), 0..COLUMNS);
    }
}
