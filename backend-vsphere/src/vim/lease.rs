//! Importing an OVF package through an NFC lease.

use std::collections::HashMap;
use std::io::SeekFrom;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use kprov_core::wait::{PollStatus, build_timeout_error, wait_until};
use kprov_core::xml::Element;
use kprov_core::{Context, Error, ErrorKind, Result, progress};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, COOKIE};
use reqwest::{Body, Url};
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use super::collector::make_retryable;
use super::fault::Fault;
use super::transport::Https;
use super::{Ref, Trust, Vim, escape_name};

const READY_TIMEOUT: Duration = Duration::from_secs(600);
const READY_INTERVAL: Duration = Duration::from_millis(500);
/// A lease times out unless its progress is reported.
const REPORT_INTERVAL: Duration = Duration::from_secs(2);
const STALL_TIMEOUT: Duration = Duration::from_secs(600);
const CHUNK_BYTES: u64 = 1 << 20;

/// The bytes of a file that make up one member of a package.
pub type Extent = Range<u64>;

#[derive(Debug)]
pub struct Package {
    pub descriptor: String,
    pub file: PathBuf,
    /// The members, by their names in the descriptor.
    pub members: HashMap<String, Extent>,
}

#[derive(Debug)]
pub struct Destination<'a> {
    pub name: &'a str,
    pub folder: &'a Ref,
    pub pool: &'a Ref,
    pub host: &'a Ref,
    pub datastore: &'a Ref,
    /// For every network that the package names.
    pub network: &'a Ref,
}

/// An `OvfFileItem`, with its byte range in the package's file.
struct Upload<'a> {
    item: &'a Element,
    extent: Extent,
}

impl Vim {
    /// Creates a VM from `package`. vCenter deletes the VM unless the upload completes.
    pub async fn import(&self, package: &Package, destination: &Destination<'_>) -> Result<Ref> {
        let plan = self.create_import_spec(&package.descriptor, destination).await?;
        let uploads: Vec<Upload<'_>> = plan
            .find_children("fileItem")
            .map(|item| plan_upload(item, package))
            .collect::<Result<_>>()?;
        let spec = plan
            .find("importSpec")
            .filter(|spec| spec.xsi_type == "VirtualMachineImportSpec");
        let spec = spec.ok_or_else(|| Error::bad_input("the package does not describe a single VM"))?;

        let request = destination
            .pool
            .build_request("ImportVApp")
            .with_child(spec.clone().with_name("spec"));
        let reply = self
            .call(
                request
                    .with_child(destination.folder.to_element("folder"))
                    .with_child(destination.host.to_element("host")),
            )
            .await?;
        let lease = Ref::from_field(&reply, "returnval")?;
        let result = self.upload_package(&lease, package, &uploads).await;
        if result.is_err() {
            // If this fails too, the lease times out.
            self.call(lease.build_request("HttpNfcLeaseAbort")).await.ok();
        }
        // A lease does not outlive its session.
        result.map_err(|error| make_retryable(error, ErrorKind::NotFound))
    }

    async fn create_import_spec(&self, descriptor: &str, destination: &Destination<'_>) -> Result<Element> {
        let envelope =
            Element::parse_with_local_names(descriptor).map_err(|error| error.with_kind(ErrorKind::BadInput))?;
        let networks = envelope
            .find_children("NetworkSection")
            .flat_map(|section| section.find_children("Network"));
        let mappings = networks.filter_map(|network| network.get_attribute("name"));
        let mappings = mappings.map(|name| {
            Element::new("networkMapping")
                .with_field("name", name)
                .with_child(destination.network.to_element("network"))
        });
        let parameters = Element::new("cisp")
            .with_field("locale", "US")
            .with_field("deploymentOption", "")
            .with_field("entityName", escape_name(destination.name))
            .with_child(destination.host.to_element("hostSystem"))
            .with_children(mappings)
            .with_field("diskProvisioning", "thin");
        let request = self
            .get_singleton("ovfManager")?
            .build_request("CreateImportSpec")
            .with_field("ovfDescriptor", descriptor);
        let request = request
            .with_child(destination.pool.to_element("resourcePool"))
            .with_child(destination.datastore.to_element("datastore"));
        let plan = self
            .call(request.with_child(parameters))
            .await?
            .children
            .pop()
            .unwrap_or_default();
        match plan.find("error") {
            Some(error) => Err(Fault::from_localized(error).into()),
            None => Ok(plan),
        }
    }

