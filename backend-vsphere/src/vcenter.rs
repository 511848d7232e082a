//! A session with one vCenter, in which the reads of concurrent calls share requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kprov_core::id::{ClusterId, Owner};
use kprov_core::provider::{Inventory, MachineRef, NetworkInfo};
use kprov_core::xml::Element;
use kprov_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use uuid::Uuid;

use crate::batch::Batcher;

use crate::inventory_tree::InventoryTree;
use crate::placement::{self, Placement};
use crate::settings::Settings;
use crate::vim::{Object, Objects, PowerOn, Ref, Vim, make_retryable};
use crate::vm::{self, Vm};

/// With a hyphen and the id, a folder's name stays under vCenter's 80 characters.
const MAX_NAME_CHARS: usize = 46;

#[derive(Debug)]
pub struct VCenter {
    pub vim: Vim,
    pub settings: Settings,
    pub power_on_batcher: Batcher<Ref, HashMap<Ref, PowerOn>>,
    /// Serializes changes to folders and DRS rules, which machines share.
    pub shared_change_lock: tokio::sync::Mutex<()>,
    /// Whether an untracked clone task may be running: one from an earlier process, or one whose reply was lost.
    pub has_untracked_clones: tokio::sync::Mutex<bool>,
    placement: OnceCell<Placement>,
    backing: OnceCell<Element>,
    tree_batcher: Batcher<(), InventoryTree>,
    read_batcher: Batcher<Ref, Objects>,
    vm_ids: Mutex<HashMap<Uuid, Ref>>,
    next_host: AtomicUsize,
}

pub fn format_folder_name(owner: &Owner) -> String {
    format!("{:.MAX_NAME_CHARS$}-{}", owner.name, owner.id)
}

fn parse_owner(folder: &Object) -> Option<Owner> {
    let name = folder.name();
    let (name, id) = name.rsplit_once('-')?;
    Some(Owner {
        id: id.parse().ok()?,
        name: name.to_owned(),
    })
}

/// The folders of one cluster, or of any.
pub fn list_cluster_folders(
    tree: &InventoryTree,
    cluster: Option<ClusterId>,
) -> impl Iterator<Item = (Owner, &Object)> {
    let folders = tree
        .list_by_type(&["Folder"])
        .filter_map(|folder| Some((parse_owner(folder)?, folder)));
    folders.filter(move |(owner, _)| cluster.is_none_or(|id| id == owner.id))
}

impl VCenter {
    pub async fn connect(settings: Settings) -> Result<Self> {
        Ok(Self {
            vim: Vim::connect(&settings.resolve_endpoint()?, settings.concurrency.unwrap_or(32)).await?,
            settings,
            power_on_batcher: Batcher::default(),
            shared_change_lock: Default::default(),
            has_untracked_clones: true.into(),
            placement: OnceCell::new(),
            backing: OnceCell::new(),
            tree_batcher: Batcher::default(),
            read_batcher: Batcher::default(),
            vm_ids: Mutex::default(),
            next_host: AtomicUsize::default(),
        })
    }

    /// Returns an inventory tree that was retrieved after this call began.
    pub async fn retrieve_tree(&self) -> Result<Arc<InventoryTree>> {
        let retrieve_tree = |_| async {
            let tree = InventoryTree::retrieve(&self.vim).await?;
            let vms = tree
                .list_by_type(&["VirtualMachine"])
                .filter_map(|vm| Some((vm.parse_value("config.instanceUuid")?, vm.id.clone())));
            self.vm_ids.lock().extend(vms);
            Ok(tree)
        };
        self.tree_batcher.join((), retrieve_tree).await
    }

    pub async fn get_placement(&self) -> Result<&Placement> {
        self.placement
            .get_or_try_init(|| async {
                Placement::resolve(&self.vim, &*self.retrieve_tree().await?, &self.settings).await
            })
            .await
    }

    pub async fn get_backing(&self) -> Result<&Element> {
        self.backing
            .get_or_try_init(|| async {
                placement::build_backing(&self.vim, &self.get_placement().await?.network).await
            })
            .await
    }

