//! `kubeconfig`, `ssh`, `logs`, `services` and `inventory`.

use std::path::{Path, PathBuf};
use std::process::Command;

use kprov_core::text::printable;
use kprov_core::{Context, Error, Result};
use kprov_model::context::RenderContext;
use kprov_model::layout::Machine;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::context::ClusterContext;
use crate::engine::Engine;
use crate::guest::node_config::CONFIGURED_MARKER;
use crate::hypervisors::PowerState;
use crate::selection::{Access, Request, locate_cluster};
use crate::services::{self, ServiceEndpoint};
use crate::state::directory::KUBECONFIG_FILE;
use crate::state::kubeconfig;

const CONSOLE_BYTES: u32 = 4 << 20;

/// Writes an administrator's kubeconfig to a private file, and returns its path.
pub async fn write_kubeconfig(engine: &Engine, request: &Request) -> Result<PathBuf> {
    let cluster = Cluster::open_existing(engine, request, Access::Read).await?;
    if !cluster.context.state().read(|state| state.has_any_milestone()) {
        return Err(
            Error::failed(format!("{} is not up yet", cluster.context.get_layout().name)).fix("run `kprov up`"),
        );
    }
    save_kubeconfig(&cluster).await
}

/// Adds the cluster to the user's kubeconfig `destination` until `down`, and returns the name of its context there.
pub async fn merge_kubeconfig(engine: &Engine, request: &Request, destination: &Path) -> Result<String> {
    let content =
        std::fs::read_to_string(write_kubeconfig(engine, request).await?).context("reading the kubeconfig")?;
    let (name, directory) = locate_cluster(engine, request, Access::Write)?;
    kubeconfig::merge_cluster(&engine.home, &directory, &name, &content, destination).await
}

/// Returns whether `path` is in a cluster's directory, where kprov overwrites and deletes files.
pub fn is_cluster_file(engine: &Engine, path: &Path) -> bool {
    kubeconfig::is_cluster_file(&engine.home, path)
}

/// Builds an `ssh` command that logs in to the machine `name`. Any added arguments are the remote command.
pub async fn build_ssh_command(engine: &Engine, request: &Request, name: &str, with_terminal: bool) -> Result<Command> {
    let context = Cluster::open_existing(engine, request, Access::Read).await?.context;
    let machine = find_machine(&context, name)?;
    if context.hypervisors().get_power(&machine.name) != PowerState::Unknown {
        require_running(&context, machine)?;
    }
    let target = context.get_ssh_target(machine).await?;
    // The login user exists only on a configured machine, and one that is stuck before that needs debugging too.
    let is_configured = context
        .inspect_guest(machine)
        .await?
        .status
        .get_marker(CONFIGURED_MARKER)
        .is_some();
    let user = if is_configured {
        &context.get_layout().login.user
    } else {
        target.user
    };
    Ok(target.build_command(
        user,
        &[if with_terminal {
            "RequestTTY=yes"
        } else {
            "RequestTTY=no"
        }],
    ))
}

/// Returns the end of the serial console of the machine `name`.
pub async fn read_console(engine: &Engine, request: &Request, name: &str) -> Result<String> {
    let context = Cluster::open_existing(engine, request, Access::Read).await?.context;
    let hypervisors = context.hypervisors();
    let (name, hypervisor) = match hypervisors.find_machine(name) {
        Some(observed) => (name, observed.hypervisor),
        None => find_machine(&context, name).map(|machine| (machine.name.as_str(), machine.hypervisor.clone()))?,
    };
    hypervisors.get_description(&hypervisor)?;
    let console = hypervisors
        .get_provider(&hypervisor)
        .console(hypervisors.get_machine_ref(name), CONSOLE_BYTES)
        .await?;
    Ok(printable(&console))
}

/// Returns the cluster's services, and how to use each from this host.
pub async fn list_service_endpoints(engine: &Engine, request: &Request) -> Result<Vec<ServiceEndpoint>> {
    let cluster = Cluster::open_existing(engine, request, Access::Read).await?;
    services::list_endpoints(cluster.context.as_ref()).await
}

/// Builds an Ansible inventory of the machines that exist.
pub async fn build_inventory(engine: &Engine, request: &Request) -> Result<Value> {
    let context = Cluster::open_existing(engine, request, Access::Read).await?.context;
    let hypervisors = context.hypervisors();
    for name in hypervisors.get_initial_observations().keys() {
        hypervisors.get_description(name)?;
    }
    let mut all = json!({ "hosts": {}, "children": {} });
    for machine in context
        .list_desired_machines()
        .filter(|machine| hypervisors.is_created(&machine.name))
    {
        let target = context.get_ssh_target(machine).await?;
        all["hosts"][&machine.name] = json!({
            "ansible_host": target.route.address.ip(),
            "ansible_port": target.route.address.port(),
            "ansible_user": context.get_provisioner(machine).get_login_user(context.get_layout()),
            "ansible_ssh_common_args": target.format_absolute_arguments(),
            "address": context.get_address(machine)?,
            "mac": machine.get_mac(hypervisors.get_owner().id),
            "hostname": machine.hostname,
            "hypervisor": machine.hypervisor,
        });
        for group in [format!("role_{}", machine.role), format!("pool_{}", machine.pool)] {
            all["children"][group.replace('-', "_")]["hosts"][&machine.name] = json!({});
        }
    }
    Ok(json!({ "all": all }))
}

/// Writes the cluster's kubeconfig, and updates each file that it was merged into.
pub async fn save_kubeconfig(cluster: &Cluster) -> Result<PathBuf> {
    let directory = cluster.context.state().get_directory();
    let content = cluster.api.render_admin_kubeconfig().await?;
    if !std::fs::read_to_string(directory.get_path().join(KUBECONFIG_FILE)).is_ok_and(|current| current == content) {
        kubeconfig::refresh_cluster(directory, &content).await?;
    }
    directory.write_if_changed(KUBECONFIG_FILE, &content)
}

pub fn require_running(context: &ClusterContext, machine: &Machine) -> Result<()> {
    context.hypervisors().get_description(&machine.hypervisor)?;
    if !context.hypervisors().is_running(&machine.name) {
        return Err(Error::failed(format!("{} is not running", machine.name)).fix("run `kprov up`"));
    }
    Ok(())
}

/// Finds a machine by its name, its host name, or its name without the cluster's.
fn find_machine<'a>(context: &'a ClusterContext, name: &str) -> Result<&'a Machine> {
    let cluster = &context.get_layout().name;
    let qualified_name = format!("{cluster}-{name}");
    let is_match =
        |machine: &&Machine| machine.name == name || machine.name == qualified_name || machine.hostname == name;
    context.list_desired_machines().find(is_match).ok_or_else(|| {
        let names: Vec<&str> = context
            .list_desired_machines()
            .map(|machine| machine.name.as_str())
            .collect();
        Error::bad_input(format!("{cluster} has no machine `{name}`")).fix(format!("use one of {}", names.join(", ")))
    })
}
