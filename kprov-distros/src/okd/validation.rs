//! The layouts and the changes that OKD does not support.

use kprov_addons::vsphere;
use kprov_core::Error;
use kprov_model::layout::{Endpoint, Layout, Role, Service};

use super::settings::{Platform, Settings};
use super::software::OPENSHIFT;

pub fn validate_layout(layout: &Layout) -> Vec<Error> {
    let mut errors = validate_topology(layout);
    match Settings::from_layout(layout) {
        Ok(settings) => errors.extend(validate_settings(layout, &settings)),
        Err(error) => errors.push(error),
    }
    errors.extend(validate_node_customization(layout));
    errors
}

fn validate_topology(layout: &Layout) -> Vec<Error> {
    let mut errors = Vec::new();
    if layout.list_by_role(Role::ControlPlane).count() == 5 {
        errors.push(build_error("pools", "OKD has 1 or 3 control planes", "use 1 or 3"));
    }
    if matches!(layout.endpoint, Endpoint::Direct | Endpoint::VirtualIp(_)) {
        let message = "OKD starts on a bootstrap machine, so it needs a load balancer";
        errors.push(build_error(
            "endpoint",
            message,
            "use haproxy, or the address of an external load balancer",
        ));
    }
    if layout.get_subnet(layout.get_first_control_plane()).is_none() {
        let message = "OKD needs static IP addresses for its DNS records";
        errors.push(build_error(
            "network",
            message,
            "set `network.cidr` and `network.range`",
        ));
    }
    if layout.network.pod_cidr.prefix_len() > 22 {
        let message = format!("{} is too small: each OKD node takes a /23", layout.network.pod_cidr);
        errors.push(build_error("network.pod_cidr", &message, "use a /22 or a larger range"));
    }
    errors
}

fn validate_settings(layout: &Layout, settings: &Settings) -> Vec<Error> {
    let mut errors = Vec::new();
    let is_on_vsphere = vsphere::is_hosting_all_nodes(layout);
    if settings.platform == Some(Platform::Vsphere) && !is_on_vsphere {
        let message = "the platform `vsphere` needs every node on one vSphere hypervisor";
        errors.push(build_error("okd.platform", message, "use none"));
    }
    // On any other hypervisor, the add-on that creates MachineSets refuses these pools.
    if settings.platform == Some(Platform::None) && is_on_vsphere {
        for pool in &layout.machine_set_pools {
            let error = Error::bad_input("`okd.platform: none` has no Machine API to scale a pool");
            errors.push(error.fix("set `count`").at(["pools", &pool.name, "autoscale"]));
        }
    }
    if layout.software.source == OPENSHIFT && settings.pull_secret.is_none() {
        let fix = "add `okd: { pull_secret: { file: PATH } }`";
        errors.push(build_error("source", "OpenShift needs Red Hat's pull secret", fix));
    }
    if settings.mirror && layout.find_service_host(Service::Registry).is_none() {
        let fix = "add a pool with `services: [registry]`";
        errors.push(build_error(
            "okd.mirror",
            "the cluster has no registry to mirror to",
            fix,
        ));
    }
    for (key, path) in [("okd.installer", &settings.installer), ("okd.client", &settings.client)] {
        if let Some(path) = path
            && !path.is_file()
        {
            errors.push(build_error(
                key,
                &format!("no such file: {}", path.display()),
                "correct the path",
            ));
        }
    }
    errors
}

fn validate_node_customization(layout: &Layout) -> Vec<Error> {
    let build_coreos_error = |key: &str| {
        let fix = format!("remove `{key}`; a MachineConfig under `addons.manifests` configures the nodes");
        build_error(key, &format!("`{key}` is not supported on CoreOS"), &fix)
    };
    let mut errors = Vec::new();
    if !layout.commands.is_empty() {
        errors.push(build_coreos_error("commands"));
    }
    if !layout.packages.is_empty() {
        errors.push(build_coreos_error("packages"));
    }
    if layout.login.password.is_some() {
        errors.push(build_coreos_error("login.password"));
    }
    if !layout.certificate_names.is_empty() {
        let message = "OKD chooses the names in the API server's certificate";
        let fix = "remove `certificate_names`; an APIServer object takes additional certificates";
        errors.push(build_error("certificate_names", message, fix));
    }
    errors
}

fn build_error(dotted_key: &str, message: &str, fix: &str) -> Error {
    Error::bad_input(message).fix(fix).at(dotted_key.split('.'))
}

/// Refuses a change of the values that the installer writes into the cluster once.
pub fn validate_change(current: &Layout, desired: &Layout) -> Vec<Error> {
    let mut errors = Vec::new();
    for key in ["platform", "pull_secret", "mirror", "install_config"] {
        if current.distro_settings[key] != desired.distro_settings[key] {
            errors.push(Error::immutable_field().at(["okd", key]));
        }
    }
    if list_control_plane_names(current) != list_control_plane_names(desired) {
        errors.push(Error::immutable_field().at(["pools"]));
    }
    if current.registries != desired.registries {
        errors.push(Error::immutable_field().at(["registries"]));
    }
    if current.trusted_cas != desired.trusted_cas {
        errors.push(Error::immutable_field().at(["trusted_cas"]));
    }
    if current.proxy != desired.proxy {
        errors.push(Error::immutable_field().at(["proxy"]));
    }
    if current.login.ssh_keys != desired.login.ssh_keys {
        errors.push(Error::immutable_field().at(["login"]));
    }
    errors
}

fn list_control_plane_names(layout: &Layout) -> Vec<&str> {
    layout
        .list_by_role(Role::ControlPlane)
        .map(|machine| machine.name.as_str())
        .collect()
}
