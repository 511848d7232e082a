//! The OS packages that the services need. Their order is an input of image ids.

use kprov_core::{Error, Result};
use kprov_model::layout::{Machine, Os, Service};
use kprov_model::recipe::Package;

/// The services that need each package, and its names in Debian and in Fedora.
const PACKAGES: [(&[Service], &str, &str); 4] = [
    (&[Service::Dns, Service::Dhcp], "dnsmasq-base", "dnsmasq"),
    (&[Service::Registry], "docker-registry", "docker-distribution"),
    (&[Service::Files], "busybox-static", "busybox"),
    (&[Service::Balancer], "haproxy", "haproxy"),
];

/// Returns the packages of the services that `is_enabled` selects.
pub fn list_packages(is_enabled: impl Fn(&Service) -> bool) -> Vec<Package> {
    PACKAGES
        .iter()
        .filter(|(services, ..)| services.iter().any(&is_enabled))
        .map(|(_, deb, rpm)| Package::with_names(deb, rpm))
        .collect()
}

/// Returns the packages for an overlay and a virtual IP, which a cluster can enable after `machine` is created.
pub fn list_optional_packages(machine: &Machine) -> Vec<Package> {
    let mut packages = vec![Package::new("wireguard-tools")];
    if machine.is_node() {
        packages.push(Package::new("keepalived"));
    }
    packages
}

/// Refuses the services of `machine` for which the repositories of `os` have no package.
pub fn validate_packages(machine: &Machine, os: &Os) -> Result<()> {
    let is_enterprise_linux =
        matches!(os, Os::Catalog(name) if name.starts_with("rocky-") || name.starts_with("centos-"));
    let needs_other_repository = machine
        .services
        .iter()
        .any(|service| matches!(service, Service::Registry | Service::Files));
    if !(is_enterprise_linux && needs_other_repository) {
        return Ok(());
    }
    let pool = &machine.pool;
    let message = format!("{os} has no packages for the services `registry` and `files` of the pool {pool}");
    Err(Error::bad_input(message)
        .at(["pools", pool])
        .fix(format!("set `pools.{pool}.os: builtin`")))
}
