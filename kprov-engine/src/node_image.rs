//! Decides which image each machine is created from.

use kprov_core::Result;
use kprov_core::id::{ImageId, sha256};
use kprov_core::provider::Template;
use kprov_images::BundledImage;
use kprov_model::Bootstrapper;
use kprov_model::context::RenderContext;
use kprov_model::layout::{Layout, Machine, Os, Role};
use kprov_model::recipe::{Package, Recipe};
use kprov_model::script::{MARKERS_DIRECTORY, render_script};
use kprov_model::step::{StepId, Verb};
use serde_json::json;

use crate::context::ClusterContext;
use crate::guest::{AUTHORIZED_KEYS_DIRECTORY, NETWORK_FILE, select_provisioner};
use crate::services;

/// No machine can have a smaller disk than its image.
const BAKE_DISK_GIB: u64 = 8;

/// An image on one hypervisor.
pub struct NodeImage {
    /// The step that provides it.
    pub step: StepId,
    /// What machines are created from. It equals `base` if there is nothing to bake.
    pub id: ImageId,
    pub base: ImageId,
    /// `None` for a user's template.
    pub os: Option<Os>,
    pub recipe: Recipe,
    pub disk_gib: u64,
    /// One of the machines that are created from it.
    pub model: Machine,
    /// A digest of the settings that determine the image. Unlike `id`, it is the same in every release of kprov.
    pub inputs: String,
    /// Whether `id` is a bundle's image, which another release baked from the same inputs.
    pub is_bundled: bool,
}

impl NodeImage {
    pub fn is_for(&self, machine: &Machine) -> bool {
        shares_image(&self.model, machine)
    }

    pub fn is_baked(&self) -> bool {
        self.id != self.base
    }

    /// Returns the title of the cache entry, or `None` for an image that is baked from a template.
    pub fn format_title(&self) -> Option<String> {
        self.os.as_ref().map(|os| format!("{} on {os}", self.recipe.title))
    }
}

/// Returns the name of the temporary machine that bakes a cluster's images.
pub fn format_bake_name(cluster: &str) -> String {
    format!("{cluster}-bake")
}

/// Returns the machine that bakes the image of `model`. It has the same size, and so fits wherever `model` does.
pub fn describe_bake_machine(layout: &Layout, model: &Machine, disk_gib: u64) -> Machine {
    Machine {
        name: format_bake_name(&layout.name),
        hostname: format_bake_name(&layout.name),
        role: Role::Machine,
        address: layout.get_subnet(model).map(|subnet| subnet.bake_address),
        pinned_mac: None,
        disk_gib,
        extra_disks_gib: Vec::new(),
        networks: Vec::new(),
        ..model.clone()
    }
}

/// Returns one image for each kind among `machines`. An image of `bundle` that has the same inputs is preferred.
pub async fn plan_images(
    context: &ClusterContext,
    machines: Vec<&Machine>,
    bundle: &[BundledImage],
) -> Result<Vec<NodeImage>> {
    let mut images: Vec<NodeImage> = Vec::new();
    for machine in machines {
        if images.iter().any(|image| image.is_for(machine)) {
            continue;
        }
        let step = match images.len() {
            0 => StepId::first_image(),
            count => StepId::new(Verb::Prepare, format!("image {}", count + 1)),
        };
        let mut image = plan_image(context, machine, step).await?;
        if let Some(id) = find_bundled_image(context, &image, bundle).await? {
            image.id = id;
            image.is_bundled = true;
        }
        if image.is_for(context.get_layout().get_first_control_plane()) {
            context.set_control_plane_image(image.id);
        }
        images.push(image);
    }
    Ok(images)
}

async fn plan_image(context: &ClusterContext, machine: &Machine, step: StepId) -> Result<NodeImage> {
    let layout = context.get_layout();
    let capabilities = context.hypervisors().get_provider(&machine.hypervisor).capabilities();
    let mut recipe = build_recipe(context.distro(), layout, machine)?;
    if boots_builtin_os(context, machine) && machine.role == Role::Machine && !machine.services.is_empty() {
        // One image then serves every cluster, and a service can be enabled later without a network.
        recipe.packages.extend(services::list_packages(|_| true));
    }
    let (base, os) = match find_template(context, machine) {
        Some(template) => (template.image, None),
        None => {
            let os = resolve_os(context, machine, capabilities.platform.as_deref()).await?;
            let base = context.image_cache().get_base_id(&os, &recipe.list_deb_packages())?;
            if let Os::File(path) = &os {
                // The file may have changed since the cluster was created from it.
                kprov_images::validate_os_image(path, path.display())?;
            }
            (base, Some(os))
        }
    };
    let disk_sizes = layout
        .machines
        .iter()
        .filter(|other| shares_image(machine, other))
        .map(|other| other.disk_gib);
    let disk_gib = disk_sizes
        .min()
        .filter(|size| capabilities.bakes_at_machine_size || *size < BAKE_DISK_GIB)
        .unwrap_or(BAKE_DISK_GIB);
    let needs_packages = !recipe.packages.is_empty() && !boots_builtin_os(context, machine);
    let needs_bake = (needs_packages || !recipe.steps.is_empty()) && !installs_on_machine(context, machine);
    let id = if needs_bake {
        context
            .image_cache()
            .resolve_baked_id(ImageId::of(&(base, &recipe, disk_gib, render_seal_script())))
    } else {
        base
    };

    // The id of the built-in base changes between releases. Bundles store this digest, so its inputs must not change.
    let stable_base = match &os {
        Some(Os::Builtin) => None,
        Some(os) => Some(context.image_cache().get_first_base_id(os, &[])?),
        None => Some(base),
    };
    let inputs = json!([
        layout.distro,
        layout.software,
        stable_base,
        layout.packages,
        get_kind(machine),
        disk_gib
    ]);
    let inputs = sha256(inputs.to_string());
    Ok(NodeImage {
        step,
        id,
        base,
        os,
        recipe,
        disk_gib,
        model: machine.clone(),
        inputs,
        is_bundled: false,
    })
}

