//! Resolves the settings to the vCenter objects in which machines are created.

use kprov_core::xml::Element;
use kprov_core::{Error, Result};

use crate::inventory_tree::InventoryTree;
use crate::settings::Settings;
use crate::vim::{Object, Ref, Vim};

const NETWORK_TYPES: [&str; 3] = ["Network", "DistributedVirtualPortgroup", "OpaqueNetwork"];

#[derive(Debug)]
pub struct Placement {
    pub datacenter: Object,
    /// A vSphere cluster or a standalone host.
    pub compute: Object,
    pub pool: Object,
    pub datastore: Object,
    /// The hosts that are connected, not in maintenance mode, and mount the datastore.
    pub hosts: Vec<Object>,
    pub network: Object,
    /// The path from the datacenter's VM folder to the parent of kprov's folders.
    pub folders: Vec<String>,
    pub template: Option<Ref>,
}

impl Placement {
    pub async fn resolve(vim: &Vim, tree: &InventoryTree, settings: &Settings) -> Result<Self> {
        let datacenter = tree.select(
            "datacenter",
            settings.datacenter.as_deref(),
            tree.list_by_type(&["Datacenter"]),
        )?;
        let list_in_datacenter = |kinds: &'static [&str]| {
            tree.list_by_type(kinds)
                .filter(|object| tree.is_within(object, &datacenter.id))
        };
        let select_named = |key: &str, name: &Option<String>, kinds| {
            name.as_deref()
                .map(|name| tree.select(key, Some(name), list_in_datacenter(kinds)))
                .transpose()
        };

        let host = select_named("host", &settings.host, &["HostSystem"])?;
        let cluster = select_named(
            "cluster",
            &settings.cluster,
            &["ClusterComputeResource", "ComputeResource"],
        )?;
        let compute_id = cluster
            .map(|cluster| cluster.id.clone())
            .or(host.and_then(|host| host.get_reference("parent")));
        let pools = list_in_datacenter(&["ResourcePool"])
            .filter(|pool| compute_id.is_none() || pool.get_reference("owner") == compute_id);
        let pool = settings
            .resource_pool
            .as_deref()
            .map(|name| tree.select("resource_pool", Some(name), pools))
            .transpose()?;
        let compute = match compute_id
            .or(pool.and_then(|pool| pool.get_reference("owner")))
            .and_then(|id| tree.0.get(&id))
        {
            Some(compute) => compute,
            None => tree.select(
                "cluster",
                None,
                list_in_datacenter(&["ClusterComputeResource", "ComputeResource"]),
            )?,
        };
        let pool = pool.or_else(|| tree.0.get(&compute.get_reference("resourcePool")?));
        let pool = pool.ok_or_else(|| {
            Error::bad_input(format!(
                "no resource pool in {} is visible to the vCenter user",
                compute.name()
            ))
        })?;

        let is_usable = |candidate: &&Object| {
            candidate.get_reference("parent").as_ref() == Some(&compute.id)
                && host.is_none_or(|host| host.id == candidate.id)
                && candidate.get_text("runtime.connectionState") == "connected"
                && candidate.get_text("runtime.inMaintenanceMode") != "true"
        };
        let mut hosts: Vec<Object> = list_in_datacenter(&["HostSystem"]).filter(is_usable).cloned().collect();
        if hosts.is_empty() {
            return Err(Error::failed(format!(
                "no host in {} is connected and out of maintenance mode",
                compute.name()
            )));
        }
        let is_mounted =
            |host: &Object, datastore: &Object| host.get_references("datastore").any(|id| id == datastore.id);
        let datastores =
            list_in_datacenter(&["Datastore"]).filter(|datastore| hosts.iter().any(|host| is_mounted(host, datastore)));
        let datastore = tree.select("datastore", settings.datastore.as_deref(), datastores)?;
        hosts.retain(|host| is_mounted(host, datastore));

