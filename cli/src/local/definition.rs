//! The `slurm.conf` that the options of `berth up` stand for.

use std::path::PathBuf;

use anyhow::Context;
use berth_model::text::hostlist;
use berth_model::text::pairs::{self, Pair};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

const MEGABYTES_PER_CPU: u32 = 1000;

#[derive(Clone, Default, PartialEq, clap::Args, Serialize, Deserialize)]
pub struct Shape {
    /// How many controllers: 1, 3 or 5 [default: 3]
    #[arg(long, value_name = "N", value_parser = controller_count)]
    pub controllers: Option<usize>,
    /// How many nodes get an agent [default: 4, or with --conf its first 64]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=512))]
    pub nodes: Option<u16>,
    /// How many CPUs each node pretends to have, with 1000 MB each [default: 4]
    #[arg(long, value_name = "N", conflicts_with = "conf", value_parser = clap::value_parser!(u32).range(1..=65536))]
    pub cpus: Option<u32>,
    /// A slurm.conf line. It replaces the built-in line with its key; NodeName= amends built-in nodes
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Take nodes, partitions and settings from this slurm.conf
    #[arg(long, value_name = "FILE")]
    pub conf: Option<PathBuf>,
}

fn controller_count(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|count| [1, 3, 5].contains(count)).ok_or("a cluster has 1, 3 or 5 controllers")
}

impl Shape {
    pub fn controller_count(&self) -> usize {
        self.controllers.unwrap_or(3)
    }

    pub fn agent_count(&self) -> u16 {
        self.nodes.unwrap_or(if self.conf.is_some() { 64 } else { 4 })
    }

    fn cpus_per_node(&self) -> u32 {
        self.cpus.unwrap_or(4)
    }

    /// The built-in nodes. With `--conf` there are none.
    pub fn node_names(&self) -> Vec<String> {
        let count = if self.conf.is_some() { 0 } else { self.agent_count() };
        (1..=count).map(|number| format!("n{number}")).collect()
    }

    /// Whether each option that is given here has the value that `made` was made with.
    pub fn agrees_with(&self, made: &Shape) -> bool {
        self.controllers.is_none_or(|count| count == made.controller_count())
            && self.nodes.is_none_or(|count| count == made.agent_count())
            && self.cpus.is_none_or(|count| made.conf.is_none() && count == made.cpus_per_node())
            && (self.set.is_empty() || self.set == made.set)
            && (self.conf.is_none() || self.conf == made.conf)
    }

    pub fn slurm_conf(&self, zone: &str, user: &str) -> anyhow::Result<String> {
        let mut amendments: Vec<(String, Vec<Pair>)> = self.node_names().into_iter().map(|n| (n, Vec::new())).collect();
        let (mut added, mut keys) = (Vec::new(), Vec::new());
        for line in &self.set {
            let pairs = pairs::parse_line(line).context("--set")?;
            let first = pairs.first().filter(|pair| pair.value.is_some() || pair.is("Include"));
            let first = first.with_context(|| format!("--set takes Key=Value, not {line:?}"))?;
            keys.push(first.key.clone());
            if !first.is("NodeName") {
                added.push(line.clone());
                continue;
            }
            let mut others = Vec::new();
            for name in hostlist::expand(first.assigned()?)? {
                match amendments.iter_mut().find(|(node, _)| *node == name) {
                    Some((_, amendment)) => amendment.extend_from_slice(&pairs[1..]),
                    None if name.eq_ignore_ascii_case("DEFAULT") => {
                        amendments.iter_mut().for_each(|(_, amendment)| amendment.extend_from_slice(&pairs[1..]));
                        others.push(name);
                    }
                    None => others.push(name),
                }
            }
            if !others.is_empty() {
                added.push(format!("NodeName={}{}", hostlist::compress(&others), words(&pairs[1..])));
            }
        }

        let mut lines = vec![format!("TimeZone={zone}")];
        match &self.conf {
            Some(file) => lines.push(format!("Include {}", file.display())),
            None => lines.extend(
                [
                    "ClusterName=local",
                    "SelectTypeParameters=CR_CPU_Memory",
                    "ReturnToService=2",
                    "PartitionName=batch Nodes=ALL Default=YES MaxTime=INFINITE State=UP",
                ]
                .map(String::from),
            ),
        }
        lines.extend([format!("SlurmUser={user}"), "SlurmdParameters=config_overrides".into()]);
        let replaced =
            |line: &str| line.split_once('=').is_some_and(|(key, _)| keys.iter().any(|k| k.eq_ignore_ascii_case(key)));
        lines.retain(|line| !replaced(line));
        lines.extend(amendments.chunk_by(|left, right| left.1 == right.1).map(|alike| self.node_line(alike)));
        lines.extend(added);
        Ok(lines.join("\n") + "\n")
    }

    fn node_line(&self, alike: &[(String, Vec<Pair>)]) -> String {
        let amendment = &alike[0].1;
        let gives = |keys: &[&str]| amendment.iter().any(|pair| keys.iter().any(|key| pair.is(key)));
        let cpus = self.cpus_per_node();
        let mut line = format!("NodeName={}", hostlist::compress(alike.iter().map(|(name, _)| name)));
        if !gives(&["CPUs", "Procs", "CoresPerSocket"]) {
            line += &format!(" CPUs={cpus}");
        }
        if !gives(&["RealMemory"]) {
            line += &format!(" RealMemory={}", cpus * MEGABYTES_PER_CPU);
        }
        line + &words(amendment)
    }
}

fn words(pairs: &[Pair]) -> String {
    let word = |pair: &Pair| match &pair.value {
        Some(value) if value.is_empty() || value.contains(' ') => format!(" {}=\"{value}\"", pair.key),
        _ => format!(" {pair}"),
    };
    pairs.iter().map(word).join("")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_of_built_in_nodes_do_not_agree_with_a_cluster_from_a_file() {
        let from_file = Shape { conf: Some("slurm.conf".into()), ..Shape::default() };
        for asked in [Shape { nodes: Some(4), ..Shape::default() }, Shape { cpus: Some(4), ..Shape::default() }] {
            assert!(asked.agrees_with(&Shape::default()) && !asked.agrees_with(&from_file));
        }
    }

    #[test]
    fn settings_replace_built_in_lines_and_amend_built_in_nodes() {
        let set =
            ["returntoservice=0", "PartitionName=p Nodes=n1", "NodeName=n[2-3],x1 Gres=gpu:2", "NodeName=n3 CPUs=8"];
        let shape = Shape { set: set.map(String::from).into(), ..Shape::default() };
        let expected = "TimeZone=UTC
ClusterName=local
SelectTypeParameters=CR_CPU_Memory
SlurmUser=ada
SlurmdParameters=config_overrides
NodeName=n1 CPUs=4 RealMemory=4000
NodeName=n2 CPUs=4 RealMemory=4000 Gres=gpu:2
NodeName=n3 RealMemory=4000 Gres=gpu:2 CPUs=8
NodeName=n4 CPUs=4 RealMemory=4000
returntoservice=0
PartitionName=p Nodes=n1
NodeName=x1 Gres=gpu:2
";
        assert_eq!(shape.slurm_conf("UTC", "ada").unwrap(), expected);
    }
}
