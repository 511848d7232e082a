//! Values for RKE2's bundled charts. Each server applies the manifests in one directory, also when they change.

use kprov_addons::cni;
use kprov_addons::vsphere::{self, VCenter};
use kprov_core::guest::GuestFile;
use kprov_core::{Error, Result};
use kprov_kubernetes::objects::build_object;
use kprov_model::context::RenderContext;
use kprov_model::layout::Layout;
use serde_json::{Value, json};

const MANIFESTS_DIRECTORY: &str = "/var/lib/rancher/rke2/server/manifests";

pub fn has_vsphere(layout: &Layout) -> bool {
    layout.addons.contains_key(vsphere::NAME)
}

/// Validates the add-ons that RKE2 installs itself.
pub fn validate_addons(layout: &Layout) -> Vec<Error> {
    let mut errors = Vec::new();
    for addon in [cni::NAME, vsphere::NAME] {
        for key in ["version", "csi_version", "secret_values", "timeout"] {
            if layout
                .addons
                .get(addon)
                .is_some_and(|settings| !settings[key].is_null())
            {
                let message = format!("RKE2 installs its own chart for `addons.{addon}`, which takes only `values`");
                errors.push(
                    Error::bad_input(message)
                        .fix(format!("remove `{key}`"))
                        .at(["addons", addon, key]),
                );
            }
        }
    }
    if has_vsphere(layout)
        && let Err(error) = vsphere::validate_placement(Some(layout))
    {
        errors.push(error.at(["addons", vsphere::NAME]));
    }
    errors
}

pub async fn render_manifests(context: &dyn RenderContext) -> Result<Vec<GuestFile>> {
    let layout = context.get_layout();
    let cni_values = merge_user_values(layout, cni::NAME, cni::build_values(layout));
    let mut files = vec![render_chart_config(
        &format!("rke2-{}", layout.software.cni),
        &cni_values,
    )];
    if has_vsphere(layout) {
        files.extend(render_vsphere_manifests(context).await?);
    }
    Ok(files)
}

async fn render_vsphere_manifests(context: &dyn RenderContext) -> Result<[GuestFile; 3]> {
    let vcenter = VCenter::load(context).await?;
    let platform = &vcenter.platform;
    let not_generated = json!({ "generate": false });
    let provider_values = json!({
        "vCenter": { "host": platform.server, "credentialsSecret": not_generated, "cloudConfig": not_generated },
    });
    let provider_values = merge_user_values(context.get_layout(), vsphere::NAME, provider_values);
    let driver_values = json!({
        "vCenter": { "configSecret": not_generated },
        "storageClass": { "isDefault": true, "datastoreURL": vcenter.get_datastore_url()? },
    });
    let [provider_secret, provider_config] = vcenter.build_provider_objects("vsphere-cpi-creds", "vsphere.yaml");
    let driver_secret = vcenter.build_driver_secret(context, "kube-system")?;
    let documents = [provider_secret, provider_config, driver_secret].map(|object| format!("---\n{object:#}\n"));
    Ok([
        render_chart_config("rancher-vsphere-cpi", &provider_values),
        render_chart_config("rancher-vsphere-csi", &driver_values),
        GuestFile::secret(format!("{MANIFESTS_DIRECTORY}/kprov-vsphere.yaml"), documents.concat()),
    ])
}

fn merge_user_values(layout: &Layout, addon: &str, mut values: Value) -> Value {
    if let Some(user_values) = layout.addons.get(addon).and_then(|settings| settings.get("values")) {
        json_patch::merge(&mut values, user_values);
    }
    values
}

/// RKE2 would overwrite a file that had the chart's own name.
fn render_chart_config(chart: &str, values: &Value) -> GuestFile {
    let fields = json!({ "spec": { "valuesContent": values.to_string() } });
    let config = build_object("helm.cattle.io/v1/HelmChartConfig", "kube-system", chart, fields);
    GuestFile::new(
        format!("{MANIFESTS_DIRECTORY}/{chart}-config.yaml"),
        format!("---\n{config:#}\n"),
    )
}
