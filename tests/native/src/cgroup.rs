//! Control groups, on hosts with cgroup v1, v2 or both.

use std::path::{Path, PathBuf};

use kprov_core::{Context, Error, Result, fs};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::system::{create_directory, read_file, retry_until_ok, write_file};

/// cgroup v2 gives controllers only to the children of a cgroup that has no process. So the processes of the caller's
/// cgroup move to this child while any test host exists.
const CALLER_LEAF: &str = "kprov-caller";
const KUBELET_CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];
pub const HOST_PREFIX: &str = "kprov-native-";

/// One cgroup in each mounted hierarchy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cgroup {
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// As in `/proc/self/cgroup`: `cpu,cpuacct`, `name=systemd`, or empty for cgroup v2.
    pub controllers: String,
    pub directory: PathBuf,
}

impl Cgroup {
    pub fn of_caller() -> Result<Self> {
        Ok(Self::parse(
            &read_file("/proc/self/cgroup")?,
            &read_file("/proc/self/mountinfo")?,
        ))
    }

    fn parse(memberships: &str, mountinfo: &str) -> Self {
        let parse_entry = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let path = path.strip_suffix(CALLER_LEAF).unwrap_or(path);
            let directory = mountinfo
                .lines()
                .find_map(|mount| resolve_in_mount(mount, controllers, path))?;
            Some(Entry {
                controllers: controllers.to_owned(),
                directory,
            })
        };
        Self {
            entries: memberships.lines().filter_map(parse_entry).collect(),
        }
    }

    pub fn child(&self, name: &str) -> Self {
        let join = |entry: &Entry| Entry {
            directory: entry.directory.join(name),
            ..entry.clone()
        };
        Self {
            entries: self.entries.iter().map(join).collect(),
        }
    }

    pub fn parent(&self) -> Self {
        let mut parent = self.clone();
        for entry in &mut parent.entries {
            entry.directory.pop();
        }
        parent
    }

    /// The directory, on a host that has only cgroup v2.
    pub fn unified_directory(&self) -> Option<&Path> {
        self.find_directory("")
            .filter(|_| self.find_directory("memory").is_none())
    }

    fn find_directory(&self, controller: &str) -> Option<&Path> {
        let entry = self
            .entries
            .iter()
            .find(|entry| entry.controllers.split(',').any(|name| name == controller));
        entry.map(|entry| entry.directory.as_path())
    }

    /// Fails if the parent does not exist, so that nothing is created after a host's cleanup.
    pub fn create(&self) -> Result<()> {
        if let Some(parent) = self.parent().unified_directory() {
            delegate_controllers(parent)?;
        }
        for Entry { directory, .. } in &self.entries {
            std::fs::create_dir(directory).context(format_args!("creating {}", directory.display()))?;
        }
        if let Some(directory) = self.find_directory("cpuset") {
            for key in ["cpuset.cpus", "cpuset.mems"] {
                write_file(directory.join(key), read_file(directory.with_file_name(key))?)?;
            }
        }
        Ok(())
    }

    /// By default the scheduler weighs a whole cgroup like a single thread.
    pub fn set_cpu_weight(&self, thread_count: u32) -> Result<()> {
        match (self.unified_directory(), self.find_directory("cpu")) {
            (Some(directory), _) => write_file(directory.join("cpu.weight"), (100 * thread_count).to_string()),
            (None, Some(directory)) => write_file(directory.join("cpu.shares"), (1024 * thread_count).to_string()),
            (None, None) => Err(Error::failed("the cpu cgroup controller is not mounted")),
        }
    }

    /// Moves the calling process into the cgroup.
    pub fn join(&self) -> Result<()> {
        for entry in &self.entries {
            write_file(entry.directory.join("cgroup.procs"), "0")?;
        }
        Ok(())
    }

    fn freezer(&self) -> Result<Freezer<'_>> {
        let v1 = self.find_directory("freezer").map(|directory| Freezer {
            directory,
            file_name: "freezer.state",
            frozen: "FROZEN",
            thawed: "THAWED",
        });
        let v2 = self.find_directory("").map(|directory| Freezer {
            directory,
            file_name: "cgroup.freeze",
            frozen: "1",
            thawed: "0",
        });
        v1.or(v2)
            .ok_or_else(|| Error::failed("neither the cgroup v1 freezer nor cgroup v2 is mounted"))
    }

    pub fn has_processes(&self) -> Result<bool> {
        Ok(list_subtree(self.freezer()?.directory)
            .iter()
            .any(|directory| !list_processes(directory).is_empty()))
    }

    pub fn is_frozen(&self) -> Result<bool> {
        let freezer = self.freezer()?;
        let state = std::fs::read_to_string(freezer.directory.join(freezer.file_name));
        Ok(state.is_ok_and(|state| state.trim() != freezer.thawed))
    }

    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        let freezer = self.freezer()?;
        write_file(
            freezer.directory.join(freezer.file_name),
            if is_frozen { freezer.frozen } else { freezer.thawed },
        )
    }

    /// Kills every process in the cgroup and its descendants, and removes them all. An absent cgroup is a success.
    pub fn delete(&self) -> Result<()> {
        let freezer = self.freezer()?;
        retry_until_ok(|| {
            // Both fail if the process or the cgroup has just gone. The removal reports whatever remains.
            let subtree = list_subtree(freezer.directory);
            for pid in subtree.iter().flat_map(|directory| list_processes(directory)) {
                kill_process(pid, Signal::KILL).ok();
            }
            // cgroup v1 delivers no signal to a frozen process.
            for directory in subtree {
                write_file(directory.join(freezer.file_name), freezer.thawed).ok();
            }
            for directory in self.entries.iter().flat_map(|entry| list_subtree(&entry.directory)) {
                fs::if_present(std::fs::remove_dir(&directory))
                    .context(format_args!("removing {}", directory.display()))?;
            }
            Ok(())
        })
    }

    /// Reverts [`delegate_controllers`] on the caller's cgroup, unless a test host still needs it.
    pub fn revoke_controllers(&self) -> Result<()> {
        let Some(directory) = self.unified_directory() else {
            return Ok(());
        };
        let is_host = |child: &PathBuf| {
            child
                .file_name()
                .is_some_and(|name| name.to_string_lossy().starts_with(HOST_PREFIX))
        };
        let leaf = directory.join(CALLER_LEAF);
        if !leaf.exists() || fs::entries(directory)?.iter().any(is_host) {
            return Ok(());
        }
        write_subtree_control(directory, '-')?;
        retry_until_ok(|| {
            move_processes(&leaf, directory);
            std::fs::remove_dir(&leaf).context(format_args!("removing {}", leaf.display()))
        })
    }
}

