//! What the host has, and which of its CPUs a job gets.

use std::collections::{BTreeMap, HashSet};
use std::fs;

use berth_model::{AgentInfo, GpuGroup, NodeDef, Span};
use berth_protocol::{frame, now};
use itertools::Itertools;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::{statvfs::statvfs, sysinfo::sysinfo, utsname::uname};
use nix::unistd::Pid;

use crate::assignment::Host;

pub struct Hardware {
    /// The CPUs that the agent may use, grouped by core, in the order of sockets and cores.
    cores: Vec<Vec<usize>>,
    pub detected: NodeDef,
    pub info: AgentInfo,
    pub boot: String,
}

impl Hardware {
    pub fn detect(host: &Host, address: String) -> anyhow::Result<Hardware> {
        let allowed = sched_getaffinity(Pid::from_raw(0))?;
        let mut cores = BTreeMap::<_, Vec<_>>::new();
        for cpu in (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)) {
            let number = |name: &str| {
                let text = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{name}")).ok()?;
                text.trim().parse::<usize>().ok()
            };
            let core = (number("physical_package_id"), number("die_id"), number("core_id").unwrap_or(cpu));
            cores.entry(core).or_default().push(cpu);
        }
        let sockets = cores.keys().map(|(socket, ..)| socket).dedup().count() as u32;
        let cpus = cores.values().map(Vec::len).sum::<usize>() as u32;
        let gpu_files = gpu_files();
        let (system, kernel) = (sysinfo()?, uname()?);
        let detected = NodeDef {
            sockets,
            cores_per_socket: cores.len() as u32 / sockets,
            threads_per_core: cpus / cores.len() as u32,
            tmp_disk_mb: statvfs("/tmp").map_or(0, |disk| (disk.blocks() * disk.fragment_size()) >> 20),
            gpus: (!gpu_files.is_empty())
                .then_some(GpuGroup { kind: None, count: gpu_files.len() as u32 })
                .into_iter()
                .collect(),
            gpu_files,
            ..NodeDef::new(&host.node_name, cpus, (system.ram_total() >> 20) as u32)
        };
        let info = AgentInfo {
            spool: host.spool,
            hostname: host.hostname.clone(),
            address,
            version: frame::RELEASE.into(),
            architecture: kernel.machine().display().to_string(),
            os: format!("{} {}", kernel.sysname().display(), kernel.release().display()),
            booted: now() - Span::from(system.uptime()),
            started: now(),
        };
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        Ok(Hardware { cores: cores.into_values().collect(), detected, info, boot })
    }

    pub fn choose_cpus(&self, count: usize, taken: &HashSet<usize>) -> Vec<usize> {
        choose(&self.cores, count, taken)
    }
}

fn gpu_files() -> Vec<String> {
    let list = |pattern| glob::glob(pattern).into_iter().flatten().flatten().map(|path| path.display().to_string());
    // Without AMD's compute driver, a render node belongs to a display adapter.
    let amd = list("/dev/dri/renderD[0-9]*").filter(|_| fs::exists("/dev/kfd").unwrap_or(false));
    list("/dev/nvidia[0-9]*").chain(amd).sorted_by_key(|file| file.len()).collect()
}

/// Whole cores first, and the rest from cores that are already shared. If too few are free, which takes an attempt
/// that the leader has given up, the job shares some.
fn choose(cores: &[Vec<usize>], count: usize, taken: &HashSet<usize>) -> Vec<usize> {
    let mut chosen = Vec::new();
    let mut rest = Vec::new();
    for core in cores {
        let free = core.iter().all(|cpu| !taken.contains(cpu));
        if free && chosen.len() + core.len() <= count {
            chosen.extend(core);
        } else {
            rest.extend(core.iter().map(|cpu| (taken.contains(cpu), free, *cpu)));
        }
    }
    rest.sort_by_key(|&(taken, core_is_free, _)| (taken, core_is_free));
    chosen.extend(rest.iter().take(count - chosen.len()).map(|(.., cpu)| cpu));
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_get_whole_cores_and_fill_shared_ones() {
        let cores = [vec![0, 4], vec![1, 5], vec![2, 6], vec![3, 7]];
        assert_eq!(choose(&cores, 2, &[0].into()), [1, 5]);
        assert_eq!(choose(&cores, 1, &[2].into()), [6]);
        assert_eq!(choose(&cores, 3, &[3].into()), [0, 4, 7]);
        assert_eq!(choose(&cores, 2, &(0..7).collect()), [7, 0]);
    }
}
