//! Finds the cluster that a request means, and validates its spec. Nothing here contacts anything.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::Ipv4Net;
use kprov_config::{Document, Extensions, HypervisorInfo, ResolveContext, Spec};
use kprov_core::provider::Config;
use kprov_core::{Error, ErrorKind, Provider, Result};
use kprov_model::layout::Layout;
use serde_json::Value;

use super::request::{Access, DEFAULT_NAME_PREFIX, Request};
use crate::engine::Engine;
use crate::hypervisors::{Observations, RetryingProvider, WatchedProvider};
use crate::state::{ClusterDirectory, Source, State};

/// A cluster that may not exist yet.
pub struct Selection {
    pub name: String,
    pub directory: ClusterDirectory,
    pub stored: Option<State>,
    pub spec: Spec,
    /// The file that `spec` was read from.
    pub source: Option<Source>,
    /// The error for any deletion, if the request does not identify the cluster clearly enough for one.
    pub implicit_selection: Option<Error>,
    /// By hypervisor name.
    pub providers: BTreeMap<String, Arc<RetryingProvider>>,
}

impl Selection {
    /// Resolves the spec. With `pin_defaults`, a key that the spec omits keeps its value from the state.
    pub fn resolve_layout(&self, observations: Option<&Observations>, pin_defaults: bool) -> Result<Layout> {
        let pinned = self.stored.as_ref().map(State::build_pinned_layout);
        let own_ranges: Vec<Ipv4Net> = pinned
            .iter()
            .flat_map(|layout| layout.network.subnets.values())
            .map(|subnet| subnet.cidr)
            .collect();
        let is_foreign = |range: &Ipv4Net| !own_ranges.contains(range);
        let mut hypervisors = describe_providers(&self.providers);
        for (name, observed) in observations.into_iter().flatten() {
            if let (Some(info), Ok(mut description)) = (hypervisors.get_mut(name), observed.description.clone()) {
                description.taken_ranges.retain(is_foreign);
                info.description = Some(description);
            }
        }
        let mut taken_ranges = kprov_core::net::host_routes()?;
        taken_ranges.retain(is_foreign);
        let pinned = pinned.as_ref().filter(|_| pin_defaults);
        self.spec.resolve(&ResolveContext {
            pinned,
            hypervisors: &hypervisors,
            taken_ranges: &taken_ranges,
        })
    }
}

/// Selects the cluster as the request describes it.
pub fn select_desired(engine: &Engine, request: &Request, access: Access) -> Result<Selection> {
    let (name, directory) = locate_cluster(engine, request, access)?;
    let stored = load_own_state(request, &directory)?;
    build_selection(engine, request, name, directory, stored)
}

/// For commands that need no cluster. State that is damaged or belongs to another file is ignored, with a warning.
pub fn select_ignoring_unusable_state(engine: &Engine, request: &Request) -> Result<Selection> {
    let (name, directory) = locate_cluster(engine, request, Access::Read)?;
    let stored = load_own_state(request, &directory).inspect_err(|error| engine.report_warning(error));
    build_selection(engine, request, name, directory, stored.unwrap_or_default())
}

/// For commands about hypervisors, which need no choice between several clusters.
pub fn select_any(engine: &Engine, request: &Request) -> Result<Selection> {
    let mut request = request.clone();
    let is_unspecific = request.file.is_none() && request.name.is_none() && request.backend.is_none();
    if is_unspecific && ClusterDirectory::list_names(&engine.home)?.len() > 1 {
        request.backend = Some(engine.registry.get_default_backend()?);
    }
    select_ignoring_unusable_state(engine, &request)
}

/// Selects a cluster that exists, and returns its state too.
pub fn select_existing(engine: &Engine, request: &Request, access: Access) -> Result<(Selection, State)> {
    let (name, directory) = locate_cluster(engine, request, access)?;
    let Some(state) = directory.load_state()? else {
        return Err(Error::not_found(format!("there is no cluster named {name}")).fix("create it with `kprov up`"));
    };
    Ok((
        select_as_stored(engine, request, name, directory, state.clone())?,
        state,
    ))
}

/// For commands that act on what exists. They take only the hypervisors' settings from the file, in case a password has
/// changed, and they ignore a file that is invalid or describes another cluster.
pub fn select_as_stored(
    engine: &Engine,
    request: &Request,
    name: String,
    directory: ClusterDirectory,
    state: State,
) -> Result<Selection> {
    request.require_own_file(&state)?;
    // An ignored file still shows which project the user is in.
    let implicit_selection = request.find_implicit_selection(&state);
    let is_file_usable = request.file.is_some()
        && request
            .load_document(None)
            .is_ok_and(|document| document.get_name().is_none_or(|named| named == name))
        && validate_spec(engine, request, &name, Some(&state))
            .is_ok_and(|spec| find_missing_hypervisor(&spec, &state).is_none());
    let request = Request {
        file: request.file.clone().filter(|_| is_file_usable),
        ..request.clone()
    };
    Ok(Selection {
        implicit_selection,
        ..build_selection(engine, &request, name, directory, Some(state))?
    })
}

/// Returns the name and the directory of the cluster that `request` means.
pub fn locate_cluster(engine: &Engine, request: &Request, access: Access) -> Result<(String, ClusterDirectory)> {
    let name = match &request.name {
        Some(name) => name.clone(),
        None => infer_name(engine, request)?,
    };
    kprov_config::validate_name(&name)?;
    let directory = match access {
        Access::Read => ClusterDirectory::open_unlocked(&engine.home, &name),
        Access::Write => ClusterDirectory::open_locked(&engine.home, &name)?,
    };
    Ok((name, directory))
}

