//! Groups individually listed nodes into pools.

use std::collections::BTreeMap;

use kprov_core::{Error, Result};
use serde_json::{Map, json};

use crate::draft::{CONTROL_PLANE_COUNTS, Draft};
use crate::source::Field;

/// Each proposal for a pool costs a validation of the whole file.
const MAX_POOLS: usize = 100;

pub struct SourceNode {
    pub is_control_plane: bool,
    pub hostname: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<String>,
}

impl SourceNode {
    fn has_same_metadata(&self, other: &Self) -> bool {
        self.labels == other.labels && self.taints == other.taints
    }
}

struct Pool<'a> {
    name: String,
    /// Never empty once [`add_pools`] has added the pool's first node.
    nodes: Vec<&'a SourceNode>,
}

impl Pool<'_> {
    fn accepts_node(&self, node: &SourceNode) -> bool {
        let first = self.nodes[0];
        first.is_control_plane == node.is_control_plane && (node.is_control_plane || first.has_same_metadata(node))
    }
}

pub fn read_labels(node: &Field<'_>) -> BTreeMap<String, String> {
    node.get_field("labels")
        .list_entries()
        .into_iter()
        .map(|(key, value)| (key, value.read_text().unwrap_or_default().to_owned()))
        .collect()
}

/// Adds one pool for the control planes, and one for the workers of each combination of labels and taints. Returns the
/// machine of each of `nodes`, such as `worker-1`.
pub fn add_pools(draft: &mut Draft, source_key: &str, nodes: &[SourceNode]) -> Result<Vec<String>> {
    let mut pools: Vec<Pool> = Vec::new();
    let mut machine_names = Vec::new();
    for node in nodes {
        let index = pools
            .iter()
            .position(|pool| pool.accepts_node(node))
            .unwrap_or(pools.len());
        if index == MAX_POOLS {
            let message = format!("the nodes have over {MAX_POOLS} different sets of labels and taints");
            return Err(Error::bad_input(message));
        }
        if index == pools.len() {
            pools.push(Pool {
                name: generate_pool_name(node, &pools),
                nodes: Vec::new(),
            });
        }
        let pool = &mut pools[index];
        pool.nodes.push(node);
        machine_names.push(format!("{}-{}", pool.name, pool.nodes.len()));
    }
    for pool in &pools {
        propose_pool(draft, source_key, pool);
    }
    Ok(machine_names)
}

fn generate_pool_name(node: &SourceNode, existing_pools: &[Pool]) -> String {
    if node.is_control_plane {
        return "control-plane".to_owned();
    }
    match existing_pools
        .iter()
        .filter(|pool| !pool.nodes[0].is_control_plane)
        .count()
    {
        0 => "worker".to_owned(),
        worker_pool_count => format!("worker{}", worker_pool_count + 1),
    }
}

fn propose_pool(draft: &mut Draft, source_key: &str, Pool { name, nodes }: &Pool) {
    let first = nodes[0];
    let mut count = nodes.len() as u32;
    if first.is_control_plane {
        count = draft.set_control_plane_count(source_key, count, CONTROL_PLANE_COUNTS);
    } else {
        draft.set_pool_count(name, count);
    }
    if !nodes.iter().all(|node| node.has_same_metadata(first)) {
        draft.add_difference(source_key, "every control plane has the labels and taints of the first");
    }

    let mut overrides = Map::new();
    for (index, node) in (1..=count).zip(nodes) {
        if let Some(hostname) = &node.hostname {
            overrides.insert(index.to_string(), json!({ "hostname": hostname }));
        }
    }
    if !overrides.is_empty() {
        draft.propose_value(source_key, &format!("pools.{name}.machines"), overrides);
    }
    if !first.labels.is_empty() {
        draft.propose_value(source_key, &format!("pools.{name}.labels"), &first.labels);
    }
    draft.propose_value(source_key, &format!("pools.{name}.taints"), &first.taints);
}
