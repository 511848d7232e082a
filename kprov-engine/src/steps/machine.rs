//! The steps of one machine: create, start, connect, install, configure.

use kprov_core::ErrorKind;
use kprov_core::provider::Power;
use kprov_model::context::{RenderContext, RuntimeContext};
use kprov_model::distro::find_load_balancer_step;
use kprov_model::layout::Machine;
use kprov_model::script::Marker;
use kprov_model::step::{Stage, Step, StepId, StepStatus, Verb};

use super::image::ImageBuilder;
use super::network::get_network_step_id;
use super::volumes::describe_machine_loss;
use crate::cluster::Cluster;
use crate::context::ClusterContext;
use crate::hypervisors::PowerState;
use crate::machines::configure::{configure_machine, list_unapplied_scripts};
use crate::machines::connect::{check_connection, connect_to_machine, set_clock};
use crate::machines::install::{INSTALLED_MARKER, build_package_script, install_recipe, run_package_script};
use crate::machines::lifecycle::create_machine;
use crate::machines::power::set_power;
use crate::node_image::{NodeImage, build_recipe, installs_on_machine};

const PACKAGES_MARKER: Marker = Marker::new("packages");

/// `boot_dependencies` are the distro's steps that must precede the machine's creation.
pub fn build_machine_steps<'a>(
    cluster: &'a Cluster,
    machine: &'a Machine,
    images: &'a ImageBuilder<'a>,
    boot_dependencies: Vec<StepId>,
    is_restored: bool,
) -> Vec<Step<'a>> {
    let context = cluster.context.as_ref();
    let network_step = get_network_step_id(context, &machine.hypervisor);
    let is_network_ready = context.hypervisors().is_network_ready(&machine.hypervisor);
    let mut steps = Vec::new();
    let mut start = build_start_step(context, machine);
    if !is_network_ready {
        start = start.depends_on([network_step.clone()]);
    }
    if let Some(image) = images
        .find_image(machine)
        .filter(|_| !context.hypervisors().is_created(&machine.name))
    {
        let create = build_create_step(cluster, machine, images, image);
        start = start.depends_on([create.id.clone()]);
        steps.push(
            create
                .depends_on([network_step, image.step.clone()])
                .depends_on(boot_dependencies),
        );
    }
    steps.push(build_connect_step(context, machine, is_network_ready, is_restored).depends_on([start.id.clone()]));
    steps.push(start);
    if !context.get_provisioner(machine).is_managed_over_ssh() {
        return steps;
    }

    let mut configure = build_configure_step(context, machine);
    if let Some(install) = build_install_step(context, machine, images) {
        configure = configure.depends_on([install.id.clone()]);
        steps.push(install.depends_on([StepId::connect(&machine.name)]));
    }
    steps.push(configure);
    steps
}

fn build_create_step<'a>(
    cluster: &'a Cluster,
    machine: &'a Machine,
    images: &'a ImageBuilder<'a>,
    image: &'a NodeImage,
) -> Step<'a> {
    let context = cluster.context.as_ref();
    let is_unrecorded = context.hypervisors().is_unrecorded(&machine.name);
    let reason = match context.hypervisors().find_machine(&machine.name) {
        Some(_) if is_unrecorded => "the state lacks the machine's SSH keys",
        Some(_) => "the machine's creation was interrupted",
        None => "the machine does not exist",
    };
    let data_loss = async move {
        Ok(if is_unrecorded {
            describe_machine_loss(cluster, machine).await
        } else {
            Vec::new()
        })
    };
    let run = async move {
        match create_machine(context, machine, image.id).await {
            // `image prune` deletes an image that no machine uses yet.
            Err(error) if error.kind == ErrorKind::NotFound => {
                images.ensure_image(image).await?;
                create_machine(context, machine, image.id).await
            }
            result => result,
        }
    };
    let check = StepStatus::Pending(reason.to_owned()).into_check();
    Step::destructive(StepId::new(Verb::Create, &machine.name), reason, data_loss, check, run)
        .with_stage(Stage::Machines)
}

