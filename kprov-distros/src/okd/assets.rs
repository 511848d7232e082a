//! What the installer generates once for a cluster: its Ignition configs and its first credentials.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::jiff::Timestamp;
use kprov_core::id::{random, sha256};
use kprov_core::{Context, Error, Result, fs, process, progress};
use kprov_kubernetes::yaml::parse_document;
use kprov_model::context::{Milestone, RuntimeContext};
use kprov_model::distro::ApiCredentials;
use kprov_model::layout::{Layout, Machine};
use kprov_model::step::{Step, StepId, StepStatus, Verb};
use kprov_model::storage::{ClusterStorage, StateKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::process::Command;

use super::tools::Tools;
use super::{install_config, scheduler};

/// The assets' certificates are valid for 24 hours, and an installation needs some of that time.
const MAX_AGE_AT_START_SECONDS: i64 = 12 * 3600;
const MAX_AGE_SECONDS: i64 = 23 * 3600;

/// Stored in the cluster's state, so a change here is a change of the state format.
#[derive(Serialize, Deserialize)]
pub struct Assets {
    #[serde(rename = "made")]
    created_at: i64,
    /// The Ignition config of control planes, which only refers to the machine config server.
    #[serde(rename = "master")]
    pub control_plane_config: Value,
    /// The same for workers.
    #[serde(rename = "worker")]
    pub worker_config: Value,
    /// The SHA-256 of bootstrap.ign, which is too large for boot data and contains the cluster's keys.
    pub bootstrap_sha256: String,
    /// The random name under which bootstrap.ign is served. Only the bootstrap machine knows it.
    pub bootstrap_name: String,
    #[serde(rename = "authority")]
    ca_certificate: String,
    #[serde(rename = "administrator")]
    admin_user: Value,
}

impl Assets {
    pub fn get_state_key() -> StateKey<Self> {
        StateKey::new_json("okd assets")
    }

    pub fn load(storage: &dyn ClusterStorage) -> Result<Self> {
        let assets = Self::get_state_key().load(storage)?;
        assets.ok_or_else(|| Error::failed("the installer has not run yet").fix("run `kprov up`"))
    }
}

/// Returns the installer's directory on the host.
pub fn get_directory(context: &dyn RuntimeContext) -> PathBuf {
    context.get_directory().join("okd")
}

/// Returns the key of the Unix time at which `machine` was last given its Ignition config.
pub fn get_creation_time_key(machine: &Machine) -> StateKey<i64> {
    StateKey::new_json(format!("created {}", machine.hostname))
}

pub fn load_credentials(storage: &dyn ClusterStorage) -> Result<ApiCredentials> {
    let assets = Assets::load(storage)?;
    Ok(ApiCredentials {
        ca_certificate: assets.ca_certificate,
        user: assets.admin_user,
    })
}

/// Returns whether any machine has been given its Ignition config. An unreadable time counts, so that its assets stay.
fn are_assets_in_use(context: &dyn RuntimeContext) -> bool {
    let has_config = |machine| !matches!(get_creation_time_key(machine).load(context), Ok(None));
    context.get_layout().machines.iter().any(has_config)
}

pub fn build_assets_step(context: &dyn RuntimeContext) -> Step<'_> {
    let step = Step::lossless(
        StepId::new(Verb::Prepare, "ignition"),
        "machines boot with the installer's Ignition configs",
        check_assets(context),
        generate_assets(context),
    );
    if are_assets_in_use(context) {
        return step;
    }
    // On vSphere, the installer looks up the nodes' template and folder.
    step.depends_on([StepId::first_image()])
}

async fn check_assets(context: &dyn RuntimeContext) -> Result<StepStatus> {
    let Some(assets) = Assets::get_state_key().load(context)? else {
        return Ok(StepStatus::Pending("the installer has not run".to_owned()));
    };
    let age_seconds = Timestamp::now().as_second() - assets.created_at;
    if !are_assets_in_use(context) {
        let is_recent = age_seconds < MAX_AGE_AT_START_SECONDS;
        return Ok(StepStatus::from_bool(
            is_recent,
            "the installer's certificates are too old",
        ));
    }
    if age_seconds > MAX_AGE_SECONDS && !context.has_milestone(Milestone::Bootstrapped) {
        let message =
            "the installation began a day ago, and the certificates that its machines booted with have expired";
        return Err(Error::conflict(message).fix("run `kprov down`, and then `kprov up`"));
    }
    Ok(StepStatus::Done)
}

