//! The resolved layout that `validate` prints. Fields are listed explicitly, because a layout also contains secrets.

use kprov_model::layout::{Layout, Machine};
use serde_json::{Value, json};

use super::table::format_optional;
use crate::output::{Output, format_table};

pub fn format_layout(layout: &Layout) -> Output {
    let software = &layout.software;
    let network = &layout.network;
    let cidr = layout.get_subnet(&layout.machines[0]).map(|subnet| subnet.cidr);
    let machines: Vec<Value> = layout.machines.iter().map(encode_machine).collect();
    let json = json!({
        "name": layout.name,
        "distro": layout.distro,
        "version": software.version,
        "source": software.source,
        "runtime": software.runtime,
        "os": layout.os.to_string(),
        "network": {
            "cidr": cidr,
            "pod_cidr": network.pod_cidr,
            "service_cidr": network.service_cidr,
            "domain": network.domain,
            "cni": software.cni,
            "egress": network.egress,
            "subnets": network.subnets,
            "overlay": network.overlay,
            "load_balancers": network.load_balancers,
        },
        "endpoint": layout.endpoint,
        "machines": machines,
    });

    let software_line = format!(
        "{}: {} {} from {}, with {}, on {}",
        layout.name, layout.distro, software.version, software.source, software.runtime, layout.os
    );
    let network_line = format!(
        "machines {}, pods {} ({}), services {}",
        format_optional(cidr, "by DHCP"),
        network.pod_cidr,
        software.cni,
        network.service_cidr
    );
    let header = ["MACHINE", "ROLE", "HYPERVISOR", "ADDRESS", "CPUS", "MEMORY", "DISKS"];
    let table = format_table(header, layout.machines.iter().map(format_machine_row));
    Output::new(json, format!("{software_line}\n{network_line}\n\n{table}"))
}

fn format_machine_row(machine: &Machine) -> [String; 7] {
    let mut disks = format!("{}GiB", machine.disk_gib);
    for size_gib in &machine.extra_disks_gib {
        disks += &format!("+{size_gib}GiB");
    }
    [
        machine.name.clone(),
        machine.role.to_string(),
        machine.hypervisor.clone(),
        format_optional(machine.address, "DHCP"),
        machine.cpus.to_string(),
        format!("{}MiB", machine.memory_mib),
        disks,
    ]
}

fn encode_machine(machine: &Machine) -> Value {
    json!({
        "name": machine.name,
        "hostname": machine.hostname,
        "pool": machine.pool,
        "role": machine.role,
        "hypervisor": machine.hypervisor,
        "address": machine.address,
        "cpus": machine.cpus,
        "memory_mib": machine.memory_mib,
        "disk_gib": machine.disk_gib,
        "extra_disks_gib": machine.extra_disks_gib,
        "firmware": machine.firmware,
        "labels": machine.labels,
        "taints": machine.taints,
        "services": machine.services,
    })
}
