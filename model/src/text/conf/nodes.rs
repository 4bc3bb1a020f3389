//! `NodeName=`, `DownNodes=` and `NodeSet=` lines.

use std::collections::HashMap;

use super::finding::{Finding, Verdict};
use super::key::{Applied, Key, apply_all, unsupported};
use super::lines::Line;
use super::value::{has_word, hosts, name, number, optional, positive, store, words};
use crate::text::hostlist::{MAX_HOSTS, natural_order};
use crate::text::resources::parse_gres;
use crate::{GpuGroup, MAX_GPU_KINDS, MAX_GPUS_PER_NODE, NodeDef};

const MAX_CPUS: u32 = 1 << 16;

/// What a line has said so far.
#[derive(Clone, Default)]
pub(super) struct Draft {
    cpus: Option<u32>,
    boards: Option<u32>,
    sockets: Option<u32>,
    sockets_per_board: Option<u32>,
    cores_per_socket: Option<u32>,
    threads_per_core: Option<u32>,
    spare_cores: u32,
    memory_mb: Option<u32>,
    spare_memory_mb: u32,
    tmp_disk_mb: u64,
    gpus: Vec<GpuGroup>,
    features: Vec<String>,
    weight: Option<u32>,
    out_of_service: Option<String>,
    reason: Option<String>,
}

const STATE: Key<Draft> = Key::judged("State", state);
const REASON: Key<Draft> = Key::used("Reason", |n, v| store(&mut n.reason, Ok(optional(v))));

pub(super) const KEYS: &[Key<Draft>] = &[
    Key::used("CPUs Procs", |n, v| store(&mut n.cpus, positive(v).map(Some))),
    Key::used("Boards", |n, v| store(&mut n.boards, positive(v).map(Some))),
    Key::used("Sockets", |n, v| store(&mut n.sockets, positive(v).map(Some))),
    Key::used("SocketsPerBoard", |n, v| store(&mut n.sockets_per_board, positive(v).map(Some))),
    Key::used("CoresPerSocket", |n, v| store(&mut n.cores_per_socket, positive(v).map(Some))),
    Key::used("ThreadsPerCore", |n, v| store(&mut n.threads_per_core, positive(v).map(Some))),
    Key::used("CoreSpecCount", |n, v| store(&mut n.spare_cores, number(v))),
    Key::used("RealMemory", |n, v| store(&mut n.memory_mb, positive(v).map(Some))),
    Key::used("MemSpecLimit", |n, v| store(&mut n.spare_memory_mb, number(v))),
    Key::used("TmpDisk", |n, v| store(&mut n.tmp_disk_mb, number(v))),
    Key::used("Features Feature", |n, v| store(&mut n.features, Ok(words(v).map(String::from).collect()))),
    Key::used("Weight", |n, v| store(&mut n.weight, number(v).map(Some))),
    Key::judged("Gres", |n, v| {
        n.gpus = gpu_groups(v)?;
        Ok(match words(v).find(|word| !is_gpu(word)) {
            Some(other) => unsupported(&format!("jobs that ask for {other:?} are refused; only GPUs are scheduled")),
            None => Verdict::Used,
        })
    }),
    STATE,
    REASON,
    Key::not_needed("NodeAddr NodeHostname BcastAddr Port", "agents connect to the controllers and name themselves"),
    Key::unsupported("CpuBind", "tasks may use all of their job's CPUs"),
    Key::unsupported("Topology", "placement does not consider the network"),
    Key::restricting("CpuSpecList RestrictedCoresPerGPU", "any CPU may go to any job (CoreSpecCount keeps some back)"),
];

const SET_KEYS: &[Key<(Vec<String>, Option<String>)>] = &[
    Key::used("Nodes", |set, v| store(&mut set.0, hosts(v))),
    Key::used("Feature", |set, v| store(&mut set.1, Ok(optional(v)))),
];

#[derive(Default)]
pub(super) struct Nodes {
    all: Vec<NodeDef>,
    index: HashMap<String, usize>,
    sets: HashMap<String, Vec<String>>,
    /// From `NodeName=DEFAULT`.
    defaults: Draft,
}

impl Nodes {
    pub fn define(&mut self, line: &Line, findings: &mut Vec<Finding>) -> Result<(), String> {
        let mut draft = self.defaults.clone();
        apply_all(KEYS, &mut draft, &line.place, &line.pairs[1..], findings);
        let names = &line.pairs[0].1;
        if names.eq_ignore_ascii_case("DEFAULT") {
            self.defaults = draft;
            return Ok(());
        }
        let pattern = draft.finish()?;
        let names = hosts(names)?;
        if names.is_empty() || self.all.len() + names.len() > MAX_HOSTS {
            return Err(format!("a line names at least one node, and a cluster has at most {MAX_HOSTS}"));
        }
        for node in names {
            if name(&node)?.eq_ignore_ascii_case("ALL") {
                return Err("ALL stands for every node, so it cannot name one".into());
            }
            if self.index.insert(node.clone(), self.all.len()).is_some() {
                return Err(format!("node {node} is defined twice; merge the two lines"));
            }
            self.all.push(NodeDef { name: node, ..pattern.clone() });
        }
        Ok(())
    }

    pub fn take_down(&mut self, line: &Line, findings: &mut Vec<Finding>) -> Result<(), String> {
        let mut draft = Draft { out_of_service: Some("DOWN".into()), ..Draft::default() };
        apply_all(&[STATE, REASON], &mut draft, &line.place, &line.pairs[1..], findings);
        for node in self.resolve(hosts(&line.pairs[0].1)?)? {
            self.all[self.index[&node]].initial_drain = draft.drain();
        }
        Ok(())
    }

