//! A machine's record and power state. The power state is observed from its cgroup.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use kprov_core::id::ClusterId;
use kprov_core::provider::{MachineInfo, MachineRef, MachineSpec, Power};
use kprov_core::{Context, Error, Result, fs};

use crate::cgroup::Cgroup;
use crate::host::Host;
use crate::system::{lock_directory, read_json, write_json};
use crate::{image, network};

const SPEC_FILE: &str = "spec.json";

#[derive(Debug)]
pub struct Machine {
    pub spec: MachineSpec,
    pub(crate) host: Host,
    pub(crate) directory: PathBuf,
    pub(crate) cgroup: Cgroup,
}

fn machines_directory(host: &Host, cluster: ClusterId) -> PathBuf {
    host.cluster_directory(cluster).join("machines")
}

impl Machine {
    pub fn load(host: &Host, directory: PathBuf) -> Result<Option<Self>> {
        let Some(spec) = read_json::<MachineSpec>(&directory.join(SPEC_FILE))? else {
            return Ok(None);
        };
        let cgroup = host.read_cgroup()?.child(&spec.machine.uuid().to_string());
        Ok(Some(Self {
            spec,
            host: host.clone(),
            directory,
            cgroup,
        }))
    }

    pub fn find(host: &Host, machine: &MachineRef) -> Result<Option<Self>> {
        Self::load(host, machines_directory(host, machine.owner.id).join(&machine.name))
    }

    pub fn get(host: &Host, machine: &MachineRef) -> Result<Self> {
        Self::find(host, machine)?.ok_or_else(|| Error::not_found(format!("machine {} does not exist", machine.name)))
    }

    /// The machines of all clusters, or only those of `filter`.
    pub fn list(host: &Host, filter: Option<ClusterId>) -> Result<Vec<Self>> {
        let mut machines = Vec::new();
        for cluster in host.list_clusters(filter)? {
            for directory in fs::entries(&machines_directory(host, cluster))? {
                if let Some(machine) = Self::load(host, directory)? {
                    machines.push(machine);
                }
            }
        }
        Ok(machines)
    }

    /// Writes only the record. The first boot creates the file system.
    pub fn create(host: &Host, spec: &MachineSpec) -> Result<Self> {
        if let Some(existing) = Self::find(host, &spec.machine)? {
            return Ok(existing);
        }
        if !image::image_directory(host, spec.image).exists() {
            return Err(Error::not_found(format!("image {} does not exist", spec.image)));
        }
        let directory = machines_directory(host, spec.machine.owner.id).join(&spec.machine.name);
        // An interrupted deletion may have left files.
        fs::remove(&directory)?;
        write_json(&directory.join(SPEC_FILE), spec)?;
        Self::get(host, &spec.machine)
    }

    pub fn describe(&self) -> Result<MachineInfo> {
        Ok(MachineInfo {
            machine: self.spec.machine.clone(),
            complete: true,
            power: self.read_power()?,
            address: None,
            snapshots: Vec::new(),
        })
    }

    fn read_power(&self) -> Result<Power> {
        Ok(match (self.cgroup.has_processes()?, self.cgroup.is_frozen()?) {
            (false, _) => Power::Off,
            (true, true) => Power::Paused,
            (true, false) => Power::On,
        })
    }

    pub fn set_power(&self, power: Power) -> Result<()> {
        let lock = lock_directory(&self.directory)?;
        if power == Power::Off {
            return self.power_off();
        }
        if self.read_power()? == Power::Off {
            self.boot(&lock)?;
        }
        // The kernel would answer ARP and TCP for frozen processes, which a paused VM does not. The order
        // ensures that a detached machine is reported as paused, even if the caller is killed.
        if power == Power::Paused {
            self.cgroup.set_frozen(true)?;
            network::set_veth_attached(&self.spec.machine, false)
        } else {
            network::set_veth_attached(&self.spec.machine, true)?;
            self.cgroup.set_frozen(false)
        }
    }

    pub fn delete(&self) -> Result<()> {
        let _lock = lock_directory(&self.directory)?;
        self.power_off()?;
        fs::remove(&self.directory.join(SPEC_FILE))?;
        fs::remove(&self.directory)
    }

    /// As after a power failure, peers receive no FIN or RST.
    fn power_off(&self) -> Result<()> {
        if self.cgroup.has_processes()? {
            self.cgroup.set_frozen(true)?;
        }
        network::delete_veth(&self.spec.machine)?;
        self.cgroup.delete()
    }

    /// The launcher inherits `lock`, and finishes even if the caller is killed. It holds the lock and its standard
    /// error until it executes systemd.
    fn boot(&self, lock: &File) -> Result<()> {
        // A guest that shut itself down leaves its cgroups.
        self.power_off()?;
        self.cgroup.create()?;
        let mut launcher = Command::new(self.host.launcher_link());
        launcher.arg("launch").arg(&self.directory).process_group(0);
        launcher.stdin(lock.try_clone().context("duplicating the lock")?);
        let output = launcher.output().context("starting kprov-native")?;
        if output.status.success() && output.stderr.is_empty() {
            return Ok(());
        }
        let error = Error::failed(format!("machine {} failed to boot", self.spec.machine.name));
        Err(error.output(&String::from_utf8_lossy(&output.stderr)))
    }
}
