//! Validates the addresses of the servers that guests connect to: the proxy and the name servers.

use std::net::{IpAddr, Ipv4Addr};

use kprov_core::secret::Secret;
use kprov_core::{Error, Result};
use url::{Host, Url};

use crate::document::tree::{Node, Origin};
use crate::file::ClusterFile;
use crate::limits::MAX_ERRORS;
use crate::schema::formats::{validate_url, validate_user_info};

/// The schemes that Go's HTTP client, and so each container runtime, accepts for a proxy.
const PROXY_SCHEMES: [&str; 4] = ["http", "https", "socks5", "socks5h"];
const PROXY_FORMAT_FIX: &str = "use the form http://HOST:PORT or http://USER:PASSWORD@HOST:PORT";

/// Values from a stored spec are exempt, so that a cluster whose state has an invalid one can still be opened.
pub fn validate_guest_servers(root: &Node, file: &ClusterFile) -> Vec<Error> {
    let is_user_input = |section: &str, key: &str| {
        let entry = root.get(section).and_then(|node| node.find_entry(key));
        entry.is_some_and(|entry| entry.span.origin != Origin::Synthetic)
    };
    let mut errors = Vec::new();
    if is_user_input("proxy", "url")
        && let Some(proxy) = &file.proxy
        && let Secret::Text(url) = &proxy.url
        && let Err(error) = validate_proxy_url(url)
    {
        errors.push(error.at(["proxy", "url"]));
    }
    if is_user_input("network", "nameservers") {
        for (index, address) in file.network.nameservers.iter().flatten().enumerate() {
            if errors.len() <= MAX_ERRORS
                && let Err(error) = validate_nameserver(*address)
            {
                errors.push(error.at(["network", "nameservers", &index.to_string()]));
            }
        }
    }
    errors
}

/// Checks that guests can use the proxy URL `text`. No error quotes any part of it, since it is a secret.
pub fn validate_proxy_url(text: &str) -> Result<()> {
    let build_format_error =
        |reason: &str| Error::bad_input(format!("the proxy URL is invalid: {reason}")).fix(PROXY_FORMAT_FIX);
    // `Url::parse` ignores white space and extra slashes, which the guests' programs do not.
    if validate_url(text).is_err() || text.contains(":///") {
        return Err(build_format_error("expected a scheme, a host and no white space"));
    }
    validate_user_info(text)?;
    let url = Url::parse(text).map_err(|error| build_format_error(&error.to_string()))?;
    if !PROXY_SCHEMES.contains(&url.scheme()) {
        let reason = format!("the scheme is not one of {}", PROXY_SCHEMES.join(", "));
        return Err(build_format_error(&reason));
    }
    if !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some() {
        return Err(build_format_error("expected no path, query or fragment"));
    }
    // `Url` leaves the host of a SOCKS URL unparsed.
    let host = Host::parse(url.host_str().unwrap_or_default());
    if is_local_host(&host.map_err(|error| build_format_error(&error.to_string()))?) {
        let message = "the proxy URL has a loopback or unspecified address, which in a guest is the guest itself";
        return Err(Error::bad_input(message).fix(
            "make the proxy listen on an address that guests can reach, such as this host's LAN address, and use that",
        ));
    }
    Ok(())
}

fn is_local_host(host: &Host) -> bool {
    let address = match host {
        Host::Domain(name) => return name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Host::Ipv4(address) => IpAddr::V4(*address),
        Host::Ipv6(address) => address.to_canonical(),
    };
    address.is_loopback() || address.is_unspecified()
}

fn validate_nameserver(address: Ipv4Addr) -> Result<()> {
    let message = if address.is_loopback() {
        format!("{address} is a loopback address, which in a guest is the guest itself")
    } else if address.is_unspecified() || address.is_multicast() || address.is_broadcast() {
        format!("{address} is not a unicast address")
    } else {
        return Ok(());
    };
    Err(Error::bad_input(message).fix("use a DNS server that guests can reach, or remove `nameservers`"))
}
