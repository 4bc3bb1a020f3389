//! `sshare`: shows shares, usage and fair-share factors.

use std::ffi::OsString;

use berth_model::{AssociationRow, ShareStanding};

use super::console::{Failure, Outcome};
use super::options::{Opt, no_effect, opt, set, specs};
use super::selection::extend;
use super::table::{BLANK, Fields, Style, Value, number, shown, sized, text};
use super::{Program, cluster, sacctmgr, users};

pub const PROGRAM: Program = Program {
    name: "sshare",
    summary: "Show shares, usage and fair-share factors",
    operands: "",
    notes: || {
        format!(
            "By default it lists all accounts, and you. Usage is in decayed CPU-seconds.\n\nThe fields:\n{}",
            FIELDS.describe()
        )
    },
    examples: &[
        ("Show everyone, with the figure that ranks siblings", "sshare -a -l"),
        ("Show your own accounts", "sshare -U"),
    ],
    options: || specs(OPTIONS),
    options_first: false,
    usage_status: 1,
    main,
};

#[derive(Default)]
struct Sshare {
    accounts: Vec<String>,
    users: Vec<String>,
    all_users: bool,
    only_users: bool,
    format: Vec<String>,
    style: Style,
    clusters: Option<String>,
}

const DEFAULT_FORMAT: &str = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare";
const LONG_FORMAT: &str = "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS";

const OPTIONS: &[Opt<Sshare>] = &[
    opt("-A --accounts=LIST", "Only these accounts", |it, text| extend(&mut it.accounts, &text.to_lowercase())),
    opt("-a --all", "Show all users", |it, _| set(&mut it.all_users, true)),
    opt("-u --users=LIST", "Show these users", |it, text| extend(&mut it.users, text)),
    opt("-U --Users", "Leave out the accounts' own lines", |it, _| set(&mut it.only_users, true)),
    opt("-l --long", "Show more columns", |it, _| extend(&mut it.format, LONG_FORMAT)),
    opt("-o --format=FIELDS", "Columns as NAME[%[-]WIDTH],...", |it, text| extend(&mut it.format, text)),
    opt("-n --noheader", "Leave out the header", |it, _| set(&mut it.style.no_header, true)),
    opt("-p --parsable", "End each column with |", |it, _| set(&mut it.style.parsable, Some(true))),
    opt("-P --parsable2", "Put | between the columns", |it, _| set(&mut it.style.parsable, Some(false))),
    opt("-M --clusters=NAME", "This cluster's name, or all", |it, text| set(&mut it.clusters, Some(text.into()))),
    opt("-v --verbose", "Accepted; there is no more to say", no_effect),
];

const FIELDS: Fields<AssociationRow> = Fields {
    complaint: |name| format!("Invalid field requested: \"{name}\""),
    all: &[
        sized("Account", -20, |row| shown(format_args!("{:1$}{2}", "", row.depth, row.own.account))),
        sized("User", 10, |row| row.own.user.as_deref().map_or(BLANK, text)),
        sized("RawShares", 10, |row| if is_top(row) { BLANK } else { row.own.shares.map_or(text("parent"), number) }),
        sized("NormShares", 11, |row| fraction(row, |it| Some(it.shares))),
        sized("RawUsage", 11, |row| row.standing.map_or(BLANK, |it| number(it.raw_usage as u64))),
        sized("NormUsage", 11, |row| fraction(row, |it| (!is_top(row)).then_some(it.cluster_usage))),
        sized("EffectvUsage", 13, |row| fraction(row, |it| Some(if is_top(row) { 1.0 } else { it.usage }))),
        sized("FairShare", 10, |row| fraction(row, |it| it.factor)),
        sized("LevelFS", 10, |row| fraction(row, |it| (!is_top(row) && row.own.shares.is_some()).then_some(it.level))),
    ],
};

fn is_top(row: &AssociationRow) -> bool {
    row.own.user.is_none() && row.own.parent.is_none()
}

fn fraction(row: &AssociationRow, get: impl Fn(ShareStanding) -> Option<f64>) -> Value<'static> {
    row.standing.and_then(get).map_or(BLANK, |value| shown(format_args!("{value:.6}")))
}

fn main(args: Vec<OsString>) -> Outcome {
    let (line, mut it) = (PROGRAM.parse(args)?, Sshare::default());
    line.refuse_operands("Unknown arguments")?;
    line.apply(OPTIONS, &mut it)?;
    if it.users.is_empty() {
        it.users.extend(users::user_name(&nix::unistd::getuid().to_string()));
    }
    let mut client = cluster::connect()?;
    cluster::check_name(&mut client, it.clusters.as_deref()).map_err(|refusal| Failure::error(refusal.detail))?;
    let mut rows = sacctmgr::fetch(&mut client)?.associations;
    rows.retain(|row| {
        row.standing.is_some()
            && (it.accounts.is_empty() || it.accounts.contains(&row.own.account))
            && row.own.user.as_ref().map_or(!it.only_users, |user| it.all_users || it.users.contains(user))
    });
    rows.iter_mut().filter(|_| it.only_users).for_each(|row| row.depth = 0);
    let format = if it.format.is_empty() { DEFAULT_FORMAT.into() } else { it.format.join(",") };
    FIELDS.print(&format, it.style, &rows)
}
