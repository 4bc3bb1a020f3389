//! `berth import`.

mod listing;

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use berth_model::text::pairs::Pair;
use berth_model::text::{comma_list, hostlist, parse_number, printable, reservation, time};
use berth_model::{Command, NodeChoice, Refusal, RefusalCode, Reply, ReservationEdit, Time};
use berth_protocol::{Client, now};
use itertools::Itertools;
use jiff::tz::TimeZone;

use crate::cluster;
use listing::Entry;

#[derive(clap::Args)]
#[command(after_help = "Times are read in this shell's time zone, which is the one that scontrol prints in. A \
    reservation whose name is taken is left alone, so the command can be repeated.\n\n\
    Example:\n  /usr/bin/scontrol -o show reservation >reservations.txt\n  berth import reservations.txt")]
pub struct ImportArgs {
    /// The output of `scontrol -o show reservation`
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Check each reservation against the cluster as it is, and create none
    #[arg(long)]
    test_only: bool,
}

/// What an entry is read against.
struct Setting {
    now: Time,
    zone: TimeZone,
    cores: HashMap<String, u32>,
}

pub fn run(args: ImportArgs) -> anyhow::Result<()> {
    let entries = read(&args.file).and_then(|bytes| listing::read(&String::from_utf8_lossy(&bytes)));
    let mut entries = entries.with_context(|| args.file.display().to_string())?;
    // MAINT and OVERLAP may be laid over the others, but not the others over them. Those by count take what is left.
    entries.sort_by_key(|entry| (entry.has_flag("MAINT"), entry.has_flag("OVERLAP"), !entry.has_flag("SPEC_NODES")));

    let mut client = Client::from_env()?;
    let nodes = cluster::nodes(&mut client)?;
    let cores = nodes.iter().map(|row| &row.node.def).map(|def| (def.name.clone(), def.sockets * def.cores_per_socket));
    let setting = Setting { now: now(), zone: TimeZone::system(), cores: cores.collect() };
    let mut failures = 0;
    for entry in &entries {
        let result = match import(&mut client, entry, &setting, args.test_only) {
            Ok(result) => result,
            Err(error) if error.downcast_ref().is_some_and(stops_all) => return Err(error),
            Err(error) => {
                failures += 1;
                format!("FAILED (line {}): {error:#}", entry.line)
            }
        };
        // A reader that has gone must not leave the import half done.
        let _ = writeln!(io::stdout(), "{}", printable(&format!("{}: {result}", entry.name())));
    }
    ensure!(
        failures == 0,
        "{failures} of {} reservations cannot be imported; mend them and run this again",
        entries.len()
    );
    Ok(())
}

fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    if file != Path::new("-") {
        return Ok(fs::read(file)?);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn stops_all(refusal: &Refusal) -> bool {
    matches!(refusal.code, RefusalCode::Unavailable | RefusalCode::TimedOut)
}

fn import(client: &mut Client, entry: &Entry, setting: &Setting, test_only: bool) -> anyhow::Result<String> {
    let Some(edit) = setting.edit_for(entry)? else { return Ok("skipped, because it is over".into()) };
    let by_count = match &edit.nodes {
        Some((_, NodeChoice::Named(names))) if edit.cores.is_none() && !entry.has_flag("SPEC_NODES") => {
            Some(ReservationEdit {
                name: edit.name.clone(),
                node_count: Some(names.len() as u32),
                ..Default::default()
            })
        }
        _ => None,
    };
    let spreads_cores = edit.cores.as_ref().is_some_and(|cores| cores.len() == 1) && entry.get("NodeCnt") != Some("1");
    let (result, mut notes) = match client.command(Command::CreateReservation { edit: Box::new(edit), test_only }) {
        Ok(Reply::Reserved { warnings, .. }) => ("created", warnings),
        Ok(Reply::WouldReserve(forecast)) => ("can be created", forecast.warnings),
        Ok(_) => bail!(berth_protocol::unexpected()),
        Err(refusal) if refusal.code == RefusalCode::DuplicateReservation => ("skipped, because it exists", Vec::new()),
        Err(refusal) => bail!(refusal),
    };
    if result == "created"
        && let Some(edit) = by_count
    {
        // It keeps the nodes that it has, and replaces those that fail.
        client.command(Command::UpdateReservation { edit: Box::new(edit), test_only }).context("created, but")?;
    }
    if spreads_cores {
        notes.push("its cores are spread evenly, as the listing does not say how many each node gave".into());
    }
    if entry.has_flag("TIME_FLOAT") {
        notes.push("its lead time is short by the age of the listing".into());
    }
    Ok([result.to_owned()].into_iter().chain(notes).join("; "))
}

impl Setting {
    /// `None` if the reservation is over.
    fn edit_for(&self, entry: &Entry) -> anyhow::Result<Option<ReservationEdit>> {
        const AS_PRINTED: &str = "ReservationName Features PartitionName Flags TRESPerNode Users Groups Accounts QOS \
            AllowedPartitions Licenses BurstBuffer Watts MaxStartDelay Comment Until Skip";
        let copied = entry.fields().filter(|(key, _)| AS_PRINTED.split_whitespace().contains(key));
        let mut words: Vec<String> = copied.map(|(key, value)| format!("{key}={value}")).collect();
        let Some(times) = self.times(entry)? else { return Ok(None) };
        words.extend(times);
        words.extend(self.resources(entry)?);
        let pairs = words.iter().map(|word| Pair::from_word(word)).collect_vec();
        // `Until` and `Skip` are listed on the cluster's clock, and the other times have been made exact.
        let zone = entry.get("TimeZone").map(TimeZone::get).transpose().context("TimeZone")?;
        Ok(Some(reservation::parse_pairs(&pairs, self.now, zone.as_ref().unwrap_or(&self.zone))?))
    }

    fn times(&self, entry: &Entry) -> anyhow::Result<Option<Vec<String>>> {
        let point = |key| -> anyhow::Result<Time> {
            let text = entry.get(key).with_context(|| format!("{key}= is missing"))?;
            Ok(time::parse_past_spec(text, self.now, &self.zone).context(key)?.resolve(self.now))
        };
        let (start, end) = (point("StartTime")?, point("EndTime")?);
        let exact = |key: &str, time: Time| format!("{key}=uts{}", time.unix());
        let is_series = ["HOURLY", "DAILY", "WEEKDAY", "WEEKEND", "WEEKLY"].iter().any(|flag| entry.has_flag(flag));
        Ok(if entry.has_flag("TIME_FLOAT") {
            let lead = (start - self.now).as_seconds();
            ensure!(lead > 0, "the listing is too old to show how far ahead it floats; list it again");
            Some(vec![format!("StartTime=now+{lead}"), format!("Duration={}", time::duration(end - start))])
        } else if is_series {
            let force = (start < self.now).then(|| "Flags=FORCE_START".into());
            Some([exact("StartTime", start), exact("EndTime", end)].into_iter().chain(force).collect())
        } else {
            let start = if start <= self.now { "StartTime=now".into() } else { exact("StartTime", start) };
            (end > self.now).then(|| vec![start, exact("EndTime", end)])
        })
    }

    /// A listing gives nodes, a node count and a core count, whichever of them was asked for.
    fn resources(&self, entry: &Entry) -> anyhow::Result<Vec<String>> {
        let Some(list) = entry.get("Nodes") else {
            return Ok(Vec::from_iter(
                entry.get("NodeCnt").filter(|&count| count != "0").map(|n| format!("NodeCnt={n}")),
            ));
        };
        let names = hostlist::expand(list)?;
        let mut words = vec![if entry.has_flag("ALL_NODES") || entry.has_flag("PART_NODES") {
            "Nodes=ALL".into()
        } else if entry.has_flag("REPLACE") || entry.has_flag("REPLACE_DOWN") && !entry.has_flag("SPEC_NODES") {
            format!("NodeCnt={}", names.len())
        } else {
            format!("Nodes={list}")
        }];
        let all_cores: u32 = names.iter().filter_map(|name| self.cores.get(name)).sum();
        let cores: Option<u32> = entry.get("CoreCnt").map(parse_number).transpose().context("CoreCnt")?;
        if let Some(cores) = cores.filter(|&cores| cores < all_cores && !entry.has_flag("ALL_NODES")) {
            let ids = entry
                .fields()
                .filter(|(key, _)| *key == "CoreIDs")
                .map(|(_, ids)| hostlist::expand(&format!("c[{ids}]")));
            let each: Vec<usize> = ids.map_ok(|ids| ids.len()).try_collect().context("CoreIDs")?;
            words.push(format!(
                "CoreCnt={}",
                if each.len() == names.len() { each.iter().join(",") } else { cores.to_string() }
            ));
            let gpus = comma_list(entry.get("TRES").unwrap_or("")).filter(|tres| tres.starts_with("gres/"));
            words.extend(gpus.last().map(|gpus| format!("TRES={gpus}")));
        }
        Ok(words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "\
ReservationName=a b StartTime=2027-01-01T08:00:00 EndTime=2027-01-03T09:00:00 Duration=2-01:00:00 Nodes=n[1-2] \
NodeCnt=2 CoreCnt=8 Features=(null) PartitionName=(null) Flags=SPEC_NODES,PURGE_COMP=00:03:00 TRES=cpu=8 Users=-root \
Groups=(null) Accounts=(null) Licenses=(null) State=ACTIVE BurstBuffer=(null) Watts=n/a MaxStartDelay=(null)
ReservationName=cores StartTime=2027-01-05T08:00:00 EndTime=2027-01-05T09:00:00 Duration=01:00:00
   Nodes=n[1-2] NodeCnt=2 CoreCnt=3 Features=(null) PartitionName=batch Flags=DAILY,SPEC_NODES
     NodeName=n1 CoreIDs=0
     NodeName=n2 CoreIDs=0-1
   TRES=cpu=3
   Users=ada Groups=(null) Accounts=(null) Licenses=(null) State=INACTIVE BurstBuffer=(null) Watts=n/a

ReservationName=over StartTime=2026-01-01T08:00:00 EndTime=2026-01-01T09:00:00 Nodes=n1 Users=ada
";

    fn setting() -> Setting {
        let now = "2027-01-02T00:00Z".parse::<jiff::Timestamp>().unwrap().into();
        Setting { now, zone: TimeZone::UTC, cores: [("n1".into(), 4), ("n2".into(), 4)].into() }
    }

    fn edits(text: &str) -> Vec<Option<ReservationEdit>> {
        listing::read(text).unwrap().iter().map(|entry| setting().edit_for(entry).unwrap()).collect()
    }

    #[test]
    fn a_listing_becomes_the_commands_that_would_make_it_again() {
        let typed = |line| Some(reservation::parse_line(line, setting().now, &TimeZone::UTC).unwrap());
        let expected = [
            typed("Name='a b' StartTime=now EndTime=2027-01-03T09:00 Nodes=n[1-2] Flags=PURGE_COMP=3 Users=-root"),
            typed(
                "Name=cores StartTime=2027-01-05T08:00 EndTime=2027-01-05T09:00 Nodes=n[1-2] CoreCnt=1,2 \
                 PartitionName=batch Flags=DAILY Users=ada",
            ),
            None,
        ];
        assert_eq!(edits(LISTING), expected);
    }

    #[test]
    fn the_way_a_listing_was_saved_changes_nothing() {
        for variant in [
            format!("\u{feff}{}", LISTING.replace('\n', " \r\n").trim_end()),
            LISTING.replace(" Nodes=", "\t NODES=").replace("ReservationName", "reservationname"),
        ] {
            assert_eq!(edits(&variant), edits(LISTING));
        }
    }

    #[test]
    fn other_text_is_refused_with_its_line() {
        let error = listing::read("\nRESV_NAME STATE").err().unwrap().to_string();
        assert!(error.starts_with("line 2 ") && error.contains("RESV_NAME"), "{error}");
        assert!(listing::read(&LISTING.replace("ReservationName=cores", "")).is_err() && listing::read("\n").is_err());
    }
}
