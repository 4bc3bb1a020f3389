//! The control groups that hold a job to its CPUs, memory and GPUs.
//!
//! Each controller is used in whichever hierarchy has it, so hosts with v2, with v1 and with both take the same path.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use itertools::Itertools;
use nix::sys::stat::{major, minor};
use nix::unistd::{AccessFlags, Pid, access};
use serde::{Deserialize, Serialize};

use crate::device_filter;

/// Under v2 a group with processes cannot hand controllers down, so jobs cannot go under the agent's own group.
const UNIFIED_PARENT: &str = "berth";
/// For the same reason a job's processes go in a group beneath its own, beside those of its steps.
const UNIFIED_HOME: &str = "job";

/// Where each controller's groups are made; `None` for one that the agent cannot use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hierarchies {
    pub memory: Option<Parent>,
    pub cpuset: Option<Parent>,
    pub devices: Option<Parent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    dir: PathBuf,
    unified: bool,
}

pub struct Bounds<'a> {
    pub cpus: &'a [usize],
    pub memory_mb: Option<u64>,
    pub denied_devices: &'a [&'a str],
}

/// One attempt's groups. It may have none.
#[derive(Clone)]
pub struct Cgroup {
    groups: Hierarchies,
    /// Where processes go, within the memory group.
    home: Option<Parent>,
}

impl Hierarchies {
    pub fn detect() -> Hierarchies {
        let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
        let (mounts, own) = (read("/proc/self/mountinfo".as_ref()), read("/proc/self/cgroup".as_ref()));
        let find = |controller| {
            let (mount, parent) = locate(controller, &mounts, &own)?;
            // A container's root is no true root: while it has processes, it cannot hand controllers down.
            let occupied = || mount.join("cgroup.type").exists() && !read(&mount.join("cgroup.procs")).is_empty();
            let listed = || read(&mount.join("cgroup.controllers")).split_whitespace().contains(&controller);
            let offered = !parent.unified || controller == "devices" || (listed() && !occupied());
            let existing = if parent.unified { &mount } else { &parent.dir };
            (offered && access(existing, AccessFlags::W_OK).is_ok()).then_some(parent)
        };
        Hierarchies { memory: find("memory"), cpuset: find("cpuset"), devices: find("devices") }
    }

    pub fn group(&self, name: &str) -> Cgroup {
        let below = |parent: &Option<Parent>| parent.as_ref().map(|parent| parent.child(name));
        let groups =
            Hierarchies { memory: below(&self.memory), cpuset: below(&self.cpuset), devices: below(&self.devices) };
        let home = groups.memory.clone().map(|group| if group.unified { group.child(UNIFIED_HOME) } else { group });
        Cgroup { groups, home }
    }
}

/// The mount that has a controller, and the parent of jobs' groups in it.
fn locate(controller: &str, mountinfo: &str, own_groups: &str) -> Option<(PathBuf, Parent)> {
    let mounts = mountinfo.lines().filter_map(|line| {
        let (place, source) = line.split_once(" - ")?;
        let (root, point) = place.split(' ').skip(3).next_tuple()?;
        let (kind, _, options) = source.split(' ').next_tuple()?;
        Some((kind, root, Path::new(point), options))
    });
    let names_it = |list: &str| list.split(',').contains(&controller);
    if let Some((_, root, point, _)) = mounts.clone().find(|(kind, .., options)| *kind == "cgroup" && names_it(options))
    {
        let mut own = own_groups.lines().filter_map(|line| line.splitn(3, ':').skip(1).next_tuple());
        let (_, path) = own.find(|(controllers, _)| names_it(controllers))?;
        let dir = point.join(Path::new(path).strip_prefix(root).ok()?);
        return Some((point.into(), Parent { dir, unified: false }));
    }
    let (_, _, point, _) = mounts.into_iter().find(|(kind, ..)| *kind == "cgroup2")?;
    Some((point.into(), Parent { dir: point.join(UNIFIED_PARENT), unified: true }))
}

impl Parent {
    fn child(&self, name: impl AsRef<Path>) -> Parent {
        Parent { dir: self.dir.join(name), unified: self.unified }
    }

