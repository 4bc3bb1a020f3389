//! `berth usage --by`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use berth_model::Charge;
use berth_model::text::printable;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Grouping {
    Account,
    User,
}

#[derive(Default, Serialize)]
struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
    jobs: u64,
    cpu_hours: f64,
    gpu_hours: f64,
    node_hours: f64,
    idle_reserved_node_hours: f64,
}

pub fn print(charges: Vec<Charge>, by: &[Grouping], json: bool) -> io::Result<()> {
    let mut lines = BTreeMap::<_, Line>::new();
    for charge in charges {
        let account = charge.payer.account.filter(|_| by.contains(&Grouping::Account));
        let user = charge.payer.user.filter(|_| by.contains(&Grouping::User));
        let line = lines.entry((account.clone(), user.clone())).or_insert(Line { account, user, ..Line::default() });
        line.jobs += charge.jobs;
        line.cpu_hours += charge.cpu_hours;
        line.gpu_hours += charge.gpu_hours;
        line.node_hours += charge.node_hours;
        line.idle_reserved_node_hours += charge.idle_node_hours;
    }
    if json {
        return crate::json::print(&serde_json::json!({ "usage": Vec::from_iter(lines.values()) }));
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let names = |account: Option<&str>, user: Option<&str>| -> String {
        let name = |by: &Grouping| if *by == Grouping::Account { account } else { user };
        by.iter().map(|by| format!("{:<16} ", printable(name(by).unwrap_or("-")))).collect()
    };
    let header = names(Some("ACCOUNT"), Some("USER"));
    writeln!(out, "{header}    JOBS    CPU-HOURS    GPU-HOURS   NODE-HOURS IDLE-RESERVED")?;
    for Line { account, user, jobs, cpu_hours, gpu_hours, node_hours, idle_reserved_node_hours: idle } in lines.values()
    {
        let names = names(account.as_deref(), user.as_deref());
        writeln!(out, "{names}{jobs:>8} {cpu_hours:>12.2} {gpu_hours:>12.2} {node_hours:>12.2} {idle:>13.2}")?;
    }
    out.flush()
}