        let network = select_network(vim, tree, &datacenter.id, settings.network.as_deref()).await?;
        let root = format!("{}/vm/", tree.get_path(datacenter));
        let folder = format!("{}/", settings.folder.as_deref().unwrap_or_default());
        let folders = folder.trim_prefix(&root).split('/').filter(|name| !name.is_empty());
        let template = settings
            .template
            .as_deref()
            .map(|name| tree.select("template", Some(name), tree.list_by_type(&["VirtualMachine"])));
        Ok(Self {
            datacenter: datacenter.clone(),
            compute: compute.clone(),
            pool: pool.clone(),
            datastore: datastore.clone(),
            hosts,
            network,
            folders: folders.map(str::to_owned).collect(),
            template: template.transpose()?.map(|template| template.id.clone()),
        })
    }

    /// Follows `self.folders` and then `names`. Returns the deepest folder that exists, and the missing names below
    /// it.
    pub fn resolve_folder_path<'a>(
        &'a self,
        tree: &InventoryTree,
        names: &'a [String],
    ) -> Result<(Ref, Vec<&'a String>)> {
        let mut folder = self
            .datacenter
            .get_reference("vmFolder")
            .ok_or_else(|| Error::failed(format!("datacenter {} has no VM folder", self.datacenter.name())))?;
        let mut remaining = self.folders.iter().chain(names).peekable();
        while let Some(child) = remaining
            .peek()
            .and_then(|name| tree.find_child(&folder, name))
            .filter(|child| child.id.kind == "Folder")
        {
            folder = child.id.clone();
            remaining.next();
        }
        Ok((folder, remaining.collect()))
    }
}

/// Selects the network `name`. Without a name, the uplink port groups of distributed switches are excluded.
pub async fn select_network(vim: &Vim, tree: &InventoryTree, datacenter: &Ref, name: Option<&str>) -> Result<Object> {
    let mut networks: Vec<&Object> = tree
        .list_by_type(&NETWORK_TYPES)
        .filter(|network| tree.is_within(network, datacenter))
        .collect();
    if name.is_none() {
        let ids: Vec<Ref> = networks.iter().map(|network| network.id.clone()).collect();
        let groups = vim
            .read(&ids, &[("DistributedVirtualPortgroup", &["config.uplink"])])
            .await?;
        networks.retain(|network| {
            groups
                .get(&network.id)
                .is_none_or(|group| group.get_text("config.uplink") != "true")
        });
    }
    tree.select("network", name, networks.into_iter()).cloned()
}

/// Builds the backing that connects a NIC to `network`.
pub async fn build_backing(vim: &Vim, network: &Object) -> Result<Element> {
    let backing = Element::new("backing");
    let read = async |id: &Ref, paths: &[&str]| {
        let object = vim
            .read(std::slice::from_ref(id), &[(&id.kind, paths)])
            .await?
            .remove(id);
        object.ok_or_else(|| Error::not_found(format!("the network {} no longer exists", network.name())))
    };
    Ok(match network.id.kind.as_str() {
        "DistributedVirtualPortgroup" => {
            let group = read(&network.id, &["key", "config.distributedVirtualSwitch"]).await?;
            let build_hidden_error = || {
                Error::failed(format!(
                    "the distributed switch of port group {} is not visible to the vCenter user",
                    network.name()
                ))
                .fix("grant the user read access to the distributed switch")
            };
            let switch = read(
                &group
                    .get_reference("config.distributedVirtualSwitch")
                    .ok_or_else(build_hidden_error)?,
                &["uuid"],
            )
            .await?;
            let port = Element::new("port")
                .with_field("switchUuid", switch.get_text("uuid"))
                .with_field("portgroupKey", group.get_text("key"));
            backing
                .with_xsi_type("VirtualEthernetCardDistributedVirtualPortBackingInfo")
                .with_child(port)
        }
        "OpaqueNetwork" => {
            let summary = read(&network.id, &["summary"])
                .await?
                .find("summary")
                .cloned()
                .unwrap_or_default();
            let fields = ["opaqueNetworkId", "opaqueNetworkType"]
                .map(|name| Element::new(name).with_text(summary.get_text(name)));
            backing
                .with_xsi_type("VirtualEthernetCardOpaqueNetworkBackingInfo")
                .with_children(fields)
        }
        _ => backing
            .with_xsi_type("VirtualEthernetCardNetworkBackingInfo")
            .with_field("deviceName", network.get_text("name"))
            .with_child(network.id.to_element("network")),
    })
}