async fn generate_assets(context: &dyn RuntimeContext) -> Result<()> {
    let tools = Tools::new(context.get_layout(), context.get_cache())?;
    let directory = get_directory(context);
    let (installer, client) = tokio::try_join!(tools.fetch_installer(), tools.fetch_client())?;
    // The installer reuses any existing files, including old certificates.
    Assets::get_state_key().delete(context)?;
    fs::remove(&directory)?;
    let created_at = Timestamp::now().as_second();
    let config = install_config::build_install_config(context).await?;
    fs::write_private(&directory.join("install-config.yaml"), format!("{config:#}\n"))?;
    run_installer(&installer, "manifests", &directory).await?;
    adapt_manifests(context.get_layout(), &directory)?;
    run_installer(&installer, "ignition-configs", &directory).await?;
    std::fs::copy(client, directory.join("oc")).context("copying oc")?;
    Assets::get_state_key().store(context, &collect_assets(&directory, created_at)?)
}

async fn run_installer(installer: &Path, target: &str, directory: &Path) -> Result<()> {
    progress::note(format!("openshift-install create {target}"));
    process::run(
        Command::new(installer)
            .args(["create", target, "--log-level=warn", "--dir"])
            .arg(directory),
    )
    .await?;
    Ok(())
}

/// Reads the installer's output, and syncs the files that have to survive a crash of the host, as the state does.
fn collect_assets(directory: &Path, created_at: i64) -> Result<Assets> {
    let read_file = |name: &str| {
        std::fs::read_to_string(directory.join(name)).context(format_args!("reading the installer's {name}"))
    };
    let kubeconfig = parse_document(&read_file("auth/kubeconfig")?)?;
    let ca_data = kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"].as_str();
    let ca_data = ca_data.ok_or_else(|| Error::failed("the installer's kubeconfig has no CA certificate"))?;
    let ca_certificate = STANDARD
        .decode(ca_data)
        .context("decoding the CA in the installer's kubeconfig")?;
    let bootstrap_config = read_file("bootstrap.ign")?;
    fs::write_private(&directory.join("bootstrap.ign"), &bootstrap_config)?;
    fs::write_private(
        &directory.join("auth/kubeadmin-password"),
        read_file("auth/kubeadmin-password")?,
    )?;
    Ok(Assets {
        created_at,
        control_plane_config: serde_json::from_str(&read_file("master.ign")?).context("parsing master.ign")?,
        worker_config: serde_json::from_str(&read_file("worker.ign")?).context("parsing worker.ign")?,
        bootstrap_sha256: sha256(bootstrap_config),
        bootstrap_name: format!("{}.ign", hex::encode(random::<16>())),
        ca_certificate: String::from_utf8_lossy_owned(ca_certificate),
        admin_user: kubeconfig["users"][0]["user"].clone(),
    })
}

fn adapt_manifests(layout: &Layout, directory: &Path) -> Result<()> {
    // kprov manages the control planes. The worker MachineSets stay: they have no replicas, and pools derive from them.
    for path in fs::entries(&directory.join("openshift"))? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.contains("_master-machines-") || name.contains("_master-control-plane-machine-set") {
            fs::remove(&path)?;
        }
    }

    // Since install-config.yaml has no workers, the installer makes the control planes schedulable.
    let path = directory.join("manifests/cluster-scheduler-02-config.yml");
    let mut manifest = parse_document(&std::fs::read_to_string(&path).context("reading the Scheduler's manifest")?)?;
    manifest["spec"]["mastersSchedulable"] = scheduler::is_compact(layout).into();
    fs::write_private(&path, manifest.to_string())
}
