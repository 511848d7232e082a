//! Identity providers on OpenShift. Those that kprov did not add are preserved.

mod htpasswd;
mod ldap;
mod oauth;

use std::time::Duration;

use async_trait::async_trait;
use kprov_core::id::sha256;
use kprov_core::{Error, Result};
use kprov_kubernetes::objects::{ObjectRef, build_object};
use kprov_model::distro::ApiFlavor;
use kprov_model::layout::Layout;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use self::htpasswd::Htpasswd;
use self::ldap::Ldap;
use self::oauth::Credentials;
use super::registration::{AddonList, CatalogInput, Registration};
use crate::addon::{Addon, Phase};
use crate::context::AddonContext;
use crate::merge_strategy::MergeStrategy;
use crate::resource::AddonResource;
use crate::target::TargetCluster;

const NAME: &str = "authentication";

pub(super) const REGISTRATION: Registration =
    Registration::new(create_addons)
        .with_flavor(ApiFlavor::OpenShift)
        .with_key::<AuthenticationSettings>(NAME, "Identity providers, and an admin with cluster-admin.");

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum AuthenticationSettings {
    Disabled(Disabled),
    Enabled(Box<Authentication>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Disabled {
    None,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Authentication {
    /// Users with passwords. It is the default, unless `ldap` is set.
    htpasswd: Option<Htpasswd>,
    /// An LDAP identity provider.
    ldap: Option<Ldap>,
    /// Deletes the user kubeadmin permanently, once an admin has logged in.
    remove_kubeadmin: bool,
    /// The timeout of the admin's first login, in seconds.
    #[schemars(range(min = 1, max = 86400))]
    timeout: Option<u64>,
}

fn create_addons(input: &CatalogInput<'_>) -> Result<AddonList> {
    let mut authentication = match input.parse_settings(NAME)? {
        Some(AuthenticationSettings::Enabled(authentication)) => authentication,
        Some(AuthenticationSettings::Disabled(Disabled::None)) | None => return Ok(Vec::new()),
    };
    if authentication.ldap.is_none() {
        authentication.htpasswd.get_or_insert_default();
    }
    Ok(vec![authentication])
}

#[async_trait]
impl Addon for Authentication {
    fn get_name(&self) -> &str {
        NAME
    }

    fn get_phase(&self) -> Phase {
        Phase::Base
    }

    fn validate(&self, _layout: Option<&Layout>) -> Result<()> {
        if let Some(ldap) = &self.ldap {
            ldap.validate().map_err(|error| error.at(["ldap"]))?;
        }
        if let Some(htpasswd) = &self.htpasswd {
            return htpasswd.validate().map_err(|error| error.at(["htpasswd"]));
        }
        let has_admin_credentials = self
            .ldap
            .as_ref()
            .is_some_and(|ldap| ldap.admin.is_some() && ldap.admin_password.is_some());
        if self.remove_kubeadmin && !has_admin_credentials {
            return Err(
                Error::bad_input("kubeadmin is deleted only after another admin has logged in")
                    .fix("set `ldap.admin` and `ldap.admin_password`")
                    .at(["remove_kubeadmin"]),
            );
        }
        Ok(())
    }

    async fn render_resources<'a>(&'a self, context: &'a AddonContext) -> Result<Vec<AddonResource<'a>>> {
        let mut resources = Vec::new();
        let mut providers = json!({});
        let mut admin_names = Vec::new();
        // The last admin whose password is known verifies the login.
        let mut admin_credentials = None;
        if let Some(ldap) = &self.ldap {
            resources.push(ldap.render_resource(context).await?);
            providers[ldap::PROVIDER_NAME] = ldap.build_provider();
            if let Some(admin) = &ldap.admin {
                admin_names.push(admin.clone());
                let password = context.resolve_optional_secret(ldap.admin_password.as_ref()).await?;
                admin_credentials = password.map(|password| Credentials {
                    user: admin.clone(),
                    password,
                });
            }
        }
        if let Some(htpasswd) = &self.htpasswd {
            let (admin, htpasswd_resources) = htpasswd.render_resources(context).await?;
            resources.extend(htpasswd_resources);
            providers[htpasswd::PROVIDER_NAME] = htpasswd::build_provider();
            admin_names.push(admin.user.clone());
            admin_credentials = Some(admin);
        }
        resources.push(AddonResource::SharedObjectPatch {
            reference: ObjectRef::new("config.openshift.io/v1/OAuth", "", "cluster"),
            strategy: MergeStrategy::NamedItems("spec".to_owned(), "identityProviders".to_owned()),
            patch: providers,
        });
        resources.push(AddonResource::from_object(build_admin_binding(&admin_names)));
        if let Some(admin) = admin_credentials {
            resources.push(self.build_login_check(admin));
        }
        Ok(resources)
    }

    fn get_timeout(&self) -> Option<Duration> {
        self.timeout.map(Duration::from_secs)
    }

    fn describe_data_loss(&self) -> Option<&'static str> {
        None
    }
}

impl Authentication {
    /// Builds the resource that waits until `admin` can log in, and then deletes kubeadmin if that is configured.
    fn build_login_check<'a>(&'a self, admin: Credentials) -> AddonResource<'a> {
        let inputs = json!({
            "login": sha256(format!("{} {}", admin.user, admin.password)),
            "remove_kubeadmin": self.remove_kubeadmin,
        });
        let run = move |target: &'a TargetCluster| async move {
            oauth::wait_for_admin_login(target, &admin, target.resolve_timeout(self.get_timeout())).await?;
            if self.remove_kubeadmin {
                let secret = ObjectRef::new("v1/Secret", "kube-system", "kubeadmin");
                target.get_object_client().await?.delete(&secret, None).await?;
            }
            Ok(Vec::new())
        };
        if self.remove_kubeadmin {
            AddonResource::defer(inputs, run)
        } else {
            AddonResource::defer_wait(inputs, run)
        }
    }
}

fn build_admin_binding(admin_names: &[String]) -> Value {
    let build_reference =
        |kind: &str, name: &str| json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name });
    let subjects: Vec<Value> = admin_names.iter().map(|name| build_reference("User", name)).collect();
    let fields = json!({ "roleRef": build_reference("ClusterRole", "cluster-admin"), "subjects": subjects });
    build_object(
        "rbac.authorization.k8s.io/v1/ClusterRoleBinding",
        "",
        "kprov-admins",
        fields,
    )
}