    /// Selects hosts round-robin, since without DRS a VM stays on the host where it was created.
    pub fn select_next_host<'a>(&self, placement: &'a Placement) -> &'a Ref {
        &placement.hosts[self.next_host.fetch_add(1, Ordering::Relaxed) % placement.hosts.len()].id
    }

    /// Creates the folder `name` below the `folder` setting, with any missing parents.
    pub async fn ensure_folder(&self, name: String) -> Result<Ref> {
        let placement = self.get_placement().await?;
        let _guard = self.shared_change_lock.lock().await;
        let names = [name];
        let (mut folder, missing) = placement.resolve_folder_path(&*self.retrieve_tree().await?, &names)?;
        for name in missing {
            let result = self.vim.create_folder(&folder, name).await;
            // A conflict means that another process has just created the folder.
            folder = result.map_err(|error| {
                make_retryable(error, ErrorKind::Conflict).during(format_args!("creating the folder {name}"))
            })?;
        }
        Ok(folder)
    }

    pub async fn read_vm(&self, id: &Ref) -> Result<Option<Vm>> {
        let objects = self
            .read_batcher
            .join(
                id.clone(),
                |ids| async move { self.vim.read(&ids, vm::PROPERTIES).await },
            )
            .await?;
        objects
            .get(id)
            .map(|item| Ok(Vm(item.require_all_properties()?.clone())))
            .transpose()
    }

    pub async fn read_existing(&self, id: &Ref) -> Result<Vm> {
        self.read_vm(id)
            .await?
            .ok_or_else(|| Error::unavailable(format!("{id} has just been deleted")))
    }

    pub fn cache_vm_id(&self, machine: &MachineRef, id: &Ref) {
        self.vm_ids.lock().insert(machine.uuid(), id.clone());
    }

    /// Finds the VM with the owner tag and UUID of `machine`, under any name or folder, in the last inventory tree.
    pub async fn find_cached_vm(&self, machine: &MachineRef) -> Result<Option<Vm>> {
        let Some(id) = self.vm_ids.lock().get(&machine.uuid()).cloned() else {
            return Ok(None);
        };
        Ok(self.read_vm(&id).await?.filter(|vm| {
            vm.get_machine_ref()
                .is_some_and(|item| item.owner.id == machine.owner.id && item.name == machine.name)
        }))
    }

    pub async fn find_vm(&self, machine: &MachineRef) -> Result<Option<Vm>> {
        if let Some(vm) = self.find_cached_vm(machine).await? {
            return Ok(Some(vm));
        }
        self.retrieve_tree().await?;
        self.find_cached_vm(machine).await
    }

    pub async fn get_vm(&self, machine: &MachineRef) -> Result<Vm> {
        self.find_vm(machine).await?.ok_or_else(|| {
            Error::not_found(format!(
                "cluster {} has no machine {}",
                machine.owner.name, machine.name
            ))
        })
    }

    /// Lists the machines in a cluster's folder, and those in other folders that still have their original name.
    pub async fn list_machines(&self, tree: &InventoryTree, cluster: Option<ClusterId>) -> Result<Vec<Vm>> {
        let folders: Vec<(Owner, &Object)> = list_cluster_folders(tree, cluster).collect();
        let ids: Vec<ClusterId> = folders.iter().map(|(owner, _)| owner.id).chain(cluster).collect();
        let is_candidate = |vm: &&Object| {
            folders
                .iter()
                .any(|(_, folder)| vm.get_reference("parent").as_ref() == Some(&folder.id))
                || ids
                    .iter()
                    .any(|id| vm.parse_value("config.instanceUuid") == Some(id.machine_uuid(&vm.name())))
        };
        let candidates: Vec<Ref> = tree
            .list_by_type(&["VirtualMachine"])
            .filter(is_candidate)
            .map(|vm| vm.id.clone())
            .collect();
        let mut vms = Vec::new();
        for item in self.vim.read(&candidates, vm::PROPERTIES).await?.into_values() {
            item.require_all_properties()?;
            vms.push(Vm(item));
        }
        vms.retain(|vm| {
            vm.get_machine_ref()
                .is_some_and(|machine| cluster.is_none_or(|id| id == machine.owner.id))
        });
        vms.sort_by_cached_key(Vm::get_machine_ref);
        Ok(vms)
    }

    pub async fn get_inventory(&self, cluster: Option<ClusterId>) -> Result<Inventory> {
        let tree = self.retrieve_tree().await?;
        let machines = self
            .list_machines(&tree, cluster)
            .await?
            .iter()
            .filter_map(Vm::to_machine_info)
            .collect();
        let networks = list_cluster_folders(&tree, cluster).map(|(owner, _)| NetworkInfo {
            owner,
            ready: true,
            nameservers: Vec::new(),
        });
        Ok(Inventory {
            networks: networks.collect(),
            machines,
        })
    }

    /// Waits for untracked clone tasks, so that a VM that is absent afterwards does not appear later.
    pub async fn wait_for_untracked_clones(&self) -> Result<()> {
        let mut has_untracked_clones = self.has_untracked_clones.lock().await;
        if *has_untracked_clones {
            self.vim.wait_for_clone_tasks().await?;
            *has_untracked_clones = false;
        }
        Ok(())
    }
}
