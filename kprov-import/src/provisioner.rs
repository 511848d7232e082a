//! Imports libvirt-k8s-provisioner's `k8s_cluster.yml`.

use kprov_core::Result;
use serde_json::json;

use crate::draft::{CONTROL_PLANE_COUNTS, Draft};
use crate::source::{Field, Source};

/// That tool's Flannel uses this CIDR regardless of `pod_cidr`.
const FLANNEL_CIDR: &str = "10.244.0.0/16";

pub fn build_draft(source: &Source) -> Result<Draft> {
    let mut draft = Draft::new("kubeadm", "libvirt");
    let k8s = source.get_field("k8s");
    draft.set_name(&k8s.get_field("cluster_name"));
    for (source_key, target_key) in [
        ("cluster_version", "version"),
        ("cluster_os", "os"),
        ("container_runtime", "runtime"),
    ] {
        let field = k8s.get_field(source_key);
        draft.propose_value(&field.path, target_key, field.read_text().map(str::to_lowercase));
    }
    import_pools(&mut draft, &k8s, &source.get_field("rook_ceph"))?;
    import_network(&mut draft, &k8s.get_field("network"));
    import_ingress(&mut draft, &source.get_field("ingress_controller"))?;

    let metallb = source.get_field("metallb");
    if is_section_enabled(&metallb, "install_metallb")? {
        let range = metallb.get_field("l2.iprange");
        draft.propose_value(&range.path, "addons.metallb", json!({ "addresses": range.read_list() }));
    }
    Ok(draft)
}

/// Reads the flag `flag_key`. The other keys of a disabled section have no effect, so they are marked as read.
fn is_section_enabled(section: &Field<'_>, flag_key: &str) -> Result<bool> {
    let is_enabled = section.get_field(flag_key).read_boolean()?;
    if !is_enabled {
        section.mark_read();
    }
    Ok(is_enabled)
}

fn read_size_gib(field: &Field<'_>) -> Option<String> {
    field.read_text().map(|size| format!("{size}GiB"))
}

fn import_pools(draft: &mut Draft, k8s: &Field<'_>, rook: &Field<'_>) -> Result<()> {
    let control_planes = k8s.get_field("control_plane");
    let control_plane_vms = control_planes.get_field("vms");
    let control_plane_count = control_plane_vms.read_integer()?.unwrap_or(1);
    let workers = k8s.get_field("worker_nodes");
    let worker_vms = workers.get_field("vms");
    let worker_count = worker_vms.read_integer()?.unwrap_or(0);

    draft.set_control_plane_count(&control_plane_vms.path, control_plane_count, CONTROL_PLANE_COUNTS);
    import_resources(draft, &control_planes, "control-plane")?;
    let storage_count = import_rook(draft, rook, worker_count)?;
    for (pool_name, count) in [("worker", worker_count - storage_count), ("storage", storage_count)] {
        if count > 0 {
            draft.set_pool_count(pool_name, count);
            import_resources(draft, &workers, pool_name)?;
        }
    }
    if worker_count > 1 {
        draft.propose_value(&worker_vms.path, "endpoint", "haproxy");
    }
    let schedulable = k8s.get_field("master_schedulable");
    if schedulable.read_boolean()? != (worker_count == 0) {
        draft.add_difference(
            &schedulable.path,
            "control planes are schedulable if and only if there are no workers",
        );
    }
    Ok(())
}

fn import_resources(draft: &mut Draft, nodes: &Field<'_>, pool_name: &str) -> Result<()> {
    let cpus = nodes.get_field("vcpu");
    draft.propose_value(&cpus.path, &format!("pools.{pool_name}.cpus"), cpus.read_integer()?);
    for (source_key, target_key) in [("mem", "memory"), ("disk", "disk")] {
        let size = nodes.get_field(source_key);
        draft.propose_value(
            &size.path,
            &format!("pools.{pool_name}.{target_key}"),
            read_size_gib(&size),
        );
    }
    Ok(())
}

/// Returns the number of workers that are Rook's storage nodes.
fn import_rook(draft: &mut Draft, rook: &Field<'_>, worker_count: u32) -> Result<u32> {
    if !is_section_enabled(rook, "install_rook")? {
        return Ok(0);
    }
    let cluster_size = rook.get_field("rook_cluster_size");
    let storage_count = cluster_size.read_integer()?.unwrap_or(worker_count);
    if !(1..=worker_count).contains(&storage_count) {
        return Err(cluster_size.build_value_error("between 1 and the number of workers"));
    }
    let volume_size = rook.get_field("volume_size");
    if let Some(size) = read_size_gib(&volume_size) {
        draft.propose_value(&volume_size.path, "pools.storage.extra_disks", [size]);
    }
    draft.propose_value(&rook.path, "addons.rook.pool", "storage");
    Ok(storage_count)
}

fn import_network(draft: &mut Draft, network: &Field<'_>) {
    let cni = network.get_field("cni_plugin");
    draft.propose_field(&network.get_field("network_cidr"), "network.cidr");
    draft.propose_field(&network.get_field("domain"), "network.domain");
    draft.propose_field(&network.get_field("service_cidr"), "network.service_cidr");
    draft.propose_field(&cni, "network.cni");

    let pod_cidr = network.get_field("pod_cidr");
    let is_flannel = cni.read_text().is_some_and(|name| name.eq_ignore_ascii_case("flannel"));
    if is_flannel && pod_cidr.read_text() != Some(FLANNEL_CIDR) {
        draft.add_difference(&pod_cidr.path, format!("changed to {FLANNEL_CIDR}, which Flannel used"));
        draft.propose_value(&pod_cidr.path, "network.pod_cidr", FLANNEL_CIDR);
    } else {
        draft.propose_field(&pod_cidr, "network.pod_cidr");
    }
    let names = network.get_field("additional_san");
    draft.propose_value(&names.path, "certificate_names", names.read_list());
}

fn import_ingress(draft: &mut Draft, ingress: &Field<'_>) -> Result<()> {
    if !is_section_enabled(ingress, "install_ingress_controller")? {
        return Ok(());
    }
    let field = ingress.get_field("type");
    let controller = field.read_text().filter(|name| !name.eq_ignore_ascii_case("nginx"));
    if controller.is_none() {
        draft.add_difference(&field.path, "changed to traefik, because ingress-nginx is retired");
    }
    draft.propose_value(
        &field.path,
        "addons.ingress.controller",
        controller.unwrap_or("traefik"),
    );
    Ok(())
}
