//! Paths on a node.

/// The directory of a cluster's settings on a node.
pub const NODE_DIRECTORY: &str = "/etc/kprov";
/// Replaces [`NODE_DIRECTORY`] while a shared image is baked. It is in memory, so the image does not keep it.
pub const BAKE_DIRECTORY: &str = "/run/kprov";
pub const INIT_FILE: &str = "/etc/kprov/kubeadm-init.yaml";
pub const JOIN_FILE: &str = "/etc/kprov/kubeadm-join.yaml";
/// A joining node's kubeconfig, with its bootstrap token.
pub const DISCOVERY_FILE: &str = "/run/kprov-join.conf";
pub const PATCHES_DIRECTORY: &str = "/etc/kprov/patches";
/// Has the serving certificate of kube-controller-manager and kube-scheduler.
pub const SERVING_DIRECTORY: &str = "/etc/kubernetes/serving";
