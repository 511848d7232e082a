//! SOAP over HTTPS.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use kprov_core::xml::{Element, XSD_NAMESPACE, XSI_NAMESPACE};
use kprov_core::{Context, Error, ErrorKind, Result};
use reqwest::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};

use super::fault::Fault;
use super::tls::{Trust, Verifier};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Slow work is a task, so the longest call is a wait for updates.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// Shorter than the idle time after which servers and firewalls drop a connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

/// The API versions that the requests target, in order of preference. Otherwise the server's newest is used.
const VERSIONS: [&str; 2] = ["7.0.0.0", "6.7.3"];

/// An HTTPS client for one server.
#[derive(Debug)]
pub struct Https {
    pub client: Client,
    pub verifier: Arc<Verifier>,
    server: String,
}

impl Https {
    pub fn new(url: &Url, trust: Trust) -> Result<Self> {
        let verifier = Verifier::new(trust)?;
        let builder = Client::builder()
            .tls_backend_preconfigured(verifier.config()?)
            .user_agent(concat!("kprov/", env!("CARGO_PKG_VERSION")))
            // A redirect would carry the password to a server that the user never named.
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        let builder = if is_loopback(url) { builder.no_proxy() } else { builder };
        Ok(Self {
            client: builder.build().context("setting up HTTPS")?,
            verifier,
            server: url.authority().to_owned(),
        })
    }

    /// An overloaded or restarting server is [`ErrorKind::Unavailable`], like one that does not respond.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let sent = request
            .send()
            .await
            .map_err(reqwest::Error::without_url)
            .context(self.format_no_response());
        let response = sent.map_err(|error| {
            self.verifier
                .take_rejection(&self.server)
                .unwrap_or_else(|| error.with_kind(ErrorKind::Unavailable))
        })?;
        if matches!(response.status().as_u16(), 408 | 429 | 502..=504) {
            return Err(Error::unavailable(format!(
                "{} returned {}",
                self.server,
                response.status()
            )));
        }
        Ok(response)
    }

    async fn read_document(&self, response: Response) -> Result<Element> {
        let status = response.status();
        let body = response
            .bytes()
            .await
            .map_err(reqwest::Error::without_url)
            .context(self.format_no_response());
        let body = body.map_err(|error| error.with_kind(ErrorKind::Unavailable))?;
        Element::parse_with_local_names(&String::from_utf8_lossy(&body))
            .map_err(|error| self.build_not_vcenter_error(status).output(&error.message))
    }

    fn format_no_response(&self) -> String {
        format!("no response from {}", self.server)
    }

    fn build_not_vcenter_error(&self, status: StatusCode) -> Error {
        let kind = if status.is_server_error() {
            ErrorKind::Unavailable
        } else {
            ErrorKind::Failed
        };
        Error::new(
            kind,
            format!("{} returned {status}, which is not a vCenter API response", self.server),
        )
        .fix("check `url`, which has the form https://vcenter.example.test/sdk")
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[derive(Debug)]
pub struct Transport {
    pub https: Https,
    pub url: Url,
    version: String,
}

#[derive(Debug)]
pub struct Reply {
    /// The method's response element.
    pub result: Result<Element, Fault>,
    /// What to send as `Cookie` from now on.
    pub cookies: String,
}

impl Transport {
    /// Negotiates the API version.
    pub async fn open(url: &Url, trust: Trust) -> Result<Self> {
        let https = Https::new(url, trust)?;
        let listing = format!("{}/vimServiceVersions.xml", url.as_str().trim_end_matches('/'));
        let response = https.send(https.client.get(listing).timeout(CALL_TIMEOUT)).await?;
        let status = response.status();
        let version = select_version(&https.read_document(response).await?)
            .ok_or_else(|| https.build_not_vcenter_error(status))?;
        Ok(Self {
            https,
            url: url.clone(),
            version,
        })
    }

    pub async fn post(&self, call: &Element, cookies: Option<&str>) -> Result<Reply> {
        tracing::trace!("calling {}", call.name);
        let mut request = self
            .https
            .client
            .post(self.url.clone())
            .timeout(CALL_TIMEOUT)
            .body(build_envelope(call)?);
        request = request.header(CONTENT_TYPE, "text/xml; charset=\"utf-8\"");
        request = request.header("SOAPAction", format!("\"urn:vim25/{}\"", self.version));
        if let Some(cookies) = cookies {
            request = request.header(COOKIE, cookies);
        }

        let response = self.https.send(request).await?;
        let status = response.status();
        let cookies = extract_cookies(&response);
        let body = self
            .https
            .read_document(response)
            .await?
            .children
            .into_iter()
            .find(|child| child.name == "Body");
        let payload = body
            .and_then(|mut body| body.children.pop())
            .ok_or_else(|| self.https.build_not_vcenter_error(status))?;
        let result = if payload.name == "Fault" {
            Err(Fault::from_soap(&payload))
        } else {
            Ok(payload)
        };
        Ok(Reply { result, cookies })
    }
}

fn select_version(listing: &Element) -> Option<String> {
    let vim = listing
        .find_children("namespace")
        .find(|namespace| namespace.get_text("name") == "urn:vim25")?;
    let prior = vim
        .find("priorVersions")
        .into_iter()
        .flat_map(|prior| prior.find_children("version"));
    let offered: Vec<&str> = vim
        .find_children("version")
        .chain(prior)
        .map(|version| version.text.trim())
        .collect();
    VERSIONS
        .iter()
        .find(|known| offered.contains(known))
        .or(offered.first())
        .map(|version| (*version).to_owned())
}

fn build_envelope(call: &Element) -> Result<String> {
    let body = Element::new("soap:Body").with_child(call.clone().with_attribute("xmlns", "urn:vim25"));
    let envelope = Element::new("soap:Envelope")
        .with_attribute("xmlns:soap", "http://schemas.xmlsoap.org/soap/envelope/")
        .with_attribute("xmlns:xsd", XSD_NAMESPACE)
        .with_attribute("xmlns:xsi", XSI_NAMESPACE)
        .with_child(body);
    Ok(format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>{}"#,
        envelope.to_xml()?
    ))
}

fn extract_cookies(response: &Response) -> String {
    let headers = response.headers().get_all(SET_COOKIE).into_iter();
    headers
        .filter_map(|header| header.to_str().ok()?.split(';').next())
        .collect::<Vec<&str>>()
        .join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn supported_version_is_preferred_to_the_newest() {
        let select_with_prior = |prior: &str| {
            let xml = format!(
                "<namespaces><namespace><name>urn:vim25</name><version>8.0.3.0</version>\
                 <priorVersions><version>{prior}</version><version>6.0</version></priorVersions>\
                 </namespace></namespaces>"
            );
            select_version(&Element::parse_with_local_names(&xml).unwrap()).unwrap()
        };
        assert_eq!(
            [select_with_prior("7.0.0.0"), select_with_prior("8.0.2.0")],
            ["7.0.0.0", "8.0.3.0"]
        );
    }
}
