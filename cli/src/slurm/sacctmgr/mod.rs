//! `sacctmgr`: manages accounts, users and qualities of service.

mod change;
mod clause;
mod dump;
mod list;

use std::ffi::OsString;

use berth_model::Accounting;
use berth_model::text::pairs::{Pair, lookup};
use berth_protocol::Client;

use super::console::{Failure, Outcome};
use super::options::{Opt, no_effect, opt, set, specs};
use super::table::Style;
use super::{Program, cluster};
use clause::Clause;

pub const PROGRAM: Program = Program {
    name: "sacctmgr",
    summary: "Manage accounts, users and qualities of service",
    operands: "COMMAND",
    notes: || {
        "The commands:\n  \
         add account|user|qos NAMES [SETTING=VALUE]...\n  \
         modify account|user|qos [where] NAMES [Account=LIST] set SETTING=VALUE...\n  \
         delete account|user|qos NAMES [Account=LIST]\n  \
         list account|user|association|qos|cluster [NAMES] [withassoc] [tree] [format=FIELDS]\n  \
         dump CLUSTER [file=PATH]\n  \
         load PATH\n\n\
         A command takes effect whole or not at all. Without -i, modify and delete ask first. A limit of -1 is none."
            .into()
    },
    examples: &[
        (
            "Add an account and two members",
            "sacctmgr add account physics Fairshare=10; sacctmgr add user ada,bob Account=physics",
        ),
        ("Limit a group's GPUs", "sacctmgr modify account physics set GrpTRES=gres/gpu=8"),
        ("Show the tree", "sacctmgr list association tree format=Account,User,Share,QOS"),
    ],
    options: || specs(OPTIONS),
    options_first: false,
    usage_status: 1,
    main,
};

#[derive(Default)]
struct Settings {
    immediate: bool,
    quiet: bool,
    with_associations: bool,
    style: Style,
}

const OPTIONS: &[Opt<Settings>] = &[
    opt("-i --immediate", "Do not ask before a change", |it, _| set(&mut it.immediate, true)),
    opt("-s --associations", "List each association of a user or account", |it, _| {
        set(&mut it.with_associations, true)
    }),
    opt("-Q --quiet", "Do not say what was changed", |it, _| set(&mut it.quiet, true)),
    opt("-v --verbose", "Accepted; there is no more to say", no_effect),
    opt("-n --noheader", "Leave out the header", |it, _| set(&mut it.style.no_header, true)),
    opt("-p --parsable", "End each column with |", |it, _| set(&mut it.style.parsable, Some(true))),
    opt("-P --parsable2", "Put | between the columns", |it, _| set(&mut it.style.parsable, Some(false))),
];

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Add,
    Modify,
    Delete,
    List,
    Dump,
    Load,
}

const VERBS: &[(&str, Verb)] = &[
    ("add", Verb::Add),
    ("create", Verb::Add),
    ("modify", Verb::Modify),
    ("update", Verb::Modify),
    ("delete", Verb::Delete),
    ("remove", Verb::Delete),
    ("list", Verb::List),
    ("show", Verb::List),
    ("dump", Verb::Dump),
    ("load", Verb::Load),
];

/// One command's connection, and the accounts as they were when it began.
struct Session {
    settings: Settings,
    client: Client,
    known: Accounting,
}

pub(super) fn fetch(client: &mut Client) -> Outcome<Accounting> {
    cluster::accounting(client).map_err(|refusal| Failure::refused("cannot read the accounts", refusal))
}

fn main(args: Vec<OsString>) -> Outcome {
    let (line, mut settings) = (PROGRAM.parse(args)?, Settings::default());
    line.apply(OPTIONS, &mut settings)?;
    let words: Vec<Pair> = line.operands.iter().map(|word| Pair::from_word(&word.to_string_lossy())).collect();
    let [verb, words @ ..] = &words[..] else {
        return Err(Failure::error("give a command, such as `sacctmgr list account`; --help lists them"));
    };
    let verb = lookup(&verb.key, VERBS, "command")?;
    let mut client = cluster::connect()?;
    let mut session = Session { settings, known: fetch(&mut client)?, client };
    match verb {
        Verb::Dump => session.dump(words),
        Verb::Load => session.load(words),
        Verb::Add => session.add(&Clause::parse(words, verb)?),
        Verb::Modify => session.modify(&Clause::parse(words, verb)?),
        Verb::Delete => session.delete(&Clause::parse(words, verb)?),
        Verb::List => session.list(&Clause::parse(words, verb)?),
    }
}