fn build_start_step<'a>(context: &'a ClusterContext, machine: &'a Machine) -> Step<'a> {
    let check = async {
        let power = context.hypervisors().get_power(&machine.name);
        Ok(StepStatus::from_bool(
            power == PowerState::Known(Power::On),
            format!("the machine is {power}"),
        ))
    };
    let id = StepId::new(Verb::Start, &machine.name);
    Step::lossless(
        id,
        "the machine has to run",
        check,
        set_power(context, machine, Power::On),
    )
    .with_stage(Stage::Machines)
}

fn build_connect_step<'a>(
    context: &'a ClusterContext,
    machine: &'a Machine,
    is_network_ready: bool,
    is_restored: bool,
) -> Step<'a> {
    let power = context.hypervisors().get_power(&machine.name);
    let was_running = is_network_ready && !is_restored && power == PowerState::Known(Power::On);
    let check = async move {
        if !was_running || !context.state().read(|state| state.has_connected(&machine.name)) {
            return Ok(StepStatus::Pending("the machine is booting".to_owned()));
        }
        check_connection(context, machine).await
    };
    let was_suspended = is_restored || power == PowerState::Known(Power::Paused);
    let is_clock_behind = was_suspended && context.hypervisors().is_created(&machine.name);
    let run = async move {
        connect_to_machine(context, machine).await?;
        if is_clock_behind {
            set_clock(context, machine).await?;
        }
        Ok(())
    };
    Step::lossless(StepId::connect(&machine.name), "SSH has to connect", check, run).with_stage(Stage::Reachable)
}

/// Returns `None` if the machine's image is known to contain its whole recipe.
fn build_install_step<'a>(
    context: &'a ClusterContext,
    machine: &'a Machine,
    images: &ImageBuilder<'_>,
) -> Option<Step<'a>> {
    let layout = context.get_layout();
    let id = StepId::new(Verb::Install, &machine.name);
    let check_marker = |marker: Marker, reason: &'static str| async move {
        Ok(StepStatus::from_bool(
            context.get_guest_status(machine)?.get_marker(marker).is_some(),
            reason,
        ))
    };
    if installs_on_machine(context, machine) {
        let reason = "the machine's image is not baked";
        let run = async {
            install_recipe(
                context,
                machine,
                &build_recipe(context.distro(), layout, machine)?,
                machine,
            )
            .await
        };
        return Some(Step::lossless(id, reason, check_marker(INSTALLED_MARKER, reason), run));
    }
    // A bundle without a manifest does not say which packages its image has.
    let may_use_bundled_image = images.find_image(machine).is_some_and(|image| image.is_bundled)
        || context.state().read(|state| !state.bundled_images.is_empty());
    if layout.packages.is_empty() || !may_use_bundled_image {
        return None;
    }
    let reason = "the bundle's image may lack some of `packages`";
    let run = async {
        let script = build_package_script(context, &build_recipe(context.distro(), layout, machine)?).await?;
        run_package_script(
            context,
            machine,
            script.with_completion_marker(PACKAGES_MARKER, "installed"),
        )
        .await
    };
    Some(Step::lossless(id, reason, check_marker(PACKAGES_MARKER, reason), run))
}

fn build_configure_step<'a>(context: &'a ClusterContext, machine: &'a Machine) -> Step<'a> {
    let layout = context.get_layout();
    let mut dependencies = vec![StepId::connect(&machine.name)];
    // The configuration lists every machine's address, and one from DHCP is known once SSH has connected.
    if layout.get_subnet(machine).is_none() || layout.network.overlay.is_some() {
        let dhcp_clients = context.list_desired_machines().filter(|other| other.address.is_none());
        dependencies.extend(dhcp_clients.map(|other| StepId::connect(&other.name)));
    }
    // A running node must not be pointed at a load balancer that is not ready.
    if machine.is_node()
        && context.hypervisors().is_created(&machine.name)
        && let Some(load_balancer) = find_load_balancer_step(layout)
    {
        dependencies.push(load_balancer);
    }
    let check = async {
        let is_applied = list_unapplied_scripts(context, machine).await?.is_empty();
        Ok(StepStatus::from_bool(
            is_applied,
            "the machine's configuration is out of date",
        ))
    };
    let purpose = "the machine needs its configuration";
    Step::lossless(
        StepId::configure(&machine.name),
        purpose,
        check,
        configure_machine(context, machine),
    )
    .depends_on(dependencies)
}
