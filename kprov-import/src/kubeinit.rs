//! Imports a kubeinit spec: `<distro>-libvirt-<controllers>-<computes>-<hypervisors>`, with an ignored suffix.

use kprov_core::{Error, Result};
use serde_json::json;

use crate::draft::{CONTROL_PLANE_COUNTS, Draft};

const OKD_CONTROL_PLANE_COUNTS: &[u32] = &[3, 1];

pub fn is_spec(text: &str) -> bool {
    text.to_lowercase().contains("-libvirt-") && !text.contains(['/', '.'])
}

pub fn build_draft(spec: &str) -> Result<Draft> {
    let spec = spec.trim().to_lowercase();
    let build_error = || {
        Error::bad_input("the source is neither a file nor a kubeinit spec")
            .fix("use the form DISTRO-libvirt-CONTROLLERS-COMPUTES-HYPERVISORS, where DISTRO is k8s, rke, okd or ocp")
    };
    let (source_distro, counts) = spec.split_once("-libvirt-").ok_or_else(build_error)?;
    let counts: Vec<u32> = counts.split('-').map_while(|count| count.parse().ok()).collect();
    let [controller_count, compute_count, hypervisor_count @ (1..), ..] = counts[..] else {
        return Err(build_error());
    };
    let (distro, supported_counts) = match source_distro {
        "k8s" => ("kubeadm", CONTROL_PLANE_COUNTS),
        "rke" => ("rke2", CONTROL_PLANE_COUNTS),
        "okd" | "ocp" => ("okd", OKD_CONTROL_PLANE_COUNTS),
        _ => return Err(build_error()),
    };

    let mut draft = Draft::new(distro, "libvirt");
    draft.propose_value("distro", "name", format!("{source_distro}cluster"));
    draft.set_control_plane_count("controllers", controller_count, supported_counts);
    draft.set_pool_count("worker", compute_count);
    draft.propose_value(
        "controllers",
        "pools.control-plane",
        json!({ "cpus": 8, "memory": "24GiB" }),
    );
    draft.propose_value("computes", "pools.worker", json!({ "cpus": 8, "memory": "8GiB" }));
    draft.propose_value("network", "network.cidr", "10.0.0.0/24");
    if hypervisor_count > 1 {
        let description = format!(
            "the spec has no addresses for its {hypervisor_count} hypervisors: add the others under `hypervisors`, \
             each with its `uri`"
        );
        draft.add_difference("hypervisors", description);
    }
    match source_distro {
        "rke" => draft.add_difference("distro", "RKE2 replaces RKE1"),
        "ocp" => draft.add_difference(
            "distro",
            "changed to OKD: for OpenShift, add `source: openshift`, a `version` and `okd.pull_secret`",
        ),
        _ => {}
    }
    Ok(draft)
}
