//! The words of `scontrol create reservation` and `scontrol update reservation`.

use itertools::Itertools;
use jiff::tz::TimeZone;

use super::pairs::{self, Pair};
use super::resources::{parse_count, parse_gres, parse_licenses};
use super::{TextError, TextResult, comma_list, hostlist, parse_yes_no, printable, strip_prefix_any_case, time};
use crate::{
    AccessEdit, AccessKind, Flag, NodeChoice, Op, Portion, Repeat, ReservationEdit, ReservationFlags, Skip, Span,
    Start, Time, Until,
};

/// A word that was refused.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{headline}: {cause}")]
pub struct BadWord {
    /// In Slurm's words, such as `Invalid duration duration=abc`.
    pub headline: String,
    pub cause: TextError,
}

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Name,
    Start,
    End,
    Duration,
    Until,
    Skip,
    Flags,
    Nodes,
    NodeCount,
    Cores,
    Tres,
    TresPerNode,
    Licenses,
    Features,
    Partition,
    Access(AccessKind),
    MaxStartDelay,
    Comment,
    Force,
    Absent(&'static str),
}

const KEYS: &[(&str, Key)] = &[
    ("ReservationName", Key::Name),
    ("Name", Key::Name),
    ("StartTime", Key::Start),
    ("EndTime", Key::End),
    ("Duration", Key::Duration),
    ("Until", Key::Until),
    ("Skip", Key::Skip),
    ("Flags", Key::Flags),
    ("Nodes", Key::Nodes),
    ("Node", Key::Nodes),
    ("NodeCnt", Key::NodeCount),
    ("NodeCount", Key::NodeCount),
    ("CoreCnt", Key::Cores),
    ("CoreCount", Key::Cores),
    ("CPUCnt", Key::Cores),
    ("CPUCount", Key::Cores),
    ("TRES", Key::Tres),
    ("TRESPerNode", Key::TresPerNode),
    ("Licenses", Key::Licenses),
    ("Features", Key::Features),
    ("PartitionName", Key::Partition),
    ("Users", Key::Access(AccessKind::Users)),
    ("Groups", Key::Access(AccessKind::Groups)),
    ("Accounts", Key::Access(AccessKind::Accounts)),
    ("QOS", Key::Access(AccessKind::Qos)),
    ("AllowedPartitions", Key::Access(AccessKind::AllowedPartitions)),
    ("MaxStartDelay", Key::MaxStartDelay),
    ("Comment", Key::Comment),
    ("Force", Key::Force),
    ("BurstBuffer", Key::Absent("burst buffers")),
    ("Watts", Key::Absent("power budgets")),
];

/// A line such as `ReservationName=a StartTime=now Duration=60 NodeCnt=2 Users=ada`.
pub fn parse_line(line: &str, now: Time, zone: &TimeZone) -> Result<ReservationEdit, BadWord> {
    let pairs = pairs::parse_line(line).map_err(|cause| BadWord { headline: "Invalid input".into(), cause })?;
    parse_pairs(&pairs, now, zone)
}

/// Checks each word on its own. Whether they are complete and agree is the scheduler's to judge.
/// The bare word `reservation` is passed over.
pub fn parse_pairs(pairs: &[Pair], now: Time, zone: &TimeZone) -> Result<ReservationEdit, BadWord> {
    let mut edit = ReservationEdit::default();
    for pair in pairs {
        let refuse =
            |words: &str, cause| BadWord { headline: format!("{words} {}", printable(&pair.to_string())), cause };
        let key = pairs::lookup(&pair.key, KEYS, "reservation field").map_err(|e| refuse("Unknown parameter", e))?;
        apply(&mut edit, key, pair, now, zone).map_err(|cause| match key {
            Key::Start => refuse("Invalid start time", cause),
            Key::End => refuse("Invalid end time", cause),
            Key::Duration => refuse("Invalid duration", cause),
            Key::Flags => {
                let flags = printable(pair.value.as_deref().unwrap_or_default());
                BadWord { headline: format!("Error parsing flags {flags}"), cause }
            }
            _ => refuse("Invalid value", cause),
        })?;
    }
    Ok(edit)
}