    /// Its children, and then itself.
    fn family(&self) -> impl Iterator<Item = Parent> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        children.map(|entry| self.child(entry.file_name())).chain([self.clone()])
    }

    fn limit_memory(&self, megabytes: u64) -> anyhow::Result<()> {
        let bytes = (megabytes << 20).to_string();
        if self.unified {
            self.write("memory.max", &bytes)?;
            self.write_if_present("memory.swap.max", "0")
        } else {
            self.write("memory.limit_in_bytes", &bytes)?;
            self.write_if_present("memory.memsw.limit_in_bytes", &bytes)
        }
    }

    fn write(&self, file: &str, value: &str) -> anyhow::Result<()> {
        let path = self.dir.join(file);
        fs::write(&path, value).with_context(|| format!("cannot write {value:?} to {}", path.display()))
    }

    /// Files for swap are missing where the kernel does not account for it.
    fn write_if_present(&self, file: &str, value: &str) -> anyhow::Result<()> {
        if self.dir.join(file).exists() { self.write(file, value) } else { Ok(()) }
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.dir.join(file)).unwrap_or_default()
    }

    fn create(&self, controller: Option<&str>) -> anyhow::Result<()> {
        fs::create_dir_all(&self.dir).with_context(|| format!("cannot create {}", self.dir.display()))?;
        if let Some(controller) = controller.filter(|_| self.unified) {
            self.write("../../cgroup.subtree_control", &format!("+{controller}"))?;
            self.write("../cgroup.subtree_control", &format!("+{controller}"))?;
        }
        Ok(())
    }
}

impl Cgroup {
    pub fn create(&self, bounds: &Bounds) -> anyhow::Result<()> {
        if let Some(group) = &self.groups.memory {
            group.create(Some("memory"))?;
            bounds.memory_mb.map_or(Ok(()), |megabytes| group.limit_memory(megabytes))?;
            self.home.iter().filter(|home| *home != group).try_for_each(|home| home.create(Some("memory")))?;
        }
        if let Some(group) = &self.groups.cpuset {
            group.create(Some("cpuset"))?;
            if !group.unified {
                group.write("cpuset.mems", group.read("../cpuset.mems").trim())?;
            }
            group.write("cpuset.cpus", &bounds.cpus.iter().join(","))?;
        }
        if let Some(group) = &self.groups.devices {
            group.create(None)?;
            let denied: Vec<_> = bounds.denied_devices.iter().map(|path| device_number(path)).try_collect()?;
            if group.unified {
                device_filter::deny(&group.dir, &denied).context("cannot attach the device filter")?;
            } else {
                denied
                    .iter()
                    .try_for_each(|(major, minor)| group.write("devices.deny", &format!("c {major}:{minor} rwm")))?;
            }
        }
        Ok(())
    }

    /// The same groups, with a smaller one for a step's memory inside the job's.
    pub fn create_for_step(&self, step: u32, megabytes: u64) -> anyhow::Result<Cgroup> {
        let home = self.groups.memory.as_ref().map(|job| job.child(format!("step{step}")));
        if let Some(home) = &home {
            home.create(Some("memory"))?;
            home.limit_memory(megabytes)?;
        }
        Ok(Cgroup { groups: self.groups.clone(), home })
    }

    /// One that still has a daemon in it goes with the job's.
    pub fn remove_for_step(&self) {
        self.home.iter().for_each(|home| drop(fs::remove_dir(&home.dir)));
    }

    fn groups(&self) -> impl Iterator<Item = &Parent> {
        [&self.groups.memory, &self.groups.cpuset, &self.groups.devices]
            .into_iter()
            .flatten()
            .unique_by(|group| &group.dir)
    }

    pub fn confines_devices(&self) -> bool {
        self.groups.devices.is_some()
    }

    /// Moves the calling process in. It must have one thread.
    pub fn enter(&self) -> anyhow::Result<()> {
        let others = self.groups().filter(|&group| Some(group) != self.groups.memory.as_ref());
        // Moving a thread, which v1 allows, spares the kernel a lock that takes milliseconds.
        self.home
            .iter()
            .chain(others)
            .try_for_each(|group| group.write(if group.unified { "cgroup.procs" } else { "tasks" }, "0"))
    }

    /// `None` if there is no group to ask.
    pub fn processes(&self) -> Option<Vec<Pid>> {
        let listed = self.groups().next()?.family().map(|group| group.read("cgroup.procs")).join("");
        // A process of another pid namespace is listed as 0, which `kill` would read as "my own group".
        Some(listed.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid > 0).map(Pid::from_raw).collect())
    }

    pub fn peak_memory_kb(&self) -> Option<u64> {
        let group = self.groups.memory.as_ref()?;
        let bytes = group.read(if group.unified { "memory.peak" } else { "memory.max_usage_in_bytes" });
        Some(bytes.trim().parse::<u64>().ok()? / 1024)
    }

    /// How many processes the kernel has killed for lack of memory. A step with a limit has its own count.
    pub fn memory_kills(&self) -> u64 {
        let Some(group) = &self.home else { return 0 };
        let events = group.read(if group.unified { "memory.events" } else { "memory.oom_control" });
        events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }

    pub fn remove(&self) -> io::Result<()> {
        self.groups().flat_map(Parent::family).try_for_each(|group| match fs::remove_dir(&group.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        })
    }
}

