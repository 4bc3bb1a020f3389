//! The options that `squeue` and `sinfo` share, and the frame around their tables.

use std::thread;
use std::time::Duration;

use berth_model::text::parse_number;
use berth_model::{Refusal, text::TextError};
use berth_protocol::Client;

use super::console::{Failure, Outcome, Output};
use super::options::{Opt, no_effect, opt, set};
use super::table::{Fields, Table};
use super::{clock, cluster};

#[derive(Default)]
pub struct Listing {
    pub no_header: bool,
    pub long: bool,
    pub json: bool,
    pub sort: Option<String>,
    format: Option<Format>,
    unit: Option<char>,
    every: Option<u64>,
    clusters: Option<String>,
}

enum Format {
    Letters(String),
    Names(String),
}

pub const OPTIONS: &[Opt<Listing>] = &[
    opt("-h --noheader", "Leave out the header", |it, _| set(&mut it.no_header, true)),
    opt("-l --long", "Show more columns", |it, _| {
        it.format = None;
        set(&mut it.long, true)
    }),
    opt("-o --format=FORMAT", "Columns as %[.][WIDTH]LETTER amid text; the dot aligns right", |it, text| {
        set(&mut it.format, Some(Format::Letters(text.into())))
    }),
    opt("-O --Format=FIELDS", "Columns as NAME[:[.][WIDTH][SUFFIX]],...", |it, text| {
        set(&mut it.format, Some(Format::Names(text.into())))
    }),
    opt("-S --sort=FIELDS", "Sort by these letters or names; - reverses one", |it, text| {
        set(&mut it.sort, Some(text.into()))
    }),
    opt("--json", "Print JSON", |it, _| set(&mut it.json, true)),
    opt("--noconvert", "Show sizes in megabytes", |it, _| set(&mut it.unit, Some('M'))),
    opt("-i --iterate=SECONDS", "Repeat at this interval", |it, text| match parse_number(text)? {
        0 => Err(TextError::expected(text, "a number of seconds from 1 up")),
        seconds => set(&mut it.every, Some(seconds)),
    }),
    opt("-M --clusters --cluster=NAME", "This cluster's name, or all", |it, text| {
        set(&mut it.clusters, Some(text.into()))
    }),
    opt("--local", "Accepted; there is one cluster", no_effect),
    opt("-v --verbose", "Accepted; use berth why for details", no_effect),
];

/// What follows `SQUEUE_` or `SINFO_` in a variable's name, and its option.
pub const VARIABLES: &[(&str, &str)] =
    &[("ALL", "all"), ("FORMAT", "format"), ("FORMAT2", "Format"), ("PARTITION", "partition"), ("SORT", "sort")];

impl Listing {
    pub fn table<R>(&self, fields: &Fields<R>, default: &str) -> Outcome<Table<R>> {
        let mut table = match &self.format {
            None => fields.by_letters(default),
            Some(Format::Letters(format)) => fields.by_letters(format),
            Some(Format::Names(format)) => fields.by_names(format),
        }?;
        table.unit = self.unit;
        Ok(table)
    }

    /// Fetches and prints, once or at the interval. Nothing is printed unless the fetch succeeds.
    pub fn run<T>(
        &self,
        refused: fn(Refusal) -> Failure,
        mut fetch: impl FnMut(&mut Client) -> Result<T, Refusal>,
        mut print: impl FnMut(&mut Output, T) -> Outcome,
    ) -> Outcome {
        let mut client = cluster::connect()?;
        let cluster_name = cluster::check_name(&mut client, self.clusters.as_deref()).map_err(refused)?;
        let framed = !self.no_header && !self.json;
        loop {
            let fetched = fetch(&mut client).map_err(refused)?;
            Output::with(|out| {
                if framed && (self.long || self.every.is_some()) {
                    writeln!(out, "{}", clock::heading())?;
                }
                if let Some(name) = cluster_name.as_ref().filter(|_| framed) {
                    writeln!(out, "CLUSTER: {name}")?;
                }
                print(out, fetched)?;
                if self.every.is_some() { writeln!(out) } else { Ok(()) }
            })?;
            let Some(seconds) = self.every else { return Ok(()) };
            thread::sleep(Duration::from_secs(seconds));
        }
    }
}
