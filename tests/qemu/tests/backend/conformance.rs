//! The conformance kit, directly and across the plug-in boundary.

use std::path::PathBuf;

use kprov_backend_qemu::Qemu;
use kprov_core::conformance::{self, Decoy, Fixture, Hooks};
use kprov_core::id::Owner;
use kprov_core::provider::MachineRef;
use kprov_core::{Backend, Context, Result, async_trait, fs, plugin};
use kprov_test_harness::{build_tool_command, run};
use kprov_test_qemu::{kill_and_wait, list_cluster_processes};
use serde_json::json;

use crate::HOST_PROGRAM;

/// Conformance hooks that work on the backend's data directory.
struct FileHooks(PathBuf);

impl FileHooks {
    fn get_cluster_directory(&self, owner: &Owner) -> PathBuf {
        self.0.join(owner.id.to_string())
    }

    fn get_machine_directory(&self, machine: &MachineRef) -> PathBuf {
        self.get_cluster_directory(&machine.owner)
            .join("machines")
            .join(&machine.name)
    }

    /// Returns the file that must be preserved, and the directory to remove afterwards.
    fn get_decoy_paths(&self, decoy: &Decoy) -> (PathBuf, PathBuf) {
        let build_paths = |directory: PathBuf, file: &str| (directory.join(file), directory);
        match decoy {
            Decoy::Machine(machine) => build_paths(self.get_machine_directory(machine), "disk0.qcow2"),
            Decoy::Copy(machine) => build_paths(
                self.get_machine_directory(machine).with_file_name("copy"),
                "disk0.qcow2",
            ),
            Decoy::Disk(machine) => build_paths(self.get_machine_directory(machine), "volume.qcow2"),
            Decoy::Tenant(owner) => build_paths(self.get_cluster_directory(owner), "notes"),
        }
    }
}

#[async_trait]
impl Hooks for FileHooks {
    async fn plant(&self, decoy: &Decoy) -> Result<()> {
        let (canary, directory) = self.get_decoy_paths(decoy);
        if let Decoy::Copy(machine) = decoy {
            run(build_tool_command("cp")
                .arg("-r")
                .arg(self.get_machine_directory(machine))
                .arg(directory));
        }
        fs::write_private(&canary, "canary")
    }

    async fn uproot(&self, decoy: &Decoy) -> Result<()> {
        let (canary, directory) = self.get_decoy_paths(decoy);
        assert_eq!(std::fs::read_to_string(&canary).context("reading the decoy")?, "canary");
        assert!(
            matches!(decoy, Decoy::Copy(_)) || fs::entries(&directory)? == [canary],
            "more than the decoy is left"
        );
        fs::remove(&directory)
    }

    async fn half_make_machine(&self, machine: &MachineRef) -> Result<()> {
        fs::remove(&self.get_machine_directory(machine).join("machine.json"))?;
        fs::write_private(&self.get_machine_directory(machine).join("disk0.qcow2"), "truncated")
    }

    async fn half_make_network(&self, owner: &Owner) -> Result<()> {
        for pid in list_cluster_processes(owner.id, "uplink") {
            kill_and_wait(pid);
        }
        Ok(())
    }

    async fn leftovers(&self, owner: &Owner) -> Result<Vec<String>> {
        let paths = [self.get_cluster_directory(owner)]
            .into_iter()
            .filter(|path| path.exists());
        let processes = list_cluster_processes(owner.id, "")
            .into_iter()
            .map(|pid| format!("{pid:?}"));
        Ok(paths.map(|path| path.display().to_string()).chain(processes).collect())
    }
}

async fn assert_conforms(backend: &dyn Backend) {
    let scratch_directory = tempfile::Builder::new().prefix(&"a,b ".repeat(50)).tempdir().unwrap();
    let fixture = Fixture::new(json!({}), scratch_directory.path());
    let hooks = FileHooks(fixture.config().data_dir);
    let report = conformance::run(backend, fixture.hooks(hooks)).await;
    report.assert_passed();
    let is_required = |rule: &&str| {
        ["decoys::", "power::", "machines::", "snapshots::"]
            .iter()
            .any(|group| rule.starts_with(group))
    };
    assert_eq!(report.skipped().into_iter().find(is_required), None);
}

#[tokio::test]
#[ignore = "needs QEMU and OVMF"]
async fn conforms_when_linked_in() {
    assert_conforms(&Qemu::with_switch_program(HOST_PROGRAM)).await;
}

#[tokio::test]
#[ignore = "needs QEMU and OVMF"]
async fn conforms_through_the_abi() {
    assert_conforms(&*plugin::through_abi(Qemu::with_switch_program(HOST_PROGRAM)).unwrap()).await;
}
