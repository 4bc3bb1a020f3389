//! Reads the output of `scontrol show reservation`, with or without `-o`.

use anyhow::{bail, ensure};

/// Values are printed without quotes and may hold blanks, so only a known key starts a field.
const KEYS: &str = "ReservationName StartTime EndTime Duration Nodes NodeCnt CoreCnt Features PartitionName Flags \
    NodeName CoreIDs TRES TRESPerNode Users Groups Accounts QOS AllowedPartitions Licenses State BurstBuffer Watts \
    MaxStartDelay Comment IdleSince PurgeTime Degraded TimeZone Until Skip Skipped";

/// One reservation as it was printed.
pub struct Entry {
    pub line: usize,
    /// With the keys spelt as in [`KEYS`]. The first is the name.
    fields: Vec<(&'static str, String)>,
}

impl Entry {
    pub fn name(&self) -> &str {
        &self.fields[0].1
    }

    /// The fields that have a value.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let is_set = |value: &str| !["", "(null)", "n/a"].iter().any(|none| value.eq_ignore_ascii_case(none));
        self.fields.iter().map(|(key, value)| (*key, value.as_str())).filter(move |(_, value)| is_set(value))
    }

    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.fields().find(|(key, _)| *key == wanted).map(|(_, value)| value)
    }

    pub fn has_flag(&self, wanted: &str) -> bool {
        self.get("Flags").is_some_and(|flags| flags.split(',').any(|flag| flag.eq_ignore_ascii_case(wanted)))
    }
}

pub fn read(text: &str) -> anyhow::Result<Vec<Entry>> {
    ensure!(!text.contains('\0'), "it is binary or UTF-16; save it as UTF-8 text");
    ensure!(!text.trim().is_empty(), "it is empty; did the scontrol that made it fail?");
    let mut entries: Vec<Entry> = Vec::new();
    for (line, text) in berth_model::text::saved_lines(text) {
        if text.trim_start().starts_with('#') || text.trim() == "No reservations in the system" {
            continue;
        }
        for (position, word) in
            text.split_inclusive(char::is_whitespace).skip_while(|word| word.trim().is_empty()).enumerate()
        {
            let known = |(key, value): (&str, &str)| {
                KEYS.split_whitespace().find(|known| known.eq_ignore_ascii_case(key)).map(|key| (key, value.to_owned()))
            };
            // A comment is free text, and runs to the end of its line.
            let in_comment = position > 0
                && entries.last().and_then(|it| it.fields.last()).is_some_and(|(key, _)| *key == "Comment");
            match (word.split_once('=').and_then(known).filter(|_| !in_comment), entries.last_mut()) {
                (Some(field @ ("ReservationName", _)), _) => entries.push(Entry { line, fields: vec![field] }),
                (Some(("StartTime", _)), Some(entry)) if entry.get("StartTime").is_some() => {
                    bail!("line {line} describes a reservation, but ReservationName= is missing")
                }
                (Some(field), Some(entry)) => entry.fields.push(field),
                (None, Some(entry)) if position > 0 => entry.fields.iter_mut().rev().take(1).for_each(|f| f.1 += word),
                _ => bail!(
                    "line {line} does not come from `scontrol -o show reservation`: it starts with {:.40?}",
                    word.trim()
                ),
            }
        }
    }
    entries
        .iter_mut()
        .flat_map(|entry| &mut entry.fields)
        .for_each(|(_, value)| value.truncate(value.trim_end().len()));
    Ok(entries)
}

#[test]
fn damaged_listings_are_read_or_refused() {
    let listing =
        "ReservationName=a StartTime=2027-03-01T13:00:00\n   Nodes=n[1-2] Flags=DAILY\n   Users=ada Comment=b c\n";
    crate::fuzz::assert_survives(listing, |text| read(text).is_ok());
}

#[test]
fn a_comment_stays_text() {
    let entries =
        read("ReservationName=a Users=ada Comment=ask for Users=bob or ReservationName=b\n Nodes=n1").unwrap();
    let fields: Vec<_> = entries.iter().flat_map(Entry::fields).map(|(_, value)| value).collect();
    assert_eq!(fields, ["a", "ada", "ask for Users=bob or ReservationName=b", "n1"]);
}
