//! The container runtime's configuration files.

use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_model::context::{RegistryScope, RenderContext};
use kprov_model::node_config::NodeConfig;
use kprov_model::script::render_script;
use kprov_model::template::render_template;
use serde_json::json;

use super::paths::{BAKE_DIRECTORY, NODE_DIRECTORY};
use super::stack::{PACKAGED_PAUSE_IMAGE, Stack};
use super::{containerd, crio};
use crate::{proxy, trusted_cas};

/// Renders the files that the node image keeps.
pub fn render_image_files(stack: Stack) -> Result<Vec<GuestFile>> {
    let mut files = if stack.is_crio {
        vec![
            crio::render_base_config(stack.get_pause_image())?,
            crio::render_search_config()?,
        ]
    } else {
        vec![containerd::render_base_config(stack.get_pause_image())?]
    };
    let drop_in = render_template(
        include_str!("templates/runtime-proxy.conf"),
        json!({ "directories": [NODE_DIRECTORY, BAKE_DIRECTORY] }),
    )?;
    let drop_in_path = format!("/etc/systemd/system/{}.service.d/kprov.conf", stack.get_runtime_unit());
    let crictl_config = render_template(
        include_str!("templates/crictl.yaml"),
        json!({ "socket": stack.get_cri_socket() }),
    )?;
    files.push(GuestFile::new(drop_in_path, drop_in));
    files.push(GuestFile::new("/etc/crictl.yaml", crictl_config));
    Ok(files)
}

/// Renders the registry and proxy settings that apply while the node image is baked.
pub async fn render_bake_files(context: &dyn RenderContext) -> Result<Vec<GuestFile>> {
    render_cluster_files(context, RegistryScope::Configured, BAKE_DIRECTORY).await
}

/// The runtime restarts only when its settings change, and so never without registries, a proxy or trusted CAs.
pub async fn render_node_config(context: &dyn RenderContext) -> Result<NodeConfig> {
    let stack = Stack::from_software(&context.get_layout().software);
    let mut files = render_cluster_files(context, RegistryScope::All, NODE_DIRECTORY).await?;
    if let Some(file) = trusted_cas::render_digest_file(context.get_layout(), NODE_DIRECTORY) {
        files.push(file);
    }
    let variables = [
        ("RUNTIME_UNIT", stack.get_runtime_unit()),
        ("PAUSE_IMAGE", stack.get_pause_image()),
        ("PACKAGED_PAUSE_IMAGE", PACKAGED_PAUSE_IMAGE),
    ];
    let command = render_script(include_str!("scripts/restart-runtime.sh"), &variables);
    Ok(NodeConfig::with_restart_on_change("runtime", files, &command))
}

async fn render_cluster_files(
    context: &dyn RenderContext,
    scope: RegistryScope,
    directory: &str,
) -> Result<Vec<GuestFile>> {
    let stack = Stack::from_software(&context.get_layout().software);
    let registries = context.get_registries(scope).await?;
    let mut files = if stack.is_crio {
        crio::render_registry_files(&registries, directory)?
    } else {
        containerd::render_registry_files(&registries, stack.get_pause_image(), directory)?
    };
    if let Some(file) = proxy::render_environment_file(context, &format!("{directory}/proxy.env"), "").await? {
        files.push(file);
    }
    Ok(files)
}
