//! The operations on add-ons that need no cluster.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_core::secret::MASK;
use kprov_model::context::RenderContext;
use kprov_model::distro::DistroProfile;
use serde_json::{Value, json};

use crate::catalog::create_cluster_addons;
use crate::context::AddonContext;
use crate::installer::fetch_chart;
use crate::resource::{AddonResource, Release};

/// The annotation contains a copy of the whole object, and so of a Secret's data.
const LAST_APPLIED_POINTER: &str = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";

/// Renders each add-on's resources as the file `addons/NAME.json`, with secrets masked.
pub async fn render_addon_files(context: Arc<dyn RenderContext>, profile: &DistroProfile) -> Result<Vec<GuestFile>> {
    let addons = create_cluster_addons(profile, context.get_layout())?;
    let context = AddonContext::for_cluster(context);
    let mut files = Vec::new();
    for addon in &addons {
        let mut resources = addon.render_resources(&context).await?;
        for resource in &mut resources {
            mask_resource(resource);
        }
        let path = format!("addons/{}.json", addon.get_name());
        files.push(GuestFile::new(path, format!("{:#}\n", json!(resources))));
    }
    Ok(files)
}

/// Fetches Helm and the add-ons' charts and manifests into the cache, for a bundle.
pub async fn prefetch_addons(context: Arc<dyn RenderContext>, profile: &DistroProfile) -> Result<()> {
    let addons = create_cluster_addons(profile, context.get_layout())?;
    let context = AddonContext::for_cluster(context);
    for addon in &addons {
        for resource in addon.render_resources(&context).await? {
            match resource {
                AddonResource::Release(Release { chart, .. }) | AddonResource::CrdChart(chart) => {
                    fetch_chart(&chart, context.get_cache()).await?;
                }
                AddonResource::RemoteManifest { url, .. } => {
                    context.get_cache().fetch_cached_text(&url).await?;
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Masks private files and the data of Secrets. A dry run masks the user's secrets when it resolves them.
fn mask_resource(resource: &mut AddonResource<'_>) {
    match resource {
        AddonResource::File { content, .. } => *content = MASK.to_owned(),
        AddonResource::Objects(objects) => {
            for secret in objects.iter_mut().filter(|object| object["kind"] == "Secret") {
                mask_secret(secret);
            }
        }
        _ => {}
    }
}

fn mask_secret(secret: &mut Value) {
    if let Some(last_applied) = secret.pointer_mut(LAST_APPLIED_POINTER) {
        *last_applied = MASK.into();
    }
    for (field, mask) in [("data", STANDARD.encode(MASK)), ("stringData", MASK.to_owned())] {
        if let Some(Value::Object(data)) = secret.get_mut(field) {
            for value in data.values_mut() {
                *value = mask.as_str().into();
            }
        }
    }
}
