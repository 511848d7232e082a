//! Storage pools: a cluster's managed pools, the shared image pool, and an external pool that the settings name.

use kprov_core::id::Owner;
use kprov_core::xml::Element;
use kprov_core::{Error, Result};
use virt::storage_pool::StoragePool;
use virt::sys::{VIR_CONNECT_LIST_STORAGE_POOLS_ACTIVE, VIR_STORAGE_POOL_CREATE_WITH_BUILD};

use crate::connection::{Host, LibvirtResultExt, XmlResultExt};
use crate::names;

/// An active file-based pool.
#[derive(Debug)]
pub struct Pool {
    pub handle: StoragePool,
    pub dir: String,
}

impl Pool {
    pub fn ensure_for_disks(host: &Host, owner: &Owner) -> Result<Self> {
        match Self::find_external(host)? {
            Some(pool) => Ok(pool),
            None => Self::ensure_managed(host, &names::format_cluster_name(owner), &host.settings.pool_dir),
        }
    }

    /// Every cluster has this pool, so it also identifies a cluster that uses an external network and disk pool.
    pub fn ensure_for_consoles(host: &Host, owner: &Owner) -> Result<Self> {
        Self::ensure_managed(
            host,
            &names::format_consoles_pool_name(owner),
            &host.settings.consoles_dir,
        )
    }

    pub fn ensure_for_images(host: &Host) -> Result<Self> {
        match Self::find_external(host)? {
            Some(pool) => Ok(pool),
            None => Self::ensure_managed(host, &host.settings.images_pool, &host.settings.pool_dir),
        }
    }

    /// Like [`Self::ensure_for_images`], but returns `None` instead of creating the pool.
    pub fn find_for_images(host: &Host) -> Result<Option<Self>> {
        let name = host
            .settings
            .external_pool
            .as_ref()
            .unwrap_or(&host.settings.images_pool);
        find_pool(host, name)?
            .map(|_| Self::ensure_for_images(host))
            .transpose()
    }

    /// Returns the pool that the `pool` setting names, if it is set.
    pub fn find_external(host: &Host) -> Result<Option<Self>> {
        let Some(name) = &host.settings.external_pool else {
            return Ok(None);
        };
        let build_error = |reason: &str, fix: &str| {
            Error::bad_input(format!("the pool `{name}` {reason}"))
                .at(["pool"])
                .fix(fix)
        };
        let help = "set `pool` to a directory pool from `virsh pool-list`, or remove the key";
        let handle = find_pool(host, name)?.ok_or_else(|| build_error("does not exist", help))?;
        let xml = handle.get_xml_desc(0).parse_xml("a pool")?;
        let (Some("dir" | "fs" | "netfs"), Some(dir)) = (xml.find_value("@type"), xml.find_value("target/path")) else {
            return Err(build_error("is not of type dir, fs or netfs", help));
        };
        if !is_active(&handle)? {
            return Err(build_error("is not active", &format!("virsh pool-start {name}")));
        }
        Ok(Some(Self {
            handle,
            dir: dir.to_owned(),
        }))
    }

    fn ensure_managed(host: &Host, name: &str, parent: &str) -> Result<Self> {
        let handle = match find_pool(host, name)? {
            Some(handle) => handle,
            None => {
                let target =
                    Element::new("target").with_child(Element::new("path").with_text(format_args!("{parent}/{name}")));
                let xml = Element::new("pool")
                    .with_attribute("type", "dir")
                    .with_children([Element::new("name").with_text(name), target]);
                // A concurrent call may have defined the pool first.
                let result = StoragePool::define_xml(host, &xml.to_string(), 0).with_operation("defining a pool");
                result.or_else(|error| find_pool(host, name)?.ok_or(error))?
            }
        };
        start_pool(&handle)?;
        let dir = handle
            .get_xml_desc(0)
            .parse_xml("a pool")?
            .get_text("target/path")
            .to_owned();
        Ok(Self { handle, dir })
    }

    pub fn get_volume_path(&self, volume: &str) -> String {
        format!("{}/{volume}", self.dir)
    }
}

pub fn find_pool(host: &Host, name: &str) -> Result<Option<StoragePool>> {
    StoragePool::lookup_by_name(host, name).ignore_not_found(format_args!("looking up the pool {name}"))
}

pub fn list_active_pools(host: &Host) -> Result<Vec<StoragePool>> {
    host.list_all_storage_pools(VIR_CONNECT_LIST_STORAGE_POOLS_ACTIVE)
        .with_operation("listing pools")
}

/// The pools of all clusters, active or not.
pub fn list_owned_pools(host: &Host) -> Result<Vec<(Owner, StoragePool)>> {
    let pools = host.list_all_storage_pools(0).with_operation("listing pools")?;
    Ok(pools
        .into_iter()
        .filter_map(|pool| Some((names::parse_owner(&pool.get_name().ok()?)?, pool)))
        .collect())
}

pub fn is_active(pool: &StoragePool) -> Result<bool> {
    Ok(pool.is_active().ignore_not_found("reading a pool's state")? == Some(true))
}

/// Starts a managed pool, and creates its directory if that is missing.
pub fn start_pool(pool: &StoragePool) -> Result<()> {
    if is_active(pool)? {
        return Ok(());
    }
    pool.set_autostart(true).with_operation("setting autostart on a pool")?;
    match pool
        .create(VIR_STORAGE_POOL_CREATE_WITH_BUILD)
        .with_operation("starting a pool")
    {
        Err(error) if !is_active(pool)? => Err(error),
        _ => Ok(()),
    }
}

/// Starts a managed pool, and refreshes libvirt's list of its files.
pub fn refresh_pool(pool: &StoragePool) -> Result<()> {
    // A refresh fails on an inactive pool, and stops a pool whose directory is missing.
    pool.refresh(0).ok();
    start_pool(pool)
}

/// Deletes a managed pool, unless it contains a volume.
pub fn delete_if_empty(pool: &StoragePool) -> Result<()> {
    let name = pool.get_name().with_operation("reading a pool's name")?;
    if pool.num_of_volumes().with_operation("counting volumes")? > 0 {
        tracing::warn!("keeping the pool {name}, which contains volumes that kprov did not create");
        return Ok(());
    }
    let result = pool
        .destroy()
        .and_then(|()| pool.delete(0))
        .and_then(|()| pool.undefine());
    result.ignore_not_found(format_args!("deleting the pool {name}"))?;
    Ok(())
}
