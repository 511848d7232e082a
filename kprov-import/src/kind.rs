//! Imports kind's config.

use kprov_core::Result;
use serde_json::json;

use crate::draft::Draft;
use crate::nodes::{self, SourceNode};
use crate::source::{Field, Source};

pub fn build_draft(source: &Source) -> Result<Draft> {
    let mut draft = Draft::new("kubeadm", "qemu");
    source.get_field("kind").mark_read();
    source.get_field("apiVersion").mark_read();
    draft.set_name(&source.get_field("name"));
    draft.propose_field(&source.get_field("networking.podSubnet"), "network.pod_cidr");
    draft.propose_field(&source.get_field("networking.serviceSubnet"), "network.service_cidr");

    let node_fields = source.get_field("nodes").list_items();
    let nodes = node_fields.iter().map(read_node).collect::<Result<Vec<SourceNode>>>()?;
    draft.set_pool_count("control-plane", 1);
    let machine_names = nodes::add_pools(&mut draft, "nodes", &nodes)?;
    import_version(&mut draft, &node_fields);
    import_port_mappings(&mut draft, &node_fields, &machine_names)?;
    Ok(draft)
}

fn read_node(node: &Field<'_>) -> Result<SourceNode> {
    let role = node.get_field("role");
    let is_control_plane = match role.read_text() {
        Some("control-plane") | None => true,
        Some("worker") => false,
        Some(_) => return Err(role.build_value_error("control-plane or worker")),
    };
    Ok(SourceNode {
        is_control_plane,
        hostname: None,
        labels: nodes::read_labels(node),
        taints: Vec::new(),
    })
}

/// The version is the tag of the first node image.
fn import_version(draft: &mut Draft, nodes: &[Field<'_>]) {
    let mut first_image = None;
    for field in nodes.iter().map(|node| node.get_field("image")) {
        let Some(image) = field.read_text() else { continue };
        if first_image.is_none() {
            first_image = Some(image);
            let tag = image.split('@').next().and_then(|name| name.rsplit(':').next());
            draft.propose_release_line(&field.path, tag.unwrap_or_default());
        } else if first_image != Some(image) {
            draft.add_difference(&field.path, "every node has the version of the first");
        }
    }
}

fn import_port_mappings(draft: &mut Draft, nodes: &[Field<'_>], machine_names: &[String]) -> Result<()> {
    const KEY: &str = "extraPortMappings";
    let mut ports = Vec::new();
    for (node, machine_name) in nodes.iter().zip(machine_names) {
        for mapping in node.get_field(KEY).list_items() {
            let protocol = mapping.get_field("protocol").read_text();
            let host_port = mapping.get_field("hostPort").read_integer()?;
            let container_port = mapping.get_field("containerPort").read_integer()?;
            if let Some(host_port @ 1..) = host_port
                && let Some(container_port) = container_port
                && protocol.is_none_or(|protocol| protocol.eq_ignore_ascii_case("tcp"))
            {
                ports.push(json!({ "host": host_port, "machine": machine_name, "port": container_port }));
            } else {
                let description = "not carried over: kprov publishes only TCP ports with an explicit hostPort";
                draft.add_difference(&mapping.path, description);
            }
        }
    }
    if !ports.is_empty() {
        draft.add_difference(
            KEY,
            "the ports listen only on 127.0.0.1, and a port below 1024 needs root",
        );
    }
    draft.propose_value(KEY, "hypervisors.qemu.ports", ports);
    Ok(())
}
