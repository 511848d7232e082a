//! Creating, resizing and deleting machines.
//!
//! A machine is created in two steps: a clone that has only the owner tag, and one reconfiguration that sets the rest.

use kprov_core::id::Owner;
use kprov_core::provider::{MachineInfo, MachineRef, MachineSize, MachineSpec, Power};
use kprov_core::{Error, ErrorKind, Result};

use crate::inventory_tree::InventoryTree;
use crate::settings::Clones;
use crate::vcenter::{VCenter, format_folder_name, list_cluster_folders};
use crate::vim::{CloneSpec, ConfigSpec, DeviceChange, Ref};
use crate::vm::{self, Vm, get_capacity_gib, key};
use crate::{guestinfo, hardware, placement};

/// The virtual hardware version that vSphere's cloud provider and CSI driver need.
pub const MIN_HARDWARE_VERSION: u32 = 15;

impl VCenter {
    pub async fn ensure_machine(&self, spec: &MachineSpec) -> Result<MachineInfo> {
        self.wait_for_untracked_clones().await?;
        let tree = self.retrieve_tree().await?;
        let mut vm = match self.find_cached_vm(&spec.machine).await? {
            Some(vm) => vm,
            None => self.clone_incomplete(&tree, spec).await?,
        };
        if vm.is_complete() {
            return vm
                .to_machine_info()
                .ok_or_else(|| Error::failed(format!("VM {} has no valid {}", vm.0.name(), key::OWNER_TAG)));
        }
        self.transition_power(&vm, Power::Off).await?;
        if vm.hardware_version() < MIN_HARDWARE_VERSION {
            self.vim.upgrade_hardware(vm.id(), MIN_HARDWARE_VERSION).await?;
            vm = self.read_existing(vm.id()).await?;
        }
        let mut backings = vec![self.get_backing().await?.clone()];
        let datacenter = &self.get_placement().await?.datacenter.id;
        for (name, _) in &spec.links.networks {
            let network = placement::select_network(&self.vim, &tree, datacenter, Some(name)).await?;
            backings.push(placement::build_backing(&self.vim, &network).await?);
        }
        let config = hardware::build_completion_spec(&vm, spec, backings, self.settings.cores_per_socket)?;
        self.vim.reconfigure(vm.id(), &config).await?;
        Ok(MachineInfo {
            machine: spec.machine.clone(),
            complete: true,
            power: Power::Off,
            address: None,
            snapshots: Vec::new(),
        })
    }

    async fn clone_incomplete(&self, tree: &InventoryTree, spec: &MachineSpec) -> Result<Vm> {
        let MachineRef { owner, name } = &spec.machine;
        let source = self.get_clone_source(tree, spec.image).await?;
        let existing = list_cluster_folders(tree, Some(owner.id))
            .next()
            .map(|(_, folder)| folder.id.clone());
        let folder = match existing {
            Some(folder) => folder,
            None => self.ensure_folder(format_folder_name(owner)).await?,
        };
        if tree.find_child(&folder, name).is_some() {
            let message = format!("the cluster's folder contains a VM named {name} that kprov did not create");
            return Err(Error::conflict(message).fix("move that VM to another folder"));
        }

        let is_large_enough = source
            .list_disks()
            .first()
            .is_some_and(|disk| get_capacity_gib(disk) >= spec.disk_gib as f64);
        let snapshot = source
            .0
            .find("snapshot")
            .and_then(|info| info.find("currentSnapshot"))
            .and_then(Ref::from_element);
        // A user's template may have changed since its snapshot, so the snapshot is used only with `clones: linked`.
        let is_managed_template = self.get_placement().await?.template.as_ref() != Some(source.id());
        let linked_to = snapshot.filter(|_| {
            is_large_enough
                && self
                    .settings
                    .clones
                    .map_or(is_managed_template, |clones| clones == Clones::Linked)
        });
        let slots: Vec<String> = source.list_disks().iter().map(|disk| source.get_slot(disk)).collect();
        let mut options = vec![
            (key::OWNER_TAG, vm::format_owner_tag(&spec.machine)),
            (key::CLONED_DISKS, slots.join(" ")),
        ];
        if linked_to.is_some() {
            options.push((key::PARENT, source.id().id.clone()));
        }
        let config = ConfigSpec {
            instance_uuid: Some(spec.machine.uuid().to_string()),
            ..build_options_spec(&source, options)
        };

        let id = self.clone_into(&source, &folder, name, linked_to, config).await?;
        self.cache_vm_id(&spec.machine, &id);
        self.read_existing(&id).await
    }

