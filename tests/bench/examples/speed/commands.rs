//! The rows that time commands with no peer, on typical and very large inputs.

use serde_json::{Map, json};

use crate::Bench;
use crate::measure::{measure_time_and_memory, print_medians};

impl Bench {
    pub fn measure_offline_commands(&self) {
        let commands = [
            "--help",
            "validate",
            "schema",
            "backends",
            "completions bash",
            "image list",
            "doctor",
        ];
        print_medians(&self.create_kprov(&json!({})), "with no settings", 11, &commands);
        for count in [2, 20, 200] {
            let kprov = self.create_kprov(&json!({ "pools": { "worker": { "count": count - 1 } } }));
            let size = format!("{count} machines");
            let nodes = (0..count).map(|index| {
                let role = if index == 0 {
                    json!(["controlplane", "etcd"])
                } else {
                    json!(["worker"])
                };
                json!({ "address": format!("10.20.0.{}", index + 10), "role": role })
            });
            let rke1 = json!({ "nodes": nodes.collect::<Vec<_>>() });
            std::fs::write(kprov.dir().join("cluster.yml"), rke1.to_string()).expect("the directory is writable");
            print_medians(&kprov, &size, 5, &["validate", "import cluster.yml"]);
            print_medians(&kprov, &size, 1, &["render files"]);
        }

        let hypervisors: Map<_, _> = (0..20)
            .map(|index| (format!("host{index}"), json!({ "backend": "vsphere" })))
            .collect();
        let network = json!({ "cidr": "10.20.0.0/16", "range": "10.20.1.0-10.20.9.0", "pod_cidr": "100.72.0.0/14" });
        let large = json!({ "hypervisors": hypervisors, "network": network, "pools": { "worker": { "count": 999 } } });
        let (duration, peak) = measure_time_and_memory(&self.create_kprov(&large), "validate");
        println!("validate, 1,000 machines on 20 hypervisors: {duration:.3} s, {peak} MB");
    }

    /// Measures the commands that need machines, on QEMU.
    pub fn measure_machine_commands(&self) {
        for count in [2, 20] {
            let kprov = self.create_blank_cluster(count, 1 << 20);
            let size = format!("{count} blank machines");
            print_medians(&kprov, &size, 1, &["plan", "up --until machines", "snapshot save one"]);
            print_medians(
                &kprov,
                &size,
                5,
                &["status", "list", "logs control-plane-1", "snapshot list"],
            );
            let changes = ["snapshot restore one --yes", "snapshot delete one --yes", "down --yes"];
            print_medians(&kprov, &size, 1, &changes);
        }
    }
}
