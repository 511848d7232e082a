//! `validate` and `render`, which contact nothing.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kprov_core::guest::GuestFile;
use kprov_core::provider::BootData;
use kprov_core::secret::{MASK, mask_url_credentials};
use kprov_core::{Context, Error, Result, fs};
use kprov_model::Bootstrapper;
use kprov_model::context::RenderContext;
use kprov_model::layout::{Layout, Machine};
use kprov_model::recipe::BakeStep;

use crate::context::DryRunContext;
use crate::engine::Engine;
use crate::guest::node_config::render_machine_config;
use crate::guest::{BootInputs, select_provisioner};
use crate::node_image::build_recipe;
use crate::selection::{Request, select_ignoring_unusable_state};
use crate::services::{self, ServiceContext};

/// Returns the resolved layout, with the disk sizes that the machines will really have.
pub fn validate_cluster(engine: &Engine, request: &Request) -> Result<Layout> {
    let mut layout = select_ignoring_unusable_state(engine, request)?.resolve_layout(None, true)?;
    let cache = engine.open_cache(&layout.mirrors);
    let mut image_sizes = HashMap::new();
    for index in 0..layout.machines.len() {
        let os = layout.get_os(&layout.machines[index]);
        services::validate_packages(&layout.machines[index], os)?;
        let image_gib = *image_sizes
            .entry(os.to_string())
            .or_insert_with(|| cache.get_base_size_gib(os));
        let machine = &mut layout.machines[index];
        machine.disk_gib = machine.disk_gib.max(image_gib.unwrap_or_default());
    }
    Ok(layout)
}

/// Writes what `up` would put on each machine under `output_directory/<machine>`, and returns the paths.
pub async fn render_files(engine: &Engine, request: &Request, output_directory: &Path) -> Result<Vec<PathBuf>> {
    let selection = select_ignoring_unusable_state(engine, request)?;
    let layout = selection.resolve_layout(None, true)?;
    let cache = engine.open_cache(&layout.mirrors);
    let context = Arc::new(DryRunContext::new(layout, cache));
    let layout = context.get_layout();
    let distro = selection.spec.get_distro();
    let profile = distro.get_profile();
    let service_context = ServiceContext {
        render: context.as_ref(),
        cluster: selection
            .stored
            .map_or_else(|| "0".repeat(32).parse(), |state| Ok(state.id))?,
        profile: &profile,
        members: layout.machines.iter().collect(),
        hub_address: None,
    };

    let mut host_files = distro.render_host_files(context.as_ref()).await?;
    host_files.extend(kprov_addons::render_addon_files(context.clone(), &profile).await?);
    let mut groups = vec![("host", host_files)];
    for machine in &layout.machines {
        groups.push((
            &machine.name,
            render_machine_files(&service_context, distro.as_ref(), machine).await?,
        ));
    }

    if output_directory.exists() && (!output_directory.is_dir() || !fs::entries(output_directory)?.is_empty()) {
        let error = Error::bad_input(format!("{} is not an empty directory", output_directory.display()));
        return Err(error.fix("name a new directory"));
    }
    let mut paths = Vec::new();
    for (name, files) in groups {
        for file in files {
            paths.push(write_masked_file(&output_directory.join(name), &file)?);
        }
    }
    Ok(paths)
}

async fn render_machine_files(
    context: &ServiceContext<'_>,
    distro: &dyn Bootstrapper,
    machine: &Machine,
) -> Result<Vec<GuestFile>> {
    let layout = context.render.get_layout();
    let provisioner = select_provisioner(context.profile, machine);
    let inputs = BootInputs {
        cluster: context.cluster,
        machine,
        layout,
        provider_nameservers: Vec::new(),
        authorized_key: MASK.to_owned(),
        private_host_key: MASK.to_owned(),
        public_host_key: MASK.to_owned(),
    };
    let boot_data = match provisioner.render_boot_data(context.render, &inputs)? {
        BootData::Ignition { config } => return Ok(vec![GuestFile::new("/config.ign", config)]),
        BootData::CloudInit(boot_data) => boot_data,
    };
    let mut files = Vec::new();
    for step in build_recipe(distro, layout, machine)?.steps {
        if let BakeStep::Files(baked_files) = step {
            files.extend(baked_files);
        }
    }
    let config = render_machine_config(context, distro, machine).await?;
    files.extend(boot_data.files);
    files.extend(config.files);
    files.push(GuestFile::new("/cloud-init/user-data", boot_data.user_data));
    files.push(GuestFile::new(
        "/cloud-init/network-config",
        format!("{:#}\n", boot_data.network_config),
    ));
    files.push(GuestFile::new("/configure.sh", config.script + "\n"));
    Ok(files)
}

/// The file is not synced: it can be rendered again, and a large cluster has thousands.
fn write_masked_file(directory: &Path, file: &GuestFile) -> Result<PathBuf> {
    let path = directory.join(file.path.trim_start_matches('/'));
    let content = if file.is_secret() {
        format!("{MASK}\n")
    } else {
        mask_url_credentials(&file.content)
    };
    fs::private_dir(path.parent().unwrap_or(directory))?;
    std::fs::write(&path, content).context(format_args!("writing {}", path.display()))?;
    Ok(path)
}
