//! The StorageClass that is the default unless another one is. Its volumes are directories on the nodes' disks.
//!
//! Its provisioner is a service on the control planes that uses only `kubectl` and BusyBox, so it needs no registry.

use k8s_openapi::api::storage::v1::StorageClass;
use kprov_addons::default_class;
use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_kubernetes::{ClusterClient, api};
use kprov_model::script::Script;
use kprov_model::step::{Step, StepId, StepStatus, Verb};
use kube::Api;
use serde_json::json;

const CLASS_NAME: &str = "local";

pub fn list_image_files() -> [GuestFile; 2] {
    [
        GuestFile::program("/usr/local/lib/kprov/volumes", include_str!("scripts/volumes.sh")),
        GuestFile::new(
            "/etc/systemd/system/kprov-volumes@.service",
            include_str!("templates/kprov-volumes@.service"),
        ),
    ]
}

pub fn render_environment_file(busybox_image: &str) -> GuestFile {
    GuestFile::new("/etc/kprov/volumes", format!("image={busybox_image}\n"))
}

pub fn build_storage_step(client: &ClusterClient) -> Step<'_> {
    Step::lossless(
        StepId::new(Verb::Install, "storage"),
        "PersistentVolumeClaims need a default StorageClass",
        check_storage(client),
        install_storage(client),
    )
}

async fn check_storage(client: &ClusterClient) -> Result<StepStatus> {
    if api::get_object(&get_class_api(client).await?, CLASS_NAME)
        .await?
        .is_none()
    {
        return Ok(StepStatus::Pending(format!("the StorageClass {CLASS_NAME} is missing")));
    }
    let is_selected = default_class::is_default_class_selected(client.get_object_client().await?).await?;
    Ok(StepStatus::from_bool(
        is_selected,
        "the cluster does not have exactly one default StorageClass",
    ))
}

async fn install_storage(client: &ClusterClient) -> Result<()> {
    let context = client.get_context();
    let classes = get_class_api(client).await?;
    if api::get_object(&classes, CLASS_NAME).await?.is_none() {
        let script = Script::mutating("systemctl start --no-block kprov-volumes@provision kprov-volumes@reclaim");
        context
            .run_script(context.get_layout().get_first_control_plane(), script)
            .await?;
        let class = json!({
            "metadata": { "annotations": default_class::build_standby_annotations() },
            "provisioner": default_class::LOCAL_PROVISIONER,
            "volumeBindingMode": "WaitForFirstConsumer",
            "reclaimPolicy": "Delete",
        });
        api::apply_object(&classes, CLASS_NAME, class).await?;
    }
    default_class::select_default_class(client.get_object_client().await?).await
}

async fn get_class_api(client: &ClusterClient) -> Result<Api<StorageClass>> {
    Ok(Api::all(client.get_kube_client().await?.clone()))
}
