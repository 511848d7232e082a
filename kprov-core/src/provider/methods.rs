//! The table from which each wrapper of a [`Provider`](super::Provider) is generated.

/// Calls a macro with the signatures of the provider's asynchronous methods, all but `describe`.
///
/// The names of methods and arguments are part of the plug-in protocol: add to them, and rename none.
#[doc(hidden)]
#[macro_export]
macro_rules! provider_methods {
    ($callback:ident) => {
        $callback! {
            fn diagnose(demand: Demand) -> Vec<Finding>;
            fn inventory(cluster: Option<ClusterId>) -> Inventory;
            fn images() -> Vec<ImageInfo>;
            fn ensure_image(image: ImageSpec) -> ();
            fn capture_image(capture: Capture) -> ();
            fn delete_image(image: ImageId) -> ();
            fn ensure_network(network: NetworkSpec) -> NetworkInfo;
            fn ensure_machine(machine: MachineSpec) -> MachineInfo;
            fn set_power(machine: MachineRef, power: Power) -> ();
            fn delete_machine(machine: MachineRef) -> ();
            fn delete_cluster(owner: Owner) -> ();
            fn route(port: PortRef) -> Route;
            fn console(machine: MachineRef, max_bytes: u32) -> String;
            fn save_snapshot(snapshot: Snapshot, with_memory: bool) -> ();
            fn restore_snapshot(snapshot: Snapshot) -> ();
            fn delete_snapshot(snapshot: Snapshot) -> ();
            fn resize_machine(machine: MachineRef, size: MachineSize) -> ();
            fn clone_machine(snapshot: Snapshot, to: MachineRef) -> ();
            fn platform(owner: Owner) -> Value;
            fn close() -> ();
            fn observe_cluster(cluster: ClusterId) -> Observation;
            fn verify_snapshot(snapshot: Snapshot) -> SnapshotIntegrity;
            fn restore_snapshot_disks(snapshot: Snapshot) -> ();
        }
    };
}
