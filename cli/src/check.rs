//! `berth check`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use berth_model::text::conf::{self, Finding, Verdict};
use berth_model::text::printable;
use itertools::Itertools;

#[derive(clap::Args)]
#[command(after_help = "It needs no cluster, and fails if a controller would not start with the file.\n\n\
    Example:\n  berth check /etc/slurm/slurm.conf")]
pub struct CheckArgs {
    file: PathBuf,
}

pub fn run(args: CheckArgs) -> anyhow::Result<()> {
    let (config, findings) = conf::examine(&args.file, &|path| fs::read(path));
    let select = |wanted: fn(&Verdict) -> bool| findings.iter().filter(move |finding| wanted(&finding.verdict));
    let once = |findings: &mut dyn Iterator<Item = &Finding>| {
        findings.unique_by(|finding| (&finding.key, finding.verdict.reason())).map(Finding::to_string).collect_vec()
    };
    let used = select(|verdict| *verdict == Verdict::Used).map(|finding| finding.key.as_str()).unique().collect_vec();
    let errors = select(|verdict| matches!(verdict, Verdict::Refused(_))).map(Finding::to_string).collect_vec();
    let error_count = errors.len();
    let sections = [
        ("Used", used.chunks(6).map(|keys| keys.join(" ")).collect()),
        ("Not needed", once(&mut select(|verdict| matches!(verdict, Verdict::NotNeeded(_))))),
        ("Unsupported", once(&mut select(|verdict| matches!(verdict, Verdict::Unsupported(_))))),
        ("Unknown", once(&mut select(|verdict| matches!(verdict, Verdict::Unknown(_))))),
        ("Errors", errors),
    ];
    let mut out = io::stdout().lock();
    for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        writeln!(out, "{title}:\n  {}\n", lines.iter().map(|line| printable(line)).join("\n  "))?;
    }
    anyhow::ensure!(error_count == 0, "a controller would not start with this file; errors: {error_count}");

    let cpus: u64 = config.nodes.iter().map(|node| u64::from(node.cpus)).sum();
    let (nodes, partitions) = (config.nodes.len(), config.partitions.len());
    writeln!(
        out,
        "Cluster {} can start. Nodes: {nodes}. CPUs: {cpus}. Partitions: {partitions}.",
        config.cluster_name
    )?;
    if !config.agent.schedule_memory {
        writeln!(out, "Memory is not scheduled; SelectTypeParameters=CR_Core_Memory would schedule it.")?;
    }
    let zone = crate::init::host_zone();
    if !used.contains(&"TimeZone") && !zone.ends_with("UTC") {
        writeln!(out, "Recurring reservations follow UTC; TimeZone={zone} would follow this host.")?;
    }
    Ok(())
}
