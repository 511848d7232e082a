//! The conformance kit, with every hook.

use std::sync::Arc;

use kprov_backend_libvirt::Libvirt;
use kprov_core::conformance::{self, Decoy, Fixture, Hooks};
use kprov_core::id::Owner;
use kprov_core::provider::MachineRef;
use kprov_core::{Error, Result, async_trait, plugin};
use kprov_test_libvirt::Libvirtd;
use serde_json::json;
use tokio::runtime::Builder;

/// The backend ships only as a plug-in.
#[test]
#[ignore = "needs root and libvirt"]
fn conformance_kit_passes_through_the_abi() {
    let backend = plugin::through_abi(Libvirt).unwrap();
    let libvirtd = Arc::new(Libvirtd::default());
    libvirtd.create_external_pool_and_network();
    let before = libvirtd.contents();
    let fixture = Fixture::new(
        json!({ "uri": libvirtd.uri(), "accelerator": "tcg" }),
        libvirtd.file("kit"),
    )
    .unreachable(json!({ "uri": format!("{}-absent", libvirtd.uri()) }))
    .hooks(VirshHooks(libvirtd.clone()));
    let report = libvirtd.netns.enter(|| {
        Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(conformance::run(backend.as_ref(), fixture))
    });
    report.assert_passed();
    // The suite `backend` tests a rejected login, over SSH.
    assert_eq!(
        report.skipped(),
        ["backend::refused_login", "images::template", "power::observed"]
    );
    assert_eq!(libvirtd.contents(), before);
}

struct VirshHooks(Arc<Libvirtd>);

impl VirshHooks {
    fn run(&self, command: &str) -> Result<()> {
        let output = self.0.try_virsh(command);
        if output.code == Some(0) {
            Ok(())
        } else {
            Err(Error::failed(command).output(&output.stderr))
        }
    }

    fn define(&self, xml: &str) -> Result<()> {
        self.run(&format!("define {}", self.0.write("decoy.xml", xml).display()))
    }
}

fn format_resource_name(owner: &Owner) -> String {
    format!("kprov-{}-{}", owner.name, owner.id)
}

#[async_trait]
impl Hooks for VirshHooks {
    async fn plant(&self, decoy: &Decoy) -> Result<()> {
        match decoy {
            Decoy::Machine(machine) => self.define(&format!(
                "<domain type='qemu'><name>decoy</name><uuid>{}</uuid>\
                 <memory>65536</memory><os><type>hvm</type></os></domain>",
                machine.uuid()
            )),
            Decoy::Copy(machine) => {
                let original = self.0.virsh(&format!("dumpxml {}", machine.name));
                let renamed = original.replace(&format!("<name>{}<", machine.name), "<name>decoy<");
                self.define(&renamed.replace(&format!("<uuid>{}</uuid>", machine.uuid()), ""))
            }
            Decoy::Disk(machine) => self.run(&format!(
                "vol-create-as shared decoy 1M; attach-disk {} /var/lib/libvirt/images/shared/decoy vdz --config",
                machine.name
            )),
            Decoy::Tenant(owner) => self.run(&format!("vol-create-as {} decoy 1M", format_resource_name(owner))),
        }
    }

    async fn uproot(&self, decoy: &Decoy) -> Result<()> {
        match decoy {
            Decoy::Machine(_) | Decoy::Copy(_) => self.run("undefine decoy"),
            Decoy::Disk(_) => self.run("pool-refresh shared; vol-delete decoy shared"),
            Decoy::Tenant(owner) => self.run(&format!(
                "pool-refresh {0}; vol-delete decoy {0}",
                format_resource_name(owner)
            )),
        }
    }

    async fn half_make_machine(&self, machine: &MachineRef) -> Result<()> {
        let MachineRef { owner, name } = machine;
        let xml = self.0.virsh(&format!("dumpxml {name}"));
        self.define(&xml.replace(r#"complete="true""#, r#"complete="false""#))?;
        self.run(&format!(
            "vol-delete kprov-{}.{name}.seed.iso {}",
            owner.id,
            format_resource_name(owner)
        ))
    }

    async fn half_make_network(&self, owner: &Owner) -> Result<()> {
        self.run(&format!(
            "net-destroy {0}; pool-destroy {0}",
            format_resource_name(owner)
        ))
    }

    async fn leftovers(&self, owner: &Owner) -> Result<Vec<String>> {
        Ok(self
            .0
            .contents()
            .into_iter()
            .filter(|name| name.contains(&owner.id.short()))
            .collect())
    }
}
