//! Runs kcli with a separate home directory, in a namespace with no uplink.

use std::path::PathBuf;

use kprov_test_harness::{Netns, build_tool_command, get_test_cache, run};
use serde_json::{Map, Value, json};

use crate::measure::measure_seconds;

pub struct Kcli<'a> {
    netns: &'a Netns,
    home: PathBuf,
}

impl<'a> Kcli<'a> {
    /// Writes a plan for the hypervisor `client`, with the `machines` of `kprov validate` and `settings` for each.
    pub fn new(netns: &'a Netns, home: PathBuf, client: &Value, machines: &Value, settings: &Value) -> Self {
        let build_entry = |(index, machine): (usize, &Value)| {
            let mut entry = settings.clone();
            entry["numcpus"] = machine["cpus"].clone();
            entry["memory"] = machine["memory_mib"].clone();
            entry["disks"] = json!([machine["disk_gib"]]);
            (format!("peer-{index}"), entry)
        };
        let plan: Map<String, Value> = machines
            .as_array()
            .expect("machines is an array")
            .iter()
            .enumerate()
            .map(build_entry)
            .collect();
        std::fs::create_dir_all(home.join(".kcli")).expect("the scratch directory is writable");
        let config = json!({ "default": { "client": "peer" }, "peer": client });
        for (name, content) in [(".kcli/config.yml", config), ("kcli_plan.yml", plan.into())] {
            std::fs::write(home.join(name), content.to_string()).expect("the scratch directory is writable");
        }
        run(build_tool_command("ssh-keygen")
            .args(["-qt", "ed25519", "-N", "", "-f"])
            .arg(home.join(".kcli/id_ed25519")));
        Self { netns, home }
    }

    /// kcli exits with status 0 even if a thread fails, so the caller must count the machines.
    pub fn create(&self) -> f64 {
        self.time_kcli(&["create", "plan", "--threaded", "peer"])
    }

    pub fn delete(&self) -> f64 {
        self.time_kcli(&["delete", "plan", "--yes", "peer"])
    }

    fn time_kcli(&self, arguments: &[&str]) -> f64 {
        let install_directory = get_test_cache().join("kcli");
        let mut kcli = self.netns.command(install_directory.join("bin/kcli"));
        kcli.args(arguments)
            .env("PYTHONPATH", install_directory)
            .env("HOME", &self.home)
            .current_dir(&self.home);
        measure_seconds(|| run(&mut kcli))
    }
}
