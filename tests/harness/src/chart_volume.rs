//! A chart's volume, on a real cluster.

use std::fs;

use serde_json::json;

use crate::workload::{POD_TIMEOUT, claim, deployment, pod, with_claim};
use crate::{Kprov, wait_until};

const NAMESPACE: &str = "chart-volume";

impl Kprov {
    /// Asserts that a file in a chart's volume is still there after the chart is removed and added again.
    ///
    /// The cluster runs, and `node` has the image of [`Kprov::load_busybox`]. `cluster_file` is the cluster's file, in
    /// block style and without `addons`. Afterwards the chart and its volume are gone.
    pub fn assert_chart_volume_survives_removal(&self, cluster_file: &str, node: &str) {
        self.write_volume_chart(node);
        let file_with_chart =
            format!("{cluster_file}\naddons: {{ charts: {{ {NAMESPACE}: {{ path: volume-chart }} }} }}\n");
        let run_in_pod = |command: &str| self.kubectl(&format!("exec -n {NAMESPACE} deployment/store -- {command}"));
        self.write_file(&file_with_chart);
        self.run_with_progress(&["up"]);
        run_in_pod("cp /etc/hostname /data/file");
        let expected_content = run_in_pod("cat /data/file");
        assert!(expected_content.starts_with("store-"), "{expected_content}");

        self.write_file(cluster_file);
        self.try_run(&["up"])
            .assert_exit_code(2)
            .assert_output_contains(&format!("Deployment {NAMESPACE}/store"));
        self.run_with_progress(&["up", "--yes"]);
        let list_pods = || self.items(&format!("pods -n {NAMESPACE}"));
        wait_until("the chart's pod to be deleted", POD_TIMEOUT, || {
            list_pods().is_empty().then_some(())
        });

        self.write_file(&file_with_chart);
        self.run_with_progress(&["up"]);
        assert_eq!(run_in_pod("cat /data/file"), expected_content);

        self.write_file(cluster_file);
        self.run_with_progress(&["up", "--yes"]);
        self.kubectl(&format!("delete namespace {NAMESPACE}"));
    }

    fn write_volume_chart(&self, node: &str) {
        let chart = self.dir().join("volume-chart");
        fs::create_dir_all(chart.join("templates")).expect("the scratch directory is writable");
        for (name, content) in [
            (
                "Chart.yaml",
                json!({ "apiVersion": "v2", "name": "store", "version": "1.0.0" }),
            ),
            ("templates/claim.yaml", claim()),
            (
                "templates/deployment.yaml",
                deployment(with_claim(pod("store", node, "exec sleep 100000")), 1),
            ),
        ] {
            fs::write(chart.join(name), content.to_string()).expect("the scratch directory is writable");
        }
    }
}
