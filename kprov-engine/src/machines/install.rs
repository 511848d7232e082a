//! Runs a recipe on a machine.

use std::time::Duration;

use kprov_core::guest::{GuestFile, archive, quote, quote_all};
use kprov_core::{Error, Result, progress};
use kprov_model::cache::ArtifactCache;
use kprov_model::context::{RenderContext, RuntimeContext};
use kprov_model::layout::Machine;
use kprov_model::recipe::{BakeStep, Recipe};
use kprov_model::script::{Marker, Script};
use kprov_model::storage::ClusterStorage;

use crate::context::ClusterContext;
use crate::guest::node_config::CONFIGURED_MARKER;
use crate::guest::trusted_cas::build_bake_trust_script;
use crate::node_image::boots_builtin_os;

/// Has the title of the last recipe that completed. It is the only marker that an image keeps.
pub const INSTALLED_MARKER: Marker = Marker::new("installed");
const STEP_TIMEOUT: Duration = Duration::from_mins(30);

/// Runs `recipe`, which is that of `model`, on `machine`.
pub async fn install_recipe(
    context: &ClusterContext,
    machine: &Machine,
    recipe: &Recipe,
    model: &Machine,
) -> Result<()> {
    // A configured machine already has the permanent form of the temporary files and CAs.
    let is_configured = context
        .get_guest_status(machine)?
        .get_marker(CONFIGURED_MARKER)
        .is_some();
    let trusted_cas = &context.get_layout().trusted_cas;
    let needs_temporary_cas = !is_configured && !trusted_cas.is_empty();
    if needs_temporary_cas {
        context
            .run_script(machine, build_bake_trust_script(trusted_cas))
            .await?;
    }
    let temporary_files = if model.is_node() && !is_configured {
        render_temporary_files(context).await?
    } else {
        Vec::new()
    };
    if !temporary_files.is_empty() {
        write_files(context, machine, &temporary_files).await?;
    }
    if !boots_builtin_os(context, model) {
        run_package_script(context, machine, build_package_script(context, recipe).await?).await?;
    }
    for step in &recipe.steps {
        run_bake_step(context, machine, step).await?;
    }
    if needs_temporary_cas {
        // Other clusters share the image, and must not trust these CAs.
        context.run_script(machine, build_bake_trust_script(&[])).await?;
    }
    let clean_up = Script::mutating(r#"rm -f -- "$@""#)
        .with_arguments(temporary_files.iter().map(|file| &file.path))
        .with_completion_marker(INSTALLED_MARKER, &recipe.title);
    context.run_script(machine, clean_up).await?;
    Ok(())
}

/// Builds the script that installs those of the recipe's packages that are missing.
pub async fn build_package_script(context: &ClusterContext, recipe: &Recipe) -> Result<Script> {
    let mut proxy_exports = String::new();
    if let Some(proxy) = &context.get_layout().proxy {
        let url = quote(&context.resolve_secret(&proxy.url).await?);
        proxy_exports = format!(
            "export http_proxy={url} https_proxy={url} no_proxy={}",
            quote(&proxy.bypass.join(","))
        );
    }
    Ok(Script::mutating(include_str!("scripts/install-packages.sh"))
        .with_variable("DEB_PACKAGES", quote_all(recipe.list_deb_packages()))
        .with_variable(
            "RPM_PACKAGES",
            quote_all(recipe.packages.iter().filter_map(|package| package.rpm.as_ref())),
        )
        .with_stdin(proxy_exports)
        .with_timeout(STEP_TIMEOUT))
}

pub async fn run_package_script(context: &ClusterContext, machine: &Machine, script: Script) -> Result<()> {
    progress::note("installing packages");
    context
        .run_script(machine, script)
        .await
        .map_err(|error| add_egress_help(context, error))?;
    Ok(())
}

async fn render_temporary_files(context: &ClusterContext) -> Result<Vec<GuestFile>> {
    let files = context.distro().render_bake_files(context).await?;
    // A deleted file's blocks stay in the image, which clusters share and bundles carry.
    if let Some(file) = files
        .iter()
        .find(|file| file.is_secret() && !file.path.starts_with("/run/"))
    {
        return Err(Error::failed(format!(
            "the distro's secret {} is outside /run, and so on the disk",
            file.path
        )));
    }
    Ok(files)
}

async fn run_bake_step(context: &ClusterContext, machine: &Machine, step: &BakeStep) -> Result<()> {
    let (description, script, input) = match step {
        BakeStep::Files(files) => return write_files(context, machine, files).await,
        BakeStep::Run {
            description,
            script,
            input,
        } => (description, script, input),
    };
    let input_path = match input {
        Some(artifact) => Some(context.image_cache().fetch_artifact(artifact).await?),
        None => None,
    };
    progress::note(description);
    let script = Script::mutating(script).with_timeout(STEP_TIMEOUT);
    let result = context
        .run_script_with_input(machine, &script, input_path.as_deref())
        .await;
    result.map_err(|error| add_egress_help(context, error.during(description)))?;
    Ok(())
}

async fn write_files(context: &ClusterContext, machine: &Machine, files: &[GuestFile]) -> Result<()> {
    context
        .run_script(machine, Script::mutating("tar -xf - -C /").with_stdin(archive(files)))
        .await?;
    Ok(())
}

fn add_egress_help(context: &ClusterContext, error: Error) -> Error {
    if context.get_layout().network.egress {
        return error;
    }
    error.fix("if the script needs the network, bake once with `kprov image build --set network.egress=true`")
}