struct Freezer<'a> {
    directory: &'a Path,
    file_name: &'static str,
    frozen: &'static str,
    thawed: &'static str,
}

/// The directory of the cgroup `path`, if the line of `mountinfo` is a mount of its hierarchy that contains it.
fn resolve_in_mount(mount: &str, controllers: &str, path: &str) -> Option<PathBuf> {
    let (location, file_system) = mount.split_once(" - ")?;
    let is_hierarchy = match file_system.split(' ').collect::<Vec<&str>>()[..] {
        ["cgroup2", ..] => controllers.is_empty(),
        ["cgroup", _, options] => controllers
            .split(',')
            .all(|name| options.split(',').any(|option| option == name)),
        _ => false,
    };
    let [_, _, _, root, mount_point, ..] = location.split(' ').collect::<Vec<&str>>()[..] else {
        return None;
    };
    is_hierarchy.then_some(Path::new(mount_point).join(Path::new(path).strip_prefix(root).ok()?))
}

/// Enables the cgroup v2 controllers of `directory` for its children.
fn delegate_controllers(directory: &Path) -> Result<()> {
    let available = read_file(directory.join("cgroup.controllers"))?;
    let is_missing = |name: &&str| !available.split_whitespace().any(|controller| controller == *name);
    if let Some(missing) = KUBELET_CONTROLLERS.into_iter().find(is_missing) {
        return Err(Error::failed(format!(
            "the cgroup {} has no {missing} controller",
            directory.display()
        ))
        .fix("run the tests under `systemd-run --scope --property Delegate=yes`"));
    }
    // Only the root cgroup has no type, and it may have both processes and controlled children.
    let must_be_empty = directory.join("cgroup.type").exists();
    retry_until_ok(|| {
        if must_be_empty && !list_processes(directory).is_empty() {
            create_directory(directory.join(CALLER_LEAF))?;
            move_processes(directory, &directory.join(CALLER_LEAF));
        }
        write_subtree_control(directory, '+')
    })
}

fn write_subtree_control(directory: &Path, sign: char) -> Result<()> {
    let available = read_file(directory.join("cgroup.controllers"))?;
    let changes: String = available
        .split_whitespace()
        .map(|name| format!("{sign}{name} "))
        .collect();
    write_file(directory.join("cgroup.subtree_control"), changes)
}

/// A process may exit or fork meanwhile, so callers repeat this until `source` is empty.
fn move_processes(source: &Path, destination: &Path) {
    for pid in list_processes(source) {
        write_file(destination.join("cgroup.procs"), pid.as_raw_nonzero().to_string()).ok();
    }
}

fn list_processes(directory: &Path) -> Vec<Pid> {
    let pids = std::fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    pids.lines()
        .filter_map(|pid| Pid::from_raw(pid.parse().ok()?))
        .collect()
}

/// `directory` and its descendants, children first. Nodes create and remove cgroups during the traversal.
fn list_subtree(directory: &Path) -> Vec<PathBuf> {
    let Ok(entries) = directory.read_dir() else {
        return Vec::new();
    };
    let children = entries
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|file_type| file_type.is_dir()));
    children
        .flat_map(|child| list_subtree(&child.path()))
        .chain([directory.to_owned()])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_v1_cgroup_is_resolved_against_the_root_of_its_mount() {
        let mountinfo = "30 25 0:26 /docker/a /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
                         31 25 0:27 / /sys/fs/cgroup/memory rw shared:9 - cgroup cgroup rw,memory\n\
                         32 25 0:28 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw";
        let cgroup = Cgroup::parse("3:pids:/\n2:cpu,cpuacct:/docker/a/b\n1:memory:/c\n0::/", mountinfo);
        assert_eq!(
            cgroup.find_directory("cpuacct"),
            Some(Path::new("/sys/fs/cgroup/cpu,cpuacct/b"))
        );
        assert_eq!(
            cgroup.find_directory("memory"),
            Some(Path::new("/sys/fs/cgroup/memory/c"))
        );
        assert_eq!(
            (cgroup.find_directory("pids"), cgroup.unified_directory()),
            (None, None)
        );
    }

    #[test]
    fn a_caller_in_the_v2_leaf_resolves_to_its_original_cgroup() {
        let mountinfo = "35 24 0:30 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate";
        let cgroup = Cgroup::parse("0::/test.scope/kprov-caller", mountinfo);
        assert_eq!(cgroup.unified_directory(), Some(Path::new("/sys/fs/cgroup/test.scope")));
    }
}
