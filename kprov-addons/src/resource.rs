//! The resources that an add-on consists of.
//!
//! Their JSON is the input of the add-on's digest, so a change of a serialized name or of the key order applies every
//! installed add-on again.

use std::path::PathBuf;

use kprov_core::id::sha256;
use kprov_core::secret::mask_url_credentials;
use kprov_core::{BoxFuture, Error, Result};
use kprov_kubernetes::objects::{ObjectRef, build_object};
use serde::Serialize;
use serde_json::{Value, json};

use crate::merge_strategy::MergeStrategy;
use crate::target::TargetCluster;

/// Runs during the apply, and returns the resources to apply next.
pub type DeferredFn<'a> =
    Box<dyn FnOnce(&'a TargetCluster) -> BoxFuture<'a, Result<Vec<AddonResource<'a>>>> + Send + Sync + 'a>;

/// Resources are applied in order, each once the previous one is ready, and are reverted in reverse order.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AddonResource<'a> {
    /// A Helm release.
    Release(Release),
    /// A chart of CRDs, which are too large for a release.
    #[serde(rename = "definitions")]
    CrdChart(Chart),
    /// Objects to create. One that already exists is patched, and the patch is reverted on removal.
    Objects(Vec<Value>),
    /// The objects at an immutable URL, with each patch merged into the object that it names.
    #[serde(rename = "published")]
    RemoteManifest { url: String, patches: Vec<Value> },
    /// A merge patch for one field of an object that has other writers.
    #[serde(rename = "shared")]
    SharedObjectPatch {
        #[serde(rename = "place")]
        reference: ObjectRef,
        #[serde(rename = "lens")]
        strategy: MergeStrategy,
        patch: Value,
    },
    /// A private file in the cluster's directory on this host.
    File { name: &'static str, content: String },
    /// See [`AddonResource::defer`].
    #[serde(rename = "then")]
    Deferred {
        #[serde(rename = "about")]
        inputs: Value,
        #[serde(skip)]
        run: DeferredFn<'a>,
    },
    /// See [`AddonResource::defer_wait`].
    #[serde(rename = "await")]
    Wait {
        #[serde(rename = "about")]
        inputs: Value,
        #[serde(skip)]
        run: DeferredFn<'a>,
    },
}

impl<'a> AddonResource<'a> {
    /// Defers work that needs the network or the cluster until the apply. `inputs` stands for `run` in the digest, so
    /// it must cover every setting that `run` uses.
    pub fn defer<F>(inputs: Value, run: impl FnOnce(&'a TargetCluster) -> F + Send + Sync + 'a) -> Self
    where
        F: Future<Output = Result<Vec<Self>>> + Send + 'a,
    {
        Self::Deferred {
            inputs,
            run: Box::new(|target| Box::pin(run(target))),
        }
    }

    /// As [`AddonResource::defer`], for work that only waits. `--no-wait` skips it.
    pub fn defer_wait<F>(inputs: Value, run: impl FnOnce(&'a TargetCluster) -> F + Send + Sync + 'a) -> Self
    where
        F: Future<Output = Result<Vec<Self>>> + Send + 'a,
    {
        Self::Wait {
            inputs,
            run: Box::new(|target| Box::pin(run(target))),
        }
    }

    pub fn from_object(object: Value) -> Self {
        Self::Objects(vec![object])
    }

    pub fn new_namespace(name: &str) -> Self {
        Self::from_object(build_object("v1/Namespace", "", name, json!({})))
    }

    /// Creates a Namespace for pods that use the host's network or devices.
    pub fn new_privileged_namespace(name: &str) -> Self {
        let fields = json!({ "metadata": { "labels": { "pod-security.kubernetes.io/enforce": "privileged" } } });
        Self::from_object(build_object("v1/Namespace", "", name, fields))
    }

    /// Returns whether the resource's objects are unknown until it is applied.
    pub fn is_deferred(&self) -> bool {
        matches!(self, Self::Deferred { .. } | Self::Wait { .. })
    }

    pub fn as_release(&self) -> Option<&Release> {
        match self {
            Self::Release(release) => Some(release),
            _ => None,
        }
    }
}

/// Returns the digest by which the ledger detects a change of an add-on's resources.
pub fn compute_digest(resources: &[AddonResource<'_>]) -> String {
    sha256(json!(resources).to_string())
}

#[derive(Serialize)]
pub struct Release {
    pub name: String,
    pub namespace: String,
    pub chart: Chart,
    /// Helm merges each layer into the earlier ones.
    pub values: Vec<Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Chart {
    #[serde(rename = "published")]
    Remote {
        repository: String,
        name: String,
        version: String,
    },
    Local {
        path: PathBuf,
        digest: String,
    },
}

impl Chart {
    pub fn from_repository(repository: &str, name: &str, version: &str) -> Self {
        Self::Remote {
            repository: repository.to_owned(),
            name: name.to_owned(),
            version: version.to_owned(),
        }
    }

    pub fn into_release<'a>(self, name: &str, namespace: &str, values: Vec<Value>) -> AddonResource<'a> {
        AddonResource::Release(Release {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            chart: self,
            values,
        })
    }
}

/// Rejects credentials in an `oci://` URL. Helm ignores them, and any user could read them in its arguments.
pub fn validate_repository_url(url: &str) -> Result<()> {
    if url.starts_with("oci://") && mask_url_credentials(url) != url {
        return Err(Error::bad_input("Helm reads no credentials from an oci:// URL")
            .fix("remove the credentials from the URL, and run `helm registry login`"));
    }
    Ok(())
}