fn apply(edit: &mut ReservationEdit, key: Key, pair: &Pair, now: Time, zone: &TimeZone) -> TextResult<()> {
    let value = match key {
        Key::Name if pair.value.is_none() => return Ok(()),
        Key::Skip | Key::Force if pair.value.is_none() => "",
        Key::Duration | Key::Flags | Key::Nodes | Key::Access(_) => pair.operand()?,
        _ => pair.assigned()?,
    };
    let given = Some(value).filter(|value| !value.is_empty());
    let point = |text| time::parse_spec(text, now, zone);
    let day = |text| time::parse_day(text, now, zone);
    match key {
        Key::Name => edit.name = given.map(String::from),
        Key::Start if value.eq_ignore_ascii_case("earliest") => edit.start = Some(Start::Earliest),
        Key::Start => edit.start = Some(Start::At(point(value)?)),
        Key::End => edit.end = Some(point(value)?),
        Key::Duration => {
            let span = time::parse_minutes(value)?;
            edit.duration = Some((pair.op, if span == Span::UNLIMITED { Span::days(365) } else { span }));
        }
        Key::Until => {
            let until = |text| day(text).map_or_else(|| point(text).map(Until::Time), |day| Ok(Until::Day(day)));
            edit.until = Some(given.map(until).transpose()?);
        }
        Key::Skip if given.is_none() => edit.skip.push(Skip::Next),
        Key::Skip => {
            for text in comma_list(value) {
                edit.skip.push(day(text).map_or_else(|| point(text).map(Skip::Time), |day| Ok(Skip::Day(day)))?);
            }
        }
        Key::Flags => {
            for text in comma_list(value) {
                edit.flags.extend(parse_flag(pair.op, text)?);
            }
        }
        Key::Nodes if value.eq_ignore_ascii_case("ALL") => edit.nodes = Some((pair.op, NodeChoice::All)),
        Key::Nodes => edit.nodes = Some((pair.op, NodeChoice::Named(hostlist::expand(value)?))),
        Key::NodeCount => edit.node_count = Some(given.map_or(Ok(0), parse_count)?),
        Key::Cores => edit.cores = Some(comma_list(value).map(parse_count).try_collect()?),
        Key::Tres | Key::TresPerNode => apply_tres(edit, value, key == Key::TresPerNode)?,
        Key::Licenses => edit.licenses.get_or_insert_default().extend(parse_licenses(value)?),
        Key::Features => edit.features = Some(given.map(str::parse).transpose()?),
        Key::Partition => edit.partition = Some(given.map(String::from)),
        Key::Access(list @ (AccessKind::Accounts | AccessKind::Qos)) => {
            edit.access.extend(parse_access(list, pair.op, &value.to_lowercase())?);
        }
        Key::Access(list) => edit.access.extend(parse_access(list, pair.op, value)?),
        Key::MaxStartDelay => {
            edit.max_start_delay = Some(given.map(time::parse_duration).transpose()?.filter(|&span| span > Span::ZERO));
        }
        Key::Comment => edit.comment = Some(given.map(String::from)),
        Key::Force => edit.force = given.map_or(Ok(true), parse_yes_no)?,
        Key::Absent(what) => return Err(TextError(format!("Berth has no {what}; leave the field out"))),
    }
    Ok(())
}