    async fn upload_package(&self, lease: &Ref, package: &Package, uploads: &[Upload<'_>]) -> Result<Ref> {
        let info = wait_until("the HttpNfcLease to be ready", READY_TIMEOUT, READY_INTERVAL, || {
            self.poll_lease(lease)
        })
        .await?;
        let total_bytes = uploads
            .iter()
            .map(|upload| upload.extent.end - upload.extent.start)
            .sum();
        let sent = Arc::new(AtomicU64::new(0));
        let sending = async {
            for upload in uploads {
                self.upload_member(&info, package, upload, sent.clone()).await?;
            }
            Ok::<(), Error>(())
        };
        tokio::select! {
            result = sending => result?,
            error = self.keep_alive(lease, &sent, total_bytes) => return Err(error),
        }
        self.call(lease.build_request("HttpNfcLeaseComplete")).await?;
        Ref::from_field(&info, "entity")
    }

    /// Returns the `HttpNfcLeaseInfo` once the lease is ready.
    async fn poll_lease(&self, lease: &Ref) -> Result<PollStatus<Element>> {
        let object = self
            .read(
                std::slice::from_ref(lease),
                &[("HttpNfcLease", &["state", "info", "error"])],
            )
            .await?;
        let object = object
            .get(lease)
            .ok_or_else(|| Error::not_found(format!("{lease} no longer exists")))?
            .require_all_properties()?;
        match (object.find("error"), object.get_text("state"), object.find("info")) {
            (Some(error), ..) => Err(Fault::from_localized(error).into()),
            (None, "ready", Some(info)) => Ok(PollStatus::Ready(info.clone())),
            (None, state, _) => Ok(PollStatus::Pending(state.to_owned())),
        }
    }

    /// Reports progress, and returns only with the error that aborts the upload.
    async fn keep_alive(&self, lease: &Ref, sent: &AtomicU64, total_bytes: u64) -> Error {
        let mut reported_bytes = 0;
        let mut stalled = Duration::ZERO;
        while stalled < STALL_TIMEOUT {
            tokio::time::sleep(REPORT_INTERVAL).await;
            let sent_bytes = sent.load(Ordering::Relaxed);
            stalled = if sent_bytes == reported_bytes {
                stalled + REPORT_INTERVAL
            } else {
                Duration::ZERO
            };
            reported_bytes = sent_bytes;
            progress::bytes("uploading the image", sent_bytes, Some(total_bytes));
            match self
                .call(
                    lease
                        .build_request("HttpNfcLeaseProgress")
                        .with_field("percent", sent_bytes * 100 / total_bytes.max(1)),
                )
                .await
            {
                Err(error) if !error.is_retryable() => return error,
                _ => {}
            }
        }
        build_timeout_error(
            "the upload to make progress",
            STALL_TIMEOUT,
            &format!("{reported_bytes} of {total_bytes} bytes sent"),
        )
    }

    async fn upload_member(
        &self,
        info: &Element,
        package: &Package,
        upload: &Upload<'_>,
        sent: Arc<AtomicU64>,
    ) -> Result<()> {
        let name = upload.item.get_text("path");
        let device = info
            .find_children("deviceUrl")
            .find(|url| url.get_text("importKey") == upload.item.get_text("deviceId"));
        let device = device.ok_or_else(|| Error::failed(format!("the HttpNfcLease has no upload URL for {name}")))?;
        let vcenter = &self.transport.url;
        let url = resolve_upload_url(device.get_text("url"), vcenter)?;
        let is_vcenter = url.origin() == vcenter.origin();
        // An ESXi host has a separate certificate, whose thumbprint vCenter supplies.
        let trust = match (
            self.transport.https.verifier.trust(),
            device.parse_value("sslThumbprint"),
        ) {
            (trust, Some(thumbprint)) if !is_vcenter && *trust != Trust::Insecure => Trust::Pinned(thumbprint),
            (trust, _) => trust.clone(),
        };

        let https = Https::new(&url, trust)?;
        let mut request = match upload.item.get_text("create") {
            "true" => https.client.put(url.clone()).header("Overwrite", "t"),
            _ => https
                .client
                .post(url.clone())
                .header(CONTENT_TYPE, "application/x-vnd.vmware-streamVmdk"),
        };
        if is_vcenter {
            request = request.header(COOKIE, &self.get_session().await?.cookies);
        }
        request = request.header(CONTENT_LENGTH, upload.extent.end - upload.extent.start);
        let body = open_body(package, &upload.extent, sent)
            .await
            .context(format_args!("reading {}", package.file.display()))?;
        let response = https.send(request.body(body)).await.map_err(|error| {
            if is_vcenter {
                error
            } else {
                error.fix("uploads go directly to an ESXi host: allow access to its port 443, or set `template`")
            }
        })?;
        if !response.status().is_success() {
            return Err(Error::failed(format!(
                "{} returned {} for the upload of {name}",
                url.authority(),
                response.status()
            )));
        }
        Ok(())
    }
}

fn plan_upload<'a>(item: &'a Element, package: &Package) -> Result<Upload<'a>> {
    let name = item.get_text("path");
    if !matches!(item.get_text("compressionMethod"), "" | "identity") || item.parse_value::<u64>("chunkSize") > Some(0)
    {
        return Err(Error::bad_input(format!("{name} is compressed or split")).fix("repack the OVA with ovftool"));
    }
    let extent = package
        .members
        .get(name)
        .ok_or_else(|| Error::bad_input(format!("the package lacks {name}")))?;
    Ok(Upload {
        item,
        extent: extent.clone(),
    })
}

/// A host of `*` stands for the server that gave the lease.
fn resolve_upload_url(text: &str, vcenter: &Url) -> Result<Url> {
    let url = Url::parse(text).context("parsing the upload URL")?;
    if url.scheme() != "https" {
        return Err(Error::failed(format!(
            "the upload URL has the scheme {}, expected https",
            url.scheme()
        )));
    }
    if url.host_str() != Some("*") {
        return Ok(url);
    }
    let mut resolved = vcenter.clone();
    resolved.set_path(url.path());
    resolved.set_query(url.query());
    Ok(resolved)
}

async fn open_body(package: &Package, extent: &Extent, sent: Arc<AtomicU64>) -> std::io::Result<Body> {
    let mut file = tokio::fs::File::open(&package.file).await?;
    file.seek(SeekFrom::Start(extent.start)).await?;
    let start = (file, extent.end - extent.start, sent);
    Ok(Body::wrap_stream(futures::stream::try_unfold(
        start,
        |(mut file, remaining_bytes, sent)| async move {
            if remaining_bytes == 0 {
                return Ok(None);
            }
            let size = remaining_bytes.min(CHUNK_BYTES);
            let mut chunk = vec![0; size as usize];
            file.read_exact(&mut chunk).await?;
            sent.fetch_add(size, Ordering::Relaxed);
            Ok::<_, std::io::Error>(Some((chunk, (file, remaining_bytes - size, sent))))
        },
    )))
}