    pub async fn clone_into(
        &self,
        source: &Vm,
        folder: &Ref,
        name: &str,
        linked_to: Option<Ref>,
        config: ConfigSpec,
    ) -> Result<Ref> {
        let placement = self.get_placement().await?;
        let spec = CloneSpec {
            datastore: placement.datastore.id.clone(),
            pool: placement.pool.id.clone(),
            host: self.select_next_host(placement).clone(),
            linked_to,
            nic_changes: hardware::build_nic_changes(source, self.get_backing().await?),
            config,
        };
        let result = self.vim.clone_vm(source.id(), folder, name, &spec).await;
        let Err(error) = result else { return result };
        *self.has_untracked_clones.lock().await = true;
        // The name was unused a moment ago, so a conflict is most likely an earlier clone request whose reply was
        // lost.
        let kind = if error.kind == ErrorKind::Conflict {
            ErrorKind::Unavailable
        } else {
            error.kind
        };
        Err(error
            .with_kind(kind)
            .during(format_args!("cloning {}", source.0.name())))
    }

    pub async fn resize_machine(&self, machine: &MachineRef, size: MachineSize) -> Result<()> {
        let vm = self.get_vm(machine).await?;
        self.vim
            .reconfigure(
                vm.id(),
                &hardware::build_resize_spec(&vm, size, self.settings.cores_per_socket)?,
            )
            .await
    }

    pub async fn delete_machine(&self, machine: &MachineRef) -> Result<()> {
        self.wait_for_untracked_clones().await?;
        let Some(vm) = self.find_vm(machine).await? else {
            return Ok(());
        };
        self.transition_power(&vm, Power::Off).await?;
        // Destroying a VM deletes every disk that it or one of its snapshots has.
        if !vm.list_snapshots().is_empty() {
            self.vim.remove_all_snapshots(vm.id()).await?;
        }
        let vm = self.read_existing(vm.id()).await?;
        let devices: Vec<DeviceChange> = vm
            .list_foreign_disks()
            .into_iter()
            .cloned()
            .map(DeviceChange::Remove)
            .collect();
        if !devices.is_empty() {
            let config = ConfigSpec {
                devices,
                ..ConfigSpec::default()
            };
            let result = self.vim.reconfigure(vm.id(), &config).await;
            result.map_err(|error| error.during("detaching the disks that kprov did not create"))?;
        }
        ignore_not_found(self.vim.destroy(vm.id()).await)
    }

    pub async fn delete_cluster(&self, owner: &Owner) -> Result<()> {
        self.wait_for_untracked_clones().await?;
        for machine in self.get_inventory(Some(owner.id)).await?.machines {
            self.delete_machine(&machine.machine).await?;
        }
        let tree = self.retrieve_tree().await?;
        self.delete_rules(&tree, owner).await?;
        // Destroying a folder also destroys its contents.
        for (_, folder) in
            list_cluster_folders(&tree, Some(owner.id)).filter(|(_, folder)| folder.get_items("childEntity").is_empty())
        {
            ignore_not_found(self.vim.destroy(&folder.id).await)?;
        }
        Ok(())
    }
}

/// Builds a spec that sets `options` in `extraConfig`, and clears the owner tag and boot data of `source`.
pub fn build_options_spec(source: &Vm, options: Vec<(&str, String)>) -> ConfigSpec {
    let is_stale = |key: &&str| !source.get_option(key).is_empty() && options.iter().all(|(new_key, _)| new_key != key);
    let cleared: Vec<(&str, String)> = key::ALL
        .into_iter()
        .chain(guestinfo::KEYS)
        .filter(is_stale)
        .map(|key| (key, String::new()))
        .collect();
    ConfigSpec {
        extra_config: cleared
            .into_iter()
            .chain(options)
            .map(|(key, value)| (key.to_owned(), value))
            .collect(),
        ..ConfigSpec::default()
    }
}

pub fn ignore_not_found(result: Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
