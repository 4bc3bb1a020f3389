//! `scontrol`: shows and changes jobs, nodes, partitions and reservations.

mod change_cluster;
mod change_job;
mod change_reservation;
mod describe_cluster;
mod describe_job;
mod describe_reservation;
mod show;

use std::ffi::OsString;

use berth_model::text::pairs::{self, Pair};
use berth_model::{Command, JobAction, Refusal, Reply};
use berth_protocol::{Admin, Client, ControllerRole};

use super::console::{Failure, Outcome, print_line};
use super::options::{Opt, no_effect, opt, set, specs};
use super::{Program, cluster};
pub use describe_reservation::{access_names, flags as reservation_flags};

pub const PROGRAM: Program = Program {
    name: "scontrol",
    summary: "Show and change jobs, nodes, partitions and reservations",
    operands: "COMMAND",
    notes: || {
        "The commands, whose words may be shortened and in any case:
  show job|step|node|partition|reservation|licenses [NAME]
  show config
  show hostnames|hostlist|hostlistsorted [HOSTS]
  create reservation|partition KEY=VALUE...
  update JobId=ID|NodeName=HOSTS|PartitionName=NAME|ReservationName=NAME KEY=VALUE...
  delete NodeName=HOSTS|PartitionName=NAME|ReservationName=NAME
  hold|uhold|release|requeue|requeuehold JOB...
  write batch_script JOB [FILE|-]
  reconfigure
  ping
  version

An unknown key is answered with the keys that there are."
            .into()
    },
    examples: &[
        (
            "Reserve two nodes every weekday morning",
            "scontrol create reservation=debug StartTime=09:00 Duration=3:00:00 NodeCnt=2 Users=ada Flags=WEEKDAY",
        ),
        (
            "See what a maintenance window would delay",
            "scontrol --test-only create reservation StartTime=earliest Duration=60 Nodes=ALL Users=root",
        ),
        ("Take a node out of service", "scontrol update NodeName=n1 State=DRAIN Reason='bad disk'"),
        ("Shorten a job's time limit", "scontrol update JobId=12 TimeLimit=30"),
    ],
    options: || specs(OPTIONS),
    options_first: false,
    usage_status: 1,
    main,
};

#[derive(Default)]
struct Settings {
    all: bool,
    details: bool,
    one_line: bool,
    json: bool,
    quiet: bool,
    test_only: bool,
    force: bool,
    clusters: Option<String>,
}

const OPTIONS: &[Opt<Settings>] = &[
    opt("-a --all", "Show hidden partitions, and those closed to you", |it, _| set(&mut it.all, true)),
    opt("--hide", "Undo --all", |it, _| set(&mut it.all, false)),
    opt("-d --details", "Show what a job holds on each node", |it, _| set(&mut it.details, true)),
    opt("-o --oneliner", "Show each record on one line", |it, _| set(&mut it.one_line, true)),
    opt("--json", "Show JSON", |it, _| set(&mut it.json, true)),
    opt("--test-only", "Say what a new or changed reservation would do, and change nothing", |it, _| {
        set(&mut it.test_only, true)
    }),
    opt("--force", "Update a reservation even if that cuts running jobs short", |it, _| set(&mut it.force, true)),
    opt("-M --clusters --cluster=NAME", "This cluster's name", |it, text| set(&mut it.clusters, Some(text.into()))),
    opt("-Q --quiet", "Leave out warnings", |it, _| set(&mut it.quiet, true)),
    opt("--local", "Accepted; there is one cluster", no_effect),
    opt("-v --verbose", "Accepted; use berth why for details", no_effect),
];

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Show,
    Create,
    Update,
    Delete,
    Hold {
        as_user: bool,
    },
    Release,
    Requeue {
        hold: bool,
    },
    Write,
    Reconfigure,
    Ping,
    /// It does what the option of this name does.
    Option(&'static str),
}

const VERBS: &[(&str, Verb)] = &[
    ("show", Verb::Show),
    ("create", Verb::Create),
    ("update", Verb::Update),
    ("delete", Verb::Delete),
    ("hold", Verb::Hold { as_user: false }),
    ("uhold", Verb::Hold { as_user: true }),
    ("release", Verb::Release),
    ("requeue", Verb::Requeue { hold: false }),
    ("requeuehold", Verb::Requeue { hold: true }),
    ("write", Verb::Write),
    ("reconfigure", Verb::Reconfigure),
    ("ping", Verb::Ping),
    ("version", Verb::Option("--version")),
    ("help", Verb::Option("--help")),
];

/// What `create`, `update` and `delete` act on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Entity {
    Job,
    Reservation,
    Node,
    Partition,
}

const ENTITIES: &[(&str, Entity)] = &[
    ("JobId", Entity::Job),
    ("JobName", Entity::Job),
    ("ReservationName", Entity::Reservation),
    ("NodeName", Entity::Node),
    ("PartitionName", Entity::Partition),
];

struct Scontrol {
    settings: Settings,
    client: Client,
}

