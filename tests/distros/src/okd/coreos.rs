//! A guest that boots like CoreOS: the real Ignition reads its config from the hypervisor, and fetches what it merges.

use std::fs;
use std::path::Path;
use std::time::Duration;

use kprov_test_harness::{build_tool_command, run};

use super::install_plan::{PLAN_FILE, ROLE_FILE};
use super::{InstallPlan, cluster};
use crate::https::{self, Response};
use crate::kubelet::NodeIdentity;
use crate::polling::poll_until;
use crate::{ApiClient, ApiServer};

/// The path and content of each configuration file of the boot image, including the unit that calls [`run_guest`].
pub(crate) const FILES: [(&str, &str); 7] = [
    // Ignition sets SELinux labels on the files that it writes.
    ("/etc/selinux/config", "SELINUXTYPE=none\n"),
    ("/etc/selinux/none/contexts/files/file_contexts", ""),
    (
        "/etc/systemd/system/fake-distro.service",
        include_str!("templates/fake-distro.service"),
    ),
    (
        "/etc/systemd/system/multi-user.target.d/fake-distro.conf",
        "[Unit]\nWants=fake-distro.service\n",
    ),
    (
        "/etc/systemd/network/20-any.network",
        include_str!("templates/dhcp.network"),
    ),
    (
        "/etc/ssh/sshd_config.d/00-core.conf",
        "AuthorizedKeysFile .ssh/authorized_keys.d/ignition\n",
    ),
    ("/etc/cloud/cloud-init.disabled", ""),
];

/// Runs Ignition on the first boot, and then the services of the guest's role.
pub fn run_guest() {
    if !Path::new(ROLE_FILE).exists() {
        run(build_tool_command("sh").args(["-ec", include_str!("scripts/run-ignition.sh")]));
    }
    let role = fs::read_to_string(ROLE_FILE).expect("Ignition wrote the role");
    let plan_json = fs::read(PLAN_FILE).expect("Ignition wrote the plan");
    let plan: InstallPlan = serde_json::from_slice(&plan_json).expect("the plan is valid");
    let identity = NodeIdentity::read_local();
    let api_url = format!("https://{}:6443", plan.get_internal_api_host());
    let api = plan.authorities.create_admin_client(&api_url);
    match role.as_str() {
        "bootstrap" => {
            spawn_machine_config_server(&plan, &["master"]);
            cluster::run_bootstrap(&api, &plan);
        }
        "master" => run_control_plane(&api, &plan, &identity),
        _ => {
            api.wait_until_ready();
            cluster::join_worker(&api, &identity);
        }
    }
    // Returning would stop the servers on other threads.
    loop {
        std::thread::park();
    }
}

fn run_control_plane(api: &ApiClient, plan: &InstallPlan, identity: &NodeIdentity) -> ! {
    let server = ApiServer::start(
        "/var/lib/api".as_ref(),
        &plan.authorities,
        &[&plan.get_api_host(), &plan.get_internal_api_host()],
        ("0.0.0.0", 6443),
    );
    cluster::register_control_plane(api, identity);
    poll_until("the removal of the bootstrap etcd member", || {
        cluster::is_bootstrap_member_removed(&server.api)
    });
    spawn_machine_config_server(plan, &["master", "worker"]);
    loop {
        cluster::reconcile_operators(&server.api, plan);
        std::thread::sleep(Duration::from_secs(2));
    }
}

fn spawn_machine_config_server(plan: &InstallPlan, roles: &'static [&str]) {
    let identity = plan
        .authorities
        .issue_serving_certificate(&[&plan.get_internal_api_host()]);
    let plan = plan.clone();
    https::spawn_server(("0.0.0.0", 22623), &identity, move |request| {
        match request.path.strip_prefix("/config/") {
            Some(role) if roles.contains(&role) => Response::from_body(plan.render_ignition_config(role)),
            _ => Response::from_status("500 Internal Server Error"),
        }
    });
}
