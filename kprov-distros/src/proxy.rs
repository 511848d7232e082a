//! The proxy through which a node's container runtime pulls images.

use kprov_core::Result;
use kprov_core::guest::GuestFile;
use kprov_model::context::RenderContext;
use kprov_model::layout::Layout;
use kprov_model::template::render_template;
use serde_json::json;

/// Renders a systemd environment file at `path`, if there is a proxy. The names of its variables start with `prefix`.
pub async fn render_environment_file(
    context: &dyn RenderContext,
    path: &str,
    prefix: &str,
) -> Result<Option<GuestFile>> {
    let layout = context.get_layout();
    let Some(proxy) = &layout.proxy else {
        return Ok(None);
    };
    let values = json!({
        "prefix": prefix,
        "url": quote_environment_value(&context.resolve_secret(&proxy.url).await?),
        "no_proxy": quote_environment_value(&format_no_proxy(layout)),
    });
    let content = render_template(include_str!("templates/proxy.env"), values)?;
    Ok(Some(GuestFile::secret(path, content)))
}

/// Formats the value of `NO_PROXY`: the cluster's names and ranges, followed by `proxy.bypass`.
pub fn format_no_proxy(layout: &Layout) -> String {
    let network = &layout.network;
    let mut cidrs: Vec<_> = network.subnets.values().map(|subnet| subnet.cidr).collect();
    cidrs.extend([network.pod_cidr, network.service_cidr]);
    cidrs.dedup();

    let mut entries = Vec::from(["localhost", "127.0.0.1", ".svc", ".cluster.local"].map(str::to_owned));
    entries.push(format!(".{}", network.domain));
    entries.extend(cidrs.iter().map(ToString::to_string));
    if let Some(proxy) = &layout.proxy {
        entries.extend_from_slice(&proxy.bypass);
    }
    entries.join(",")
}

fn quote_environment_value(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
}