fn main(args: Vec<OsString>) -> Outcome {
    let line = PROGRAM.parse(args)?;
    let mut scontrol = Scontrol { settings: Settings::default(), client: cluster::connect()? };
    line.apply(OPTIONS, &mut scontrol.settings)?;
    let words: Vec<String> = (line.operands.into_iter().map(OsString::into_string).collect::<Result<_, _>>())
        .map_err(|word| Failure::error(format_args!("{} is not valid UTF-8", word.display())))?;
    let Some((verb, words)) = words.split_first() else {
        return Err(Failure::error("a command is missing; scontrol --help lists them"));
    };
    let verb = (pairs::lookup(verb, VERBS, "command"))
        .map_err(|cause| Failure::plain(format_args!("invalid keyword: {verb}")).and_error(cause))?;
    cluster::check_name(&mut scontrol.client, scontrol.settings.clusters.as_deref()).map_err(load_failure)?;
    scontrol.run(verb, words)
}

fn load_failure(refusal: Refusal) -> Failure {
    Failure::refused_plain("slurm_load_ctl_conf error", refusal)
}

impl Scontrol {
    fn run(&mut self, verb: Verb, words: &[String]) -> Outcome {
        let pairs: Vec<Pair> = words.iter().map(|word| Pair::from_word(word)).collect();
        // A job's keys include the others' names, and a reservation's a partition's, so the first in that order counts.
        let entity = pairs.iter().filter_map(|pair| pairs::lookup(&pair.key, ENTITIES, "entity").ok()).min();
        let changes_reservation = matches!(verb, Verb::Create | Verb::Update) && entity == Some(Entity::Reservation);
        if self.settings.test_only && !changes_reservation {
            return Err(Failure::error("--test-only works with create reservation and update reservation alone"));
        }
        match (verb, entity) {
            (Verb::Show, _) => self.show(words),
            (Verb::Create, Some(Entity::Reservation)) => self.create_reservation(&pairs),
            (Verb::Create, Some(Entity::Partition)) => self.put_partition(&pairs, true),
            (Verb::Create, _) => {
                Err(Failure::error("Invalid creation entity; name a ReservationName or a PartitionName"))
            }
            (Verb::Update, Some(Entity::Job)) => self.update_job(&name_first(pairs)),
            (Verb::Update, Some(Entity::Reservation)) => self.update_reservation(&name_first(pairs)),
            (Verb::Update, Some(Entity::Node)) => self.update_nodes(&name_first(pairs)),
            (Verb::Update, Some(Entity::Partition)) => self.put_partition(&name_first(pairs), false),
            (Verb::Update, None) => Err(Failure::plain("No valid entity in update command")
                .and_error("name a JobId, NodeName, PartitionName or ReservationName")),
            (Verb::Delete, _) => self.delete(&name_first(pairs)),
            (Verb::Hold { as_user }, _) => self.act_on_jobs(&pairs, JobAction::Hold { as_user }),
            (Verb::Release, _) => self.act_on_jobs(&pairs, JobAction::Release),
            (Verb::Requeue { hold }, _) => self.act_on_jobs(&pairs, JobAction::Requeue { hold }),
            (Verb::Write, _) => self.write_script(words),
            (Verb::Reconfigure, _) => {
                let reply = self.client.administer(Admin::Reconfigure);
                self.finish(reply).map_err(|refusal| Failure::refused_plain("slurm_reconfigure error", refusal))
            }
            (Verb::Ping, _) => self.ping(),
            (Verb::Option(option), _) => PROGRAM.parse(vec![option.into()]).map(drop),
        }
    }

    fn change(&mut self, command: Command) -> Result<(), Refusal> {
        let reply = self.client.command(command);
        self.finish(reply)
    }

    fn finish(&self, reply: Result<Reply, Refusal>) -> Result<(), Refusal> {
        match reply? {
            Reply::Done { warnings } | Reply::Reserved { warnings, .. } => self.warn(warnings),
            _ => return Err(berth_protocol::unexpected()),
        }
        Ok(())
    }

    fn warn(&self, warnings: Vec<String>) {
        PROGRAM.warn(warnings.iter().filter(|_| !self.settings.quiet));
    }

    fn ping(&mut self) -> Outcome {
        let mut controllers = match self.client.status() {
            Ok(status) => status.controllers,
            Err(refusal) => {
                print_line("Slurmctld(primary) is DOWN")?;
                return Err(Failure::error(refusal.detail));
            }
        };
        controllers.sort_by_key(|controller| controller.role != ControllerRole::Leader);
        controllers.iter().enumerate().try_for_each(|(rank, controller)| {
            let role = if rank == 0 { "primary".into() } else { format!("backup{rank}") };
            let state = if controller.responding { "UP" } else { "DOWN" };
            print_line(format_args!("Slurmctld({role}) at {} is {state}", controller.name))
        })
    }
}

/// Reads `job 12 KEY=VALUE...` as `job=12 KEY=VALUE...`.
fn name_first(mut pairs: Vec<Pair>) -> Vec<Pair> {
    let entity = |pair: &Pair| pairs::lookup(&pair.key, ENTITIES, "entity");
    if let [first @ Pair { value: None, .. }, Pair { value: None, .. }, rest @ ..] = &pairs[..]
        && rest.iter().all(|later| later.is("JobName") || entity(later) != entity(first))
    {
        pairs[0].value = Some(pairs.remove(1).key);
    }
    pairs
}

fn update_failure(refusal: Refusal) -> Failure {
    Failure::refused_plain("slurm_update error", refusal)
}

/// For a word that is no key of what is being updated.
fn unknown_key(pair: &Pair, cause: impl std::fmt::Display) -> Failure {
    Failure::plain(format_args!("Update of this parameter is not supported: {pair}"))
        .and_plain("Request aborted")
        .and_error(cause)
}
