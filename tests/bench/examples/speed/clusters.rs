//! The rows that create real clusters.

use kprov_test_harness::workload::BUSYBOX;
use kprov_test_harness::{Kprov, build_tool_command};
use kprov_test_libvirt::Libvirtd;
use serde_json::json;

use crate::Bench;
use crate::measure::{compute_median, measure_seconds, print_comparison, print_medians, time_command};
use crate::stock::{self, Stock};

impl Bench {
    /// Returns a cluster with the stock recipe's sizes.
    fn create_cluster(&self, worker_count: u32) -> Kprov {
        let build_pool = |count: u32, cpus: u32| json!({ "count": count, "cpus": cpus, "memory": "2560M" });
        let pools = json!({ "control-plane": build_pool(1, 2), "worker": build_pool(worker_count, 1) });
        self.create_kprov(&json!({ "name": "lab", "network": { "egress": false }, "pools": pools }))
    }

    pub fn measure_up(&self) {
        let kprov = self.create_cluster(1);
        let mut stock_runs = Vec::new();
        let mut durations = Vec::new();
        for round in 0..5 {
            kprov.run(&["down", "--yes"]);
            if round % 2 == 0 {
                stock_runs.push(Stock::measure(1));
            }
            durations.push(time_up(&kprov, "qemu"));
        }
        print_comparison(
            "up, 1+1, QEMU",
            compute_median(durations.into_iter()),
            Stock::save_baseline(&stock_runs).cluster,
        );
        measure_routine_commands(&kprov, "1+1");
    }

    pub fn measure_lifecycle(&self) {
        let Stock { cluster, worker } = Stock::load_baseline();
        let kprov = self.create_cluster(1);
        kprov.run(&["up"]);
        print_medians(&kprov, "1+1", 1, &["snapshot save one"]);
        print_comparison(
            "snapshot restore",
            compute_median((0..3).map(|_| time_command(&kprov, "snapshot restore one --yes"))),
            cluster,
        );
        let clones = (0..3).map(|_| {
            let duration = time_command(&kprov, "clone copy");
            kprov.run(&["--name", "copy", "down", "--yes"]);
            duration
        });
        print_comparison("clone", compute_median(clones), cluster);
        let add_worker_duration =
            measure_seconds(|| kprov.run_with_progress(&["up", "--timings", "--set", "pools.worker.count=2"]));
        print_comparison("adding a worker", add_worker_duration, worker);
        kprov.build_busybox_archive(build_tool_command("busybox").get_program(), BUSYBOX);
        print_medians(&kprov, "from 1+2 to 1+1", 1, &["up --yes"]);
        print_medians(
            &kprov,
            "1+1",
            1,
            &["image load busybox.tar", "stop", "start", "down --yes"],
        );
    }

    pub fn measure_up_on_libvirt(&self) {
        let stock = Stock::load_baseline().cluster;
        let libvirtd = Libvirtd::default();
        let kprov = self.create_cluster(1).in_namespace(&libvirtd.netns);
        kprov.run(&["--backend", "libvirt", "image", "build"]);
        let up = compute_median((0..3).map(|_| {
            let duration = time_up(&kprov, "libvirt");
            kprov.run(&["down", "--yes"]);
            duration
        }));
        print_comparison("up, 1+1, libvirt", up, stock);
    }

    pub fn measure_up_with_three_workers(&self) {
        let stock = Stock::measure(3);
        let kprov = self.create_cluster(3);
        print_comparison("up, 1+3", time_up(&kprov, "qemu"), stock.cluster);
        measure_routine_commands(&kprov, "1+3");
    }

    pub fn measure_first_up(&self) {
        let kprov = self.create_cluster(1);
        let stock = stock::time_preparation(&kprov.dir().join("stock")) + Stock::load_baseline().cluster;
        let cache = kprov.dir().join("cache");
        print_comparison(
            "the very first up",
            time_up(&kprov.env("KPROV_CACHE", cache), "qemu"),
            stock,
        );
    }
}

fn time_up(kprov: &Kprov, backend: &str) -> f64 {
    let duration = measure_seconds(|| kprov.run_with_progress(&["--backend", backend, "up", "--timings"]));
    assert_eq!(kprov.count_restarts(), 0, "a container has restarted");
    duration
}

fn measure_routine_commands(kprov: &Kprov, size: &str) {
    print_medians(
        kprov,
        size,
        5,
        &[
            "status",
            "plan",
            "up",
            "kubeconfig",
            "inventory",
            "ssh worker-1 -- true",
        ],
    );
}