async fn resolve_os(context: &ClusterContext, machine: &Machine, platform: Option<&str>) -> Result<Os> {
    let layout = context.get_layout();
    match layout.get_os(machine) {
        Os::Distro => {
            context
                .distro()
                .resolve_os_image(layout, platform, context.image_cache())
                .await
        }
        os => Ok(os.clone()),
    }
}

/// Returns an image that replaces `image`: one from `bundle`, or one from an earlier bundle that is still available.
async fn find_bundled_image(
    context: &ClusterContext,
    image: &NodeImage,
    bundle: &[BundledImage],
) -> Result<Option<ImageId>> {
    if !image.is_baked() || context.image_cache().is_refreshing() || bundle.iter().any(|bundled| bundled.id == image.id)
    {
        return Ok(None);
    }
    let title = image.format_title();
    let is_match = |bundled: &&BundledImage| match &bundled.inputs {
        Some(inputs) => *inputs == image.inputs,
        // The bundle has no manifest.
        None => Some(&bundled.title) == title.as_ref(),
    };
    if let Some(bundled) = bundle.iter().find(is_match) {
        return Ok(Some(bundled.id));
    }
    let Some(id) = context
        .state()
        .read(|state| state.bundled_images.get(&image.inputs).copied())
    else {
        return Ok(None);
    };
    let is_available = is_on_hypervisor(context, &image.model.hypervisor, id).await?
        || context.image_cache().find_baked_image(id)?.is_some();
    Ok(is_available.then_some(id))
}

/// Returns whether the hypervisor has an intact copy of `image`.
pub async fn is_image_ready(context: &ClusterContext, image: &NodeImage) -> Result<bool> {
    let is_unmodified_template = image.os.is_none() && !image.is_baked();
    Ok(is_unmodified_template || is_on_hypervisor(context, &image.model.hypervisor, image.id).await?)
}

async fn is_on_hypervisor(context: &ClusterContext, hypervisor: &str, id: ImageId) -> Result<bool> {
    // A backend's copy may be a hard link to the cache entry, and then shares its damage.
    if context.image_cache().find_image_damage(id).await?.is_some() {
        return Ok(false);
    }
    Ok(context
        .hypervisors()
        .get_provider(hypervisor)
        .images()
        .await?
        .iter()
        .any(|info| info.id == id))
}

fn shares_image(first: &Machine, second: &Machine) -> bool {
    first.hypervisor == second.hypervisor && first.os == second.os && get_kind(first) == get_kind(second)
}

/// Returns whether the machine is a plain one, and whether it has no services.
fn get_kind(machine: &Machine) -> (bool, bool) {
    (machine.role == Role::Machine, machine.services.is_empty())
}

fn find_template<'a>(context: &'a ClusterContext, machine: &Machine) -> Option<&'a Template> {
    if machine.os.is_some() || !context.get_provisioner(machine).is_managed_over_ssh() {
        return None;
    }
    context
        .hypervisors()
        .get_description(&machine.hypervisor)
        .ok()?
        .template
        .as_ref()
}

/// Returns whether the recipe runs on `machine` itself instead of being baked into its image.
pub fn installs_on_machine(context: &ClusterContext, machine: &Machine) -> bool {
    let is_bake_disabled =
        !context.get_layout().bake || find_template(context, machine).is_some_and(|template| !template.bake);
    is_bake_disabled && context.get_provisioner(machine).is_managed_over_ssh()
}

/// Returns whether `machine` boots the built-in OS, whose base is assembled with the recipe's packages in it.
pub fn boots_builtin_os(context: &ClusterContext, machine: &Machine) -> bool {
    find_template(context, machine).is_none() && *context.get_layout().get_os(machine) == Os::Builtin
}

/// Builds the recipe of `machine`, with the packages that the engine and the user add.
pub fn build_recipe(distro: &dyn Bootstrapper, layout: &Layout, machine: &Machine) -> Result<Recipe> {
    let mut recipe = match machine.role {
        Role::Machine if machine.services.is_empty() => Recipe {
            title: "a plain machine".to_owned(),
            ..Recipe::default()
        },
        Role::Machine => Recipe {
            title: "lab services".to_owned(),
            packages: services::list_packages(|service| {
                let mut machines = layout.machines.iter();
                machines.any(|other| shares_image(machine, other) && other.services.contains(service))
            }),
            steps: Vec::new(),
        },
        _ => distro.build_recipe(layout)?,
    };
    if select_provisioner(&distro.get_profile(), machine).is_managed_over_ssh() {
        recipe.packages.extend(services::list_optional_packages(machine));
        recipe
            .packages
            .extend(layout.packages.iter().map(|name| Package::new(name)));
    }
    Ok(recipe)
}

/// Renders the script that removes a booted machine's identity and credentials, and powers it off.
pub fn render_seal_script() -> String {
    let variables = [
        ("KEYS_DIRECTORY", AUTHORIZED_KEYS_DIRECTORY),
        ("NETWORK_FILE", NETWORK_FILE),
        ("MARKERS_DIRECTORY", MARKERS_DIRECTORY),
    ];
    render_script(include_str!("scripts/seal.sh"), &variables)
}
