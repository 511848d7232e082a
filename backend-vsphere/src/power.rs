//! Power states, snapshots, and DRS anti-affinity rules.

use kprov_core::id::Owner;
use kprov_core::provider::{MachineRef, Power, Snapshot};
use kprov_core::{Error, Result};

use crate::inventory_tree::InventoryTree;
use crate::machines::ignore_not_found;
use crate::vcenter::VCenter;
use crate::vim::{PowerOn, Ref, Rule, RuleChange};
use crate::vm::{self, Vm, key};

const CLUSTER_TYPE: &str = "ClusterComputeResource";

impl VCenter {
    pub async fn set_power(&self, machine: &MachineRef, power: Power) -> Result<()> {
        let vm = self.get_vm(machine).await?;
        if vm.power() == Power::Off && power != Power::Off && !vm.get_option(key::GROUP).is_empty() {
            // The rule is optional, and `doctor` reports the privilege that it needs.
            match self
                .ensure_anti_affinity_rule(&machine.owner, vm.get_option(key::GROUP))
                .await
            {
                Err(error) if !error.is_retryable() => {
                    tracing::warn!("cannot set the DRS anti-affinity rule of {}: {error}", machine.name)
                }
                result => result?,
            }
        }
        self.transition_power(&vm, power).await
    }

    pub async fn transition_power(&self, vm: &Vm, power: Power) -> Result<()> {
        match (vm.power(), power) {
            (current, desired) if current == desired => Ok(()),
            (_, Power::Off) => self.vim.power_off(vm.id()).await,
            (_, Power::On) => self.power_on(vm.id()).await,
            (current, Power::Paused) => {
                if current == Power::Off {
                    self.power_on(vm.id()).await?;
                }
                self.vim.suspend(vm.id()).await
            }
        }
    }

    async fn power_on(&self, id: &Ref) -> Result<()> {
        let datacenter = &self.get_placement().await?.datacenter.id;
        let results = self
            .power_on_batcher
            .join(
                id.clone(),
                |ids| async move { self.vim.power_on(datacenter, &ids).await },
            )
            .await?;
        match results.get(id) {
            Some(PowerOn::Started { task }) => {
                self.vim.wait_for_task(task).await?;
                Ok(())
            }
            Some(PowerOn::NotAttempted(error)) => Err(error.clone()),
            None if self.read_existing(id).await?.power() == Power::On => Ok(()),
            None => Err(Error::unavailable(format!("DRS has not powered on {id} yet"))),
        }
    }

    async fn list_rules(&self, clusters: &[Ref], prefix: &str) -> Result<Vec<(Ref, Rule)>> {
        let objects = self.vim.read(clusters, &[(CLUSTER_TYPE, &["configurationEx"])]).await?;
        let mut rules = Vec::new();
        for cluster in objects.values() {
            let Some(config) = cluster.find("configurationEx") else {
                continue;
            };
            for rule in config.find_children("rule").map(Rule::from_element) {
                if rule.name.starts_with(prefix) {
                    rules.push((cluster.id.clone(), rule));
                }
            }
        }
        Ok(rules)
    }

    /// DRS powers on no VM that violates a rule, so the rule has at most as many members as there are hosts.
    async fn ensure_anti_affinity_rule(&self, owner: &Owner, group: &str) -> Result<()> {
        let placement = self.get_placement().await?;
        if placement.compute.id.kind != CLUSTER_TYPE || placement.hosts.len() < 2 {
            return Ok(());
        }
        let _guard = self.shared_change_lock.lock().await;
        let members = self
            .list_machines(&*self.retrieve_tree().await?, Some(owner.id))
            .await?;
        let mut vms: Vec<Ref> = members
            .iter()
            .filter(|vm| vm.get_option(key::GROUP) == group)
            .map(|vm| vm.id().clone())
            .collect();
        vms.sort();
        vms.truncate(placement.hosts.len());
        if vms.len() < 2 {
            return Ok(());
        }
        let name = format!("kprov-{}-{group}", owner.id);
        let existing = self
            .list_rules(std::slice::from_ref(&placement.compute.id), &name)
            .await?
            .pop()
            .map(|(_, rule)| rule);
        let desired = Rule {
            key: existing.as_ref().and_then(|rule| rule.key),
            name,
            vms,
        };
        if existing.as_ref() == Some(&desired) {
            Ok(())
        } else {
            self.vim
                .change_rules(&placement.compute.id, &[RuleChange::Put(desired)])
                .await
        }
    }

    pub async fn delete_rules(&self, tree: &InventoryTree, owner: &Owner) -> Result<()> {
        let clusters: Vec<Ref> = tree
            .list_by_type(&[CLUSTER_TYPE])
            .map(|cluster| cluster.id.clone())
            .collect();
        for (cluster, rule) in self.list_rules(&clusters, &format!("kprov-{}-", owner.id)).await? {
            self.vim
                .change_rules(&cluster, &Vec::from_iter(rule.key.map(RuleChange::Remove)))
                .await?;
        }
        Ok(())
    }

    pub async fn save_snapshot(&self, Snapshot { machine, name }: &Snapshot, with_memory: bool) -> Result<()> {
        let vm = self.get_vm(machine).await?;
        if vm.find_snapshot(name).is_some() {
            return Ok(());
        }
        if let Some(disk) = vm.list_foreign_disks().first() {
            let file = disk.get_text("backing/fileName");
            return Err(
                Error::conflict(format!("a snapshot would change {file}, which kprov did not create"))
                    .fix("detach that disk first"),
            );
        }
        self.vim
            .create_snapshot(
                vm.id(),
                &vm::format_snapshot_name(name),
                with_memory && vm.power() == Power::On,
            )
            .await
    }

    pub async fn restore_snapshot(&self, Snapshot { machine, name }: &Snapshot) -> Result<()> {
        let snapshot = self.get_vm(machine).await?.find_snapshot(name);
        self.vim
            .revert_to_snapshot(&snapshot.ok_or_else(|| Error::not_found(format!("there is no snapshot {name}")))?)
            .await
    }

    pub async fn delete_snapshot(&self, Snapshot { machine, name }: &Snapshot) -> Result<()> {
        match self.find_vm(machine).await?.and_then(|vm| vm.find_snapshot(name)) {
            Some(snapshot) => ignore_not_found(self.vim.remove_snapshot(&snapshot).await),
            None => Ok(()),
        }
    }
}
