//! `gres.conf`, which names the device file of each GPU, and the variables that show it to a job.

use std::collections::HashMap;

use super::finding::{Finding, Place, Verdict};
use super::key::{Applied, Key, apply_all, unsupported};
use super::lines::Line;
use super::value::{absolute_path, has_word, hosts, optional, store, words};
use crate::{GpuVariables, NodeDef};

#[derive(Default)]
struct Devices {
    /// `None` is every node that has GPUs.
    nodes: Option<Vec<String>>,
    resource: String,
    kind: Option<String>,
    files: Vec<String>,
    variables: Option<GpuVariables>,
}

const KEYS: &[Key<Devices>] = &[
    Key::used("NodeName", |d, v| store(&mut d.nodes, hosts(v).map(Some))),
    Key::used("Name", |d, v| store(&mut d.resource, Ok(v.to_lowercase()))),
    Key::used("Type", |d, v| store(&mut d.kind, Ok(optional(v)))),
    Key::used("File Files", |d, v| store(&mut d.files, device_files(v))),
    Key::judged("Flags", flags),
    Key::not_needed("Count", "the node's Gres= gives the count"),
    Key::unsupported("Cores CPUs Links", "GPUs are chosen without regard to CPUs or to each other"),
    Key::unsupported("AutoDetect MultipleFiles", "only a device that File= names is kept from other jobs"),
];

const FLAGS: [(&str, GpuVariables); 5] = [
    ("nvidia_gpu_env", GpuVariables::CUDA_VISIBLE_DEVICES),
    ("amd_gpu_env", GpuVariables::ROCR_VISIBLE_DEVICES),
    ("intel_gpu_env", GpuVariables::ZE_AFFINITY_MASK),
    ("opencl_env", GpuVariables::GPU_DEVICE_ORDINAL),
    ("no_gpu_env", GpuVariables::empty()),
];

fn flags(devices: &mut Devices, text: &str) -> Applied {
    let given = FLAGS.into_iter().filter(|(flag, _)| has_word(text, flag));
    devices.variables = given.map(|(_, variable)| variable).reduce(GpuVariables::union);
    if has_word(text, "no_gpu_env") && devices.variables != Some(GpuVariables::empty()) {
        return Err("no_gpu_env excludes the flags that set a variable; give one or the other".into());
    }
    let is_known = |word: &str| has_word(word, "CountOnly") || FLAGS.iter().any(|(flag, _)| has_word(word, flag));
    Ok(match words(text).find(|word| !is_known(word)) {
        Some(word) => unsupported(&format!("{word} has no effect; only flags such as amd_gpu_env do")),
        None => Verdict::Used,
    })
}

fn device_files(text: &str) -> Result<Vec<String>, String> {
    hosts(text)?.iter().filter_map(|file| absolute_path(file).transpose()).collect()
}

pub(super) fn assign_files(lines: &[Line], nodes: &mut [NodeDef], findings: &mut Vec<Finding>) {
    let mut entries: Vec<(&Place, Devices)> = Vec::new();
    for line in lines {
        let mut devices = Devices::default();
        apply_all(KEYS, &mut devices, &line.place, &line.pairs, findings);
        if devices.resource == "gpu" && (!devices.files.is_empty() || devices.variables.is_some()) {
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
        let variables = own.iter().filter_map(|(_, devices)| devices.variables).reduce(GpuVariables::union);
        node.gpu_variables = variables.unwrap_or(GpuVariables::all());
        let Some((place, _)) = own.iter().find(|(_, devices)| !devices.files.is_empty()) else { continue };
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