/// Validates the request's spec for the cluster `name`, and opens its providers.
pub fn build_selection(
    engine: &Engine,
    request: &Request,
    name: String,
    directory: ClusterDirectory,
    stored: Option<State>,
) -> Result<Selection> {
    let spec = validate_spec(engine, request, &name, stored.as_ref())?;
    if let Some(missing) = stored.as_ref().and_then(|state| find_missing_hypervisor(&spec, state)) {
        let error = Error::bad_input(format!("{name} is on the hypervisor {missing}, which has no entry"));
        let fix = format!("restore the entry {missing} and omit --backend, or choose another --name");
        return Err(spec.explain_errors(vec![error.fix(fix).at(["hypervisors"])]));
    }
    Ok(Selection {
        source: request.get_source()?,
        implicit_selection: stored.as_ref().and_then(|state| request.find_implicit_selection(state)),
        providers: open_providers(engine, &spec)?,
        name,
        directory,
        stored,
        spec,
    })
}

/// Resolves a cluster file, given as JSON, as a new cluster would on any host.
pub fn resolve_standalone_layout(engine: &Engine, file: &Value) -> Result<Layout> {
    let document = Document::from_stored(file);
    let name = document.get_name().unwrap_or_default();
    let spec = document.validate(&name, None, &engine.registry)?;
    let hypervisors = describe_providers(&open_providers(engine, &spec)?);
    spec.resolve(&ResolveContext {
        pinned: None,
        hypervisors: &hypervisors,
        taken_ranges: &[],
    })
}

/// Points a provider's error about one of its settings at that line of the file.
pub fn locate_provider_error(spec: &Spec, hypervisor: &str, error: Error) -> Error {
    if error.kind == ErrorKind::BadInput && !error.key.is_empty() {
        return spec.explain_errors(vec![error.at(["hypervisors", hypervisor])]);
    }
    error
}

fn infer_name(engine: &Engine, request: &Request) -> Result<String> {
    let document = request.load_document(None)?;
    if let Some(name) = document.get_name() {
        if kprov_config::validate_name(&name).is_err() {
            // The spec's error shows the line.
            validate_spec(engine, request, &name, None)?;
        }
        return Ok(name);
    }
    let backend = request.backend.clone().or(document.get_backend());
    if request.file.is_none() && backend.is_none() {
        match ClusterDirectory::list_names(&engine.home)?.as_slice() {
            [] => {}
            [name] => return Ok(name.clone()),
            names => {
                let error = Error::bad_input(format!("there are several clusters: {}", names.join(", ")));
                return Err(error.fix("choose one with --name"));
            }
        }
    }
    let suffix = match backend {
        Some(backend) => backend,
        None if document.has_hypervisors() => "mixed".to_owned(),
        None => engine.registry.get_default_backend()?,
    };
    Ok(format!("{DEFAULT_NAME_PREFIX}{suffix}"))
}

fn validate_spec(engine: &Engine, request: &Request, name: &str, stored: Option<&State>) -> Result<Spec> {
    let document = request.load_document(stored)?;
    let mut backend = request.backend.clone();
    if backend.is_none() && !document.has_hypervisors() {
        backend = Some(
            match stored.and_then(|state| state.layout.hypervisors.values().next()) {
                Some(pinned) => pinned.backend.clone(),
                None => engine.registry.get_default_backend()?,
            },
        );
    }
    document.validate(name, backend.as_deref(), &engine.registry)
}

fn open_providers(engine: &Engine, spec: &Spec) -> Result<BTreeMap<String, Arc<RetryingProvider>>> {
    let mut providers = BTreeMap::new();
    for (name, entry) in spec.list_hypervisors() {
        let config = Config {
            settings: entry.settings.clone(),
            data_dir: engine.home.join("backends").join(&entry.backend),
            cache_dir: engine.cache_directory.join("backends").join(&entry.backend),
        };
        let provider = engine.registry.open_provider(&entry.backend, config);
        let provider = provider.map_err(|error| locate_provider_error(spec, name, error))?;
        let watched = WatchedProvider::new(name, provider, engine.observer.clone());
        providers.insert(name.clone(), Arc::new(RetryingProvider::new(Arc::new(watched))));
    }
    Ok(providers)
}

fn describe_providers(providers: &BTreeMap<String, Arc<RetryingProvider>>) -> BTreeMap<String, HypervisorInfo> {
    let describe = |provider: &RetryingProvider| HypervisorInfo {
        capabilities: provider.capabilities(),
        description: None,
    };
    providers
        .iter()
        .map(|(name, provider)| (name.clone(), describe(provider)))
        .collect()
}

fn load_own_state(request: &Request, directory: &ClusterDirectory) -> Result<Option<State>> {
    let stored = directory.load_state()?;
    if let Some(state) = &stored {
        request.require_own_file(state)?;
    }
    Ok(stored)
}

fn find_missing_hypervisor<'a>(spec: &Spec, state: &'a State) -> Option<&'a String> {
    state
        .hypervisors
        .keys()
        .find(|pinned| spec.list_hypervisors().iter().all(|(name, _)| name != *pinned))
}
