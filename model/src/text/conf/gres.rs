//! `gres.conf`, which names the device file of each GPU.

use std::collections::HashMap;

use super::finding::{Finding, Place};
use super::key::{Key, apply_all};
use super::lines::Line;
use super::value::{absolute_path, hosts, optional, store};
use crate::NodeDef;

#[derive(Default)]
struct Devices {
    /// `None` is every node that has GPUs.
    nodes: Option<Vec<String>>,
    resource: String,
    kind: Option<String>,
    files: Vec<String>,
}

const KEYS: &[Key<Devices>] = &[
    Key::used("NodeName", |d, v| store(&mut d.nodes, hosts(v).map(Some))),
    Key::used("Name", |d, v| store(&mut d.resource, Ok(v.to_lowercase()))),
    Key::used("Type", |d, v| store(&mut d.kind, Ok(optional(v)))),
    Key::used("File Files", |d, v| store(&mut d.files, device_files(v))),
    Key::not_needed("Count Flags", "the node's Gres= gives the count"),
    Key::unsupported("Cores CPUs Links", "GPUs are chosen without regard to CPUs or to each other"),
    Key::unsupported("AutoDetect MultipleFiles", "only a device that File= names is kept from other jobs"),
];

fn device_files(text: &str) -> Result<Vec<String>, String> {
    hosts(text)?.iter().filter_map(|file| absolute_path(file).transpose()).collect()
}

pub(super) fn assign_files(lines: &[Line], nodes: &mut [NodeDef], findings: &mut Vec<Finding>) {
    let mut entries: Vec<(&Place, Devices)> = Vec::new();
    for line in lines {
        let mut devices = Devices::default();
        apply_all(KEYS, &mut devices, &line.place, &line.pairs, findings);
        if devices.resource == "gpu" && !devices.files.is_empty() {
            entries.push((&line.place, devices));
        }
    }
    let mut by_node: HashMap<&str, Vec<&(&Place, Devices)>> = HashMap::new();
    for entry in &entries {
        entry.1.nodes.iter().flatten().for_each(|node| by_node.entry(node).or_default().push(entry));
    }
    let general: Vec<_> = entries.iter().filter(|(_, devices)| devices.nodes.is_none()).collect();
    for node in nodes {
        let own = by_node.get(node.name.as_str()).unwrap_or(&general);
        let Some((place, _)) = own.first() else { continue };
        let mut unused: Vec<_> = own.iter().flat_map(|(_, d)| d.files.iter().map(|file| (&d.kind, file))).collect();
        for group in &node.gpus {
            for _ in 0..group.count {
                let exact = unused.iter().position(|(kind, _)| **kind == group.kind);
                let loose = || unused.iter().position(|(kind, _)| kind.is_none() || group.kind.is_none());
                let Some(found) = exact.or_else(loose) else {
                    let why = format!("node {} has more GPUs in its Gres= than device files of their type", node.name);
                    return findings.push(place.refuses("File", why));
                };
                let file = unused.remove(found).1;
                if node.gpu_files.contains(file) {
                    return findings
                        .push(place.refuses("File", format!("{file:?} is given for two GPUs of node {}", node.name)));
                }
                node.gpu_files.push(file.clone());
            }
        }
    }
}
