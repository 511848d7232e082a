//! Running the `helm` program, in one pinned version.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kprov_core::{Context, Result, fs, process};
use kprov_kubernetes::yaml;
use kprov_model::cache::{ArtifactCache, BuildFn};
use kprov_model::recipe::{Artifact, CondaFile};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;
use tokio::sync::Mutex;

use super::revision::{has_revisions, parse_named_objects};
use crate::resource::{Chart, Release, validate_repository_url};
use crate::target::TargetCluster;

/// The objects of each release, by its name, its namespace and `is_online`.
type RenderCache = HashMap<(String, String, bool), Vec<Value>>;

async fn fetch_helm(cache: &dyn ArtifactCache) -> Result<PathBuf> {
    let file = CondaFile {
        package: "kubernetes-helm-4.2.0-h519d9b9_0.conda".to_owned(),
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b".to_owned(),
        path: "bin/helm".to_owned(),
    };
    cache.fetch_artifact(&Artifact::Conda(file)).await
}

/// Fetches Helm and `chart`. Returns the path of the chart's archive in the cache, or that of a local chart.
pub async fn fetch_chart(chart: &Chart, cache: &dyn ArtifactCache) -> Result<PathBuf> {
    let helm = fetch_helm(cache).await?;
    let (repository, name, version) = match chart {
        Chart::Local { path, .. } => return Ok(path.clone()),
        Chart::Remote {
            repository,
            name,
            version,
        } => (repository.trim_end_matches('/'), name, version),
    };
    let source_url = cache.rewrite_url(repository);
    let build: BuildFn<'_> = Box::new(move |destination| {
        Box::pin(async move {
            let result = pull_chart(&helm, &source_url, name, version, &destination).await;
            result.context(format_args!("fetching the chart {name} {version}"))
        })
    });
    let title = format!("{name}-{version}.tgz");
    let inputs = format!("{repository} {name} {version}");
    cache.get_or_build_file(&title, &inputs, build).await
}

/// The URL may have credentials. Helm reads it from a private file, since any user can read a process's arguments.
async fn pull_chart(helm: &Path, repository_url: &str, name: &str, version: &str, destination: &Path) -> Result<()> {
    // Validation covers a chart's own URL, but not the mirror that may have replaced it.
    validate_repository_url(repository_url)?;
    let parent_directory = destination.parent().unwrap_or(Path::new("."));
    let work_directory = tempfile::tempdir_in(parent_directory).context("creating a directory")?;
    let repositories_file = work_directory.path().join("repositories.yaml");
    let build_command = || {
        let mut command = Command::new(helm);
        command
            .env("HELM_CACHE_HOME", work_directory.path())
            .env("HELM_REPOSITORY_CACHE", work_directory.path())
            .env("HELM_REPOSITORY_CONFIG", &repositories_file);
        command
    };
    let reference = if repository_url.starts_with("oci://") {
        format!("{repository_url}/{name}")
    } else {
        let repositories = json!({ "repositories": [{ "name": "source", "url": repository_url }] });
        fs::write_private(&repositories_file, repositories.to_string())?;
        process::run(build_command().args(["repo", "update"])).await?;
        format!("source/{name}")
    };
    let output_directory = work_directory.path().join("chart");
    fs::private_dir(&output_directory)?;
    let arguments = ["pull", &reference, "--version", version, "--destination"];
    process::run(build_command().args(arguments).arg(&output_directory)).await?;
    for archive in fs::entries(&output_directory)? {
        std::fs::rename(archive, destination).context("moving the chart into the cache")?;
    }
    Ok(())
}

/// Runs Helm for one cluster.
pub struct Helm {
    target: Arc<TargetCluster>,
    /// The lock is held while a release renders.
    render_cache: Mutex<RenderCache>,
}

impl Helm {
    pub fn new(target: Arc<TargetCluster>) -> Self {
        Self {
            target,
            render_cache: Mutex::default(),
        }
    }

    /// Installs or upgrades `release`.
    pub async fn install_release(&self, release: &Release, timeout: Duration) -> Result<()> {
        let chart = self.fetch_chart_argument(&release.chart).await?;
        let timeout = format!("--timeout={}s", timeout.as_secs());
        let arguments = [
            "upgrade",
            "--install",
            "--force-conflicts",
            &timeout,
            &release.name,
            &chart,
        ];
        self.run_command(&release.namespace, &arguments, &release.values, true)
            .await?;
        Ok(())
    }

