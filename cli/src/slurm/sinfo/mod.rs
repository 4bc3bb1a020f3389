//! `sinfo`: lists partitions, nodes and reservations.

mod fields;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::rc::Rc;

use berth_model::text::hostlist::{self, natural_order};
use berth_model::text::{TextResult, comma_list};
use berth_model::{NodeRow, PartitionRow, ReservationRow};
use itertools::Itertools;

use super::console::{Failure, Outcome, Output};
use super::listing::{self, Listing};
use super::node_state::{NodeState, Wanted};
use super::options::{Opt, opt, set, specs};
use super::table::{Fields, Table, Value, field, or_null, shown, text};
use super::{Program, cluster, json};
use fields::Group;

pub const PROGRAM: Program = Program {
    name: "sinfo",
    summary: "List partitions, nodes and reservations",
    operands: "",
    notes: || {
        format!(
            "Nodes share a line when the columns shown are the same for them. After a state, * means that the node's agent\n\
             is not connected, and $ that the node is in maintenance.\n\nThe fields:\n{}",
            fields::NODES.describe()
        )
    },
    examples: &[
        ("Show each node's CPUs and GPUs", "sinfo -N -O NodeList,StateLong,CPUsState,Gres,GresUsed"),
        ("Show why nodes are out of service", "sinfo -R"),
        ("Show the reservations", "sinfo -T"),
    ],
    options: || [specs(OPTIONS), specs(listing::OPTIONS)].concat(),
    options_first: false,
    usage_status: 1,
    main,
};

#[derive(Default)]
struct Sinfo {
    listing: Listing,
    all: bool,
    exact: bool,
    by_node: bool,
    summary: bool,
    reasons: bool,
    reservations: bool,
    silent: Option<bool>,
    partitions: Vec<String>,
    nodes: Option<HashSet<String>>,
    /// A node must be in all states of one of these.
    states: Vec<Vec<Wanted>>,
}

const OPTIONS: &[Opt<Sinfo>] = &[
    opt("-a --all", "Show hidden partitions, and those closed to you", |it, _| set(&mut it.all, true)),
    opt("--hide", "Undo --all", |it, _| set(&mut it.all, false)),
    opt("-p --partition=LIST", "Only these partitions", |it, text| {
        set(&mut it.partitions, comma_list(text).map(String::from).collect())
    }),
    opt("-n --nodes=HOSTS", "Only these nodes", |it, text| {
        set(&mut it.nodes, Some(hostlist::expand(text)?.into_iter().collect()))
    }),
    opt("-t --states=STATES", "Only nodes in one of these states; & asks for several at once", |it, text| {
        let all_of = |names: &str| names.split('&').map(Wanted::parse).collect::<TextResult<_>>();
        set(&mut it.states, comma_list(text).map(all_of).try_collect()?)
    }),
    opt("-d --dead", "Only nodes whose agent is not connected", |it, _| set(&mut it.silent, Some(true))),
    opt("-r --responding", "Only nodes whose agent is connected", |it, _| set(&mut it.silent, Some(false))),
    opt("-N --Node", "Show a line for each node in each partition", |it, _| set(&mut it.by_node, true)),
    opt("-e --exact", "Do not merge nodes of different sizes", |it, _| set(&mut it.exact, true)),
    opt("-s --summarize", "Show a line for each partition", |it, _| set(&mut it.summary, true)),
    opt("-R --list-reasons", "Show why nodes are down or drained", |it, _| set(&mut it.reasons, true)),
    opt("-T --reservation", "Show reservations", |it, _| set(&mut it.reservations, true)),
];

const RESERVATIONS: Fields<ReservationRow> = Fields {
    complaint: str::to_owned,
    all: &[
        field("%n", "RESV_NAME", |row| text(&row.reservation.name)),
        field("%t", "STATE", |row| text(if row.active { "ACTIVE" } else { "INACTIVE" })),
        field("%s", "START_TIME", |row| Value::Time(row.window.start)),
        field("%e", "END_TIME", |row| Value::Time(row.window.end)),
        // It is padded here because it may outgrow its column, and must not be cut.
        field("%d", "   DURATION", |row| shown(format_args!("{:>11}", Value::Span(row.window.length()).to_string()))),
        field("%N", "NODELIST", |row| or_null([&row.nodes])),
    ],
};

fn main(args: Vec<OsString>) -> Outcome {
    let line = PROGRAM.parse(args)?;
    line.refuse_operands("Unrecognized option")?;
    let mut sinfo = Sinfo::default();
    for source in [&PROGRAM.parse_environment("SINFO_", listing::VARIABLES)?, &line] {
        source.apply(OPTIONS, &mut sinfo)?;
        source.apply(listing::OPTIONS, &mut sinfo.listing)?;
    }
    if sinfo.reservations {
        let refused = |refusal| Failure::refused_plain("slurm_load_reservations", refusal);
        return sinfo.listing.run(
            refused,
            |client| cluster::reservations(client, None),
            |out, rows| sinfo.print_reservations(out, &rows),
        );
    }
    let refused = |refusal| Failure::refused_plain("slurm_load_partitions", refusal);
    sinfo
        .listing
        .run(refused, cluster::nodes_and_partitions, |out, (nodes, partitions)| sinfo.print(out, nodes, partitions))
}

