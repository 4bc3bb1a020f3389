//! `berth status`.

use std::io::{self, Write};
use std::path::PathBuf;

use berth_model::NodeRow;
use berth_model::text::{hostlist, printable};
use berth_protocol::{Client, ClusterStatus};
use serde::Serialize;

use crate::cluster;
use crate::local::Site;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth status\n  berth status --json | jq -r '.controllers[] | .name + \" \" + .role'"
)]
pub struct StatusArgs {
    /// A local cluster's directory [default: the cluster that BERTH_SOCKET leads to]
    dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    cluster: ClusterStatus,
    nodes: Vec<NodeStatus<'a>>,
}

#[derive(Serialize)]
struct NodeStatus<'a> {
    name: &'a str,
    state: &'static str,
    reason: Option<&'a str>,
}

pub fn run(args: StatusArgs) -> anyhow::Result<()> {
    let mut client = match args.dir {
        Some(dir) => Site::open(Some(dir))?.client(),
        None => Client::from_env()?,
    };
    let cluster = client.status()?;
    let rows = cluster::nodes(&mut client)?;
    let nodes = rows.iter().map(|row| NodeStatus {
        name: &row.node.def.name,
        state: node_state(row),
        reason: row.node.outage().map(|outage| outage.reason.as_str()),
    });
    let report = Report { cluster, nodes: nodes.collect() };

    let mut out = io::stdout().lock();
    if args.json {
        return Ok(crate::json::print(&report)?);
    }
    writeln!(out, "Cluster {}, term {}\n\nControllers", printable(&report.cluster.cluster_name), report.cluster.term)?;
    for member in &report.cluster.controllers {
        let health = match member.lag {
            _ if !member.responding => "  not responding".into(),
            0 => String::new(),
            lag => format!("  {lag} entries behind"),
        };
        writeln!(out, "  {:<14} {:<9} {}{health}", printable(&member.name), member.role.to_string(), member.address)?;
    }
    writeln!(out, "\nNodes")?;
    for state in ["idle", "busy", "drained", "down", "not responding"] {
        let names: Vec<&str> = report.nodes.iter().filter(|node| node.state == state).map(|node| node.name).collect();
        if !names.is_empty() {
            writeln!(out, "  {state:<14} {:<9} {}", names.len(), printable(&hostlist::compress(&names)))?;
        }
    }
    Ok(())
}

pub fn node_state(row: &NodeRow) -> &'static str {
    match row {
        _ if row.node.down.is_some() => "down",
        _ if row.node.drain.is_some() => "drained",
        _ if !row.responding => "not responding",
        _ if row.running || row.completing => "busy",
        _ => "idle",
    }
}
