//! The settings of a `hypervisors:` entry, and their defaults from govc's and Terraform's environment variables.

use std::path::PathBuf;

use kprov_core::secret::Secret;
use kprov_core::{Error, Result};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::vim::{Endpoint, Trust};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// vCenter's host name or URL.
    url: Option<String>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// A PEM file with the CA that signed vCenter's certificate.
    #[schemars(extend("format" = "path"))]
    ca: Option<PathBuf>,
    /// The SHA-256 or SHA-1 thumbprint of vCenter's certificate.
    thumbprint: Option<String>,
    /// Disables TLS certificate verification, which allows a man-in-the-middle attack.
    insecure: Option<bool>,
    pub datacenter: Option<String>,
    /// A vSphere cluster.
    pub cluster: Option<String>,
    /// One ESXi host, in a cluster or standalone.
    pub host: Option<String>,
    pub resource_pool: Option<String>,
    pub datastore: Option<String>,
    /// The parent of kprov's folders, as a path below the datacenter's VM folder.
    pub folder: Option<String>,
    /// A standard or distributed port group.
    pub network: Option<String>,
    /// A VM or template with cloud-init, used instead of `os`.
    pub template: Option<String>,
    /// `false`: clone the template as it is, and install on each machine.
    pub bake: Option<bool>,
    /// The default is linked wherever the source has a snapshot and a large enough disk.
    pub clones: Option<Clones>,
    #[schemars(range(min = 1))]
    pub cores_per_socket: Option<u32>,
    /// The maximum number of concurrent vCenter tasks. The default is 32.
    #[schemars(range(min = 1, max = 256))]
    pub concurrency: Option<usize>,
    #[serde(skip)]
    ca_files: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Clones {
    Linked,
    Full,
}

impl Settings {
    /// Fills unset keys from environment variables. If the file names a different server than the variables do, all
    /// variables are ignored, so that a password is never sent to the wrong host.
    pub fn with_variables(mut self, get_variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let find_variable = |names: &[&str]| {
            names
                .iter()
                .find_map(|name| get_variable(name).filter(|value| !value.is_empty()))
        };
        let file_url = self
            .url
            .as_deref()
            .map(parse_url)
            .transpose()
            .map_err(|error| error.at(["url"]))?;
        if file_url.as_ref().is_some_and(|url| url.password().is_some()) {
            return Err(Error::bad_input("the URL contains a password")
                .fix("move the password to `password`")
                .at(["url"]));
        }
        if let Some(ca) = &self.ca {
            self.ca_files.push(ca.clone());
        }
        self.resolve_trust()?;
        let environment_url = find_variable(&["GOVC_URL", "VSPHERE_SERVER", "VSPHERE_URL"])
            .as_deref()
            .map(parse_url)
            .transpose();
        let environment_url = environment_url.map_err(|error| error.during("GOVC_URL or VSPHERE_SERVER"))?;
        if let Some(file_url) = &file_url
            && let Some(environment_url) = &environment_url
            && file_url.origin() != environment_url.origin()
        {
            return Ok(self);
        }

        let decode_percent = |text: &str| {
            Some(percent_decode_str(text).decode_utf8_lossy().into_owned()).filter(|text| !text.is_empty())
        };
        let get_url_user = |url: &Option<Url>| decode_percent(url.as_ref()?.username());
        self.url = self.url.or(environment_url.as_ref().map(Url::to_string));
        self.user = self
            .user
            .or(get_url_user(&file_url))
            .or(find_variable(&["GOVC_USERNAME", "VSPHERE_USER", "VSPHERE_USERNAME"]))
            .or(get_url_user(&environment_url));
        let password = find_variable(&["GOVC_PASSWORD", "VSPHERE_PASSWORD"])
            .or_else(|| decode_percent(environment_url.as_ref()?.password()?));
        self.password = self.password.or(password.map(Secret::Text));
        if self.resolve_trust()? == Trust::System && self.insecure.is_none() {
            self.thumbprint = find_variable(&["VSPHERE_TLS_THUMBPRINT"]);
            if let Some(paths) = find_variable(&["GOVC_TLS_CA_CERTS"]) {
                self.ca_files.extend(std::env::split_paths(&paths));
            }
            let flag = find_variable(&["GOVC_INSECURE", "VSPHERE_ALLOW_UNVERIFIED_SSL"]);
            self.insecure = flag.map(|flag| matches!(flag.to_ascii_lowercase().as_str(), "1" | "t" | "true"));
        }
        let has_compute_setting = self.cluster.is_some() || self.host.is_some() || self.resource_pool.is_some();
        let compute = [
            (&mut self.cluster, "CLUSTER"),
            (&mut self.host, "HOST"),
            (&mut self.resource_pool, "RESOURCE_POOL"),
        ];
        let mut inventory_settings = vec![
            (&mut self.datacenter, "DATACENTER"),
            (&mut self.datastore, "DATASTORE"),
            (&mut self.folder, "FOLDER"),
            (&mut self.network, "NETWORK"),
            (&mut self.template, "TEMPLATE"),
        ];
        if !has_compute_setting {
            inventory_settings.extend(compute);
        }
        for (setting, name) in inventory_settings {
            // Other tools use VSPHERE_HOST for vCenter itself.
            let names = [
                format!("GOVC_{name}"),
                format!("VSPHERE_{}", name.replace("HOST", "ESXI_HOST")),
            ];
            *setting = setting.take().or(find_variable(&[&names[0], &names[1]]));
        }
        Ok(self)
    }

