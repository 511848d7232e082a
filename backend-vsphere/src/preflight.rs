//! Checks privileges, datastore space and the template, and reports all problems together.

use kprov_core::Result;
use kprov_core::provider::{Demand, Finding, Power};

use crate::machines::MIN_HARDWARE_VERSION;
use crate::settings::Clones;
use crate::vcenter::VCenter;
use crate::vim::Ref;
use crate::vm::Vm;

const FOLDER_PRIVILEGES: [&str; 21] = [
    "Folder.Create",
    "Folder.Delete",
    "VirtualMachine.Config.AddNewDisk",
    "VirtualMachine.Config.AddRemoveDevice",
    "VirtualMachine.Config.AdvancedConfig",
    "VirtualMachine.Config.Annotation",
    "VirtualMachine.Config.CPUCount",
    "VirtualMachine.Config.DiskExtend",
    "VirtualMachine.Config.EditDevice",
    "VirtualMachine.Config.Memory",
    "VirtualMachine.Config.RemoveDisk",
    "VirtualMachine.Config.Settings",
    "VirtualMachine.Interact.PowerOff",
    "VirtualMachine.Interact.PowerOn",
    "VirtualMachine.Inventory.CreateFromExisting",
    "VirtualMachine.Inventory.Delete",
    // The rest are needed only for kprov's templates.
    "VirtualMachine.Provisioning.Clone",
    "VirtualMachine.Provisioning.DeployTemplate",
    "VirtualMachine.Provisioning.MarkAsTemplate",
    "VirtualMachine.State.CreateSnapshot",
    "VirtualMachine.Inventory.Create",
];
const BASE_FOLDER_PRIVILEGE_COUNT: usize = 16;
const RULE_PRIVILEGE: &str = "Host.Inventory.EditCluster";
/// The approximate amount that a node writes to a thin disk during `up`.
const GIB_WRITTEN_PER_MACHINE: u64 = 1;

impl VCenter {
    pub async fn diagnose(&self, demand: &Demand) -> Result<Vec<Finding>> {
        let placement = self.get_placement().await?;
        let template = self.read_template().await?;
        let mut findings = vec![Finding::ok(format!(
            "connected to {}",
            self.vim.get_about_field("fullName")
        ))];
        findings.extend(self.diagnose_privileges(demand, template.as_ref()).await?);
        match &template {
            Some(template) => findings.extend(self.diagnose_template(template)),
            None => findings.push(Finding::program("qemu-img", "qemu-utils", "qemu-img")),
        }

        let free_gib = placement
            .datastore
            .find("summary")
            .and_then(|summary| summary.parse_value::<u64>("freeSpace"))
            .unwrap_or_default()
            >> 30;
        let summary_text = format!("datastore {} has {free_gib} GiB free", placement.datastore.name());
        let fix = "free some space, or set another `datastore`";
        let required_gib = demand.memory_mib / 1024 + u64::from(demand.machines) * GIB_WRITTEN_PER_MACHINE;
        findings.push(if free_gib < required_gib {
            Finding::problem(
                format!("{summary_text}, and the machines' swap files and initial writes need {required_gib} GiB"),
                fix,
            )
        } else if free_gib < demand.disk_gib {
            Finding::warning(
                format!(
                    "{summary_text}, and the machines' disks can grow to {} GiB",
                    demand.disk_gib
                ),
                fix,
            )
        } else {
            Finding::ok(summary_text)
        });
        Ok(findings)
    }

    async fn diagnose_privileges(&self, demand: &Demand, template: Option<&Vm>) -> Result<Vec<Finding>> {
        let placement = self.get_placement().await?;
        let tree = self.retrieve_tree().await?;
        let (folder, _) = placement.resolve_folder_path(&tree, &[])?;
        let folder_privileges = if template.is_some() && self.settings.bake == Some(false) {
            &FOLDER_PRIVILEGES[..BASE_FOLDER_PRIVILEGE_COUNT]
        } else {
            &FOLDER_PRIVILEGES
        };
        let mut required: Vec<(Ref, &str)> = folder_privileges
            .iter()
            .map(|privilege| (folder.clone(), *privilege))
            .collect();
        match template {
            None => required.push((folder, "VApp.Import")),
            Some(template) => {
                if template.has_vapp_options() {
                    required.push((folder.clone(), "VApp.ApplicationConfig"));
                }
                if template.hardware_version() < MIN_HARDWARE_VERSION {
                    required.push((folder, "VirtualMachine.Config.UpgradeVirtualHardware"));
                }
            }
        }
        required.push((placement.pool.id.clone(), "Resource.AssignVMToPool"));
        required.push((placement.datastore.id.clone(), "Datastore.AllocateSpace"));
        required.push((placement.network.id.clone(), "Network.Assign"));
        let is_template = |vm: &Vm| {
            tree.0
                .get(vm.id())
                .is_some_and(|object| object.get_text("config.template") == "true")
        };
        required.push(match template {
            Some(vm) if is_template(vm) => (vm.id().clone(), "VirtualMachine.Provisioning.DeployTemplate"),
            Some(vm) => (vm.id().clone(), "VirtualMachine.Provisioning.Clone"),
            None => (placement.pool.id.clone(), "VApp.Import"),
        });
        if demand.control_planes > 1 && placement.hosts.len() > 1 {
            required.push((placement.compute.id.clone(), RULE_PRIVILEGE));
        }

        let missing = self.vim.list_missing_privileges(&required).await?;
        let findings = missing.chunk_by(|previous, next| previous.0 == next.0).map(|group| {
            let path = tree
                .0
                .get(&group[0].0)
                .map_or(group[0].0.to_string(), |object| tree.get_path(object));
            let names: Vec<&str> = group.iter().map(|(_, privilege)| *privilege).collect();
            let message = format!("the vCenter user lacks {} on {path}", names.join(", "));
            let fix = "assign the user a role with these privileges on that object";
            if names == [RULE_PRIVILEGE] {
                Finding::warning(format!("{message}, so control planes may share a host"), fix)
            } else {
                Finding::problem(message, fix)
            }
        });
        Ok(findings.collect())
    }

    fn diagnose_template(&self, template: &Vm) -> Vec<Finding> {
        let name = template.0.name();
        let mut findings = Vec::new();
        if template.list_disks().is_empty() {
            findings.push(Finding::problem(
                format!("the template {name} has no disk"),
                "set `template` to an installed system with cloud-init",
            ));
        }
        if template.power() != Power::Off {
            findings.push(Finding::problem(
                format!("the template {name} is not powered off, so its clones would be only crash-consistent"),
                format!("shut down {name}"),
            ));
        }
        let needs_snapshot = self.settings.clones == Some(Clones::Linked) && self.settings.bake == Some(false);
        if needs_snapshot && template.list_snapshots().is_empty() {
            findings.push(Finding::problem(
                format!("the template {name} has no snapshot for linked clones to share"),
                format!("take a snapshot of {name}, or set `clones: full`"),
            ));
        }
        findings
    }
}
