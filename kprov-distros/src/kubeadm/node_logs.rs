//! A node's logs, for the error of a failed step.

use kprov_core::Result;
use kprov_model::context::RuntimeContext;
use kprov_model::layout::Machine;
use kprov_model::script::Script;

/// Adds the last log lines of the kubelet, etcd and kube-apiserver to the error in `result`.
pub async fn attach_node_logs<T>(context: &dyn RuntimeContext, node: &Machine, result: Result<T>) -> Result<T> {
    let Err(error) = result else { return result };
    let logs = context
        .run_script(node, Script::read_only(include_str!("scripts/print-logs.sh")))
        .await;
    Err(error.output(&logs.unwrap_or_default()))
}