/// `None` for the flags that are printed only because of the way in which the nodes were given.
fn parse_flag(op: Op, text: &str) -> TextResult<Option<(Op, Flag)>> {
    let (op, text) = match (text.strip_prefix('-'), op) {
        (Some(text), _) => (Op::Remove, text),
        (None, Op::Remove) => (Op::Remove, text),
        (None, _) => (Op::Add, text.strip_prefix('+').unwrap_or(text)),
    };
    let mut table: Vec<_> =
        ReservationFlags::all().iter_names().map(|(n, flag)| (n, Some(Flag::Plain(flag)))).collect();
    table.extend([
        ("MAINTENANCE", Some(Flag::Plain(ReservationFlags::MAINT))),
        ("LICENSE_ONLY", Some(Flag::Plain(ReservationFlags::ANY_NODES))),
        ("HOURLY", Some(Flag::Repeat(Repeat::Hourly))),
        ("DAILY", Some(Flag::Repeat(Repeat::Daily))),
        ("WEEKDAY", Some(Flag::Repeat(Repeat::Weekday))),
        ("WEEKEND", Some(Flag::Repeat(Repeat::Weekend))),
        ("WEEKLY", Some(Flag::Repeat(Repeat::Weekly))),
        ("TIME_FLOAT", Some(Flag::TimeFloat)),
        ("PURGE_COMP", Some(Flag::PurgeComp(None))),
        ("SPEC_NODES", None),
        ("ALL_NODES", None),
    ]);
    let Pair { key, value, .. } = Pair::from_word(text);
    match (pairs::lookup(&key, &table, "reservation flag")?, value) {
        (flag, None) => Ok(flag.map(|flag| (op, flag))),
        (Some(Flag::PurgeComp(_)), Some(idle)) => Ok(Some((op, Flag::PurgeComp(Some(time::parse_duration(&idle)?))))),
        _ => Err(TextError::expected(text, "a flag that takes a value; only PURGE_COMP does")),
    }
}

fn apply_tres(edit: &mut ReservationEdit, list: &str, per_node: bool) -> TextResult<()> {
    let mut portion = Portion::default();
    for entry in comma_list(list) {
        let unknown = || {
            let totals_only = if per_node { "" } else { ", node=N, license/NAME=N" };
            TextError::expected(entry, &format!("one of cpu=N, gres/gpu[:TYPE]=N{totals_only}"))
        };
        let (name, count) = entry.rsplit_once(['=', ':']).ok_or_else(unknown)?;
        let count = parse_count(count)?;
        match strip_prefix_any_case(name, "license/") {
            Some(license) if !per_node => {
                edit.licenses.get_or_insert_default().extend(parse_licenses(&format!("{license}:{count}"))?);
            }
            _ if name.eq_ignore_ascii_case("cpu") => portion.cpus = Some(count),
            _ if name.eq_ignore_ascii_case("node") && !per_node => edit.node_count = Some(count),
            _ if portion.gpus.is_some() => return Err(TextError::expected(list, "supported: name one type of GPU")),
            _ => portion.gpus = parse_gres(&format!("{name}:{count}")).map_err(|_| unknown())?.pop(),
        }
    }
    if portion != Portion::default() || list.is_empty() {
        *(if per_node { &mut edit.per_node } else { &mut edit.total }) = Some(portion);
    }
    Ok(())
}

/// Plain names replace the list. Signed names change it: `+` lets in and `-` keeps out, whichever kind of list it is.
fn parse_access(list: AccessKind, op: Op, value: &str) -> TextResult<Vec<AccessEdit>> {
    let edit = |op, deny, names: Vec<&str>| AccessEdit {
        list,
        op,
        deny,
        names: names.into_iter().unique().map(String::from).collect(),
    };
    let [plus, minus] =
        ['+', '-'].map(|sign| comma_list(value).filter_map(|name| name.strip_prefix(sign)).collect_vec());
    match plus.len() + minus.len() {
        0 => Ok(vec![edit(op, false, comma_list(value).collect())]),
        signed if signed == comma_list(value).count() => {
            let op = if op == Op::Set { Op::Add } else { op };
            Ok([edit(op, false, plus), edit(op, true, minus)]
                .into_iter()
                .filter(|edit| !edit.names.is_empty())
                .collect())
        }
        _ => Err(TextError::expected(value, "one kind of list; put \"+\" or \"-\" before every name, or before none")),
    }
}