    pub fn define_set(&mut self, line: &Line, findings: &mut Vec<Finding>) -> Result<(), String> {
        let mut set = (Vec::new(), None);
        apply_all(SET_KEYS, &mut set, &line.place, &line.pairs[1..], findings);
        let (mut members, feature) = set;
        let featured = self.all.iter().filter(|node| node.features.iter().any(|own| Some(own) == feature.as_ref()));
        members.extend(featured.map(|node| node.name.clone()));
        self.sets.insert(name(&line.pairs[0].1)?.into(), self.resolve(members)?);
        Ok(())
    }

    /// In the order of their names, which is the order in which they are listed and used.
    pub fn finish(mut self) -> Vec<NodeDef> {
        self.all.sort_by(|left, right| natural_order(&left.name, &right.name));
        self.all
    }

    /// Replaces `ALL` and the names of sets by their nodes, and checks that the others exist.
    pub fn resolve(&self, names: Vec<String>) -> Result<Vec<String>, String> {
        let mut resolved = Vec::new();
        for name in names {
            match self.sets.get(&name) {
                Some(members) => resolved.extend_from_slice(members),
                None if self.index.contains_key(&name) => resolved.push(name),
                None if name.eq_ignore_ascii_case("ALL") => resolved.extend(self.all.iter().map(|n| n.name.clone())),
                None => return Err(format!("no NodeName line defines {name:?}")),
            }
        }
        resolved.sort_by(|left, right| natural_order(left, right));
        resolved.dedup();
        Ok(resolved)
    }
}

impl Draft {
    fn finish(&self) -> Result<NodeDef, String> {
        let mut threads = self.threads_per_core.unwrap_or(1);
        let sockets = self.sockets_per_board.map(|each| each.saturating_mul(self.boards.unwrap_or(1))).or(self.sockets);
        let cores = sockets.unwrap_or(1).saturating_mul(self.cores_per_socket.unwrap_or(1));
        let cpus = self.cpus.unwrap_or(cores.saturating_mul(threads));
        if cpus > MAX_CPUS {
            return Err(format!("a node has at most {MAX_CPUS} CPUs"));
        }
        // Sites that schedule whole cores count them as the CPUs.
        if (cpus == cores && self.cores_per_socket.is_some()) || !cpus.is_multiple_of(threads) {
            threads = 1;
        }
        let cores = (cpus / threads).saturating_sub(self.spare_cores);
        let memory_mb = self.memory_mb.unwrap_or(1).saturating_sub(self.spare_memory_mb);
        if cores == 0 || memory_mb == 0 {
            return Err("CoreSpecCount or MemSpecLimit leaves nothing for jobs".into());
        }
        let sockets = sockets.or(self.cores_per_socket.map(|each| cores / each));
        let sockets = sockets.filter(|&sockets| cores.is_multiple_of(sockets)).unwrap_or(1);
        Ok(NodeDef {
            sockets,
            cores_per_socket: cores / sockets,
            threads_per_core: threads,
            tmp_disk_mb: self.tmp_disk_mb,
            gpus: self.gpus.clone(),
            features: self.features.clone(),
            weight: self.weight.unwrap_or(1),
            initial_drain: self.drain(),
            ..NodeDef::new("", cores * threads, memory_mb)
        })
    }

    fn drain(&self) -> Option<String> {
        let state = self.out_of_service.as_ref()?;
        Some(self.reason.clone().unwrap_or_else(|| format!("State={state} in slurm.conf")))
    }
}

fn state(draft: &mut Draft, text: &str) -> Applied {
    draft.out_of_service = has_word("DOWN,DRAIN,DRAINED,FAIL,FAILING,FUTURE", text).then(|| text.to_uppercase());
    if draft.out_of_service.is_none() && !has_word("UNKNOWN,IDLE,UP,CLOUD", text) {
        return Err(format!("{text:?} is none of UNKNOWN, CLOUD, DOWN, DRAIN, FAIL and FUTURE"));
    }
    Ok(Verdict::Used)
}

fn is_gpu(gres: &str) -> bool {
    gres.split(':').next().is_some_and(|name| name.eq_ignore_ascii_case("gpu"))
}

/// The GPUs in a node's `Gres=`, such as `gpu:a100:4,gpu:t4:2`.
pub fn gpu_groups(text: &str) -> Result<Vec<GpuGroup>, String> {
    let mut groups: Vec<GpuGroup> = Vec::new();
    for word in words(text).filter(|word| is_gpu(word)) {
        // `slurmd -C` and `sinfo` append the sockets, as in `gpu:4(S:0-1)`.
        let parsed = parse_gres(word.split('(').next().unwrap_or(word)).map_err(|error| error.0)?;
        let Some(GpuGroup { kind, count }) = parsed.into_iter().next() else { continue };
        match groups.iter_mut().find(|group| group.kind == kind) {
            Some(group) => group.count = group.count.saturating_add(count),
            None if count > 0 => groups.push(GpuGroup { kind, count }),
            None => {}
        }
    }
    if groups.len() > MAX_GPU_KINDS || groups.iter().map(|g| u64::from(g.count)).sum::<u64>() > MAX_GPUS_PER_NODE.into()
    {
        return Err(format!("a node has at most {MAX_GPUS_PER_NODE} GPUs of at most {MAX_GPU_KINDS} types"));
    }
    Ok(groups)
}
