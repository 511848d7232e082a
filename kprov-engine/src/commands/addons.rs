//! `addons apply` and `addons remove`, on one of kprov's clusters or on an external one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kprov_addons::{AddonInstaller, Catalog, ExternalStorage, RemovalScope};
use kprov_core::{Error, Result};
use kprov_model::addons::{AddonCatalog, AddonConfig};
use kprov_model::context::Milestone;
use kprov_model::source_file::SourceFile;
use kprov_model::step::list_step_ids;
use serde::Serialize;

use crate::cluster::Cluster;
use crate::data_loss::{collect_data_loss, confirm_data_loss};
use crate::engine::Engine;
use crate::executor::{Action, Mode, execute_graph};
use crate::selection::{Access, Request, Selection, build_selection, select_desired};
use crate::state::external::ExternalClusterStorage;
use crate::state::{ClusterDirectory, State};

/// The name under which an external cluster's file is validated.
const EXTERNAL_NAME: &str = "external";

/// The options of `addons apply` and `addons remove`.
#[derive(Clone, Debug, Default)]
pub struct AddonsRequest {
    /// Whether to remove instead of apply.
    pub remove: bool,
    /// The one add-on to act on, instead of all.
    pub only: Option<String>,
    /// The kubeconfig of a cluster that kprov did not create.
    pub kubeconfig: Option<PathBuf>,
    /// Whether to wait until each add-on is ready.
    pub wait: bool,
}

/// What `addons apply` or `addons remove` did.
#[derive(Debug, Serialize)]
pub struct AddonsOutcome {
    /// The steps that ran.
    pub actions: Vec<Action>,
    /// A line for each thing that was deleted.
    pub data_loss: Vec<String>,
    /// Text for the user.
    pub notes: Vec<String>,
}

/// Applies or removes add-ons, and changes nothing else.
pub async fn run_addons(engine: &Engine, request: &Request, options: &AddonsRequest) -> Result<AddonsOutcome> {
    if let Some(kubeconfig) = &options.kubeconfig {
        let installer = open_external_cluster(engine, request, options, kubeconfig).await?;
        return run_addon_steps(engine, &installer, options, None, || installer.record_source_file()).await;
    }
    let selection = select_desired(engine, request, Access::Write)?;
    let Some(mut state) = selection
        .stored
        .clone()
        .filter(|state| state.has_milestone(Milestone::Initialized))
    else {
        let error = Error::not_found(format!("there is no cluster named {}", selection.name));
        return Err(error.fix("run `kprov up`, or add --kubeconfig"));
    };
    state.require_finished()?;
    if !options.remove {
        adopt_addon_settings(&selection, &mut state)?;
    }
    let cluster = Cluster::open_with_state(engine, selection, state).await?;
    let installer = cluster.create_addon_installer()?;
    let save_state = || cluster.context.state().save();
    run_addon_steps(
        engine,
        &installer,
        options,
        cluster.implicit_selection.as_ref(),
        save_state,
    )
    .await
}

/// Copies the spec's add-ons into `state`, and validates them against the rest of the stored layout.
fn adopt_addon_settings(selection: &Selection, state: &mut State) -> Result<()> {
    let current = state.layout.clone();
    let desired = selection.resolve_layout(None, true)?;
    state.layout.addons = desired.addons;
    state.layout.network.load_balancers = desired.network.load_balancers;
    let layout = &state.layout;
    let distro = selection.spec.get_distro();
    let mut errors = distro.validate_layout(layout);
    errors.extend(Catalog.validate(&distro.get_profile(), &AddonConfig::from_layout(layout), Some(layout)));
    errors.extend(distro.validate_change(&current, layout));
    if !errors.is_empty() {
        return Err(selection.spec.explain_errors(errors));
    }
    state.spec["addons"] = state.layout.addons.clone().into();
    Ok(())
}

async fn open_external_cluster(
    engine: &Engine,
    request: &Request,
    options: &AddonsRequest,
    kubeconfig: &Path,
) -> Result<AddonInstaller> {
    let Some(file) = &request.file else {
        let error = Error::bad_input("--kubeconfig needs a cluster file, and there is no kprov.yaml in this directory");
        return Err(error.fix("run the command in the file's directory, or name the file with --file"));
    };
    let directory = ClusterDirectory::open_unlocked(&engine.home, EXTERNAL_NAME);
    let spec = build_selection(engine, request, EXTERNAL_NAME.to_owned(), directory, None)?.spec;
    let config = if options.remove {
        spec.get_addon_config()
    } else {
        spec.resolve_external_addons()?
    };
    let source = SourceFile::from_path(file)?;
    let cache = engine.open_cache(&spec.get_mirrors());
    let open_storage = |uid: &str| {
        let storage = ExternalClusterStorage::open(&engine.home, uid, cache.clone())?;
        let directory = storage.get_directory().to_owned();
        Ok(ExternalStorage {
            storage: Arc::new(storage),
            directory,
            source: source.clone(),
        })
    };
    AddonInstaller::for_external_cluster(&config, &spec.get_distro().get_profile(), kubeconfig, &open_storage).await
}

/// `save` runs after the confirmation, and before the first step.
async fn run_addon_steps(
    engine: &Engine,
    installer: &AddonInstaller,
    options: &AddonsRequest,
    implicit_selection: Option<&Error>,
    save: impl FnOnce() -> Result<()>,
) -> Result<AddonsOutcome> {
    let only = options.only.as_deref();
    let mut steps = match (options.remove, only) {
        (true, Some(name)) => installer.build_removal_steps(RemovalScope::Named(name))?,
        (true, None) => installer.build_removal_steps(RemovalScope::All)?,
        (false, None) => installer.build_removal_steps(RemovalScope::Dropped)?,
        (false, Some(_)) => Vec::new(),
    };
    let names = installer.list_names();
    if let Some(name) = only
        && steps.is_empty()
        && !names.iter().any(|configured| configured == name)
    {
        return Err(
            Error::bad_input(format!("there is no add-on `{name}`")).fix(format!("the file has: {}", names.join(", ")))
        );
    }
    if !options.remove {
        installer.validate_inputs().await?;
        let removals = list_step_ids(&steps);
        steps.extend(
            installer
                .build_install_steps(only, options.wait)
                .into_iter()
                .map(|step| step.depends_on(removals.clone())),
        );
    }
    let data_loss = collect_data_loss(&mut steps).await?;
    let data_loss = confirm_data_loss(engine, implicit_selection, "This deletes:", data_loss).await?;
    save()?;
    let result = execute_graph(steps, Mode::Apply, &engine.observer).await;
    let actions = result.map_err(|failure| failure.error.during(failure.step))?;
    Ok(AddonsOutcome {
        actions,
        data_loss,
        notes: installer.list_notes(),
    })
}
