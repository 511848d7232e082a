//! An HTTP client that retries, and resumes interrupted transfers.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use hyper_util::client::proxy::matcher::Matcher;
use kprov_core::{Context, Error, ErrorKind, Result, progress};
use reqwest::header::RANGE;
use reqwest::{Client, Response, StatusCode, Url};
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::sync::OnceCell;

const RETRY_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_factor(3.0)
    .with_max_times(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const PROXY_HELP: &str = "check the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, or add the server to NO_PROXY";
const MIB: usize = 1 << 20;
const MAX_TEXT_MIB: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct HttpClient {
    client: Arc<OnceCell<Client>>,
}

impl HttpClient {
    pub async fn fetch_text(&self, url: &Url) -> Result<String> {
        let attempt = || async {
            let mut response = self.send_get(url, 0).await?;
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(convert_transport_error)? {
                body.extend_from_slice(&chunk);
                if body.len() > MAX_TEXT_MIB * MIB {
                    return Err(Error::failed(format!("the response exceeds {MAX_TEXT_MIB} MiB")));
                }
            }
            String::from_utf8(body).context("decoding the response as UTF-8")
        };
        retry_request(url, attempt).await
    }

    /// Downloads `url` to `destination`, and reports the progress under `name`.
    pub async fn download_file(&self, url: &Url, name: &str, destination: &Path) -> Result<()> {
        retry_request(url, || self.resume_download(url, name, destination)).await
    }

    async fn resume_download(&self, url: &Url, name: &str, destination: &Path) -> Result<()> {
        let operation = format!("writing {}", destination.display());
        let file = tokio::fs::File::options()
            .create(true)
            .append(true)
            .open(destination)
            .await
            .context(&operation)?;
        let existing_bytes = file.metadata().await.context(&operation)?.len();
        let mut response = self.send_get(url, existing_bytes).await?;
        let is_resumed = response.status() == StatusCode::PARTIAL_CONTENT;
        let mut written_bytes = if is_resumed { existing_bytes } else { 0 };
        file.set_len(written_bytes).await.context(&operation)?;
        let total_bytes = response
            .content_length()
            .map(|remaining_bytes| written_bytes + remaining_bytes);

        let mut writer = BufWriter::with_capacity(MIB, file);
        let mut next_report_offset = written_bytes;
        let result = loop {
            if written_bytes >= next_report_offset {
                progress::bytes(name, written_bytes, total_bytes);
                next_report_offset = written_bytes + MIB as u64;
            }
            match response.chunk().await {
                Ok(Some(chunk)) => {
                    writer.write_all(&chunk).await.context(&operation)?;
                    written_bytes += chunk.len() as u64;
                }
                Ok(None) => break Ok(()),
                Err(error) => break Err(convert_transport_error(error)),
            }
        };
        writer.flush().await.context(&operation)?;
        progress::bytes(name, written_bytes, total_bytes);
        result
    }

    async fn send_get(&self, url: &Url, offset: u64) -> Result<Response> {
        let client = self.client.get_or_try_init(|| async { build_client() }).await?;
        let mut request = client.get(url.clone());
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        let response = request.send().await.map_err(|error| convert_send_error(error, url))?;
        if !response.status().is_success() {
            return Err(build_status_error(&response));
        }
        Ok(response)
    }
}

pub fn get_file_name(url: &str) -> &str {
    url.split(['?', '#'])
        .next()
        .and_then(|path| path.rsplit(['/', '@']).next())
        .unwrap_or_default()
}

pub fn parse_url(text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(Error::bad_input(format!("{text} is not a valid http or https URL"))),
    }
}

/// Formats `url` without the parts that may contain a secret.
pub fn redact_url(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// Returns the host and port of the proxy for `url`. reqwest selects it with the same matcher.
fn find_proxy(url: &Url) -> Option<String> {
    let proxy = Matcher::from_system().intercept(&url.as_str().parse().ok()?)?;
    Some(proxy.uri().authority()?.as_str().rsplit('@').next()?.to_owned())
}

fn build_client() -> Result<Client> {
    kprov_pki::install_tls_provider();
    Client::builder()
        .user_agent(concat!("kprov/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .build()
        .context("creating the HTTP client")
}

async fn retry_request<T, F: Future<Output = Result<T>>>(url: &Url, attempt: impl FnMut() -> F) -> Result<T> {
    let url = redact_url(url);
    let report_retry = |error: &Error, _: Duration| progress::note(format!("retrying {url}: {}", error.message));
    let result = attempt
        .retry(RETRY_BACKOFF)
        .when(Error::is_retryable)
        .notify(report_retry)
        .await;
    result.context(format_args!("fetching {url}"))
}

fn build_status_error(response: &Response) -> Error {
    let status = response.status();
    let kind = match status {
        StatusCode::NOT_FOUND | StatusCode::GONE => ErrorKind::NotFound,
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => ErrorKind::Unavailable,
        _ if status.is_server_error() => ErrorKind::Unavailable,
        _ => ErrorKind::Failed,
    };
    // A proxy tunnels HTTPS, so only a plain HTTP response can originate from the proxy.
    if response.url().scheme() == "http"
        && let Some(proxy) = find_proxy(response.url())
    {
        return Error::new(kind, format!("the proxy {proxy} returned HTTP {status}")).fix(PROXY_HELP);
    }
    Error::new(kind, format!("the server returned HTTP {status}"))
}

fn convert_send_error(error: reqwest::Error, url: &Url) -> Error {
    if error.is_connect()
        && let Some(proxy) = find_proxy(error.url().unwrap_or(url))
    {
        return convert_transport_error(error)
            .during(format_args!("connecting through the proxy {proxy}"))
            .fix(PROXY_HELP);
    }
    convert_transport_error(error)
}

fn convert_transport_error(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let root_cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
    Error::unavailable(root_cause.unwrap_or(&error).to_string())
        .fix("check the network and HTTPS_PROXY, or name another server under `mirrors`")
}
