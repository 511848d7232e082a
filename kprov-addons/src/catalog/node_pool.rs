//! Scheduling an add-on's pods on the nodes of one pool.

use kprov_kubernetes::node_metadata::{build_tolerations, format_role_label};
use kprov_model::layout::{Layout, Machine, Taint, TaintEffect};
use serde_json::{Value, json};

use super::registration::CatalogInput;

/// The nodes of one pool, whether kprov or the Machine API creates them.
pub struct NodePool {
    pub node_count: u32,
    taints: Vec<Taint>,
}

/// Returns the pool `name`, if it has any nodes.
pub fn find_node_pool(input: &CatalogInput<'_>, name: &str) -> Option<NodePool> {
    let nodes = input.layout.into_iter().flat_map(Layout::list_nodes);
    let machines: Vec<&Machine> = nodes.filter(|node| node.pool == name).collect();
    if let Some(first_machine) = machines.first() {
        return Some(NodePool {
            node_count: machines.len() as u32,
            taints: first_machine.taints.clone(),
        });
    }
    let pools = &input.config.machine_set_pools;
    let pool = pools.iter().find(|pool| pool.name == name && pool.count > 0)?;
    Some(NodePool {
        node_count: pool.count,
        taints: pool.taints.clone(),
    })
}

/// Builds `nodeSelector` and `tolerations` for the nodes of `role`. By convention they may have the role as a taint.
pub fn build_placement(role: &str, pool: Option<&NodePool>) -> Value {
    let label = format_role_label(role);
    let role_taint = Taint {
        key: label.clone(),
        value: String::new(),
        effect: TaintEffect::NoSchedule,
    };
    let taints = pool.into_iter().flat_map(|pool| &pool.taints).chain([&role_taint]);
    json!({ "nodeSelector": { label: "" }, "tolerations": build_tolerations(taints) })
}