impl Sinfo {
    fn print_reservations(&self, out: &mut Output, rows: &[ReservationRow]) -> Outcome {
        if self.listing.json {
            return json::write_list(out, "reservations", rows.iter().map(json::reservation));
        }
        let mut table = RESERVATIONS.by_letters("%9#n  %.8t  %.19s  %.19e  %d  %N")?;
        table.fit(rows);
        match rows {
            _ if self.listing.no_header => {}
            [] => writeln!(out, "No reservations in the system")?,
            _ => table.write_header(out)?,
        }
        rows.iter().try_for_each(|row| table.write_row(out, row))
    }

    fn default_format(&self) -> &'static str {
        match (self.reasons, self.by_node, self.listing.long) {
            _ if self.summary => "%9#P %.5a %.10l %.16F %N",
            (true, _, false) => "%20E %9u %19H %N",
            (true, _, true) => "%20E %12U %19H %6t %N",
            (_, true, false) => "%9#N %.6D %.9#P %6t",
            (_, true, true) => "%9#N %.6D %.9#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
            (_, _, false) => "%9#P %.5a %.10l %.6D %.6t %N",
            (_, _, true) => "%9#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
        }
    }

    fn print(&self, out: &mut Output, mut nodes: Vec<NodeRow>, mut partitions: Vec<PartitionRow>) -> Outcome {
        nodes.retain(|row| self.shows_node(row));
        nodes.sort_by(|left, right| natural_order(&left.node.def.name, &right.node.def.name));
        partitions.retain(|row| match &self.partitions[..] {
            [] => self.all || (!row.partition.hidden && row.open_to_caller),
            named => named.contains(&row.partition.name),
        });
        if self.listing.json {
            nodes.retain(|node| partitions.iter().any(|row| node.partitions.contains(&row.partition.name)));
            let (nodes, partitions) = (nodes.iter().map(json::node), partitions.iter().map(json::partition));
            return json::write_lists(out, [("nodes", &mut { nodes }), ("partitions", &mut { partitions })]);
        }
        let mut table = self.listing.table(&fields::NODES, self.default_format())?;
        let groups = self.group(&table, nodes, partitions);
        let order = if self.by_node {
            "N"
        } else if self.reasons {
            "E"
        } else {
            ""
        };
        let groups = fields::NODES.sort(groups, self.listing.sort.as_deref().unwrap_or(order))?;
        table.fit(&groups);
        if !self.listing.no_header {
            table.write_header(out)?;
        }
        groups.iter().try_for_each(|group| table.write_row(out, group))
    }

    fn shows_node(&self, row: &NodeRow) -> bool {
        let state = NodeState::of(row);
        let in_state = match &self.states[..] {
            [] => !self.reasons || row.node.outage().is_some(),
            choices => choices.iter().any(|all| all.iter().all(|&wanted| state.is(wanted))),
        };
        in_state
            && self.silent.is_none_or(|silent| silent == state.silent)
            && self.nodes.as_ref().is_none_or(|names| names.contains(&row.node.def.name))
    }

    /// The lines, by partition and then by state. Nodes share one when the table would show the same for each.
    fn group(&self, table: &Table<Group>, nodes: Vec<NodeRow>, partitions: Vec<PartitionRow>) -> Vec<Group> {
        let merges = |name| fields::SUMMED.contains(&name) || (!self.exact && fields::RANGED.contains(&name));
        let splitting = table.fields().filter(|field| !merges(field.name())).collect_vec();
        let names_partitions = table.fields().any(|field| field.name().starts_with("Partition"));
        let nodes = nodes.into_iter().map(Rc::new).collect_vec();
        let mut groups: Vec<Group> = Vec::new();
        let mut places = HashMap::new();
        for partition in partitions.into_iter().map(Rc::new) {
            let first_new = groups.len();
            for node in nodes.iter().filter(|node| node.partitions.contains(&partition.partition.name)) {
                let alone = Group { partition: partition.clone(), nodes: vec![node.clone()] };
                let key = splitting.iter().map(|field| (field.get)(&alone)).join("\n");
                let place = if self.by_node { groups.len() } else { *places.entry(key).or_insert(groups.len()) };
                match groups.get_mut(place) {
                    Some(group) => group.nodes.push(node.clone()),
                    None => groups.push(alone),
                }
            }
            if groups.len() == first_new && names_partitions && !self.by_node {
                groups.push(Group { partition, nodes: Vec::new() });
            }
        }
        for group in &mut groups {
            group.nodes.sort_by(|left, right| natural_order(&left.node.def.name, &right.node.def.name));
            group.nodes.dedup_by_key(|row| row.node.id);
        }
        for same in
            groups.chunk_by_mut(|left, right| !names_partitions || Rc::ptr_eq(&left.partition, &right.partition))
        {
            same.sort_by_key(|group| Reverse(group.nodes.first().map(|row| NodeState::of(row))));
        }
        groups
    }
}