    pub async fn uninstall_release(&self, name: &str, namespace: &str, options: &[&str]) -> Result<()> {
        let arguments = [&["uninstall", name], options].concat();
        self.run_command(namespace, &arguments, &[], true).await?;
        Ok(())
    }

    /// Returns the objects and hooks that [`Helm::install_release`] would apply. `is_online` is whether the API server
    /// responds.
    pub async fn render_release(&self, release: &Release, is_online: bool) -> Result<Vec<Value>> {
        let Release {
            name,
            namespace,
            chart,
            values,
        } = release;
        let cache_key = (name.clone(), namespace.clone(), is_online);
        let mut render_cache = self.render_cache.lock().await;
        if let Some(objects) = render_cache.get(&cache_key) {
            return Ok(objects.clone());
        }
        let chart = self.fetch_chart_argument(chart).await?;
        let arguments = ["template", name, &chart];
        let mut manifest = None;
        if is_online {
            // This gives templates the cluster's capabilities and `lookup`, but fails until the chart's CRDs exist.
            let mut online_arguments = [&arguments[..], &["--dry-run=server", "--take-ownership"]].concat();
            if has_revisions(self.target.get_object_client().await?, name, namespace).await? {
                online_arguments.push("--is-upgrade");
            }
            manifest = self.run_command(namespace, &online_arguments, values, true).await.ok();
        }
        let manifest = match manifest {
            Some(manifest) => manifest,
            None => self.run_command(namespace, &arguments, values, false).await?,
        };
        let objects = parse_named_objects(&manifest, namespace)?;
        render_cache.insert(cache_key, objects.clone());
        Ok(objects)
    }

    pub async fn render_crd_chart(&self, chart: &Chart) -> Result<Vec<Value>> {
        let chart = self.fetch_chart_argument(chart).await?;
        let arguments = ["template", "--include-crds", "definitions", &chart];
        yaml::parse_documents(&self.run_command("default", &arguments, &[], false).await?)
    }

    async fn fetch_chart_argument(&self, chart: &Chart) -> Result<String> {
        let path = fetch_chart(chart, self.target.context.get_cache()).await?;
        Ok(path.to_string_lossy().into_owned())
    }

    /// Returns Helm's output. `values` may contain secrets, so Helm reads them from private files.
    async fn run_command(
        &self,
        namespace: &str,
        arguments: &[&str],
        values: &[Value],
        uses_cluster: bool,
    ) -> Result<String> {
        let mut command = Command::new(fetch_helm(self.target.context.get_cache()).await?);
        let kubeconfig = if uses_cluster {
            self.target.prepare_kubeconfig().await?
        } else {
            PathBuf::from("/dev/null")
        };
        command
            .args(arguments)
            .args(["--namespace", namespace, "--kubeconfig"])
            .arg(kubeconfig);
        let mut values_files = Vec::new();
        for layer in values {
            let file = write_temporary_file(&self.target.directory, layer).context("writing a chart's values")?;
            command.arg("--values").arg(file.path());
            values_files.push(file);
        }
        // kprov reads the Secrets in which Helm stores releases, and reaches the API server without a proxy.
        command
            .env("HELM_DRIVER", "secret")
            .env_remove("HELM_KUBECONTEXT")
            .env_remove("HTTPS_PROXY")
            .env_remove("https_proxy")
            .env("KUBECACHEDIR", self.target.directory.join("helm-cache"));
        process::run(&mut command).await.context("helm")
    }
}

fn write_temporary_file(directory: &Path, content: &Value) -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(content.to_string().as_bytes())?;
    Ok(file)
}

pub fn is_hook(object: &Value) -> bool {
    object["metadata"]["annotations"]["helm.sh/hook"].is_string()
}

/// Returns whether Helm deletes and creates `object` at a hook event whose name ends in `event_suffix`.
pub fn is_recreated_hook(object: &Value, event_suffix: &str) -> bool {
    let annotations = &object["metadata"]["annotations"];
    annotations["helm.sh/hook"]
        .as_str()
        .is_some_and(|events| events.contains(event_suffix))
        && annotations["helm.sh/hook-delete-policy"]
            .as_str()
            .is_none_or(|policy| policy.contains("before-hook-creation"))
}