fn device_number(path: &str) -> anyhow::Result<(u32, u32)> {
    let file = fs::metadata(path).with_context(|| format!("cannot find the GPU {path}"))?;
    anyhow::ensure!(file.file_type().is_char_device(), "the GPU {path} is not a character device");
    Ok((major(file.rdev()) as u32, minor(file.rdev()) as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIFIED: &str = "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n";
    const LEGACY: &str = "33 24 0:28 /pod /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";

    #[test]
    fn controller_is_found_in_the_hierarchy_that_has_it() {
        let own = "4:memory:/pod/agent\n0::/system.slice/berth-agent.service\n";
        let parent = |controller, mounts: &str| locate(controller, mounts, own).map(|(_, parent)| parent);
        let unified = Parent { dir: "/sys/fs/cgroup/berth".into(), unified: true };
        let both = [UNIFIED, LEGACY].concat();
        assert_eq!(parent("memory", UNIFIED), Some(unified.clone()));
        assert_eq!(parent("memory", &both), Some(Parent { dir: "/sys/fs/cgroup/memory/agent".into(), unified: false }));
        assert_eq!(parent("cpuset", &both), Some(unified));
        assert_eq!(parent("cpuset", LEGACY), None);
    }

    #[test]
    fn damaged_list_of_mounts_is_survived() {
        let own = "4:memory:/pod/agent\n";
        crate::fuzz::assert_survives(LEGACY, |mounts| locate("memory", mounts, own).is_some());
        crate::fuzz::assert_survives(own, |own| locate("memory", LEGACY, own).is_some());
    }

    /// Plain files stand in for the kernel's, so this shows what is written and read, not that it binds.
    #[test]
    fn unified_group_uses_the_files_of_v2() {
        let root = tempfile::tempdir().unwrap();
        let parent = Some(Parent { dir: root.path().join(UNIFIED_PARENT), unified: true });
        let cgroup = Hierarchies { memory: parent.clone(), cpuset: parent, devices: None }.group("job");
        cgroup.create(&Bounds { cpus: &[2, 3], memory_mb: Some(100), denied_devices: &[] }).unwrap();
        let group = cgroup.groups().exactly_one().ok().unwrap();
        assert_eq!(group.read("memory.max"), "104857600");
        assert_eq!(group.read("cpuset.cpus"), "2,3");
        group.write("job/memory.events", "max 9\noom 2\noom_kill 1\noom_group_kill 0\n").unwrap();
        group.write("memory.peak", "2048\n").unwrap();
        assert_eq!((cgroup.memory_kills(), cgroup.peak_memory_kb()), (1, Some(2)));

        cgroup.enter().unwrap();
        cgroup.create_for_step(3, 10).unwrap().enter().unwrap();
        let files =
            ["cgroup.subtree_control", "cgroup.procs", "job/cgroup.procs", "step3/cgroup.procs", "step3/memory.max"];
        assert_eq!(files.map(|file| group.read(file)), ["+memory", "", "0", "0", "10485760"]);
    }

    #[test]
    fn unified_group_denies_devices() {
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        let unified = locate("none", &mounts, "").filter(|(mount, _)| access(mount, AccessFlags::W_OK).is_ok());
        let Some((mount, _)) = unified else { return eprintln!("skipped: needs a writable cgroup v2 tree") };
        let devices = Some(Parent { dir: mount, unified: true });
        let name = format!("berth-test-{}", uuid::Uuid::new_v4());
        let cgroup = Hierarchies { devices, ..Hierarchies::default() }.group(&name);
        let created =
            cgroup.create(&Bounds { cpus: &[], memory_mb: None, denied_devices: &["/dev/zero", "/dev/full"] });
        let script = "echo 0 > $0/cgroup.procs; for d in zero null full; do head -c0 /dev/$d && echo $d; done";
        let dir = &cgroup.groups().next().unwrap().dir;
        let output = std::process::Command::new("sh").args(["-c", script]).arg(dir).output();
        cgroup.remove().unwrap();
        created.unwrap();
        assert_eq!(output.unwrap().stdout, b"null\n");
    }
}
