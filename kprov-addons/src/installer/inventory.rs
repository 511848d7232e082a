//! One cluster's configured and recorded add-ons, and the objects that each lists.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use kprov_core::Result;
use kprov_kubernetes::objects::ObjectRef;
use kprov_model::source_file::SourceFile;
use serde_json::json;
use tokio::sync::Mutex;

use super::helm::{Helm, is_hook};
use super::ledger::Ledger;
use super::listing::{Listing, RemainingAddons};
use crate::addon::{Addon, RankedAddon, rank_addons};
use crate::manifest::fetch_manifest;
use crate::resource::{AddonResource, compute_digest};
use crate::target::TargetCluster;

/// The add-ons that one run removes.
pub struct RemovalSet {
    /// Their keys in the ledger.
    pub keys: BTreeSet<String>,
    /// `addons remove` works without the other add-ons' files and secrets.
    pub ignores_unreadable_addons: bool,
}

pub struct Inventory {
    pub target: Arc<TargetCluster>,
    pub helm: Helm,
    /// The add-ons that the cluster file lists or implies.
    pub addons: Vec<RankedAddon>,
    pub ledger: Ledger,
    /// By the add-on's key and `is_online`. The lock is held while a listing renders.
    listings: Mutex<HashMap<(String, bool), Arc<Listing>>>,
}

impl Inventory {
    pub fn new(target: TargetCluster, addons: Vec<Box<dyn Addon>>, source: Option<SourceFile>) -> Self {
        let target = Arc::new(target);
        let names = addons.iter().map(|addon| addon.get_name().to_owned()).collect();
        Self {
            helm: Helm::new(target.clone()),
            addons: rank_addons(addons),
            ledger: Ledger::new(target.context.get_storage().clone(), source, names),
            listings: Mutex::default(),
            target,
        }
    }

    pub fn list_names(&self) -> Vec<String> {
        let names = self.addons.iter().map(|ranked| ranked.addon.get_name());
        names.map(str::to_owned).collect()
    }

    pub fn find_addon(&self, name: &str) -> Option<&RankedAddon> {
        self.addons.iter().find(|ranked| ranked.addon.get_name() == name)
    }

    /// Renders the listing of a new or changed add-on, and reads that of any other from the ledger. `is_online` is
    /// whether the API server responds.
    pub async fn get_listing(&self, key: &str, is_online: bool) -> Result<Arc<Listing>> {
        let cache_key = (key.to_owned(), is_online);
        let mut listings = self.listings.lock().await;
        if let Some(listing) = listings.get(&cache_key) {
            return Ok(listing.clone());
        }
        let record = self.ledger.find_record(key)?.unwrap_or_default();
        let mut listing = Listing::from_record(&record);
        if let Some(RankedAddon { addon, .. }) = self.find_addon(key) {
            let resources = addon.render_resources(&self.target.context).await?;
            if record.digest != Some(compute_digest(&resources)) {
                listing = self.render_listing(key, resources, is_online).await?;
            }
        }
        let listing = Arc::new(listing);
        listings.insert(cache_key, listing.clone());
        Ok(listing)
    }

    async fn render_listing(&self, name: &str, resources: Vec<AddonResource<'_>>, is_online: bool) -> Result<Listing> {
        let context = &self.target.context;
        let mut listing = Listing::default();
        for resource in resources {
            let objects = match resource {
                AddonResource::Release(release) => self.helm.render_release(&release, is_online).await,
                AddonResource::CrdChart(chart) => self.helm.render_crd_chart(&chart).await,
                AddonResource::Objects(objects) => Ok(objects),
                AddonResource::RemoteManifest { url, patches } => {
                    fetch_manifest(context.get_cache(), &url, &patches).await
                }
                AddonResource::SharedObjectPatch { reference, .. } => Ok(vec![reference.build_object(json!({}))]),
                AddonResource::File { .. } | AddonResource::Deferred { .. } | AddonResource::Wait { .. } => continue,
            };
            let objects = objects.map_err(|error| context.mask_secrets(error).during(format!("the add-on {name}")))?;
            for object in objects.iter().filter(|object| !is_hook(object)) {
                let mut reference = ObjectRef::from_object(object);
                if is_online {
                    reference = self.target.get_object_client().await?.resolve_scope(reference).await?;
                }
                listing.add_object(reference, object);
            }
        }
        Ok(listing)
    }

    pub async fn list_remaining_addons(&self, removals: &RemovalSet, is_online: bool) -> Result<RemainingAddons> {
        let records = self.ledger.load_records()?;
        let mut keys: BTreeSet<String> = records.keys().cloned().collect();
        keys.extend(self.list_names());
        let mut remaining_addons = Vec::new();
        for key in &keys - &removals.keys {
            let listing = match self.get_listing(&key, is_online).await {
                // A chart may need the API server to render, and must not keep a stopped cluster from starting.
                Err(_) if removals.ignores_unreadable_addons || !is_online => {
                    Arc::new(records.get(&key).map(Listing::from_record).unwrap_or_default())
                }
                result => result?,
            };
            remaining_addons.push((key, listing));
        }
        Ok(remaining_addons)
    }
}
