//! Existing clusters, with their machines, snapshots and infrastructure services.

use std::time::{Duration, SystemTime};

use indicatif::HumanDuration;
use kprov_engine::ServiceEndpoint;
use kprov_engine::commands::{ClusterSummary, SnapshotSummary, Status};
use serde_json::json;

use super::table::{format_optional, format_table_or};
use crate::output::{Output, format_table};

pub fn format_status(status: &Status) -> Output {
    let rows = status.machines.iter().map(|machine| {
        [
            machine.name.clone(),
            format_optional(machine.role, "-"),
            machine.power.to_string(),
            format_optional(machine.address, "-"),
            if machine.ready { "yes" } else { "no" }.to_owned(),
        ]
    });
    let table = format_table(["MACHINE", "ROLE", "POWER", "ADDRESS", "READY"], rows);
    let readiness = if status.ready { "ready" } else { "not ready" };
    let emulation = if status.emulated { ", emulated" } else { "" };
    let cluster = &status.cluster;
    let text = format!(
        "{} is {readiness}: {} {} on {}{emulation}\n\n{table}",
        cluster.name, cluster.distro, cluster.version, cluster.backend
    );
    Output::new(json!(status), text)
}

pub fn format_clusters(clusters: &[ClusterSummary]) -> Output {
    let rows = clusters.iter().map(|cluster| {
        let distro = if cluster.has_state {
            format!("{} {}", cluster.distro, cluster.version)
        } else {
            "(no local state)".to_owned()
        };
        [
            cluster.name.clone(),
            cluster.backend.clone(),
            distro,
            cluster.machine_count.to_string(),
            cluster.id.to_string(),
        ]
    });
    let header = ["NAME", "BACKEND", "DISTRO", "MACHINES", "ID"];
    let text = format_table_or(header, rows, "There are no clusters.");
    Output::new(json!({ "clusters": clusters }), text)
}

pub fn format_snapshots(snapshots: &[SnapshotSummary]) -> Output {
    let rows = snapshots.iter().map(|snapshot| {
        let creation_time = SystemTime::UNIX_EPOCH + Duration::from_secs(snapshot.created);
        let age = creation_time.elapsed().unwrap_or_default();
        [
            snapshot.name.clone(),
            HumanDuration(age).to_string(),
            snapshot.version.clone(),
            snapshot.machine_count.to_string(),
        ]
    });
    let text = format_table_or(["NAME", "AGE", "VERSION", "MACHINES"], rows, "There are no snapshots.");
    Output::new(json!({ "snapshots": snapshots }), text)
}

pub fn format_endpoints(endpoints: &[ServiceEndpoint]) -> Output {
    let rows = endpoints.iter().map(|endpoint| {
        [
            endpoint.service.to_owned(),
            endpoint.address.clone(),
            endpoint.advice.clone(),
        ]
    });
    let empty_message = "The cluster has no infrastructure services (load balancer, DNS server, registry). \
                         For Kubernetes Services, run `kubectl get services -A`.";
    let text = format_table_or(["SERVICE", "ADDRESS", "USAGE"], rows, empty_message);
    Output::new(json!({ "services": endpoints }), text)
}
