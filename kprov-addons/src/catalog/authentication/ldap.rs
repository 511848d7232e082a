//! An LDAP identity provider, which is verified from this host before it is applied.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kprov_core::id::sha256;
use kprov_core::secret::Secret;
use kprov_core::{Context, Error, ErrorKind, Result, progress};
use kprov_kubernetes::objects::{build_object, build_secret};
use ldap3::{LdapConnAsync, LdapConnSettings, SearchOptions, SearchResult, ldap_escape};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::oauth::CONFIG_NAMESPACE;
use crate::context::AddonContext;
use crate::resource::AddonResource;

/// The name of the identity provider, of its Secret and of its ConfigMap.
pub const PROVIDER_NAME: &str = "kprov-ldap";
const VERIFY_TIMEOUT: Duration = Duration::from_secs(20);
const SIZE_LIMIT_EXCEEDED: u32 = 4;
const VERIFY_FIX: &str =
    "correct `ldap`, which has not been applied; if only the cluster reaches the server, write `verify: false`";

#[derive(Deserialize, JsonSchema)]
pub struct Ldap {
    /// `ldaps://HOST/BASE_DN?ATTRIBUTE?SCOPE?FILTER`. With `ldap://`, the connection uses StartTLS.
    url: String,
    /// The DN to bind as for searches.
    bind_dn: Option<String>,
    /// The password of `bind_dn`.
    bind_password: Option<Secret>,
    /// The CA that signed the server's certificate, in PEM.
    ca: Option<CaSource>,
    /// Disables TLS, so that passwords are sent in cleartext.
    #[serde(default)]
    insecure: bool,
    /// The user who gets cluster-admin.
    pub admin: Option<String>,
    /// The password with which kprov verifies that `admin` can log in.
    pub admin_password: Option<Secret>,
    /// `false` skips the bind and the search from this host, for a server that only the cluster reaches.
    verify: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum CaSource {
    File(#[schemars(extend("format" = "path"))] PathBuf),
    Url {
        #[schemars(url)]
        url: String,
    },
}

impl Ldap {
    fn parse_url(&self) -> Result<Url> {
        if let Ok(url) = Url::parse(self.url.trim())
            && ["ldap", "ldaps"].contains(&url.scheme())
            && url.has_host()
            && url.username().is_empty()
            && ldap3::get_url_params(&url).is_ok()
        {
            return Ok(url);
        }
        Err(Error::bad_input("the value is not an LDAP URL")
            .fix("use the form ldaps://ldap.example.test/ou=users,dc=example,dc=test?uid")
            .at(["url"]))
    }

    /// Returns the attribute that contains a user's name.
    fn get_user_attribute(&self) -> &str {
        let attributes = self.url.trim().split('?').nth(1).unwrap_or_default();
        let first_attribute = attributes.split(',').next();
        first_attribute
            .filter(|attribute| !attribute.is_empty())
            .unwrap_or("uid")
    }

    pub fn validate(&self) -> Result<()> {
        if (self.parse_url()?.scheme() == "ldaps" || self.ca.is_some()) && self.insecure {
            return Err(
                Error::bad_input("`insecure` disables TLS, which `ldaps://` or `ca` requires")
                    .fix("remove `insecure`, or use `ldap://` without `ca`")
                    .at(["insecure"]),
            );
        }
        if self.bind_dn.is_some() != self.bind_password.is_some() {
            let error = Error::bad_input("a bind needs both `bind_dn` and `bind_password`");
            return Err(error.fix("set both keys, or neither"));
        }
        Ok(())
    }

    /// Builds the entry of the OAuth object's `identityProviders`.
    pub fn build_provider(&self) -> Value {
        let reference = json!({ "name": PROVIDER_NAME });
        let ldap = json!({
            "url": self.url.trim(),
            "insecure": self.insecure,
            "attributes": {
                "id": ["dn"],
                "preferredUsername": [self.get_user_attribute()],
                "name": ["cn"],
                "email": ["mail"],
            },
            "bindDN": self.bind_dn,
            "bindPassword": self.bind_dn.as_ref().map(|_| &reference),
            "ca": self.ca.as_ref().map(|_| &reference),
        });
        json!({ "name": PROVIDER_NAME, "type": "LDAP", "mappingMethod": "claim", "ldap": ldap })
    }

    /// Renders the resource that verifies the server, and then applies the objects that the provider refers to.
    pub async fn render_resource<'a>(&'a self, context: &'a AddonContext) -> Result<AddonResource<'a>> {
        let password = context.resolve_optional_secret(self.bind_password.as_ref()).await?;
        // The content of a file, or a URL.
        let ca_input = match &self.ca {
            Some(CaSource::File(path)) => {
                let result = std::fs::read_to_string(path).context(path.display());
                Some(result.map_err(|error| error.with_kind(ErrorKind::BadInput))?)
            }
            Some(CaSource::Url { url }) => Some(url.clone()),
            None => None,
        };
        let inputs = json!({ "ldap": sha256(json!([password, ca_input]).to_string()) });
        Ok(AddonResource::defer(inputs, move |_| async move {
            let ca_certificate = match &self.ca {
                Some(CaSource::Url { url }) => Some(context.get_cache().fetch_text(url).await?),
                _ => ca_input,
            };
            if self.verify != Some(false) {
                let result = self.verify_server(password.as_deref(), ca_certificate.as_deref()).await;
                result.map_err(|error| error.fix(VERIFY_FIX))?;
            }
            let mut objects = Vec::new();
            if let Some(password) = password {
                objects.push(build_secret(
                    CONFIG_NAMESPACE,
                    PROVIDER_NAME,
                    [("bindPassword", password)],
                ));
            }
            if let Some(ca_certificate) = ca_certificate {
                let fields = json!({ "data": { "ca.crt": ca_certificate } });
                objects.push(build_object("v1/ConfigMap", CONFIG_NAMESPACE, PROVIDER_NAME, fields));
            }
            Ok(vec![AddonResource::Objects(objects)])
        }))
    }

    async fn verify_server(&self, password: Option<&str>, ca_certificate: Option<&str>) -> Result<()> {
        progress::note("verifying the LDAP server");
        let result = tokio::time::timeout(VERIFY_TIMEOUT, self.bind_and_search(password, ca_certificate)).await;
        let seconds = VERIFY_TIMEOUT.as_secs();
        result.map_err(|_| Error::failed(format!("the LDAP server did not respond within {seconds} s")))?
    }

    /// Sends the requests that the OAuth server will send.
    async fn bind_and_search(&self, password: Option<&str>, ca_certificate: Option<&str>) -> Result<()> {
        let url = self.parse_url()?;
        let mut settings = LdapConnSettings::new().set_starttls(url.scheme() == "ldap" && !self.insecure);
        if let Some(ca_certificate) = ca_certificate {
            settings = settings.set_config(Arc::new(build_tls_config(ca_certificate)?));
        }
        let (connection, mut ldap) = LdapConnAsync::from_url_with_settings(settings, &url)
            .await
            .context("connecting to the LDAP server")?;
        tokio::spawn(connection.drive());
        if let Some((dn, password)) = self.bind_dn.as_ref().zip(password) {
            ldap.simple_bind(dn, password)
                .await
                .and_then(|response| response.success())
                .context(format_args!("binding as {dn}"))?;
        }

        let params = ldap3::get_url_params(&url).context("reading the URL")?;
        let user = self.admin.as_ref().map_or("*".into(), ldap_escape);
        let filter = format!("(&{}({}={user}))", params.filter, self.get_user_attribute());
        let SearchResult(entries, result) = ldap
            .with_search_options(SearchOptions::new().sizelimit(1))
            .search(&params.base, params.scope, &filter, ["dn"])
            .await
            .context("searching")?;
        if result.rc != SIZE_LIMIT_EXCEEDED {
            result.success().context(format_args!("searching {}", params.base))?;
        }
        if entries.is_empty() {
            return Err(Error::failed(format!("nothing under {} matches {filter}", params.base)));
        }
        Ok(())
    }
}

fn build_tls_config(ca_certificate: &str) -> Result<rustls::ClientConfig> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca_certificate.as_bytes()).flatten());
    if roots.is_empty() {
        return Err(Error::bad_input("`ca` contains no PEM certificate"));
    }
    let builder = rustls::ClientConfig::builder_with_provider(kprov_pki::install_tls_provider())
        .with_safe_default_protocol_versions()
        .context("setting up TLS")?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
