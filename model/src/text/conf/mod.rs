//! Reads `slurm.conf`, the files that it includes, and the `gres.conf` beside it.

mod absent;
mod finding;
mod gres;
mod key;
mod lines;
mod nodes;
mod partitions;
mod policy;
mod settings;
#[cfg(test)]
mod tests;
mod value;

use std::io::ErrorKind;
use std::path::Path;

use itertools::Itertools;

pub use finding::{Finding, Place, Verdict};
pub use lines::{ReadFile, logical_lines};
pub use nodes::gpu_groups;
pub use partitions::set_partition_key;

use crate::text::pairs;
use crate::{ClusterConfig, Partition};
use lines::{Lexer, Line};
use nodes::Nodes;
use partitions::Partitions;
use settings::Settings;

const MAX_ERRORS_SHOWN: usize = 20;

pub struct Loaded {
    pub config: ClusterConfig,
    /// One line for each key that is unknown or unsupported.
    pub warnings: Vec<String>,
}

/// Everything that stops a file from being used.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().take(MAX_ERRORS_SHOWN).join("\n"))]
pub struct ConfError(pub Vec<Finding>);

pub fn load(path: &Path, read_file: ReadFile<'_>) -> Result<Loaded, ConfError> {
    let (config, findings) = examine(path, read_file);
    let (errors, others): (Vec<_>, Vec<_>) =
        findings.into_iter().partition(|f| matches!(f.verdict, Verdict::Refused(_)));
    if !errors.is_empty() {
        return Err(ConfError(errors));
    }
    let unsupported =
        others.iter().filter(|finding| matches!(finding.verdict, Verdict::Unsupported(_) | Verdict::Unknown(_)));
    let warnings = unsupported.unique_by(|f| (&f.key, f.verdict.reason())).map(Finding::to_string).collect();
    Ok(Loaded { config, warnings })
}

/// Reads as much as can be read, and says what became of every key.
pub fn examine(path: &Path, read_file: ReadFile<'_>) -> (ClusterConfig, Vec<Finding>) {
    let mut findings = Vec::new();
    let lines = lines_of(path, read_file, true, &mut findings);

    // Kind by kind, because a line may refer to what a later one defines.
    const KINDS: [&str; 5] = ["NodeName", "NodeSet", "DownNodes", "PartitionName", "FrontendName"];
    let mut settings = Settings { config: ClusterConfig::default(), partition: Partition::new("") };
    for line in lines.iter().filter(|line| !KINDS.iter().any(|kind| line.starts_with(kind))) {
        apply_settings(line, &KINDS, &mut settings, &mut findings);
    }
    let (mut nodes, mut partitions) = (Nodes::default(), Partitions::new(settings.partition));
    for kind in KINDS {
        for line in lines.iter().filter(|line| line.starts_with(kind)) {
            let outcome = match kind {
                "NodeName" => nodes.define(line, &mut findings),
                "NodeSet" => nodes.define_set(line, &mut findings),
                "DownNodes" => nodes.take_down(line, &mut findings),
                "PartitionName" => partitions.define(line, &nodes, &mut findings),
                _ => Err("not supported: every compute host runs its own agent".into()),
            };
            findings.push(line.place.finds(kind, outcome.map_or_else(Verdict::Refused, |()| Verdict::Used)));
        }
    }
    let mut config = ClusterConfig { nodes: nodes.finish(), partitions: partitions.all, ..settings.config };
    if config.nodes.iter().any(|node| !node.gpus.is_empty()) {
        let lines = lines_of(&path.with_file_name("gres.conf"), read_file, false, &mut findings);
        gres::assign_files(&lines, &mut config.nodes, &mut findings);
    }
    let refused = findings.iter().any(|finding| matches!(finding.verdict, Verdict::Refused(_)));
    if config.nodes.is_empty() && config.max_node_count == 0 && !refused {
        let why = "there are no nodes; add a NodeName= line, or MaxNodeCount= to let agents register";
        findings.push(Place { file: path.into(), line: 0 }.refuses("", why));
    }
    findings.sort_by_key(|finding| (*finding.place.file != *path, finding.place.file.clone(), finding.place.line));
    (config, findings)
}

/// The settings in force, by name, as `scontrol show config` lists them.
pub fn show(config: &ClusterConfig) -> Vec<(&'static str, String)> {
    let rows = settings::KEYS.iter().filter_map(|key| Some((key.names().next()?, key.show?(config))));
    rows.sorted_by_key(|(name, _)| name.to_ascii_lowercase()).collect()
}

fn lines_of(path: &Path, read_file: ReadFile<'_>, required: bool, findings: &mut Vec<Finding>) -> Vec<Line> {
    let mut lexer = Lexer::new(read_file);
    if let Err(error) = lexer.read(path)
        && (required || error.kind() != ErrorKind::NotFound)
    {
        findings.push(Place { file: path.into(), line: 0 }.refuses("", format!("cannot be read: {error}")));
    }
    findings.append(&mut lexer.faults);
    lexer.lines
}

fn apply_settings(line: &Line, kinds: &[&str], settings: &mut Settings, findings: &mut Vec<Finding>) {
    // Left as unknown keys, a misspelt or broken definition would silently lose its nodes or its access rules.
    let (first, keys) = (&line.pairs[0].0, [settings::KEYS, absent::KEYS].concat());
    let stray = |(key, _): &&(String, String)| key::knows(nodes::KEYS, key) || key::knows(partitions::KEYS, key);
    if let Some(kind) = pairs::closest(first, kinds.iter().copied()) {
        findings.push(line.place.refuses(first, format!("unknown key; did you mean {kind}?")));
    } else if let Some((key, _)) = line.pairs.iter().filter(stray).find(|(key, _)| !key::knows(&keys, key)) {
        let why = "it belongs on a line that starts with NodeName= or PartitionName=; a backslash continues a line";
        findings.push(line.place.refuses(key, why));
    } else {
        key::apply_all(&keys, settings, &line.place, &line.pairs, findings);
    }
}
