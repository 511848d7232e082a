//! One function per method of the API. Those that start a task return when it has succeeded.

use std::collections::{BTreeSet, HashMap};

use kprov_core::xml::Element;
use kprov_core::{Error, Result};

use super::fault::Fault;
use super::{CloneSpec, ConfigSpec, Ref, RuleChange, Vim, escape_name};

/// The result for one VM in [`Vim::power_on`].
#[derive(Clone, Debug)]
pub enum PowerOn {
    Started { task: Ref },
    NotAttempted(Error),
}

impl Vim {
    pub async fn create_folder(&self, parent: &Ref, name: &str) -> Result<Ref> {
        Ref::from_field(
            &self
                .call(
                    parent
                        .build_request("CreateFolder")
                        .with_field("name", escape_name(name)),
                )
                .await?,
            "returnval",
        )
    }

    /// Deletes a VM with every disk that is attached, or a folder with its contents.
    pub async fn destroy(&self, entity: &Ref) -> Result<()> {
        self.execute_task(entity.build_request("Destroy_Task")).await
    }

    pub async fn clone_vm(&self, source: &Ref, folder: &Ref, name: &str, spec: &CloneSpec) -> Result<Ref> {
        let request = source
            .build_request("CloneVM_Task")
            .with_child(folder.to_element("folder"))
            .with_field("name", escape_name(name));
        Ref::from_field(&self.run_task(request.with_child(spec.to_element())).await?, "result")
    }

    pub async fn reconfigure(&self, vm: &Ref, spec: &ConfigSpec) -> Result<()> {
        self.execute_task(vm.build_request("ReconfigVM_Task").with_child(spec.to_element("spec")))
            .await
    }

    pub async fn upgrade_hardware(&self, vm: &Ref, version: u32) -> Result<()> {
        self.execute_task(
            vm.build_request("UpgradeVM_Task")
                .with_field("version", format!("vmx-{version}")),
        )
        .await
    }

    pub async fn mark_as_template(&self, vm: &Ref) -> Result<()> {
        self.call(vm.build_request("MarkAsTemplate")).await?;
        Ok(())
    }

    /// Lets DRS place the VMs, even in manual mode. A VM that DRS powers on may have no entry in the result.
    pub async fn power_on(&self, datacenter: &Ref, vms: &[Ref]) -> Result<HashMap<Ref, PowerOn>> {
        let level = Element::new("value")
            .with_text("fullyAutomated")
            .with_xsi_type("DrsBehavior");
        let option = Element::new("option")
            .with_field("key", "OverrideAutomationLevel")
            .with_child(level);
        let request = datacenter
            .build_request("PowerOnMultiVM_Task")
            .with_children(vms.iter().map(|vm| vm.to_element("vm")));
        let info = self.run_task(request.with_child(option)).await?;
        let entries = info
            .find("result")
            .into_iter()
            .flat_map(|result| &result.children)
            .filter_map(|entry| {
                let result = match entry.name.as_str() {
                    "attempted" => PowerOn::Started {
                        task: Ref::from_element(entry.find("task")?)?,
                    },
                    "notAttempted" => PowerOn::NotAttempted(Fault::from_localized(entry.find("fault")?).into()),
                    _ => return None,
                };
                Some((Ref::from_element(entry.find("vm")?)?, result))
            });
        Ok(entries.collect())
    }

    pub async fn power_off(&self, vm: &Ref) -> Result<()> {
        self.execute_task(vm.build_request("PowerOffVM_Task")).await
    }

    pub async fn suspend(&self, vm: &Ref) -> Result<()> {
        self.execute_task(vm.build_request("SuspendVM_Task")).await
    }

    pub async fn create_snapshot(&self, vm: &Ref, name: &str, with_memory: bool) -> Result<()> {
        let request = vm
            .build_request("CreateSnapshot_Task")
            .with_field("name", escape_name(name));
        self.execute_task(request.with_field("memory", with_memory).with_field("quiesce", false))
            .await
    }

    pub async fn revert_to_snapshot(&self, snapshot: &Ref) -> Result<()> {
        self.execute_task(snapshot.build_request("RevertToSnapshot_Task")).await
    }

    pub async fn remove_snapshot(&self, snapshot: &Ref) -> Result<()> {
        self.execute_task(
            snapshot
                .build_request("RemoveSnapshot_Task")
                .with_field("removeChildren", false),
        )
        .await
    }

    pub async fn remove_all_snapshots(&self, vm: &Ref) -> Result<()> {
        self.execute_task(vm.build_request("RemoveAllSnapshots_Task")).await
    }

    pub async fn change_rules(&self, cluster: &Ref, changes: &[RuleChange]) -> Result<()> {
        let spec = Element::new("spec")
            .with_xsi_type("ClusterConfigSpecEx")
            .with_children(changes.iter().map(RuleChange::to_element));
        // Without `modify`, every setting that the spec omits would be reset.
        self.execute_task(
            cluster
                .build_request("ReconfigureComputeResource_Task")
                .with_child(spec)
                .with_field("modify", true),
        )
        .await
    }

    /// Returns the entries of `required` that the user lacks.
    pub async fn list_missing_privileges<'a>(&self, required: &[(Ref, &'a str)]) -> Result<Vec<(Ref, &'a str)>> {
        let entities: BTreeSet<&Ref> = required.iter().map(|(entity, _)| entity).collect();
        let privileges: BTreeSet<&str> = required.iter().map(|(_, privilege)| *privilege).collect();
        let request = self
            .get_singleton("authorizationManager")?
            .build_request("HasPrivilegeOnEntities");
        let request = request.with_children(entities.iter().map(|entity| entity.to_element("entity")));
        let reply = self
            .call_with(|session| {
                request
                    .clone()
                    .with_field("sessionId", &session.key)
                    .with_fields("privId", &privileges)
            })
            .await?;
        let is_granted = |entity: &Ref, privilege: &str| {
            let entries = reply
                .find_children("returnval")
                .filter(|entry| entry.find("entity").and_then(Ref::from_element).as_ref() == Some(entity));
            let mut entries = entries.flat_map(|entry| entry.find_children("privAvailability"));
            entries.any(|entry| entry.get_text("privId") == privilege && entry.get_text("isGranted") == "true")
        };
        Ok(required
            .iter()
            .filter(|(entity, privilege)| !is_granted(entity, privilege))
            .cloned()
            .collect())
    }

    async fn execute_task(&self, request: Element) -> Result<()> {
        self.run_task(request).await?;
        Ok(())
    }
}
