//! The conformance kit, with govc for out-of-band changes.

use std::sync::Arc;

use kprov_backend_vsphere::Vsphere;
use kprov_core::conformance::{self, Decoy, Fixture, Hooks};
use kprov_core::id::Owner;
use kprov_core::provider::MachineRef;
use kprov_core::{Backend, Error, Result, async_trait, plugin};
use kprov_test_harness::CommandOutput;
use kprov_test_vsphere::VCenter;
use serde_json::json;

#[tokio::test]
async fn conformance_kit_passes_directly() {
    assert_conformance(&Vsphere).await;
}

#[tokio::test]
async fn conformance_kit_passes_through_the_abi() {
    assert_conformance(plugin::through_abi(Vsphere).unwrap().as_ref()).await;
}

async fn assert_conformance(backend: &dyn Backend) {
    let vcenter = Arc::new(VCenter::default());
    let override_setting = |key: &str, value: &str| {
        let mut settings = vcenter.settings();
        settings[key] = json!(value);
        settings
    };
    let fixture = Fixture::new(vcenter.settings(), vcenter.file("kit"))
        .unreachable(override_setting("url", "127.0.0.1:1"))
        .refused(override_setting("password", "wrong"))
        .hooks(GovcHooks(vcenter.clone()));
    let report = conformance::run(backend, fixture).await;
    report.assert_passed();
    assert_eq!(
        report.skipped(),
        [
            "networks::range_taken",
            "images::export",
            "machines::console",
            "power::observed",
            "snapshots::verified",
            "snapshots::disks_only",
            "interrupted::half_made_network"
        ]
    );
    vcenter.assert_requests_match_schema();
}

struct GovcHooks(Arc<VCenter>);

impl GovcHooks {
    fn run(&self, command: &str) -> Result<()> {
        let output = CommandOutput::of(&mut self.0.govc_command(&command.split(' ').collect::<Vec<&str>>()));
        if output.code == Some(0) {
            Ok(())
        } else {
            Err(Error::failed(command).output(&output.stderr))
        }
    }

    fn create_vm(&self, owner: &Owner, name: &str) -> Result<()> {
        self.run(&format!(
            "vm.create -on=false -pool /DC0/host/DC0_C0/Resources -net DC0_DVPG0 -folder {} {name}",
            format_folder_path(owner)
        ))
    }
}

fn format_folder_path(owner: &Owner) -> String {
    format!("/DC0/vm/{}-{}", owner.name, owner.id)
}

fn format_vm_path(machine: &MachineRef) -> String {
    format!("{}/{}", format_folder_path(&machine.owner), machine.name)
}

#[async_trait]
impl Hooks for GovcHooks {
    async fn plant(&self, decoy: &Decoy) -> Result<()> {
        match decoy {
            Decoy::Machine(machine) => self.create_vm(&machine.owner, &machine.name),
            Decoy::Tenant(owner) => self.create_vm(owner, "decoy"),
            Decoy::Copy(MachineRef { owner, name }) => {
                self.create_vm(owner, "decoy")?;
                self.0.govc(&[
                    "vm.change",
                    "-vm",
                    "decoy",
                    "-e",
                    &format!("kprov.stamp={} {} {name}", owner.id, owner.name),
                ]);
                Ok(())
            }
            Decoy::Disk(machine) => {
                self.run("datastore.mkdir -p volumes")?;
                self.run(&format!(
                    "vm.disk.create -vm {} -name volumes/decoy -size 1M",
                    format_vm_path(machine)
                ))
            }
        }
    }

    async fn uproot(&self, decoy: &Decoy) -> Result<()> {
        match decoy {
            Decoy::Machine(machine) => self.run(&format!("vm.destroy {}", format_vm_path(machine))),
            Decoy::Tenant(_) | Decoy::Copy(_) => self.run("vm.destroy decoy"),
            Decoy::Disk(_) => self.run("datastore.rm volumes/decoy.vmdk"),
        }
    }

    async fn half_make_machine(&self, machine: &MachineRef) -> Result<()> {
        self.run(&format!("vm.change -vm {} -e kprov.mac=", format_vm_path(machine)))
    }

    async fn leftovers(&self, owner: &Owner) -> Result<Vec<String>> {
        Ok(self
            .0
            .contents()
            .into_iter()
            .filter(|path| path.contains(&owner.id.to_string()))
            .collect())
    }
}