    pub fn resolve_trust(&self) -> Result<Trust> {
        Ok(match &self.thumbprint {
            Some(text) => Trust::Pinned(text.parse().map_err(|error: Error| error.at(["thumbprint"]))?),
            None if !self.ca_files.is_empty() => Trust::CaFiles(self.ca_files.clone()),
            None if self.insecure == Some(true) => Trust::Insecure,
            None => Trust::System,
        })
    }

    pub fn resolve_endpoint(&self) -> Result<Endpoint> {
        let build_missing_error = |key: &str, variable: &str| {
            Error::bad_input(format!("vCenter's {key} is not set"))
                .fix(format!("set `{key}`, or {variable}"))
                .at([key])
        };
        let mut url = parse_url(
            self.url
                .as_ref()
                .ok_or_else(|| build_missing_error("url", "GOVC_URL"))?,
        )?;
        url.set_username("").and(url.set_password(None)).ok();
        Ok(Endpoint {
            url,
            user: self
                .user
                .clone()
                .ok_or_else(|| build_missing_error("user", "GOVC_USERNAME"))?,
            password: self
                .password
                .clone()
                .ok_or_else(|| build_missing_error("password", "GOVC_PASSWORD"))?,
            trust: self.resolve_trust()?,
        })
    }
}

/// Also accepts a bare host name and a vSphere Client URL. Errors do not quote `text`, which may contain a password.
fn parse_url(text: &str) -> Result<Url> {
    let text = text.trim();
    let full_url = if text.contains("://") {
        text.to_owned()
    } else {
        format!("https://{text}")
    };
    let mut url = Url::parse(&full_url)
        .ok()
        .filter(|url| url.scheme() == "https")
        .ok_or_else(|| {
            Error::bad_input("expected an https URL or a host name")
                .fix("use the form https://vcenter.example.test/sdk")
        })?;
    if url.path() == "/" || url.path().starts_with("/ui") {
        url.set_path("/sdk");
    }
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn resolve_test_endpoint(file: serde_json::Value, variables: &[(&str, &str)]) -> Result<Endpoint> {
        let get_variable = |name: &str| {
            variables
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| (*value).to_owned())
        };
        Settings::deserialize(file)
            .unwrap()
            .with_variables(&get_variable)?
            .resolve_endpoint()
    }

    #[test]
    fn govc_and_terraform_variables_are_equivalent() {
        let govc = resolve_test_endpoint(
            json!({}),
            &[("GOVC_URL", "me%40lab:p%2Fw@vc.test"), ("GOVC_INSECURE", "1")],
        )
        .unwrap();
        let terraform = [
            ("VSPHERE_SERVER", "https://vc.test/ui/app"),
            ("VSPHERE_USER", "me@lab"),
            ("VSPHERE_PASSWORD", "p/w"),
            ("VSPHERE_ALLOW_UNVERIFIED_SSL", "True"),
        ];
        assert_eq!(govc, resolve_test_endpoint(json!({}), &terraform).unwrap());
        assert_eq!(
            (govc.url.as_str(), govc.trust),
            ("https://vc.test/sdk", Trust::Insecure)
        );
    }

    #[test]
    fn variables_for_another_server_are_ignored() {
        let variables = [
            ("GOVC_URL", "a.test"),
            ("GOVC_PASSWORD", "for a"),
            ("GOVC_INSECURE", "1"),
        ];
        assert_eq!(
            resolve_test_endpoint(json!({ "url": "b.test", "user": "me" }), &variables)
                .unwrap_err()
                .key,
            ["password"]
        );
        let endpoint = resolve_test_endpoint(
            json!({ "url": "b.test", "user": "me", "password": "for b" }),
            &variables,
        )
        .unwrap();
        assert_eq!(endpoint.trust, Trust::System);
    }
}
